"""`FoundRecords`: records that have been looked up, so that stretches of them can be read."""

from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import dataclass

import pyarrow as pa

from tarfold.loader.views.selection import Selection
from tarfold.shards.arrays import Ints
from tarfold.shards.arrow import as_lists
from tarfold.shards.format.features import Feature
from tarfold.shards.format.index import feature_column
from tarfold.shards.reading.members import MemberSources
from tarfold.shards.reading.reader import FoundRows
from tarfold.shards.reading.stretches import StretchReader
from tarfold.shards.reading.stretches.stored import StoredFeature

#: A pass over all of a selection's records looks up so many together.
RECORDS_AT_ONCE = 1024


@dataclass(frozen=True)
class FoundRecords:
    """Some records of a selection, looked up in the indexes."""

    selection: Selection
    #: For each record: where it is in that selection, in the dataset and in the own columns.
    positions: Ints
    rows: Ints
    entries: Ints
    #: Each one's count of steps.
    lengths: Ints
    found: FoundRows
    pool: Executor

    @classmethod
    def of(
        cls,
        selection: Selection,
        positions: Ints,
        lengths: Ints,
        names: Iterable[str],
        pool: Executor,
    ) -> "FoundRecords":
        """Look up the named features of the records at some positions, which have these lengths."""
        rows, entries = selection.rows.at(positions), selection.rows.entries_at(positions)
        stored = list(filter(None, map(selection.reader.originals.get, names)))
        found = selection.reader.of_dataset.look_up_steps(rows, stored, pool)
        return cls(selection, positions, rows, entries, lengths, found, pool)

    @property
    def no_sources(self) -> MemberSources:
        """The sources of members that have no bytes."""
        return self.selection.reader.of_dataset.sources_of([])

    def reader_of(self, feature: Feature, totals: Ints) -> StretchReader:
        """Make the reader of a feature, of which each record has so many items or values."""
        reader = self.selection.reader
        stored = reader.originals[feature.name]
        return StretchReader(
            StoredFeature(reader.of_dataset, self.rows, self.found, stored, totals, self.pool)
        )

    def lists(self, feature: Feature) -> pa.Array:
        """Return a feature's column of the index, or the own column in its place."""
        name = feature_column(feature) or ""
        if own := self.selection.reader.columns.get(name):
            return own.as_arrow(self.entries)
        numbers, others = self.found.values([name])
        return (
            others[name]
            if others
            else as_lists(pa.array(numbers[name].items), numbers[name].counts)
        )
