"""The plan that writers get, and cutting each fold into shards of about the size asked for."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tarfold.convert.folds.deal import interleave
from tarfold.convert.folds.keys import Words
from tarfold.convert.options import Options
from tarfold.convert.scan.reread import DataFile
from tarfold.convert.schema.infer import Schema
from tarfold.shards.arrays import Ints
from tarfold.shards.errors import DataError
from tarfold.shards.format import tar
from tarfold.shards.format.manifest import Barred, Manifest, Shard
from tarfold.shards.records.specs import Spec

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
        size = stats.size // 2 if feature.is_narrowed else stats.size
        mean = size // max(members, 1)
        header = tar.NPY_HEADER if feature.stored_dtype else 0
        payload += size
        overhead += members * (tar.BLOCK + tar.padded(mean + header) - mean) / schema.records
    overhead += tar.BLOCK + tar.padded(int(json_size))
    return record_sizes * (payload / max(int(record_sizes.sum()), 1)) + overhead


def cut_shards(
    folds: Ints, strata: Ints, identity: Words, sizes: NDArray[np.float64], options: Options
) -> Iterator[tuple[int, Ints]]:
    """Yield each shard's fold and records: as few shards as fit the size, and near-equal."""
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


@dataclass(frozen=True)
class Layout:
    """Holds what the writer of any shard needs to know."""

    #: The manifest to be, with only the shards that exist already.
    manifest: Manifest
    specs: dict[str, Spec]
    files: tuple[DataFile, ...]


@dataclass(frozen=True)
class ShardPlan:
    """Says which records one shard holds, in which order, and where they are."""

    number: int
    fold: int
    #: The dataset row of its first sample.
    first_row: int
    class_counts: tuple[tuple[int, int], ...]
    #: Per sample, in the shard's order: the scan's row, and the number of its file in the layout.
    rows: NDArray[Any]
    files: NDArray[np.int32]
    #: An estimate of each sample's bytes in the tar.
    sizes: NDArray[np.float32]
    #: The index's columns that the planner fills, and the tables' features.
    columns: pa.Table
    added: pa.Table
    tar_path: str = ""
    index_path: str = ""
    barred: Barred = ()
    #: Set where an earlier run has written the shard already.
    receipt: Shard | None = None


@dataclass(frozen=True)
class Plan:
    """The plans of all new shards."""

    layout: Layout
    shards: tuple[ShardPlan, ...]
    warnings: tuple[str, ...]
