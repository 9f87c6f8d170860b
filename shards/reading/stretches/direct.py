"""The ways to stretches whose bytes are used as they lie: in a tar, or in a TFRecord's parts."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarfold.shards.arrays import Ints, cut_runs, edges_of, spans
from tarfold.shards.format.steps import PartKind
from tarfold.shards.reading.members import Members
from tarfold.shards.reading.ragged import RaggedColumn
from tarfold.shards.reading.reader import KeptImages
from tarfold.shards.reading.slices import marked_blocks, narrow_checks, slice_members
from tarfold.shards.reading.stretches.stored import (
    RUN_BYTES,
    StoredFeature,
    Stretches,
    Way,
    in_record,
)
from tarfold.shards.records import wire
from tarfold.shards.records.strings import Strings


class Tars(Way):
    """Reads a member for each item, or a long member from mark to mark."""

    def members(self, wanted: Stretches, kept: KeptImages | None) -> Iterator[Members]:
        yield _items(self.stored, self.stored.found.members(self.stored.feature.name), wanted, kept)

    def values(self, wanted: Stretches) -> Iterator[NDArray[Any]]:
        feature, found = self.stored.feature, self.stored.found.only(wanted.records)
        column, dtype = found.members(feature.name), np.dtype(feature.stored_dtype)
        slice_members(column.items, feature, np.stack([wanted.starts, wanted.counts], 1))
        narrow_checks(column, feature.name, found.located)
        # An error names all steps that were checked. The member's header may pass for a few more.
        table, totals = column.items, self.stored.totals[wanted.records]
        starts = (wanted.starts - table["skip"] // dtype.itemsize).clip(0)
        stops = np.minimum(
            wanted.starts + (table["length"] - table["skip"]) // dtype.itemsize, totals
        )
        held = Stretches(wanted.records, starts, stops - starts)
        for run in cut_runs(table["length"], len(table), RUN_BYTES):
            yield self.stored.prefetch(table[run], held.only(run)).joined().data.view(dtype)

    def blocks(self, record: int) -> Members:
        name, found = self.stored.feature.name, self.stored.found.only(np.array([record]))
        table = marked_blocks(found.members(name).items, name, found.located)
        return _unread(self.stored, record, table)

    def wasted_bytes(self, record: int) -> int:
        is_one = self.stored.has_values or not self.stored.feature.list_axes
        return int(self.blocks(record).table["size"].max(initial=0)) if is_one else 0


@dataclass(frozen=True)
class Parts(Way):
    """Reads those parts of TFRecords that are the items themselves, or blocks of the values."""

    kind: PartKind

    def fits(self, counted: Ints) -> NDArray[np.bool_]:
        """Say for each record whether it has as much as its parts count."""
        is_file = self.kind == PartKind.BYTES and not self.stored.has_values
        return np.asarray(is_file | (counted == self.stored.totals * self._unit))

    def members(self, wanted: Stretches, kept: KeptImages | None) -> Iterator[Members]:
        yield _items(self.stored, self.stored.part_members, wanted, kept)

    def values(self, wanted: Stretches) -> Iterator[NDArray[Any]]:
        """Read each block that the stretches touch, once.

        Places are counted through all records, as if their values lay end to end.
        """
        parts = self.stored.parts
        edges, sizes = edges_of(parts.items["count"]), wanted.counts * self._unit
        starts = edges[parts.first[wanted.records]] + wanted.starts * self._unit
        first, stop = edges.searchsorted(starts, "right") - 1, edges.searchsorted(starts + sizes)
        offsets = edges_of(parts.items["size"])
        for run in cut_runs(offsets[stop] - offsets[first], len(first), RUN_BYTES):
            picks = np.unique(spans(first[run], (stop - first)[run]))
            records, counts = parts.first.searchsorted(picks, "right") - 1, np.diff(edges)[picks]
            within = edges[picks] - edges[parts.first[records]]
            held = Stretches(records, within // self._unit, counts // self._unit)
            data = self.stored.prefetch(self.stored.part_members.items[picks], held).joined().data
            begins = edges_of(counts)[picks.searchsorted(first[run])] + (starts - edges[first])[run]
            yield self._numbers(data, begins, sizes[run])

    def blocks(self, record: int) -> Members:
        table = self.stored.part_members.between(record, record + 1).items
        return _unread(self.stored, record, table.copy())

    def wasted_bytes(self, record: int) -> int:
        return 0

    @property
    def _unit(self) -> int:
        """What one item or value adds to a part's `count`: its bytes if it is raw, and else 1."""
        is_raw = self.kind == PartKind.BYTES and self.stored.has_values
        return np.dtype(self.stored.feature.dtype).itemsize if is_raw else 1

    def _numbers(self, data: NDArray[np.uint8], starts: Ints, counts: Ints) -> NDArray[Any]:
        """Take runs of what some blocks count, as numbers."""
        if self.kind == PartKind.BYTES:
            return Strings(data, starts, counts).joined().view(np.dtype(self.stored.feature.dtype))
        numbers = wire.varints(data.data) if self.kind == PartKind.VARINTS else data.view("<f4")
        return Strings.runs(numbers, starts, counts).joined().view(numbers.dtype)


def _items(
    stored: StoredFeature, column: RaggedColumn, wanted: Stretches, kept: KeptImages | None
) -> Members:
    """Prefetch the wanted ones among each record's members."""
    items = wanted.one_by_one()
    return stored.prefetch(column.items[column.first[items.records] + items.starts], items, kept)


def _unread(stored: StoredFeature, record: int, table: NDArray[np.void]) -> Members:
    """Make members of one record's blocks, and read none yet."""
    reader, row, name = stored.reader, int(stored.rows[record]), stored.feature.name
    sources, table["source"] = reader.sources_of([int(stored.shards[record])]), 0
    namers = (lambda *_: in_record(reader, row, f"a part of {name!r}"),)
    return Members(sources._replace(namers=namers), table)
