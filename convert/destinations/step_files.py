"""Writing a shard's file of steps, where its records are long enough to need one."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from tarfold.shards.arrays import Ints, edges_of, sums_between
from tarfold.shards.arrow import firsts, lengths
from tarfold.shards.format.features import Feature, varies
from tarfold.shards.format.index import feature_column, length_column
from tarfold.shards.format.manifest import Manifest
from tarfold.shards.format.pages import UNKNOWN, pages_bytes, parts_column
from tarfold.shards.format.shard import Shard
from tarfold.shards.format.steps import PART, PART_NUMBERS, PartKind
from tarfold.shards.format.tar import NPY_HEADER
from tarfold.shards.records.specs import Spec

#: Shorter records of numbers are read whole at little cost, and so is an index of fewer members.
_LONG_RECORD_BYTES, _MANY_MEMBERS = 2**15, 32


def wants_steps(table: pa.Table, manifest: Manifest, shard: Shard, has_parts: bool) -> bool:
    """Say whether a shard with this index needs the file."""
    has_files = any(one.storage == "members" and one.list_axes for one in manifest.features)
    if shard.kind == "tfrecord":
        return has_parts and (has_files or shard.end >= _LONG_RECORD_BYTES * shard.samples)
    members = lengths(table["member_size"].combine_chunks())
    return has_files and bool(members.mean() >= _MANY_MEMBERS)


def steps_bytes(
    table: pa.Table, manifest: Manifest, shard: Shard, parts: Mapping[Feature, pa.Array]
) -> tuple[bytes, bytes]:
    """Write a file of steps for this index. Returns its head, and the rest."""
    counts = np.full((len(table), len(manifest.features)), UNKNOWN, np.int32)
    for number, feature in enumerate(manifest.features):
        if not feature.has_length:
            continue
        if name := feature_column(feature):
            counts[:, number] = _listed_steps(feature, table[name].combine_chunks())
        elif name := length_column(feature, manifest):
            if shard.kind == "tfrecord":
                counts[:, number] = table[name].fill_null(UNKNOWN)
        elif feature.content in ("number", "array") and not varies(feature.step_shape):
            if feature in parts and not feature.list_axes:
                rows, values = _in_parts(feature, shard, parts[feature])
            else:
                rows, values = _in_members(table, feature, number)
            counts[rows, number] = values // max(feature.step_values, 1)
    columns = {parts_column(feature): column for feature, column in parts.items()}
    return pages_bytes(table, manifest, shard, counts, columns)


def _listed_steps(feature: Feature, column: pa.Array) -> Ints:
    is_one_list = feature.storage != "inline" and feature.steps is None
    return np.asarray(firsts(column).fill_null(0)) if is_one_list else lengths(column)


def _in_members(table: pa.Table, feature: Feature, number: int) -> tuple[Ints, Ints]:
    """Return the rows that have an .npy member of a feature, and how many values each holds."""
    kinds, sizes = (table[f"member_{one}"].combine_chunks() for one in ("feature", "size"))
    is_own = kinds.flatten().to_numpy() == number
    size = sizes.flatten().to_numpy()[is_own] - NPY_HEADER
    rows = np.arange(len(table)).repeat(lengths(kinds))[is_own]
    return rows, size // np.dtype(feature.stored_dtype).itemsize


def _in_parts(feature: Feature, shard: Shard, lists: pa.Array) -> tuple[Ints, Ints]:
    """Return the rows whose parts tell how many values their one array has, and those counts."""
    parts, first = lists.flatten().to_numpy().view(PART), edges_of(lengths(lists)) // PART_NUMBERS
    rows = np.flatnonzero(np.diff(first))
    totals = sums_between(parts["count"], first)[rows]
    is_bytes = parts["kind"][first[rows]] == PartKind.BYTES
    text = shard.stored_spec(feature.source_name)
    if text and Spec.restored(feature.name, text).is_plain_array:
        return rows, totals // np.where(is_bytes, np.dtype(feature.dtype).itemsize, 1)
    return rows[~is_bytes], totals[~is_bytes]
