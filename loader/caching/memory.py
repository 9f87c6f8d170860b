"""Pages in RAM, in a file that has no name, so the system frees it when its last user ends.

A process finds the file of the host's other ranks among their descriptors in /proc. It begins with
a byte for each page, which says whether the page is there.
"""

import mmap
import os
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import accumulate

from tarfold.loader.caching.pages import PAGE, Page, Tier
from tarfold.shards.machine import available_memory
from tarfold.shards.manifest import digest

#: Ranks that start together may each make a file. After this long, all can see the oldest.
_SETTLED_AFTER = 0.25


class _Region:
    def __init__(self, name: str, descriptor: int, pages: int) -> None:
        self.name, self.descriptor = name, descriptor
        self.flags = mmap.mmap(descriptor, pages)

    def __del__(self) -> None:
        os.close(self.descriptor)

    @property
    def used(self) -> int:
        return os.fstat(self.descriptor).st_blocks * 512


class MemoryTier(Tier):
    def __init__(self, sizes: Mapping[str, int], budget: int | None) -> None:
        """`sizes` are the dataset's files', by their hashes."""
        files = sorted(sizes)
        *firsts, self._pages = accumulate((-(-sizes[f] // PAGE) for f in files), initial=0)
        self._firsts = dict(zip(files, firsts, strict=True))
        self._start = -(-self._pages // PAGE) * PAGE
        self._prefix = f"tarfold-{digest([PAGE, files])}-"
        self._region = self._oldest() or self._create()
        self._settles: float | None = time.monotonic() + _SETTLED_AFTER
        self._budget = (available_memory() + self._region.used) // 2 if budget is None else budget
        # By process, since a fork may copy a lock that is held.
        self._locks: dict[int, threading.Lock] = defaultdict(threading.Lock)

    def read(self, page: Page, skip: int, out: memoryview) -> bool:
        region, slot = self._settled(), self._firsts[page.file] + page.number
        if not region.flags[slot]:
            return False
        return os.preadv(region.descriptor, [out], self._start + slot * PAGE + skip) == len(out)

    def has_room(self, size: int) -> bool:
        return self._region.used + size <= self._budget

    def put(self, page: Page, data: memoryview) -> bool:
        region, slot = self._settled(), self._firsts[page.file] + page.number
        with self._locks[os.getpid()]:
            if not region.flags[slot] and self.has_room(page.size):
                written = os.pwrite(region.descriptor, data, self._start + slot * PAGE)
                region.flags[slot] = written == page.size
        return bool(region.flags[slot])

    def drop(self, page: Page) -> None:
        self._region.flags[self._firsts[page.file] + page.number] = 0

    def _settled(self) -> _Region:
        if self._settles is not None:
            with self._locks[os.getpid()]:
                if self._settles is not None:
                    time.sleep(max(self._settles - time.monotonic(), 0))
                    self._region, self._settles = self._oldest() or self._region, None
        return self._region

    def _create(self) -> _Region:
        name = f"{self._prefix}{time.time_ns()}-{os.getpid()}"
        if hasattr(os, "memfd_create"):
            descriptor = os.memfd_create(name)
        else:
            with tempfile.TemporaryFile() as file:
                descriptor = os.dup(file.fileno())
        os.ftruncate(descriptor, self._start + self._pages * PAGE)
        return _Region(name, descriptor, self._pages)

    def _oldest(self) -> _Region | None:
        for name, path in sorted(_open_files(f"/memfd:{self._prefix}")):
            with suppress(OSError):
                descriptor = os.open(path, os.O_RDWR)
                # The number may have gone to another file meanwhile, or its maker not be done.
                is_it = os.readlink(f"/proc/self/fd/{descriptor}") == name
                if is_it and os.fstat(descriptor).st_size == self._start + self._pages * PAGE:
                    return _Region(name, descriptor, self._pages)
                os.close(descriptor)
        return None


def _open_files(prefix: str) -> Iterator[tuple[str, str]]:
    """The names of such files in this user's processes, and paths that open them."""
    for pid in filter(str.isdecimal, os.listdir("/proc") if os.path.isdir("/proc") else ()):
        with suppress(OSError):
            if os.stat(f"/proc/{pid}").st_uid != os.geteuid():
                continue
            for number in os.listdir(f"/proc/{pid}/fd"):
                with suppress(OSError):
                    if (name := os.readlink(path := f"/proc/{pid}/fd/{number}")).startswith(prefix):
                        yield name, path
