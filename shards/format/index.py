"""A shard's index: one Parquet row per sample, with its small values and its members' places."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from tarfold.core.checksum import crc32c
from tarfold.shards.arrays import Ints, edges_of
from tarfold.shards.format.features import Feature
from tarfold.shards.format.manifest import File, Manifest, Shard
from tarfold.shards.format.tar import BLOCK, END, padded
from tarfold.shards.storage.store import Store, damaged

#: Stands in `member_feature` for the JSON member, which belongs to no one feature.
JSON_MEMBER = -1

LABEL_TYPES = {
    None: pa.int32(),
    "class": pa.int32(),
    "multi": pa.list_(pa.int32()),
    "continuous": pa.float64(),
}
SAMPLE_COLUMNS = {
    "source": pa.int32(),
    "record": pa.int64(),
    "record_offset": pa.int64(),
    "record_hash": pa.uint64(),
    "content_hash": pa.uint64(),
    "id_hash": pa.uint64(),
    "group_hash": pa.uint64(),
}
MEMBER_COLUMNS = {
    "member_feature": pa.list_(pa.int16()),
    "member_offset": pa.list_(pa.int64()),
    "member_size": pa.list_(pa.int32()),
    "member_crc": pa.list_(pa.uint32()),
}
_ROW_GROUP = 16384


def feature_column(feature: Feature) -> str | None:
    """Name the column with an inline feature's values, or a stored list's step lengths."""
    if not feature.present:
        return None
    if feature.storage == "inline":
        return f"value_{feature.stem}"
    # An empty list of members would look like an absent one, so a plain list counts as one step.
    has_steps = feature.steps is not None or (feature.storage == "members" and not feature.single)
    return f"steps_{feature.stem}" if has_steps else None


def index_schema(manifest: Manifest) -> pa.Schema:
    """Return the columns of a dataset's indexes."""
    columns = {"label": LABEL_TYPES[manifest.label_kind], **SAMPLE_COLUMNS, **MEMBER_COLUMNS}
    for feature in manifest.features:
        if name := feature_column(feature):
            inline = feature.storage == "inline"
            columns[name] = _value_type(feature) if inline else pa.list_(pa.int32())
    return pa.schema(columns)


def _value_type(feature: Feature) -> pa.DataType:
    if feature.content == "number":
        kind = pa.from_numpy_dtype(feature.dtype)
    else:
        kind = pa.string() if feature.content == "text" else pa.binary()
    for _ in feature.list_axes:
        kind = pa.list_(kind)
    return kind


def index_values(feature: Feature, lists: pa.Array) -> pa.Array:
    """Make a feature's column from a list of items, or of steps, for each sample."""

    def firsts(lists: pa.Array) -> pa.Array:
        sizes = lists.value_lengths().fill_null(0).to_numpy()
        return lists.flatten().take(pa.array(edges_of(sizes)[:-1], mask=sizes == 0))

    def holding(items: pa.Array, sizes: pa.Array) -> pa.Array:
        edges = edges_of(sizes.fill_null(0).to_numpy())
        return pa.LargeListArray.from_arrays(edges, items, mask=lists.is_null())

    if feature.storage != "inline":
        sizes = lists.value_lengths()
        if feature.steps is None:
            column = holding(sizes.drop_null(), lists.is_valid().cast(pa.int8()))
        else:
            column = holding(lists.flatten().value_lengths(), sizes)
        return column.cast(pa.list_(pa.int32()))
    if feature.single and feature.steps is None:
        lists = firsts(lists)
    elif feature.single:
        lists = holding(firsts(lists.flatten()), lists.value_lengths())
    return lists.cast(_value_type(feature), safe=feature.content != "number")


def member_columns(counts: Ints, *columns: Any) -> dict[str, pa.Array]:
    """Make MEMBER_COLUMNS from flat values, of which each sample has so many."""
    first = pa.array(edges_of(counts), pa.int32())
    kinds = (kind.value_type for kind in MEMBER_COLUMNS.values())
    items = map(pa.array, columns, kinds)
    lists = (pa.ListArray.from_arrays(first, one) for one in items)
    return dict(zip(MEMBER_COLUMNS, lists, strict=True))


def index_bytes(table: pa.Table) -> bytes:
    """Write an index as Parquet."""
    sink = pa.BufferOutputStream()
    pq.write_table(
        table,
        sink,
        row_group_size=_ROW_GROUP,
        compression="zstd",
        write_statistics=False,
        write_page_checksum=True,
    )
    return bytes(sink.getvalue())


def read_index_table(
    store: Store, manifest: Manifest, shard: Shard, columns: Sequence[str]
) -> pa.Table:
    """Read some columns of an index. It holds the labels, so it is checked like the tar."""
    url = store.url(shard.index.path)
    (data,) = read_checked(store, shard.index, [(0, shard.index.size, 0, shard.index.crc32c)])
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        table = file.read(columns, use_threads=False)
        # A feature that came with an append has no column in the older shards.
        optional = {feature_column(feature) for feature in manifest.features if feature.optional}
        schema = index_schema(manifest)
        for name in optional.intersection(columns).difference(table.column_names):
            kind = schema.field(name).type
            table = table.append_column(name, pa.nulls(file.metadata.num_rows, kind))
        table = table.select(columns)
        for field in table.schema:
            if field.type != schema.field(field.name).type:
                raise pa.ArrowInvalid(f"{field.name} holds {field.type}")
    except (pa.ArrowException, KeyError, OSError) as error:
        raise damaged(url, f"it is not this dataset's index ({error})") from None
    if table.num_rows != shard.samples:
        raise damaged(url, f"it has {table.num_rows} rows, and the manifest says {shard.samples}")
    return table


@dataclass(frozen=True)
class ShardIndex:
    """An index laid out for reading. The member arrays are in the tar's order."""

    #: The labels and the features' columns.
    values: pa.Table
    #: Sample i has members first[i] to first[i + 1].
    first: NDArray[Any]
    feature: NDArray[np.int16]
    size: NDArray[np.int32]
    #: Member m, with header and padding, fills bytes edge[m] to edge[m + 1] ...
    edge: NDArray[np.int64]
    #: ... and crc[m] is the CRC32C of all the bytes before edge[m].
    crc: NDArray[np.uint32]


def read_index(
    store: Store, manifest: Manifest, shard: Shard, also: Sequence[str] = ()
) -> ShardIndex:
    """Read a shard's index for loading, with the columns `also`, and check that it fits."""
    values = ["label", *also, *filter(None, map(feature_column, manifest.features))]
    table = read_index_table(store, manifest, shard, [*values, *MEMBER_COLUMNS])
    lists = [table[name].combine_chunks() for name in MEMBER_COLUMNS]
    feature, offset, size, crc = (column.flatten().to_numpy() for column in lists)
    if any(not column.offsets.equals(lists[0].offsets) for column in lists):
        raise damaged(store.url(shard.index.path), "its members' columns differ in length")
    if not _are_classes(table["label"].combine_chunks(), manifest):
        raise damaged(store.url(shard.index.path), "it has a label that is no class")
    edge = np.concatenate([[0], offset + padded(size.astype(np.int64))])
    # Reads trust these numbers to stay inside the file.
    tiled = (size >= 0).all() and np.array_equal(edge[:-1] + BLOCK, offset)
    if not tiled or edge[-1] + len(END) != shard.tar.size:
        raise damaged(store.url(shard.index.path), f"it does not describe {shard.tar.path}")
    return ShardIndex(
        values=table.select(values).combine_chunks(),
        first=lists[0].offsets.to_numpy(),
        feature=feature,
        size=size,
        edge=edge,
        crc=np.concatenate([np.zeros(1, np.uint32), crc]),
    )


def flat_labels(labels: pa.Array) -> NDArray[Any]:
    """Return all values of an index's label column, one sample after the other."""
    flat = labels.flatten() if pa.types.is_list(labels.type) else labels
    values: NDArray[Any] = flat.to_numpy(zero_copy_only=False)
    return values


def _are_classes(labels: pa.Array, manifest: Manifest) -> bool:
    if manifest.label_kind not in ("class", "multi"):
        return True
    is_multi, positions = manifest.label_kind == "multi", flat_labels(labels)
    return bool(
        ((positions >= (0 if is_multi else -1)) & (positions < len(manifest.classes))).all()
    )


def read_checked(
    store: Store, file: File, ranges: Sequence[tuple[int, int, int, int]]
) -> list[pa.Buffer]:
    """Read (start, stop, CRC at start, CRC at stop) ranges of a file, and compare the CRCs."""
    parts = store.read_ranges(file.path, [one[:2] for one in ranges], file.size)
    for at, (start, stop, before, after) in enumerate(ranges):
        if crc32c(memoryview(parts[at]), before) != after:
            parts[at] = store.read_anew(file.path, start, stop)
            if parts[at] is None or crc32c(memoryview(parts[at]), before) != after:
                reason = f"bytes {start:,} to {stop:,} do not match their checksum"
                raise damaged(store.url(file.path), reason)
    return parts
