"""Scanning one large TFRecord file on several cores.

Finding where records begin, and unpacking, can only be done from the front, but are quick. One
thread does that, and hands runs of records to the workers, which do the slow part. The result is
exactly that of `scan_file`.
"""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from tarfold.convert.example import BadValueError, parse_record
from tarfold.convert.kept import join_columns
from tarfold.convert.records import Parsed
from tarfold.convert.scan import Scan, ScanOptions, merge_stats, open_spill, sum_up
from tarfold.convert.sources import SourceFile
from tarfold.convert.stats import DECODED_PER_FILE, Place, located
from tarfold.convert.tfrecord import HEADER, RecordReader
from tarfold.shards.errors import DataError, os_errors
from tarfold.shards.manifest import Loss
from tarfold.shards.workers import Workers

_PIECE_BYTES = 2**24
_PIECE_RECORDS = 2**13

#: Per record: its number, its offset in the source, and where and how long its data is.
Frames = np.ndarray[Any, Any]


class _StrayError(Exception):
    """What a record that is no Example means depends on all the records before it."""


def scan_in_pieces(
    source: SourceFile,
    options: ScanOptions,
    spill: str | None,
    workers: Workers,
    advance: Callable[[int], None],
) -> Scan | None:
    """None if the file must be scanned in one go after all."""
    lost: list[Loss] = []
    path, done = spill or source.path, 0
    pending: list[tuple[Future[Scan], int]] = []
    pieces: list[Scan] = []

    def collect(keep: int) -> None:
        nonlocal done
        while len(pending) > keep:
            future, reached = pending.pop(0)
            pieces.append(future.result())
            advance(reached - done)
            done = reached

    with ThreadPoolExecutor(workers.count) as pool:
        try:
            cuts = _cut(source, spill, lost if options.skip_corrupt else None)
            while True:
                try:
                    frames, reached = next(cuts)
                except StopIteration:
                    break
                except DataError:
                    collect(0)  # an earlier record's error comes first
                    raise
                future = pool.submit(workers.call, _scan_piece, source, options, path, frames)
                pending.append((future, reached))
                collect(2 * workers.count)
            collect(0)
        except _StrayError:
            advance(-done)
            return None
    advance(source.size - done)
    stats = merge_stats(piece.stats for piece in pieces)
    for one in stats.values():
        del one.pixel_values[DECODED_PER_FILE:]
    return Scan(
        source=source,
        data_path=path,
        has_examples=True,
        rows=np.concatenate([piece.rows for piece in pieces]),
        kept={name: join_columns([piece.kept[name] for piece in pieces]) for name in options.keep},
        stats=stats,
        lost=tuple(replace(loss, source=source.name) for loss in lost),
    )


def _cut(
    source: SourceFile, spill: str | None, lost: list[Loss] | None
) -> Iterator[tuple[Frames, int]]:
    """Runs of records that can be read from the disk, and how far into the file each one ends."""
    with ExitStack() as stack:
        file = stack.enter_context(source.open())
        copy = stack.enter_context(open_spill(spill)) if spill else None
        frames: list[tuple[int, int, int, int]] = []
        spilled = cut_at = 0

        def piece() -> tuple[Frames, int]:
            if copy:
                with os_errors("write", spill):
                    copy.flush()
            return np.array(frames, np.int64).reshape(-1, 4), file.tell()

        for number, offset, data in RecordReader(file, source.path, source.compression, lost):
            frames.append((number, offset, spilled if copy else offset + HEADER, len(data)))
            spilled += len(data)
            if copy:
                with os_errors("write", spill):
                    copy.write(data)
            if len(frames) == _PIECE_RECORDS or offset - cut_at >= _PIECE_BYTES:
                yield piece()
                frames, cut_at = [], offset
        yield piece()


def _scan_piece(source: SourceFile, options: ScanOptions, path: str, frames: Frames) -> Scan:
    def records(descriptor: int) -> Iterator[Parsed]:
        for number, offset, start, size in frames.tolist():
            place, data = Place(source.path, number, offset), os.pread(descriptor, size, start)
            try:
                record = parse_record(data)
            except BadValueError as error:
                raise located(error, place) from None
            if record is None:
                raise _StrayError
            yield Parsed(place, record, data, source.origin)

    with os_errors("read", path), open(path, "rb", buffering=0) as file:
        scan = sum_up(source, records(file.fileno()), options, None, lambda count: None)
    scan.rows["data"] = frames[:, 2]
    return scan
