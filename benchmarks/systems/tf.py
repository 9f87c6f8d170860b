"""tf.data at its best, and as a Kaggle notebook runs it beside PyTorch."""

from functools import partial
from itertools import starmap
from pathlib import Path
from typing import Any

import tensorflow as tf

from benchmarks.systems import SHUFFLE_BUFFER, Epoch
from benchmarks.workloads import FILES, Workload
from tarfold.shards.machine import available_cpus


def features(name: str) -> dict[str, Any]:
    scalars = ["label", "id"] if name == "photos" else ["label"]
    x_type = ([192], tf.int64) if name == "tokens" else ([], tf.string)
    kinds = {key: tf.io.FixedLenFeature([], tf.int64) for key in scalars}
    return kinds | {"x": tf.io.FixedLenFeature(*x_type)}


def _parse(workload: Workload, records: Any) -> Any:
    name = workload.data.name
    parser = tf.io.parse_example if records.shape.rank else tf.io.parse_single_example
    parsed = parser(records, features(name))
    x = parsed["x"]
    if name == "waves":
        x = tf.reshape(tf.io.decode_raw(x, tf.float64), [-1] * records.shape.rank + [3, 4096])
        x = tf.cast(x / tf.reduce_max(x, axis=-1, keepdims=True), tf.float32)
    elif name == "photos":
        ratio = 2 if workload.resize else 1
        x = _cropped(x) if workload.crop else tf.io.decode_jpeg(x, channels=3, ratio=ratio)
        if workload.resize:
            x = tf.cast(tf.image.resize(x, [workload.resize] * 2), tf.uint8)
        if workload.crop:
            x = tf.image.random_flip_left_right(x)
    return (x, parsed["label"], parsed["id"]) if name == "photos" else (x, parsed["label"])


def _cropped(jpeg: Any) -> Any:
    """Areas and proportions as in `RandomCrop()`."""
    shape = tf.cast(tf.image.extract_jpeg_shape(jpeg)[:2], tf.float32)
    areas = shape[0] * shape[1] * tf.random.uniform([10, 1], 0.08, 1)
    ratios = (4 / 3) ** tf.random.uniform([10, 1], -1, 1)
    sizes = tf.concat([tf.round(tf.sqrt(areas * ratios ** [[-1.0, 1.0]])), [shape]], 0)
    size = sizes[tf.argmax(tf.reduce_all(sizes <= shape, 1))]
    corner = tf.floor(tf.random.uniform([2]) * (shape - size + 1))
    window = tf.cast(tf.concat([corner, size], 0), tf.int32)
    return tf.io.decode_and_crop_jpeg(jpeg, window, channels=3)


def _triple(x: Any, label: Any, ids: Any = None) -> tuple[Any, Any, Any]:
    return x, label, ids


def shuffled_records(folder: Path, **options: Any) -> Any:
    files = tf.data.Dataset.from_tensor_slices(sorted(map(str, folder.iterdir()))).shuffle(FILES)
    return tf.data.TFRecordDataset(files, **options).shuffle(SHUFFLE_BUFFER)


def best(workload: Workload, root: Path, reads: bool, calls: int, form: str = "plain") -> Epoch:
    """Its batches stay TensorFlow tensors, so it pays for no hand-over.

    `reads` makes those parallel. `calls` is the map's parallel calls per CPU, or 0 for AUTOTUNE.
    """
    auto, parse = calls * available_cpus() or tf.data.AUTOTUNE, partial(_parse, workload)
    folder, packing = workload.data.folder(root, form), "GZIP" if form == "gzip" else ""
    data = shuffled_records(
        folder, compression_type=packing, num_parallel_reads=auto if reads else None
    )
    # Waves, too, are quicker mapped a batch at a time. Only JPEGs must be decoded one by one.
    if workload.data.name == "photos":
        data = data.map(parse, auto, deterministic=False).batch(workload.batch_size)
    else:
        data = data.batch(workload.batch_size).map(parse, auto, deterministic=False)
    options = tf.data.Options()
    options.autotune.enabled = not calls
    data = data.prefetch(auto).with_options(options)
    return lambda: starmap(_triple, data)


def as_on_kaggle(workload: Workload, root: Path) -> Epoch:
    """GZIP records, parsed one by one, and copied into torch tensors."""
    import torch

    auto = tf.data.AUTOTUNE
    folder = workload.data.folder(root, "gzip")
    data = shuffled_records(folder, compression_type="GZIP", num_parallel_reads=auto)
    data = data.map(partial(_parse, workload), auto).batch(workload.batch_size).prefetch(auto)
    return lambda: (_triple(*map(torch.tensor, batch)) for batch in data.as_numpy_iterator())
