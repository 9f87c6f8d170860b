"""One system in a process of its own, which runs an epoch when told to."""

import os
import socket
import subprocess
import sys
import time
from collections import Counter
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
import xxhash

from benchmarks.systems import Epoch, System
from benchmarks.workloads import Workload

#: Photos whose pixels are compared. Decoders differ a little, so a hash would not do.
_COMPARED = 48
#: In grey levels. TensorFlow's default DCT is inexact, and its resize has no antialiasing.
_MEAN_PIXEL_ERROR = 2.5
#: litdata would ask PyPI for a newer version.
_QUIET = {"TF_CPP_MIN_LOG_LEVEL": "3", "LITDATA_DISABLE_VERSION_CHECK": "1"}


class Delivery(NamedTuple):
    """What one epoch delivered, in any order."""

    #: (label, type, shape, id of a photo or else hash of the values) for each sample.
    samples: Counter[tuple[Any, ...]]
    photos: dict[int, bytes]

    def agrees_with(self, other: "Delivery") -> bool:
        def values(pixels: bytes) -> Any:
            return np.frombuffer(pixels, np.uint8).astype(int)

        return self.samples == other.samples and all(
            np.abs(values(pixels) - values(other.photos[number])).mean() < _MEAN_PIXEL_ERROR
            for number, pixels in self.photos.items()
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

    def turn(self, seconds: float) -> Turn:
        """As many whole epochs as take at least `seconds`."""
        self._pipe.send(seconds)
        turn: Turn = self._pipe.recv()
        return turn

    def close(self) -> None:
        self._pipe.send(None)
        self._process.wait()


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
            key = xxhash.xxh3_64_intdigest(x.tobytes()) if ids is None else int(ids[at])
            delivery.samples[int(labels[at]), x.dtype.name, x.shape, key] += 1
            if ids is not None and key < _COMPARED and not workload.crop:
                delivery.photos[key] = x.tobytes()
    return delivery
