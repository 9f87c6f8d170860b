"""The order of a mix: each view has its share of every global batch, and epochs of its own.

A view owns as many *fixed* columns of the global batch as its share holds whole. The few columns
that are left are *floating*: they go to the views in turn, by the fractions that remain. A position
counts through all views, one after the other.

That order is endless. For validation there is `MixPass`, which has every sample once.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

import numpy as np

from tarfold.loader.order.rows import blend
from tarfold.loader.order.tape import Order
from tarfold.shards.arrays import Ints, cut, edges_of

#: The turns of the floating columns repeat after 2 to the power of this many steps.
_BITS = 12
_PERIOD = 2**_BITS
#: A smaller share of a mix could be rounded to nothing.
LEAST_SHARE = 1 / _PERIOD


class _Deal(NamedTuple):
    #: By view: its fixed columns. Then come the floating ones.
    columns: list[Ints]
    #: [step of the period, view]: how many floating places it has had before that step.
    extras: Ints


@dataclass(frozen=True)
class MixOrder:
    """One endless epoch, in which the views run through theirs."""

    orders: tuple[Order, ...]
    weights: tuple[float, ...]
    global_batch: int
    drop_last, remainder = True, 0

    @property
    def steps(self) -> int:
        return 2**52 // self.global_batch

    @cached_property
    def edges(self) -> Ints:
        """The position at which each view begins, and then their total length."""
        return edges_of(np.array([order.tape.samples for order in self.orders]))

    def chunk_at(self, step: int) -> range:
        size = min(order.chunk_steps for order in self.orders)
        return range(step - step % size, min(step - step % size + size, self.steps))

    def real(self, step: int, columns: range) -> int:
        return len(columns)

    def sitting_out(self, epoch: int, step: int, columns: range) -> None:
        """Return nothing, since no sample of a mix sits out."""

    def positions(self, epoch: int, chunk: range, columns: range) -> Ints:
        """Return the samples of a chunk as [step, column]."""
        deal = _deal(self.weights, self.global_batch)
        out = np.empty((len(columns), len(chunk)), np.int64).T  # which is filled by columns
        steps = np.arange(chunk.start, chunk.stop + 1)
        laps, within = np.divmod(steps, _PERIOD)
        extras = laps[:, None] * deal.extras[-1] + deal.extras[within]
        has_extra = np.diff(extras, axis=0) > 0
        # In each step, the floating columns go to the views that have an extra, in their order.
        turns = has_extra.cumsum(axis=1) - 1
        for view, order in enumerate(self.orders):
            first, stop = deal.columns[view].searchsorted([columns.start, columns.stop]).tolist()
            fixed = len(deal.columns[view])
            portion = _Portion(order, fixed, steps * fixed + extras[:, view])
            rows = np.flatnonzero(has_extra[:, view])
            regular, extra = portion.positions(range(first, stop))
            out[:, deal.columns[view][first:stop] - columns.start] = regular + self.edges[view]
            at = deal.columns[-1][turns[rows, view]] - columns.start
            is_own = (at >= 0) & (at < len(columns))
            out[rows[is_own], at[is_own]] = extra[is_own] + self.edges[view]
        return out


@dataclass(frozen=True)
class MixPass(Order):
    """An unshuffled epoch of all views' samples, with each view spread evenly among the others."""

    #: The views' lengths. The tape has their sum.
    sizes: tuple[int, ...] = ()

    @cached_property
    def edges(self) -> Ints:
        return edges_of(np.array(self.sizes))

    def at(self, epoch: int, places: Ints) -> Ints:
        return _interleaved(self.edges.tolist(), places)


def _interleaved(edges: list[int], places: Ints) -> Ints:
    """Blend the first half of some views with the second, each of which is blended in turn."""
    if len(edges) == 2 or not len(places):
        return places + edges[0]
    half = len(edges) // 2
    sizes = edges[half] - edges[0], edges[-1] - edges[half]
    first, second = (partial(_interleaved, own) for own in (edges[: half + 1], edges[half:]))
    return blend(places, sizes, first, second)


@lru_cache(16)
def _deal(weights: tuple[float, ...], global_batch: int) -> _Deal:
    """Deal the columns, so that any adjacent ones are near the proportions too."""
    ends = np.cumsum(weights)
    units = np.diff(np.round(ends / ends[-1] * global_batch * _PERIOD), prepend=0)
    fixed, rest = np.divmod(units.astype(np.int64), _PERIOD)
    counts = [*fixed, global_batch - fixed.sum()]
    middles = np.concatenate([(np.arange(count) + 0.5) / max(count, 1) for count in counts])
    columns = cut(middles.argsort(kind="stable").argsort(), counts)
    # With their bits reversed, any run of steps is spread evenly over the period.
    phases = sum((np.arange(_PERIOD) >> bit & 1) << (_BITS - 1 - bit) for bit in range(_BITS))
    taken = np.diff((edges_of(rest) + np.reshape(phases, (-1, 1))) // _PERIOD, axis=1)
    return _Deal(columns, np.vstack([np.zeros_like(fixed), taken.cumsum(axis=0)]))


@dataclass(frozen=True)
class _Portion:
    """One view's part of a chunk."""

    order: Order
    #: How many fixed columns it has.
    fixed: int
    #: How many samples it has given before each step, and then after the last.
    given: Ints

    def positions(self, columns: range) -> tuple[Ints, Ints]:
        """Return its samples in some of its fixed columns, and those in its floating places."""
        before, has_extra = self.given[:-1], np.diff(self.given) > self.fixed
        regular, extra = np.empty((len(before), len(columns)), np.int64), before + self.fixed
        is_done = np.zeros(len(before), bool)
        for steps, epoch, start in self._runs() if self.order.reads_columns else ():
            # As in any shuffled chunk, a column has adjacent samples. The extras come after all.
            count, is_done[steps] = steps.stop - steps.start, True
            if columns:
                first = start + columns.start * count
                found = self.order.tape.chunk(epoch, first, count, len(columns))
                regular[steps] = self.order.redrawn(epoch, found.ravel()).reshape(count, -1)
            extra[steps] = before[steps.start] + self.fixed * count + has_extra[steps].cumsum() - 1
        if not is_done.all():
            regular[~is_done] = self._at(before[~is_done, None] + np.array(columns, np.int64))
        return regular, self._at(extra[has_extra])

    def _runs(self) -> Iterator[tuple[slice, int, int]]:
        """Yield the steps that lie wholly in one epoch, that epoch, and their first place in it."""
        size = self.order.tape.samples
        epochs = self.given[:-1] // size
        is_whole = self.given[1:] <= (epochs + 1) * size
        for epoch in np.unique(epochs[is_whole]).tolist():
            (steps,) = np.nonzero(is_whole & (epochs == epoch))
            yield slice(int(steps[0]), int(steps[-1]) + 1), epoch, int(self.given[steps[0]] % size)

    def _at(self, numbers: Ints) -> Ints:
        """Return the samples of these rising numbers, which count through all of its epochs."""
        if self.order.tape.samples == 1:  # each number would be an epoch, with a shuffle to set up
            return np.zeros_like(numbers)
        epochs, places = np.divmod(numbers.ravel(), self.order.tape.samples)
        distinct, counts = np.unique(epochs, return_counts=True)
        for epoch, own in zip(distinct.tolist(), cut(places, counts), strict=True):
            own[:] = self.order.redrawn(epoch, self.order.at(epoch, own))
        positions: Ints = places.reshape(numbers.shape)
        return positions
