"""TensorFlow's reading of records, and tarfold's values in the same flat form."""

import numpy as np
import tensorflow as tf

_DTYPES = {"int64_list": np.int64, "float_list": np.float32}


def read_with_tensorflow(path, compression="none"):
    kind = "" if compression in ("none", None) else compression.upper()
    for batch in tf.data.TFRecordDataset(str(path), kind).batch(512).as_numpy_iterator():
        for data in batch:
            yield flat_message(tf.train.SequenceExample.FromString(data))


def flat_message(message):
    """A list or an array per feature, and a list of those per feature list."""
    values = {name: _flat(feature) for name, feature in message.context.feature.items()}
    record = {name: value for name, value in values.items() if value is not None}
    for name, steps in message.feature_lists.feature_list.items():
        record[name] = [_flat(step) for step in steps.feature]
    return record


def _flat(feature):
    kind = feature.WhichOneof("kind")
    if kind is None:
        return None
    values = getattr(feature, kind).value[:]
    return values if kind == "bytes_list" else np.array(values, _DTYPES[kind])


def flat_sample(sample, features):
    """Undo only the choice between a value and a list of one, and between text and bytes."""

    def flat(value):
        if isinstance(value, np.ndarray):
            return value
        if isinstance(value, int | float):
            return np.array([value], np.int64 if isinstance(value, int) else np.float32)
        items = value if isinstance(value, list) else [value]
        return [item.encode() if isinstance(item, str) else item for item in items]

    return {
        name: flat(value) if features[name].steps is None else [flat(step) for step in value]
        for name, value in sample.items()
        if name in features
    }
