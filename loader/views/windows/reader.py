"""Reading windows as if they were stored samples, so that the later stages need not know them."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tarfold.loader.fetch.own import LABEL_COLUMN
from tarfold.loader.views.found import FoundRecords
from tarfold.loader.views.selection import Selection
from tarfold.loader.views.windows.cutters import Adder, Cutter, WindowValues
from tarfold.loader.views.windows.extras import Extra
from tarfold.loader.views.windows.offsets import Numbering
from tarfold.shards.arrays import Ints, cut
from tarfold.shards.format.concat import Joined
from tarfold.shards.format.features import Feature
from tarfold.shards.format.index import soft_column
from tarfold.shards.format.manifest import Manifest
from tarfold.shards.reading.indexes import MembersKey
from tarfold.shards.reading.members import Members
from tarfold.shards.reading.ragged import RaggedColumn, make_column
from tarfold.shards.reading.raw import RawSamples
from tarfold.shards.reading.reader import FoundRows, KeptImages
from tarfold.shards.storage.store import Store


@dataclass(frozen=True, eq=False)
class WindowReader:
    """A `RowReader` whose rows are the numbers of windows, and whose shards are their records."""

    records: Selection
    numbering: Numbering
    #: By their features' names.
    cutters: Mapping[str, Cutter]
    #: The small features of a record, which each of its windows has, whole.
    along: Sequence[Feature]

    @cached_property
    def by_default(self) -> set[str]:
        """The names of the features that a window has unless others are asked for."""
        return {*self.cutters, *(one.name for one in self.along)}

    @cached_property
    def _fetchers(self) -> dict[str, Cutter | Extra]:
        """By name: the cutters, and the larger stored features that a loader may ask for."""
        others = (one for one in self.records.features if one.name not in self.by_default)
        extras = {one.name: Extra(one, self.records) for one in others if Extra.suits(one)}
        return {**extras, **self.cutters}

    @cached_property
    def manifest(self) -> Manifest:
        """The records' manifest, with all features that a window may have."""
        manifest = self.records.manifest
        own = (one for one in self.records.features if one.storage == "inline")
        features = {one.name: one for one in (*own, *self.along)}
        features |= {name: fetcher.feature for name, fetcher in self._fetchers.items()}
        ordered = tuple(features[one.name] for one in manifest.features if one.name in features)
        return replace(manifest, features=ordered, label=None, classes=manifest.named_classes)

    @property
    def source(self) -> Joined:
        return self.records.reader.source

    @property
    def store(self) -> Store:
        return self.records.reader.store

    @property
    def edges(self) -> Ints:
        return self.numbering.edges

    @property
    def fingerprint(self) -> str:
        return self.records.reader.fingerprint

    def describe(self, row: int) -> str:
        window = self.numbering.find(np.array([row]))
        record = self.records.reader.stored.describe(int(self.records.rows.at(window.records)[0]))
        return f"the window at step {window.steps[0]} of {record}"

    def fetch(
        self,
        rows: Ints,
        features: Sequence[Feature],
        pool: Executor,
        decoded: Mapping[str, KeptImages] | None,
        slices: Ints | None,
        found: FoundRows | None,
    ) -> "_FetchedWindows":
        """Fetch these windows' features. Each record is looked up once."""
        assert slices is None and found is None
        windows = self.numbering.find(rows)
        positions, owners = np.unique(windows.records, return_inverse=True)
        lengths, names = self.numbering.lengths[positions], [one.name for one in features]
        records = FoundRecords.of(self.records, positions, lengths, names, pool)
        along = [one for one in features if one.name not in self._fetchers]
        reader = self.records.reader
        fetched = reader.fetch(records.rows, records.entries, along, pool, found=records.found)
        raw = fetched.samples()
        labels = raw.numbers[soft_column(reader.manifest) or LABEL_COLUMN]
        raw = replace(raw, numbers=raw.numbers | {LABEL_COLUMN: labels})
        windows = replace(windows, records=owners)
        adders = [
            self._fetchers[one.name].fetch(records, windows, (decoded or {}).get(one.name))
            for one in features
            if one.name in self._fetchers
        ]
        return _FetchedWindows(rows, owners, raw, adders)


@dataclass(frozen=True)
class _FetchedWindows:
    """Windows whose steps are at hand, each once. They are cut a few windows at a time."""

    _numbers: Ints
    #: Each one's record among `_records`, which have what comes along.
    _owners: Ints
    _records: RawSamples
    _adders: Sequence[Adder]

    def samples(self, start: int = 0, stop: int | None = None) -> RawSamples:
        """Return some consecutive windows, or all."""
        raw = self._records.only(self._owners[some := slice(start, stop)])
        made = WindowValues(raw.numbers, raw.others)
        made.members = {
            str(name): (raw.members(name), one.counts) for name, one in raw.stored.items()
        }
        for add in self._adders:
            add(made, some)
        stored, sources = dict[MembersKey, RaggedColumn](), raw.sources
        if made.members:
            joined = Members.end_to_end([members for members, _ in made.members.values()])
            tables = cut(joined.table, np.array([len(one) for one, _ in made.members.values()]))
            for (name, (_, counts)), table in zip(made.members.items(), tables, strict=True):
                stored[name] = make_column(table, counts, counts > 0)
            sources = joined.sources
        raw = RawSamples(self._numbers[some], made.numbers, made.others, stored, sources)
        return replace(raw, sounds=made.sounds, zeroed=made.zeroed)
