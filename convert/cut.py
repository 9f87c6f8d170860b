"""Cutting each fold into shards of about the size asked for."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tarfold.convert.folding.deal import interleave
from tarfold.convert.folding.keys import Words
from tarfold.convert.infer import Schema
from tarfold.convert.options import Options
from tarfold.shards import tar
from tarfold.shards.errors import DataError
from tarfold.shards.hashing import Ints

#: More files than this make every listing and the manifest slow; it is a slip in the size's unit.
MAX_SHARDS = 1_000_000


def stored_sizes(schema: Schema, record_sizes: Ints) -> NDArray[np.float64]:
    """Estimate each sample's bytes in the tar: a share of the payload, and the mean overhead."""
    payload, overhead, json_size = 0.0, 0.0, 16.0
    for feature in schema.features:
        stats = schema.stats[feature.name]
        if feature.storage == "inline":
            text = stats.size + 4 * stats.items if stats.type == "bytes" else 8 * stats.items
            json_size += (text + (len(feature.key) + 4) * stats.present) / schema.records
            continue
        members = stats.present if feature.storage == "packed" else stats.items
        size = stats.size // 2 if feature.stored_dtype == "int32" != feature.dtype else stats.size
        mean = size // max(members, 1)
        header = tar.NPY_HEADER if feature.stored_dtype else 0
        payload += size
        overhead += members * (tar.BLOCK + tar.padded(mean + header) - mean) / schema.records
    overhead += tar.BLOCK + tar.padded(int(json_size))
    return record_sizes * (payload / max(int(record_sizes.sum()), 1)) + overhead


def cut_shards(
    folds: Ints, strata: Ints, identity: Words, sizes: NDArray[np.float64], options: Options
) -> Iterator[tuple[int, Ints]]:
    """Each shard's fold and records: as few shards as fit the size, near-equal and never empty."""
    if min(sizes.sum() / options.shard_size, len(sizes)) > MAX_SHARDS:
        raise DataError(
            f"shards of {options.shard_size:,} bytes would make over {MAX_SHARDS:,} files",
            fix="--shard-size 128MB",
        )
    for fold in sorted(np.unique(folds).tolist(), key=lambda fold: (fold < 0, fold)):
        members = np.flatnonzero(folds == fold)
        members = members[interleave(strata[members], identity[members], options.seed)]
        ends = np.cumsum(sizes[members])
        count = min(int(np.ceil(ends[-1] / options.shard_size)), len(members))
        # A sample goes to the shard that holds its middle.
        shard = ((ends - sizes[members] / 2) * (count / ends[-1])).astype(np.int64)
        for part in np.split(members, np.flatnonzero(np.diff(shard)) + 1):
            yield fold, part
