"""Serialized `TensorProto`s, as `tf.io.serialize_tensor` and `tf.make_tensor_proto` write them."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarfold.convert.sources.tfrecord.example import Tensor, parse_exactly
from tarfold.shards.format import MAX_AXES, MAX_VALUES

_BFLOAT16 = 14
# By TensorFlow's DataType number: the type, the field that lists its values, and their type there.
_TYPES = {
    1: ("float32", "float_val", "float32"),
    2: ("float64", "double_val", "float64"),
    3: ("int32", "int_val", "int32"),
    4: ("uint8", "int_val", "uint8"),
    5: ("int16", "int_val", "int16"),
    6: ("int8", "int_val", "int8"),
    8: ("complex64", "scomplex_val", "float32"),
    9: ("int64", "int64_val", "int64"),
    10: ("bool", "bool_val", "bool"),
    11: ("int8", "int_val", "int8"),  # 11 to 13, 15 and 16 are the quantized integers
    12: ("uint8", "int_val", "uint8"),
    13: ("int32", "int_val", "int32"),
    _BFLOAT16: ("uint16", "half_val", "uint16"),
    15: ("int16", "int_val", "int16"),
    16: ("uint16", "int_val", "uint16"),
    17: ("uint16", "int_val", "uint16"),
    18: ("complex128", "dcomplex_val", "float64"),
    19: ("float16", "half_val", "uint16"),
    22: ("uint32", "uint32_val", "uint32"),
    23: ("uint64", "uint64_val", "uint64"),
}
_HEAD_FIELDS = {"dtype", "tensor_shape", "version_number"}
#: A short list of values stands for a longer tensor, so a few bytes could claim any amount.
_MAX_REPEATED_BYTES = 2**26


def parse_tensor(data: bytes) -> NDArray[Any] | None:
    """Parse a numeric tensor. Returns None unless all of `data` is one.

    bfloat16 becomes float32, which holds each of its values exactly.
    """
    # Every writer starts with the type and the shape; this spares other bytes the parser.
    if data[:1] != b"\x08" or data[2:3] != b"\x12" or data[1] not in _TYPES:
        return None
    message = parse_exactly(Tensor, data)
    if message is None or message.dtype not in _TYPES:
        return None
    shape = [dim.size for dim in message.tensor_shape.dim]
    if len(shape) > MAX_AXES or min(shape, default=0) < 0:
        return None
    if math.prod(max(size, 1) for size in shape) > MAX_VALUES:
        return None
    values = _values(message, math.prod(shape))
    if values is not None and message.dtype == _BFLOAT16:
        values = (values.astype(np.uint32) << 16).view(np.float32)
    return None if values is None else values.reshape(shape)


def _values(message: Any, count: int) -> NDArray[Any] | None:
    dtype, field, listed_as = _TYPES[message.dtype]
    size = count * np.dtype(dtype).itemsize
    filled = {descriptor.name for descriptor, _ in message.ListFields()} - _HEAD_FIELDS
    if filled == {"tensor_content"}:
        content = message.tensor_content
        return np.frombuffer(content, dtype) if len(content) == size else None
    if filled - {field}:
        return None
    listed = np.array(getattr(message, field)[:]).astype(listed_as)
    if listed.nbytes > size or listed.nbytes % np.dtype(dtype).itemsize:
        return None
    values = listed.view(dtype)
    if len(values) == count:
        return values
    if size > _MAX_REPEATED_BYTES:
        return None
    # TensorFlow repeats the last value to fill the shape, and takes no values as zeros.
    return np.pad(values, (0, count - len(values)), "edge" if len(values) else "constant")
