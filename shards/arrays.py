"""Index arithmetic for lists of varying length in flat arrays, and cutting data into runs."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
_T = TypeVar("_T")

_RUN_BYTES = 4 * 2**20


def spans(starts: Ints, counts: Ints) -> Ints:
    """Join range(start, start + count) for each pair into one array."""
    ends = np.cumsum(counts)
    shifts: Ints = np.repeat(starts - ends + counts, counts)
    return shifts + np.arange(len(shifts))


def edges_of(counts: np.ndarray[Any, Any]) -> Ints:
    """Return where each run of these lengths begins, and then where the last one ends."""
    return np.concatenate([np.zeros(1, np.int64), np.cumsum(counts, dtype=np.int64)])


def sums_between(values: NDArray[Any], edges: NDArray[Any]) -> Ints:
    """Add up values[edges[i]:edges[i + 1]] for each i. The values are whole numbers, or a mask."""
    sums: Ints = np.diff(edges_of(values)[edges])
    return sums


def sums_of(values: NDArray[Any], counts: NDArray[Any]) -> Ints:
    """Add up consecutive runs of values, which have these counts of items."""
    return sums_between(values, edges_of(counts))


def cut(items: Any, counts: Any) -> list[Any]:
    """Cut a list or an array into consecutive pieces, which have these counts of items."""
    return [items[start:stop] for start, stop in pairwise(edges_of(counts).tolist())]


def cut_runs(sizes: NDArray[Any], most: int = 4096, room: int = _RUN_BYTES) -> Iterator[slice]:
    """Cut samples of these sizes into runs of at most `most`, small enough to hold in memory."""
    ends = np.cumsum(sizes, dtype=np.float64)
    start = 0
    while start < len(sizes):
        fitting = int(np.searchsorted(ends, ends[start] - sizes[start] + room, "right"))
        stop = min(max(fitting, start + 1), start + most)
        yield slice(start, stop)
        start = stop


def in_runs(
    items: Iterable[_T], data_of: Callable[[_T], bytes], most_items: int, most_bytes: int
) -> Iterator[list[_T]]:
    """Group a stream of items into runs, each of which ends on reaching either limit."""
    run, size = [], 0
    for item in items:
        run.append(item)
        size += len(data_of(item))
        if len(run) == most_items or size >= most_bytes:
            yield run
            run, size = [], 0
    if run:
        yield run


def ceil_div(number: int, unit: int) -> int:
    """Divide, and round up."""
    return -(-number // unit)
