"""A shard's index, laid out so that any of its rows can be taken by their numbers."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from tarfold.loader.fetch.members import MEMBER
from tarfold.loader.fetch.ragged import Column, Ragged, make_column
from tarfold.shards.arrays import edges_of
from tarfold.shards.format.features import Feature, varies
from tarfold.shards.format.index import ShardIndex, read_index
from tarfold.shards.format.manifest import Manifest, Shard
from tarfold.shards.format.tar import BLOCK, NPY_HEADER
from tarfold.shards.storage.store import Store, damaged

#: Stands for every member of a sample, whatever its feature, with its tar header.
ALL_MEMBERS = None


@dataclass(frozen=True)
class Lookup:
    """The columns of `RawSamples`, for all samples of one shard."""

    numbers: dict[str, Column]
    others: pa.Table
    stored: dict[str | None, Column]

    @cached_property
    def nbytes(self) -> int:
        columns = [*self.numbers.values(), *self.stored.values()]
        offsets = (
            one.first.nbytes + len(one.present) for one in columns if isinstance(one, Ragged)
        )
        return int(self.others.nbytes + sum(one.items.nbytes for one in columns) + sum(offsets))


def read_lookup(store: Store, manifest: Manifest, shard: Shard, by_feature: bool) -> Lookup:
    """Read a shard's index. Its members are listed by their features, or else all together."""
    index = read_index(store, manifest, shard)
    numeric = [field.name for field in index.values.schema if _is_numeric(field)]
    numbers = {name: _numbers(index.values[name].combine_chunks()) for name in numeric}
    stored: dict[str | None, Column] = {}
    if not by_feature:
        stored[ALL_MEMBERS] = _members(index, np.ones(len(index.size), bool), 0)
    for number, feature in enumerate(manifest.features):
        if by_feature and feature.storage != "inline":
            # A packed array's type and shape come from the schema, so its header is passed over.
            skip = BLOCK + (NPY_HEADER if feature.storage == "packed" else 0)
            stored[feature.name] = members = _members(index, index.feature == number, skip)
            if feature.storage == "packed" and not _fits(feature, members):
                reason = f"its sizes do not fit the feature {feature.name!r}"
                raise damaged(store.url(shard.index.path), reason)
    return Lookup(numbers, index.values.drop_columns(numeric), stored)


def item_bytes(feature: Feature) -> int:
    """Return the size of one item of a packed feature, as it is stored."""
    return np.dtype(feature.stored_dtype).itemsize * math.prod(feature.item_shape)


def _is_numeric(field: pa.Field) -> bool:
    kind = field.type.value_type if pa.types.is_list(field.type) else field.type
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def _numbers(column: pa.Array) -> Column:
    present = column.is_valid().to_numpy(zero_copy_only=False)
    if not pa.types.is_list(column.type):
        return make_column(column.drop_null().to_numpy(), present, present)
    counts = column.value_lengths().fill_null(0).to_numpy()
    return make_column(column.flatten().to_numpy(), counts, present)


def _members(index: ShardIndex, is_wanted: Any, skip: int) -> Column:
    """List the wanted members by sample. Their bytes begin `skip` after their tar headers do."""
    chosen = np.flatnonzero(is_wanted)
    table = np.zeros(len(chosen), MEMBER)
    table["start"] = index.edge[chosen]
    table["length"] = index.edge[chosen + 1] - index.edge[chosen]
    table["skip"] = skip
    table["size"] = index.size[chosen].astype(np.int64) + BLOCK - skip
    table["crc_before"] = index.crc[chosen]
    table["crc_after"] = index.crc[chosen + 1]
    counts = np.diff(edges_of(is_wanted)[index.first])
    return make_column(table, counts, counts > 0)


def _fits(feature: Feature, members: Column) -> bool:
    """Say whether each member holds whole items, and as many as the schema allows.

    Gathering would fill up a short one with zeros.
    """
    sizes, unit = members.items["size"], item_bytes(feature)
    most = unit * math.prod(most for _, most in feature.list_axes)
    if varies(feature.list_axes):
        return bool((sizes <= most).all() and not (sizes % max(unit, 1)).any())
    return bool((sizes == most).all())
