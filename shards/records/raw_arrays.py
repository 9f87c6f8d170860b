"""Reading a column of strings or numbers as the arrays that its `Spec` describes."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarfold.shards.arrays import Ints
from tarfold.shards.records.columns import Column
from tarfold.shards.records.record import NUMBER_TYPES, BadValueError
from tarfold.shards.records.specs import Spec
from tarfold.shards.records.strings import Strings


def raw_arrays(name: str, spec: Spec, column: Column) -> Column:
    """Make one array of each string or array, and of each number list or step of one.

    The result's items are the arrays' bytes.
    """
    unit = np.dtype(spec.dtype).itemsize
    if column.type in ("bytes", "member"):
        check_sizes(name, spec, column.items.sizes, column.owners, unit, "bytes")
        if spec.dtype == "bool" and len(odd := np.flatnonzero(column.items.joined() > 1)):
            raise BadValueError(
                f"{name!r} has bytes other than 0 and 1, so it is no {spec}",
                "uint8",
                owner_of(column.owners, column.items.sizes, odd[0]),
            )
        return column
    if column.type is None and (column.lengths is None or not len(column.lengths)):
        return column._replace(items=Strings.of([]))
    if column.type == "array":
        owners, sizes = column.owners, np.array([item.size for item in column.items], np.int64)
        parts = zip(column.items, owners[:, None], sizes[:, None], strict=True)
        flat = [_cast(name, spec, item.ravel(), *where) for item, *where in parts]
        numbers = np.concatenate([np.empty(0, spec.dtype), *flat])
    else:
        column, sizes = column.as_single_items()
        owners = column.owners
        numbers = np.asarray(column.items, NUMBER_TYPES.get(column.type or "", spec.dtype))
        numbers = _cast(name, spec, numbers, owners, sizes)
    check_sizes(name, spec, sizes, owners, 1, "values")
    return column._replace(type=column.type or "bytes", items=Strings.cut(numbers, sizes * unit))


def shape_of(spec: Spec, size: int) -> tuple[int, ...]:
    """Return the shape of an array of so many bytes."""
    rest = size // (abs(math.prod(spec.shape)) * np.dtype(spec.dtype).itemsize)
    return tuple(rest if axis < 0 else axis for axis in spec.shape)


def owner_of(owners: Ints, sizes: Ints, at: int) -> int:
    """Return the record of the value at this place, among items of these sizes."""
    return int(owners[sizes.cumsum().searchsorted(at, "right")])


def check_sizes(name: str, spec: Spec, sizes: Ints, owners: Ints, unit: int, what: str) -> None:
    """Refuse sizes that do not fit the spec's shape, at `unit` for each value."""
    needed = abs(math.prod(spec.shape)) * unit
    open_ended = -1 in spec.shape
    if len(wrong := np.flatnonzero(sizes % needed if open_ended else sizes != needed)):
        raise BadValueError(
            f"{name!r} has {sizes[wrong[0]]} {what}, but {spec} takes "
            f"{'a multiple of ' if open_ended else ''}{needed}",
            "another type or shape in --feature; `tarfold inspect` suggests some",
            int(owners[wrong[0]]),
        )


def _cast(name: str, spec: Spec, numbers: NDArray[Any], owners: Ints, sizes: Ints) -> NDArray[Any]:
    """Cast the values of some arrays, which have these records and sizes."""
    if numbers.dtype == spec.dtype:
        return numbers
    with np.errstate(all="ignore"):
        cast = numbers.astype(spec.dtype)
        back = cast.real.astype(numbers.dtype)
    # Between signed and unsigned types a value can wrap there and back again.
    has_wrapped = (cast.real < 0) != (numbers < 0)
    changed = ((back != numbers) | has_wrapped) & ~(np.isnan(numbers) & np.isnan(cast))
    if changed.any():
        raise BadValueError(
            f"{name!r} has the value {numbers[changed][0]}, which {spec.dtype} cannot hold",
            f"{numbers.dtype} in --feature, which keeps every value",
            owner_of(owners, sizes, int(changed.argmax())),
        )
    return cast
