"""Opening a CSV, TSV or Parquet table, however it was saved."""

import csv
import gzip
import io
import json
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

import pyarrow as pa
import pyarrow.parquet as pq

from tarfold.shards.errors import DataError, some
from tarfold.shards.spreadsheet import FOLDS_HEADER, unguarded
from tarfold.shards.storage.places import open_file

_SEPARATORS = ",;\t|"
_LINES_BEFORE_HEADER = 200


@dataclass(frozen=True)
class Table:
    """A user's table, with its id column set apart."""

    path: str
    id_column: str
    ids: pa.Array
    #: A text file's columns are its cells, with null for a blank. Parquet's have their own types.
    columns: dict[str, pa.Array]
    #: For a text file: its separator, and the line on which each row ends.
    separator: str = ""
    lines: Sequence[int] = ()
    warnings: list[str] = field(default_factory=list)

    def where(self, row: int) -> str:
        return (
            f"line {self.lines[row]} of {self.path}" if self.lines else f"row {row} of {self.path}"
        )


def read_table(path: str, id_names: Sequence[str]) -> Table:
    """Read a table whose id column has one of `id_names`, the best first."""
    with open_file(path) as file:
        data = _unpacked(path, file.read())
    if data.startswith(b"PAR1"):
        return _read_parquet(path, data, id_names)
    warnings: list[str] = []
    lines = io.StringIO(_decoded(path, data, warnings), newline="").readlines()
    skipped, separator = _find_header(path, lines, id_names)
    (_, header), *rows = _rows(path, lines, skipped, separator)
    rows = [(line, cells) for line, cells in rows if cells != header]
    width = max(number for number, name in enumerate(header, 1) if name)
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise DataError(
                f"line {line} of {path} has {len(cells)} cells, but the header has {width}",
                fix=f"put quotes around cells that contain {separator!r}",
            )
    if short := [str(line) for line, cells in rows if len(cells) < width]:
        warnings.append(f"{path} has fewer cells than its header on line {some(short)}")
    columns = [
        pa.array(
            [(cells[n] or None) if n < len(cells) else None for _, cells in rows], pa.large_string()
        )
        for n in range(len(header))
    ]
    numbers = [line for line, _ in rows]
    return _table(path, header, columns, id_names, separator, numbers, warnings)


def loose(name: str) -> str:
    """Spell a column's name without regard to letter case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]+", "", name.casefold())


def find_column(names: Sequence[str], wanted: str) -> str | None:
    """Find the column called `wanted`, or else the only one called nearly so."""
    for alike in (str, str.casefold, loose):
        if len(found := [name for name in names if name and alike(name) == alike(wanted)]) == 1:
            return found[0]
    return None


def _table(
    path: str,
    header: list[str],
    columns: list[pa.Array],
    id_names: Sequence[str],
    separator: str,
    lines: list[int],
    warnings: list[str],
) -> Table:
    named = {}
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
    return Table(path, id_column, named.pop(id_column), named, separator, lines, warnings)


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


def _read_parquet(path: str, data: bytes, id_names: Sequence[str]) -> Table:
    try:
        table = pq.ParquetFile(pa.BufferReader(data)).read()
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"{path} is damaged: {error}", fix="save it again") from None
    # pandas keeps a frame's unnamed index under this name.
    table = table.drop_columns([n for n in table.column_names if n.startswith("__index_level_")])
    columns = [column.combine_chunks() for column in table.columns]
    return _table(path, table.column_names, columns, id_names, "", [], [])


def _unpacked(path: str, data: bytes) -> bytes:
    try:
        if data.startswith(b"\x1f\x8b"):
            return gzip.decompress(data)
        if data.startswith(b"PK\x03\x04"):
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                names = [name for name in archive.namelist() if not name.startswith("__MACOSX")]
                if len(names) == 1:
                    return archive.read(names[0])
    except (zipfile.BadZipFile, RuntimeError, OSError, EOFError, zlib.error) as error:
        raise DataError(f"cannot unpack {path}: {error}", fix="copy it again") from None
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise DataError(
            f"{path} is a workbook, or an archive of several files", fix="save the table as CSV"
        )
    return data


def _decoded(path: str, data: bytes, warnings: list[str]) -> str:
    from bs4 import UnicodeDammit  # which most conversions, and all of their workers, do without

    found = UnicodeDammit(data, user_encodings=[json.detect_encoding(data), "windows-1252"])
    if data and (
        found.contains_replacement_characters or "utf" not in str(found.original_encoding)
    ):
        line = data.decode(errors="replace").partition("\ufffd")[0].count("\n") + 1
        if found.original_encoding != "windows-1252":
            raise DataError(f"line {line} of {path} is not utf-8 text", fix="save it as UTF-8")
        warnings.append(f"line {line} of {path} is not UTF-8, so the file is read as Windows-1252")
    # Old programs end a file with Ctrl-Z, and files joined by `cat` have a mark in the middle.
    return (found.unicode_markup or "").replace("\ufeff", "").rstrip("\x1a\0")


def _find_header(path: str, lines: list[str], id_names: Sequence[str]) -> tuple[int, str]:
    """Find the line with the id column's name. Returns its number and its separator."""
    candidates = [
        (number, separator, [name for name in cells if name])
        for number, line in enumerate(lines[:_LINES_BEFORE_HEADER])
        for separator in _SEPARATORS
        for cells in islice(_cells(line, separator), 1)
    ]
    headers = [one for one in candidates if _id_column(one[2], id_names)]
    if not headers:
        widest = max(candidates[: 10 * len(_SEPARATORS)], key=lambda one: len(one[2]), default=None)
        raise _no_id_column(path, widest[2] if widest else [], id_names)
    # A note above the header, such as "id, the image's name", has fewer cells than it.
    number, separator, _ = max(headers, key=lambda one: len(one[2]))
    return number, separator


def _cells(line: str, separator: str) -> Iterator[list[str]]:
    try:
        for cells in csv.reader([line], delimiter=separator, skipinitialspace=True):
            yield [unguarded(cell.strip()) for cell in cells]
    except csv.Error:
        return


def _rows(path: str, lines: list[str], skipped: int, separator: str) -> list[tuple[int, list[str]]]:
    """Return the rows that are not blank, with their line numbers."""
    # A quote that is never closed would swallow all that follows it, this line included.
    end = "\0end"
    limit = csv.field_size_limit(2**31 - 1)
    try:
        reader = csv.reader([*lines[skipped:], end], delimiter=separator, skipinitialspace=True)
        rows = [
            (skipped + reader.line_num, [unguarded(c.strip()) for c in cells]) for cells in reader
        ]
    finally:
        csv.field_size_limit(limit)
    if rows.pop()[1] != [end]:
        line = rows[-1][0] + 1 if rows else skipped + 1
        raise DataError(
            f"a quote on line {line} of {path} is never closed", fix='close it, or write it as ""'
        )
    return [(line, cells) for line, cells in rows if any(cells)]
