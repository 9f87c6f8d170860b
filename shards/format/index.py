"""A shard's index: one Parquet row per sample, with its small values and its members' places."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from tarfold.shards.arrays import Ints, edges_of
from tarfold.shards.arrow import as_lists, firsts, in_one_piece, lengths, wrap
from tarfold.shards.format.checked import read_whole
from tarfold.shards.format.features import Feature, varies
from tarfold.shards.format.manifest import Manifest
from tarfold.shards.format.marks import MARKS, Marks, parse_marks
from tarfold.shards.format.shard import Shard
from tarfold.shards.format.tar import BLOCK, END, padded
from tarfold.shards.storage.store import Store, damaged

#: Stands in `member_feature` for the JSON member, and for any other that no feature is read from.
JSON_MEMBER = -1
#: And this for a TFRecord's data, which hold the features that its row's `HELD` lists.
RECORD_MEMBER = -2
HELD = "record_features"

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


def length_column(feature: Feature, manifest: Manifest) -> str | None:
    """Name the column with the lengths of a list that lies in TFRecords, whose sizes hide them."""
    is_list = feature.storage == "packed" and feature.steps is None and varies([feature.length])
    return f"length_{feature.stem}" if is_list and manifest.roots else None


def soft_column(manifest: Manifest) -> str | None:
    """Name the column with a soft label's rows. A view's own are in the label's."""
    if not manifest.is_soft:
        return None
    return feature_column(manifest.feature(manifest.label)) if manifest.label else "label"


def index_schema(manifest: Manifest) -> pa.Schema:
    """Return the columns of a dataset's indexes."""
    columns = {"label": LABEL_TYPES[manifest.label_kind], **SAMPLE_COLUMNS, **MEMBER_COLUMNS}
    if manifest.roots:
        columns[HELD] = pa.list_(pa.int16())
    for feature in manifest.features:
        if name := feature_column(feature):
            inline = feature.storage == "inline"
            columns[name] = _value_type(feature) if inline else pa.list_(pa.int32())
        elif name := length_column(feature, manifest):
            columns[name] = pa.int32()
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

    def holding(items: pa.Array, sizes: pa.Array) -> pa.Array:
        return as_lists(items, sizes.fill_null(0).to_numpy(), lists.is_null())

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


def index_lists(feature: Feature, column: pa.Array) -> pa.Array:
    """Undo `index_values`. The items of a feature that is not inline are nulls."""
    if feature.storage != "inline":
        sizes = column.flatten().to_numpy()
        counts, items = lengths(column), pa.nulls(sizes.sum())
        if feature.steps is not None:
            return as_lists(as_lists(items, sizes), counts, column.is_null())
        return as_lists(items, np.asarray(firsts(column).fill_null(0)), column.is_null())
    if feature.single and feature.steps is not None:
        counts = lengths(column)
        return as_lists(wrap(column.flatten()), counts, column.is_null())
    return wrap(column) if feature.single else column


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
        use_dictionary=False,  # which is quicker, and smaller too, since most values differ
        write_statistics=False,
        write_page_checksum=True,
    )
    return bytes(sink.getvalue())


def read_index_table(
    store: Store, manifest: Manifest, shard: Shard, columns: Sequence[str]
) -> pa.Table:
    """Read some columns of an index. It holds the labels, so it is checked like the tar."""
    url = store.url(shard.index.path)
    data = read_whole(store, shard.index)
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        table = file.read(columns, use_threads=False)
        table = in_schema(table, manifest, columns, file.metadata.num_rows)
    except (pa.ArrowException, KeyError, OSError) as error:
        raise damaged(url, f"it is not this dataset's index ({error})") from None
    if table.num_rows != shard.samples:
        raise damaged(url, f"it has {table.num_rows} rows, and the manifest says {shard.samples}")
    return table


def in_schema(table: pa.Table, manifest: Manifest, columns: Sequence[str], rows: int) -> pa.Table:
    """Select columns of an index. Raises one of Arrow's errors unless they are the dataset's.

    The marks are left out if it has none.
    """
    columns = [name for name in columns if name != MARKS.name or name in table.column_names]
    # A feature that came with an append has no column in the older shards.
    optional = {HELD, *(feature_column(one) for one in manifest.features if one.optional)}
    optional |= {length_column(one, manifest) for one in manifest.features}
    schema = index_schema(manifest).append(MARKS)
    for name in optional.intersection(columns).difference(table.column_names):
        table = table.append_column(name, pa.nulls(rows, schema.field(name).type))
    table = table.select(columns)
    for field in table.schema:
        if field.type != schema.field(field.name).type:
            raise pa.ArrowInvalid(f"{field.name} holds {field.type}")
    return table


def loaded_columns(manifest: Manifest) -> list[str]:
    """Name the columns that loading needs."""
    features = filter(None, map(feature_column, manifest.features))
    return ["label", *features, *MEMBER_COLUMNS, MARKS.name]


@dataclass(frozen=True)
class ShardIndex:
    """Rows of an index, laid out for reading."""

    #: All columns but the members'.
    values: pa.Table
    #: Sample i has members first[i] to first[i + 1].
    first: NDArray[Any]
    feature: NDArray[np.int16]
    size: NDArray[np.int32]
    #: A member's check goes on from `crc_before` over its `length` bytes from `start`. Its data
    #: begin `head` bytes into those: in a shard, the header and padding are checked too.
    start: Ints
    length: Ints
    head: int
    crc_before: NDArray[np.uint32]
    crc_after: NDArray[np.uint32]
    marks: Marks | None = None


#: The shards that consecutive rows come from, each with its count of rows. All are of one kind.
RowShares = Sequence[tuple[Shard, int]]


def lay_out(
    table: pa.Table, manifest: Manifest, shares: RowShares, url: str, before: Any = None
) -> ShardIndex:
    """Lay out a whole index, or any rows with the CRCs that come `before` each, and check them."""
    lists = [in_one_piece(table[name]) for name in MEMBER_COLUMNS]
    items = [column.flatten() for column in lists]
    if any(not column.offsets.equals(lists[0].offsets) for column in lists):
        raise damaged(url, "its members' columns differ in length")
    if any(column.null_count for column in (*lists, *items)):
        raise damaged(url, "its members' columns have gaps")
    if not _are_labels(in_one_piece(table["label"]), manifest):
        raise damaged(url, "it has a label that is no class")
    feature, offset, size, crc = (column.to_numpy() for column in items)
    first, length, head = lists[0].offsets.to_numpy(), size.astype(np.int64), 0
    crc_before = np.zeros_like(crc)
    if shares[0][0].kind == "shard":
        if (first[1:] == first[:-1]).any():
            raise damaged(url, "it has a row without members")
        length, head, crc_before[1:] = BLOCK + padded(length), BLOCK, crc[:-1]
        if before is not None:
            crc_before[first[:-1]] = before
    # Reads trust these numbers to stay inside the file.
    counts = np.diff(first[edges_of(np.array([rows for _, rows in shares]))])
    ends = np.repeat([shard.end for shard, _ in shares], counts)
    if ((offset < head) | (size < 0) | (offset - head > ends - length)).any():
        raise damaged(url, f"it does not describe {shares[0][0].data.path}")
    start, marks = offset - head, None
    if MARKS.name in table.column_names:
        marks = parse_marks(in_one_piece(table[MARKS.name]), first, start, length, url)
        table = table.drop_columns(MARKS.name)
    values = table.drop_columns(list(MEMBER_COLUMNS)).combine_chunks()
    return ShardIndex(values, first, feature, size, start, length, head, crc_before, crc, marks)


def read_index(
    store: Store, manifest: Manifest, shard: Shard, also: Sequence[str] = ()
) -> ShardIndex:
    """Read a shard's index for loading, with the columns `also`, and check that it fits."""
    table = read_index_table(store, manifest, shard, [*loaded_columns(manifest), *also])
    index = lay_out(table, manifest, [(shard, len(table))], url := store.url(shard.index.path))
    if shard.kind == "shard":
        edges = edges_of(index.length)
        if not np.array_equal(edges[:-1], index.start) or edges[-1] + len(END) != shard.data.size:
            raise damaged(url, f"it does not describe {shard.data.path}")
    return index


def flat_labels(labels: pa.Array) -> NDArray[Any]:
    """Return all values of an index's label column, one sample after the other."""
    flat = labels.flatten() if pa.types.is_list(labels.type) else labels
    values: NDArray[Any] = flat.to_numpy(zero_copy_only=False)
    return values


def _are_labels(labels: pa.Array, manifest: Manifest) -> bool:
    if manifest.label_kind not in ("class", "multi"):
        return not (manifest.label_kind and labels.null_count)
    is_multi, positions = manifest.label_kind == "multi", flat_labels(labels)
    least = 0 if is_multi else -1
    return bool(((positions >= least) & (positions < len(manifest.classes))).all())
