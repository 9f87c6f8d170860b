"""A folder in a bucket or on a web server."""

import mmap
import os
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from tarfold.shards.errors import UsageError, os_errors
from tarfold.shards.remote.native import native
from tarfold.shards.remote.session import Session
from tarfold.shards.storage import Entry, MissingFileError, Ranges, Store, check_size

SCHEMES = ("gs", "s3", "https", "http")
#: One request is atomic, and leaves no paid-for parts when killed. S3 takes at most 5 GB in one.
_ONE_REQUEST_BYTES = 2**32

#: Those that need no options, by process, origin and environment. A child keeps its parent's
#: sessions and never uses them: dropping one would touch the parent's sockets.
_SHARED: dict[Any, Session] = {}


class RemoteStore(Store):
    """obstore needs no GIL while it downloads, so a busy training loop does not slow it."""

    concurrency = 32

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
        return bytes(self.download(path, None)[0])

    def read_ranges(self, path: str, ranges: Ranges, size: int) -> list[pa.Buffer]:
        parts = []
        for bounds in ranges:
            try:
                data, found = self.download(path, bounds)
            except Exception as error:
                if "HTTP 416" in str(error):  # the range lies past a cut end
                    check_size(self.url(path), self.entry(path).size, size)
                raise
            check_size(self.url(path), found, size)
            parts.append(data)
        return parts

    def download(
        self, path: str, bounds: tuple[int, int] | None, version: str = ""
    ) -> tuple[pa.Buffer, int]:
        """A range or all of an object, which must still be `version`, and the object's size."""
        transfer = _Download(self._key(path), bounds, version)
        data = self._session().call("read", self.url(path), transfer, done=transfer.received)
        return data, transfer.size

    def entry(self, path: str) -> Entry:
        # A URL that is signed for GET refuses HEAD.
        options = {"range": (0, 1)} if "?" in self._origin else {"head": True}
        request = partial(native().get, path=self._key(path), options=options)
        return _entry(path, self._session().call("read", self.url(path), request).meta)

    def list(self, folder: str) -> list[Entry]:
        if self._is_web:
            raise UsageError(
                f"cannot list {self.url(folder)}: a web server has no folders",
                fix="name each file, or use braces: 'part-{00..15}.tfrec'",
            )
        found: list[Any] = []

        def request(client: Any) -> None:
            after = found[-1]["path"] if found else None
            for one in native().list(client, self._key(folder), offset=after, chunk_size=1):
                found.extend(one)

        self._session().call("list", self.url(folder), request, done=found.__len__)
        # Consoles write an empty object for a folder, and obstore drops its closing slash.
        parents = {self._key(folder), *(meta["path"].rpartition("/")[0] for meta in found)}
        start = len(self._prefix) + bool(self._prefix)
        return [
            _entry(meta["path"][start:], meta)
            for meta in {meta["path"]: meta for meta in found}.values()
            if meta["size"] or meta["path"] not in parents
        ]

    def write(self, path: str, data: Any) -> None:
        def request(client: Any) -> None:
            is_large = len(data) > _ONE_REQUEST_BYTES
            native().put(client, self._key(path), data, use_multipart=is_large, chunk_size=2**27)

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

        with ThreadPoolExecutor(self.concurrency) as pool:
            for _ in pool.map(delete_one, paths):
                pass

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
    """Each try goes on where the one before it broke off, in the same version of the object."""

    def __init__(self, key: str, bounds: tuple[int, int] | None, version: str) -> None:
        self.size = 0
        self._key, self._bounds, self._version = key, bounds, version
        self._kept = bytearray()
        self._has_broken = False

    def received(self) -> int:
        return len(self._kept)

    def __call__(self, client: Any) -> pa.Buffer:
        # A weak ETag matches nothing, not even itself.
        is_strong = self._version and not self._version.startswith("W/")
        options: dict[str, Any] = {"if_match": self._version} if is_strong else {}
        if self._bounds or self._kept:
            start, stop = self._bounds or (0, self.size)
            if start + len(self._kept) == stop:
                return pa.py_buffer(self._kept)
            options["range"] = (start + len(self._kept), stop)
        reply = native().get(client, self._key, options=options)
        self.size, self._version = reply.meta["size"], reply.meta["e_tag"] or ""
        if not self._has_broken:
            # In one piece is fastest, but then what came before a break is lost.
            self._has_broken = True
            return pa.py_buffer(reply.bytes())
        for piece in reply.stream(min_chunk_size=1):
            self._kept += piece
        return pa.py_buffer(self._kept)
