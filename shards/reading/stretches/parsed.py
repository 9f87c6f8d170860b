"""The ways to stretches of TFRecords that must first be parsed into the members of a tar."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tarfold.shards.arrays import Ints, cut_runs, spans, sums_of
from tarfold.shards.format.checked import ChecksumError, wrong_bytes
from tarfold.shards.format.tar import NPY_HEADER
from tarfold.shards.reading.members import Members, table_of
from tarfold.shards.reading.reader import KeptImages
from tarfold.shards.reading.stretches.stored import RUN_BYTES, Stretches, Way, in_record
from tarfold.shards.records.columns import Column
from tarfold.shards.records.specs import Spec
from tarfold.shards.records.strings import Strings
from tarfold.shards.records.values import interpret


class _Parsed(NamedTuple):
    """The members that were parsed for some stretches."""

    contents: Strings
    #: A start for each, by which a cache of decoded images knows it.
    keys: Ints
    #: For each stretch: the first member of its record, and its start counted from there.
    first: Ints
    starts: Ints


class _Parsing(Way):
    """Parses a few records at a time, and copies only what is wanted."""

    def members(self, wanted: Stretches, kept: KeptImages | None) -> Iterator[Members]:
        for own, (contents, keys, first, starts) in self._runs(wanted):
            picks = spans(first + starts, own.counts)
            copies = Strings.cut(contents[picks].joined(), contents.sizes[picks])
            table = table_of(copies)
            table["start"], table["source"] = keys[picks], np.arange(len(picks))
            sources = self.stored.reader.sources_of([])._replace(
                locations=list(zip(copies.views(), keys[picks].tolist(), strict=True)),
                shards=self.stored.shards[own.records].repeat(own.counts).tolist(),
            )
            yield Members(sources, table)

    def values(self, wanted: Stretches) -> Iterator[NDArray[Any]]:
        feature = self.stored.feature
        dtype, head = np.dtype(feature.stored_dtype), NPY_HEADER * (feature.storage == "members")
        for own, (contents, _, first, starts) in self._runs(wanted):
            begins = contents.starts[first] + head + starts * dtype.itemsize
            yield Strings(contents.data, begins, own.counts * dtype.itemsize).joined().view(dtype)

    def _runs(self, wanted: Stretches) -> Iterator[tuple[Stretches, _Parsed]]:
        """Parse the stretches in runs that fit in memory. A record's bytes count once."""
        is_new = np.diff(wanted.records, prepend=-1) > 0
        sizes = self.stored.records["size"][wanted.records] * is_new
        for run in cut_runs(sizes, len(sizes), RUN_BYTES):
            yield (own := wanted.only(run)), self._parse(own)

    @abstractmethod
    def _parse(self, wanted: Stretches) -> _Parsed:
        """Read and parse what holds these stretches."""


class WholeRecords(_Parsing):
    """Reads all of each record."""

    def wasted_bytes(self, record: int) -> int:
        return int(self.stored.records["size"][record])

    def _parse(self, wanted: Stretches) -> _Parsed:
        stored, name = self.stored, self.stored.feature.name
        records, owners = np.unique(wanted.records, return_inverse=True)
        found = stored.found.only(records)
        rows = stored.rows[records]
        try:
            raw = stored.reader.fetch(rows, [stored.feature], stored.pool, found=found).samples()
        except ChecksumError as error:
            reason = f"the checksum fails for {self._name_record(error)}"
            raise wrong_bytes(stored.reader.store, error.file, reason) from None
        members, first = raw.members(name), raw.stored[name].first[owners]
        return _Parsed(members.joined(), members.table["start"], first, wanted.starts)

    def _name_record(self, error: ChecksumError) -> str:
        """Name the record whose check has failed."""
        stored, entries = self.stored, self.stored.reader.manifest.shards
        is_in_file = [entries[shard].data == error.file for shard in stored.shards]
        is_it = np.equal(stored.records["start"], error.start) & is_in_file
        return in_record(stored.reader, int(stored.rows[is_it.argmax()]), "some step")


@dataclass(frozen=True)
class ParsedParts(_Parsing):
    """Reads the strings of a stretch's steps, or all of the one string that has every step."""

    #: What the records' files say of the feature.
    spec: Spec | None

    def fits(self, counted: Ints) -> NDArray[np.bool_]:
        """Say for each record whether it has as much as its parts count."""
        stored = self.stored
        return np.asarray((not stored.feature.list_axes) | (counted * stored.unit == stored.totals))

    def wasted_bytes(self, record: int) -> int:
        parts = self.stored.parts.between(record, record + 1).items
        return 0 if self.stored.feature.list_axes else int(parts["size"].sum())

    def _parse(self, wanted: Stretches) -> _Parsed:
        is_list = bool(self.stored.feature.list_axes)
        return self._parse_steps(wanted) if is_list else self._parse_whole_string(wanted)

    def _parse_steps(self, wanted: Stretches) -> _Parsed:
        """Read a string for each step. A stretch is parsed as a record of only its own steps."""
        stored, column, unit = self.stored, self.stored.part_members, self.stored.unit
        in_steps = Stretches(wanted.records, wanted.starts // unit, wanted.counts // unit)
        records, steps, ones = in_steps.one_by_one()
        table = column.items[column.first[records] + steps]
        strings = stored.prefetch(table, Stretches(records, steps * unit, ones * unit)).joined()
        first, contents = self._interpret(strings, in_steps.counts)
        return _Parsed(contents, table["start"], first, np.zeros_like(first))

    def _parse_whole_string(self, wanted: Stretches) -> _Parsed:
        """Read all blocks of each record's one string."""
        stored, column = self.stored, self.stored.part_members
        records, owners = np.unique(wanted.records, return_inverse=True)
        counts = column.counts[records]
        table = column.items[spans(column.first[records], counts)]
        held = Stretches.whole(stored.totals).only(records.repeat(counts))
        blocks = stored.prefetch(table, held).joined()
        strings = Strings.cut(blocks.data, sums_of(blocks.sizes, counts))
        first, contents = self._interpret(strings, np.ones_like(counts))
        return _Parsed(contents, stored.records["start"][records], first[owners], wanted.starts)

    def _interpret(self, strings: Strings, counts: Ints) -> tuple[Ints, Strings]:
        """Make members of records with so many strings. Also returns each record's first."""
        feature, records = self.stored.feature, np.arange(len(counts))
        column = Column("bytes", records, counts, strings)
        if feature.steps is not None:
            column = column._replace(steps=counts, lengths=np.ones(len(strings), np.int64))
        specs = {feature.source_name: self.spec} if self.spec else {}
        (values,) = interpret([feature], specs, {feature.source: [column]})
        owners, contents = values.members()
        return owners.searchsorted(records), contents
