"""A view's small values as one Arrow table, from the index files alone."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tarfold.loader.fetch.own import LABEL_COLUMN, ViewReader
from tarfold.loader.order.rows import RowRuns
from tarfold.shards.arguments import texts
from tarfold.shards.arrays import Ints, spans
from tarfold.shards.arrow import holds
from tarfold.shards.errors import UsageError
from tarfold.shards.format.features import (
    FOLD,
    INDEX,
    INLINE_NUMBERS,
    LABEL,
    SOURCE,
    Feature,
    free_name,
)
from tarfold.shards.format.index import HELD, feature_column, index_schema, read_index_table


def read_table(
    reader: ViewReader,
    rows: RowRuns,
    columns: Sequence[str] | None,
    sizes: Mapping[str, Callable[[], Any]] | None = None,
    values: Mapping[str, Callable[[], Any]] | None = None,
) -> pa.Table:
    """Read a view's columns as `Dataset.table` names them.

    On request, it makes the features' `sizes` too, and the `values` that the index lacks.
    """
    manifest = reader.manifest
    inline = [one for one in manifest.features if one.storage == "inline" and one.present]
    stored = {LABEL: LABEL_COLUMN, SOURCE: "source"}
    stored |= {feature.key: feature_column(feature) or "" for feature in inline}
    large = {one.key for one in inline if one.name not in reader.originals and is_large(one)}
    known = [INDEX, FOLD, *(name for name in stored if name not in large)]
    on_request = dict(sizes or {}) | {
        f"{one.key}.present": partial(read_presence, reader, rows, one) for one in manifest.features
    }
    keys = {one.key for one in manifest.features}
    on_request = {free_name(name, keys): make for name, make in on_request.items()}
    on_request |= values or {}
    wanted = known if columns is None else texts("columns", columns)
    for name in wanted:
        if name not in (*known, *large, *on_request):
            raise UsageError(
                f"the table has no column {name!r}",
                found=", ".join([*known, *large, *(values or ())]),
                fix="a Loader or ds[i] for images, sounds and other files",
            )
    table = read_columns(reader, rows, [stored[name] for name in wanted if name in stored])

    def column(name: str) -> pa.Array:
        if name == INDEX:
            return pa.array(rows.as_array())
        if name == FOLD:
            return pa.array(row_folds(reader, rows))
        if name == SOURCE:
            files = pa.array([source.name for source in manifest.sources], pa.large_string())
            return files.take(_sources(reader, rows, table))
        if name not in stored:
            return on_request[name]()
        own = table[stored[name]]
        return own.cast(pa.int64()) if name == LABEL and own.type == pa.int32() else own

    return pa.table([column(name) for name in wanted], names=wanted)


def read_columns(reader: ViewReader, rows: RowRuns, names: Sequence[str]) -> pa.Table:
    """Read a view's columns as the index names them."""
    own = {name: reader.columns[name] for name in names if name in reader.columns}
    table = _read_stored(reader, rows, [name for name in names if name not in own])
    entries = rows.entries_at(np.arange(len(rows) if own else 0))
    columns = {name: column.as_arrow(entries) for name, column in own.items()}
    return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | columns)


def is_large(feature: Feature) -> bool:
    """Say whether it has more numbers than a feature in an index."""
    return (
        bool(feature.dtype) and feature.length[1] * math.prod(feature.item_shape) > INLINE_NUMBERS
    )


def _read_stored(reader: ViewReader, rows: RowRuns, names: Sequence[str]) -> pa.Table:
    if not names:
        return pa.table({})
    manifest, shards = reader.stored.manifest, np.unique(rows.shards)
    names = list(dict.fromkeys([LABEL_COLUMN, *names]))
    read = partial(read_index_table, reader.store, manifest, columns=names)
    tables = reader.store.map(read, [manifest.shards[number] for number in shards])
    table = pa.concat_tables([index_schema(manifest).empty_table().select(names), *tables])
    picks = _picks(reader, rows)
    return table if np.array_equal(picks, np.arange(len(table))) else take_table(table, picks)


def read_presence(reader: ViewReader, rows: RowRuns, feature: Feature) -> NDArray[np.bool_]:
    """Say for each of a view's samples whether it has the feature."""
    if not feature.optional or not feature.present:
        return np.full(len(rows), bool(feature.present))
    if name := feature_column(feature):
        return np.asarray(read_columns(reader, rows, [name])[name].is_valid())
    names = ["member_feature", *([HELD] if reader.manifest.roots else [])]
    table, number = read_columns(reader, rows, names), reader.number_of(feature)
    return np.asarray(np.any([holds(table[name], number) for name in names], axis=0))


def row_folds(reader: ViewReader, rows: RowRuns) -> Ints:
    """Return the fold of each of a view's samples."""
    folds = [reader.manifest.shards[number].row_folds() for number in np.unique(rows.shards)]
    return np.concatenate([np.empty(0, np.int64), *folds])[_picks(reader, rows)]


def _picks(reader: ViewReader, rows: RowRuns) -> Ints:
    """Return where the view's samples are among all rows of the shards that it touches."""
    shards = np.unique(rows.shards)
    sizes = np.diff(reader.edges)[shards]
    bases = np.cumsum(sizes) - sizes - reader.edges[shards]
    return spans(rows.starts + bases[np.searchsorted(shards, rows.shards)], rows.counts)


def take_table(table: pa.Table, picks: Ints) -> pa.Table:
    """Take rows. One array holds at most 2 GiB of text, so a column with more gets a large type."""
    large = pa.schema([(field.name, _large(field.type)) for field in table.schema])
    pairs = zip(table.cast(large).take(picks).columns, table.schema.types, strict=True)
    columns = [one.cast(kind) if one.nbytes < 2**31 else one for one, kind in pairs]
    return pa.table(columns, names=table.column_names)


def _large(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_list(kind):
        return pa.large_list(_large(kind.value_type))
    return {pa.string(): pa.large_string(), pa.binary(): pa.large_binary()}.get(kind, kind)


def source_order(reader: ViewReader, rows: RowRuns) -> Ints:
    """Sort the view's positions by file and record, with each sample once."""
    table = read_columns(reader, rows, ["source", "record"])
    _, once = np.unique(rows.as_array(), return_index=True)
    order = np.lexsort((table["record"].to_numpy()[once], _sources(reader, rows, table)[once]))
    return once[order]


def _sources(reader: ViewReader, rows: RowRuns, table: pa.Table) -> Ints:
    sources: Ints = table["source"].to_numpy() + by_shard(rows, reader.source.source_shifts)
    return sources


def by_shard(rows: RowRuns, values: Sequence[int]) -> Ints:
    """Give each of a view's samples the value of its shard."""
    return np.repeat(np.array(values, np.int64)[rows.shards], rows.counts)
