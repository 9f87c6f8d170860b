"""Scanning a split on as many cores as it is worth.

Finding where records begin, and unpacking, can only be done from the front, but are quick. So one
thread cuts a large split into pieces, and processes parse those. The result is that of `scan_file`.
"""

import io
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import accumulate
from operator import itemgetter
from typing import BinaryIO, NamedTuple

from tarfold.convert.scan.cores import Cores
from tarfold.convert.scan.scanner import Scan, join_pieces, scan_file, start_spill, sum_up
from tarfold.convert.schema.infer import ScanOptions
from tarfold.convert.sources.protocol import Frame, Framed, Reading, Split, StrayError
from tarfold.shards.arrays import in_runs
from tarfold.shards.storage.places import open_file

_PIECE_BYTES = 2**24
_PIECE_RECORDS = 2**13


class _Piece(NamedTuple):
    """A run of a split's records, for one process."""

    #: Each record's number and offset, and where its data starts in `data` and how long it is.
    frames: list[tuple[int, int, int, int]]
    #: The path of a file that holds the records, or if there is none their bytes.
    data: str | bytes
    #: How many more of the split's bytes have been read.
    progress: int


def scan_split(split: Split, options: ScanOptions, spill: str | None, cores: Cores) -> Scan:
    """Scan a whole split, and copy its records' bytes to `spill` if there is one."""
    if isinstance(split.format, Framed) and cores.can_share(split):
        reading, scans, reported = options.start_reading(), [], 0
        pieces = _cut(split, split.format, reading, spill)
        with suppress(StrayError):  # which takes one pass over the whole split after all
            for scan, progress in cores.map(partial(_scan, split, split.format, options), pieces):
                scans.append(scan)
                cores.advance(progress)
                reported += progress
            cores.advance(split.size - reported)
            return join_pieces(scans, is_spilled=bool(spill)).finished(reading, spill)
        cores.advance(-reported)
    return cores.call(scan_file, split, options, spill=spill)


def _cut(split: Split, format: Framed, reading: Reading, spill: str | None) -> Iterator[_Piece]:
    copy, spilled, reported = start_spill(spill), 0, 0
    for run in in_runs(format.frames(split, reading), itemgetter(2), _PIECE_RECORDS, _PIECE_BYTES):
        numbers, offsets, records = zip(*run, strict=True)
        sizes = list(map(len, records))
        data: str | bytes
        if spill:
            copy(records)
            data, starts = spill, list(accumulate(sizes, initial=spilled))
            spilled = starts[-1]
        elif split.needs_spill:
            data, starts = b"".join(records), list(accumulate(sizes, initial=0))
        else:
            data, starts = split.path, [offset + format.header for offset in offsets]
        frames = list(zip(numbers, offsets, starts, sizes, strict=False))
        yield _Piece(frames, data, reading.done - reported)
        reported = reading.done
    yield _Piece([], b"", 0)  # so that a file with no records has a scan too


def _scan(split: Split, format: Framed, options: ScanOptions, piece: _Piece) -> tuple[Scan, int]:
    def frames(file: BinaryIO) -> Iterator[Frame]:
        for number, offset, start, size in piece.frames:
            file.seek(start)
            yield number, offset, file.read(size)

    with open_file(piece.data) if isinstance(piece.data, str) else io.BytesIO(piece.data) as file:
        return sum_up(split, format.parse(split, frames(file), Reading()), options), piece.progress
