"""Parsing fetched TFRecords into the members that a shard would have, just before they are used."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarfold.loader.fetch.lookup import RECORDS
from tarfold.loader.fetch.members import MEMBER, Members, Sources
from tarfold.loader.fetch.ragged import Column, counts_of, make_column, some_rows
from tarfold.loader.fetch.reader import RawSamples, Reader
from tarfold.shards.arrays import Ints, cut_runs
from tarfold.shards.format.features import Feature
from tarfold.shards.records.record import BadValueError
from tarfold.shards.records.stored import members_in
from tarfold.shards.records.strings import Strings
from tarfold.shards.storage.store import damaged

#: What so many records parse into stays in the processor's cache.
_RUN_RECORDS = 1024


def parsed(
    reader: Reader, raw: RawSamples, features: Sequence[Feature], samples: range
) -> tuple[RawSamples, int]:
    """Return samples that have their features' members, and where `samples` begin among them."""
    if RECORDS not in raw.stored:
        return raw, samples.start
    start, stop = samples.start, samples.stop
    features = [feature for feature in features if feature.storage != "inline"]
    stored = {key: some_rows(column, start, stop) for key, column in raw.stored.items()}
    records = stored.pop(RECORDS)
    parser = _Parser(reader, raw.sources, features)
    parser.parse(records.items, np.flatnonzero(records.present))
    for feature in features:
        stored[feature.name] = parser.column(feature, len(samples), stored.get(feature.name))
    numbers = {name: some_rows(column, start, stop) for name, column in raw.numbers.items()}
    others = {name: column[start:stop] for name, column in raw.others.items()}
    return RawSamples(raw.rows[start:stop], numbers, others, stored, parser.sources), 0


class _Parser:
    """Collects the members of some records, in buffers that it adds to their sources."""

    def __init__(self, reader: Reader, sources: Sources, features: Sequence[Feature]) -> None:
        self._reader, self._fetched, self._features = reader, sources, features
        self.sources = sources._replace(places=[*sources.places], shards=[*sources.shards])
        #: By feature: tables of `MEMBER`, and the sample of each member.
        self._tables: dict[str, list[NDArray[np.void]]] = defaultdict(list)
        self._owners: dict[str, list[Ints]] = defaultdict(list)

    def parse(self, records: NDArray[np.void], samples: Ints) -> None:
        """Parse the records, which are those of these samples."""
        entries, groups = self._reader.manifest.shards, defaultdict(list)
        for source in np.bincount(records["source"]).nonzero()[0].tolist():
            outside = entries[self._fetched.shards[source]].outside
            groups[outside.arrays if outside else ()].append(source)
        for arrays, sources in groups.items():
            own = np.flatnonzero(np.isin(records["source"], sources))
            data = Members(self._fetched, records[own]).joined()
            for run in cut_runs(data.sizes, _RUN_RECORDS):
                self._parse_run(data[run], records[own[run]], samples[own[run]], arrays)

    def column(self, feature: Feature, count: int, others: Column | None) -> Column:
        """List a feature's members by sample, together with the `others` that lie in tars."""
        tables, owners = self._tables[feature.name], self._owners[feature.name]
        if others is not None:
            tables.append(others.items)
            owners.append(np.arange(count).repeat(counts_of(others, 0, count)))
        samples = np.concatenate([np.empty(0, np.int64), *owners])
        table = np.frombuffer(bytearray().join(one.tobytes() for one in tables), MEMBER)
        if (samples[1:] < samples[:-1]).any():
            table = table[samples.argsort(kind="stable")]
        counts = np.bincount(samples, minlength=count)
        return make_column(table, counts, counts > 0)

    def _parse_run(
        self, data: Strings, records: NDArray[np.void], samples: Ints, arrays: Any
    ) -> None:
        places, shards = self.sources.places, self.sources.shards
        try:
            found = list(members_in(data, self._features, arrays))
        except BadValueError as error:
            index = self._reader.manifest.shards[shards[records["source"][error.record]]].index
            raise damaged(self._reader.store.url(index.path), str(error)) from None
        for feature, owners, contents in found:
            table = np.zeros(len(contents), MEMBER)
            table["length"] = table["size"] = contents.sizes
            table["crc_after"] = contents.crcs()
            if feature.content == "image":
                # The cache of decoded images knows each by its shard and start, so both must last.
                table["start"] = records["start"][owners] + np.arange(len(owners))
                table["start"] -= owners.searchsorted(owners)
                table["source"] = len(places) + np.arange(len(owners))
                places += zip(contents.views(), table["start"].tolist(), strict=True)
                shards += [shards[source] for source in records["source"][owners].tolist()]
            else:
                table["start"], table["source"] = contents.starts, len(places)
                places.append((contents.data.data, 0))
                shards.append(shards[records["source"][0]])
            self._tables[feature.name].append(table)
            self._owners[feature.name].append(samples[owners])
