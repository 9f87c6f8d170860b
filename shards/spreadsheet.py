"""Cells that a spreadsheet shows as text, and that read back as they were."""

import re

FOLDS_HEADER = ("index", "id", "fold")

# A formula may start at the cell's start, or where a spreadsheet that expects semicolons or tabs
# would split the line. Quotes that are there already get one more, so removing one is always right.
_SIGN = r"[=+\-@\uff1d\uff0b\uff0d\uff20]"
_FORMULA = re.compile(rf"^(?='*(?:\s|{_SIGN}))|(?<=[;\t\r\n])(?='* *{_SIGN})")
_GUARD = re.compile(rf"^'(?='*(?:\s|{_SIGN}))|(?<=[;\t\r\n])'(?='* *{_SIGN})")


def guarded(text: str) -> str:
    return _FORMULA.sub("'", text)


def unguarded(cell: str) -> str:
    return _GUARD.sub("", cell) if "'" in cell else cell
