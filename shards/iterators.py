"""Iterators whose items come from threads or processes that work ahead."""

import os
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from typing import TypeVar

from tarfold.shards.errors import UsageError

_T = TypeVar("_T")


def ahead(items: Iterable[_T], count: int) -> Iterator[_T]:
    """Yield the items, staying `count` ahead. If taking an item starts work, this prefetches."""
    waiting: deque[_T] = deque()
    for item in items:
        waiting.append(item)
        del item
        if len(waiting) > count:
            yield waiting.popleft()
    while waiting:
        yield waiting.popleft()


def in_one_process(items: Generator[_T, None, None]) -> Generator[_T, None, None]:
    """Yield the items, but fail in a forked child, which lacks the generator's threads."""
    pid = os.getpid()
    with closing(items):
        for item in items:
            held = [item]
            del item
            yield held.pop()  # which leaves the caller the only holder
            if os.getpid() != pid:
                raise UsageError(
                    "this iterator was begun before a fork, and cannot go on in the child",
                    fix="begin a new one in the child, or fork first",
                )
