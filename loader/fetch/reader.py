"""From row numbers to raw samples: look their members up, and bring those near in long reads."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, groupby
from operator import itemgetter
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tarfold import core
from tarfold.loader.fetch.lookup import ALL_MEMBERS, Lookup, read_lookup
from tarfold.loader.fetch.members import MEMBER, NOWHERE, Location, Members, Sources
from tarfold.loader.fetch.ragged import Column, Even, counts_of, take
from tarfold.loader.prefetch.threads import INLINE
from tarfold.shards.arrays import Ints, ceil_div
from tarfold.shards.format.concat import Joined
from tarfold.shards.format.features import Feature
from tarfold.shards.format.index import feature_column
from tarfold.shards.machine import available_memory
from tarfold.shards.storage.store import Store

#: Reading over a gap this small is cheaper than another request.
_GAP_BYTES = 32_000
#: Longer runs are split, so that they are read side by side.
_RANGE_BYTES = 8 * 2**20
#: Of the free memory. A host may have eight ranks, each with a few datasets.
_INDEX_SHARE = 1 / 32


@dataclass(frozen=True)
class RawSamples:
    """Holds samples that have been found and fetched, but not yet checked or decoded."""

    #: Each sample's row in the whole dataset.
    rows: Ints
    #: The index's columns of numbers and of plain lists of them, by their names there.
    numbers: dict[str, Column]
    #: Its other columns: text, bytes and feature lists.
    others: dict[str, pa.Array]
    #: Columns of `MEMBER`, by feature name or under ALL_MEMBERS.
    stored: dict[str | None, Column]
    sources: Sources

    def members(self, name: str | None, start: int, stop: int) -> Members:
        """Return a feature's members in these samples, one sample after the other."""
        return Members(self.sources, self.stored[name].between(start, stop))


class KeptImages(Protocol):
    """Holds some images of a feature decoded, so that their files need not be fetched."""

    #: Where to read the other files: past the cache of pages, if that need not keep them.
    source_of_files: Store

    def lacks(self, members: Members) -> NDArray[np.bool_]:
        """Say for each member whether it must be read."""


class Reader:
    """Reads samples of one dataset, from any thread. All of its views share one."""

    def __init__(self, source: Joined) -> None:
        self.source, self.store = source, source.store
        self.manifest = manifest = source.manifest
        #: The row at which each shard begins, and then the dataset's length.
        self.edges = np.cumsum([0, *(shard.samples for shard in manifest.shards)])
        self._tars = [shard.tar for shard in manifest.shards]
        #: By the shard, and by whether they list its members by feature.
        self._indexes: dict[tuple[int, bool], Lookup] = {}
        self._index_budget = available_memory() * _INDEX_SHARE

    def __reduce__(self) -> tuple[Any, ...]:
        return Reader, (self.source,)

    @cached_property
    def fingerprint(self) -> str:
        return self.manifest.fingerprint

    def shard_of(self, rows: Any) -> Any:
        return self.edges[1:].searchsorted(rows, "right")

    def tar_url(self, row: int) -> str:
        return self.store.url(self._tars[self.shard_of(row)].path)

    def fetch(
        self,
        rows: Ints,
        features: Sequence[Feature] | None,
        pool: Executor = INLINE,
        decoded: Mapping[str, KeptImages] | None = None,
    ) -> RawSamples:
        """Fetch these rows' features. With `features=None`, fetch their members as they are.

        Images that are among the `decoded` ones of their feature are not fetched.
        """
        shard = self.shard_of(rows)
        shards = np.bincount(shard).nonzero()[0]
        which, local = shards.searchsorted(shard), rows - self.edges[shard]
        lookups = self._load_indexes(shards.tolist(), features is not None, pool)

        names = ["label", *filter(None, map(feature_column, features or ()))]
        numbers = {
            name: take([lookup.numbers[name] for lookup in lookups], which, local)
            for name in names
            if name in lookups[0].numbers
        }
        others = _take_others(
            lookups, [name for name in names if name not in numbers], which, local
        )
        wanted: list[str | None] = [ALL_MEMBERS]
        if features is not None:
            wanted = [feature.name for feature in features if feature.storage != "inline"]
        stored = {name: _take_members(lookups, name, which, local) for name in wanted}
        sources = self._bring_near(shards.tolist(), stored, decoded or {}, pool)
        return RawSamples(rows, numbers, others, stored, sources)

    def _load_indexes(self, shards: list[int], by_feature: bool, pool: Executor) -> list[Lookup]:
        """Return the shards' indexes, from a cache that forgets the oldest.

        No lock guards the cache, since a fork could copy one while it is held. At worst two threads
        load the same index.
        """
        cached = {key: self._indexes.get(key) for key in ((one, by_feature) for one in shards)}
        absent = [key for key, entry in cached.items() if entry is None]
        loaded = dict(zip(absent, pool.map(self._read_index, absent), strict=True))
        if loaded:
            self._indexes.update(loaded)
            entries = self._indexes.copy()
            excess = sum(lookup.nbytes for lookup in entries.values()) - self._index_budget
            for key, lookup in entries.items():
                if excess > 0 and key not in cached:
                    self._indexes.pop(key, None)
                    excess -= lookup.nbytes
        return [lookup or loaded[key] for key, lookup in cached.items()]

    def _read_index(self, key: tuple[int, bool]) -> Lookup:
        shard, by_feature = key
        return read_lookup(self.store, self.manifest, self.manifest.shards[shard], by_feature)

    def _bring_near(
        self,
        shards: list[int],
        stored: Mapping[str | None, Column],
        decoded: Mapping[str, KeptImages],
        pool: Executor,
    ) -> Sources:
        """Get the members into the system's page cache, or into memory.

        The core reads local files itself, as it checks them. All else is read here in runs, and
        each member's `source` then names its run.
        """
        store = self.store
        if decoded and stored.keys() == decoded.keys():
            store = next(iter(decoded.values())).source_of_files
        sources = Sources(
            [self._place(store, shard) for shard in shards], shards, store, self._tars
        )
        needed: dict[str | None, Any] = dict.fromkeys(stored, slice(None))
        for feature, kept in decoded.items():
            if feature in stored:
                needed[feature] = kept.lacks(Members(sources, stored[feature].items))
        tables = [stored[name].items[chosen] for name, chosen in needed.items()]
        members = Members(sources, _joined(tables))
        if NOWHERE not in sources.places:
            core.native.read_ahead(sources.places, members.table, _GAP_BYTES, _RANGE_BYTES)
            return sources
        runs, run_of = members.find_runs(_GAP_BYTES, _RANGE_BYTES)
        runs = [(shards[source], start, stop) for source, start, stop in runs]
        run_of += len(shards)
        for (name, chosen), table in zip(needed.items(), tables, strict=True):
            stored[name].items["source"][chosen] = run_of[: len(table)]
            run_of = run_of[len(table) :]
        return sources._replace(
            places=[*sources.places, *self._read_all(store, runs, pool)],
            shards=[*shards, *(shard for shard, _, _ in runs)],
        )

    def _place(self, store: Store, shard: int) -> Location:
        tar = self._tars[shard]
        path = store.local_path(tar.path) if core.is_native else None
        return (path, tar.size) if path else NOWHERE

    def _read_all(
        self, store: Store, runs: list[tuple[int, int, int]], pool: Executor
    ) -> list[Location]:
        def read(share: list[tuple[int, int, int]]) -> list[Location]:
            places = []
            for shard, group in groupby(share, itemgetter(0)):
                tar, ranges = self._tars[shard], [run[1:] for run in group]
                parts = zip(store.read_ranges(tar.path, ranges, tar.size), ranges, strict=True)
                places += [(memoryview(part).cast("B"), start) for part, (start, _) in parts]
            return places

        # A task per run would spend more time handing the GIL over than reading short ones.
        size = max(ceil_div(len(runs), store.concurrency), 1)
        shares = (runs[at : at + size] for at in range(0, len(runs), size))
        return list(chain.from_iterable(pool.map(read, shares)))


def _take_members(lookups: list[Lookup], name: str | None, which: Ints, local: Ints) -> Column:
    """Take the rows' members, each with the position of its shard among `lookups` as its source."""
    column = take([lookup.stored[name] for lookup in lookups], which, local)
    if isinstance(column, Even) and column.width == 1:
        column.items["source"] = which
    else:
        column.items["source"] = which.repeat(counts_of(column, 0, len(which)))
    return column


def _take_others(
    lookups: list[Lookup], names: list[str], which: Ints, local: Ints
) -> dict[str, pa.Array]:
    if not names:
        return {}
    order = which.argsort(kind="stable")
    parts = np.split(local[order], np.bincount(which).cumsum()[:-1])
    tables = [one.others.select(names).take(part) for one, part in zip(lookups, parts, strict=True)]
    table = pa.concat_tables(tables).take(order.argsort())
    return {name: table[name].combine_chunks() for name in names}


def _joined(tables: list[NDArray[np.void]]) -> NDArray[np.void]:
    return tables[0] if len(tables) == 1 else np.concatenate([np.empty(0, MEMBER), *tables])
