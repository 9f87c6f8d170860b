"""The protobuf messages of messages.proto, with which other messages are told from Examples."""

from pathlib import Path
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessages

# Generated classes would clash with TensorFlow's in one process, so these have a pool of their own.
_DESCRIPTORS = FileDescriptorSet.FromString(Path(__file__).with_name("messages.binpb").read_bytes())
_CLASSES = GetMessages(_DESCRIPTORS.file, DescriptorPool())
SequenceExample, Unknown = (_CLASSES[f"tarfold.{name}"] for name in ("SequenceExample", "Unknown"))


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
