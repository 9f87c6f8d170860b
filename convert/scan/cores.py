"""Sharing work and large files among the cores. Parsing holds the GIL, so that takes processes."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tarfold.convert.scan import scanner
from tarfold.convert.scan.scanner import Observer, Scan
from tarfold.convert.schema.infer import ScanOptions
from tarfold.convert.sources.protocol import (
    Framed,
    Frames,
    LongRecordError,
    Reading,
    SourceFile,
    StrayError,
    changed,
)
from tarfold.shards.errors import TarfoldError, os_errors
from tarfold.shards.iterators import ahead
from tarfold.shards.machine import available_cpus, available_memory
from tarfold.shards.progress import Progress
from tarfold.shards.records.strings import Strings
from tarfold.shards.workers import Workers, notify

_T = TypeVar("_T")

#: A process with less to read than this would take longer to start than to work.
_BYTES_PER_WORKER = 4 * 2**20
_WORKER_MEMORY = 400 * 2**20
#: A file with a longer record is not shared, since each piece under way would hold a copy of one.
_LONGEST_SHARED = 2**26


class StoppedError(Exception):
    """Raised in a worker to end its work, once the job has been stopped."""


def worker_count(sources: Sequence[SourceFile]) -> int:
    """Choose how many processes these sources are worth. With 0, threads do the work."""
    size = sum(source.size * (1 if source.compression == "none" else 4) for source in sources)
    count = min(available_cpus(), size // _BYTES_PER_WORKER, available_memory() // _WORKER_MEMORY)
    return count if count > 1 else 0


class Cores:
    """Runs work for any thread, in an idle process if there are any, and shows its progress."""

    def __init__(
        self, progress: Progress, sources: Sequence[SourceFile] = (), preload: str = ""
    ) -> None:
        """Start as many processes as `sources` are worth. Each imports `preload` meanwhile."""
        self.progress, self.count = progress, worker_count(sources) if sources else 0
        self.stopped = threading.Event()
        self._workers = Workers(self.count, preload)
        self._size = sum(source.size for source in sources)

    @property
    def threads(self) -> int:
        """How many calling threads it takes to keep all processes busy."""
        return 2 * self.count or min(available_cpus(), 8)

    def can_share(self, source: SourceFile) -> bool:
        """Say whether the source file is so large that several processes should work on it."""
        return source.size * 2 * self.count > self._size

    def share_of(self, source: SourceFile) -> float:
        """Return the source file's share of the bytes of all."""
        return source.size / max(self._size, 1)

    def advance(self, amount: int) -> None:
        """Report progress. Raises `StoppedError` if the job has been stopped."""
        if self.stopped.is_set():
            raise StoppedError
        self.progress.advance(amount)

    def call(self, function: Callable[..., _T], *args: Any, **options: Any) -> _T:
        """Call a function that reports its progress to a parameter named `advance`."""
        if not self.count:
            return function(*args, **options, advance=self.advance)
        call = partial(function, *args, **options, advance=notify)
        return self._workers.call(call, hear=self.advance)

    def map(
        self, function: Callable[[Any], _T], items: Iterable[Any], share: float = 1
    ) -> Iterator[_T]:
        """Call a function on each item in the processes, and yield results and errors in order.

        A caller with only a `share` of the job's work takes that much fewer items ahead.
        """

        def calls(pool: Executor) -> Iterator[Future[_T]]:
            try:
                yield from (pool.submit(self._workers.call, function, item) for item in items)
            except TarfoldError as error:
                failed: Future[_T] = Future()
                failed.set_exception(error)
                yield failed

        with ThreadPoolExecutor(self.count) as pool:
            yield from map(Future.result, ahead(calls(pool), math.ceil(2 * self.count * share)))

    def close(self) -> None:
        """Stop all work under way, and end the processes."""
        self.stopped.set()
        self._workers.close()


class _Piece(NamedTuple):
    """A run of a source file's records, for one process."""

    #: The records, without their bytes if the process can read those from a file.
    frames: Frames
    #: That file, and where they begin and end in it.
    span: tuple[str, int, int] | None
    #: How many more of the source file's bytes have been read.
    progress: int


def scan_source(
    source: SourceFile,
    options: ScanOptions,
    spill: str | None,
    cores: Cores,
    observe: Observer | None = None,
) -> Scan:
    """Scan a whole source file, and copy its records' bytes to `spill` if there is one.

    Finding where records begin, and unpacking, can only be done from the front, but are quick. So
    this thread cuts a large file into pieces, and processes parse those.
    """
    if (format := source.framed) and cores.can_share(source):
        reading, reported = replace(options.start_reading(source), longest=_LONGEST_SHARED), 0
        scans = [scanner.scan_runs(source, (), options)]
        pieces = _cut(source, format, reading, spill)
        scan_piece = partial(_scan, source, format, options, observe)
        # Only one pass over the whole file can judge a stray record.
        with suppress(StrayError, LongRecordError):
            for scan, progress in cores.map(scan_piece, pieces, cores.share_of(source)):
                scans.append(scan)
                cores.advance(progress)
                reported += progress
            cores.advance(source.size - reported)
            return scanner.join_pieces(scans, is_spilled=bool(spill)).finished(reading, spill)
        cores.advance(-reported)
    return cores.call(scanner.scan_file, source, options, spill=spill, observe=observe)


def _cut(
    source: SourceFile, format: Framed, reading: Reading, spill: str | None
) -> Iterator[_Piece]:
    copy, spilled, reported = scanner.start_spill(spill), 0, 0
    for frames in format.frames(source, reading):
        sizes, span = frames.records.sizes, None
        if spill:
            copy(frames.records.views())
            span = spill, spilled, spilled + int(sizes.sum())
            records, spilled = Strings.cut(b"", sizes), span[2]
        elif source.needs_spill:
            records = Strings.cut(frames.records.joined(), sizes)
        else:
            start, starts = int(frames.offsets[0]), frames.offsets + format.header
            span = source.path, start, int(starts[-1] + sizes[-1])
            records = Strings(np.empty(0, np.uint8), starts - start, sizes)
        yield _Piece(frames._replace(records=records), span, reading.done - reported)
        reported = reading.done


def _scan(
    source: SourceFile,
    format: Framed,
    options: ScanOptions,
    observe: Observer | None,
    piece: _Piece,
) -> tuple[Scan, int]:
    frames = piece.frames
    if piece.span:
        path, start, stop = piece.span
        with os_errors("read", path):
            data = np.fromfile(path, np.uint8, stop - start, offset=start)
        frames = frames._replace(records=replace(frames.records, data=data))
        if len(data) < stop - start or (frames.records.crcs() != frames.crcs).any():
            raise changed(source.path)
    runs = format.parse(source, [frames], Reading())
    return scanner.scan_runs(source, runs, options, observe=observe), piece.progress
