"""One system in a process of its own, which runs an epoch when told to."""

import multiprocessing
import os
import time
from collections import Counter
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from benchmarks.systems import Epoch, systems
from benchmarks.workloads import WORKLOADS

#: Photos whose pixels are compared. Decoders differ a little, so a hash would not do.
_COMPARED = 48
#: In grey levels. TensorFlow's default DCT is inexact, and its resize has no antialiasing.
_MEAN_PIXEL_ERROR = 2.5


@dataclass(frozen=True)
class Delivery:
    """What one epoch delivered, in any order."""

    #: (label, type, shape, id of a photo or else hash of the values) for each sample.
    samples: Counter[tuple[Any, ...]]
    photos: dict[int, Any]

    def agrees_with(self, other: "Delivery") -> bool:
        return self.samples == other.samples and all(
            np.abs(pixels.astype(int) - other.photos[number]).mean() < _MEAN_PIXEL_ERROR
            for number, pixels in self.photos.items()
        )


class Contender:
    def __init__(self, workload: str, system: str, root: Path) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, workload, system, root))
        self._process.start()
        theirs.close()
        #: This first epoch also warms the page cache and the system's own tuning.
        self.delivery: Delivery = self._pipe.recv()

    def rate(self, seconds: float) -> float:
        """Samples per second, over as many whole epochs as take at least `seconds`."""
        self._pipe.send(seconds)
        return float(self._pipe.recv())

    def close(self) -> None:
        self._pipe.send(None)
        self._process.join()


def _serve(pipe: Connection, name: str, system: str, root: Path) -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    multiprocessing.set_start_method("fork", force=True)  # the default of a user's DataLoader
    epoch = systems(WORKLOADS[name])[system](WORKLOADS[name], root)
    pipe.send(_delivery(epoch))
    while (seconds := pipe.recv()) is not None:
        start, count = time.perf_counter(), 0
        while not count or time.perf_counter() - start < seconds:
            count += sum(x.shape[0] for x, _, _ in epoch())
        pipe.send(count / (time.perf_counter() - start))


def _delivery(epoch: Epoch) -> Delivery:
    delivery = Delivery(Counter(), {})
    for batch in epoch():
        xs, labels, ids = (None if part is None else part.numpy() for part in batch)
        assert xs is not None and labels is not None
        for at, x in enumerate(xs):
            key = xxhash.xxh3_64_intdigest(x.tobytes()) if ids is None else int(ids[at])
            delivery.samples[int(labels[at]), x.dtype.name, x.shape, key] += 1
            if ids is not None and key < _COMPARED:
                delivery.photos[key] = x.copy()
    return delivery
