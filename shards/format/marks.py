"""Marks: a tar's running CRC inside its long members, so that a part of one can be checked alone.

tar       0         S         2S        3S        4S       S is SPACING
member         [----+---------+---------+------]           it has three marks
wanted                  ###########
checked             [-------------------]
"""

import math
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tarfold.core.checksum import crc32c
from tarfold.shards.arrays import Ints
from tarfold.shards.arrow import as_lists, lengths
from tarfold.shards.format.features import Feature
from tarfold.shards.format.manifest import Manifest
from tarfold.shards.storage.store import damaged

#: An index's column with a list of marks for each member. Only a shard with marks has it.
MARKS = pa.field("member_marks", pa.list_(pa.list_(pa.uint32())))
#: Marks lie at the multiples of this in the tar. It is part of the format, and never changes.
SPACING = 2**14
#: A member with fewer bytes of values gets no marks, since they would save little.
LONG_BYTES = 4 * SPACING
#: Nor does a shorter sound, or an array of one shape with fewer rows, which is used whole.
_MANY_FRAMES, _MANY_ROWS = 2**19, 2**12


class Marks(NamedTuple):
    """The marks of some members."""

    crcs: NDArray[np.uint32]
    #: For each member: where its marks begin in `crcs`, or -1 if it has none.
    first: Ints


def marked_features(manifest: Manifest) -> list[int]:
    """List the positions of the features that are long enough to get marks."""
    features = enumerate(manifest.features if manifest.version > 1 else ())
    return [number for number, one in features if _is_long(one)]


def _is_long(feature: Feature) -> bool:
    """Say whether a member of it may hold a long sequence, of which users will want a part."""
    axes = feature.axes
    is_one_member = feature.storage == "members" and not feature.list_axes
    if not (axes and (is_one_member or feature.storage == "packed")):
        return False
    least, most = axes[0]
    if feature.content == "audio":
        return most >= _MANY_FRAMES and bool({"wav", "flac"}.intersection(feature.formats))
    is_sequence = len(axes) == 1 or feature.list_axes or least != most or most >= _MANY_ROWS
    if not (is_sequence and feature.content in ("number", "array")):
        return False
    values = math.prod(size for _, size in axes)
    return values * np.dtype(feature.stored_dtype).itemsize >= LONG_BYTES


def count_marks(start: Any, stop: Any) -> Any:
    """Count the multiples of SPACING that lie between two offsets, and at neither."""
    return (stop - 1) // SPACING - start // SPACING


def marks_of(member: memoryview, start: int, crc: int) -> list[int]:
    """Return a member's marks. It lies at `start`, where the CRC is `crc`."""
    crcs, begin = [], 0
    for end in range(SPACING - start % SPACING, len(member), SPACING):
        crcs.append(crc := crc32c(member[begin:end], crc))
        begin = end
    return crcs


def marks_column(counts: Ints, marks: dict[int, list[int]]) -> pa.Array:
    """Make the column for samples with so many members, from the marks of some by their numbers."""
    sizes = np.zeros(counts.sum(), np.int64)
    sizes[list(marks)] = list(map(len, marks.values()))
    crcs = pa.array([crc for own in marks.values() for crc in own], pa.uint32())
    return as_lists(as_lists(crcs, sizes), counts).cast(MARKS.type)


def parse_marks(column: pa.Array, first: Any, start: Ints, length: Ints, url: str) -> Marks:
    """Lay the column out, and check that each member has all of its marks or none."""
    lists = column.flatten()
    crcs, counts = lists.flatten(), lengths(lists)
    fits = np.array_equal(lengths(column), np.diff(first)) and not crcs.null_count
    if not fits or ((counts > 0) & (counts != count_marks(start, start + length))).any():
        raise damaged(url, "its marks do not fit its members")
    return Marks(crcs.to_numpy(), np.where(counts > 0, counts.cumsum() - counts, -1))
