"""From row numbers to checked bytes: merge members into ranges, read them, compare their CRCs."""

from collections.abc import Sequence
from concurrent.futures import Executor
from functools import cached_property
from itertools import chain, groupby
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tarfold.loader.prefetch import INLINE
from tarfold.loader.raw import ALL_MEMBERS, Members, RawSamples
from tarfold.shards.hashing import Ints
from tarfold.shards.index import ShardIndex, feature_column, read_checked, read_index
from tarfold.shards.join import Joined
from tarfold.shards.machine import available_memory
from tarfold.shards.runs import edges_of, spans
from tarfold.shards.schema import Feature
from tarfold.shards.tar import BLOCK

#: Reading over a gap this small is cheaper than another request.
_GAP_BYTES = 32_000
#: Longer runs are split, so that they are read side by side.
_RANGE_BYTES = 8 * 2**20
#: Of the free memory. A host may have eight ranks, each with a few datasets.
_INDEX_SHARE = 1 / 32


class _Range(NamedTuple):
    shard: int
    start: int
    stop: int
    crc_before: int
    crc_after: int


class _Found(NamedTuple):
    """The wanted members of some shards, in the order of their samples."""

    sample: Ints
    feature: Ints
    range: Ints
    offset: Ints
    size: Ints


class Reader:
    """Reads samples of one dataset, from any thread. All of its views share one."""

    def __init__(self, source: Joined) -> None:
        self.source, self.store = source, source.store
        self.manifest = manifest = source.manifest
        #: The row at which each shard begins, and then the dataset's length.
        self.edges = np.cumsum([0, *(shard.samples for shard in manifest.shards)])
        self._numbers = {feature.name: n for n, feature in enumerate(manifest.features)}
        self._indexes: dict[int, tuple[ShardIndex, int]] = {}
        self._index_budget = available_memory() * _INDEX_SHARE

    def __reduce__(self) -> tuple[Any, ...]:
        return Reader, (self.source,)

    @cached_property
    def fingerprint(self) -> str:
        return self.manifest.fingerprint

    def shard_of(self, rows: Any) -> Any:
        return np.searchsorted(self.edges, rows, "right") - 1

    def tar_url(self, row: int) -> str:
        return self.store.url(self.manifest.shards[self.shard_of(row)].tar.path)

    def fetch(
        self, rows: Ints, features: Sequence[Feature] | None, pool: Executor = INLINE
    ) -> RawSamples:
        """These rows' features, in this order. With `features=None`, their members as they are."""
        unique, order = np.unique(rows, return_inverse=True)
        shards, firsts = np.unique(self.shard_of(unique), return_index=True)
        indexes = self._load_indexes(shards.tolist(), pool)
        stored = {f.name: self._numbers[f.name] for f in features or () if f.storage != "inline"}
        # The last entry is for the JSON member, whose number is -1.
        wanted = np.full(len(self._numbers) + 1, features is None)
        wanted[list(stored.values())] = True
        names = ["label", *filter(None, map(feature_column, features or ()))]

        ranges: list[_Range] = []
        found, tables = [], []
        for (shard, index), first, part in zip(
            indexes.items(), firsts, np.split(unique, firsts[1:]), strict=True
        ):
            local = part - self.edges[shard]
            found.append(_locate(shard, index, local, first, wanted, ranges))
            tables.append(_rows_of(index.values.select(names), local))
        table = pa.concat_tables(tables).combine_chunks().take(order)
        columns = {name: table[name].combine_chunks() for name in names}
        buffers = self._read_all(ranges, pool)

        joined = _Found(*map(np.concatenate, zip(*found, strict=True)))
        groups: dict[str | None, Any] = {name: joined.feature == n for name, n in stored.items()}
        if features is None:
            groups[ALL_MEMBERS] = slice(None)
        members = {
            name: _members(joined, chosen, len(unique), buffers).take(order)
            for name, chosen in groups.items()
        }
        return RawSamples(rows, columns, members)

    def _load_indexes(self, shards: list[int], pool: Executor) -> dict[int, ShardIndex]:
        """No lock guards the cache, since a fork could copy one while it is held. At worst two
        threads load the same index."""
        cached = {shard: self._indexes.get(shard) for shard in shards}
        absent = [shard for shard, entry in cached.items() if entry is None]
        loaded = dict(zip(absent, pool.map(self._read_index, absent), strict=True))
        if loaded:
            self._indexes.update({shard: (index, index.nbytes) for shard, index in loaded.items()})
            entries = self._indexes.copy()
            excess = sum(size for _, size in entries.values()) - self._index_budget
            for shard, (_, size) in entries.items():
                if excess > 0 and shard not in cached:
                    self._indexes.pop(shard, None)
                    excess -= size
        return {shard: entry[0] if entry else loaded[shard] for shard, entry in cached.items()}

    def _read_index(self, shard: int) -> ShardIndex:
        return read_index(self.store, self.manifest, self.manifest.shards[shard])

    def _read_all(self, ranges: list[_Range], pool: Executor) -> list[pa.Buffer]:
        # A task per range would spend more time handing the GIL over than reading short ones.
        size = max(-(-len(ranges) // self.store.concurrency), 1)
        shares = (ranges[at : at + size] for at in range(0, len(ranges), size))
        return list(chain.from_iterable(pool.map(self._read, shares)))

    def _read(self, ranges: list[_Range]) -> list[pa.Buffer]:
        buffers = []
        for shard, group in groupby(ranges, attrgetter("shard")):
            tar = self.manifest.shards[shard].tar
            buffers += read_checked(self.store, tar, [one[1:] for one in group])
        return buffers


def _locate(
    shard: int, index: ShardIndex, local: Ints, first: int, wanted: Any, ranges: list[_Range]
) -> _Found:
    """Find the wanted members of a shard's sorted samples, and add the ranges that hold them."""
    counts = index.first[local + 1] - index.first[local]
    member = spans(index.first[local], counts)
    keep = wanted[index.feature[member]]
    member, sample = member[keep], np.repeat(first + np.arange(len(local)), counts)[keep]
    starts, stops = index.edge[member], index.edge[member + 1]

    opens = np.ones(len(member), bool)
    opens[1:] = starts[1:] - stops[:-1] > _GAP_BYTES
    piece = (starts - starts[opens][np.cumsum(opens) - 1]) // _RANGE_BYTES
    opens[1:] |= piece[1:] != piece[:-1]
    which = np.cumsum(opens) - 1
    # Member m lies between edges m and m + 1. A range's last member is the one before the next's.
    begin, end = member[opens], member[np.roll(opens, -1)] + 1
    bounds = (index.edge[begin], index.edge[end], index.crc[begin], index.crc[end])
    before = len(ranges)
    ranges += (_Range(shard, *one) for one in zip(*(a.tolist() for a in bounds), strict=True))
    offset = starts + BLOCK - starts[opens][which]
    return _Found(sample, index.feature[member], before + which, offset, index.size[member])


def _rows_of(table: pa.Table, local: Ints) -> pa.Table:
    is_run = local[-1] - local[0] + 1 == len(local)
    return table.slice(local[0], len(local)) if is_run else table.take(local)


def _members(found: _Found, chosen: Any, samples: int, buffers: list[pa.Buffer]) -> Members:
    first = edges_of(np.bincount(found.sample[chosen], minlength=samples))
    size = found.size[chosen].astype(np.int64)
    return Members(buffers, first, found.range[chosen], found.offset[chosen], size)
