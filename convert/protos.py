"""TensorFlow's messages, declared in a pool of our own.

Generated classes would clash with TensorFlow's whenever both are in one process.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

_Field = descriptor_pb2.FieldDescriptorProto

# "name number type", where "*" repeats the type, "{}" makes it a map's values, and "|" puts the
# field in the message's oneof. An Example is a SequenceExample that has only its first field.
_MESSAGES = {
    "Unknown": [],
    "BytesList": ["value 1 bytes*"],
    "FloatList": ["value 1 float*"],
    "Int64List": ["value 1 int64*"],
    "Feature": ["bytes_list 1 BytesList|", "float_list 2 FloatList|", "int64_list 3 Int64List|"],
    "Entry": ["key 1 string", "value 2 Feature"],
    "Features": ["feature 1 Feature{}"],
    "FeatureList": ["feature 1 Feature*"],
    "FeatureLists": ["feature_list 1 FeatureList{}"],
    "SequenceExample": ["context 1 Features", "feature_lists 2 FeatureLists"],
    "Dim": ["size 1 int64", "name 2 string"],
    "Shape": ["dim 2 Dim*"],
    "Tensor": [
        "dtype 1 int32",
        "tensor_shape 2 Shape",
        "version_number 3 int32",
        "tensor_content 4 bytes",
        "float_val 5 float*",
        "double_val 6 double*",
        "int_val 7 int32*",
        "scomplex_val 9 float*",
        "int64_val 10 int64*",
        "bool_val 11 bool*",
        "dcomplex_val 12 double*",
        "half_val 13 int32*",
        "uint32_val 16 uint32*",
        "uint64_val 17 uint64*",
    ],
}


def _declare(message: Any, text: str) -> None:
    name, number, kind = text.split()
    field = message.field.add(name=name, number=int(number), label=_Field.LABEL_OPTIONAL)
    base = kind.rstrip("*|{}")
    if kind.endswith("{}"):
        entry = message.nested_type.add(name=name.title().replace("_", "") + "Entry")
        entry.options.map_entry = True
        _declare(entry, "key 1 string")
        _declare(entry, f"value 2 {base}")
        base = f"{message.name}.{entry.name}"
    if kind.endswith(("*", "{}")):
        field.label = _Field.LABEL_REPEATED
    if kind.endswith("|"):
        if not message.oneof_decl:
            message.oneof_decl.add(name="kind")
        field.oneof_index = 0
    if base.islower():
        field.type = getattr(_Field, f"TYPE_{base.upper()}")
    else:
        field.type, field.type_name = _Field.TYPE_MESSAGE, f".tarfold.{base}"


def _classes(*names: str) -> list[Any]:
    file = descriptor_pb2.FileDescriptorProto(name="tarfold", package="tarfold", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for text in fields:
            _declare(message, text)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    found = (pool.FindMessageTypeByName(f"tarfold.{name}") for name in names)
    return [message_factory.GetMessageClass(descriptor) for descriptor in found]


Entry, SequenceExample, Tensor, Unknown = _classes("Entry", "SequenceExample", "Tensor", "Unknown")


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
