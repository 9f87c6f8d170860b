"""ArrayRecord files as a source, as TFDS and Grain write them, through `array-record`."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

from tarfold.convert.records.record import MAX_RECORD, Parsed, dump
from tarfold.convert.sources.description import Description
from tarfold.convert.sources.kinds import RIEGELI
from tarfold.convert.sources.ledger import Reason
from tarfold.convert.sources.paths import extension
from tarfold.convert.sources.protocol import Format, Reading, SourceFile
from tarfold.convert.sources.tfrecord.messages import guess_kind
from tarfold.convert.sources.tfrecord.reader import TFRecords
from tarfold.shards.errors import DataError, needs_extra, os_errors
from tarfold.shards.format.manifest import Loss
from tarfold.shards.records.example import parse_record
from tarfold.shards.records.record import NO_OFFSET, BadValueError, Place, Record, Value
from tarfold.shards.storage.places import is_remote

#: The feature with a record's bytes, in a file that holds no Examples.
DATA = "data"
#: The library's threads make reading in order no faster.
_OPTIONS = "readahead_buffer_size:0,max_parallelism:0"


class ArrayRecords(Format):
    """Reads Examples, or else each record as one feature. A file's first record decides which."""

    name, is_last_resort, holds_examples, mixes_numbers = "ArrayRecord", True, True, False
    commands = ("convert", "inspect")

    def recognise(self, file: BinaryIO, path: str) -> str | None:
        return "none" if re.match(RIEGELI, file.read(8)) else None

    def matches_name(self, path: str) -> bool:
        return extension(path).startswith((".array_record", ".arrayrecord"))

    def why_left_out(self, path: str) -> Reason | None:
        return TFRecords().why_left_out(path)

    def describe(self, source: SourceFile) -> Description:
        _reader_class()  # so that a missing extra is told before any worker starts
        return Description()

    def read(self, source: SourceFile, reading: Reading) -> Iterator[Parsed]:
        has_examples = False
        for number, data in enumerate(_records(source, reading)):
            place, record = Place(source.path, number, NO_OFFSET), None
            if len(data) > MAX_RECORD:
                raise DataError(f"{place} is past the limit of {MAX_RECORD:,} bytes")
            if has_examples or not number:
                record = _example(place, data)
                has_examples = has_examples or bool(record)
            if not has_examples:
                record = {(DATA, False): Value("bytes", [data])}
            if record is not None:
                yield Parsed(place, record, dump(record), source.origin)
            elif reading.lost is None:
                raise DataError(
                    f"{place} is not an Example, as the first is",
                    found=f"it seems to be {guess_kind(data)}",
                    fix="convert with --skip-corrupt to go on without it",
                )
            else:
                reason = f"not an Example, but {guess_kind(data)}"
                reading.lost.append(Loss(source.path, number, 0, len(data), 1, reason))


def _example(place: Place, data: bytes) -> Record | None:
    try:
        return parse_record(data)
    except BadValueError as error:
        raise error.at(place) from None


def _reader_class() -> Any:
    with needs_extra("arrayrecord"):
        from array_record.python.array_record_module import ArrayRecordReader
    return ArrayRecordReader


def _records(source: SourceFile, reading: Reading) -> Iterator[bytes]:
    """Yield each record's bytes. The library checks their hashes."""
    number = 0
    with _on_disk(source) as path:
        reader = _reader_class()(path, _OPTIONS)
        try:
            if not reader.ok():
                reader.close()  # which raises the reason
            total = reader.num_records()
            for number in range(total):
                reading.done = source.size * number // total
                yield reader.read()
        except RuntimeError as error:
            where = f"record {number}, or is a Riegeli file and no ArrayRecord"
            reading.lose_the_rest(Place(source.path, number, 0), where, error)
        finally:
            with suppress(RuntimeError):
                reader.close()


@contextmanager
def _on_disk(source: SourceFile) -> Iterator[str]:
    """Give the file's path, or that of a local copy, since the library takes no stream."""
    if not is_remote(source.path):
        yield source.path
        return
    with tempfile.NamedTemporaryFile(prefix="tarfold-") as copy:
        with source.open() as file:
            while piece := file.read(2**22):
                with os_errors("write", copy.name):
                    copy.write(piece)
                    copy.flush()
        yield copy.name
