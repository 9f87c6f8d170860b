"""A reader of members for each kind of file.

A tar holds each feature's members as they are. A TFRecord holds all of a sample's features in one
record, which is parsed into the members that a tar would have. After that, the two are alike.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from tarfold.shards.arrays import Ints, cut_runs
from tarfold.shards.format.features import Feature
from tarfold.shards.format.shard import FileKind, Shard
from tarfold.shards.reading.indexes import RECORDS, MembersKey
from tarfold.shards.reading.members import MEMBER, Members, MemberSources, table_of
from tarfold.shards.reading.ragged import RaggedColumn, make_column
from tarfold.shards.reading.raw import RawSamples
from tarfold.shards.records.columns import parse_again
from tarfold.shards.records.record import BadValueError
from tarfold.shards.records.specs import Spec
from tarfold.shards.records.strings import Strings
from tarfold.shards.records.values import Values, interpret
from tarfold.shards.storage.store import damaged

#: What so many records parse into stays in the processor's cache.
_RUN_RECORDS = 1024


class MemberReader(Protocol):
    """Gets the members of some features from one kind of file."""

    def keys(self, features: Sequence[Feature]) -> list[MembersKey]:
        """Name the members that must be fetched for these features."""

    def parse(
        self, raw: RawSamples, features: Sequence[Feature], shards: Sequence[Shard]
    ) -> RawSamples:
        """Turn what was fetched into the features' members. `shards` are the whole dataset's."""


class TarReader:
    """Reads tars, whose members are used as they lie."""

    def keys(self, features: Sequence[Feature]) -> list[MembersKey]:
        return [feature.name for feature in features]

    def parse(
        self, raw: RawSamples, features: Sequence[Feature], shards: Sequence[Shard]
    ) -> RawSamples:
        return raw


class TFRecordReader:
    """Reads whole records, and parses the features' members out of them."""

    def keys(self, features: Sequence[Feature]) -> list[MembersKey]:
        return [RECORDS]

    def parse(
        self, raw: RawSamples, features: Sequence[Feature], shards: Sequence[Shard]
    ) -> RawSamples:
        parsed = _ParsedMembers(raw, features, shards)
        # Each file says which of its features are raw arrays. Those that agree are parsed together.
        records, groups = raw.stored[RECORDS].items, defaultdict(list)
        for source in np.bincount(records["source"]).nonzero()[0].tolist():
            outside = shards[raw.sources.shards[source]].outside
            groups[outside.arrays if outside else ()].append(source)
        samples = np.flatnonzero(raw.stored[RECORDS].present)
        for arrays, sources in groups.items():
            own = np.isin(records["source"], sources) if len(groups) > 1 else slice(None)
            table, owners = records[own], samples[own]
            data = Members(raw.sources, table).joined()
            for run in cut_runs(data.sizes, _RUN_RECORDS):
                parsed.add(data[run], table[run], owners[run], arrays)
        return replace(raw, stored=parsed.columns(), sources=parsed.sources)


_TARS = TarReader()
READERS: Mapping[FileKind, MemberReader] = {
    "shard": _TARS,
    "tar": _TARS,
    "tfrecord": TFRecordReader(),
}


class _ParsedMembers:
    """Collects the members of some samples. Those parsed from records lie in new buffers."""

    def __init__(
        self, raw: RawSamples, features: Sequence[Feature], shards: Sequence[Shard]
    ) -> None:
        self._count, self._features, self._shards = len(raw), features, shards
        self.sources: MemberSources = raw.sources._replace(
            locations=[*raw.sources.locations], shards=[*raw.sources.shards]
        )
        #: By feature: tables of `MEMBER`, and the sample of each member.
        self._tables: dict[str, list[NDArray[np.void]]] = defaultdict(list)
        self._owners: dict[str, list[Ints]] = defaultdict(list)
        for name in (one.name for one in features if one.name in raw.stored):  # from tars
            self._tables[name].append(raw.stored[name].items)
            self._owners[name].append(raw.owners(name))

    def add(
        self,
        data: Strings,
        records: NDArray[np.void],
        samples: Ints,
        arrays: Sequence[tuple[str, str]],
    ) -> None:
        """Parse the `data` of some `records`, which are those of these samples."""
        locations, shards = self.sources.locations, self.sources.shards
        specs = {name: Spec.restored(name, text) for name, text in arrays}
        try:
            values = list(interpret(self._features, specs, parse_again(data)))
            _require_all(self._features, values, len(records))
            found = [(one.feature, *one.members()) for one in values]
        except BadValueError as error:
            index = self._shards[shards[records["source"][error.record]]].index
            raise damaged(self.sources.store.url(index.path), str(error)) from None
        for feature, owners, contents in found:
            table = table_of(contents)
            if feature.content == "image":
                # The cache of decoded images knows each by its shard and start, so both must last.
                # The start is made up: the record's, plus the image's number in that record.
                table["start"] = records["start"][owners] + np.arange(len(owners))
                table["start"] -= owners.searchsorted(owners)
                table["source"] = len(locations) + np.arange(len(owners))
                locations += zip(contents.views(), table["start"].tolist(), strict=True)
                shards += [shards[source] for source in records["source"][owners].tolist()]
            else:
                table["start"], table["source"] = contents.starts, len(locations)
                locations.append((contents.data.data, 0))
                shards.append(shards[records["source"][0]])
            self._tables[feature.name].append(table)
            self._owners[feature.name].append(samples[owners])

    def columns(self) -> dict[MembersKey, RaggedColumn]:
        """List each feature's members by sample."""
        return {feature.name: self._column(feature.name) for feature in self._features}

    def _column(self, name: str) -> RaggedColumn:
        samples = np.concatenate([np.empty(0, np.int64), *self._owners[name]])
        table = np.frombuffer(bytearray().join(one.tobytes() for one in self._tables[name]), MEMBER)
        if (samples[1:] < samples[:-1]).any():
            table = table[samples.argsort(kind="stable")]
        counts = np.bincount(samples, minlength=self._count)
        return make_column(table, counts, counts > 0)


def _require_all(features: Sequence[Feature], values: Sequence[Values], count: int) -> None:
    """Refuse any of so many records that lacks a feature which all samples have."""
    records = {one.feature.name: one.column.records for one in values}
    for feature in features:
        if not feature.optional and len(own := records.get(feature.name, ())) < count:
            error = BadValueError(f"one of its records lacks the feature {feature.name!r}")
            error.record = int(np.setdiff1d(np.arange(count), own)[0])
            raise error
