"""What every kind of storage offers, and the local kind."""

import os
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from tarfold.shards.errors import DataError, StorageError, os_errors

Ranges = Sequence[tuple[int, int]]
Buffers = list[pa.Buffer]


class MissingFileError(StorageError):
    """The store answered, and has no such file."""


class UnreachableError(StorageError):
    """The store gave no answer, or none but "try later"."""


class Entry(NamedTuple):
    path: str
    size: int
    #: Changes whenever the content does.
    version: str


class Store(Protocol):
    """All that loading needs. A local or a remote store can also list, write and delete."""

    #: How many reads at once it takes to keep this kind of storage busy.
    concurrency: int

    def url(self, path: str) -> str:
        """Where `path` is, for messages."""

    def read(self, path: str) -> bytes:
        """A whole file."""

    def read_ranges(self, path: str, ranges: Ranges, size: int) -> Buffers:
        """Parts of a file, which must be `size` bytes long."""

    def discard(self, path: str, start: int, stop: int) -> "Store | None":
        """If these bytes, which were wrong, may be a copy: drop it, and say where to read anew."""
        return None

    def local_path(self, path: str) -> str | None:
        """The file's path on this machine, if reading that is as good as `read_ranges`."""
        return None


def damaged(url: str, reason: str) -> DataError:
    return DataError(
        f"{url} is damaged: {reason}",
        fix="if it was replaced during this run, open the dataset again; "
        "otherwise copy the file again, or convert the data again",
    )


def check_size(url: str, found: int, expected: int) -> None:
    if found != expected:
        raise damaged(url, f"it has {found:,} bytes, and the manifest says {expected:,}")


class LocalStore(Store):
    """Ranges are copies. A mapped file could change after its check, or be cut and kill us."""

    concurrency = 4

    def __init__(self, root: str) -> None:
        self._root = root

    def url(self, path: str) -> str:
        return os.path.join(self._root, path) if path else self._root

    def read(self, path: str) -> bytes:
        with self._errors(path), open(self.url(path), "rb") as file:
            return file.read()

    def read_ranges(self, path: str, ranges: Ranges, size: int) -> Buffers:
        parts = [np.empty(stop - start, np.uint8) for start, stop in ranges]
        with self._errors(path), open(self.url(path), "rb") as file:
            check_size(self.url(path), os.fstat(file.fileno()).st_size, size)
            for part, (start, _) in zip(parts, ranges, strict=True):
                file.seek(start)
                if file.readinto(part.data) < len(part):
                    raise damaged(self.url(path), "it was cut short while it was being read")
        return [pa.py_buffer(part) for part in parts]

    def local_path(self, path: str) -> str:
        return self.url(path)

    def entry(self, path: str) -> Entry:
        with self._errors(path):
            status = os.stat(self.url(path))
        # A copy can restore the time of modification, but not that of the change.
        return Entry(path, status.st_size, f"{status.st_mtime_ns}-{status.st_ctime_ns}")

    def list(self, folder: str) -> list[Entry]:
        """All files below a folder, at any depth."""
        entries = []
        for parent, _, names in os.walk(self.url(folder)):
            for name in names:
                with suppress(MissingFileError):
                    entries.append(self.entry(os.path.relpath(f"{parent}/{name}", self._root)))
        return sorted(entries)

    def write(self, path: str, data: Any) -> None:
        """The file gets its name once it is whole."""
        temporary = self.url(f"{path}.{uuid.uuid4().hex}.tmp")
        with os_errors("write", self.url(path)):
            os.makedirs(os.path.dirname(temporary), exist_ok=True)
            with open(temporary, "wb") as file:
                file.write(data)
            os.replace(temporary, self.url(path))

    def move_in(self, file: str, path: str) -> None:
        """Make a file of the same file system one of this store, once it is on the disk."""
        with os_errors("write", self.url(path)):
            _flush(file)
            os.makedirs(os.path.dirname(self.url(path)), exist_ok=True)
            os.replace(file, self.url(path))
        with suppress(OSError):  # some file systems cannot flush a folder
            _flush(os.path.dirname(self.url(path)))

    def delete(self, paths: Iterable[str]) -> None:
        """With them go the folders that they leave empty."""
        folders = set()
        for path in paths:
            folders.add(os.path.dirname(path))
            with os_errors("delete", self.url(path)), suppress(FileNotFoundError):
                os.remove(self.url(path))
        for folder in folders - {""}:
            with suppress(OSError):
                os.rmdir(self.url(folder))

    @contextmanager
    def _errors(self, path: str) -> Iterator[None]:
        with os_errors("read", self.url(path)):
            try:
                yield
            except (FileNotFoundError, NotADirectoryError):
                raise MissingFileError(
                    f"{self.url(path)} does not exist", fix="check the path"
                ) from None


def _flush(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
