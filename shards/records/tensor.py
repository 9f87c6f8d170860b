"""Serialized `TensorProto`s, as `tf.io.serialize_tensor` and `tf.make_tensor_proto` write them."""

import math
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarfold.shards.format import MAX_AXES, MAX_VALUES
from tarfold.shards.records import wire

# TensorProto's fields.
_DTYPE, _SHAPE, _VERSION, _CONTENT, _FLOATS, _DOUBLES, _INTS = range(1, 8)
_COMPLEX64, _INT64S, _BOOLS, _COMPLEX128, _HALVES, _UINT32S, _UINT64S = 9, 10, 11, 12, 13, 16, 17
_FIXED = {"float32": wire.FIXED32, "float64": wire.FIXED64}
_BFLOAT16 = 14
# By TensorFlow's DataType number: the type, the field that lists its values, and their type there.
_TYPES = {
    1: ("float32", _FLOATS, "float32"),
    2: ("float64", _DOUBLES, "float64"),
    3: ("int32", _INTS, "int32"),
    4: ("uint8", _INTS, "uint8"),
    5: ("int16", _INTS, "int16"),
    6: ("int8", _INTS, "int8"),
    8: ("complex64", _COMPLEX64, "float32"),
    9: ("int64", _INT64S, "int64"),
    10: ("bool", _BOOLS, "bool"),
    11: ("int8", _INTS, "int8"),  # 11 to 13, 15 and 16 are the quantized integers
    12: ("uint8", _INTS, "uint8"),
    13: ("int32", _INTS, "int32"),
    _BFLOAT16: ("uint16", _HALVES, "uint16"),
    15: ("int16", _INTS, "int16"),
    16: ("uint16", _INTS, "uint16"),
    17: ("uint16", _INTS, "uint16"),
    18: ("complex128", _COMPLEX128, "float64"),
    19: ("float16", _HALVES, "uint16"),
    22: ("uint32", _UINT32S, "uint32"),
    23: ("uint64", _UINT64S, "uint64"),
}
#: A short list of values stands for a longer tensor, so a few bytes could claim any amount.
_MAX_REPEATED_BYTES = 2**26


def parse_tensor(data: bytes | memoryview) -> NDArray[Any] | None:
    """Parse a numeric tensor. Returns None unless all of `data` is one.

    bfloat16 becomes float32, which holds each of its values exactly.
    """
    # Every writer starts with the type and the shape; this spares other bytes the parser.
    if data[:1] != b"\x08" or data[2:3] != b"\x12" or data[1] not in _TYPES:
        return None
    try:
        shape, content, listed = _parts(memoryview(data)[2:], data[1])
        if len(shape) > MAX_AXES or min(shape, default=0) < 0:
            return None
        if math.prod(max(size, 1) for size in shape) > MAX_VALUES:
            return None
        values = _values(data[1], math.prod(shape), content, listed)
    except wire.MalformedError:
        return None
    if values is not None and data[1] == _BFLOAT16:
        values = (values.astype(np.uint32) << 16).view(np.float32)
    return None if values is None else values.reshape(shape)


def _parts(data: memoryview, data_type: int) -> tuple[list[int], memoryview, bytearray]:
    """Return the shape, the raw content, and the listed values as if they were packed."""
    _, field, listed_as = _TYPES[data_type]
    shape, content, listed = list[int](), data[:0], bytearray()
    for number, kind, body in wire.fields(data):
        if number == field:
            listed += wire.packed(kind, body, _FIXED.get(listed_as, wire.VARINT))
        elif (number, kind) == (_CONTENT, wire.DELIMITED):
            content = body
        elif (number, kind) == (_SHAPE, wire.DELIMITED):
            shape += (_axis(*dim) for dim in islice(wire.fields(body), MAX_AXES + 1))
        elif (number, kind) != (_VERSION, wire.VARINT):
            raise wire.MalformedError
    return shape, content, listed


def _axis(number: int, kind: int, dim: memoryview) -> int:
    """Read the size of a shape's axis, which may also have a name."""
    if (number, kind) != (2, wire.DELIMITED):
        raise wire.MalformedError
    parts = {(number, kind): body for number, kind, body in wire.fields(dim)}
    if parts.keys() - {(1, wire.VARINT), (2, wire.DELIMITED)}:
        raise wire.MalformedError
    return int(wire.varints(parts.get((1, wire.VARINT), dim[:0])).sum())


def _values(
    data_type: int, count: int, content: memoryview, packed: bytearray
) -> NDArray[Any] | None:
    dtype, _, listed_as = _TYPES[data_type]
    size = count * np.dtype(dtype).itemsize
    if content:
        return np.frombuffer(content, dtype) if len(content) == size and not packed else None
    if listed_as in _FIXED:
        listed = np.frombuffer(packed, listed_as)
    else:
        listed = wire.varints(memoryview(packed)).astype(listed_as)
    if listed.nbytes > size or listed.nbytes % np.dtype(dtype).itemsize:
        return None
    values = listed.view(dtype)
    if len(values) == count:
        return values
    if size > _MAX_REPEATED_BYTES:
        return None
    # TensorFlow repeats the last value to fill the shape, and takes no values as zeros.
    return np.pad(values, (0, count - len(values)), "edge" if len(values) else "constant")
