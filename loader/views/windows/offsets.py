"""Which steps a window takes, and which record and step a window's number stands for."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tarfold.shards.arguments import wrong
from tarfold.shards.arrays import Ints, ceil_div, edges_of
from tarfold.shards.reading.stretches.stored import Stretches

Edge = Literal["repeat", "zero", "drop"]
FARTHEST, _WIDEST = 2**31, 2**26


@dataclass(frozen=True, eq=False)
class Offsets:
    """The steps that a window takes of one feature, counted from the window's own step."""

    steps: Ints
    #: Whether they were given as a list, so that the values get an axis for them.
    has_axis: bool
    #: Whether a step beyond a record's ends is zeros, and not the nearest one.
    zeroes: bool

    @classmethod
    def of(cls, name: str, given: Any, edge: Edge) -> "Offsets":
        """Check what the user gave for a feature."""
        try:
            is_too_long = isinstance(given, range) and len(given) > _WIDEST
            steps = np.asarray(None if is_too_long else given)
        except (TypeError, ValueError, OverflowError, RuntimeError):
            steps = np.asarray(None)
        are_whole = steps.dtype.kind in "iu" and steps.ndim < 2 and 0 < steps.size <= _WIDEST
        if not (are_whole and -FARTHEST < steps.min() <= steps.max() < FARTHEST):
            what = f"a whole number, or a list or range of 1 to {_WIDEST:,} of them"
            raise wrong(f"the offsets of {name!r}", what, given)
        return cls(steps.astype(np.int64).reshape(-1), steps.ndim == 1, edge == "zero")

    def __len__(self) -> int:
        return len(self.steps)

    @cached_property
    def hull(self) -> tuple[int, int]:
        """The least and the greatest."""
        return int(self.steps.min()), int(self.steps.max())

    @cached_property
    def is_range(self) -> bool:
        """Whether they are consecutive."""
        return bool((np.diff(self.steps) == 1).all())

    def runs(self, gap: int) -> Ints:
        """Return the first and last of each run of them. A run bridges `gap` steps."""
        steps = self.steps if self.is_range else np.unique(self.steps)
        breaks = np.flatnonzero(np.diff(steps) > gap + 1)
        return np.stack([steps[np.append(0, breaks + 1)], steps[np.append(breaks, -1)]], 1)


@dataclass(frozen=True)
class Windows:
    """Some windows: each one's record, that record's length, and the window's step in it."""

    #: Positions in the view of records, or among those records that have been found.
    records: Ints
    lengths: Ints
    steps: Ints

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, chosen: Any) -> "Windows":
        return Windows(self.records[chosen], self.lengths[chosen], self.steps[chosen])

    def nearest(self, offsets: Ints) -> Ints:
        """Return as [window, offset] the steps at these offsets, or the nearest that there are."""
        steps: Ints = (self.steps[:, None] + offsets).clip(0, self.lengths[:, None] - 1)
        return steps

    def valid(self, offsets: Ints) -> NDArray[np.bool_]:
        """Say as [window, offset] whether the record has that step."""
        steps = self.steps[:, None]
        return np.asarray((offsets >= -steps) & (offsets < self.lengths[:, None] - steps))


@dataclass(frozen=True)
class Coverage:
    """The stretches of steps that some windows take of one feature. None overlaps another."""

    stretches: Stretches

    @classmethod
    def of(cls, windows: Windows, runs: Ints) -> "Coverage":
        """Cover each window from the first to the last offset of each run."""
        return cls.between(windows, *map(windows.nearest, runs.T))

    @classmethod
    def between(cls, windows: Windows, firsts: Ints, lasts: Ints) -> "Coverage":
        """Cover each window's record from each of its first steps to the last beside it."""
        lows, highs = (np.sort(_places(windows, steps), axis=None) for steps in (firsts, lasts))
        is_first = np.append(True, lows[1:] > highs[:-1] + 1)
        lows, highs = lows[is_first], highs[np.roll(is_first, -1)]
        records, starts = np.divmod(lows, 2 * FARTHEST)
        return cls(Stretches(records, starts, highs - lows + 1))

    @cached_property
    def firsts(self) -> Ints:
        """Where each stretch begins, if they lie end to end."""
        return edges_of(self.stretches.counts)[:-1]

    def find(self, windows: Windows, steps: Ints, firsts: Ints | None = None) -> Ints:
        """Say where these steps of each window's record are, if the stretches begin at `firsts`."""
        places = _places(windows, steps)
        which = self._lows.searchsorted(places, "right") - 1
        return (self.firsts if firsts is None else firsts)[which] + places - self._lows[which]

    @cached_property
    def _lows(self) -> Ints:
        return self.stretches.records * (2 * FARTHEST) + self.stretches.starts


def _places(windows: Windows, steps: Ints) -> Ints:
    """Give the steps of all records one line, with room between the records."""
    return windows.records[:, None] * (2 * FARTHEST) + steps


@dataclass(frozen=True, eq=False)
class Numbering:
    """Numbers the windows of some records. It holds nothing for each step."""

    lengths: Ints
    #: The number of each record's first window, and then the count of all.
    edges: Ints
    #: The step of a record's first window, and the steps from one window to the next.
    first: int
    stride: int

    @classmethod
    def of(cls, lengths: Ints, offsets: Sequence[Offsets], edge: Edge, stride: int) -> "Numbering":
        before = after = 0
        if edge == "drop":
            before = max(0, *(-one.hull[0] for one in offsets))
            after = max(0, *(one.hull[1] for one in offsets))
        first = ceil_div(before, stride) * stride
        counts = (-((first + after - lengths) // stride)).clip(0)
        return cls(lengths, edges_of(counts), first, stride)

    def find(self, numbers: Ints) -> Windows:
        """Return the windows of these numbers."""
        records = self.edges.searchsorted(numbers, "right") - 1
        steps = self.first + (numbers - self.edges[records]) * self.stride
        return Windows(records, self.lengths[records], steps)
