"""Running a conversion on this machine."""

import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from tarfold.beam_jobs.monitor import monitoring
from tarfold.convert.options import Options, parse_size
from tarfold.convert.output import Output, open_output, output_path
from tarfold.convert.progress import Progress
from tarfold.convert.sources import Path, SourceFile, find_sources
from tarfold.convert.specs import parse_specs
from tarfold.shards.cpus import available_cpus
from tarfold.shards.errors import needs_extra
from tarfold.shards.manifest import Manifest

#: Past this many threads, the steps' Python leaves the others nothing but waiting for the GIL.
_MOST_WORKERS = 16


def convert(
    src: Path | Sequence[Path],
    out: Path,
    *,
    label: str | None = None,
    id: str | None = None,
    folds: int = 5,
    seed: int = 0,
    shard_size: str | int = "128MB",
    features: Mapping[str, str] | None = None,
    skip_corrupt: bool = False,
    overwrite: bool = False,
) -> None:
    """`tarfold convert` as a function. What the command warns of, this issues as warnings.

    >>> convert("waves/*.tfrec", "waves", label="target", features={"wave": "float64[3,4096]"})
    """
    options = Options(
        label, id, folds, seed, parse_size(shard_size), parse_specs(features), skip_corrupt
    )
    notes = _Notes()
    manifest = run_conversion(src, out, options, overwrite, notes)
    for message in (*notes.messages, *(f"lost: {loss.describe()}" for loss in manifest.lost)):
        warnings.warn(message, stacklevel=2)


def run_conversion(
    src: Path | Sequence[Path], out: Path, options: Options, overwrite: bool, progress: Progress
) -> Manifest:
    root = output_path(out)
    sources = find_sources(src, exclude=root, keep_damaged=options.skip_corrupt)
    for warning in sources.warnings:
        progress.warn(warning)
    with open_output(root, overwrite) as output, monitoring(progress) as monitor:
        progress.begin("scan", sum(source.size for source in sources.files), "B")
        _run_pipeline(sources.files, options, output, monitor.name)
    assert isinstance(monitor.result, Manifest)
    return monitor.result


def _run_pipeline(
    sources: Sequence[SourceFile], options: Options, output: Output, monitor: str
) -> None:
    # Beam takes over a second to import, so mistakes in the command are reported before that.
    with _quiet_beam(), needs_extra("convert"):
        import apache_beam as beam
        from apache_beam.options.pipeline_options import PipelineOptions
        from apache_beam.runners.portability.fn_api_runner import FnApiRunner

        from tarfold.beam_jobs.transforms import build_conversion

        # DirectRunner would download Prism. "in_memory" runs the workers as threads, like
        # "multi_threading", but without opening gRPC ports.
        flags = PipelineOptions(
            [],
            direct_running_mode="in_memory",
            direct_num_workers=min(available_cpus(), _MOST_WORKERS),
        )
        pipeline = beam.Pipeline(FnApiRunner(), flags)
        build_conversion(pipeline, sources, options, output, monitor)
        pipeline.run().wait_until_finish()


@contextmanager
def _quiet_beam() -> Iterator[None]:
    """Hide Beam's remarks on parts that are not used, and leave the root logger as it was."""

    def not_from_beam(record: logging.LogRecord) -> bool:
        return "apache_beam" not in record.pathname

    root, beam = logging.getLogger(), logging.getLogger("apache_beam")
    handlers, root_level, beam_level = list(root.handlers), root.level, beam.level
    root.addFilter(not_from_beam)
    beam.setLevel(logging.ERROR)
    try:
        yield
    finally:
        root.removeFilter(not_from_beam)
        root.handlers[:] = handlers
        root.setLevel(root_level)
        beam.setLevel(beam_level)


class _Notes(Progress):
    def __init__(self) -> None:
        self.messages: list[str] = []

    def warn(self, message: str) -> None:
        self.messages.append(message)
