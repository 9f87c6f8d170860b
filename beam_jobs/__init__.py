"""The commands as functions, run as Apache Beam pipelines, and PTransforms for other pipelines."""

from typing import TYPE_CHECKING, Any

from tarfold.shards.errors import TarfoldError, needs_extra

with needs_extra("convert"):
    from tarfold.beam_jobs.commands import convert, index, reshard

if TYPE_CHECKING:
    from tarfold.beam_jobs.ptransforms import Convert, ReadTFRecords, WriteDataset

__all__ = [
    "Convert",
    "ReadTFRecords",
    "TarfoldError",
    "WriteDataset",
    "convert",
    "index",
    "reshard",
]


def __getattr__(name: str) -> Any:
    # These import Beam, which is slow enough for the commands to put it off.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with needs_extra("convert"):
        from tarfold.beam_jobs import ptransforms
    return getattr(ptransforms, name)
