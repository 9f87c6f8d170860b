"""NVIDIA DALI on the CPU, on the uncompressed records."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from nvidia.dali import Pipeline, fn, tfrecord, types

from benchmarks.systems import SHUFFLE_BUFFER, Epoch
from benchmarks.workloads import Workload
from tarfold.shards.machine import available_cpus


def _decoded(workload: Workload, x: Any) -> Any:
    if workload.data.name == "waves":
        x = fn.reinterpret(x, dtype=types.FLOAT64, shape=[3, 4096])
        # Its reductions take no float64, so the scale is found after the cast.
        x = fn.cast(x, dtype=types.FLOAT)
        return x / fn.reductions.max(x, axes=[1], keep_dims=True)
    if workload.data.name == "tokens":
        return x
    x = fn.decoders.image_random_crop(x) if workload.crop else fn.decoders.image(x)
    if workload.resize:
        x = fn.resize(x, size=[workload.resize] * 2)
    return fn.flip(x, horizontal=fn.random.coin_flip()) if workload.crop else x


def pipeline(workload: Workload, root: Path) -> Epoch:
    name, size = workload.data.name, workload.batch_size
    paths, indexes = zip(*workload.data.indexed_files(root), strict=True)
    keys = ["label", "id"] if name == "photos" else ["label"]
    features = {key: tfrecord.FixedLenFeature([], tfrecord.int64, 0) for key in keys}
    x_type = ([192], tfrecord.int64, 0) if name == "tokens" else ([], tfrecord.string, "")
    with Pipeline(size, available_cpus(), device_id=None) as graph:
        parsed = fn.readers.tfrecord(
            path=list(map(str, paths)),
            index_path=list(map(str, indexes)),
            features=features | {"x": tfrecord.FixedLenFeature(*x_type)},
            random_shuffle=True,
            initial_fill=SHUFFLE_BUFFER,
            pad_last_batch=True,
            name="reader",
        )
        graph.set_outputs(_decoded(workload, parsed["x"]), *(parsed[key] for key in keys))
    graph.build()

    def epoch() -> Iterable[tuple[Any, Any, Any]]:
        for left in range(graph.epoch_size("reader"), 0, -size):
            x, label, *ids = (np.asarray(part.as_tensor())[:left] for part in graph.run())
            yield x, label, ids[0] if ids else None

    return epoch
