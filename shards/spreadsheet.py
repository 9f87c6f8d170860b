"""Cells that a spreadsheet shows as text, and that read back as they were."""

import re

FOLDS_HEADER = ("index", "id", "fold")

# Text that already starts with quotes gets one more, so that taking one away is always right.
_FORMULA = re.compile(r"'*[\s=+\-@\uff1d\uff0b\uff0d\uff20]")


def guarded(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def unguarded(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and _FORMULA.match(cell, 1) else cell
