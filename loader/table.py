"""A view's small values as one Arrow table, from the index files alone."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa

from tarfold.loader.fetch import Reader
from tarfold.loader.view import View
from tarfold.shards.errors import UsageError, explain
from tarfold.shards.index import feature_column, index_schema, read_index_table
from tarfold.shards.runs import spans
from tarfold.shards.schema import FOLD, INDEX, LABEL, SOURCE


def read_table(reader: Reader, view: View, columns: Sequence[str] | None) -> pa.Table:
    manifest = reader.manifest
    stored = {LABEL: "label", SOURCE: "source"} | {
        feature.key: feature_column(feature) or ""
        for feature in manifest.features
        if feature.storage == "inline" and feature.present
    }
    known = [INDEX, FOLD, *stored]
    wanted = known if columns is None else [columns] if isinstance(columns, str) else list(columns)
    for name in wanted:
        if name not in known:
            raise UsageError(
                explain(
                    f"the table has no column {name!r}",
                    found=", ".join(known),
                    fix="a Loader or ds[i] for images, arrays and other large features",
                )
            )
    names = list(dict.fromkeys(["label", *(stored[name] for name in wanted if name in stored)]))
    rows, shard_of_row = spans(view.starts, view.counts), np.repeat(view.shards, view.counts)
    shards = np.unique(view.shards)
    with ThreadPoolExecutor(reader.store.concurrency) as pool:
        tables = pool.map(
            lambda n: read_index_table(reader.store, manifest, manifest.shards[n], names), shards
        )
        table = pa.concat_tables([index_schema(manifest).empty_table().select(names), *tables])
    sizes = np.diff(reader.edges)[shards]
    bases = np.cumsum(sizes) - sizes - reader.edges[shards]
    picks = rows + bases[np.searchsorted(shards, shard_of_row)]
    if not np.array_equal(picks, np.arange(len(table))):
        table = table.take(picks)

    def column(name: str) -> pa.Array:
        if name == INDEX:
            return pa.array(rows)
        if name == FOLD:
            return pa.array(np.array([shard.fold for shard in manifest.shards])[shard_of_row])
        if name == SOURCE:
            files = pa.array([source.name for source in manifest.sources], pa.large_string())
            return files.take(
                table["source"].to_numpy()
                + np.array(reader.source.source_shifts, np.int64)[shard_of_row]
            )
        values = table[stored[name]]
        return values.cast(pa.int64()) if name == LABEL and values.type == pa.int32() else values

    return pa.table([column(name) for name in wanted], names=wanted)
