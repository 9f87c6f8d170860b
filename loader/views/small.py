"""The columns of a table that the index lacks: a tar's small members, and large features."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tarfold.loader.fetch.table import read_columns
from tarfold.loader.order.rows import RowRuns
from tarfold.loader.views.alone import can_read_alone, read_alone
from tarfold.loader.views.selection import Selection
from tarfold.loader.views.sizes import runs_of
from tarfold.shards.errors import DataError, StorageError
from tarfold.shards.format.features import INLINE_MEAN_BYTES, Feature
from tarfold.shards.format.media import NUMBER_SUFFIXES

#: Each sample takes a read, so a larger dataset's table has members only on request.
_MOST_UNASKED = 100_000


def small_columns(selection: Selection) -> dict[str, Callable[[], pa.ChunkedArray]]:
    """Return the columns that a table has on request, each as the function that reads it."""
    features = (one for one in selection.features if _is_plain_member(one) or _is_plain(one))
    return {one.key: partial(read_values, selection, one) for one in features}


def with_small_members(table: pa.Table, selection: Selection) -> pa.Table:
    """Add the members that a shard would have in its index, unless that takes too many reads."""
    for feature in small_members(selection):
        try:
            table = table.append_column(feature.key, read_values(selection, feature))
        except (DataError, StorageError) as error:  # the index serves without its sources
            warnings.warn(f"the table lacks {feature.key!r}: {error.what}", stacklevel=4)
    return table


def small_members(selection: Selection) -> list[Feature]:
    """List the members of someone's tars that a table has by default."""
    reader, manifest = selection.reader, selection.manifest
    features = list(filter(_is_plain_member, selection.features))
    if not features or manifest.samples > _MOST_UNASKED:
        return []
    members = read_columns(reader, RowRuns.whole(reader.edges), ["member_feature", "member_size"])
    kinds, sizes = (
        pc.list_flatten(members[f"member_{one}"]).to_numpy() for one in ("feature", "size")
    )
    return [
        one for one in features if sizes[kinds == reader.number_of(one)].mean() <= INLINE_MEAN_BYTES
    ]


def _is_plain_member(feature: Feature) -> bool:
    """Say whether it is one file of someone's tar, with a number, text or bytes."""
    is_number = feature.content == "encoded" and feature.formats[0] in NUMBER_SUFFIXES
    is_member = feature.source_type == "member" and feature.storage == "members"
    return (
        is_member and not feature.list_axes and (is_number or feature.content in ("text", "bytes"))
    )


def _is_plain(feature: Feature) -> bool:
    """Say whether it has real numbers, text or bytes, which lie outside the index."""
    is_real = bool(feature.dtype) and np.dtype(feature.dtype).kind != "c"
    is_numeric = feature.content in ("number", "array", "encoded") and is_real
    return feature.storage != "inline" and (is_numeric or feature.content in ("text", "bytes"))


def read_values(selection: Selection, feature: Feature) -> pa.ChunkedArray:
    """Read each sample's value. One that is absent, or cannot be decoded, is null."""
    kind = _type_of(feature)
    if can_read_alone(selection, feature):
        return pa.chunked_array([one.cast(kind) for one in read_alone(selection, feature)], kind)
    decoder = selection.decoder_of(feature)
    parts, errors = [], []
    for run in runs_of(selection, feature):
        own = decoder.values(feature, run)
        for at, error in (run.failures or {}).items():
            own[at] = None
            errors.append(error)
        parts.append(pa.array(list(map(_for_arrow, own)), kind))
    if errors:
        warnings.warn(
            f"{len(errors):,} values in the table are null: {errors[0].what}", stacklevel=2
        )
    return pa.chunked_array(parts, kind)


def _type_of(feature: Feature) -> pa.DataType:
    others = {"text": pa.string(), "bytes": pa.binary(), "encoded": pa.int64()}
    kind = pa.from_numpy_dtype(feature.dtype) if feature.dtype else others[feature.content]
    has_nones = feature.has_gaps and not feature.dtype  # which stand for the inner lists
    for _ in range(len(feature.list_axes) + len(feature.shape) - has_nones):
        kind = pa.list_(kind)
    return kind


def _for_arrow(value: Any) -> Any:
    """Cut a value into arrays of one axis, which is all that Arrow takes."""
    if isinstance(value, list) or getattr(value, "ndim", 0) > 1:
        return list(map(_for_arrow, value))
    return value[()] if getattr(value, "ndim", 1) == 0 else value
