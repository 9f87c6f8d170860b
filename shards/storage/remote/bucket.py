"""A folder in a bucket or on a web server as a store, and one of its objects as a file."""

import io
import mmap
import os
from collections import deque
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from threading import Event
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from tarfold.shards.errors import UsageError, os_errors
from tarfold.shards.storage.remote.error_text import fault_of, wrong_range
from tarfold.shards.storage.remote.faults import PastTheEndError, expiry_advice
from tarfold.shards.storage.remote.forking import native
from tarfold.shards.storage.remote.session import Session
from tarfold.shards.storage.store import (
    Entry,
    MissingFileError,
    Ranges,
    Store,
    check_size,
    vanished,
)
from tarfold.shards.storage.waiting import pool_until, result_of

SCHEMES = ("gs", "s3", "https", "http")
#: One request is atomic, and leaves no paid-for parts when killed. S3 takes at most 5 GB in one.
_ONE_REQUEST_BYTES = 2**32

#: The sessions that have no options, by process, origin and environment. A forked child keeps its
#: parent's sessions and never uses them: dropping one would touch the parent's sockets.
_SHARED: dict[Any, Session] = {}
# A look at a file's start should cost one small request, so the pieces grow as reading goes on.
_FIRST_PIECE, _LARGEST_PIECE = 2**18, 2**23
_AHEAD = 3
#: Shards and indexes are named after their content.
_NEVER_REPLACED = (".tar", ".parquet", ".pages", ".restarts", ".steps")


class RemoteStore(Store):
    """A folder at a URL. obstore needs no GIL to download, so a busy trainer does not slow it."""

    concurrency, is_remote = 32, True

    def __init__(self, root: str, options: Mapping[str, Any]) -> None:
        self._root, self._options = root, dict(options)
        scheme, _, rest = root.partition("://")
        self._is_web = scheme.startswith("http")
        rest, mark, query = rest.partition("?") if self._is_web else (rest, "", "")
        host, _, prefix = rest.strip("/").partition("/")
        if not host:
            raise UsageError(f"{root} names no bucket", fix=f"{scheme}://BUCKET/FOLDER")
        # A query may hold a signature, so it goes with each request and into no message.
        self._origin = f"{scheme}://{host}{mark}{query}"
        self._shown = f"{scheme}://{rest.strip('/')}"
        self._prefix = unquote(prefix) if self._is_web else prefix
        self._sessions: dict[int, Session] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteStore, (self._root, self._options)

    def url(self, path: str) -> str:
        return f"{self._shown}/{path}" if path else self._shown

    def read(self, path: str) -> bytes:
        return self.read_versioned(path)[0]

    def read_ranges(self, path: str, ranges: Ranges, size: int) -> list[pa.Buffer]:
        parts = []
        for bounds in ranges:
            try:
                data, found = self.download(path, bounds)
            except PastTheEndError:
                check_size(self.url(path), self.entry(path).size, size)
                raise
            except MissingFileError:
                raise vanished(self.url(path), expiry_advice(self.url(path))) from None
            check_size(self.url(path), found, size)
            parts.append(data)
        return parts

    def download(
        self, path: str, bounds: tuple[int, int], version: str = ""
    ) -> tuple[pa.Buffer, int]:
        """Return a range of an object, and the object's size. It must still be `version`."""
        transfer = _Download(self._key(path), bounds, version)
        data = self._session().call("read", self.url(path), transfer, done=transfer.received)
        return data, transfer.size

    def read_versioned(self, path: str) -> tuple[bytes, str]:
        """Read a whole object, and say which version the server, or its cache, has sent."""
        transfer = _Download(self._key(path), None, "")
        data = self._session().call("read", self.url(path), transfer, done=transfer.received)
        return bytes(data), transfer.version

    def entry(self, path: str) -> Entry:
        def request(client: Any) -> Any:
            # A URL that is signed for GET refuses HEAD, and the refusal of a HEAD gives no reason.
            if "?" not in self._origin:
                try:
                    return native().get(client, self._key(path), options={"head": True})
                except Exception as error:
                    if fault_of(error).status not in (400, 403):
                        raise
            return native().get(client, self._key(path), options={"range": (0, 1)})

        return _entry(path, self._session().call("read", self.url(path), request).meta)

    def listed_version(self, name: str) -> str | None:
        """Return the version of an object in this very folder. No cache answers a listing."""
        request = partial(native().list_with_delimiter, prefix=self._prefix)
        found = []
        with suppress(MissingFileError):
            found = self._session().call("list", self.url(""), request)["objects"]
        return next((one["e_tag"] or "?" for one in found if one["path"] == self._key(name)), None)

    def list(self, folder: str) -> list[Entry]:
        if self._is_web:
            raise UsageError(
                f"cannot list {self.url(folder)}: a web server has no folders",
                fix="name each file, or use braces: 'part-{00..15}.tfrec'",
            )
        found: list[Any] = []

        def request(client: Any) -> None:
            after = found[-1]["path"] if found else None
            try:
                for one in native().list(client, self._key(folder), offset=after, chunk_size=1):
                    found.extend(one)
            except Exception as error:
                is_odd = fault_of(error).has_odd_key
                if not (is_odd and self._session().list_plainly(self._key(folder), found)):
                    raise

        self._session().call("list", self.url(folder), request, done=found.__len__)
        # Consoles write an empty object for a folder, and obstore drops its closing slash.
        parents = {self._key(folder), *(meta["path"].rpartition("/")[0] for meta in found)}
        start = len(f"{self._prefix}/") if self._prefix else 0
        return [
            _entry(meta["path"][start:], meta)
            for meta in {meta["path"]: meta for meta in found}.values()
            if meta["size"] or meta["path"] not in parents
        ]

    def write(self, path: str, data: Any) -> None:
        # Or GCS may serve a public object from its cache for an hour after it was replaced.
        attributes = {} if path.endswith(_NEVER_REPLACED) else {"Cache-Control": "no-store"}

        def request(client: Any) -> None:
            is_large = len(data) > _ONE_REQUEST_BYTES
            options = {"use_multipart": is_large, "chunk_size": 2**27, "attributes": attributes}
            native().put(client, self._key(path), data, **options)

        self._session().call("write", self.url(path), request, upload=len(data))

    def move_in(self, file: str, path: str) -> None:
        with os_errors("read", file), open(file, "rb") as source:
            is_empty = not os.path.getsize(file)
            data = b"" if is_empty else mmap.mmap(source.fileno(), 0, access=mmap.ACCESS_READ)
        self.write(path, memoryview(data))
        os.remove(file)

    def delete(self, paths: Iterable[str]) -> None:
        def delete_one(path: str) -> None:
            request = partial(native().delete, paths=self._key(path))
            with suppress(MissingFileError):
                self._session().call("delete", self.url(path), request)

        self.map(delete_one, paths)

    def _key(self, path: str) -> str:
        return "/".join(filter(None, (self._prefix, path)))

    def _session(self) -> Session:
        pid = os.getpid()
        if pid not in self._sessions:
            prefixes = ("GOOGLE_", "AWS_", "STORAGE_", "GCE_", "NO_GCE_", "CLOUDSDK_")
            variables = frozenset(one for one in os.environ.items() if one[0].startswith(prefixes))
            session = Session(self._origin, self._options)
            if not self._options:
                session = _SHARED.setdefault((pid, self._origin, variables), session)
            self._sessions.setdefault(pid, session)
        return self._sessions[pid]


def _entry(path: str, meta: Mapping[str, Any]) -> Entry:
    return Entry(path, meta["size"], meta["e_tag"] or "")


class _Download:
    """A request for an object's bytes. Each try continues the last one, in the same version."""

    def __init__(self, key: str, bounds: tuple[int, int] | None, version: str) -> None:
        self.size = 0
        self._key, self._bounds, self.version = key, bounds, version
        self._kept = bytearray()
        self._has_tried_whole = False

    def received(self) -> int:
        return len(self._kept)

    def __call__(self, client: Any) -> pa.Buffer:
        # A weak ETag matches nothing, not even itself.
        is_strong = self.version and not self.version.startswith("W/")
        options: dict[str, Any] = {"if_match": self.version} if is_strong else {}
        if self._bounds or self._kept:
            start, stop = self._bounds or (0, self.size)
            if start + len(self._kept) == stop:
                return pa.py_buffer(self._kept)
            options["range"] = (start + len(self._kept), stop)
        reply = native().get(client, self._key, options=options)
        self.size, self.version = reply.meta["size"], reply.meta["e_tag"] or ""
        if not self._has_tried_whole:
            # In one piece is fastest, but then what came before a break is lost.
            self._has_tried_whole = True
            return self._whole(reply.bytes())
        for piece in reply.stream(min_chunk_size=1):
            self._kept += piece
        return self._whole(self._kept)

    def _whole(self, data: Any) -> pa.Buffer:
        start, stop = self._bounds or (0, self.size)
        if len(data) != (wanted := min(stop, self.size) - start):
            raise wrong_range(f"{len(data):,} bytes for a range of {wanted:,}")
        return pa.py_buffer(data)


class RemoteFile(io.RawIOBase):
    """An object as a file, which is fetched ahead while it is read from front to back."""

    def __init__(self, store: RemoteStore, entry: Entry) -> None:
        self._store, self._entry = store, entry
        self._closing = Event()
        self._pool = pool_until(self._closing, _AHEAD)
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
        self._piece = memoryview(result_of(self._coming.popleft())[0]).cast("B")
        self._piece_start = self._at
