"""TFRecord framing: length, checksum of the length, data, checksum of the data."""

import re
import struct
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from tarfold import core
from tarfold.convert.records.record import MAX_RECORD
from tarfold.convert.sources.protocol import Frames, Reading
from tarfold.convert.sources.tfrecord.inflate import Inflater, compression_of
from tarfold.core.checksum import crc32c
from tarfold.shards.arrays import Ints
from tarfold.shards.errors import DataError
from tarfold.shards.format.manifest import Loss
from tarfold.shards.records.strings import Strings

#: In a compressed file. Only one tiny record, repeated without end, packs tighter.
MAX_RECORDS_PER_BYTE = 4
HEADER = 12
FOOTER = 4

_HEADER = struct.Struct("<QI")
_FOOTER = struct.Struct("<I")
_READ = 2**22
_TOO_LARGE = "the record claims"
_DENSITY_CHECKED_FROM = 250_000
# A length of at most MAX_RECORD ends in four zeros, and its checksum is as good as never zero.
_LIKELY_HEADER = re.compile(rb"(?=...[\x00-\x40]\0{4}(?!\0{4})....)", re.DOTALL)


def masked_crc(data: bytes) -> int:
    """Compute the checksum that TFRecord files store."""
    return _masked(crc32c(data))


def _masked(crc: int) -> int:
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def frame(data: bytes) -> bytes:
    """Wrap one record's data as it stands in a file."""
    length = len(data).to_bytes(8, "little")
    return length + _FOOTER.pack(masked_crc(length)) + data + _FOOTER.pack(masked_crc(data))


def record_length(data: bytes, at: int = 0) -> int | None:
    """Return the length that a header at `at` gives, if an intact one is there."""
    if len(data) - at < HEADER:
        return None
    length, crc = _HEADER.unpack_from(data, at)
    return length if crc == masked_crc(data[at : at + 8]) else None


def detect_compression(head: bytes) -> str:
    """Tell a TFRecord file's compression from its first bytes."""
    # The checksum goes first: a plain file's first length may spell another format's magic.
    return "none" if record_length(head) is not None else compression_of(head)


def find_frames(data: bytes, at: int, most: int) -> Ints:
    """List (start, size, CRC) for the data of the intact records from `at` on."""
    frames = np.empty((most, 3), np.int64)
    if core.is_native:
        return frames[: core.native.find_frames(data, at, frames)]
    for count in range(most):
        start, size = at + HEADER, record_length(data, at)
        if size is None or (at := start + size + FOOTER) > len(data):
            return frames[:count]
        frames[count] = start, size, (crc := crc32c(data[start : start + size]))
        if _FOOTER.unpack_from(data, at - FOOTER)[0] != _masked(crc):
            return frames[:count]
    return frames


class RecordReader:
    """Yields the intact records of one file, in runs.

    Damage is an error, unless there is a list `lost` to add it to: then reading goes on at the next
    intact header. Offsets in a compressed file count decompressed bytes.
    """

    def __init__(self, file: BinaryIO, name: str, compression: str, reading: Reading) -> None:
        self._name = name
        self._reading, self._lost = reading, reading.lost
        self._file = file
        self._inflater = None
        if compression != "none":
            self._inflater = Inflater(file, compression, name, reading.restarts)
        self._size = file.seek(0, 2) if self._inflater is None else None
        file.seek(0)
        self._buffer = b""
        self._at = 0
        self._dropped = 0

    def __iter__(self) -> Iterator[Frames]:
        number = 0
        while self._have(1):
            inflater = self._inflater if number > _DENSITY_CHECKED_FROM else None
            if inflater and number > MAX_RECORDS_PER_BYTE * inflater.consumed:
                raise inflater.bomb(
                    f"over {_DENSITY_CHECKED_FROM:,} records, and {MAX_RECORDS_PER_BYTE} per byte"
                )
            offset = self._dropped + self._at
            length, reason = self._check_length(offset)
            if not reason:
                if len(found := find_frames(self._buffer, self._at, self._reading.run_records)):
                    starts, sizes, crcs = found.T.copy()
                    self._at = int(starts[-1] + sizes[-1]) + FOOTER
                    records = Strings(np.frombuffer(self._buffer, np.uint8), starts, sizes)
                    yield Frames(records, number, starts + (self._dropped - HEADER), crcs)
                    number += len(records)
                    continue
                reason = "the record's checksum does not match its data"
            if not self._skip(number, offset, length, reason):
                return
            number += 1
        if self._inflater and self._inflater.fault:
            end = self._dropped + self._at
            lost = self._losses(number, end, self._inflater.fault)
            lost.append(Loss(self._name, number, end, None, None, self._inflater.fault))

    def _losses(self, number: int, offset: int, reason: str) -> list[Loss]:
        """Return the list to add a loss to. Without one, reading stops here."""
        if self._lost is not None:
            return self._lost
        if self._inflater and self._inflater.fault and "truncated" in reason:
            reason = self._inflater.fault
        after = " after decompression" if self._inflater else ""
        what, fix = ("is damaged", "copy the file again")
        if reason.startswith(_TOO_LARGE):  # by a length whose checksum is right
            what, fix = ("is too large", "write it as several records")
        raise DataError(
            f"{self._name}: record {number} at byte {offset}{after} {what}: {reason}",
            fix=f"{fix}, or convert with --skip-corrupt to go on without it",
        )

    def _check_length(self, offset: int) -> tuple[int, str]:
        """Buffer the next record, and return its length or else what is wrong."""
        if not self._have(HEADER):
            return 0, "the file is truncated inside a record's header"
        length = record_length(self._buffer, self._at)
        if length is None:
            return 0, "the checksum of the record's length does not match"
        if length > MAX_RECORD:
            return 0, f"{_TOO_LARGE} {length:,} bytes, past the limit of {MAX_RECORD:,}"
        whole = HEADER + length + FOOTER
        if (self._size is not None and offset + whole > self._size) or not self._have(whole):
            return 0, f"the file is truncated inside a record of {length:,} bytes"
        return length, ""

    def _skip(self, number: int, offset: int, length: int, reason: str) -> bool:
        """Report the damage at `offset` and move past it. False if nothing is left."""
        lost = self._losses(number, offset, reason)
        whole = HEADER + length + FOOTER
        if length and (
            not self._have(whole + 1)
            or (self._have(whole + HEADER) and self._is_header(self._at + whole))
        ):
            self._at += whole
            lost.append(Loss(self._name, number, offset, whole, 1, reason))
            return True
        found = self._find_header()
        size: int | None = self._dropped + self._at - offset
        if not found and self._inflater and self._inflater.fault:
            size = None
            reason = self._inflater.fault
        lost.append(Loss(self._name, number, offset, size, None, reason))
        return found

    def _is_header(self, at: int) -> bool:
        return record_length(self._buffer, at) is not None

    def _find_header(self) -> bool:
        self._at += 1
        while self._have(HEADER):
            # A stretch of zeros holds no header, and is far quicker to count than to search.
            if self._buffer.count(0, self._at) < len(self._buffer) - self._at:
                for match in _LIKELY_HEADER.finditer(self._buffer, self._at):
                    if self._is_header(match.start()):
                        self._at = match.start()
                        return True
            self._at = len(self._buffer) - HEADER + 1
        self._at = len(self._buffer)
        return False

    def _have(self, count: int) -> bool:
        """Buffer `count` bytes from the current place, or all that are left."""
        have = len(self._buffer) - self._at
        if have >= count:
            return True
        pieces = [self._buffer[self._at :]]
        while have < count and (piece := self._read(count - have)):
            pieces.append(piece)
            have += len(piece)
        self._dropped += self._at
        self._buffer, self._at = b"".join(pieces), 0
        return have >= count

    def _read(self, wanted: int) -> bytes:
        if self._inflater:
            return self._inflater.read()
        return self._file.read(wanted + (_READ if self._reading.wanted is None else _READ // 32))
