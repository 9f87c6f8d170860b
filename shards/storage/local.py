"""A folder of this machine as a store, and replacing a file in one step."""

import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, TextIO

import numpy as np
import pyarrow as pa

from tarfold.shards.errors import os_errors
from tarfold.shards.storage.store import (
    Buffers,
    Entry,
    MissingFileError,
    Ranges,
    Store,
    check_size,
    damaged,
    missing,
    vanished,
)


class LocalStore(Store):
    """A folder of this machine. It maps no file, since that could change after it was checked."""

    concurrency, is_remote = 4, False

    def __init__(self, root: str) -> None:
        self._root, self._prefix = root, os.path.join(root, "")

    def url(self, path: str) -> str:
        return os.path.join(self._root, path) if path else self._root

    def read(self, path: str) -> bytes:
        with self._errors(path), open(self.url(path), "rb", buffering=0) as file:
            return file.readall()

    def read_ranges(self, path: str, ranges: Ranges, size: int) -> Buffers:
        parts = [np.empty(stop - start, np.uint8) for start, stop in ranges]
        with self._errors(path, is_listed=True), open(self.url(path), "rb") as file:
            check_size(self.url(path), os.fstat(file.fileno()).st_size, size)
            for part, (start, _) in zip(parts, ranges, strict=True):
                file.seek(start)
                if file.readinto(part.data) < len(part):
                    raise damaged(self.url(path), "it was cut short while it was being read")
        return [pa.py_buffer(part) for part in parts]

    def local_path(self, path: str) -> str:
        # This is quicker than `url`, and a loader asks for each shard of a chunk.
        return self._prefix + path

    def entry(self, path: str) -> Entry:
        with self._errors(path):
            status = os.stat(self.url(path))
        # A copy can restore the time of modification, but not that of the change.
        return Entry(path, status.st_size, f"{status.st_mtime_ns}-{status.st_ctime_ns}")

    def list(self, folder: str) -> list[Entry]:
        """List all files below a folder, at any depth."""
        entries = []
        for parent, _, names in os.walk(self.url(folder)):
            for name in names:
                with suppress(MissingFileError):
                    entries.append(self.entry(os.path.relpath(f"{parent}/{name}", self._root)))
        return sorted(entries)

    def write(self, path: str, data: Any) -> None:
        """Write a file atomically. A link of that name is replaced, not followed."""
        with os_errors("write", self.url(path)):
            os.makedirs(os.path.dirname(self.url(path)), exist_ok=True)
            with _swapped_in(self.url(path)) as temporary, open(temporary, "wb") as file:
                file.write(data)

    def move_in(self, file: str, path: str) -> None:
        """Flush a file to the disk, and move it into this store, on the same file system."""
        with os_errors("write", self.url(path)):
            _flush(file)
            os.makedirs(os.path.dirname(self.url(path)), exist_ok=True)
            os.replace(file, self.url(path))
        with suppress(OSError):  # some file systems cannot flush a folder
            _flush(os.path.dirname(self.url(path)))

    def delete(self, paths: Iterable[str]) -> None:
        """Delete files, and the folders that they leave empty."""
        folders = set()
        for path in paths:
            folders.add(os.path.dirname(path))
            with os_errors("delete", self.url(path)), suppress(FileNotFoundError):
                os.remove(self.url(path))
        for folder in folders - {""}:
            with suppress(OSError):
                os.rmdir(self.url(folder))

    @contextmanager
    def _errors(self, path: str, is_listed: bool = False) -> Iterator[None]:
        with os_errors("read", self.url(path)):
            try:
                yield
            except (FileNotFoundError, NotADirectoryError):
                if is_listed:
                    raise vanished(self.url(path)) from None
                raise missing(self.url(path), "check the path") from None


def _flush(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def temporary_in(folder: str) -> Iterator[str]:
    """Yield a path for a temporary file in a folder. On exit, delete the file if it is there."""
    path = os.path.join(folder, f"tarfold-{uuid.uuid4().hex}.tmp")
    try:
        yield path
    finally:
        with suppress(OSError):
            os.remove(path)


@contextmanager
def replacing(path: str) -> Iterator[TextIO]:
    """Open a text file for writing. An existing one is replaced only once the new one is whole."""
    target = os.path.realpath(os.path.expanduser(path))
    is_special = os.path.exists(target) and not os.path.isfile(target)  # such as /dev/stdout
    with (
        os_errors("write", path),
        nullcontext(target) if is_special else _swapped_in(target) as written,
        open(written, "w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        yield file


@contextmanager
def _swapped_in(path: str) -> Iterator[str]:
    with temporary_in(os.path.dirname(path)) as temporary:
        yield temporary
        os.replace(temporary, path)
