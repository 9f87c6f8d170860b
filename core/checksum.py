"""CRC32C, the checksum of both TFRecords and shards."""

from typing import Any

import google_crc32c
import numpy as np

from tarfold import core


def crc32c(data: Any, crc: int = 0) -> int:
    """Return the checksum of any buffer, continuing from the `crc` of the bytes before it."""
    if core.is_native:
        return core.native.crc32c(data, crc)
    return int(google_crc32c.extend(crc, bytes(data)))


def crc32c_each(buffers: list[Any]) -> list[int]:
    """Return each buffer's checksum, for one turn at the GIL."""
    if not core.is_native:
        return [crc32c(data) for data in buffers]
    crcs = np.empty(len(buffers), np.int64)
    core.native.crc32c_each(buffers, crcs)
    return list(crcs.tolist())
