"""Members that have been found: prefetching them in long reads, and copying them with a check."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from itertools import chain, groupby
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from tarfold import core
from tarfold.core.checksum import crc32c
from tarfold.shards.arrays import Ints, ceil_div, edges_of
from tarfold.shards.format.checked import ChecksumError, read_checked, wrong_bytes
from tarfold.shards.format.shard import File
from tarfold.shards.records.strings import Strings
from tarfold.shards.storage.store import Store, small_requests

if TYPE_CHECKING:
    import tarfold.core._native as _native

#: The core's own threads. With None, it works in the thread that calls it.
CoreThreads: TypeAlias = "_native.Workers | None"

#: The CRC covers `length` bytes of a file from `start`, and of those `size` after `skip` are
#: wanted. `source` is a position in `MemberSources`. The core has the same struct.
MEMBER = np.dtype(
    [
        ("start", np.int64),
        ("source", np.uint32),
        ("length", np.uint32),
        ("skip", np.uint32),
        ("size", np.uint32),
        ("crc_before", np.uint32),
        ("crc_after", np.uint32),
    ]
)

#: Where members are at hand: (a local path, that file's size or -1), (a memoryview, where it starts
#: in its file), or NOWHERE.
Location = tuple[Any, int]
NOWHERE: Location = (None, 0)
#: Longer runs are split, so that they are read side by side.
_RANGE_BYTES = 8 * 2**20
#: A request for less takes longer to begin than to finish.
_SMALL_BYTES = 2**19
_T = TypeVar("_T")


class MemberSources(NamedTuple):
    """The files or buffers that hold some members, and the shard that each is a part of.

    A member that fails its check in a buffer is read again from that shard.
    """

    locations: list[Location]
    shards: list[int]
    store: Store
    #: The data file of each of the dataset's shards.
    files: Sequence[File]
    #: Each says what a shard has at an offset, if it knows, for the error of a failed check.
    namers: tuple[Callable[[int, int], str | None], ...] = ()

    @classmethod
    def of(cls, store: Store, files: Sequence[File], shards: list[int]) -> "MemberSources":
        """Make each of these shards' files a source."""
        locations = []
        for file in map(files.__getitem__, shards):
            path = store.local_path(file.path) if core.is_native else None
            locations.append((path, file.size) if path else NOWHERE)
        return cls(locations, shards, store, files)


@dataclass(frozen=True)
class Members:
    """A list of members. None of their bytes is handed out before it has been checked."""

    sources: MemberSources
    table: NDArray[np.void]

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, chosen: Any) -> "Members":
        return Members(self.sources, self.table[chosen])

    @classmethod
    def blank(cls, sources: MemberSources, count: int) -> "Members":
        """Make so many members that have no bytes."""
        nothing = sources._replace(locations=[(memoryview(b""), 0)], shards=[0])
        return cls(nothing, np.zeros(count, MEMBER))

    @classmethod
    def end_to_end(cls, lists: Sequence["Members"]) -> "Members":
        """Join lists of one dataset's members. Only the sources that they use are kept."""
        locations, shards, tables = list[Location](), list[int](), []
        for one in lists:
            used, numbers = np.unique(one.table["source"], return_inverse=True)
            tables.append(table := one.table.copy())
            table["source"] = numbers + len(locations)
            locations += map(one.sources.locations.__getitem__, used.tolist())
            shards += map(one.sources.shards.__getitem__, used.tolist())
        namers = tuple(namer for one in lists for namer in one.sources.namers)
        sources = lists[0].sources._replace(locations=locations, shards=shards, namers=namers)
        return cls(sources, tables[0] if len(tables) == 1 else np.concatenate(tables))

    def sliced(self, starts: Any, sizes: Any) -> "Members":
        """Ask for so many bytes of each member, from a start. Its check still covers all."""
        table = self.table.copy()
        table["skip"], table["size"] = table["skip"] + starts, sizes
        return Members(self.sources, table)

    def find_runs(self, gap: int, most: int) -> tuple[list[tuple[int, int, int]], Ints]:
        """Merge neighbours into runs of (source, start, stop). Also returns each member's run.

        A run bridges gaps of up to `gap` bytes, and has at most `most` unless it is one member.
        """
        run_of = np.empty(len(self), np.int64)
        if core.is_native:
            runs = core.native.find_runs(self.sources.locations, self.table, gap, most, run_of)
            return runs, run_of
        order = np.lexsort((self.table["start"], self.table["source"]))
        runs = []
        for at, (start, source, length, *_) in zip(order, self.table[order].tolist(), strict=True):
            last, begin, end = runs[-1] if runs else (None, 0, 0)
            stop = start + length
            if source != last or start - end > gap or (stop > end and stop - begin > most):
                runs.append((source, start, stop))
            else:
                runs[-1] = (source, begin, max(stop, end))
            run_of[at] = len(runs) - 1
        return runs, run_of

    def gather(
        self,
        out: NDArray[Any],
        edges: Ints | None = None,
        widen: bool = False,
        workers: CoreThreads = None,
        room: int = 0,
    ) -> None:
        """Copy member i to bytes edges[i] to edges[i + 1] of `out`, with zeros after its own.

        Without edges, each has an equal share. With a `room`, each has so many bytes from its edge.
        `widen` turns int32 into int64.
        """
        left: Any = slice(None)
        if core.is_native:
            locations = self.sources.locations
            left = core.native.gather(workers, locations, self.table, out, edges, widen, room)
            if not left:
                return
        if edges is None:
            edges = np.arange(len(self) + 1) * (out.nbytes // max(len(self), 1))
        bounds = (edges, edges + room) if room else (edges[:-1], edges[1:])
        starts, stops = (one[left].tolist() for one in bounds)
        flat = out.reshape(-1).view(np.uint8)
        for member, start, stop in zip(self.table[left].tolist(), starts, stops, strict=True):
            values = np.frombuffer(self._read(*member), np.int32 if widen else np.uint8)
            own = flat[start:stop].view(np.int64 if widen else np.uint8)
            own[: len(values)] = values
            own[len(values) :] = 0

    def data(self) -> list[memoryview]:
        """Return each member's bytes."""
        if not core.is_native:
            return [self._read(*member) for member in self.table.tolist()]
        found = self.joined()
        found.data.flags.writeable = False
        return found.views()

    def joined(self, workers: CoreThreads = None) -> Strings:
        """Copy the members' bytes end to end."""
        edges = edges_of(self.table["size"])
        out = np.empty(edges[-1], np.uint8)
        self.gather(out, edges, workers=workers)
        return Strings(out, edges[:-1], np.diff(edges))

    def _read(
        self, start: int, source: int, length: int, skip: int, size: int, before: int, after: int
    ) -> memoryview:
        """Return one member from memory if it is there and right, or else from the store.

        That second read mends a damaged cache, or raises the error that names the file.
        """
        location, offset = self.sources.locations[source]
        if isinstance(location, memoryview):
            data = location[start - offset : start - offset + length]
            if crc32c(data, before) == after:
                return data[skip : skip + size]
        store, shard = self.sources.store, self.sources.shards[source]
        file = self.sources.files[shard]
        try:
            (whole,) = read_checked(store, file, [(start, start + length, before, after)])
        except ChecksumError:
            for name in filter(None, (namer(shard, start) for namer in self.sources.namers)):
                reason = f"the checksum fails for {name}, at byte {start:,}"
                raise wrong_bytes(store, file, reason) from None
            raise
        return memoryview(whole).cast("B")[skip : skip + size]


def table_of(contents: Strings) -> NDArray[np.void]:
    """Make a `MEMBER` of each string in memory. The caller fills in their starts and sources."""
    table = np.zeros(len(contents), MEMBER)
    table["length"] = table["size"] = contents.sizes
    table["crc_after"] = contents.crcs()  # since `gather` checks every member
    return table


class _Inline(Executor):
    """Does the work at once, in the caller's thread."""

    def submit(self, fn: Callable[..., _T], /, *args: Any, **kwargs: Any) -> Future[_T]:
        future: Future[_T] = Future()
        future.set_result(fn(*args, **kwargs))
        return future


#: The pool of a caller that has none.
INLINE = _Inline()


def prefetch(
    sources: MemberSources, table: NDArray[np.void], gap: int, pool: Executor
) -> MemberSources:
    """Read members, and the gaps of up to `gap` bytes between them.

    The core reads local files itself, as it checks them. All else is read here in runs, and each
    member's `source` in `table` then names its run.
    """
    if NOWHERE not in sources.locations:
        core.native.read_ahead(sources.locations, table, gap, _RANGE_BYTES)
        return sources
    runs, run_of = Members(sources, table).find_runs(gap, _RANGE_BYTES)
    runs = [(sources.shards[source], start, stop) for source, start, stop in runs]
    table["source"] = run_of + len(sources.locations)
    return sources._replace(
        locations=[*sources.locations, *_read_all(sources, runs, pool)],
        shards=[*sources.shards, *(shard for shard, _, _ in runs)],
    )


def _read_all(
    sources: MemberSources, runs: list[tuple[int, int, int]], pool: Executor
) -> list[Location]:
    store = sources.store

    def read(share: list[tuple[int, int, int]]) -> list[Location]:
        locations = []
        for shard, group in groupby(share, itemgetter(0)):
            file, ranges = sources.files[shard], [run[1:] for run in group]
            wanted = [(start, stop) for start, stop in ranges if start < stop]
            parts = dict(zip(wanted, store.read_ranges(file.path, wanted, file.size), strict=True))
            locations += [(memoryview(parts.get(one, b"")).cast("B"), one[0]) for one in ranges]
        return locations

    # A task per run would spend more time handing the GIL over than reading short ones.
    are_small = sum(stop - start for _, start, stop in runs) < _SMALL_BYTES * len(runs)
    size = max(ceil_div(len(runs), small_requests(store) if are_small else store.concurrency), 1)
    shares = (runs[at : at + size] for at in range(0, len(runs), size))
    return list(chain.from_iterable(pool.map(read, shares)))
