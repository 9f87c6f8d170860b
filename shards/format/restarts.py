"""Reading any stretch of a GZIP or ZLIB file, from the nearest place where inflating can begin.

A *mark* here is a border between deflate blocks, and has nothing to do with those of `marks.py`.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from zlib_ng import zlib_ng

from tarfold.shards.arrays import ceil_div
from tarfold.shards.format.checked import read_head, read_whole, wrong_bytes
from tarfold.shards.format.shard import File, PartedFile, Shard
from tarfold.shards.storage.store import Buffers, Ranges, Store, damaged

#: A border between two deflate blocks: how many bytes come out before it, and at which bit of the
#: file it is. Inflating can begin at a mark that has a `window`, which is where the 32 kB before it
#: lie in the file of restarts, after its head. At the others, a read can end.
MARK = np.dtype([("unpacked", "<i8"), ("bit", "<i8"), ("window", "<i8"), ("window_size", "<i4")])
NO_WINDOW = -1
#: Restart points are about this many compressed bytes apart, unless a file is small.
SPACING = 2**18
_EMPTY_BLOCK, _EMPTY_BLOCK_BITS = 0b10, 10


def resume(data: Any, bit: int, window: bytes, most: int) -> tuple[bytes, bool]:
    """Inflate up to `most` bytes from an even `bit` of the first byte. Says if a member ended.

    zlib takes whole bytes only, so empty blocks stand in for the bits before.
    """
    stream = zlib_ng.decompressobj(-zlib_ng.MAX_WBITS, zdict=window)
    view = memoryview(data).cast("B")
    if bit:
        blocks = range(0, bit // 2 * _EMPTY_BLOCK_BITS, _EMPTY_BLOCK_BITS)
        start = sum(_EMPTY_BLOCK << at for at in blocks) | view[0] >> bit << blocks.stop
        stream.decompress(start.to_bytes(blocks.stop // 8 + 1, "little"))
        view = view[1:]
    return stream.decompress(view, most), stream.eof


class InflatingStore(Store):
    """Reads compressed sources as if they were plain, and all other files as they are."""

    def __init__(self, store: Store, shards: Iterable[Shard]) -> None:
        self._store, self.concurrency, self.is_remote = store, store.concurrency, store.is_remote
        self._compressed = {shard.data.path: shard for shard in shards if shard.restarts}
        #: By path: all of a file's marks, and those with windows.
        self._marks: dict[str, tuple[NDArray[np.void], NDArray[np.void]]] = {}

    def url(self, path: str) -> str:
        return self._store.url(path)

    def read(self, path: str) -> bytes:
        return self._store.read(path)

    def read_ranges(self, path: str, ranges: Ranges, size: int) -> Buffers:
        if not (shard := self._compressed.get(path)):
            return self._store.read_ranges(path, ranges, size)
        parts = []
        for start, stop in ranges:
            try:
                parts.append(self._inflate(shard, start, stop, self._read))
            except zlib_ng.error:  # perhaps from a cache that is damaged
                parts.append(self.read_anew(path, start, stop))
        return parts

    def read_anew(self, path: str, start: int, stop: int) -> pa.Buffer | None:
        if not (shard := self._compressed.get(path)):
            return self._store.read_anew(path, start, stop)
        try:
            return self._inflate(shard, start, stop, self._read_anew)
        except zlib_ng.error as error:
            assert shard.restarts is not None
            read_whole(self._store, shard.restarts)  # which is named, if it is the one at fault
            reason = f"it cannot be unpacked from byte {start:,} on ({error})"
            raise wrong_bytes(self, shard.data, reason) from None

    def local_path(self, path: str) -> str | None:
        return None if path in self._compressed else self._store.local_path(path)

    def _read(self, file: File, start: int, stop: int) -> pa.Buffer:
        return self._store.read_ranges(file.path, [(start, stop)], file.size)[0]

    def _read_anew(self, file: File, start: int, stop: int) -> pa.Buffer:
        return self._store.read_anew(file.path, start, stop) or self._read(file, start, stop)

    def _inflate(
        self, shard: Shard, start: int, stop: int, read: Callable[[File, int, int], pa.Buffer]
    ) -> pa.Buffer:
        assert shard.restarts is not None
        marks, points = self._marks_of(shard.restarts)

        def point_before(offset: int) -> list[int]:
            later = int(points["unpacked"].searchsorted(offset, "right"))
            return list(points[max(later - 1, 0)].item())

        begin, bit, window_at, window_size = point_before(start)
        later = marks["bit"][marks["unpacked"].searchsorted(stop) :]
        first, last = bit // 8, ceil_div(int(later[0]), 8) if len(later) else shard.data.size
        if not (begin <= start < stop and 0 <= first < last <= shard.data.size):
            return pa.py_buffer(b"")  # which passes its check only if nothing was asked for
        window, window_at = b"", shard.restarts.head + window_at
        if window_size:
            compressed = read(shard.restarts, window_at, window_at + window_size)
            window = zlib_ng.decompressobj().decompress(compressed, 2**zlib_ng.MAX_WBITS)
        data, pieces, at = read(shard.data, first, last), list[bytes](), begin
        while at < stop:
            piece, has_ended = resume(data[bit // 8 - first :], bit % 8, window, stop - at)
            pieces.append(piece)
            at += len(piece)
            if at < stop:  # a GZIP file may have many members, and each begins at a point
                (offset, bit, *_), window = point_before(at), b""
                if not (piece and has_ended and offset == at):
                    raise zlib_ng.error("it ends too soon")
        return pa.py_buffer(b"".join(pieces))[start - begin :]

    def _marks_of(self, file: PartedFile) -> tuple[NDArray[np.void], NDArray[np.void]]:
        if file.path not in self._marks:
            head = read_head(self._store, file)
            marks = np.frombuffer(head, MARK, len(head) // MARK.itemsize).copy()
            if not len(points := marks[marks["window"] != NO_WINDOW]):
                raise damaged(self.url(file.path), "it has no restart point")
            self._marks[file.path] = marks, points
        return self._marks[file.path]
