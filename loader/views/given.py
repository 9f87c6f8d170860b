"""Reading the values that a user gives to `with_columns`, from NumPy, pandas, Arrow or lists."""

import math
import warnings
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tarfold.loader.fetch.own import OwnColumn
from tarfold.shards.arrays import Ints
from tarfold.shards.arrow import as_lists, is_valid, lengths
from tarfold.shards.errors import UsageError
from tarfold.shards.format.features import LABEL
from tarfold.shards.reading.ragged import make_column

_KINDS = "numbers, texts or bytes, or a list or an array of them for each sample"


@dataclass(frozen=True)
class Given:
    """A column as it was given."""

    column: OwnColumn
    #: Which samples have a value, and how long its first axis is.
    present: NDArray[np.bool_]
    lengths: Ints
    #: The names of a table's columns, if it was one.
    names: tuple[str, ...] = ()


class _MisfitError(Exception):
    """Says why some values cannot be batched."""


def read_given(name: str, values: Any, count: int) -> Given:
    """Copy a value for each of so many samples. None is absent, and so is pandas' NaN."""
    values = values.toarray() if hasattr(values, "toarray") else values  # SciPy's sparse ones
    if isinstance(values, str | bytes | Mapping | Set) or not hasattr(values, "__len__"):
        what = f"the column {name!r} needs a value for each sample, not one {type(values).__name__}"
        raise UsageError(what, fix="a list, an array, or a column of pandas or Arrow")
    if getattr(values, "ndim", 1) == 0 or len(values) != count:
        found = 1 if getattr(values, "ndim", 1) == 0 else len(values)
        raise UsageError(
            f"the column {name!r} has {found:,} values, and the view has {count:,} samples",
            fix="a value for each sample, in the order of the view's table()",
        )
    try:
        return _read(name, _on_host(values))
    except (_MisfitError, pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        raise UsageError(f"the column {name!r} cannot be batched: {error}", fix=_KINDS) from None


def _read(name: str, values: Any) -> Given:
    if hasattr(values, "columns"):
        return _from_table(name, values)
    if type(values) is np.ndarray and values.dtype.kind in "biuf":
        items, shape = np.array(values, values.dtype.name, order="C").ravel(), values.shape[1:]
        sizes = np.full(len(values), shape[0] if shape else 1)
        return _numbers(items, sizes, np.ones(len(values), bool), shape)
    if isinstance(values, pa.Array | pa.ChunkedArray) or _has_own_type(values):
        return _from_arrow(pa.array(values) if _has_own_type(values) else values)
    each = [_on_host(one) for one in values]
    if any(getattr(one, "ndim", 0) > 1 for one in each):
        return _from_arrays([None if one is None else np.asarray(one) for one in each])
    column = pa.array(
        [one[()] if getattr(one, "ndim", 1) == 0 else one for one in each],
        from_pandas=hasattr(values, "iloc"),
    )
    return _from_arrow(column, name if type(_first_leaf(each)) in (int, float) else None)


def _from_table(name: str, table: Any) -> Given:
    """Read a row of numbers for each sample. A row with none is absent. Only a label has gaps."""
    keys = list(getattr(table, "column_names", table.columns))
    if isinstance(table, pa.Table):  # which has a frame's index as columns
        index = (table.schema.pandas_metadata or {}).get("index_columns", ())
        keys = [key for key in keys if key not in index]
    if not 0 < len(set(keys)) == len(keys):
        raise _MisfitError("it needs columns, each with a name of its own")
    rows = np.column_stack([_with_nans(table[key]) for key in keys])
    if rows.dtype.kind not in "biuf":
        raise _MisfitError("not all of its columns are numbers")
    present = ~(gaps := np.isnan(rows)).all(1)
    if name != LABEL and (counts := gaps[present].sum(0)).any():
        raise UsageError(
            f"the column {name!r} lacks {keys[counts.argmax()]!r} in {counts.max():,} rows",
            fix="fill those in, as with fillna; or give that as a column of its own",
        )
    given = _numbers(rows[present].ravel(), present * len(keys), present, (len(keys),))
    is_numbered = keys == list(range(len(keys)))
    return given if is_numbered else replace(given, names=tuple(map(str, keys)))


def _with_nans(column: Any) -> NDArray[Any]:
    """Return a table's column as an array. Nulls among its numbers or booleans become NaN."""
    if (values := np.asarray(column)).dtype != object:
        return values
    typed = pa.array(values, from_pandas=True)
    is_numeric = pa.types.is_primitive(typed.type) and not pa.types.is_temporal(typed.type)
    return np.asarray(typed.cast(pa.float64())) if is_numeric else values


def _on_host(value: Any) -> Any:
    if not hasattr(value, "detach"):
        return value
    return (value.float() if str(value.dtype) == "torch.bfloat16" else value).numpy(force=True)


def _has_own_type(values: Any) -> bool:
    """Say whether it is an array or a series that Arrow can take whole."""
    return hasattr(values, "dtype") and values.dtype != object and values.ndim == 1


def _first_leaf(value: Any) -> Any:
    if not isinstance(value, list | tuple):
        return value
    return next((leaf for leaf in map(_first_leaf, value) if leaf is not None), None)


def _from_arrays(arrays: Sequence[NDArray[Any] | None]) -> Given:
    """Read arrays of several axes, which Arrow does not take."""
    filled = [one for one in arrays if one is not None and one.size]
    filled = filled or [one for one in arrays if one is not None and one.ndim > 1]
    if len(inner := {one.shape[1:] for one in filled}) > 1:
        first, second, *_ = inner
        raise _MisfitError(f"only the first axis may vary, and the others are {first} and {second}")
    items = np.concatenate([one.ravel() for one in filled])
    sizes = np.array([0 if one is None else len(one) for one in arrays])
    return _numbers(items, sizes, np.array([one is not None for one in arrays]), (-1, *inner.pop()))


def _from_arrow(column: pa.Array | pa.ChunkedArray, python_name: str | None = None) -> Given:
    """Read an Arrow column. With `python_name`, its floats were Python's, and become float32."""
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    column = column.storage if isinstance(column, pa.ExtensionArray) else column
    items, present, axes = column, is_valid(column), list[Ints]()
    while pa.types.is_nested(items.type) and hasattr(items.type, "value_type"):
        axes.append(lengths(items).astype(np.int64))
        items = items.flatten()
    items = items if axes else items.drop_null()
    items = items.dictionary_decode() if pa.types.is_dictionary(items.type) else items
    sizes = axes[0] if axes else present.astype(np.int64)
    if items.null_count:
        raise _MisfitError("a list has a null in it")
    if text_type := _text_type(items.type):
        if len(axes) > 1:
            raise _MisfitError("it has lists of lists of texts")
        texts = as_lists(items.cast(text_type), sizes, ~present) if axes else column.cast(text_type)
        return Given(OwnColumn(texts, (-1,) * len(axes)), present, sizes)
    if pa.types.is_null(items.type):  # nothing but empty lists, or no samples
        if len(column) and not present.any():
            raise _MisfitError("all of its values are absent")
        items = items.cast(pa.int64())
    if (
        pa.types.is_nested(items.type)
        or (numbers := items.to_numpy(False)).dtype.kind not in "biuf"
    ):
        raise _MisfitError(f"its values are {items.type}")
    if any(len(np.unique(axis)) > 1 for axis in axes[1:]):
        raise _MisfitError("only the first axis may vary, and its inner lists differ in length")
    if python_name and numbers.dtype == np.float64:
        numbers = _as_float32(python_name, numbers)
    shape = (-1, *(int(axis.max(initial=0)) for axis in axes[1:])) if axes else ()
    return _numbers(np.array(numbers), sizes, present, shape)


def _text_type(kind: pa.DataType) -> pa.DataType | None:
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        return pa.large_string()
    return pa.large_binary() if kind in (pa.binary(), pa.large_binary()) else None


def _as_float32(name: str, numbers: NDArray[np.float64]) -> NDArray[np.float32]:
    with np.errstate(over="ignore", invalid="ignore"):
        narrow = numbers.astype(np.float32)
        is_changed = abs(narrow - numbers) >= 0.5
    if is_changed.any():
        warnings.warn(
            f"Python's floats become float32, which turns {numbers[is_changed][0]} in {name!r} "
            f"into {narrow[is_changed][0]}; an array of float64 keeps its type",
            stacklevel=8,
        )
    return narrow


def _numbers(
    items: NDArray[Any], sizes: Ints, present: NDArray[np.bool_], shape: tuple[int, ...]
) -> Given:
    if items.dtype.kind not in "biuf" or items.itemsize > 8 or not all(shape[1:]):
        raise _MisfitError(f"its arrays are {items.dtype}, of the shape {shape}")
    column = make_column(items, sizes * math.prod(shape[1:]), present)
    return Given(OwnColumn(column, shape), present, sizes)
