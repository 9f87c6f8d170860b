"""Parsing the protobuf messages of messages.proto, and an Example into plain values."""

from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessages

from tarfold.convert.records.record import ABSENT, Record, Value, join_steps
from tarfold.convert.sources.tfrecord.oversize import require_parsable

# Generated classes would clash with TensorFlow's in one process, so these have a pool of their own.
_DESCRIPTORS = FileDescriptorSet.FromString(Path(__file__).with_name("messages.binpb").read_bytes())
_CLASSES = GetMessages(_DESCRIPTORS.file, DescriptorPool())
MapEntry, SequenceExample, Tensor, Unknown = (
    _CLASSES[f"tarfold.{name}"] for name in ("MapEntry", "SequenceExample", "Tensor", "Unknown")
)


def parse_record(data: bytes) -> Record | None:
    """Parse an Example or a SequenceExample. Returns None for any other kind of message."""
    require_parsable(data)
    message = parse_exactly(SequenceExample, data)
    if message is None:
        return None
    if any(_is_wrapped(name) for name in message.context.feature if name[:1] == "\n"):
        return None
    return record_of(message)


def record_of(message: Any) -> Record:
    """Turn a parsed SequenceExample into plain values."""
    features = message.context.feature
    record = {(name, False): _value(name, features[name]) for name in features}
    if message.HasField("feature_lists"):
        for name, steps in message.feature_lists.feature_list.items():
            record[name, True] = join_steps(name, [_value(name, step) for step in steps.feature])
    return record


def _is_wrapped(name: str) -> bool:
    """Say whether a name is a whole feature, as it parses in a message that holds Examples."""
    inner = parse_exactly(MapEntry, name.encode())
    return inner is not None and inner.value.WhichOneof("kind") is not None


def _value(name: str, feature: Any) -> Value:
    kind = feature.WhichOneof("kind")
    if kind is None:
        return ABSENT
    holder = getattr(feature, kind)
    values = holder.value
    count = len(values)
    if kind == "bytes_list":
        return Value("bytes", values[:])
    if kind == "int64_list":
        return Value("int64", np.fromiter(values, np.int64, count))
    # Serialized again, the list ends in its floats' own bits, with no Python float in between.
    packed = holder.SerializeToString()
    return Value("float", np.frombuffer(packed, "<f4", count, len(packed) - 4 * count))


def parse_exactly(kind: Any, data: bytes) -> Any:
    """Parse `data` as `kind`, or return None if any of it is something else.

    Protobuf keeps unknown fields in silence, so nearly any message parses as any other.
    """
    try:
        message = kind.FromString(data)
    except (DecodeError, UnicodeDecodeError):
        return None
    size = message.ByteSize()
    message.DiscardUnknownFields()
    return message if message.ByteSize() == size else None
