"""Each system's shuffled epoch of a workload, as batches of (x, label, id or None)."""

import io
import json
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.workloads import FILES, Workload
from tarfold.shards.machine import available_cpus

Epoch = Callable[[], Iterable[tuple[Any, Any, Any]]]
_SHUFFLE_BUFFER = 1024


def _normalised(waves: Any) -> Any:
    out = np.empty(waves.shape, np.float32)
    return np.divide(waves, waves.max(axis=-1, keepdims=True), out=out, casting="same_kind")


def tarfold_loader(workload: Workload, root: Path) -> Epoch:
    import torch

    from tarfold.loader import Dataset, Loader

    def normalise(batch: dict[str, Any]) -> dict[str, Any]:
        return {"x": torch.from_numpy(_normalised(batch["x"].numpy()))}

    loader = Loader(
        Dataset(workload.data.folder(root, "shards")),
        workload.batch_size,
        shuffle=True,
        drop_last=False,
        image_size=(workload.resize, workload.resize) if workload.resize else None,
        batch_transform=normalise if workload.data.name == "waves" else None,
    )

    def epoch() -> Iterable[tuple[Any, Any, Any]]:
        for step, batch in enumerate(loader, 1):
            x = batch["x"].permute(0, 2, 3, 1) if "id" in batch else batch["x"]
            parts = x, batch["__label__"], batch.get("id")
            if step == steps:
                real = int(batch["__mask__"].sum())
                parts = x[:real], parts[1][:real], None if parts[2] is None else parts[2][:real]
            yield parts

    steps = len(loader)
    return epoch


def tf_data(workload: Workload, root: Path, parallel_reads: bool, calls: int) -> Epoch:
    """Its batches stay TensorFlow tensors: it pays nothing for handing them to PyTorch.

    `calls` is the map's parallel calls per CPU, or 0 for AUTOTUNE.
    """
    import tensorflow as tf

    name, auto = workload.data.name, calls * available_cpus() or tf.data.AUTOTUNE
    # Waves, too, are quicker mapped a batch at a time. Only JPEGs must be decoded one by one.
    batch_first = name != "photos"
    x_type = ([192], tf.int64) if name == "tokens" else ([], tf.string)
    scalars = ["label", "id"] if name == "photos" else ["label"]
    features = {key: tf.io.FixedLenFeature([], tf.int64) for key in scalars}
    features["x"] = tf.io.FixedLenFeature(*x_type)

    def parse(records: Any) -> Any:
        parser = tf.io.parse_example if batch_first else tf.io.parse_single_example
        parsed = parser(records, features)
        x = parsed["x"]
        if name == "waves":
            x = tf.reshape(tf.io.decode_raw(x, tf.float64), [-1, 3, 4096])
            x = tf.cast(x / tf.reduce_max(x, axis=-1, keepdims=True), tf.float32)
        elif name == "photos":
            x = tf.io.decode_jpeg(x, channels=3, ratio=2 if workload.resize else 1)
            if workload.resize:
                x = tf.cast(tf.image.resize(x, [workload.resize] * 2), tf.uint8)
        return x, parsed["label"], parsed.get("id")

    paths = sorted(map(str, workload.data.folder(root, "plain").iterdir()))
    files = tf.data.Dataset.from_tensor_slices(paths).shuffle(FILES)
    data = tf.data.TFRecordDataset(files, num_parallel_reads=auto if parallel_reads else None)
    data = data.shuffle(_SHUFFLE_BUFFER)
    if batch_first:
        data = data.batch(workload.batch_size).map(parse, auto, deterministic=False)
    else:
        data = data.map(parse, auto, deterministic=False).batch(workload.batch_size)
    options = tf.data.Options()
    options.autotune.enabled = not calls
    data = data.prefetch(auto).with_options(options)
    return lambda: data


def _webdataset_sample(workload: Workload, sample: dict[str, Any]) -> tuple[Any, int, int]:
    small = json.loads(sample["json"])
    if workload.data.name == "photos":
        image: Image.Image = Image.open(io.BytesIO(sample["x.jpg"]))
        if workload.resize:
            image.draft("RGB", (workload.resize, workload.resize))
            image = image.resize((workload.resize, workload.resize), Image.Resampling.BILINEAR)
        return np.asarray(image), small["label"], small["id"]
    x = np.load(io.BytesIO(sample["x.npy"]))
    return (
        _normalised(x) if workload.data.name == "waves" else x.astype(np.int64),
        small["label"],
        0,
    )


def stock_webdataset(workload: Workload, root: Path) -> Epoch:
    """On tarfold's shards, with Pillow and NumPy as its own decoders use them, and 2 workers."""
    import webdataset as wds

    shards = sorted(map(str, workload.data.folder(root, "shards").glob("*/*.tar")))
    data = (
        wds.WebDataset(shards, shardshuffle=len(shards))
        .shuffle(_SHUFFLE_BUFFER)
        .map(partial(_webdataset_sample, workload))
        .batched(workload.batch_size)
    )
    loader = wds.WebLoader(data, batch_size=None, num_workers=2, persistent_workers=True)
    has_ids = workload.data.name == "photos"
    return lambda: ((x, label, ids if has_ids else None) for x, label, ids in loader)


def systems(workload: Workload) -> dict[str, Callable[[Workload, Path], Epoch]]:
    """tf.data comes in each of the arrangements that may be its fastest.

    AUTOTUNE alone would not be fair to it: on photos, some of its epochs take half as long again.
    """
    arrangements = {
        f"tf.data ({'parallel' if parallel else 'serial'} reads, "
        f"{f'{calls} calls per CPU' if calls else 'AUTOTUNE'})": partial(
            tf_data, parallel_reads=parallel, calls=calls
        )
        for parallel, calls in ((True, 0), (False, 0), (False, 1), (False, 2))
    }
    return {"tarfold": tarfold_loader, **arrangements, "webdataset": stock_webdataset}
