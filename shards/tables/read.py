"""Opening a CSV, TSV, JSON Lines or Parquet table, however it was saved, within size limits."""

import codecs
import io
import json
import re
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from tarfold.shards.errors import DataError, some
from tarfold.shards.format import MAX_FEATURES
from tarfold.shards.machine import available_memory
from tarfold.shards.sizes import size_text
from tarfold.shards.spreadsheet import FOLDS_HEADER
from tarfold.shards.storage.places import open_file, without_query
from tarfold.shards.tables.compression import STREAM_ERRORS, UNPACKERS, compression_of
from tarfold.shards.tables.delimited import (
    LINES_BEFORE_HEADER,
    SEPARATORS,
    find_header,
    split_rows,
    widest_start,
)
from tarfold.shards.tables.json_lines import BadLineError, json_extension, parse_line
from tarfold.shards.tables.objects import object_columns

#: The least memory that a line and a cell take as Python objects.
_LINE_BYTES, _CELL_BYTES = 200, 16
#: The memory that a byte of JSON usually takes as Python objects.
_JSON_BYTES = 8
_JSON = re.compile(r'[\s\[]*\{\s*"[^"]*"\s*:')
MAX_TABLE_BYTES = 2**30
_PIECE = 2**24
#: Folders, and what macOS adds.
_ZIP_LITTER = re.compile(r"/$|^__MACOSX|(^|/)\.DS_Store$")
_ZIP, _OLD_WORKBOOK = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


@dataclass(frozen=True)
class Table:
    """A user's table, with its id column set apart."""

    path: str
    id_column: str
    ids: pa.Array
    #: A CSV file's columns are its cells, with null for a blank. In other files they have types.
    columns: dict[str, pa.Array]
    #: How many of the columns stand before the id's.
    id_position: int
    warnings: list[str]
    #: For a CSV file its separator, and for any text file the line on which each row ends.
    separator: str = ""
    lines: Sequence[int] = ()

    def where(self, row: int) -> str:
        """Name a row for a message: by its line, or in Parquet by its number."""
        if self.lines:
            return f"line {self.lines[row]} of {self.path}"
        return f"row {row} of {self.path}"


def read_table(
    path: str, id_names: Sequence[str], encoding: str | None = None, first_is_id: bool = False
) -> Table:
    """Read a table whose id column has one of `id_names`, the best first.

    With `first_is_id`, a table that has none of them has its ids in its first column.
    """
    with open_file(path) as file:
        data = file.read()
    path = without_query(path)  # which from here on is only for messages
    data = _unpacked(path, data)
    if data.startswith(b"PAR1"):
        return _read_parquet(path, data, id_names, first_is_id)
    breaks, marks = max(map(data.count, b"\r\n")), max(map(data.count, SEPARATORS.encode()))
    _require_memory(path, 2 * len(data) + _LINE_BYTES * breaks + _CELL_BYTES * marks)

    warnings: list[str] = []
    lines = io.StringIO(decoded(path, data, encoding, warnings), newline="").readlines()
    if json_extension(path) == "jsonl" or _JSON.match("".join(lines[:LINES_BEFORE_HEADER])):
        _require_memory(path, _JSON_BYTES * len(data))
        table = _read_json_lines(path, lines, id_names, first_is_id)
    else:
        table = _read_csv(path, lines, id_names, first_is_id)
    return replace(table, warnings=warnings + table.warnings)


def loose(name: str) -> str:
    """Spell a column's name without regard to letter case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]+", "", name.casefold())


def find_column(names: Sequence[str], wanted: str) -> str | None:
    """Find the column called `wanted`, or else the only one called nearly so."""
    for alike in (str, str.casefold, loose):
        if len(found := [name for name in names if name and alike(name) == alike(wanted)]) == 1:
            return found[0]
    return None


def _table(path: str, header: list[str], columns: list[pa.Array], id_names: Sequence[str]) -> Table:
    """Name the columns, and set the id's apart."""
    named, warnings = {}, []
    for number, (name, column) in enumerate(zip(header, columns, strict=True), 1):
        if name in named:
            raise DataError(f"{path} has two columns named {name!r}", fix="rename one")
        if name:
            named[name] = column
        elif column.null_count < len(column):
            warnings.append(f"column {number} of {path} has no name, and is left out")
    id_column = _id_column(list(named), id_names)
    if id_column is None:
        raise _no_id_column(path, list(named), id_names)
    position = list(named).index(id_column)
    return Table(path, id_column, named.pop(id_column), named, position, warnings)


def _id_column(names: Sequence[str], id_names: Sequence[str]) -> str | None:
    # In what `tarfold folds` wrote, "index" is no id even if the records' id has that name.
    if tuple(names[:3]) == FOLDS_HEADER:
        return "id"
    return next(filter(None, (find_column(names, wanted) for wanted in id_names)), None)


def _no_id_column(path: str, names: Sequence[str], id_names: Sequence[str]) -> DataError:
    return DataError(
        f"{path} has no column named {' or '.join(map(repr, id_names))}",
        found=some([repr(name[:40]) for name in names], 12) or "no header",
        fix="--table-id with the name of its id column",
    )


def _require_few_columns(path: str, count: int) -> None:
    if count > MAX_FEATURES:
        raise DataError(
            f"{path} has {count:,} columns, past the limit of {MAX_FEATURES:,} features",
            fix="fewer columns; many numbers can be one list column of a Parquet table",
        )


def _read_parquet(path: str, data: bytes, id_names: Sequence[str], first_is_id: bool) -> Table:
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        _require_few_columns(path, len(file.schema_arrow))
        _require_memory(path, 8 * file.metadata.num_rows * len(file.schema_arrow))
        table = file.read()
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"{path} is damaged: {error}", fix="save it again") from None
    # pandas keeps a frame's unnamed index under this name.
    table = table.drop_columns([n for n in table.column_names if n.startswith("__index_level_")])
    columns = [column.combine_chunks() for column in table.columns]
    id_names = [*id_names, *table.column_names[:first_is_id]]
    return _table(path, table.column_names, columns, id_names)


def _read_csv(path: str, lines: list[str], id_names: Sequence[str], first_is_id: bool) -> Table:
    if first_is_id:
        id_names = [*id_names, *widest_start(lines)[:1]]
    found = find_header(lines, lambda names: bool(_id_column(names, id_names)))
    if found is None:
        raise _no_id_column(path, widest_start(lines), id_names)
    skipped, separator = found
    (_, header), *rows = split_rows(path, lines, skipped, separator)
    _require_few_columns(path, len(header))
    rows = [(line, cells) for line, cells in rows if cells != header]
    width = max(number for number, name in enumerate(header, 1) if name)
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise DataError(
                f"line {line} of {path} has {len(cells)} cells, but the header has {width}",
                fix=f"put quotes around cells that contain {separator!r}",
            )
    warnings = []
    if short := [str(line) for line, cells in rows if len(cells) < width]:
        warnings.append(f"{path} has fewer cells than its header on line {some(short)}")
    by_column = (
        [(cells[n] or None) if n < len(cells) else None for _, cells in rows]
        for n in range(len(header))
    )
    columns = [pa.array(cells, pa.large_string()) for cells in by_column]
    table, numbers = _table(path, header, columns, id_names), [line for line, _ in rows]
    return replace(table, warnings=warnings + table.warnings, separator=separator, lines=numbers)


def _read_json_lines(
    path: str, lines: list[str], id_names: Sequence[str], first_is_id: bool
) -> Table:
    rows, warnings = {}, list[str]()
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                rows[number] = parse_line(line)
        except BadLineError as error:
            fix = "one JSON object on each line, as to_json(orient='records', lines=True) writes"
            raise DataError(f"line {number} of {path} {error}", fix=fix) from None
    _require_few_columns(path, len(set().union(*rows.values())))
    names, columns = [], []
    try:
        for name, column in object_columns(path, list(rows.values()), warnings):
            names.append(name)
            columns.append(column)
            _require_few_columns(path, len(names))
    except (UnicodeEncodeError, RecursionError) as error:
        raise DataError(f"cannot read {path}: {error}", fix="save it again") from None
    table = _table(path, names, columns, [*id_names, *names[:first_is_id]])
    return replace(table, warnings=warnings + table.warnings, lines=list(rows))


def _unpacked(path: str, data: bytes) -> bytes:
    """Unpack a table that is compressed, or alone in a ZIP."""
    try:
        if (compression := compression_of(data[:8])) != "none":
            return _read_all(path, UNPACKERS[compression](io.BytesIO(data)))
        if data.startswith(_ZIP):
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                names = [name for name in archive.namelist() if not _ZIP_LITTER.search(name)]
                if len(names) == 1:
                    return _read_all(path, archive.open(names[0]))
    except (zipfile.BadZipFile, RuntimeError, *STREAM_ERRORS) as error:
        raise DataError(f"cannot unpack {path}: {error}", fix="copy it again") from None
    if data.startswith((_ZIP, _OLD_WORKBOOK)):
        fix = "save the table as CSV"
        raise DataError(f"{path} is a workbook, or an archive of several files", fix=fix)
    return data


def decoded(path: str, data: bytes, encoding: str | None, warnings: list[str]) -> str:
    """Decode text as UTF-8, -16 or -32. Failing that, try `encoding`, by default Windows-1252."""
    from bs4 import UnicodeDammit  # which most conversions, and all of their workers, do without

    if not data:  # of which bs4 would log that it cannot be decoded
        return ""
    other = codecs.lookup(encoding or "windows-1252").name
    found = UnicodeDammit(data, user_encodings=[json.detect_encoding(data), other])
    used = codecs.lookup(found.original_encoding or "ascii").name
    if found.contains_replacement_characters or "utf" not in used:
        line = data.decode(errors="replace").partition("\ufffd")[0].count("\n") + 1
        flag = "--table-encoding, such as cp1251 or shift_jis"
        if used != other or found.contains_replacement_characters:
            what = f"neither utf-8 nor {encoding}" if encoding else "not utf-8"
            fix = f"save it as UTF-8, or give {flag}"
            raise DataError(f"line {line} of {path} is {what} text", fix=fix)
        if not encoding:
            warnings.append(
                f"line {line} of {path} is not UTF-8, so the file is read as Windows-1252; "
                f"for another encoding give {flag}"
            )
    # Old programs end a file with Ctrl-Z, and files joined by `cat` have a mark in the middle.
    return (found.unicode_markup or "").replace("\ufeff", "").rstrip("\x1a\0")


def _require_memory(path: str, needed: int) -> None:
    """Refuse a table that needs more memory than is free."""
    if needed > (free := available_memory()):
        raise DataError(
            f"{path} is past the limit of the free memory: reading it takes {size_text(needed)}",
            found=f"{size_text(free)} free",
            fix="a Parquet table of just the rows and columns that are needed",
        )


def _read_all(path: str, file: IO[bytes]) -> bytes:
    out = io.BytesIO()
    while piece := file.read(_PIECE):
        if out.tell() + len(piece) > MAX_TABLE_BYTES:
            raise DataError(
                f"{path} unpacks past the limit of {MAX_TABLE_BYTES:,} bytes",
                fix="if the file is real, unpack it first",
            )
        out.write(piece)
    return out.getvalue()
