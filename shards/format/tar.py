"""The bytes of a shard: USTAR members with fixed metadata, and .npy headers of a fixed size.

`tarfile` and `numpy.save` take tens of microseconds per header, more than all other work on a small
sample. These headers have so few free fields that a template does.
"""

import re
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

BLOCK = 512
END = bytes(2 * BLOCK)
NPY_HEADER = 128
KEY_DIGITS = 10
JSON_SUFFIX = "json"


_NAME, _CHECKSUM, _ZERO = 100, slice(148, 154), ord("0")
_NPY_MAGIC = b"\x93NUMPY\x01\x00" + (NPY_HEADER - 10).to_bytes(2, "little")
_Size = TypeVar("_Size", int, NDArray[np.int64])


def padded(size: _Size) -> _Size:
    """Round up to whole tar blocks."""
    return (size + (BLOCK - 1)) // BLOCK * BLOCK


def sample_key(row: int) -> str:
    """Return the name that a sample's members share."""
    return f"{row:0{KEY_DIGITS}d}"


@lru_cache(maxsize=4096)
def unnumbered_header(suffix: str, size: int) -> bytes:
    """Make the header of a plain file of sample 0, owned by root and dated 1970."""
    name = f"{sample_key(0)}.{suffix}".encode("ascii").ljust(_NAME, b"\0")
    front = name + b"%07o\0%07o\0%07o\0%011o\0%011o\0" % (0o644, 0, 0, size, 0)
    back = (b"0" + bytes(100) + b"ustar\0" + b"00").ljust(BLOCK - 156, b"\0")
    return b"%b%06o\0 %b" % (front, sum(front) + sum(b" " * 8) + sum(back), back)


def number_headers(data: bytearray, starts: NDArray[np.int64], rows: NDArray[np.int64]) -> None:
    """Give the unnumbered headers that begin at `starts` the keys of these rows."""
    blocks, at = np.frombuffer(data, np.uint8).reshape(-1, BLOCK), starts // BLOCK
    tens, eights = (base ** np.arange(n)[::-1] for base, n in ((10, KEY_DIGITS), (8, 6)))
    digits = rows[:, None] // tens % 10
    checksums = (blocks[at, _CHECKSUM] - _ZERO) @ eights + digits.sum(axis=1)
    blocks[at, :KEY_DIGITS] = _ZERO + digits
    blocks[at, _CHECKSUM] = _ZERO + checksums[:, None] // eights % 8


def member_suffix(header: memoryview) -> str:
    """Read the suffix of a member's name from its header."""
    return bytes(header[KEY_DIGITS + 1 : _NAME]).rstrip(b"\0").decode("ascii")


def npy_bytes(array: NDArray[Any]) -> bytes:
    """Write an array as a .npy file."""
    return npy_header(array.dtype.str, array.shape) + array.tobytes()


@lru_cache(maxsize=4096)
def npy_header(descr: str, shape: tuple[int, ...]) -> bytes:
    """Make the start of a .npy file."""
    text = f"{{'descr': '{descr}', 'fortran_order': False, 'shape': {shape}}}"
    return (_NPY_MAGIC + text.encode("ascii")).ljust(NPY_HEADER - 1) + b"\n"


def npy_array(member: memoryview, dtype: str) -> NDArray[Any]:
    """View a .npy member as an array of the schema's type, so that nothing is unpickled."""
    shape = _npy_shape(bytes(member[len(_NPY_MAGIC) : NPY_HEADER]))
    return np.frombuffer(member[NPY_HEADER:], dtype).reshape(shape)


@lru_cache(maxsize=4096)
def _npy_shape(header: bytes) -> tuple[int, ...]:
    return tuple(map(int, re.findall(rb"\d+", header.partition(b"'shape'")[2])))
