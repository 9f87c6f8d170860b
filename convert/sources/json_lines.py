"""JSON Lines files as a source, plain or compressed, in which each line is a sample."""

import io
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import count, islice
from typing import Any, BinaryIO

from numpy.typing import NDArray

from tarfold.convert.records.python import DictReader
from tarfold.convert.records.record import MAX_RECORD, Parsed, dump
from tarfold.convert.sources.inflate import MAX_RATIO, RATIO_APPLIES_FROM
from tarfold.convert.sources.ledger import Reason
from tarfold.convert.sources.protocol import Format, Reading, SourceFile, packed_size
from tarfold.shards.errors import DataError
from tarfold.shards.format.manifest import Loss
from tarfold.shards.records.example import MAX_PIECES
from tarfold.shards.records.record import BadValueError, Place, Record
from tarfold.shards.tables.compression import STREAM_ERRORS, UNPACKERS, compression_of
from tarfold.shards.tables.json_lines import BadLineError, json_extension, parse_line

#: In characters. Two of them, as in "0,", can become eight bytes of a record.
MAX_LINE = MAX_RECORD // 4
#: The start of a .json file, in which its second line must begin.
_HEAD = 2**22
#: Lines between two updates of `Reading.done`, since asking a file costs a system call.
_PROGRESS_EVERY = 16
_BOM = "\ufeff"
# Old programs end a file with Ctrl-Z, and files joined by `cat` have a BOM in the middle.
_PADDING = f" \t\r\n\x1a{_BOM}"
_METADATA = re.compile(r"(?i)metadata\..*")


class JsonLines(Format):
    """Reads a JSON object from each line, as `convert` reads the dicts of an iterable."""

    name, fallback_name, is_last_resort = "JSON Lines", "JSON Lines", True
    commands = ("convert", "inspect")

    def matches_name(self, path: str) -> bool:
        return json_extension(path) == "jsonl"

    def recognise(self, file: BinaryIO, path: str) -> str | None:
        if not json_extension(path):
            return None
        compression = compression_of(file.read(8))
        file.seek(0)
        return compression if self.matches_name(path) or _has_lines(file, compression) else None

    def why_stray(self, path: str) -> Reason | None:
        is_table = _METADATA.fullmatch(os.path.basename(path))
        return Reason("metadata", "--table would join it") if is_table else None

    def read(self, source: SourceFile, reading: Reading) -> Iterator[Parsed]:
        reader = DictReader(skips=reading.skips, roles=reading.roles, marks=reading.marks)
        for place, size, line in _lines(source, reading):
            try:
                record = _record(line, reader)
            except BadLineError as error:
                if reading.lost is None:
                    fix = "one JSON object on each line, or --skip-corrupt to go on without it"
                    raise DataError(f"{_line_at(place)} {error}", fix=fix) from None
                reading.lost.append(Loss(*place, size, 1, f"line {place.record + 1} {error}"))
            except BadValueError as error:
                fix = "--feature NAME=skip leaves a feature out; or write its values as strings"
                raise DataError(f"{_line_at(place)}: {error}", fix=fix) from None
            else:
                yield Parsed(place, record, dump(record), source.origin)

    def bytes_read(self, source: SourceFile, rows: NDArray[Any]) -> float:
        if len(rows) < 2:
            return super().bytes_read(source, rows)
        return packed_size(source, int(rows["offset"][-1]) * len(rows) / (len(rows) - 1))


def _line_at(place: Place) -> str:
    return f"line {place.record + 1} of {place.file}"


def _text(file: BinaryIO, compression: str) -> io.TextIOWrapper:
    """Open a file as UTF-8, -16 or -32, in a way that keeps its BOM and all its other bytes."""
    stream = io.BufferedReader(UNPACKERS[compression](file))
    head = stream.peek(4)[:4]
    encoding = json.detect_encoding(head).removesuffix("-sig")
    if encoding in ("utf-16", "utf-32"):
        encoding += "-le" if head.startswith(b"\xff") else "-be"
    # Damage can begin with zeros too.
    encoding = encoding if any(head) else "utf-8"
    return io.TextIOWrapper(stream, encoding, "surrogateescape", newline="")


def _has_lines(file: BinaryIO, compression: str) -> bool:
    """Say whether a file's first two lines both begin an object, as those of no document do."""
    with suppress(UnicodeError, *STREAM_ERRORS):
        text = _text(io.BytesIO(file.read(_HEAD)), compression)  # which closes what it is given
        lines = (line.lstrip(_PADDING) for line in iter(lambda: text.readline(_HEAD), ""))
        return [line[0] for line in islice(filter(None, islice(lines, 16)), 2)] == ["{", "{"]
    return False


def _lines(source: SourceFile, reading: Reading) -> Iterator[tuple[Place, int, str]]:
    """Yield the place, the size in bytes and the text of each line that is not blank.

    A record's number counts blank lines too, so that it leads to the line.
    """
    number = offset = 0
    with source.open() as file:
        try:
            text = _text(file, source.compression)
            for number in count():
                line = piece = text.readline(MAX_LINE + 1)
                if not line:
                    return
                size = len(line.encode(text.encoding, "surrogateescape"))
                # The rest of a line that is too long is never in memory at once.
                while (
                    len(line) > MAX_LINE and reading.lost is not None and piece[-1:] not in "\r\n"
                ):
                    piece = text.readline(_HEAD)
                    size += len(piece.encode(text.encoding, "surrogateescape"))
                    _refuse_bomb(source, offset + size)
                if number % _PROGRESS_EVERY == 0:
                    reading.done = file.tell()
                if len(line) > MAX_LINE or line.strip(_PADDING):
                    yield Place(source.path, number, offset), size, line
                offset += size
                _refuse_bomb(source, offset)
        except (UnicodeError, *STREAM_ERRORS) as error:
            reading.lose_the_rest(Place(source.path, number, offset), f"line {number + 1}", error)


def _refuse_bomb(source: SourceFile, unpacked: int) -> None:
    if unpacked > RATIO_APPLIES_FROM and unpacked > MAX_RATIO * source.size:
        raise DataError(
            f"{source.path} looks like a decompression bomb: its {source.size:,} bytes expand "
            f"past the limit of {MAX_RATIO} to 1",
            fix="if the file is real, decompress it first",
        )


def _record(line: str, reader: DictReader) -> Record:
    if len(line) > MAX_LINE:
        raise BadLineError(f"is past the limit of {MAX_LINE:,} characters")
    if len(line) > MAX_PIECES and _pieces(line) > MAX_PIECES:
        raise BadLineError(f"has strings, lists and objects past the limit of {MAX_PIECES:,}")
    try:
        line.encode()
    except UnicodeEncodeError as error:
        raise BadLineError(f"is not UTF-8 at character {error.start + 1}") from None
    try:
        return reader.record(parse_line(line.strip(_PADDING)))
    except UnicodeEncodeError as error:
        half = ascii(error.object[error.start])
        raise BadLineError(f"has {half}, which is half of a character") from None
    except RecursionError:
        raise BadLineError("is nested too deeply") from None


def _pieces(line: str) -> int:
    """Estimate how many strings, lists and dicts parsing would make."""
    return (line.count('"') - line.count('\\"')) // 2 + line.count("[") + line.count("{")
