"""The calls of the native core. A docstring ends with the call's plain version, if it has one.

Arrays must be contiguous, and a wrong size is a ValueError. Calls on members and images return the
numbers of the items that they left undone. They share their work among `workers`, or with None do
it in the caller's thread.
"""

from typing import Any, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

_Ints: TypeAlias = NDArray[np.int64]
#: uint8 of [height, width, 1 to 4 channels].
_Images: TypeAlias = list[NDArray[Any]]
#: Each is (path, the file's size or -1), (buffer, where it starts in its file) or (None, 0).
_Sources: TypeAlias = list[tuple[Any, int]]
#: Of the type `shards.reading.members.MEMBER`.
_Members: TypeAlias = NDArray[np.void]
#: [image, operation], of the type `loader.augment.plan.op_type(4)`.
_Ops: TypeAlias = NDArray[np.void]

@final
class Workers:
    """Stands for the capsule that `start_workers` returns. It does not exist at run time."""

#: Of libjpeg-turbo. None if `_jpeg` cannot be imported: then every JPEG is left.
JPEG_VERSION: str | None
#: Whether the compiler was told to use more than every CPU of this kind has.
IS_TUNED: bool

def variants() -> list[str]:
    """Name the sets of vector code that this CPU runs. The last is the fastest, and in use."""

def use_variant(name: str, /) -> None:
    """Switch to another set, for tests. No other call may be under way."""

def start_workers(threads: int, /) -> Workers | None:
    """Start threads, which end with the result. None if there are none."""

def stop_workers(workers: Workers | None, /) -> None:
    """End the threads. Calls that wait for them raise RuntimeError."""

def delegated_seconds() -> float:
    """Return the CPU time that workers have spent on this thread's calls."""

def crc32c(data: Any, crc: int = 0, /) -> int:
    """Continue a checksum. `google_crc32c.extend`."""

def crc32c_each(buffers: list[Any], crcs: _Ints, /) -> None:
    """Fill in each buffer's checksum. `google_crc32c.value`."""

def join_buffers(buffers: list[Any], out: Any, /) -> None:
    """Copy the buffers end to end, with one turn at the GIL. `numpy.stack`."""

def crc32c_strings(data: Any, starts: _Ints, sizes: _Ints, crcs: _Ints, /) -> None:
    """Fill in each string's checksum. `shards.records.strings.Strings.crcs`."""

def join_strings(data: Any, starts: _Ints, sizes: _Ints, out: Any, /) -> None:
    """Copy the strings end to end. `shards.records.strings.Strings.joined`."""

def pad_strings(data: Any, starts: _Ints, sizes: _Ints, edges: _Ints, out: Any, /) -> None:
    """Copy each string between its edges. `shards.records.strings.Strings.pad_into`."""

def find_frames(data: Any, at: int, frames: _Ints, /) -> int:
    """Fill in rows of (start, size, CRC) for the intact TFRecords from `at` on, and count them.

    `convert.sources.tfrecord.framing.find_frames`.
    """

def parse_examples(
    data: Any, starts: _Ints, sizes: _Ints, /
) -> list[tuple[bytes, bool, tuple[tuple[bytes, ...] | None, ...]]] | None:
    """Parse records into (name, is a feature list, columns), or leave them all and return None.

    A feature has a column, or None, for no type, bytes, floats and integers: the bytes of a
    `Column`'s five arrays. `shards.records.usual.find_features`.
    """

def permute(key: int, size: int, numbers: _Ints, /) -> None:
    """Look the numbers up in a permutation, in place. `shards.hashing.permute`."""

def fill_chunk(
    tape: tuple[int, int, int, int, int], key: int, place: int, steps: int, out: _Ints, /
) -> None:
    """Fill in a chunk's samples as [step, column]. `loader.order.tape.Tape.chunk`.

    `tape` is (samples, block, rotation, shift, the key of the blocks).
    """

def pack_rows(lengths: _Ints, room: int, rows: _Ints, /) -> None:
    """Fill in each sequence's row. `loader.order.packing.pack_rows`."""

def take_rows(tables: list[NDArray[Any]], which: _Ints, rows: _Ints, out: NDArray[Any], /) -> None:
    """Set out[i] to tables[which[i]][rows[i]]. `shards.reading.ragged.take_rows`."""

def find_runs(
    sources: _Sources, members: _Members, gap: int, most: int, run_of: _Ints, /
) -> list[tuple[int, int, int]]:
    """Merge neighbours into (source, start, stop), and fill in each one's run.

    `shards.reading.members.Members.find_runs`.
    """

def read_ahead(sources: _Sources, members: _Members, gap: int, most: int, /) -> None:
    """Have the system fetch the members' runs from their disks, and wait for it."""

def gather(
    workers: Workers | None,
    sources: _Sources,
    members: _Members,
    out: NDArray[Any],
    edges: _Ints | None,
    widen: bool,
    room: int = 0,
    /,
) -> list[int]:
    """Read, check, widen and copy members. `shards.reading.members.Members.gather`.

    Member i fills bytes edges[i] to edges[i + 1], or without edges an equal share, with zeros after
    its own. With a `room`, it has so many bytes from edges[i]. `widen` turns int32 into int64.
    """

def measure_jpegs(sources: _Sources, members: _Members, extents: _Ints, /) -> None:
    """Fill in an `Extent` per member, or zeros where `decode_jpegs` would leave it."""

def choose_regions(
    size: tuple[int, int],
    crop: tuple[float, ...],
    key: int,
    places: _Ints,
    extents: _Ints,
    regions: _Ints,
    /,
) -> None:
    """Fill in a `DecodeRegion` per image. `loader.decode.crops.CropSpec.region`.

    `size` is (0, 0) for the images' own. `crop` is (), (fraction,), or (least area, most area,
    least ratio, most ratio, flips). An extent of zeros gives a cut that all other calls leave.
    """

def decode_jpegs(
    workers: Workers | None,
    sources: _Sources,
    members: _Members,
    regions: _Ints,
    ops: _Ops,
    outs: _Images,
    /,
) -> list[int]:
    """Read and check each file, and run its row of `ops` on its region's box, into its output.

    Only what the first operations keep is decoded. An output is float32 if its row has TO_FLOATS.
    `loader.decode.pixels.decode_image`, and then `loader.augment.plain.run_plainly`.
    """

def frame_members(
    workers: Workers | None,
    sources: _Sources,
    members: _Members,
    regions: _Ints,
    ops: _Ops,
    outs: _Images,
    /,
) -> list[int]:
    """Do the same for members that hold decoded pixels. `loader.augment.plain.run_plainly`."""

def frame_images(
    workers: Workers | None, images: _Images, regions: _Ints, ops: _Ops, outs: _Images, /
) -> list[int]:
    """Do the same for pixels in memory. `loader.augment.plain.run_plainly`."""
