"""Deciding which records a table's rows are for, where names alone would not tell.

Splits often count their ids from 0, each for itself. A row then belongs to the split that its table
is named after or lies in, and never to the records of another that have the same id.
"""

import os
import posixpath
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tarfold.convert.sources.paths import TRAIN, absolute, below_their_folder, path_words, split_of
from tarfold.convert.sources.protocol import SampleFile
from tarfold.shards.arrays import Ints
from tarfold.shards.arrow import as_text
from tarfold.shards.errors import DataError
from tarfold.shards.tables.match import examples, match_rows, without_extension
from tarfold.shards.tables.read import Table

Mask = NDArray[np.bool_]
_FULL_PATH = re.compile(r"/|\w+:/")


class Whereabouts(NamedTuple):
    """Where some records are: in which split, and in which file or folder."""

    split: str
    path: str
    #: Whether they were a holdout until this job, which is done to give them labels.
    await_labels: bool = False


@dataclass(frozen=True)
class NamedRecords:
    """The records that tables are joined to."""

    ids: pa.Array
    places: Sequence[Whereabouts]
    #: Each record's position among the `places`.
    place_of: Ints
    #: If each record is a file whose name is its id: their paths.
    files: Sequence[str] = ()
    #: If the tables hold labels: which records have one already.
    labelled: Mask | None = None
    #: And if the records are a dataset's: which are in its folds.
    in_folds: Mask | None = None


def named_files(splits: Sequence[str], files: Sequence[SampleFile]) -> NamedRecords:
    """Describe records that are these files, and are in these splits."""
    paths, places = [file.entry.path for file in files], dict[Whereabouts, int]()
    # Any name stands for all in a folder.
    each = map(Whereabouts, splits, (os.path.join(os.path.dirname(path), "_") for path in paths))
    place_of = np.array([places.setdefault(place, len(places)) for place in each])
    ids = pa.array([file.id for file in files], pa.large_string())
    return NamedRecords(ids, list(places), place_of, paths)


def rows_of_tables(
    tables: Sequence[Table], records: NamedRecords, expected: Mask, warnings: list[str]
) -> Iterator[Ints]:
    """Yield for each table each record's row, or -1. Warn of `expected` records that have none."""
    served = np.zeros(len(expected), bool)
    for table in tables:
        ids = _as_spelt_in(table, records)
        scopes, claims, names = _scopes(table, records)
        is_own = np.ones(len(ids), bool)
        if len(names) > 1 or records.files:
            rows = match_rows(table, ids, ~is_own, [])
            is_own = _own_records(rows, scopes, claims, names, expected)
            if (foreign := ~is_own).any() and (len(tables) == 1 or not max(claims)):
                warnings.append(_foreign_warning(table, ids, foreign, names[scopes[foreign][0]]))
            is_own &= ~_unclear(table, records, np.where(is_own, rows, -1), scopes, warnings)
            ids = ids.take(pa.array(np.arange(len(ids)), mask=~is_own))
            if len(tables) > 1:  # each may be for a split of its own
                is_own &= np.isin(scopes, scopes[is_own & (rows >= 0)])
            if records.labelled is not None and not (expected & is_own & (rows >= 0)).any():
                is_own &= ~records.labelled  # the table is for a holdout
        served |= is_own
        rows = match_rows(table, ids, expected & is_own, warnings)
        _protect_the_folds(table, records, rows >= 0, warnings)
        if doubt := split_doubt(table.path, records, rows >= 0):
            warnings.append(f"{doubt}; the rows are wrong if each split counts its own ids")
        yield rows
    if len(tables) > 1 and (missed := expected & ~served).any():
        shown = examples(records.ids, missed)
        warnings.append(f"{missed.sum():,} records have no row in any table: {shown}")


def table_split(path: str) -> str | None:
    """Return the split that a table or a list is named after, unless it is named after several."""
    splits = set(map(split_of, path_words(os.path.basename(path)))) - {None}
    return splits.pop() if len(splits) == 1 else None


def split_doubt(path: str, records: NamedRecords, joins: Mask) -> str:
    """Say so if a training table `joins` only test data or the reverse, or else return ""."""
    places = [records.places[at].path for at in np.unique(records.place_of[joins])]
    _, (own, *below) = below_their_folder([path, *places])
    named, found = table_split(path), set(map(split_of, below))
    # On the way to a table that lies far off, any folder may happen to be named like a split.
    if own.count("/") > 1 or len(found) > 1 or {named, *found} != {TRAIN, "test"}:
        return ""
    return f"{path} is named for {named!r}, but only records of {found.pop()!r} have its ids"


def _protect_the_folds(
    table: Table, records: NamedRecords, joins: Mask, warnings: list[str]
) -> None:
    """Refuse, or warn of, labels for a dataset's folds from rows that may be for other samples."""
    if records.in_folds is None or records.labelled is None:
        return
    is_outside = np.asarray(pc.is_in(records.ids, records.ids.filter(~records.in_folds)))
    if not (at_stake := joins & is_outside & records.in_folds & records.labelled).any():
        return
    what = f"the labels of {at_stake.sum():,} samples in the folds"
    way = "for pseudo-labels, give the dataset that has that holdout, and --holdout NAME="
    if is_outside[joins].all() and table_split(table.path) != TRAIN:
        raise DataError(
            f"{table.path} would change {what}, but samples outside them have all of its ids too",
            found=examples(records.ids, at_stake),
            fix=f"{way}; only if it is to change the validation labels, name it like train.csv",
        )
    warnings.append(
        f"{table.path} sets {what}, which are validated on, though samples outside them have "
        f"those ids too; {way}"
    )


def _scopes(table: Table, records: NamedRecords) -> tuple[Ints, list[int], list[str]]:
    """Group the records by their split, and by whether they lie in the table's folder.

    Returns each record's group, and each group's claim to the table and its split's name.
    """
    _, (own, *below) = below_their_folder([table.path, *(one.path for one in records.places)])
    folder, words, named = own.rpartition("/")[0], path_words(own), split_of(own)
    numbers, of_place = dict[tuple[str, int], int](), []
    for place, path in zip(records.places, below, strict=True):
        is_named = (
            named in (split_of(place.split), split_of(path)) if named else place.split in words
        )
        is_near = bool(folder) and path.startswith(f"{folder}/")
        is_meant = place.await_labels and records.labelled is not None and named != TRAIN
        claim = 4 * is_named + 2 * is_meant + is_near  # the strongest reason first
        of_place.append(numbers.setdefault((place.split, claim), len(numbers)))
    claims = [claim for _, claim in numbers]
    return np.array(of_place)[records.place_of], claims, [split for split, *_ in numbers]


def _own_records(
    rows: Ints, scopes: Ints, claims: list[int], names: list[str], expected: Mask
) -> Mask:
    """Say for each record whether the row with its id may be its own."""
    has_row = rows >= 0
    counts, wanted = (
        np.bincount(scopes[one], minlength=len(names)) for one in (has_row, has_row & expected)
    )
    home = max(range(len(names)), key=lambda at: (claims[at], wanted[at] > 0, names[at] == TRAIN))
    is_shared = has_row & (scopes != home) & np.isin(rows, rows[scopes == home])
    # A few shared ids are copies of one sample, unless the table is known to be for one of them.
    counts_anew = 2 * np.bincount(scopes[is_shared], minlength=len(names)) > counts
    is_foreign = counts_anew[scopes] | (is_shared & (np.array(claims) < claims[home])[scopes])
    return np.asarray(~(is_foreign & has_row))


def _foreign_warning(table: Table, ids: pa.Array, foreign: Mask, split: str) -> str:
    return (
        f"{foreign.sum():,} records of {split!r} get no row of {table.path}, since those with "
        f"their ids are for other records: {examples(ids, foreign)}; a table that is theirs is "
        "named like their split, or lies in their folder"
    )


def _unclear(
    table: Table, records: NamedRecords, rows: Ints, scopes: Ints, warnings: list[str]
) -> Mask:
    """Warn of rows that still join several splits, and mark the files that one row would name."""
    matched = np.flatnonzero(rows >= 0)
    width = scopes.max() + 1
    pairs, which = np.unique(rows[matched] * width + scopes[matched], return_inverse=True)
    if len(shared := np.flatnonzero(np.bincount(pairs // width) > 1)):
        shown = examples(as_text(table.ids).take(shared))
        warnings.append(f"{len(shared):,} rows of {table.path} join several splits: {shown}")
    unclear = np.zeros(len(rows), bool)
    if records.files:  # of which a map may make several records each
        files = np.array(records.files, object)
        for_pair = np.empty(len(pairs), object)
        for_pair[which] = files[matched]
        unclear[matched] = np.isin(which, which[for_pair[which] != files[matched]])
    if unclear.any():
        what = f"{unclear.sum():,} files share their name in {table.path} with another"
        shown, fix = examples(records.ids, unclear), "name the files with their folders"
        if unclear.sum() == len(matched):
            raise DataError(what, found=shown, fix=fix)
        warnings.append(f"{what}, and get no row: {shown}; {fix}")
    return unclear


def _as_spelt_in(table: Table, records: NamedRecords) -> pa.Array:
    """Return the records' ids. A file's is the longest tail of its path that the table has."""
    if not records.files:
        return records.ids
    try:
        texts = as_text(table.ids).drop_null().to_pylist()
    except pa.ArrowException:  # the join will say so
        return records.ids
    names = _tails(texts, posixpath.dirname(absolute(table.path)))
    # A table may give another extension, such as that of the files which these were made from.
    bare = without_extension(pa.array(names, pa.large_string())).to_pylist()
    spelt = dict(zip(bare, texts, strict=True))
    for name, text in zip(bare, texts, strict=True):
        if spelt.get(name) != text:
            spelt.pop(name, None)
    spelt.update(zip(names, texts, strict=True))
    deepest = max((name.count("/") + 1 for name in names), default=1)

    def spelling(path: str, id: str) -> str:
        parts = unicodedata.normalize("NFKC", absolute(path)).split("/")
        for tail in ("/".join(parts[-depth:]) for depth in range(deepest, 0, -1)):
            if found := spelt.get(tail) or spelt.get(os.path.splitext(tail)[0]):
                return str(found)
        return id if deepest > 1 else id.rpartition("/")[2]

    return pa.array(map(spelling, records.files, records.ids.to_pylist()), pa.large_string())


def _tails(texts: Sequence[str], folder: str) -> list[str]:
    """Turn a table's paths into what the files' own must end with. `folder` holds the table."""
    names = [unicodedata.normalize("NFKC", text).strip().replace("\\", "/") for text in texts]
    if names and all(map(_FULL_PATH.match, names)):
        # They may be another machine's, so they count from the last folder that they share.
        shared = os.path.commonprefix(names).rpartition("/")[0]  # noqa: RUF071
        return [name[shared.rfind("/") + 1 :].lstrip("/") for name in names]
    full = (f"{folder}/{name}" if name.startswith(("./", "../")) else name for name in names)
    return [posixpath.normpath(name).lstrip("/") for name in full]
