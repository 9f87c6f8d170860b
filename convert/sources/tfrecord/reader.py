"""TFRecord files of Examples and SequenceExamples, as a source."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, BinaryIO

import pyarrow as pa
from numpy.typing import NDArray

from tarfold.convert.records.record import BadValueError, Parsed, Place, Record
from tarfold.convert.sources.protocol import TOLD_EVERY, Frame, Framed, Reading, Split, StrayError
from tarfold.convert.sources.tfrecord.example import SequenceExample, parse_record, record_of
from tarfold.convert.sources.tfrecord.foreign import guess_kind
from tarfold.convert.sources.tfrecord.framing import (
    FOOTER,
    HEADER,
    RecordReader,
    detect_compression,
    record_length,
)
from tarfold.convert.sources.tfrecord.inflate import Inflater
from tarfold.shards.errors import DataError
from tarfold.shards.format.manifest import Loss

#: A file that starts with this many records of another kind is one.
_STRAYS_BEFORE_REFUSAL = 1000
_LARGEST_BLOCK = 2**26
_OTHER_FORMATS = {
    b"PK\x03\x04": "a ZIP archive: unpack it first",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard: decompress it first",
    b"BZh": "compressed with bzip2: decompress it first",
    b"\xfd7zXZ": "compressed with xz: decompress it first",
    b"\xff\x06\0\0sNaPpY": "compressed with Snappy: decompress it first",
    b"\x04\x22\x4d\x18": "compressed with LZ4: decompress it first",
    b"PAR1": "a Parquet table",
    b"\x93NUMPY": "a NumPy array",
    b"\x89HDF": "an HDF5 file",
    b"version https://git-lfs": "a Git LFS pointer: run `git lfs pull` first",
    b"<!DOCTYPE html": "a web page, perhaps from a download that failed",
}


class TFRecords(Framed):
    """Reads TFRecord files, plain or compressed with GZIP or ZLIB."""

    name, command, header = "TFRecord", "convert", HEADER

    def recognise(self, file: BinaryIO, path: str) -> str | None:
        compression, head, is_whole = _start(file, path)
        return compression if record_length(head) is not None or (is_whole and not head) else None

    def judge_stranger(self, file: BinaryIO, path: str, keep_damaged: bool) -> str | None:
        compression, head, _ = _start(file, path)
        guess = next((text for magic, text in _OTHER_FORMATS.items() if head.startswith(magic)), "")
        if _is_snappy(file):
            guess = "TFRecords compressed with Snappy: write them again, plain or with GZIP"
        if head[257:262] == b"ustar":
            guess = "a tar archive: unpack it, or if it is a WebDataset shard use `tarfold reshard`"
        what, fix = (
            f"{path} is not a TFRecord file",
            "name the TFRecord files alone, as in 'data/*.tfrec'",
        )
        if guess:
            raise DataError(what, found=guess, fix=fix)
        if keep_damaged:
            return compression
        raise DataError(
            f"{what}, or record 0 at byte 0 is damaged or truncated",
            fix=f"{fix}, or convert with --skip-corrupt to keep what is intact",
        )

    def frames(self, split: Split, reading: Reading) -> Iterator[Frame]:
        with split.open() as file:
            for frame in RecordReader(file, split.path, split.compression, reading.lost):
                if frame[0] % TOLD_EVERY == 0:
                    reading.done = file.tell()
                yield frame

    def parse(self, split: Split, frames: Iterable[Frame], reading: Reading) -> Iterator[Parsed]:
        refusal, has_example, lost = None, False, reading.lost
        for number, offset, data in frames:
            place = Place(split.path, number, offset)
            try:
                record = parse_record(data)
            except BadValueError as error:
                raise error.at(place) from None
            if record is not None:
                has_example = True
                yield Parsed(place, record, data, split.origin)
                continue
            kind = guess_kind(data)
            refusal = refusal or StrayError(
                f"{place} is not an Example or a SequenceExample",
                found=f"it seems to be {kind}",
                fix="convert with --skip-corrupt to go on without it"
                if has_example
                else "leave this file out, or rewrite its records as Examples",
            )
            if lost is None or (not has_example and len(lost) >= _STRAYS_BEFORE_REFUSAL):
                raise refusal
            size = HEADER + len(data) + FOOTER
            lost.append(Loss(split.path, number, offset, size, 1, f"not an Example, but {kind}"))
        # A whole file of another kind is a mistake in the command, not damage to pass over.
        if refusal and not has_example:
            raise refusal

    def parse_again(self, data: bytes) -> Record:
        return record_of(SequenceExample.FromString(data))

    def bytes_read(self, split: Split, sizes: NDArray[Any]) -> float:
        size = float(sizes.sum() + (HEADER + FOOTER) * len(sizes))
        if split.compression == "none":
            return size
        with split.open() as file:
            inflater = Inflater(file, split.compression, split.path)
            while inflater.produced < min(size, 2**24) and inflater.read():
                pass
            return size * inflater.consumed / inflater.produced


def _start(file: BinaryIO, path: str) -> tuple[str, bytes, bool]:
    """Return a file's compression, its first unpacked bytes, and whether those had no fault."""
    compression = detect_compression(file.read(HEADER))
    file.seek(0)
    if compression == "none":
        return compression, file.read(512), True
    inflater, head = Inflater(file, compression, path), b""
    while len(head) < 512 and (piece := inflater.read()):
        head += piece
    return compression, head, inflater.fault is None


def _is_snappy(file: BinaryIO) -> bool:
    """Say whether a Snappy block of TFRecords follows one length, or two as Hadoop writes them."""
    for start in (0, 4):
        file.seek(start)
        block = file.read(min(int.from_bytes(file.read(4)), _LARGEST_BLOCK))
        size = 0
        for count, byte in enumerate(block[:4]):
            size |= (byte & 127) << 7 * count
            if byte < 128:
                break
        with suppress(OSError, pa.ArrowException):
            if record_length(pa.decompress(block, size, "snappy", asbytes=True)) is not None:
                return True
    return False
