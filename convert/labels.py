"""From each record's label value to the list of classes and each record's position in it."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tarfold.shards.errors import DataError, explain
from tarfold.shards.hashing import Ints
from tarfold.shards.manifest import UNLABELLED

#: Whole-number labels up to here are their own positions, so separate conversions agree.
MAX_OWN_POSITION = 65_535


@dataclass(frozen=True)
class Labels:
    classes: tuple[int | str, ...]
    #: UNLABELLED where a record has no value, or NaN.
    positions: Ints


def find_classes(name: str, values: pa.Array) -> Labels:
    if pa.types.is_floating(values.type):
        values = _whole_numbers(name, values)
    elif not pa.types.is_integer(values.type):
        values = _text(name, values)
    found = pc.unique(values).drop_null().sort()
    if not len(found):
        raise DataError(explain(f"the label {name!r} is always NaN", fix="another --label"))
    classes = found.to_pylist()
    if isinstance(classes[0], int) and classes[0] >= 0 and classes[-1] <= MAX_OWN_POSITION:
        classes, positions = range(classes[-1] + 1), values
    else:
        positions = pc.index_in(values, found)
    return Labels(tuple(classes), positions.fill_null(UNLABELLED).to_numpy().astype(np.int64))


def _whole_numbers(name: str, values: pa.Array) -> pa.Array:
    numbers = values.to_numpy(zero_copy_only=False)
    absent = np.isnan(numbers)
    odd = ~absent & ((numbers != np.trunc(numbers)) | (np.abs(numbers) >= 2.0**63))
    if odd.any():
        raise DataError(
            explain(
                f"the label {name!r} is no class: it has values such as {numbers[odd][0]}",
                fix="leave out --label for plain shuffled folds; the feature is still loaded",
            )
        )
    return pa.array(np.where(absent, 0, numbers).astype(np.int64), mask=absent)


def _text(name: str, values: pa.Array) -> pa.Array:
    try:
        return values.cast(pa.large_string())
    except pa.ArrowInvalid:
        raise DataError(
            explain(f"the label {name!r} is raw bytes, not a class", fix="another --label")
        ) from None
