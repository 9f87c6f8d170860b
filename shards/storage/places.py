"""Opening a place, which is a path or a URL, as a store or as a file."""

import io
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from reprlib import repr as brief
from typing import Any, BinaryIO
from urllib.parse import unquote, urlsplit

from tarfold.shards.errors import UsageError, os_errors
from tarfold.shards.storage.local import LocalStore
from tarfold.shards.storage.remote.bucket import SCHEMES, RemoteFile, RemoteStore
from tarfold.shards.storage.store import Entry

Path = str | os.PathLike[str]
Folder = LocalStore | RemoteStore
#: They may hold a secret, so other processes get them in memory, and never through a file.
_default_options: dict[str, Any] = {}


def as_place(path: Path) -> str:
    """Turn a user's path or URL into its usual spelling, or refuse it."""
    if not isinstance(path, str | os.PathLike):
        raise UsageError(
            f"a place is a path or a URL such as gs://bucket/folder, not {brief(path)}"
        )
    text = os.fspath(path)
    if not isinstance(text, str) or "\0" in text:
        raise UsageError(f"{text!r} is no path")
    scheme, colon, rest = text.partition(":/")
    if colon and scheme in SCHEMES:
        return f"{scheme}://{rest.strip('/')}"  # pathlib makes one slash of the two
    if text.startswith("file://"):
        return unquote(urlsplit(text).path)
    if "://" in text:
        raise UsageError(f"cannot use {text}", fix="a path, or gs://, s3:// or https://")
    return os.path.expanduser(text)


def is_remote(place: str) -> bool:
    """Say whether a place is a URL."""
    return "://" in place


def resolved(place: str) -> str:
    """Return a name that is the same for all names of one place."""
    return place if is_remote(place) else os.path.realpath(place)


@contextmanager
def using_options(options: Mapping[str, Any]) -> Iterator[None]:
    """Set the default storage options while a command runs. Empty ones change nothing."""
    global _default_options
    before = _default_options
    keep_options(options)
    try:
        yield
    finally:
        if options:
            _default_options = before


def keep_options(options: Mapping[str, Any]) -> None:
    """Set the default storage options of the whole process. Empty ones change nothing."""
    global _default_options
    if options:
        # This makes plain values of the user's own types, which another process could not import.
        _default_options = json.loads(json.dumps(options))


def default_options() -> dict[str, Any]:
    """Return the options of every remote store that is given none of its own."""
    return dict(_default_options)


def open_store(path: Path, options: Mapping[str, Any] | None = None) -> Folder:
    """Return the store at a place. It makes no client until the first file is asked for."""
    place = as_place(path)
    if is_remote(place):
        return RemoteStore(place, options or default_options())
    return LocalStore(os.path.abspath(place))


@contextmanager
def open_file(place: str, entry: Entry | None = None) -> Iterator[BinaryIO]:
    """Open a local or remote file. With `entry`, all remote reads are of that version."""
    with os_errors("read", place):
        if not is_remote(place):
            with open(place, "rb") as file:
                yield file
            return
        store = RemoteStore(place, default_options())
        raw = RemoteFile(store, entry._replace(path="") if entry else store.entry(""))
        with io.BufferedReader(raw) as file:
            yield file


def is_web(place: str) -> bool:
    """Say whether a place is a web address, which cannot be listed."""
    return place.startswith(("http://", "https://"))


def without_query(place: str) -> str:
    """Drop a web address's query, which may hold a signature."""
    return place.partition("?")[0] if is_web(place) else place
