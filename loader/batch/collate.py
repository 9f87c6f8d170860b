"""Stacking one key of a batch from its samples' values, whatever a transform made of them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from numbers import Number
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tarfold.loader.batch.buffers import BufferPool
from tarfold.loader.batch.forms import Form, require_fill
from tarfold.shards.arguments import wrong
from tarfold.shards.arrays import Ints
from tarfold.shards.errors import DataError
from tarfold.shards.format.features import INDEX, MASK

#: An array, or a list of these.
Nested = Any
Shape = tuple[int, ...]


class _NotNumbersError(Exception):
    pass


class _MisfitError(Exception):
    """Carries the axis on which a value does not fit, and its size there."""


def collate(form: Form, values: list[Any], rows: Ints, pool: BufferPool) -> dict[str, Any]:
    """Stack one key's values, where None is absent. Returns its entry and those beside it."""
    entries: dict[str, Any] = {form.key: values}
    present = np.array([value is not None for value in values])
    if form.present_key:
        entries[form.present_key] = present
    if form.is_objects and not any(isinstance(v, np.ndarray | torch.Tensor) for v in values):
        return entries
    if form.is_listed and not all(
        isinstance(v, Number) or getattr(v, "ndim", 1) == 0 for v in values
    ):
        return entries | {form.key: [_as_tensors(form, value) for value in values]}
    from_torch = [isinstance(leaf, torch.Tensor) for leaf in _leaves(values)]
    if not from_torch and form.dtype is None:
        if not (form.pad and present.all()):
            return entries
        values = [np.empty(0, np.int64)] * len(values)  # empty lists, which tell no type
    shapes = {getattr(value, "shape", None) for value in values} if form.pads_if_needed else ()
    if len(shapes) == 1 and present.any():
        form = replace(form, dtype=None, shape=(), padded_axes=0, length_key=None, shape_key=None)
    is_padded = form.padded_axes or form.pad
    if not is_padded and all(isinstance(value, torch.Tensor) for value in values):
        _require_one_shape(form, [tuple(value.shape) for value in values], rows)
        return {**entries, form.key: torch.stack(values)}
    try:
        nested = [None if value is None else _as_arrays(value) for value in values]
    except _NotNumbersError:
        return entries
    # A member that cannot be decoded is None too, and its row is masked.
    is_encoded = form.feature is not None and form.feature.content == "encoded"
    if not (form.present_key or is_encoded or present.all()):
        raise DataError(
            f"the transform gave {form.key!r} for some samples, but not for sample "
            f"{rows[present.argmin()]}",
            fix="return the same keys for every sample",
        )
    entries.update(_stack(form, nested, rows, pool))
    # A transform's tensors are channels-first already, by torch's custom.
    if form.is_image and not any(from_torch):
        entries[form.key] = channels_first(form, entries[form.key])
    if from_torch and all(from_torch):
        first, *others = {leaf.dtype for leaf in _leaves(values)}
        if not others and _is_torchs_alone(first):
            entries[form.key] = torch.from_numpy(entries[form.key]).to(first)
    return entries


def own_columns(samples: list[dict[str, Any]], rows: Ints) -> dict[str, Any]:
    """Stack `__index__` and `__mask__`, which a transform may have set or left out."""
    index, mask = rows.copy(), np.ones(len(rows), bool)
    for at, sample in enumerate(samples):
        for key, column in ((INDEX, index), (MASK, mask)):
            if (value := sample.get(key)) is None:
                continue
            if not (isinstance(value, Number) or getattr(value, "ndim", None) == 0):
                what = "true or false" if key == MASK else "a row's number"
                raise wrong(f"the transform's {key}", what, value, "another key for that value")
            column[at] = value
    return {INDEX: index, MASK: mask}


def channels_first(form: Form, images: NDArray[Any]) -> NDArray[Any]:
    """View images with their channels first. What a transform made no image of is left alone."""
    is_image = images.ndim == 1 + len(form.shape) and images.shape[-1] <= max(form.shape[-1], 4)
    return np.moveaxis(images, -1, -3) if is_image else images


def too_long(form: Form, row: int, size: int, limit: int, axis: int = 0) -> DataError:
    """Make the error for a value that does not fit its padding."""
    if form.is_short_step and not axis:
        return DataError(
            f"the transform made {form.key!r} of sample {row} longer than its step's {limit}",
            fix="Pad('batch') or one length, since a step's is chosen before the transform",
        )
    return DataError(
        f"{form.key!r} of sample {row} has length {size}{f' on axis {axis}' if axis else ''}, "
        f"but is padded to {limit}",
        fix="a transform that cuts it, or gives all one shape under another key"
        if axis
        else f"pad={{{form.key!r}: {size}}} or more, or Pad({limit}, truncate=True) to cut it",
    )


def _as_tensors(form: Form, value: Any) -> Any:
    """Turn one sample's value into a tensor, or into lists of them where its items differ."""
    is_list = bool(form.feature.list_axes if form.feature else form.shape)
    if value is None and not is_list:
        return None
    if form.dtype and (value is None or (isinstance(value, list) and not value)):
        value = np.zeros((0, *form.shape[1:]), form.dtype)
    if isinstance(value, torch.Tensor):
        return value
    try:
        arrays = _as_arrays(value)
    except _NotNumbersError:
        return value

    is_torchs = any(isinstance(leaf, torch.Tensor) for leaf in _leaves([value]))

    def tensors(part: Nested, depth: int) -> Any:
        if isinstance(part, list):
            shapes = {one.shape if isinstance(one, np.ndarray) else None for one in part}
            if len(shapes) != 1 or None in shapes:
                return [tensors(one, depth + 1) for one in part]
            part = np.stack(part)
        array = np.require(part, requirements=["C", "W"]).reshape(part.shape)
        if form.is_image and not is_torchs:
            array = channels_first(replace(form, shape=form.shape[depth:]), array[None])[0]
        return torch.from_numpy(array)

    return tensors(arrays, 0)


def _stack(form: Form, values: list[Nested], rows: Ints, pool: BufferPool) -> dict[str, Any]:
    if form.padding:
        lists = [value for value in values if value is not None and _extent(value)]
        form = form.fitted(max(map(len, lists), default=0))
        if form.truncates and lists:
            values = [value if value is None else value[: form.pad] for value in values]
    shapes = [_extent(value) for value in values if value is not None]
    found = max(shapes, key=len, default=())
    dtypes = {leaf.dtype for leaf in _leaves(values)}
    # The schema's padding holds as long as the values still have the schema's axes.
    as_schema = form.dtype is not None and (len(found) == len(form.shape) or not dtypes)
    if as_schema:
        padded = form.padded_axes
        shape = form.shape if not dtypes else (*form.shape[:padded], *found[padded:])
    else:
        padded = 1 if form.pad and found else 0
        shape = (form.pad or 0, *found[1:]) if padded else found
    out = pool.empty((len(values), *shape), _common_dtype(dtypes) if dtypes else form.dtype or "")
    if padded or len(shapes) < len(values):
        require_fill(form.key, form.fill, out.dtype)
        out.fill(form.fill)
    for at, value in enumerate(values):
        try:
            if value is not None:
                _fill(out[at, ...], value, padded, 0)
        except _MisfitError as misfit:
            axis, size = misfit.args
            if axis < padded:
                raise too_long(form, rows[at], size, shape[axis], axis) from None
            raise _differs(form, rows[at], _extent(value), shape, shapes) from None
    entries = {form.key: out}
    if padded and form.length_key:
        entries[form.length_key] = np.array([0 if v is None else len(v) for v in values], np.int64)
    if as_schema:
        entries.update(_inner_sizes(form, values))
    return entries


def _inner_sizes(form: Form, values: list[Nested]) -> Iterator[tuple[str, Ints]]:
    """Yield each step's length and each item's shape, where those vary."""
    lists = len(form.feature.list_axes) if form.feature else 0
    if form.step_length_key:
        lengths = np.zeros((len(values), form.shape[0]), np.int64)
        for at, step in _at_depth(values, 2):
            lengths[at] = len(step)
        yield form.step_length_key, lengths
    if form.shape_key:
        shapes = np.zeros((len(values), *form.shape[:lists], len(form.shape) - lists), np.int64)
        for at, item in _at_depth(values, 1 + lists):
            shapes[at] = _extent(item)
        yield form.shape_key, shapes


def _at_depth(value: Nested, depth: int) -> Iterator[tuple[tuple[int, ...], Nested]]:
    if value is None:
        return
    if not depth:
        yield (), value
        return
    for at, part in enumerate(value):
        for below, item in _at_depth(part, depth - 1):
            yield (at, *below), item


def _fill(out: NDArray[Any], value: Nested, padded: int, axis: int) -> None:
    sizes = (len(value),) if isinstance(value, list) else value.shape
    if len(sizes) != out.ndim and not (isinstance(value, list) and out.ndim):
        raise _MisfitError(padded, 0)
    if sizes != out.shape:
        for at, (size, room) in enumerate(zip(sizes, out.shape, strict=False), axis):
            if size > room or (size < room and at >= padded):
                raise _MisfitError(at, size)
    if isinstance(value, list):
        for at, part in enumerate(value):
            _fill(out[at, ...], part, padded, axis + 1)
    else:
        out[tuple(slice(size) for size in sizes)] = value


def _leaves(value: Any) -> Iterator[Any]:
    for part in value:
        if isinstance(part, list | tuple):
            yield from _leaves(part)
        elif part is not None:
            yield part


def _is_torchs_alone(dtype: torch.dtype) -> bool:
    """Say whether it is a type that NumPy lacks, such as bfloat16. float32 holds their values."""
    return dtype.is_floating_point and dtype.itemsize < 4 and dtype != torch.float16


def _as_arrays(value: Any) -> Nested:
    if isinstance(value, torch.Tensor):
        return (value.float() if _is_torchs_alone(value.dtype) else value).numpy(force=True)
    if isinstance(value, list | tuple):
        if not value or not all(isinstance(part, Number) for part in value):
            return [_as_arrays(part) for part in value]
    elif not isinstance(value, Number) and not (
        hasattr(value, "__array__") or hasattr(value, "__array_interface__")
    ):
        raise _NotNumbersError
    array = np.asarray(value)
    if array.dtype.kind not in "biufc":
        raise _NotNumbersError
    # A TFRecord's floats are float32, and so is torch's default.
    first = value[0] if isinstance(value, list | tuple) else value
    is_python = type(first) in (float, int) and array.dtype == np.float64
    return array.astype(np.float32) if is_python else array


def _extent(value: Nested) -> tuple[int, ...]:
    if not isinstance(value, list):
        return tuple(value.shape)
    return (len(value), *max(map(_extent, value), key=len, default=()))


def _common_dtype(dtypes: set[np.dtype[Any]]) -> str:
    common = np.result_type(*dtypes)
    # An integer 0 among float32 values should not make this one batch float64.
    return "float32" if common == np.float64 and common not in dtypes else common.name


def _require_one_shape(form: Form, shapes: Sequence[tuple[int, ...]], rows: Ints) -> None:
    for row, shape in zip(rows, shapes, strict=True):
        if shape != shapes[0]:
            raise _differs(form, row, shape, shapes[0], shapes)


def _differs(
    form: Form, row: int, shape: Shape, others: Shape, shapes: Sequence[Shape]
) -> DataError:
    fix = "a transform that gives them one shape"
    if form.is_image:
        fix += ", or image_size=(height, width) unless the transform changes their size"
    elif len({one[1:] for one in shapes}) == 1 and all(shapes):  # `pad` is for the first axis
        fix += f", or pad={{{form.key!r}: {max(shapes)[0]}}} or more"
    return DataError(
        f"{form.key!r} of sample {row} has shape {shape}, but others in its batch {others}", fix=fix
    )
