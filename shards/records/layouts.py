"""Undoing a writer's layout of a column.

A layout is a way to fit values into an Example's three types. All but bfloat16 are TensorFlow
Datasets'. A feature's `Spec.layout` lists those that it has.
"""

import math
import struct
import zlib
from collections.abc import Callable, Mapping
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarfold.shards.arrays import cut, sums_of
from tarfold.shards.format.media import open_with_pillow
from tarfold.shards.format.members import MAX_UNPACKED
from tarfold.shards.records.columns import Column, Columns
from tarfold.shards.records.raw_arrays import check_sizes, owner_of
from tarfold.shards.records.record import NUMBER_TYPES, BadValueError
from tarfold.shards.records.specs import BFLOAT16, Spec
from tarfold.shards.records.strings import Strings

#: A sequence of sequences, as its flat values beside the inner lengths.
RAGGED = "ragged"
#: Arrays with several open axes, as their bytes beside their shapes.
SHAPED = "shaped"
ZLIB = "zlib"
#: uint64 as the int64 with the same bits.
BITS = "bits"
#: A float32 image of one channel, as an RGBA PNG with the same bytes.
PNG = "png"
#: A sound as its values, of which a WAV file is made. The layout's next word is its rate.
WAV = "wav"
_FLAT, _LENGTHS = "ragged_flat_values", "ragged_row_lengths_0"
_WAV_HEAD = struct.Struct("<4sI4s4sIHHIIHH4sI")


def parts_of(name: str, spec: Spec) -> list[str]:
    """Name the features of a record that make up this one."""
    if RAGGED in spec.layout:
        return [f"{name}/{_FLAT}", f"{name}/{_LENGTHS}"]
    return [f"{name}/value", f"{name}/shape"] if SHAPED in spec.layout else [name]


def undone(columns: Columns, specs: Mapping[str, Spec]) -> Columns:
    """Return the columns with each feature that has a layout as its plain values."""
    columns = dict(columns)
    for name, spec in specs.items():
        keys = [(part, False) for part in parts_of(name, spec)]
        if spec.layout == (BFLOAT16,):
            for key in {(name, False), (name, True)} & columns.keys():
                columns[key] = [_widened(name, spec, part) for part in columns[key]]
        elif spec.layout and all(len(columns.get(key, ())) == 1 for key in keys):
            column = _undo(name, spec, *(columns.pop(key)[0] for key in keys))
            columns[name, column.steps is not None] = [column]
    return columns


def _widened(name: str, spec: Spec, column: Column) -> Column:
    if column.type not in ("bytes", "member"):
        return column
    check_sizes(name, spec, column.items.sizes, column.owners, 2, "bytes")
    floats = column.items.joined().view("<u2").astype("<u4") << 16
    return column._replace(items=Strings.cut(floats, 2 * column.items.sizes))


def _undo(name: str, spec: Spec, column: Column, beside: Column | None = None) -> Column:
    kind = "bytes" if {ZLIB, PNG, SHAPED} & {*spec.layout} else None
    kind = "int64" if BITS in spec.layout else kind
    if kind not in (None, column.type) or (beside and beside.type != "int64"):
        raise _misfit(name, f"it holds {column.type} values", column.records[0])
    if beside and not np.array_equal(beside.records, column.records):
        raise _misfit(
            name, "a part of it is missing", np.setxor1d(beside.records, column.records)[0]
        )
    if beside and RAGGED in spec.layout:
        column = _in_steps(name, spec, column, beside)
    if ZLIB in spec.layout:
        column = column._replace(items=Strings.of(_each(name, column, _inflated)))
    if BITS in spec.layout:
        column, sizes = column.as_single_items()
        return column._replace(type="bytes", items=Strings.cut(column.items, 8 * sizes))
    if WAV in spec.layout:
        return _as_sounds(name, spec, column)
    if PNG in spec.layout:
        return column._replace(type="array", items=_each(name, column, _float_image))
    if beside and SHAPED in spec.layout:
        shapes = iter(beside.items.tolist())

        def shaped(data: memoryview) -> NDArray[Any]:
            return np.frombuffer(data, spec.dtype).reshape(list(islice(shapes, len(spec.shape))))

        return column._replace(type="array", items=_each(name, column, shaped))
    return column


def _in_steps(name: str, spec: Spec, flat: Column, lengths: Column) -> Column:
    is_flat_array = bool(spec.dtype) and flat.type != "bytes"
    sizes = lengths.items * (abs(math.prod(spec.shape)) if is_flat_array else 1)
    totals = sums_of(sizes, lengths.counts)
    if len(wrong := np.flatnonzero(totals != flat.counts)) or (sizes < 0).any():
        raise _misfit(
            name, "its lengths do not add up", flat.records[wrong[0] if len(wrong) else 0]
        )
    return flat._replace(steps=lengths.counts, lengths=sizes)


def _each(name: str, column: Column, decode: Callable[[memoryview], Any]) -> list[Any]:
    results = []
    for data, owner in zip(column.items.views(), column.owners, strict=True):
        try:
            results.append(decode(data))
        except (OSError, ValueError, zlib.error) as error:
            raise _misfit(name, str(error), owner) from None
    return results


def _inflated(data: memoryview) -> bytes:
    plain = (stream := zlib.decompressobj()).decompress(data, MAX_UNPACKED)
    if not stream.eof:
        raise ValueError(f"it is cut short, or unpacks past the limit of {MAX_UNPACKED:,} bytes")
    return plain


def _float_image(data: memoryview) -> NDArray[Any]:
    return np.atleast_3d(np.asarray(open_with_pillow(data, "png"))).view("<f4")


def _as_sounds(name: str, spec: Spec, column: Column) -> Column:
    """Make a WAV file of each record's numbers. Libraries would put the time into some."""
    if column.type not in NUMBER_TYPES:
        raise _misfit(name, f"it holds {column.type} values", column.records[0])
    is_whole, rate, channels = column.type == "int64", int(spec.layout[1]), spec.shape[1]
    column, sizes = column.as_single_items()
    check_sizes(name, spec, sizes, column.owners, 1, "values")
    values = column.items.astype("<i2" if is_whole else "<f4")
    if is_whole and len(odd := np.flatnonzero(values != column.items)):
        raise BadValueError(
            f"{name!r} has the value {column.items[odd[0]]}, so it is no sound of 16 bits",
            "no --feature for it, which keeps the numbers",
            owner_of(column.owners, sizes, odd[0]),
        )
    frame = channels * values.itemsize
    form = (
        b"fmt ",
        16,
        1 if is_whole else 3,
        channels,
        rate,
        rate * frame,
        frame,
        8 * values.itemsize,
    )
    files = [
        _WAV_HEAD.pack(b"RIFF", 36 + own.nbytes, b"WAVE", *form, b"data", own.nbytes)
        + own.tobytes()
        for own in cut(values, sizes)
    ]
    return column._replace(type="bytes", items=Strings.of(files))


def _misfit(name: str, why: str, record: Any) -> BadValueError:
    return BadValueError(
        f"{name!r} is not what its description says: {why}",
        "the description that came with these files, or no --tfds",
        int(record),
    )
