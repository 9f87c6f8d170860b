"""Reading all members of a shard from front to back, as verifying and resharding do."""

from collections.abc import Iterator

import numpy as np

from tarfold.core.checksum import crc32c
from tarfold.shards.arrays import Ints, cut_runs, edges_of
from tarfold.shards.format.checked import wrong_bytes
from tarfold.shards.format.index import ShardIndex
from tarfold.shards.format.restarts import UnpackingStore
from tarfold.shards.format.shard import File, Shard
from tarfold.shards.storage.store import Store

#: Reading over a gap this small is cheaper than another request.
_GAP_BYTES = 2**20


def walk(store: Store, shard: Shard, index: ShardIndex) -> Iterator[tuple[slice, list[memoryview]]]:
    """Yield runs of samples, and each of their members with all that its check covers."""
    store = UnpackingStore(store, [shard])
    for run in cut_runs(np.diff(edges_of(index.length)[index.first])):
        own = slice(index.first[run.start], index.first[run.stop])
        members = _read(store, shard.data, index.start[own], index.length[own])
        # One by one, since a loader may cut its reads at any of them.
        crcs = list(map(crc32c, members, index.crc_before[own].tolist()))
        if len(wrong := np.flatnonzero(index.crc_after[own] != crcs) + own.start):
            sample, start = index.first.searchsorted(wrong[0], "right") - 1, index.start[wrong[0]]
            reason = f"its sample {sample}, at byte {start:,}, does not match its checksum"
            raise wrong_bytes(store, shard.data, reason)
        yield run, members


def _read(store: Store, file: File, starts: Ints, lengths: Ints) -> list[memoryview]:
    stops, members = starts + lengths, list[memoryview]()
    gaps = starts[1:] - stops[:-1]
    for piece in np.split(
        np.c_[starts, stops], np.flatnonzero((gaps < 0) | (gaps > _GAP_BYTES)) + 1
    ):
        begin, end = int(piece[0, 0]), int(piece[-1, 1])
        data = store.read_ranges(file.path, [(begin, end)], file.size)[0] if begin < end else b""
        view = memoryview(data).cast("B")
        members += (view[start:stop] for start, stop in (piece - begin).tolist())
    return members
