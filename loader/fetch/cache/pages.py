"""What both kinds of cache hold: fixed pages of files, and logs of decoded images."""

import errno
import os
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

#: A cold cache reads whole pages, so a run of small samples must span a few.
PAGE = 2**18


class Page(NamedTuple):
    """One part of a file, of PAGE bytes unless it is the last."""

    #: The hash of the file's content. A page is never stale, wherever the file came from.
    file: str
    number: int
    size: int


class Log(NamedTuple):
    """The paths of two files that only grow."""

    pixels: str
    entries: str


class Tier(Protocol):
    """Holds pages and decoded images within a budget, in RAM or on a disk."""

    @property
    def budget(self) -> int:
        """The most bytes that it holds."""

    def read(self, page: Page, skip: int, out: memoryview) -> bool:
        """Fill `out` from byte `skip` of the page on, if the page is here."""

    def has_room(self, size: int) -> bool:
        """Say whether `put` may work."""

    def put(self, page: Page, data: memoryview) -> bool:
        """Keep a page if there is room, and say whether it is here now."""

    def drop(self, page: Page) -> None:
        """Forget a page that is wrong."""

    def log(self, name: str) -> Log:
        """Say where the decoded images with this hash go, and mark them as in use."""

    def logged(self) -> int:
        """Count how many bytes this dataset's decoded images take."""

    def append(self, path: str, parts: Sequence[Any]) -> int | None:
        """Add buffers to a log's file if there is room, and return where they begin."""


def size_of(parts: Sequence[Any]) -> int:
    """Count the bytes of some buffers."""
    return sum(memoryview(part).nbytes for part in parts)


def append_to(path: str, parts: Sequence[Any]) -> int:
    """Append in one write, which no other process can get between. Returns where it began."""
    with open(path, "ab", buffering=0) as file:
        written = os.writev(file.fileno(), parts)
        if written < size_of(parts):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return file.tell() - written
