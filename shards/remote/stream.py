"""An object as a file that is read from front to back."""

import io
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Event
from typing import Any

from tarfold.shards.remote.faults import give_up_on
from tarfold.shards.remote.store import RemoteStore
from tarfold.shards.storage import Entry

# A look at a file's start should cost one small request, so the pieces grow as reading goes on.
_FIRST_PIECE, _LARGEST_PIECE = 2**18, 2**23
_AHEAD = 3


class RemoteFile(io.RawIOBase):
    def __init__(self, store: RemoteStore, entry: Entry) -> None:
        self._store, self._entry = store, entry
        self._closing = Event()
        self._pool = ThreadPoolExecutor(_AHEAD, initializer=give_up_on, initargs=(self._closing,))
        self._coming: deque[Future[Any]] = deque()
        self._piece = memoryview(b"")
        self._piece_start = self._requested = self._at = 0
        self._step = _FIRST_PIECE

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (0, self._at, self._entry.size)[whence]
        return self._at

    def readinto(self, out: Any) -> int:
        if self._at >= self._entry.size:
            return 0
        if not 0 <= self._at - self._piece_start < len(self._piece):
            self._next_piece()
        part = self._piece[self._at - self._piece_start :][: len(out)]
        out[: len(part)] = part
        self._at += len(part)
        return len(part)

    def close(self) -> None:
        self._closing.set()
        self._pool.shutdown(wait=False, cancel_futures=True)
        super().close()

    def _next_piece(self) -> None:
        if self._at != self._piece_start + len(self._piece):
            self._coming.clear()
            self._requested, self._step = self._at, _FIRST_PIECE
        path, size, version = self._entry
        wanted = _AHEAD if self._step > 2 * _FIRST_PIECE else 1
        while len(self._coming) < wanted and self._requested < size:
            bounds = self._requested, min(self._requested + self._step, size)
            self._coming.append(self._pool.submit(self._store.download, path, bounds, version))
            self._requested, self._step = bounds[1], min(2 * self._step, _LARGEST_PIECE)
        self._piece = memoryview(self._coming.popleft().result()[0]).cast("B")
        self._piece_start = self._at
