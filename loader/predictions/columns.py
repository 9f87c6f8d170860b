"""The rows and columns of a table of predictions, also where a sample submission sets them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise, product
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tarfold.shards.arrays import Ints
from tarfold.shards.arrow import as_text
from tarfold.shards.errors import DataError, UsageError, some
from tarfold.shards.format.manifest import Manifest
from tarfold.shards.tables.match import match_rows
from tarfold.shards.tables.read import Table, find_column

_SAY_WHICH = "columns=[...] says which number is which"


def samples_for(like: Table, ids: pa.Array, cautions: list[str]) -> Ints:
    """Find the position in `ids` of each row of a sample submission."""
    notes: list[str] = []
    fix = "the view that it is for, converted with --id for the feature that has its ids"
    ids = as_text(ids)
    if not pc.any(pc.match_substring(ids, "/")).as_py():  # a file's id is its name alone
        like = replace(like, ids=pc.replace_substring_regex(as_text(like.ids), ".*/", ""))
    try:
        rows = match_rows(like, ids, np.ones(len(ids), bool), notes)
    except DataError as error:
        raise DataError(error.what, found=error.found, fix=fix) from None
    counts = np.bincount(rows[rows >= 0], minlength=len(like.ids))
    if len(unfit := np.flatnonzero(counts != 1)):
        raise DataError(
            f"{len(unfit):,} rows of {like.path} are not those of exactly one sample",
            found=f"{counts[unfit[0]]} samples for {like.ids[unfit[0]].as_py()!r} "
            f"on {like.where(unfit[0])}",
            fix=fix,
        )
    cautions += like.warnings + notes
    return np.argsort(rows)[len(rows) - len(like.ids) :]


def classes_of(
    values: NDArray[Any], names: list[str] | None, manifest: Manifest, cautions: list[str]
) -> pa.Array:
    """Return the class of each row's largest value. Without classes, `names` stand in."""
    width, classes = values.shape[1], manifest.named_classes or names
    if names == list(map(str, manifest.classes)):  # the numbers that the names stand for
        classes = manifest.classes
    if width == 1 or width != len(classes or range(width)):
        raise UsageError(
            f"argmax needs a number for each class, and {width} were added for each sample",
            found=f"{len(classes)} classes" if classes else "",
            fix="add the model's whole output, or leave out argmax",
        )
    if count := int(np.isnan(values).any(axis=1).sum()):
        raise DataError(f"{count:,} samples have NaN for a class", fix="predict them again")
    if not classes:
        cautions.append(
            "the dataset has no classes, so argmax writes positions; to get the training data's, "
            "convert it with --classes-from"
        )
    return pa.array(classes or range(width)).take(values.argmax(axis=1))


def numbers_caution(like: Table, manifest: Manifest) -> Iterator[str]:
    """Warn where a sample submission has the numbers that are stored, and not their names."""
    numbers = set(map(str, manifest.classes)) - set(map(str, manifest.named_classes))
    for name, cells in like.columns.items():
        if numbers and numbers.issuperset(as_text(cells).to_pylist()):
            yield (
                f"{like.path} has numbers in {name!r}, and argmax writes the classes' names; for "
                f"their numbers, add columns=range({len(manifest.classes)})"
            )


def default_names(width: int, manifest: Manifest) -> list[str]:
    """Name the numbers after the label, or after its classes."""
    if width == 1:
        return [manifest.label or "prediction"]
    if width != len(manifest.named_classes):
        labels = list(manifest.options["labels"])
        raise UsageError(
            f"the {width} numbers of each sample need names",
            found=f"{len(manifest.named_classes)} classes",
            fix=f"columns={labels if len(labels) == width else '[...]'}, or like= with a sample "
            "submission",
        )
    return list(map(str, manifest.named_classes))


def order_for(
    like: Table, width: int, given: list[str] | None, manifest: Manifest, cautions: list[str]
) -> list[int]:
    """Say which number goes in each column of a sample submission: by name, or else in turn.

    The numbers' names are those `given`, or else the classes, or the labels if there are several.
    """
    wanted, in_turn = list(like.columns), list(range(width))
    if len(wanted) == width == 1:
        return in_turn
    labels, classes = list(manifest.options["labels"]), list(map(str, manifest.named_classes))
    known = [names for names in ([given] if given else [classes, labels]) if len(names) == width]
    spellings = [wanted, _without_shared_words(wanted)] if len(wanted) == width else [wanted]
    for names, columns in product(known, spellings):
        found = [find_column(names, column) for column in columns]
        if len(set(found) - {None}) == len(wanted):
            order = [names.index(name or "") for name in found]
            if names is labels and order != in_turn:  # a model may follow either order
                cautions.append(
                    f"the numbers are taken to be {some(labels)}, in the order of the labels, and "
                    f"are moved to those columns of {like.path}; {_SAY_WHICH}"
                )
            if len(order) > 1 and (unused := [name for name in names if name not in found]):
                cautions.append(f"{like.path} has no column for {some(unused)}")
            return order
    if len(wanted) != width:
        for_one = "argmax=True; or for one class's share add that alone, as in scores[:, 1]"
        raise UsageError(
            f"{like.path} has {len(wanted)} columns beside its id, for {width} numbers",
            found=some(wanted, 8),
            fix=for_one if len(wanted) == 1 else "a number for each column, and no more",
        )
    names = known[0] if known else [f"number {at}" for at in in_turn]
    if _go_in_turn(wanted, are_positions=names == list(map(str, in_turn)), are_named=bool(known)):
        return in_turn
    return _by_name_or_in_turn(like, names, cautions)


def _without_shared_words(columns: list[str]) -> list[str]:
    """Cut off what all columns begin or end with, as "p_" of p_cat and p_dog."""
    words = [re.split(r"[_ ]", column) for column in columns]
    for end in (0, -1):
        while min(map(len, words)) > 1 and len({own[end] for own in words}) == 1:
            for own in words:
                del own[end]
    return ["_".join(own) for own in words]


def _by_name_or_in_turn(like: Table, names: list[str], cautions: list[str]) -> list[int]:
    """Give each column the number of its name, and the other columns the other numbers."""
    columns = list(like.columns)
    found = {find_column(names, column): column for column in columns}
    found |= {column: column for column in columns if column in names}
    by_name = {column: names.index(name) for name, column in found.items() if name}
    left = (at for at in range(len(names)) if at not in by_name.values())
    others = dict(zip((one for one in columns if one not in by_name), left, strict=True))
    cautions.append(
        f"columns of {like.path} that are not named like a class or label are filled in turn: "
        f"{some([f'{column} with {names[at]}' for column, at in others.items()])}; {_SAY_WHICH}"
    )
    return [(by_name | others)[column] for column in columns]


def _go_in_turn(columns: Sequence[str], are_positions: bool, are_named: bool) -> bool:
    """Say whether columns plainly take numbers in turn, which have only positions to go by."""
    if are_named and not are_positions:
        return False
    numbers = [[int(one) for one in re.findall(r"\d+", column)] for column in columns]
    return all(a < b for a, b in pairwise(numbers)) if all(numbers) else are_positions
