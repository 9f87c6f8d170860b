"""Making pictures of arrays, where `--feature` says `image` or `mask`.

Each array becomes the bytes of an .npy file, which all later stages take for one more image format.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarfold.shards.arrays import cut
from tarfold.shards.errors import feature_flag
from tarfold.shards.format.media import NPY_START, media_format
from tarfold.shards.format.members import npy_numbers
from tarfold.shards.format.tar import npy_bytes
from tarfold.shards.records.columns import Column, Columns, columns_of
from tarfold.shards.records.raw_arrays import raw_arrays, shape_of
from tarfold.shards.records.record import NUMBER_TYPES, BadValueError, Record, Value
from tarfold.shards.records.specs import Spec
from tarfold.shards.records.tensor import parse_tensor

#: The first bytes of an .npy file and of a tensor.
_ARRAY_STARTS = [NPY_START[0], 8]


def with_pictures(columns: Columns, specs: Mapping[str, Spec]) -> Columns:
    """Return the columns with the arrays of each picture as .npy files. Image files stay."""
    columns = dict(columns)
    for name, spec in specs.items():
        keys = sorted({(name, False), (name, True)} & columns.keys())
        parts = [part for key in keys for part in columns[key]]
        if not (spec.is_picture and any(_may_hold_arrays(spec, part) for part in parts)):
            continue
        last = max(part.records.max(initial=0) for part in parts)
        records: list[Record] = [{} for _ in range(last + 1)]
        for at, value in (found for part in parts for found in _values(name, spec, part)):
            try:
                records[at] |= as_pictures(name, spec, value)
            except BadValueError as error:
                error.record = at
                raise
        columns = {key: own for key, own in columns.items() if key not in keys}
        columns |= columns_of(records)
    return columns


def as_pictures(name: str, spec: Spec, value: Value) -> Record:
    """Turn one record's value into files. Steps that are the rows of one picture cease to be."""
    if value.type is None:
        return {(name, value.steps is not None): value}
    if value.type in NUMBER_TYPES:
        value = _as_arrays(name, spec, value)
    files = [_files(name, spec, item) for item in value.items]
    steps = value.steps and [sum(map(len, step)) for step in cut(files, value.steps)]
    # A tar's member keeps its suffix, so it must keep its bytes too.
    kind = "member" if value.type == "member" and not spec.picture else "bytes"
    return {(name, steps is not None): Value(kind, [one for own in files for one in own], steps)}


def _may_hold_arrays(spec: Spec, column: Column) -> bool:
    if column.type in ("bytes", "member") and not (spec.picture or spec.dtype):
        return bool(np.isin(column.items.first_bytes(), _ARRAY_STARTS).any())
    return column.type is not None


def _values(name: str, spec: Spec, column: Column) -> Iterator[tuple[int, Value]]:
    """Yield each record's position and value, with the type and shape of a description."""
    if spec.dtype and column.type not in (None, "array"):
        column = raw_arrays(name, replace(spec, meaning="array"), column)
        flat = (np.frombuffer(data, spec.dtype) for data in column.items.views())
        arrays = [one.reshape(shape_of(spec, one.nbytes)) for one in flat]
        column = column._replace(type="array", items=arrays)
    items = column.items.views() if column.type in ("bytes", "member") else column.items
    if column.type is None:
        items = []  # an untyped `Value` never holds an array
    steps = column.step_lengths()
    for at, own, lengths in zip(column.records, cut(items, column.counts), steps, strict=True):
        yield int(at), Value(column.type, own, lengths)


def _as_arrays(name: str, spec: Spec, value: Value) -> Value:
    """Take a list of numbers for a picture, and steps of them for its rows or else for frames."""
    numbers, steps = value.items, value.steps
    if steps is None:
        return Value("array", [numbers])
    if not spec.picture and len(set(steps)) > 1:
        what = f"{name!r} has rows of {min(steps)} to {max(steps)} values, so it is no picture"
        raise BadValueError(what, "rows of one length")
    if len(set(steps)) == 1 and not (spec.picture and steps[0] == math.prod(spec.picture)):
        return Value("array", [numbers.reshape(len(steps), steps[0])])
    return Value("array", cut(numbers, steps), [1] * len(steps))


def _files(name: str, spec: Spec, item: Any) -> list[Any]:
    """Make the files of an array or a string: one, or one for each frame of a stack."""
    if isinstance(item, np.ndarray):
        return list(map(npy_bytes, _frames(name, spec, item)))
    if (array := npy_numbers(item)) is not None:
        frames = _frames(name, spec, array)
        is_whole = frames and frames[0].shape == array.shape
        return [item] if is_whole else list(map(npy_bytes, frames))
    if (array := parse_tensor(item)) is not None:
        return _files(name, spec, array)
    if not spec.picture:
        return [item]
    if len(item) == math.prod(spec.picture):
        return _files(name, spec, np.frombuffer(item, np.uint8))
    if encoding := media_format(item):
        what = f"{name!r} is a {encoding.upper()} file, which has a size of its own"
        raise BadValueError(what, feature_flag(name, spec.meaning))
    raise BadValueError(
        f"{name!r} has {len(item)} bytes, but {spec} takes {math.prod(spec.picture)}, as uint8",
        f"another shape; or give their type, as in {feature_flag(name, 'float32[65,65]')}, and "
        f"then reshard with {feature_flag(name, spec.meaning)}",
    )


def _frames(name: str, spec: Spec, array: NDArray[Any]) -> list[NDArray[Any]]:
    """Check an array, and return it as [H, W] or [H, W, C]. Only a given shape cuts a stack."""
    shape, wanted = array.shape, spec.picture
    what = f"{name!r} is {array.dtype}[{','.join(map(str, shape))}]"
    if len(shape) in (3, 4) and not shape[0] and all(shape[1:]):  # a stack of no frames
        if _are_alike(shape[1:], wanted):
            return []
        flag = feature_flag(name, replace(spec, picture=shape[1:]))
        raise BadValueError(f"{what}, which is no picture", f"{flag} for a list of frames")
    if array.dtype.kind not in "biuf" or array.itemsize > 8 or not array.size:
        fix = "no --feature for it, which keeps the array"
        raise BadValueError(f"{what}, and a picture has real numbers, at least one", fix)
    if not wanted:
        if array.ndim in (2, 3):
            return [array]
        raise BadValueError(
            f"{what}, and a picture is [height, width] or [height, width, channels]",
            _shape_advice(name, spec, shape),
        )
    if _are_alike(shape, wanted) or shape == (array.size,) == (math.prod(wanted),):
        return [array.reshape(wanted)]
    if _are_alike(shape[1:], wanted):
        return list(array.reshape(-1, *wanted))
    raise BadValueError(
        f"{what}, which does not fit {spec}, of {math.prod(wanted)} values",
        feature_flag(name, spec.meaning)
        if len(shape) in (2, 3)
        else _shape_advice(name, spec, shape),
    )


def _are_alike(shape: tuple[int, ...], other: tuple[int, ...]) -> bool:
    """Say whether two shapes are the same, but for an axis of one channel."""
    return shape in (other, (*other, 1)) or (*shape, 1) == other


def _shape_advice(name: str, spec: Spec, shape: tuple[int, ...]) -> str:
    if len(shape) == 4:
        return f"{feature_flag(name, replace(spec, picture=shape[1:]))} for a list of frames"
    if len(shape) == 1 and (side := math.isqrt(shape[0])) ** 2 == shape[0] > 1:
        return f"{feature_flag(name, replace(spec, picture=(side, side)))} if it is square"
    return f"its shape, as in {feature_flag(name, f'{spec.meaning}[H,W,C]')}"
