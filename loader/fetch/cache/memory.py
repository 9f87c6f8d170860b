"""Pages and decoded images in RAM, in files that a host's ranks share.

The file of pages begins with a byte for each page, which says whether the page is there.
"""

import mmap
import os
import threading
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any

from tarfold.loader.fetch.cache.pages import PAGE, Log, Page, Tier, append_to, size_of
from tarfold.loader.fetch.cache.shared import SETTLED_AFTER, SharedFile
from tarfold.shards.arrays import ceil_div
from tarfold.shards.format.manifest import digest
from tarfold.shards.machine import available_memory


class MemoryTier(Tier):
    """The tier of a cache that is in RAM."""

    def __init__(self, sizes: Mapping[str, int], budget: int | None, has_log: bool) -> None:
        """`sizes` are the dataset's files', by their hashes."""
        files = sorted(sizes)
        *firsts, self._pages = accumulate((ceil_div(sizes[f], PAGE) for f in files), initial=0)
        self._firsts = dict(zip(files, firsts, strict=True))
        self._start = ceil_div(self._pages, PAGE) * PAGE
        name = f"tarfold-{digest([PAGE, files])}"
        #: The arguments of each shared file: first the pages, then the two of the log.
        self._wanted = [(f"{name}-pages-", self._start + self._pages * PAGE)]
        if has_log:
            self._wanted += [(f"{name}-{part}-", 0) for part in Log._fields]
        self._files = [SharedFile.oldest(*one) or SharedFile.create(*one) for one in self._wanted]
        self._settles = time.monotonic() + SETTLED_AFTER
        self._flags: mmap.mmap | None = None
        self._budget = (available_memory() + self._used()) // 2 if budget is None else budget
        # By process, since a fork may copy a lock that is held.
        self._locks: dict[int, threading.Lock] = defaultdict(threading.Lock)

    @property
    def budget(self) -> int:
        return self._budget

    def read(self, page: Page, skip: int, out: memoryview) -> bool:
        flags, slot = self._settle(), self._firsts[page.file] + page.number
        if not flags[slot]:
            return False
        offset = self._start + slot * PAGE + skip
        return os.preadv(self._files[0].descriptor, [out], offset) == len(out)

    def has_room(self, size: int) -> bool:
        return self._used() + size <= self._budget

    def put(self, page: Page, data: memoryview) -> bool:
        flags, slot = self._settle(), self._firsts[page.file] + page.number
        with self._locks[os.getpid()]:
            if not flags[slot] and self.has_room(page.size):
                written = os.pwrite(self._files[0].descriptor, data, self._start + slot * PAGE)
                flags[slot] = written == page.size
        return bool(flags[slot])

    def drop(self, page: Page) -> None:
        self._settle()[self._firsts[page.file] + page.number] = 0

    def log(self, name: str) -> Log:
        """Return the one log of all the dataset's images, since nothing here is evicted."""
        self._settle()
        return Log(*(file.path for file in self._files[1:]))

    def logged(self) -> int:
        return sum(file.used for file in self._files[1:])

    def append(self, path: str, parts: Sequence[Any]) -> int | None:
        with self._locks[os.getpid()], suppress(OSError):
            if self.has_room(size_of(parts)):
                return append_to(path, parts)
        return None

    def _used(self) -> int:
        return sum(file.used for file in self._files)

    def _settle(self) -> mmap.mmap:
        """Wait until all ranks agree on the files, and return the pages' flags."""
        if self._flags is None:
            with self._locks[os.getpid()]:
                if self._flags is None:
                    time.sleep(max(self._settles - time.monotonic(), 0))
                    pairs = zip(self._wanted, self._files, strict=True)
                    self._files = [SharedFile.oldest(*wanted) or own for wanted, own in pairs]
                    self._flags = mmap.mmap(self._files[0].descriptor, self._pages)
        return self._flags
