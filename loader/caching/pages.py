"""What both kinds of cache hold: fixed pages of files that are known by their hashes."""

from typing import NamedTuple, Protocol

PAGE = 2**20


class Page(NamedTuple):
    #: The hash of the file's content. A page is never stale, wherever the file came from.
    file: str
    number: int
    size: int


class Tier(Protocol):
    def read(self, page: Page, skip: int, out: memoryview) -> bool:
        """Fill `out` from byte `skip` of the page on, if the page is here."""

    def has_room(self, size: int) -> bool:
        """Whether `put` may work."""

    def put(self, page: Page, data: memoryview) -> bool:
        """Whether the page is here now."""

    def drop(self, page: Page) -> None:
        """The page is wrong."""
