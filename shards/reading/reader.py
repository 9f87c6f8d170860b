"""From row numbers to raw samples: look their members up, and prefetch those in long reads."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tarfold.shards.arrays import Ints, cut_runs, edges_of, sums_between
from tarfold.shards.format.concat import Joined
from tarfold.shards.format.features import Feature
from tarfold.shards.format.index import ShardIndex, feature_column, soft_column
from tarfold.shards.format.manifest import Manifest
from tarfold.shards.format.pages import UNKNOWN
from tarfold.shards.format.restarts import SPACING, InflatingStore
from tarfold.shards.format.shard import Shard
from tarfold.shards.reading.indexes import (
    ALL_MEMBERS,
    RECORDS,
    IndexReader,
    Located,
    MembersKey,
    make_lookup,
)
from tarfold.shards.reading.kinds import READERS, MemberReader
from tarfold.shards.reading.members import INLINE, MEMBER, Members, MemberSources, prefetch
from tarfold.shards.reading.ragged import Even, RaggedColumn, take, take_rows
from tarfold.shards.reading.raw import RawSamples
from tarfold.shards.reading.slices import narrow_checks, slice_members
from tarfold.shards.storage.store import Store

#: Reading over a gap this small is cheaper than another request. `walk` makes one request at a
#: time, so it bridges larger ones.
GAP_BYTES, _WALK_GAP_BYTES = 32_000, 2**20
#: In place, other folds' samples lie between those of a view. Gaps of so many are read over.
_GAP_SAMPLES = 1.5


@dataclass(frozen=True)
class FetchedRows:
    """Rows whose bytes are at hand. Records are parsed only when used, to keep memory low."""

    _raw: RawSamples
    #: The features that lie in members, and a reader for each kind of file that has them.
    _features: Sequence[Feature]
    _readers: Sequence[MemberReader]
    _shards: Sequence[Shard]
    #: Each row's slice, if `Reader.fetch` was given any.
    _slices: Ints | None = None

    def samples(self, start: int = 0, stop: int | None = None) -> RawSamples:
        """Return some consecutive samples, or all, with their features' members."""
        raw = self._raw.between(start, len(self._raw) if stop is None else stop)
        records = raw.stored.get(RECORDS)
        for reader in self._readers:
            raw = reader.parse(raw, self._features, self._shards)
        if records is not None and self._slices is not None:  # those from tars are sliced already
            for feature in (one for one in self._features if one.is_sliceable):
                table, owners = raw.stored[feature.name].items, raw.owners(feature.name)
                parsed = table[is_parsed := records.present[owners]]
                slice_members(parsed, feature, self._slices[start + owners[is_parsed]])
                table[is_parsed] = parsed
        return raw


class KeptImages(Protocol):
    """Holds some images of a feature decoded, so that their files need not be fetched."""

    #: Where to read the other files: past the cache of pages, if that need not keep them.
    source_of_files: Store

    def lacks(self, members: Members) -> NDArray[np.bool_]:
        """Say for each member whether it must be read."""


class FoundRows(NamedTuple):
    """Rows that have been looked up in the indexes."""

    #: The shards that they lie in, and each row's position among those.
    shards: list[int]
    sources: Ints
    located: Located

    def only(self, chosen: Ints) -> "FoundRows":
        """Return some of the rows."""
        lookups, which, at = self.located
        used, sources = np.unique(self.sources[chosen], return_inverse=True)
        shards = [self.shards[number] for number in used.tolist()]
        return FoundRows(shards, sources, Located(lookups, which[chosen], at[chosen]))

    def members(self, key: MembersKey) -> RaggedColumn:
        """Take the rows' members, each with its row's source."""
        lookups, which, at = self.located
        column = take([lookup.stored[key] for lookup in lookups], which, at)
        if isinstance(column, Even) and column.width == 1:
            column.items["source"] = self.sources
        else:
            column.items["source"] = self.sources.repeat(column.counts)
        return column

    def values(self, names: list[str]) -> tuple[dict[str, RaggedColumn], dict[str, pa.Array]]:
        """Take the rows of these columns of the index: those of numbers, and the others."""
        lookups, which, local = self.located
        numeric = (name for name in names if name in lookups[0].numbers)
        numbers = {
            name: take([one.numbers[name] for one in lookups], which, local) for name in numeric
        }
        if not (names := [name for name in names if name not in numbers]):
            return numbers, {}
        order = which.argsort(kind="stable")
        parts = np.split(local[order], np.bincount(which, minlength=len(lookups)).cumsum()[:-1])
        tables = [
            one.others.select(names).take(part) for one, part in zip(lookups, parts, strict=True)
        ]
        table = pa.concat_tables(tables).take(order.argsort())
        return numbers, {name: table[name].combine_chunks() for name in names}


class Reader:
    """Reads samples of one dataset, from any thread. All of its views share one."""

    def __init__(self, source: Joined) -> None:
        self.source, self.store = source, source.store
        self.manifest = manifest = source.manifest
        #: The row at which each shard begins, and then the dataset's length.
        self.edges = np.cumsum([0, *(shard.samples for shard in manifest.shards)])
        self._files = [shard.data for shard in manifest.shards]
        self._inflated = InflatingStore(self.store, manifest.shards)
        self._indexes = IndexReader(self.store, manifest)
        self._by_step = IndexReader(self.store, manifest, by_step=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return Reader, (self.source,)

    @cached_property
    def fingerprint(self) -> str:
        return self.manifest.fingerprint

    def shard_of(self, rows: Any) -> Any:
        return self.edges[1:].searchsorted(rows, "right")

    def data_url(self, row: int) -> str:
        return self.store.url(self._files[self.shard_of(row)].path)

    def describe(self, row: int) -> str:
        """Name a sample and its file, for an error."""
        return f"sample {row} in {self.data_url(row)}"

    def look_up_steps(self, rows: Ints, features: Sequence[Feature], pool: Executor) -> FoundRows:
        """Look up the label and these features of some rows, in files of steps if there are any."""
        names = {self.manifest.label, *(one.name for one in features)}
        # The other features pass for absent, so that their columns in the pages are not laid out.
        described = (
            one if one.name in names else replace(one, present=0) for one in self.manifest.features
        )
        wanted = replace(self.manifest, features=tuple(described))
        return self._look_up(self._by_step, rows, True, pool, wanted)

    def count_steps(self, rows: Ints, feature: Feature, pool: Executor) -> Ints:
        """Return each row's length of a feature, or UNKNOWN if no file of steps tells it."""
        shard, counts = self.shard_of(rows), np.full(len(rows), UNKNOWN)
        shards = [one for one in np.unique(shard).tolist() if self.manifest.shards[one].steps]
        heads = zip(shards, self._by_step.directories(shards, pool), strict=True)
        number = self.manifest.features.index(feature)
        listed = {
            one: head.steps[:, number].copy() for one, head in heads if number < head.steps.shape[1]
        }
        if (is_listed := np.isin(shard, list(listed))).any():
            which, local = np.searchsorted(list(listed), shard), rows - self.edges[shard]
            counts[is_listed] = take_rows(list(listed.values()), which[is_listed], local[is_listed])
        return counts

    def _look_up(
        self, indexes: IndexReader, rows: Ints, by_feature: bool, pool: Executor, wanted: Manifest
    ) -> FoundRows:
        shard = self.shard_of(rows)
        is_used = np.bincount(shard) > 0
        used, sources = is_used.nonzero()[0], (is_used.cumsum() - 1).take(shard)
        located = indexes.find(
            used, sources, rows - self.edges.take(shard), by_feature, pool, wanted
        )
        return FoundRows(used.tolist(), sources, located)

    def fetch(
        self,
        rows: Ints,
        features: Sequence[Feature] | None,
        pool: Executor = INLINE,
        decoded: Mapping[str, KeptImages] | None = None,
        slices: Ints | None = None,
        found: FoundRows | None = None,
        gap: int = GAP_BYTES,
    ) -> FetchedRows:
        """Fetch these rows' features. With `features=None`, fetch their members as they are.

        Images that are among the `decoded` ones of their feature are not fetched. The rows may
        have been `found` already.

        `slices` has a (start, length) on the first axis for each row. The members of every feature
        that `is_sliceable` then hold those values alone, with no .npy header. Others stay whole.
        Of a member with marks, only the part around its slice is read and checked.
        """
        found = found or self._look_up(
            self._indexes, rows, features is not None, pool, self.manifest
        )
        shards, entries = found.shards, self.manifest.shards
        in_members = [one for one in features or () if one.has_members]
        kinds = sorted({entries[shard].kind for shard in shards}) if in_members else ()
        readers = list(dict.fromkeys(READERS[kind] for kind in kinds))
        keys = [key for reader in readers for key in reader.keys(in_members)]
        if features is None:
            keys = [ALL_MEMBERS]
        stored = {key: found.members(key) for key in keys}
        if slices is not None:
            for feature in (one for one in in_members if one.is_sliceable and one.name in stored):
                column = stored[feature.name]
                slice_members(column.items, feature, slices.repeat(column.counts, axis=0))
                narrow_checks(column, feature.name, found.located)
        columns = ("label", soft_column(self.manifest), *map(feature_column, features or ()))
        numbers, others = found.values(list(dict.fromkeys(filter(None, columns))))
        sources = self.prefetch(shards, stored, decoded or {}, gap, pool)
        raw = RawSamples(rows, numbers, others, stored, sources)
        return FetchedRows(raw, in_members, readers, entries, slices)

    def walk(
        self, shard: int, index: ShardIndex, features: Sequence[Feature] | None
    ) -> Iterator[RawSamples]:
        """Yield all samples of a shard, whose index is given, a few megabytes at a time."""
        url = self.store.url(self.manifest.shards[shard].index.path)
        lookup = make_lookup(index, self.manifest, features is not None, url)
        for run in cut_runs(sums_between(index.length, index.first)):
            local = np.arange(run.start, run.stop)
            found = FoundRows([shard], 0 * local, Located([lookup], 0 * local, local))
            rows = self.edges[shard] + local
            yield self.fetch(rows, features, found=found, gap=_WALK_GAP_BYTES).samples()

    def sources_of(self, shards: list[int]) -> MemberSources:
        """Make each of these shards' files a source, and prefetch nothing."""
        return MemberSources.of(self._inflated, self._files, shards)

    def prefetch(
        self,
        shards: list[int],
        stored: Mapping[MembersKey, RaggedColumn],
        decoded: Mapping[str, KeptImages],
        gap: int,
        pool: Executor,
    ) -> MemberSources:
        """Prefetch the members that no cache has decoded, and point them to where they now are."""
        store: Store = self._inflated
        is_plain = not (decoded and any(self.manifest.shards[one].restarts for one in shards))
        if decoded and is_plain and stored.keys() == decoded.keys():
            store = next(iter(decoded.values())).source_of_files
        sources = MemberSources.of(store, self._files, shards)
        needed: dict[MembersKey, Any] = dict.fromkeys(stored, slice(None))
        for feature, kept in decoded.items():
            if feature in stored:
                needed[feature] = kept.lacks(Members(sources, stored[feature].items))
        tables = [stored[name].items[chosen] for name, chosen in needed.items()]
        joined = _joined(tables)
        ready = prefetch(sources, joined, max(gap, self._gap_in_place(shards, tables)), pool)
        if ready is not sources:  # then they are in memory, and `joined` says in which buffers
            parts = np.split(joined["source"], edges_of(np.array(list(map(len, tables))))[1:-1])
            for (name, chosen), part in zip(needed.items(), parts, strict=False):
                stored[name].items["source"][chosen] = part
        return ready

    def _gap_in_place(self, shards: list[int], tables: list[NDArray[np.void]]) -> int:
        """Choose the most bytes of an indexed file that are read over, to make two reads one."""
        if not self.manifest.roots:
            return 0
        sample = sum(table["length"].mean() for table in tables if len(table))
        entries = (self.manifest.shards[shard] for shard in shards)
        # Starting anew would inflate half of the way between two restart points, on average.
        restarts = (SPACING / 2 * one.end / one.data.size for one in entries if one.restarts)
        return int(max([_GAP_SAMPLES * sample, *restarts]))


def _joined(tables: list[NDArray[np.void]]) -> NDArray[np.void]:
    return tables[0] if len(tables) == 1 else np.concatenate([np.empty(0, MEMBER), *tables])
