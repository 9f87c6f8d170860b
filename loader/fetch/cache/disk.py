"""Pages in a folder that ranks and runs share, with no locks.

A page is the file HASH/NUMBER, which appears whole or not at all. A log of decoded images is the
files HASH/0 and HASH/1, so it is counted and evicted like pages.

The budget is kept by two files that only grow: a byte is added to `taken` for each unit reserved,
and to `freed` for each given back. Appending is atomic, so their sizes are counters that any
process can raise.
"""

import logging
import os
import re
import shutil
import time
import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any

from tarfold.loader.fetch.cache.pages import PAGE, Log, Page, Tier, append_to, size_of
from tarfold.shards.arrays import ceil_div

_LOG = logging.getLogger("tarfold")
_UNIT = 2**14
_HASH = re.compile(r"[0-9a-f]{32}")
#: In a file's folder. Its time is that of the last read.
_USED = "used"
#: Seconds after which a counter that has not moved has no writer at work.
_IDLE = 60
#: The first release's pages, of another size, which would take room for ever.
_OUTDATED = f"tarfold-pages-{2**20}"


class DiskTier(Tier):
    """The tier of a cache that is in a folder."""

    def __init__(self, folder: str, files: Collection[str], budget: int | None, opened: float):
        """Of other files than `files`, those that nobody has read since `opened` may be evicted."""
        self._root = os.path.join(folder, f"tarfold-pages-{PAGE}")
        self._files, self._budget, self._opened = files, budget, opened
        self._touched: dict[str, float] = {}
        self._evictable: list[str] | None = None
        self._is_prepared = self._is_broken = False
        self._logs: dict[str, Log] = {}

    @property
    def budget(self) -> int:
        self.has_room(0)  # works out the default
        return 0 if self._is_broken else self._budget or 0

    def read(self, page: Page, skip: int, out: memoryview) -> bool:
        try:
            descriptor = os.open(self._path(page), os.O_RDONLY)
        except OSError:
            return False
        try:
            is_whole = os.preadv(descriptor, [out], skip) == len(out)
        except OSError:
            is_whole = False
        finally:
            os.close(descriptor)
        if is_whole:
            self._touch(page.file)
        else:
            self.drop(page)
        return is_whole

    def holds(self, size: int) -> bool:
        return self.has_room(0) and size <= (self._budget or 0)

    def has_room(self, size: int) -> bool:
        try:
            self._prepare()
            while not self._is_broken and not self._fits(_units(size)):
                if not self._evict():
                    return False
        except OSError as error:
            self._give_up(error)
        return not self._is_broken

    def put(self, page: Page, data: memoryview) -> bool:
        is_kept = self._store(page.size, lambda: self._write(page, data)) is not None
        return is_kept or os.path.exists(self._path(page))

    def drop(self, page: Page) -> None:
        with suppress(OSError):
            os.remove(self._path(page))
            self._count("freed", page.size)

    def log(self, name: str) -> Log:
        with suppress(OSError):
            os.makedirs(f"{self._root}/{name}", exist_ok=True)
        self._touch(name)
        log = Log(f"{self._root}/{name}/0", f"{self._root}/{name}/1")
        return self._logs.setdefault(name, log)

    def logged(self) -> int:
        total = 0
        for log in list(self._logs.values()):
            with suppress(OSError):
                total += os.path.getsize(log.pixels)
        return total

    def append(self, path: str, parts: Sequence[Any]) -> int | None:
        def write() -> int:
            os.makedirs(os.path.dirname(path), exist_ok=True)  # another run may have evicted it
            return append_to(path, parts)

        return self._store(size_of(parts), write)

    def _store(self, size: int, write: Callable[[], int | None]) -> int | None:
        """Reserve room, and call `write`. None, from it or from here, means nothing was kept."""
        if not self.has_room(size):
            return None
        written = None
        try:
            self._count("taken", size)
            try:
                written = write() if self.has_room(0) else None
            finally:
                if written is None:
                    self._count("freed", size)
        except OSError as error:
            self._give_up(error)
        return written

    def _path(self, page: Page) -> str:
        return f"{self._root}/{page.file}/{page.number}"

    def _write(self, page: Page, data: memoryview) -> int | None:
        """Return the page's size, or None if another rank was first."""
        path = self._path(page)
        folder, temporary = os.path.dirname(path), f"{path}.{uuid.uuid4().hex}.tmp"
        os.makedirs(folder, exist_ok=True)
        self._touch(page.file)
        try:
            # A file without a name leaves nothing behind when its writer is killed.
            descriptor = os.open(folder, getattr(os, "O_TMPFILE", 0) | os.O_WRONLY, 0o666)
        except OSError:
            descriptor = None
        try:
            with open(temporary if descriptor is None else descriptor, "wb") as file:
                file.write(data)
                file.flush()
                if descriptor is None:
                    os.link(temporary, path)
                else:  # any folder's descriptor makes Python follow the link in /proc
                    os.link(f"/proc/self/fd/{descriptor}", path, src_dir_fd=descriptor)
        except FileExistsError:
            return None
        finally:
            with suppress(FileNotFoundError):
                os.remove(temporary)
        return page.size

    def _touch(self, file: str) -> None:
        if time.time() > self._touched.get(file, 0) + 1:
            with suppress(OSError), open(f"{self._root}/{file}/{_USED}", "a") as marker:
                self._touched[file] = now = time.time()
                os.utime(marker.fileno(), (now, now))

    def _count(self, counter: str, size: int) -> None:
        os.makedirs(self._root, exist_ok=True)
        with open(f"{self._root}/{counter}", "ab", buffering=0) as file:
            file.write(bytes(_units(size)))

    def _counters(self) -> Iterator[int]:
        for counter in ("taken", "freed"):
            try:
                yield os.path.getsize(f"{self._root}/{counter}")
            except FileNotFoundError:
                yield 0

    def _fits(self, units: int) -> bool:
        taken, freed = self._counters()
        return (taken - freed + units) * _UNIT + taken + freed <= (self._budget or 0)

    def _prepare(self) -> None:
        if self._is_prepared or self._is_broken:
            return
        shutil.rmtree(os.path.join(os.path.dirname(self._root), _OUTDATED), ignore_errors=True)
        self._count("taken", 0)
        self._count("freed", 0)
        if time.time() - os.path.getmtime(f"{self._root}/taken") > _IDLE:
            self._recount()
        if self._budget is None:
            taken, freed = self._counters()
            self._budget = (shutil.disk_usage(self._root).free + (taken - freed) * _UNIT) // 2
        self._is_prepared = True

    def _recount(self) -> None:
        """Set the counters right, after a killed writer or a user who has deleted pages."""
        taken, freed = self._counters()
        units = 0
        for folder in self._folders():
            with suppress(FileNotFoundError):
                for entry in os.scandir(f"{self._root}/{folder}"):
                    if entry.name.endswith(".tmp") and time.time() - entry.stat().st_mtime > _IDLE:
                        os.remove(entry.path)
                    else:
                        units += _units(entry.stat().st_size)
        if [taken, freed] == list(self._counters()):
            os.truncate(f"{self._root}/taken", units)
            os.truncate(f"{self._root}/freed", 0)

    def _folders(self) -> list[str]:
        return list(filter(_HASH.fullmatch, os.listdir(self._root)))

    def _last_use(self, folder: str) -> float:
        with suppress(OSError):
            return os.path.getmtime(f"{self._root}/{folder}/{_USED}")
        return 0

    def _evict(self) -> bool:
        """Delete one page of another dataset, of the file that was read longest ago."""
        if self._evictable is None:
            others = (folder for folder in self._folders() if folder not in self._files)
            self._evictable = sorted(others, key=self._last_use, reverse=True)
        for folder in self._evictable[::-1]:
            path = f"{self._root}/{folder}"
            with suppress(FileNotFoundError):
                if self._last_use(folder) < self._opened:
                    for name in filter(str.isdecimal, os.listdir(path)):
                        with suppress(FileNotFoundError):
                            size = os.path.getsize(f"{path}/{name}")
                            os.remove(f"{path}/{name}")
                            self._count("freed", size)
                            return True
                    shutil.rmtree(path, ignore_errors=True)
            with suppress(ValueError):  # another thread was first
                self._evictable.remove(folder)
        return False

    def _give_up(self, error: OSError) -> None:
        was_broken, self._is_broken = self._is_broken, True
        if not was_broken:
            _LOG.warning(
                "cannot write to the cache in %s: %s; reading goes on without adding to it",
                os.path.dirname(self._root),
                error.strerror or error,
            )


def _units(size: int) -> int:
    return ceil_div(size, _UNIT)
