"""Which of a dataset's rows a selection has, in which order."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xxhash

from tarfold.shards.arrays import Ints, edges_of, spans
from tarfold.shards.errors import UsageError

_Lookup = Callable[[Ints], Ints]


@dataclass(frozen=True)
class RowRuns:
    """Runs of rows, each inside one shard. Whole shards cost one run each, however long."""

    shards: Ints
    starts: Ints
    #: The position at which each run begins, and then the total length.
    edges: Ints
    #: Each sample's entry in a view's own columns, if it has any. A row may be there twice.
    entries: Ints | None = None

    @classmethod
    def whole(cls, edges: Ints) -> "RowRuns":
        """Return all rows of the shards that begin at these rows."""
        return cls(np.arange(len(edges) - 1), edges[:-1], edges)

    def __len__(self) -> int:
        return int(self.edges[-1])

    @property
    def counts(self) -> Ints:
        return np.diff(self.edges)

    @cached_property
    def digest(self) -> str:
        return xxhash.xxh3_64_hexdigest(np.append(self.starts, self.edges).astype("<i8").tobytes())

    def at(self, positions: Ints) -> Ints:
        """Return the rows at these positions."""
        run = self._runs(positions)
        return self.starts[run] + positions - self.edges[run]

    def as_array(self) -> Ints:
        """Return the row at every position."""
        return spans(self.starts, self.counts)

    def entries_at(self, positions: Ints) -> Ints:
        """Return the entries at these positions. Without own columns, they mean nothing."""
        return positions if self.entries is None else self.entries[positions]

    def numbered(self) -> "RowRuns":
        """Return the same rows, with their positions for entries."""
        return replace(self, entries=np.arange(len(self)))

    def only(self, shards: Collection[int]) -> "RowRuns":
        own = np.flatnonzero(np.isin(self.shards, list(shards)))
        return self._parts(own, self.starts[own], self.counts[own])

    def within(self, starts: Ints, stops: Ints) -> "RowRuns":
        """Return the rows that also lie in these sorted runs."""
        ends = self.starts + self.counts
        low, high = stops.searchsorted(self.starts, "right"), starts.searchsorted(ends)
        own, other = np.arange(len(low)).repeat(high - low), spans(low, high - low)
        begins = np.maximum(self.starts[own], starts[other])
        return self._parts(own, begins, np.minimum(ends[own], stops[other]) - begins)

    def without(self, rows: Ints) -> "RowRuns":
        """Return all but these sorted rows. Each splits the run that holds it."""
        starts, stops = np.append(0, rows + 1), np.append(rows, 2**62)
        return self.within(starts[starts < stops], stops[starts < stops])

    def select(self, which: Any) -> "RowRuns":
        positions = chosen_positions(which, len(self))
        rows, shards = self.at(positions), self.shards[self._runs(positions)]
        begins_run = (np.diff(rows, prepend=-2) != 1) | (np.diff(shards, prepend=-1) != 0)
        first = np.flatnonzero(begins_run)
        entries = None if self.entries is None else self.entries[positions]
        return RowRuns(shards[first], rows[first], np.append(first, len(rows)), entries)

    def _parts(self, runs: Ints, starts: Ints, counts: Ints) -> "RowRuns":
        """Return so many rows from these on, which lie in these runs."""
        entries = self.entries
        if entries is not None:
            entries = entries[spans(self.edges[runs] + starts - self.starts[runs], counts)]
        return RowRuns(self.shards[runs], starts, edges_of(counts), entries)

    def _runs(self, positions: Ints) -> Ints:
        return np.searchsorted(self.edges, positions, "right") - 1


def chosen_positions(given: Any, size: int) -> Ints:
    """Check the argument of `select`, and return the positions that it means."""
    try:
        which = np.asarray(given)
    except (TypeError, ValueError, RuntimeError):  # lists of uneven lengths, say
        which = np.empty((), object)
    if which.ndim != 1 or (which.dtype.kind not in "biu" and len(which)):
        raise UsageError(
            "select() takes a list of positions, or a true or false for each sample, "
            f"not {which.dtype} values of shape {which.shape}"
        )
    if which.dtype == bool:
        if len(which) != size:
            raise UsageError(f"the mask has {len(which):,} entries for {size:,} samples")
        return np.flatnonzero(which)
    if len(outside := which[(which < -size) | (which >= size)]):
        raise UsageError(f"there is no position {outside[0]} among {size:,} samples")
    return which.astype(np.int64) % max(size, 1)


def blend(positions: Ints, sizes: tuple[int, int], first: _Lookup, second: _Lookup) -> Ints:
    """Look positions up in two lists of these sizes, with the second spread evenly in the first."""
    before = positions * sizes[1] // sum(sizes)
    is_second = (positions + 1) * sizes[1] // sum(sizes) > before
    found = np.empty_like(positions)
    found[is_second] = second(before[is_second])
    found[~is_second] = first((positions - before)[~is_second])
    return found
