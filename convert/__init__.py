"""Converting, as plain functions that need neither Beam nor TensorFlow. A folder is a stage."""

from typing import TYPE_CHECKING, Any

from tarfold.shards.errors import TarfoldError, needs_extra

if TYPE_CHECKING:
    from tarfold.convert.read import read_tfrecords

__all__ = ["TarfoldError", "read_tfrecords"]


def __getattr__(name: str) -> Any:
    # The command line reads `options` from here even where the extra is not installed.
    if name != "read_tfrecords":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with needs_extra("convert"):
        from tarfold.convert.read import read_tfrecords
    return read_tfrecords
