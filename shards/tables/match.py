"""Finding each record's row in a table, by ids that may be spelt a little differently."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tarfold.shards.arrays import Ints
from tarfold.shards.arrow import as_text, composed, is_valid
from tarfold.shards.errors import DataError
from tarfold.shards.tables.read import Table

_EXTENSION = (
    r"(?i)\.(jpe?g|png|gif|bmp|webp|tiff?|dcm|svs|nii|np[yz]|wav|flac|ogg|opus|m4a|mp[34]|avi|txt|json"
    r"|csv|parquet|h5|pt)(\.gz)?$"
)
_PADDED = r"^0*(\d+?)([.,]0+)?$"


def without_extension(ids: pa.Array) -> pa.Array:
    """Cut the extension off the ids that are names of files."""
    return pc.replace_substring_regex(ids, _EXTENSION, "")


# Differences between two spellings of an id that are ignored in turn, each with those before it.
_RELAXATIONS: dict[str, Callable[[pa.Array], pa.Array]] = {
    "spaces around them": pc.utf8_trim_whitespace,
    "Unicode forms": composed,
    "a file extension": without_extension,
    "letter case": pc.utf8_lower,
    "leading zeros or a trailing .0": lambda ids: pc.replace_substring_regex(ids, _PADDED, r"\1"),
}


def match_rows(table: Table, ids: pa.Array, expected: np.ndarray, warnings: list[str]) -> Ints:
    """Find each record's row, or -1, and warn of the `expected` records that have none."""
    theirs, first_rows = _distinct_ids(table, warnings)
    ours = pc.unique(ids).drop_null()
    found = _positions(ours, theirs)
    relaxed, unclear = (ours, theirs), np.zeros(len(ours), bool)
    for difference, relax in _RELAXATIONS.items():
        if (found >= 0).all():
            break
        relaxed = relax(relaxed[0]), relax(relaxed[1])
        guesses = _positions(*relaxed)
        is_new = (found < 0) & (guesses >= 0)
        is_clear = _is_unique(relaxed[0]) & np.append(_is_unique(relaxed[1]), False)[guesses]
        unclear |= is_new & ~is_clear
        if len(new := np.flatnonzero(is_new & is_clear)):
            found[new] = guesses[new]
            pair = f"{ours[new[0]].as_py()!r} and {theirs[guesses[new[0]]].as_py()!r}"
            warnings.append(
                f"{len(new):,} ids match {table.path} apart from {difference}, as {pair}"
            )
    if unclear.any():
        raise DataError(
            f"{unclear.sum():,} ids have no row in {table.path} as they are spelt, and without "
            f"extension, case or zeros are ambiguous: {examples(ours, unclear)}",
            fix="spell the ids in the table as the records do",
        )
    if (found < 0).all():
        raise DataError(
            f"no id in the column {table.id_column!r} of {table.path} is a record's",
            found=f"{examples(theirs)} in the table; {examples(ours)} in the records",
            fix="--id with the records' id feature, and --table-id with the table's column",
        )
    rows: Ints = np.append(first_rows, -1)[np.append(found, -1)[_positions(ids, ours)]]
    if (missed := (rows < 0) & expected).any():
        shown = examples(ids, missed)
        warnings.append(f"{missed.sum():,} records have no row in {table.path}: {shown}")
    if (unused := ~np.isin(np.arange(len(theirs)), found)).any():
        shown = examples(theirs, unused)
        warnings.append(f"{unused.sum():,} ids of {table.path} are no record's: {shown}")
    return rows


def _distinct_ids(table: Table, warnings: list[str]) -> tuple[pa.Array, Ints]:
    """Return the table's ids, and the first row of each. Rows that share an id must agree."""
    try:
        ids = as_text(table.ids)
    except pa.ArrowException:
        raise DataError(f"the column {table.id_column!r} of {table.path} cannot be an id") from None
    if ids.null_count:
        blank = int(np.argmin(is_valid(ids)))
        warnings.append(f"{ids.null_count:,} rows have no id, the first on {table.where(blank)}")
    distinct = pc.unique(ids).drop_null()
    codes, rows = _positions(ids, distinct), np.flatnonzero(is_valid(ids))
    first_rows = rows[np.unique(codes[rows], return_index=True)[1]]
    repeats = rows[first_rows[codes[rows]] != rows]
    originals = first_rows[codes[repeats]]
    differs = np.zeros(len(repeats), bool)
    for column in table.columns.values():
        repeated, original = (column.take(own).to_pylist() for own in (repeats, originals))
        pairs = zip(repeated, original, strict=True)
        differs |= np.array([repr(one) != repr(other) for one, other in pairs], bool)
    if differs.any():
        row, original = repeats[differs][0], originals[differs][0]
        raise DataError(
            f"{differs.sum():,} rows of {table.path} repeat an id with other values: "
            f"{examples(ids.take(repeats), differs)}",
            found=f"{table.where(original)} and {table.where(row)}",
            fix="one row per id; several labels go in one cell, as in 0|5|16; for a row for each "
            "box, group them yourself, and give them to ds.with_columns",
        )
    if len(repeats):
        shown = examples(ids.take(repeats))
        warnings.append(f"{len(repeats):,} rows of {table.path} repeat another: {shown}")
    return distinct, first_rows


def _positions(values: pa.Array, among: pa.Array) -> Ints:
    return np.array(pc.index_in(values, among).fill_null(-1), np.int64)


def _is_unique(values: pa.Array) -> np.ndarray:
    codes = _positions(values, pc.unique(values))
    return np.asarray(np.bincount(codes)[codes] == 1)


def examples(values: pa.Array, chosen: np.ndarray | None = None) -> str:
    """Show the first few ids, or of the `chosen` ones, for a message."""
    values = values if chosen is None else values.filter(chosen)
    texts = [repr(value and value[:60]) for value in values[:3].to_pylist()]
    return ", ".join([*texts, "..."] if len(values) > 3 else texts) or "none"
