"""Columns: a feature's values in every record, as an Arrow array of lists. Null is absent."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import pyarrow as pa

from tarfold.convert.records.record import NUMBER_TYPES, Value, is_present
from tarfold.shards.arrays import Ints, edges_of
from tarfold.shards.tables.values import is_valid

# Longer values are cut, and then refused as labels or ids. Without these limits, `--label image`
# would keep the whole source in memory.
MAX_KEPT_BYTES = 4096
MAX_KEPT_ITEMS = 8192


def column_of(values: Sequence[Value | None]) -> pa.Array:
    """Make a column from each record's value. They have one type, or are all numbers."""
    found = [value if value and is_present(value) else None for value in values]
    kind = next((value.type for value in found if value and value.type), None)
    parts = [value.items[:MAX_KEPT_ITEMS] if value and kind != "array" else () for value in found]
    if kind in NUMBER_TYPES:
        items = pa.array(np.concatenate([np.empty(0, NUMBER_TYPES[kind]), *filter(len, parts)]))
    else:
        cut = [item[:MAX_KEPT_BYTES] for item in chain.from_iterable(parts)]
        items = pa.array(cut, pa.large_binary() if kind else pa.null())
    return as_lists(items, np.array([len(part) for part in parts]), [one is None for one in found])


def as_lists(items: pa.Array, counts: Ints, absent: object) -> pa.Array:
    """Make a column from flat items, and how many of them each record has."""
    return pa.LargeListArray.from_arrays(edges_of(counts), items, mask=pa.array(absent, pa.bool_()))


def wrap(values: pa.Array) -> pa.Array:
    """Make a column from one value per record, or null."""
    present = is_valid(values)
    return as_lists(values.drop_null(), present.astype(np.int64), ~present)


def join_columns(parts: Sequence[pa.Array]) -> pa.Array:
    """Join columns. A part in which the feature never has a type takes the others'."""
    typed = {part.type for part in parts if not pa.types.is_null(part.type.value_type)}
    kind = (
        pa.large_list(pa.float64())
        if len(typed) > 1
        else next(iter(typed), pa.large_list(pa.null()))
    )
    return pa.concat_arrays([pa.array([], kind), *(part.cast(kind) for part in parts)])


def lengths(column: pa.Array) -> Ints:
    """Count each record's items."""
    result: Ints = column.value_lengths().fill_null(0).to_numpy()
    return result


def firsts(column: pa.Array) -> pa.Array:
    """Return each record's first value, or null."""
    counts = lengths(column)
    return column.flatten().take(pa.array(edges_of(counts)[:-1], mask=counts == 0))
