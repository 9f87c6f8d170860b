"""Writing a shard's index, which finishes the shard."""

from collections.abc import Mapping

import pyarrow as pa
import xxhash

from tarfold.convert.plan.shards import ShardPlan
from tarfold.convert.write.output import Output, Receipt
from tarfold.core.checksum import crc32c
from tarfold.shards.format.index import feature_column, index_bytes, index_schema, index_values
from tarfold.shards.format.manifest import File, Manifest


def index_rows(
    manifest: Manifest,
    plan: ShardPlan,
    run: slice,
    members: Mapping[str, pa.Array],
    lists: Mapping[str, pa.Array],
) -> pa.Table:
    """Make the rows of some samples. `lists` are by the names of the features that they have."""
    rows, schema = plan.rows[run], index_schema(manifest)
    columns = {
        **{name: plan.columns[name][run].combine_chunks() for name in plan.columns.column_names},
        "source": rows["origin"],
        "content_hash": rows["content"],
        "record": rows["record"],
        "record_offset": rows["offset"],
        "record_hash": rows["first_hash"],
        **members,
    }
    for feature in manifest.features:
        if (name := feature_column(feature)) and feature.name in lists:
            columns[name] = index_values(feature, lists[feature.name])
        elif name:
            columns[name] = pa.nulls(len(rows), schema.field(name).type)
    return pa.Table.from_pydict(columns, schema)


def finish_shard(plan: ShardPlan, data: File, table: pa.Table, output: Output) -> Receipt:
    """Write the index of the samples in `data`, and keep the receipt."""
    index = index_bytes(table.combine_chunks())
    with output.create(plan.index_path) as file:
        file.write(index)
    receipt = Receipt(
        fold=plan.fold,
        samples=len(table),
        class_counts=plan.class_counts,
        tar=data,
        index=File(plan.index_path, len(index), crc32c(index), xxhash.xxh3_128_hexdigest(index)),
        barred=plan.barred,
    )
    output.keep_receipt(receipt)
    return receipt
