"""The conversion that users write today: TensorFlow into webdataset's writer, with no folds."""

import os
import sys
from pathlib import Path

if __name__ == "__main__":
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    import numpy as np
    import tensorflow as tf
    import webdataset

    from benchmarks.systems.tf import features

    name, source, out = sys.argv[1], *map(Path, sys.argv[2:])
    out.mkdir(exist_ok=True)
    records = tf.data.TFRecordDataset(
        sorted(map(str, source.iterdir())), "GZIP" if source.name == "gzip" else ""
    )
    parsed = records.map(lambda record: tf.io.parse_single_example(record, features(name)))
    with webdataset.ShardWriter(f"{out}/%06d.tar", maxsize=128e6, verbose=0) as writer:
        for number, record in enumerate(parsed.as_numpy_iterator()):
            x = np.frombuffer(record["x"]).reshape(3, -1) if name == "waves" else record["x"]
            member = {"jpg" if name == "photos" else "npy": x, "cls": int(record["label"])}
            writer.write({"__key__": f"{number:08d}", **member})
