"""Telling a file's compression from its first bytes, and unpacking it as a stream."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable
from typing import Any, BinaryIO

import pyarrow as pa

_MAGIC = {
    rb"\x1f\x8b": "gzip",
    rb"BZh[1-9]": "bzip2",
    rb"\xfd7zXZ": "xz",
    rb"\x28\xb5\x2f\xfd": "zstd",
}


class _KeptOpen(io.RawIOBase):
    """Reads a file for Arrow, which closes what it is given. The other unpackers do not."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        return self._file.read(size)


UNPACKERS: dict[str, Callable[[BinaryIO], Any]] = {
    "none": lambda file: file,
    "gzip": gzip.open,
    "bzip2": bz2.open,
    "xz": lzma.open,
    "zstd": lambda file: pa.CompressedInputStream(_KeptOpen(file), "zstd"),
}
#: What those streams raise where they are damaged or cut.
STREAM_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError)


def compression_of(head: bytes) -> str:
    """Return the key in `UNPACKERS` for a file that begins with these bytes."""
    return next((name for magic, name in _MAGIC.items() if re.match(magic, head)), "none")
