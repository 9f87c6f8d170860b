"""The interface that all kinds of storage share, and its errors."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import pyarrow as pa

from tarfold.shards.errors import DataError, StorageError
from tarfold.shards.storage.waiting import request_pool, result_of

_T = TypeVar("_T")
Ranges = Sequence[tuple[int, int]]
Buffers = list[pa.Buffer]


class MissingFileError(StorageError):
    """The store answered, and has no such file."""


class UnreachableError(StorageError):
    """The store gave no answer, or none but "try later"."""


class DamagedError(DataError):
    """A file is not what its dataset's manifest says."""

    reason = ""


class Entry(NamedTuple):
    """A file as a store lists it."""

    path: str
    size: int
    #: Changes whenever the content does.
    version: str


class Store(Protocol):
    """Reads a dataset's files. A local or a remote store can also list, write and delete."""

    #: How many reads at once it takes to keep this kind of storage busy.
    concurrency: int
    #: Whether any of its files must be downloaded.
    is_remote: bool

    def url(self, path: str) -> str:
        """Say where `path` is, for messages."""

    def read(self, path: str) -> bytes:
        """Read a whole file."""

    def read_ranges(self, path: str, ranges: Ranges, size: int) -> Buffers:
        """Read parts of a file, which must be `size` bytes long."""

    def read_anew(self, path: str, start: int, stop: int) -> pa.Buffer | None:
        """Read a range again past any cache, after a failed check. Without a cache, return None."""
        return None

    def map(self, request: Callable[..., _T], *items: Iterable[Any]) -> list[_T]:
        """Make a request for each item, as many at once as keep this store busy."""
        with request_pool(self.concurrency) as pool:
            futures = [pool.submit(request, *own) for own in zip(*items, strict=False)]
            return list(map(result_of, futures))

    def local_path(self, path: str) -> str | None:
        """Return the file's path on this machine, if reading that is as good as `read_ranges`."""
        return None


def small_requests(store: Store) -> int:
    """Say how many small reads at once keep a store busy. From afar, each mostly waits."""
    return store.concurrency * (4 if store.is_remote else 1)


def damaged(url: str, reason: str) -> DataError:
    """Make the error for a dataset's file that is not what its manifest says."""
    error = DamagedError(
        f"{url} is damaged: {reason}",
        fix="if it was replaced during this run, open the dataset again; "
        "otherwise copy the file again, or convert the data again",
    )
    error.reason = reason
    return error


def missing(url: str, fix: str) -> MissingFileError:
    """Make the error for a file that is not there."""
    return MissingFileError(f"{url} does not exist", fix=fix)


def vanished(url: str, fix: str = "") -> MissingFileError:
    """Make the error for a file that a dataset's manifest lists, and that is not there."""
    reopen = "if the dataset was replaced or moved after it was opened, open it again"
    return missing(url, fix or f"{reopen}; otherwise copy the file again")


def check_size(url: str, found: int, expected: int) -> None:
    """Refuse a dataset's file that has the wrong size."""
    if found != expected:
        raise damaged(url, f"it has {found:,} bytes, and the manifest says {expected:,}")
