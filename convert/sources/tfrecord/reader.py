"""TFRecord files of Examples and SequenceExamples, as a source."""

import os
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tarfold.convert.records.record import NO_FOLD, ROW, MemberLocations, Parsed, Run
from tarfold.convert.sources.inflate import Inflater
from tarfold.convert.sources.ledger import Reason
from tarfold.convert.sources.paths import extension
from tarfold.convert.sources.protocol import Framed, Frames, Reading, SourceFile, StrayError
from tarfold.convert.sources.tfrecord.framing import (
    FOOTER,
    HEADER,
    RecordReader,
    detect_compression,
    record_length,
    resembles_records,
)
from tarfold.convert.sources.tfrecord.messages import guess_kind
from tarfold.convert.sources.tfrecord.tfds import has_description, is_tfds_file
from tarfold.shards.format.index import RECORD_MEMBER, member_columns
from tarfold.shards.format.manifest import Loss
from tarfold.shards.format.shard import FileKind
from tarfold.shards.records.columns import Columns, columns_of, parse_again, parse_usual
from tarfold.shards.records.example import parse_record
from tarfold.shards.records.parts import find_parts
from tarfold.shards.records.record import BadValueError, Place, Record
from tarfold.shards.records.strings import Strings

#: A file that starts with this many records that are no Examples is refused, not skipped through.
_STRAYS_BEFORE_REFUSAL = 1000
#: In a file whose start is damaged, an intact record is looked for this far.
_SEARCHED_BYTES = 2**18


class TFRecords(Framed):
    """Reads TFRecord files, plain or compressed with GZIP or ZLIB."""

    name, header = "TFRecord", HEADER
    commands: tuple[str, ...] = ("convert", "index", "inspect", "read")
    kind: FileKind | None = "tfrecord"
    holds_examples, mixes_numbers = True, False

    def recognise(self, file: BinaryIO, path: str) -> str | None:
        compression, head, is_whole = _start(file, path)
        return compression if record_length(head) is not None or (is_whole and not head) else None

    def matches_name(self, path: str) -> bool:
        return extension(path).startswith(".tfrec")

    def begins_like(self, file: BinaryIO, path: str) -> str | None:
        compression, head, is_whole = _start(file, path, _SEARCHED_BYTES)
        is_broken_stream = compression == "gzip" and not is_whole
        return compression if is_broken_stream or resembles_records(head) else None

    def why_left_out(self, path: str) -> Reason | None:
        is_own = is_tfds_file(path) and has_description(os.path.dirname(path) or ".")
        return Reason("TFDS's description", "--tfds would follow it") if is_own else None

    def frames(self, source: SourceFile, reading: Reading) -> Iterator[Frames]:
        with source.open() as file:
            for frames in RecordReader(file, source.path, source.compression, reading):
                reading.done = file.tell()
                yield frames

    def parse(self, source: SourceFile, runs: Iterable[Frames], reading: Reading) -> Iterator[Run]:
        parser = _ExampleParser(source, reading)
        for frames in runs:
            if (columns := parse_usual(frames.records)) is not None:
                parser.has_example = True
                yield _run(source, frames, slice(None), columns)
            elif found := dict(parser.examples(frames)):
                yield _run(source, frames, list(found), columns_of(list(found.values())))
        # A whole file of another kind is a mistake in the command, not damage to pass over.
        if parser.refusal and not parser.has_example:
            raise parser.refusal

    def read(self, source: SourceFile, reading: Reading) -> Iterator[Parsed]:
        parser = _ExampleParser(source, reading)
        for frames in self.frames(source, reading):
            data = frames.records.views()
            for at, record in parser.examples(frames):
                yield Parsed(frames.place(source, at), record, bytes(data[at]), source.origin)

    def parse_again(self, records: Strings) -> Columns:
        return parse_again(records)

    def bytes_read(self, source: SourceFile, rows: NDArray[Any]) -> float:
        size = float(rows["size"].sum() + (HEADER + FOOTER) * len(rows))
        if source.compression == "none":
            return size
        with source.open() as file:
            inflater = Inflater(file, source.compression, source.path)
            while inflater.produced < min(size, 2**24) and inflater.read():
                pass
            return size * inflater.consumed / inflater.produced


class _ExampleParser:
    """Parses records one by one in Python, and refuses or skips those that are no Examples."""

    def __init__(self, source: SourceFile, reading: Reading) -> None:
        self._source, self._lost = source, reading.lost
        self.has_example = False
        self.refusal: StrayError | None = None

    def examples(self, frames: Frames) -> Iterator[tuple[int, Record]]:
        """Yield the position and the record of each Example."""
        for at, data in enumerate(frames.records.views()):
            try:
                record = parse_record(data)
            except BadValueError as error:
                raise error.at(frames.place(self._source, at)) from None
            if record is None:
                self._pass_over(frames.place(self._source, at), bytes(data))
            else:
                self.has_example = True
                yield at, record

    def _pass_over(self, place: Place, data: bytes) -> None:
        kind, lost = guess_kind(data), self._lost
        what = f"{place} is not an Example or a SequenceExample"
        fix = "leave this file out, or rewrite its records as Examples"
        if self.has_example:
            fix = "convert with --skip-corrupt to go on without it"
        self.refusal = self.refusal or StrayError(what, found=f"it seems to be {kind}", fix=fix)
        if lost is None or (not self.has_example and len(lost) >= _STRAYS_BEFORE_REFUSAL):
            raise self.refusal
        lost.append(Loss(*place, HEADER + len(data) + FOOTER, 1, f"not an Example, but {kind}"))


def _run(source: SourceFile, frames: Frames, chosen: Any, columns: Columns) -> Run:
    data, positions = frames.records[chosen], np.arange(len(frames.records))[chosen]
    rows = np.zeros(len(data), ROW)
    rows["origin"], rows["fold"] = source.origin, NO_FOLD
    rows["record"], rows["offset"] = frames.first + positions, frames.offsets[chosen]

    def locate() -> MemberLocations:
        ones, starts = np.ones(len(data), np.int64), rows["offset"] + HEADER
        crcs = frames.crcs[chosen]
        members = member_columns(ones, ones * RECORD_MEMBER, starts, data.sizes, crcs)
        return MemberLocations(pa.table(members), (), find_parts(data, columns))

    return Run(columns, data, rows, lambda at: frames.place(source, positions[at]), locate)


def _start(file: BinaryIO, path: str, size: int = 512) -> tuple[str, bytes, bool]:
    """Return a file's compression, its first unpacked bytes, and whether those had no fault."""
    compression = detect_compression(file.read(HEADER))
    file.seek(0)
    if compression == "none":
        return compression, file.read(size), True
    inflater, head = Inflater(file, compression, path), b""
    while len(head) < size and (piece := inflater.read()):
        head += piece
    return compression, head, inflater.fault is None
