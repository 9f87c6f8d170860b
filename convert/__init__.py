"""Reading TFRecords and writing shards, as plain functions. Needs neither Beam nor TensorFlow."""

from tarfold.shards.errors import TarfoldError, needs_extra

with needs_extra("convert"):
    from tarfold.convert.read import read_tfrecords

__all__ = ["TarfoldError", "read_tfrecords"]
