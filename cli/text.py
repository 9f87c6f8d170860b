"""Laying out text for a terminal."""

import unicodedata
from collections.abc import Collection, Sequence


def printable(text: str) -> str:
    """Spell out control characters, so that a name in the data cannot drive the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def shorten(text: str, most: int) -> str:
    """Cut the middle out: paths and ids tend to differ at their ends."""
    keep = (most - 3) // 2
    return text if len(text) <= most else f"{text[: most - 3 - keep]}...{text[-keep:]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def table(rows: Sequence[Sequence[str]], right: Collection[int] = ()) -> str:
    """Align the cells in columns. Those whose numbers are in `right` are set flush right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]

    def aligned(number: int, cell: str) -> str:
        room = " " * (widths[number] - _width(cell))
        return room + cell if number in right else cell + room

    return "\n".join("  ".join(aligned(*cell) for cell in enumerate(row)).rstrip() for row in cells)


def _width(text: str) -> int:
    wide = sum(unicodedata.east_asian_width(char) in "WF" for char in text)
    return len(text) + wide - sum(bool(unicodedata.combining(char)) for char in text)
