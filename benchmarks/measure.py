"""One system in a process of its own, which runs an epoch when told to."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
import xxhash

from benchmarks.systems import Epoch, System
from benchmarks.workloads import Workload

#: One sample in this many has its values compared, where a hash would be too strict.
_COMPARED = 128
#: The mean error. TensorFlow's default DCT is inexact, and its resize has no antialiasing. DALI
#: rounds waves before it divides them.
_TOLERANCE = {"uint8": 2.5, "float32": 1e-7, "int64": 0}
#: litdata would ask PyPI for a newer version.
_QUIET = {"TF_CPP_MIN_LOG_LEVEL": "3", "LITDATA_DISABLE_VERSION_CHECK": "1"}


class Delivery(NamedTuple):
    """What one epoch delivered, in any order."""

    #: (label, type, shape, key) for each sample. The key is a photo's id, or a hash of a wave's
    #: signs or of the tokens.
    samples: Counter[tuple[Any, ...]]
    #: (bytes, type) by key.
    values: dict[int, tuple[bytes, str]]

    def agrees_with(self, other: "Delivery") -> bool:
        def error(key: int) -> float:
            ours, theirs = (np.frombuffer(*one.values[key]) for one in (self, other))
            return float(np.abs(ours.astype(float) - theirs).mean())

        return self.samples == other.samples and all(
            error(key) <= _TOLERANCE[kind] for key, (_, kind) in self.values.items()
        )


class Turn(NamedTuple):
    rate: float
    #: Per sample, of the process and its workers.
    cpu_seconds: float


class Contender:
    def __init__(self, python: Path | str, workload: Workload, system: System, root: Path) -> None:
        self.system = system
        ours, theirs = socket.socketpair()
        with theirs:
            start = f"from benchmarks.measure import serve; serve({theirs.fileno()})"
            self._process = subprocess.Popen(
                [python, "-W", "ignore", "-c", start],
                stdout=sys.stderr,
                pass_fds=[theirs.fileno()],
                env=os.environ | _QUIET,
            )
        self._pipe = Connection(ours.detach())
        self._pipe.send((workload, system, root))
        #: This first epoch also warms the page cache and the system's own tuning.
        self.delivery: Delivery = self._pipe.recv()
        self._signal(signal.SIGSTOP)

    def turn(self, seconds: float) -> Turn:
        """As many whole epochs as take at least `seconds`."""
        self._signal(signal.SIGCONT)
        self._pipe.send(seconds)
        turn: Turn = self._pipe.recv()
        self._signal(signal.SIGSTOP)
        return turn

    def close(self) -> None:
        self._signal(signal.SIGCONT)
        self._pipe.send(None)
        self._process.wait()

    def _signal(self, number: int) -> None:
        """It is stopped between turns, so that its background threads cost the others nothing."""
        own = psutil.Process(self._process.pid)
        for process in (own, *own.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)


def serve(descriptor: int) -> None:
    pipe = Connection(descriptor)
    workload, system, root = pipe.recv()
    epoch = system.make(workload, root)
    pipe.send(None if system.is_ceiling else _delivery(epoch, workload))
    while (seconds := pipe.recv()) is not None:
        cpu, start, count = _cpu_seconds(), time.perf_counter(), 0
        while not count or time.perf_counter() - start < seconds:
            count += sum(len(x) for x, _, _ in epoch())
        pipe.send(Turn(count / (time.perf_counter() - start), (_cpu_seconds() - cpu) / count))


def _cpu_seconds() -> float:
    own = psutil.Process()
    return float(sum(sum(one.cpu_times()[:4]) for one in (own, *own.children(recursive=True))))


def _delivery(epoch: Epoch, workload: Workload) -> Delivery:
    delivery = Delivery(Counter(), {})
    for batch in epoch():
        xs, labels, ids = (None if part is None else np.asarray(part) for part in batch)
        assert xs is not None and labels is not None
        for at, x in enumerate(xs):
            exact = np.signbit(x) if x.dtype.kind == "f" else x
            key = xxhash.xxh3_64_intdigest(exact.tobytes()) if ids is None else int(ids[at])
            delivery.samples[int(labels[at]), x.dtype.name, x.shape, key] += 1
            if key % _COMPARED == 0 and not workload.crop:
                delivery.values[key] = x.tobytes(), x.dtype.name
    return delivery
