"""Cutting the lines of a CSV or TSV file into cells, and finding its header and its separator."""

import csv
import re
from collections.abc import Callable
from contextlib import suppress
from itertools import product
from typing import NamedTuple

from tarfold.shards.errors import DataError
from tarfold.shards.spreadsheet import unguarded

SEPARATORS = ",;\t|"
LINES_BEFORE_HEADER = 200
_NUMBER = re.compile(r"[+-]?[\d.,]+")


class _Line(NamedTuple):
    """One of a file's first lines, as one separator would split it."""

    number: int
    separator: str
    cells: list[str]

    @property
    def names(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    @property
    def width(self) -> int:
        """The cells up to the last that is filled. A spreadsheet pads all lines alike."""
        return max((at for at, cell in enumerate(self.cells, 1) if cell), default=0)

    @property
    def has_numbers(self) -> bool:
        return any(map(_NUMBER.fullmatch, self.cells))

    def can_head(self, row: "_Line") -> bool:
        """Say whether this looks like a header, and `row` like data below it."""
        is_alike = (self.separator, len(self.cells)) == (row.separator, len(row.cells))
        is_full = 1 < len(self.names) >= row.width - 1 and not self.has_numbers
        return self.number < row.number and is_alike and is_full and row.has_numbers


def _first_lines(lines: list[str], count: int) -> list[_Line]:
    """Split each of the first lines by every separator that can split it."""
    found = []
    for (number, line), separator in product(enumerate(lines[:count]), SEPARATORS):
        with suppress(csv.Error):
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            found.append(_Line(number, separator, _tidy(cells)))
    return found


def widest_start(lines: list[str]) -> list[str]:
    """Return the names in what is most likely the header, if no name is known."""
    widest = max(_first_lines(lines, 10), key=lambda line: line.width, default=None)
    return widest.names if widest else []


def find_header(lines: list[str], has_id: Callable[[list[str]], bool]) -> tuple[int, str] | None:
    """Find the line among whose names is the id column's. Returns its number and its separator."""
    first = _first_lines(lines, LINES_BEFORE_HEADER)
    named = [line for line in first if has_id(line.names)]
    # A cell of the data may read "id" too, as the code for Indonesian does.
    headers = [line for line in named if not any(other.can_head(line) for other in first)]
    if not headers:
        return None
    # A note above the header, such as "id, the image's name", has fewer cells than it.
    number, separator, _ = max(headers, key=lambda line: line.width)
    return number, separator


def _tidy(cells: list[str]) -> list[str]:
    return [unguarded(cell.strip()) for cell in cells]


def split_rows(
    path: str, lines: list[str], skipped: int, separator: str
) -> list[tuple[int, list[str]]]:
    """Return the rows that are not blank, with their line numbers."""
    # A quote that is never closed would swallow all that follows it, this line included.
    end = "\0end"
    limit = csv.field_size_limit(2**31 - 1)
    try:
        reader = csv.reader([*lines[skipped:], end], delimiter=separator, skipinitialspace=True)
        rows = [(skipped + reader.line_num, _tidy(cells)) for cells in reader]
    finally:
        csv.field_size_limit(limit)
    if rows.pop()[1] != [end]:
        line = rows[-1][0] + 1 if rows else skipped + 1
        fix = 'close it, or write it as ""'
        raise DataError(f"a quote on line {line} of {path} is never closed", fix=fix)
    return [(line, cells) for line, cells in rows if any(cells)]
