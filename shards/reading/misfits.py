"""Whether an index's rows have the features that the manifest says.

A right checksum only says that an index is as it was written. Makers trust the schema, so a row
that lacks a value would get its neighbour's, or zeros.
"""

from typing import Any

import numpy as np
import pyarrow as pa

from tarfold.shards.arrays import sums_between, sums_of
from tarfold.shards.arrow import in_one_piece, is_valid, lengths
from tarfold.shards.format.features import Feature, Span
from tarfold.shards.format.index import RECORD_MEMBER, ShardIndex, feature_column
from tarfold.shards.format.manifest import Manifest
from tarfold.shards.format.tar import NPY_HEADER
from tarfold.shards.storage.store import damaged


def require_features(index: ShardIndex, manifest: Manifest, url: str) -> None:
    """Refuse rows whose values or members do not fit the features."""
    has_records = (is_record := index.feature == RECORD_MEMBER).any()
    if has_records and (sums_between(is_record, index.first) != 1).any():
        raise damaged(url, "a row does not have one record")
    for number, feature in enumerate(manifest.features):
        name = feature_column(feature)
        column = in_one_piece(index.values[name]) if name else None
        fits = column is None or _values_fit(feature, column)
        if fits and feature.has_members and not has_records:
            fits = _members_fit(feature, index, index.feature == number, column)
        if not fits:
            raise damaged(url, f"a row does not fit the feature {feature.name!r}")


def _values_fit(feature: Feature, column: pa.Array) -> bool:
    """Check a feature's column, which has its values, or else the lengths of its steps."""
    if column.null_count and not feature.optional:
        return False
    is_inline = feature.storage == "inline"
    for span in feature.list_axes if is_inline else [feature.steps or (1, 1)]:
        if not _are_within(column.value_lengths().drop_null().to_numpy(), span):
            return False
        if (column := column.flatten()).null_count:
            return False
    return is_inline or _are_within(column.to_numpy(), feature.length)


def _members_fit(feature: Feature, index: ShardIndex, is_own: Any, steps: pa.Array | None) -> bool:
    """Check how many members each row has, and how many items a packed one holds."""
    counts, items = sums_between(is_own, index.first), None
    if steps is not None:
        items = sums_of(steps.flatten().to_numpy(), lengths(steps))
        if not np.array_equal(counts, is_valid(steps) if feature.storage == "packed" else items):
            return False
    elif not _are_within(counts, (0 if feature.optional else 1, 1)):
        return False
    if feature.storage != "packed":
        return True
    sizes, unit = index.size[is_own] - NPY_HEADER, feature.item_bytes
    if items is not None:
        return np.array_equal(sizes, items[counts > 0] * unit)
    least, most = feature.length
    return _are_within(sizes, (least * unit, most * unit)) and (
        least == most or not (sizes % max(unit, 1)).any()
    )


def _are_within(values: Any, span: Span) -> bool:
    return not len(values) or bool(span[0] <= values.min() and values.max() <= span[1])
