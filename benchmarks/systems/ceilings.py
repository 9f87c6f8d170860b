"""What no loader can beat on this machine: part of the work, on all cores, and nothing else."""

import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg
import torch

from benchmarks.systems import Epoch
from benchmarks.workloads import Workload, normalised
from tarfold.loader import Dataset, RandomCrop
from tarfold.loader.buffers import keep_freed_arrays
from tarfold.loader.images import _bilinear, decode_image
from tarfold.loader.prefetch import thread_pools
from tarfold.shards.machine import available_cpus


def decoded(workload: Workload, x: Any, out: Any = None) -> Any:
    """One sample or a batch, from bytes or an array, with the fastest exact libraries."""
    if workload.data.name == "waves":
        return normalised(np.frombuffer(x).reshape(3, -1) if isinstance(x, bytes) else x)
    if workload.data.name == "tokens":
        return (np.frombuffer(x, "<i4") if isinstance(x, bytes) else x).astype(np.int64)
    if not (side := workload.resize):
        return simplejpeg.decode_jpeg(x, buffer=out)
    return _bilinear(simplejpeg.decode_jpeg(x, min_height=side, min_width=side), (side, side), out)


def _on_all_cores(work: Callable[[Any], None], items: Sequence[Any], samples: int) -> Epoch:
    cpus = available_cpus()
    keep_freed_arrays()

    def epoch() -> Iterable[tuple[Any, Any, Any]]:
        with thread_pools(work=cpus) as (pool,):
            list(pool.map(work, (items[n::cpus] for n in range(cpus))))
        yield range(samples), None, None

    return epoch


def decoding(workload: Workload, root: Path) -> Epoch:
    """From memory, unshuffled and unchecked: JPEGs into one array, and arrays in whole batches."""
    ds = Dataset(workload.data.folder(root, "shards"), decode=False)
    raw = ds._reader.fetch(np.arange(len(ds)), [ds.features["x"]]).members["x"]
    items: list[Any]
    torch.set_num_threads(1)
    if workload.data.name == "photos":
        items = [bytes(members[0]) for members in raw.data(0, len(ds))]
    else:
        values = raw.gather(0, len(ds), ds.features["x"].stored_dtype or "")
        values = values.reshape(len(ds), *ds[0]["x"].shape)
        items = np.array_split(values, len(ds) // workload.batch_size)

    def work(share: Sequence[Any]) -> None:
        side = workload.resize or 512
        out = np.empty((side, side, 3), np.uint8)
        for seed, item in enumerate(share):
            if workload.crop:
                box = partial(RandomCrop()._box, seed, (side, side))
                decode_image(item, ds.features["x"], (side, side), out, box)
            else:
                decoded(workload, item, out)

    return _on_all_cores(work, items, len(ds))


def reading(workload: Workload, root: Path) -> Epoch:
    """The shards' bytes, from the page cache into one buffer."""
    folder = workload.data.folder(root, "shards")

    def work(paths: Sequence[Path]) -> None:
        buffer = bytearray(2**20)
        for path in paths:
            with path.open("rb", buffering=0) as file:
                while file.readinto(buffer):
                    pass

    paths = sorted(folder.glob("*/*.tar"), key=os.path.getsize)
    return _on_all_cores(work, paths, len(Dataset(folder)))
