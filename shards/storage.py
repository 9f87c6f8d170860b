"""Reading a dataset's files from a local folder or a bucket, behind one interface."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, ClassVar, Protocol
from urllib.parse import unquote, urlsplit

import pyarrow as pa

from tarfold.shards.errors import DataError, StorageError, UsageError, explain, os_errors

#: Files kept mapped. Mapping a file again costs as much as checking its bytes.
_MAPPED_FILES = 256

Ranges = Sequence[tuple[int, int]]


class MissingFileError(StorageError):
    """The store answered, and has no such file."""


class Store(Protocol):
    #: How many reads at once it takes to keep this kind of storage busy.
    concurrency: int

    def url(self, path: str) -> str:
        """Where `path` is, for messages."""

    def read(self, path: str) -> bytes:
        """A whole file."""

    def read_ranges(self, path: str, ranges: Ranges, size: int) -> list[pa.Buffer]:
        """Parts of a file, which must be `size` bytes long."""


def open_store(url: str | os.PathLike[str], options: Mapping[str, Any] | None = None) -> Store:
    """Nothing is read, and no client is made, until the first file is asked for."""
    if not isinstance(url, str | os.PathLike):
        raise UsageError(f"a dataset's place is a path or a gs:// URL, not {url!r}")
    text = os.fspath(url)
    if "://" not in text:
        return LocalStore(os.path.abspath(os.path.expanduser(text)))
    if text.startswith("file://"):
        return LocalStore(unquote(urlsplit(text).path))
    if text.startswith("gs://"):
        return BucketStore(text.rstrip("/"), dict(options or {}))
    raise UsageError(explain(f"cannot read from {text}", fix="a local folder or a gs:// URL"))


def damaged(url: str, reason: str) -> DataError:
    return DataError(
        explain(f"{url} is damaged: {reason}", fix="copy the file again, or convert the data again")
    )


def check_size(url: str, found: int, expected: int) -> None:
    if found != expected:
        raise damaged(url, f"it has {found:,} bytes, and the manifest says {expected:,}")


def _missing(url: str) -> MissingFileError:
    return MissingFileError(
        explain(f"{url} does not exist", fix="copy the whole dataset, with all its folders")
    )


class LocalStore:
    """Serves ranges as views of memory-mapped files."""

    concurrency = 4

    def __init__(self, root: str) -> None:
        self._root = root
        self._mapped = lru_cache(maxsize=_MAPPED_FILES)(_map_file)

    def __reduce__(self) -> tuple[Any, ...]:
        return LocalStore, (self._root,)

    def url(self, path: str) -> str:
        return os.path.join(self._root, path)

    def read(self, path: str) -> bytes:
        with self._errors(path), open(self.url(path), "rb") as file:
            return file.read()

    def read_ranges(self, path: str, ranges: Ranges, size: int) -> list[pa.Buffer]:
        url = self.url(path)
        with self._errors(path):
            # Touching a mapped page past the end of a cut file would kill the process.
            status = os.stat(url)
            check_size(url, status.st_size, size)
            whole = self._mapped(url, status.st_ino, status.st_mtime_ns)
        return [whole.slice(start, stop - start) for start, stop in ranges]

    @contextmanager
    def _errors(self, path: str) -> Iterator[None]:
        with os_errors("read", self.url(path)):
            try:
                yield
            except (FileNotFoundError, NotADirectoryError):
                raise _missing(self.url(path)) from None


def _map_file(path: str, *identity: int) -> pa.Buffer:
    """`identity` keys the cache, so that a replaced file is mapped anew."""
    # Unlike the mmap module's, Arrow's mapping holds no file descriptor once the file is closed.
    with pa.memory_map(path) as file:
        return file.read_buffer()


class BucketStore:
    """Reads from Google Cloud Storage through obstore, which needs no GIL while it downloads."""

    concurrency = 16
    #: The process that first used obstore. Its threads do not survive a fork.
    _owner: ClassVar[int | None] = None

    def __init__(self, root: str, options: dict[str, Any]) -> None:
        self._root = root
        self._options = options
        self._client: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return BucketStore, (self._root, self._options)

    def url(self, path: str) -> str:
        return f"{self._root}/{path}"

    def read(self, path: str) -> bytes:
        with self._request(path) as client:
            return bytes(client.get(path).bytes())

    def read_ranges(self, path: str, ranges: Ranges, size: int) -> list[pa.Buffer]:
        parts = []
        with self._request(path) as client:
            for bounds in ranges:
                reply = client.get(path, options={"range": bounds})
                check_size(self.url(path), reply.meta["size"], size)
                parts.append(pa.py_buffer(reply.bytes()))
        return parts

    @contextmanager
    def _request(self, path: str) -> Iterator[Any]:
        from obstore.exceptions import BaseError

        try:
            yield self._connect()
        except FileNotFoundError:
            raise _missing(self.url(path)) from None
        except (BaseError, OSError) as error:
            raise StorageError(
                explain(
                    f"cannot read {self.url(path)}: {str(error).splitlines()[0]}",
                    fix="check the URL and your credentials; "
                    "for a public bucket pass storage_options={'skip_signature': True}",
                )
            ) from error

    def _connect(self) -> Any:
        if BucketStore._owner not in (None, os.getpid()):
            raise StorageError(
                explain(
                    f"cannot read {self._root} in a process forked after its parent read a bucket",
                    fix="multiprocessing_context='spawn', or open the dataset after the fork",
                )
            )
        if self._client is None:
            from obstore.store import GCSStore

            bucket, _, prefix = self._root.removeprefix("gs://").partition("/")
            BucketStore._owner = os.getpid()
            self._client = GCSStore(bucket, prefix=prefix or None, **self._options)
        return self._client
