"""From row numbers to raw samples: look their members up, and bring those near in long reads."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tarfold.loader.fetch.indexes import Indexes, Located
from tarfold.loader.fetch.lookup import ALL_MEMBERS, RECORDS, MembersKey
from tarfold.loader.fetch.members import MEMBER, Members, Sources
from tarfold.loader.fetch.near import bring_near
from tarfold.loader.fetch.ragged import Column, Even, counts_of, take
from tarfold.loader.prefetch.threads import INLINE
from tarfold.shards.arrays import Ints, edges_of
from tarfold.shards.format.concat import Joined
from tarfold.shards.format.features import Feature
from tarfold.shards.format.index import feature_column, soft_column
from tarfold.shards.format.restarts import SPACING, UnpackingStore
from tarfold.shards.storage.store import Store

#: Reading over a gap this small is cheaper than another request.
_GAP_BYTES = 32_000
#: In place, other folds' samples lie between those of a view. One of them is read over too.
_GAP_SAMPLES = 1.5


@dataclass(frozen=True)
class RawSamples:
    """Holds samples that have been found and fetched, but not yet checked or decoded."""

    #: Each sample's row in the whole dataset.
    rows: Ints
    #: The index's columns of numbers and of plain lists of them, by their names there.
    numbers: dict[str, Column]
    #: Its other columns: text, bytes and feature lists.
    others: dict[str, pa.Array]
    #: Columns of `MEMBER`: by feature name, or under ALL_MEMBERS or RECORDS.
    stored: dict[MembersKey, Column]
    sources: Sources

    def members(self, name: MembersKey, start: int, stop: int) -> Members:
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
        self._files = [shard.data for shard in manifest.shards]
        self._unpacked = UnpackingStore(self.store, manifest.shards)
        self._indexes = Indexes(self.store, manifest)

    def __reduce__(self) -> tuple[Any, ...]:
        return Reader, (self.source,)

    @cached_property
    def fingerprint(self) -> str:
        return self.manifest.fingerprint

    def shard_of(self, rows: Any) -> Any:
        return self.edges[1:].searchsorted(rows, "right")

    def data_url(self, row: int) -> str:
        return self.store.url(self._files[self.shard_of(row)].path)

    def fetch(
        self,
        rows: Ints,
        features: Sequence[Feature] | None,
        pool: Executor = INLINE,
        decoded: Mapping[str, KeptImages] | None = None,
    ) -> RawSamples:
        """Fetch these rows' features. With `features=None`, fetch their members as they are.

        Images that are among the `decoded` ones of their feature are not fetched. Samples that
        lie in TFRecords must go through `parsed` before they are decoded.
        """
        shard = self.shard_of(rows)
        is_used = np.bincount(shard) > 0
        shards, which = is_used.nonzero()[0], (is_used.cumsum() - 1).take(shard)
        local = rows - self.edges.take(shard)
        found = self._indexes.find(shards, which, local, features is not None, pool)
        lookups = found.lookups

        columns = ("label", soft_column(self.manifest), *map(feature_column, features or ()))
        names = list(dict.fromkeys(filter(None, columns)))
        numbers = {
            name: take([lookup.numbers[name] for lookup in lookups], found.which, found.at)
            for name in names
            if name in lookups[0].numbers
        }
        others = _take_others(found, [name for name in names if name not in numbers])
        stored = {key: _take_members(found, key, which) for key in self._keys(shards, features)}
        sources = self._bring_near(shards.tolist(), stored, decoded or {}, pool)
        return RawSamples(rows, numbers, others, stored, sources)

    def _keys(self, shards: Ints, features: Sequence[Feature] | None) -> list[MembersKey]:
        """Choose which members of these shards to fetch."""
        if features is None:
            return [ALL_MEMBERS]
        names: list[MembersKey] = [one.name for one in features if one.storage != "inline"]
        kinds = {self.manifest.shards[one].kind for one in shards} if self.manifest.roots else ()
        if not names or "tfrecord" not in kinds:
            return names
        return [RECORDS, *names] if len(kinds) > 1 else [RECORDS]

    def _bring_near(
        self,
        shards: list[int],
        stored: Mapping[MembersKey, Column],
        decoded: Mapping[str, KeptImages],
        pool: Executor,
    ) -> Sources:
        store: Store = self._unpacked
        if decoded and stored.keys() == decoded.keys():
            store = next(iter(decoded.values())).source_of_files
        sources = Sources.of(store, self._files, shards)
        needed: dict[MembersKey, Any] = dict.fromkeys(stored, slice(None))
        for feature, kept in decoded.items():
            if feature in stored:
                needed[feature] = kept.lacks(Members(sources, stored[feature].items))
        tables = [stored[name].items[chosen] for name, chosen in needed.items()]
        joined = _joined(tables)
        near = bring_near(sources, joined, self._gap(shards, tables), pool)
        if near is not sources:
            parts = np.split(joined["source"], edges_of(np.array(list(map(len, tables))))[1:-1])
            for (name, chosen), part in zip(needed.items(), parts, strict=False):
                stored[name].items["source"][chosen] = part
        return near

    def _gap(self, shards: list[int], tables: list[NDArray[np.void]]) -> int:
        """Choose the most bytes that are read over to make two reads one."""
        if not self.manifest.roots:
            return _GAP_BYTES
        sample = sum(table["length"].mean() for table in tables if len(table))
        entries = (self.manifest.shards[shard] for shard in shards)
        # Starting anew would inflate half of the way between two restart points, on average.
        restarts = (SPACING / 2 * one.end / one.data.size for one in entries if one.restarts)
        return int(max(_GAP_BYTES, _GAP_SAMPLES * sample, *restarts))


def _take_members(found: Located, key: MembersKey, sources: Ints) -> Column:
    """Take the rows' members, each with its row's source."""
    column = take([lookup.stored[key] for lookup in found.lookups], found.which, found.at)
    if isinstance(column, Even) and column.width == 1:
        column.items["source"] = sources
    else:
        column.items["source"] = sources.repeat(counts_of(column, 0, len(sources)))
    return column


def _take_others(found: Located, names: list[str]) -> dict[str, pa.Array]:
    if not names:
        return {}
    lookups, which, local = found
    order = which.argsort(kind="stable")
    parts = np.split(local[order], np.bincount(which).cumsum()[:-1])
    tables = [one.others.select(names).take(part) for one, part in zip(lookups, parts, strict=True)]
    table = pa.concat_tables(tables).take(order.argsort())
    return {name: table[name].combine_chunks() for name in names}


def _joined(tables: list[NDArray[np.void]]) -> NDArray[np.void]:
    return tables[0] if len(tables) == 1 else np.concatenate([np.empty(0, MEMBER), *tables])
