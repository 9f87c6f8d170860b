"""An index as pages of a few rows, so that a loader reads little more of it than it needs.

Parquet's row groups would do the same, at many times the cost for each. Here any pages, of any
shards, are unpacked and parsed together in one call. A file of steps has such pages too.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tarfold.core.checksum import crc32c
from tarfold.shards.arrays import Ints, ceil_div
from tarfold.shards.format.checked import read_head, read_whole
from tarfold.shards.format.features import Feature
from tarfold.shards.format.index import RowShares, ShardIndex, in_schema, lay_out, loaded_columns
from tarfold.shards.format.manifest import Manifest
from tarfold.shards.format.shard import PartedFile, Shard
from tarfold.shards.storage.store import Store, damaged

PAGE_ROWS = 256
#: In a file of steps, this stands for a count that is not known.
UNKNOWN = -1
_PARTS_TYPE = pa.list_(pa.uint32())
#: The CRC of a shard's tar up to each row.
_BEFORE = "crc_before"
#: For each page: where it ends in the file, its size unpacked or 0 if it is plain, and its CRC.
_ENTRY = np.dtype([("end", "<i8"), ("unpacked", "<u4"), ("crc", "<u4")])
#: With a smaller index, or a smaller share of the data's size, each of 256 ranks can read it all.
_LEAST_ROWS, _LEAST_SHARE = 4 * PAGE_ROWS, 1 / 256
#: Unpacking takes as long as all else that is done to a page, so only larger shares are packed.
_PLAIN_SHARE = 0.05


class Directory(NamedTuple):
    """The head of a file of pages."""

    #: An `_ENTRY` for each page, and where each begins.
    entries: NDArray[np.void]
    starts: Ints
    #: The Arrow message with the pages' columns.
    schema: bytes
    is_compressed: bool
    #: How many rows each page has, except perhaps the last.
    page_rows: int
    #: Each row's counts of steps, as [row, feature]. Only a file of steps has any.
    steps: NDArray[np.int32]

    @classmethod
    def read(cls, store: Store, shard: Shard, file: PartedFile) -> "Directory":
        """Read the head of a shard's pages, or of its steps."""
        whole, rows, at = bytes(read_head(store, file)), PAGE_ROWS, 0
        if file == shard.steps:
            rows, at = 1, 4 + 4 * shard.samples * int.from_bytes(whole[:4], "little")
        head, count = whole[at:], ceil_div(shard.samples, rows)
        if len(head) < count * _ENTRY.itemsize:
            raise damaged(store.url(file.path), "it does not list all of its pages")
        entries = np.frombuffer(head, _ENTRY, count).copy()
        starts = np.append(len(whole), entries["end"][:-1])
        if (entries["end"] <= starts).any() or entries["end"][-1] != file.size:
            raise damaged(store.url(file.path), "its pages do not lie where it lists them")
        steps = np.frombuffer(whole[4:at], "<i4").reshape(shard.samples, -1)
        is_compressed = bool(entries["unpacked"].any())
        return cls(entries, starts, head[entries.nbytes :], is_compressed, rows, steps)


def parts_column(feature: Feature) -> str:
    """Name the column of a file of steps that has a feature's parts."""
    return f"parts_{feature.stem}"


def wants_pages(rows: int, index_size: int, data_size: int) -> bool:
    """Say whether an index is large enough to be written as pages too."""
    return rows > _LEAST_ROWS and index_size > data_size * _LEAST_SHARE


def pages_bytes(
    table: pa.Table,
    manifest: Manifest,
    shard: Shard,
    steps: NDArray[np.int32] | None = None,
    parts: Mapping[str, pa.Array] | None = None,
) -> tuple[bytes, bytes]:
    """Write an index as pages, or with these `steps` as a file of steps. Returns head and rest."""
    table = in_schema(table, manifest, loaded_columns(manifest), len(table))
    index = lay_out(table, manifest, [(shard, len(table))], "")
    table = table.append_column(_BEFORE, pa.array(index.crc_before[index.first[:-1]]))
    for name, column in (parts or {}).items():
        table = table.append_column(name, column.cast(_PARTS_TYPE))
    rows, front = PAGE_ROWS, b""
    if steps is not None:
        rows, front = 1, steps.shape[1].to_bytes(4, "little") + steps.tobytes()
    slices = (table.slice(at, rows) for at in range(0, len(table), rows))
    messages = [one.combine_chunks().to_batches()[0].serialize() for one in slices]
    sizes = np.array(list(map(len, messages)))
    is_compressed = steps is not None or sizes.sum() > shard.end * _PLAIN_SHARE
    compress = partial(pa.compress, codec="zstd", asbytes=True)
    pages = [compress(one) if is_compressed else bytes(one) for one in messages]
    entries, schema = np.empty(len(pages), _ENTRY), table.schema.serialize().to_pybytes()
    entries["end"] = len(front) + entries.nbytes + len(schema) + np.cumsum(list(map(len, pages)))
    entries["unpacked"], entries["crc"] = sizes * is_compressed, list(map(crc32c, pages))
    return front + entries.tobytes() + schema, b"".join(pages)


def parse_pages(
    data: Any, unpacked: int, schema: bytes, manifest: Manifest, shares: RowShares, url: str
) -> ShardIndex:
    """Lay out the rows of some pages, which lie end to end in `data` and are checked."""
    try:
        stream = b"".join([schema, pa.decompress(data, unpacked, "zstd") if unpacked else data])
        table, names = pa.ipc.open_stream(stream).read_all(), loaded_columns(manifest)
        parts = {parts_column(one) for one in manifest.features if one.present}
        kept = [name for name in table.column_names if name in parts or name in (*names, _BEFORE)]
        (found := table.select(kept).combine_chunks()).validate(full=True)
        table, before = in_schema(found, manifest, names, len(found)), found[_BEFORE].to_numpy()
        for name in filter(parts.__contains__, kept):
            table = table.append_column(name, found[name].cast(_PARTS_TYPE))
    except (pa.ArrowException, KeyError, OSError) as error:
        raise damaged(url, f"it is not this dataset's index ({error})") from None
    if len(table) != sum(rows for _, rows in shares):
        raise damaged(url, "its pages do not have the rows that the manifest says")
    return lay_out(table, manifest, shares, url, before)


def read_all_pages(store: Store, manifest: Manifest, shard: Shard, file: PartedFile) -> ShardIndex:
    """Lay out all rows of a shard's pages, or of its steps."""
    directory, data = Directory.read(store, shard, file), read_whole(store, file)[file.head :]
    size, shares = int(directory.entries["unpacked"].sum()), [(shard, shard.samples)]
    return parse_pages(data, size, directory.schema, manifest, shares, store.url(file.path))
