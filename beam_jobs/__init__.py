"""The commands as functions, run as Apache Beam pipelines."""

from tarfold.shards.errors import TarfoldError, needs_extra

with needs_extra("convert"):
    from tarfold.beam_jobs.commands import convert, reshard

__all__ = ["TarfoldError", "convert", "reshard"]
