"""What the planner hands to the writers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tarfold.convert.pull import DataFile
from tarfold.convert.specs import Spec
from tarfold.shards.manifest import Manifest

Barred = tuple[tuple[int, tuple[int, ...]], ...]


@dataclass(frozen=True)
class Layout:
    """What the writer of any shard needs to know."""

    #: The manifest to be, with only the shards that exist already.
    manifest: Manifest
    specs: dict[str, Spec]
    files: tuple[DataFile, ...]
    #: The type of each feature that comes from a table.
    added_types: dict[str, str]


@dataclass(frozen=True)
class ShardPlan:
    number: int
    fold: int
    tar_path: str
    index_path: str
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


@dataclass(frozen=True)
class Plan:
    layout: Layout
    shards: tuple[ShardPlan, ...]
    #: By the number of a shard, old or new.
    barred: dict[int, Barred]
    warnings: tuple[str, ...]
