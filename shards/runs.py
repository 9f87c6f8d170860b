"""Ragged data as flat arrays."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tarfold.shards.hashing import Ints

_RUN_SAMPLES = 4096
_RUN_BYTES = 4 * 2**20


def spans(starts: Ints, counts: Ints) -> Ints:
    """range(start, start + count) for each pair, one after the other."""
    ends = np.cumsum(counts)
    shifts: Ints = np.repeat(starts - ends + counts, counts)
    return shifts + np.arange(len(shifts))


def edges_of(counts: np.ndarray[Any, Any]) -> Ints:
    """Where each run begins, and then where the last one ends."""
    return np.concatenate([np.zeros(1, np.int64), np.cumsum(counts, dtype=np.int64)])


def cut_runs(sizes: np.ndarray[Any, Any]) -> Iterator[slice]:
    """Runs of samples of these sizes that are small enough to work on in memory."""
    ends = np.cumsum(sizes, dtype=np.float64)
    start = 0
    while start < len(sizes):
        stop = int(np.searchsorted(ends, ends[start] + _RUN_BYTES)) + 1
        yield slice(start, start := min(stop, start + _RUN_SAMPLES, len(sizes)))
