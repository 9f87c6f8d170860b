"""Reading every byte of a dataset, and comparing it with the manifest and the indexes."""

from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np
import xxhash

from tarfold.core.checksum import crc32c
from tarfold.shards.arrays import cut_runs
from tarfold.shards.errors import DataError
from tarfold.shards.format import MANIFEST
from tarfold.shards.format.index import (
    JSON_MEMBER,
    ShardIndex,
    flat_labels,
    read_checked,
    read_index,
)
from tarfold.shards.format.manifest import File, Manifest, Shard
from tarfold.shards.format.tar import END
from tarfold.shards.machine import available_cpus
from tarfold.shards.storage.store import MissingFileError, Store, damaged
from tarfold.shards.storage.waiting import is_unwanted, request_pool


def find_problems(
    store: Store, manifest: Manifest, advance: Callable[[int], None]
) -> Iterator[str]:
    """Yield a line for each file that is wrong. `advance` hears of the bytes that are done."""

    def check(shard: Shard) -> str | None:
        try:
            index = read_index(store, manifest, shard)
            _check_counts(store, manifest, shard, index)
            for size in _check_bytes(store, shard, index):
                if is_unwanted():
                    break
                advance(size)
        except (DataError, MissingFileError) as error:
            return str(error).splitlines()[0]
        return None

    with request_pool(max(store.concurrency, available_cpus())) as pool:
        yield from filter(None, pool.map(check, manifest.shards))


def _check_counts(store: Store, manifest: Manifest, shard: Shard, index: ShardIndex) -> None:
    def wrong(what: str) -> DataError:
        return DataError(f"{store.url(MANIFEST)} is wrong about {shard.tar.path}: {what}")

    if (index.feature[index.first[1:] - 1] != JSON_MEMBER).any():
        raise damaged(store.url(shard.index.path), "a sample does not end in its JSON member")
    positions = flat_labels(index.values["label"].combine_chunks())
    if manifest.label_kind == "continuous":
        stated, found = sum(n for _, n in shard.class_counts), int((~np.isnan(positions)).sum())
        if stated != found:
            raise wrong(f"it counts {stated:,} labels, and the index has {found:,}")
        return
    counted, listed = Counter(positions[positions >= 0].tolist()), Counter(dict(shard.class_counts))
    for position in sorted(counted.keys() | listed.keys()):
        if counted[position] != listed[position]:
            raise wrong(
                f"it counts {listed[position]:,} of class number {position}, "
                f"and the index has {counted[position]:,}"
            )


def _check_bytes(store: Store, shard: Shard, index: ShardIndex) -> Iterator[int]:
    (data,) = read_checked(store, shard.index, [(0, shard.index.size, 0, shard.index.crc32c)])
    _check_hash(store, shard.index, xxhash.xxh3_128_hexdigest(data))
    yield shard.index.size
    hasher, edges, crcs = xxhash.xxh3_128(), index.edge.tolist(), index.crc.tolist()
    for run in cut_runs(np.diff(index.edge)):
        (data,) = store.read_ranges(
            shard.tar.path, [(edges[run.start], edges[run.stop])], shard.tar.size
        )
        view, start = memoryview(data).cast("B"), edges[run.start]
        # Member by member, since the loader may cut its reads at any of them.
        for member in range(run.start, run.stop):
            part = view[edges[member] - start : edges[member + 1] - start]
            if crc32c(part, crcs[member]) != crcs[member + 1]:
                sample = int(np.searchsorted(index.first, member, "right")) - 1
                raise damaged(
                    store.url(shard.tar.path),
                    f"its sample {sample}, at byte {edges[member]:,}, does not match its checksum",
                )
        hasher.update(view)
        yield len(view)
    (data,) = read_checked(
        store, shard.tar, [(edges[-1], shard.tar.size, crcs[-1], shard.tar.crc32c)]
    )
    hasher.update(data)
    _check_hash(store, shard.tar, hasher.hexdigest())
    yield len(END)


def _check_hash(store: Store, file: File, found: str) -> None:
    if found != file.xxh128:
        raise damaged(store.url(file.path), "its hash differs from the manifest's")
