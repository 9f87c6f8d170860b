"""A view's small values as one Arrow table, from the index files alone."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from tarfold.loader.fetch.reader import Reader
from tarfold.loader.order.view import View
from tarfold.shards.arrays import Ints, spans
from tarfold.shards.errors import UsageError
from tarfold.shards.format.features import FOLD, INDEX, LABEL, SOURCE
from tarfold.shards.format.index import feature_column, index_schema, read_index_table


def read_table(reader: Reader, view: View, columns: Sequence[str] | None) -> pa.Table:
    """Read a view's columns as `Dataset.table` names them."""
    manifest = reader.manifest
    stored = {LABEL: "label", SOURCE: "source"} | {
        feature.key: feature_column(feature) or ""
        for feature in manifest.features
        if feature.storage == "inline" and feature.present
    }
    known = [INDEX, FOLD, *stored]
    columns = known if columns is None else columns
    wanted = [columns] if isinstance(columns, str) else list(columns)
    for name in wanted:
        if name not in known:
            raise UsageError(
                f"the table has no column {name!r}",
                found=", ".join(known),
                fix="a Loader or ds[i] for images, arrays and other large features",
            )
    table = read_columns(reader, view, [stored[name] for name in wanted if name in stored])

    def column(name: str) -> pa.Array:
        if name == INDEX:
            return pa.array(spans(view.starts, view.counts))
        if name == FOLD:
            return pa.array(_by_shard(view, [shard.fold for shard in manifest.shards]))
        if name == SOURCE:
            files = pa.array([source.name for source in manifest.sources], pa.large_string())
            return files.take(_sources(reader, view, table))
        values = table[stored[name]]
        return values.cast(pa.int64()) if name == LABEL and values.type == pa.int32() else values

    return pa.table([column(name) for name in wanted], names=wanted)


def read_columns(reader: Reader, view: View, names: Sequence[str]) -> pa.Table:
    """Read a view's columns as the index names them."""
    manifest, shards = reader.manifest, np.unique(view.shards)
    names = list(dict.fromkeys(["label", *names]))
    read = partial(read_index_table, reader.store, manifest, columns=names)
    tables = reader.store.map(read, [manifest.shards[number] for number in shards])
    table = pa.concat_tables([index_schema(manifest).empty_table().select(names), *tables])
    sizes = np.diff(reader.edges)[shards]
    bases = np.cumsum(sizes) - sizes - reader.edges[shards]
    picks = spans(view.starts + bases[np.searchsorted(shards, view.shards)], view.counts)
    return table if np.array_equal(picks, np.arange(len(table))) else table.take(picks)


def source_order(reader: Reader, view: View) -> Ints:
    """Sort the view's positions by file and record, with each sample once."""
    table = read_columns(reader, view, ["source", "record"])
    _, once = np.unique(spans(view.starts, view.counts), return_index=True)
    order = np.lexsort((table["record"].to_numpy()[once], _sources(reader, view, table)[once]))
    return once[order]


def _sources(reader: Reader, view: View, table: pa.Table) -> Ints:
    sources: Ints = table["source"].to_numpy() + _by_shard(view, reader.source.source_shifts)
    return sources


def _by_shard(view: View, values: Sequence[int]) -> Ints:
    return np.repeat(np.array(values, np.int64)[view.shards], view.counts)
