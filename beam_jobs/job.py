"""Running a conversion on this machine."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from tarfold.beam_jobs.monitor import Monitor, monitoring
from tarfold.convert.mapping import MapFunction
from tarfold.convert.output import Output, open_output, output_path
from tarfold.convert.progress import Progress
from tarfold.convert.sources import Path
from tarfold.convert.task import prepare
from tarfold.shards.cpus import available_cpus
from tarfold.shards.errors import needs_extra
from tarfold.shards.manifest import Manifest

#: Past this many threads, the steps' Python leaves the others nothing but waiting for the GIL.
_MOST_WORKERS = 16


def run_conversion(
    verb: str,
    src: Path | Sequence[Path],
    out: Path,
    given: Mapping[str, Any],
    progress: Progress,
    function: MapFunction | None = None,
) -> Manifest:
    root = output_path(out)
    # An append reads the manifest, so it must hold the folder from before that.
    with open_output(root, bool(given.get("overwrite") or given.get("append"))) as output:
        task = prepare(verb, src, root, given, function is not None)
        for warning in task.warnings:
            progress.warn(warning)
        with monitoring(Monitor(task, function, progress)) as monitor:
            progress.begin("scan", sum(file.size for file in task.files), "B")
            _run_pipeline(monitor, output)
    assert isinstance(monitor.result, Manifest)
    return monitor.result


def _run_pipeline(monitor: Monitor, output: Output) -> None:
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
        build_conversion(pipeline, monitor, output)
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
