"""Reading .npy files that other programs wrote, and unpacking the gzipped files of their tars."""

import gzip
import io
import math
import re
import zlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

MAX_UNPACKED = 2**30
# NumPy parses this with `ast`, which some Pythons' threads cannot share.
_NPY = re.compile(
    rb"\x93NUMPY(?:\x01\0(..)|[\x02\x03]\0(....))"
    rb"\{'descr': '([<>|=][biufc]\d\d?)', 'fortran_order': (True|False), 'shape': \(([\d, ]*)\)",
    re.DOTALL,
)


class NpyHeader(NamedTuple):
    """What a .npy file of plain numbers says of itself."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    is_fortran: bool
    size: int


def read_npy_header(data: bytes | memoryview) -> NpyHeader | None:
    """Read a header. Returns None unless it is that of plain numbers, as NumPy writes it."""
    if not (match := _NPY.match(data)):
        return None
    try:
        dtype, shape = np.dtype(match[3].decode()), tuple(map(int, re.findall(rb"\d+", match[5])))
    except (TypeError, ValueError):
        return None
    size = match.end(1 if match[1] else 2) + int.from_bytes(match[1] or match[2], "little")
    is_whole = len(data) >= size + math.prod(shape) * dtype.itemsize
    return NpyHeader(dtype, shape, match[4] == b"True", size) if is_whole else None


def npy_numbers(data: bytes | memoryview) -> NDArray[Any] | None:
    """Copy a .npy file's array, if `read_npy_header` reads it."""
    if not (header := read_npy_header(data)):
        return None
    flat = np.frombuffer(data, header.dtype, math.prod(header.shape), header.size)
    array = flat.reshape(header.shape, order="F" if header.is_fortran else "C")
    return array.astype(flat.dtype.name)


def unzipped(name: str, data: bytes, limit: int = MAX_UNPACKED) -> bytes:
    """Unpack a member whose name ends in .gz. Raises ValueError if that cannot be done."""
    if not name.endswith(".gz"):
        return data
    out = io.BytesIO()
    try:
        with gzip.open(io.BytesIO(data)) as file:
            while out.tell() <= limit and (piece := file.read(2**20)):
                out.write(piece)
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(str(error)) from None
    if out.tell() > limit:
        raise ValueError(f"it unpacks past the limit of {limit:,} bytes")
    return out.getvalue()
