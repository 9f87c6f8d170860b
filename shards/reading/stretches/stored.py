"""One feature of some records that have been looked up, and what a way of reading it must do."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tarfold.shards.arrays import Ints, edges_of, spans
from tarfold.shards.format.features import Feature, varies
from tarfold.shards.format.index import read_index_table
from tarfold.shards.format.pages import parts_column
from tarfold.shards.format.steps import PART, PART_NUMBERS
from tarfold.shards.reading.indexes import RECORDS
from tarfold.shards.reading.members import MEMBER, Members
from tarfold.shards.reading.ragged import Even, Ragged, take
from tarfold.shards.reading.reader import GAP_BYTES, FoundRows, KeptImages, Reader
from tarfold.shards.storage.store import damaged

#: What is read only to take a little of it is held for so many bytes at a time.
RUN_BYTES = 2**26


class Stretches(NamedTuple):
    """Runs of a feature's items, or of its values, in some records. They are sorted by record."""

    #: Each one's record, among those that were found.
    records: Ints
    starts: Ints
    counts: Ints

    @classmethod
    def whole(cls, totals: Ints) -> "Stretches":
        """Return all of each record, which has so many items or values."""
        return cls(np.arange(len(totals)), np.zeros_like(totals), totals)

    def only(self, chosen: Any) -> "Stretches":
        return Stretches(self.records[chosen], self.starts[chosen], self.counts[chosen])

    def one_by_one(self) -> "Stretches":
        """Return a stretch for each item."""
        starts = spans(self.starts, self.counts)
        return Stretches(self.records.repeat(self.counts), starts, np.ones_like(starts))


@dataclass(frozen=True)
class StoredFeature:
    """A feature, and where some records have it."""

    reader: Reader
    rows: Ints
    found: FoundRows
    feature: Feature
    #: Each record's count of items, or of values if the feature `has_values`.
    totals: Ints
    pool: Executor

    @property
    def has_values(self) -> bool:
        """Whether a record's steps are one run of numbers, and not a member each."""
        feature = self.feature
        is_one = feature.storage == "packed" or not feature.list_axes
        return is_one and feature.content in ("number", "array")

    @property
    def unit(self) -> int:
        """How many of the `totals` one step has."""
        return max(self.feature.step_values, 1) if self.has_values else 1

    @cached_property
    def shards(self) -> Ints:
        """Each record's shard."""
        return np.array(self.found.shards)[self.found.sources]

    @cached_property
    def records(self) -> NDArray[np.void]:
        """Each record as a `MEMBER`, if it is a TFRecord."""
        table = np.zeros(len(self.rows), MEMBER)
        if self.reader.manifest.roots:
            column = self.found.members(RECORDS)
            table[column.present] = column.items
        return table

    @cached_property
    def parts(self) -> Ragged:
        """Each record's `PART`s."""
        name, located = parts_column(self.feature), self.found.located
        has_parts = [name in lookup.numbers for lookup in located.lookups]
        rows, (lookups, which, at) = located.within(has_parts)
        counts, numbers = np.zeros(len(rows), np.int64), np.empty(0, np.uint32)
        if rows.any():
            taken = take([lookup.numbers[name] for lookup in lookups], which, at)
            counts[rows], numbers = taken.counts, taken.items
        counts, rests = np.divmod(counts, PART_NUMBERS)
        self._require(rests == 0)
        parts, owners = numbers.view(PART), np.arange(len(counts)).repeat(counts)
        ends = parts["start"].astype(np.int64) + parts["size"]
        self._require(np.bincount(owners, ends > self.records["size"][owners], len(counts)) == 0)
        return Ragged(parts, edges_of(counts), counts > 0)

    @cached_property
    def part_members(self) -> Ragged:
        """Each record's parts as `MEMBER`s, which can be read and checked alone."""
        parts = self.parts
        table = self.records.repeat(parts.counts)
        table["start"] += parts.items["start"]
        table["length"] = table["size"] = parts.items["size"]
        table["crc_after"] = parts.items["crc"]
        return replace(parts, items=table)

    def prefetch(
        self, table: NDArray[np.void], held: Stretches, kept: KeptImages | None = None
    ) -> Members:
        """Prefetch members. `held` has the stretch that each one holds, for an error to name."""
        name, shards = self.feature.name, self.shards[held.records]
        used, table["source"] = np.unique(shards, return_inverse=True)
        decoded = {name: kept} if kept else {}
        sources = self.reader.prefetch(
            used.tolist(), {name: Even(table, 1)}, decoded, GAP_BYTES, self.pool
        )
        unit = None if self.has_values and varies(self.feature.step_shape) else self.unit
        namer = _StepNamer(self.reader, name, unit, self.rows, held, shards, table["start"].copy())
        return Members(sources._replace(namers=(namer,)), table)

    def _require(self, fits: NDArray[np.bool_]) -> None:
        if not fits.all():
            file = self.reader.manifest.shards[self.shards[fits.argmin()]].steps
            assert file is not None
            raise damaged(self.reader.store.url(file.path), "its parts do not fit their records")


@dataclass(frozen=True)
class Way(ABC):
    """A way to read the stretches of those records that it suits."""

    stored: StoredFeature

    @abstractmethod
    def members(self, wanted: Stretches, kept: KeptImages | None) -> Iterator[Members]:
        """Yield a member for each item of the stretches, in turn and some at a time."""

    @abstractmethod
    def values(self, wanted: Stretches) -> Iterator[NDArray[Any]]:
        """Yield the values of the stretches, in turn and some at a time. No stretch is empty."""

    @abstractmethod
    def wasted_bytes(self, record: int) -> int:
        """Return the bytes that are read to get any one step, or 0 if only that step is read."""

    def blocks(self, record: int) -> Members:
        """List a record's one file as blocks, each of which can be checked alone."""
        return next(self.members(Stretches(*np.array([[record], [0], [1]])), None))


@dataclass(frozen=True)
class _StepNamer:
    """Says which steps a member holds, given its shard and start. It keeps no index alive."""

    reader: Reader
    name: str
    #: How many items or values a step has, if all have as many.
    unit: int | None
    #: Each record's row in the dataset.
    rows: Ints
    #: For each member: the stretch that it holds, its shard, and where it starts in that.
    held: Stretches
    shards: Ints
    starts: Ints

    def __call__(self, shard: int, start: int) -> str | None:
        for at in np.flatnonzero((self.shards == shard) & (self.starts == start)):
            record, begin, count = map(int, self.held.only(at))
            steps = "the steps"
            if self.unit:
                first, last = begin // self.unit, (begin + count - 1) // self.unit
                steps = f"step {first}" if first == last else f"steps {first} to {last}"
            return in_record(self.reader, int(self.rows[record]), f"{steps} of {self.name!r}")
        return None


def in_record(reader: Reader, row: int, what: str) -> str:
    """Name something in a record: by its number in the file that is read, and in the dataset."""
    number = reader.shard_of(row)
    shard, local = reader.manifest.shards[number], int(row - reader.edges[number])
    if shard.kind != "shard":
        local = read_index_table(reader.store, reader.manifest, shard, ["record"])[0][local].as_py()
    return f"{what} in its record {local} (sample {row} of the dataset)"
