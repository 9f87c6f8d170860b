"""Running a conversion: on this machine's cores, or on a Beam runner."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from tarfold.beam_jobs.dataflow import check_dataflow, is_dataflow, prepare_dataflow
from tarfold.beam_jobs.importing import quiet_beam
from tarfold.convert.claim import admit, claim, output_place, refuse_to_replace
from tarfold.convert.local import LocalRun, worker_count
from tarfold.convert.mapping import MapFunction
from tarfold.convert.output import Output
from tarfold.convert.progress import Progress
from tarfold.convert.relay import Relay
from tarfold.convert.sources import as_paths
from tarfold.convert.task import Task, prepare
from tarfold.shards.errors import TarfoldError, UsageError, needs_extra
from tarfold.shards.machine import available_cpus
from tarfold.shards.manifest import Manifest, read_manifest
from tarfold.shards.places import Path, resolved
from tarfold.shards.workers import Workers

#: Beam's own DirectRunner would download Prism, and hold all records in memory.
_LOCAL = ("", "local", "direct", "directrunner")
#: Beam does not know it by its short name.
_DASK = "apache_beam.runners.dask.dask_runner.DaskRunner"


def run_conversion(
    verb: str,
    src: Path | Sequence[Path],
    out: Path,
    given: Mapping[str, Any],
    progress: Progress,
    function: MapFunction | None = None,
) -> Manifest | None:
    """None if Beam's options ask only for the job to be built."""
    root, runner, flags = output_place(out), given.get("runner") or "", given.get("beam_options")
    if runner.lower() in _LOCAL:
        if flags:
            raise UsageError(f"{flags[0]} is for a Beam runner", fix="--runner NAME")
        pipeline_options = None
    else:
        # Other machines have other working folders.
        root, src = resolved(root), [resolved(path) for path in as_paths(src)]
        pipeline_options = _pipeline_options(runner, flags or (), [root, *src])
    # An append reads the manifest, so it must hold the folder from before that.
    with claim(root, given.get("work_dir"), progress) as output:
        finished = None if given.get("overwrite") else output.committed_by()
        if not (finished or given.get("overwrite") or given.get("append")):
            refuse_to_replace(output)
        task = prepare(verb, src, root, given, function is not None)
        if finished != task.identity:
            admit(output, task)
            for warning in task.warnings:
                progress.warn(warning)
            if pipeline_options is None:
                _run_here(task, output, function, progress)
            elif not _run_elsewhere(task, output, function, progress, pipeline_options):
                return None
        output.clean_up()
        return read_manifest(output.store)


def _run_here(task: Task, output: Output, function: MapFunction | None, progress: Progress) -> None:
    with ExitStack() as stack:
        count = worker_count(task)
        workers = stack.enter_context(Workers(count, "tarfold.convert.local")) if count else None
        run = LocalRun(task, output, function, progress, workers)
        run.prepare()
        # Beam takes over a second to import, so mistakes in the command are reported before that.
        with needs_extra("convert"), quiet_beam():
            from tarfold.beam_jobs.local import run_locally

            # Beam shares the work out once. With spare threads, an idle process still finds some.
            threads = 2 * count or min(available_cpus(), 8)
            run_locally(run, threads, stack.close)


def _pipeline_options(runner: str, flags: Sequence[str], places: Sequence[str]) -> Any:
    with needs_extra("convert"), quiet_beam():
        from apache_beam.options.pipeline_options import PipelineOptions
        from apache_beam.runners.runner import create_runner

        try:
            name = _DASK if runner.lower() in ("dask", "daskrunner") else runner
            options = PipelineOptions([*flags], runner=name)
            if is_dataflow(runner):
                check_dataflow(options, places)
            create_runner(name)
            options.get_all_options()
        except (ImportError, ValueError, SystemExit) as error:
            if isinstance(error, TarfoldError):
                raise
            reason = "its options are wrong" if isinstance(error, SystemExit) else error
            raise UsageError(
                f"cannot use the runner {runner}: {str(reason).partition('. Valid')[0]}",
                fix="DataflowRunner; DaskRunner, with apache-beam[dask]; or no --runner",
            ) from None
    return options


def _run_elsewhere(
    task: Task, output: Output, function: MapFunction | None, progress: Progress, options: Any
) -> bool:
    """Whether the job ran."""
    import apache_beam as beam

    from tarfold.beam_jobs import distributed

    known = options.get_all_options()
    known["runner"] = known["runner"].rpartition(".")[2]
    if is_dataflow(known["runner"]):
        prepare_dataflow(options, [file.path for file in task.files])
    if "npartitions" in known and not (known["npartitions"] or known["partition_size"]):
        from apache_beam.runners.dask.dask_runner import DaskOptions

        # Its default would put up to 128 files in one partition, and so on one core.
        options.view_as(DaskOptions).npartitions = max(len(task.files), distributed.LEAST_ELEMENTS)
    is_template = bool(known.get("template_location"))
    relay = Relay.start(task, output)
    try:
        with quiet_beam():
            pipeline = beam.Pipeline(options=options)
            committed = distributed.from_files(pipeline, relay, len(task.files), function)
            if is_template:
                distributed.cleaned_up(committed, relay)
            result = pipeline.run()
            if is_template or known.get("dry_run"):
                if not is_template:
                    output.clean_up()
                return False
            _wait(result, known, progress)
    except Exception as error:
        if cause := relay.error():
            raise cause from None
        last = str(error).strip().splitlines()[-1:] or [type(error).__name__]
        raise TarfoldError(
            f"the job failed on {known['runner']}: {last[0]}", fix="see the runner's logs"
        ) from error
    if output.committed_by() != task.identity:
        raise relay.error() or TarfoldError(f"the job ended as {result.state}, with no dataset")
    for warning in relay.warnings():
        progress.warn(warning)
    return True


def _wait(result: Any, known: Mapping[str, Any], progress: Progress) -> None:
    if is_dataflow(known["runner"]):
        progress.note(
            "the job is at https://console.cloud.google.com/dataflow/jobs/"
            f"{known['region']}/{result.job_id()}?project={known['project']}"
        )
    else:
        progress.note(f"running on {known['runner']}")
    try:
        result.wait_until_finish()
    except KeyboardInterrupt:
        result.cancel()  # or it would go on writing, and costing money, with nobody watching
        raise
    finally:
        if client := getattr(result, "client", None):  # DaskRunner leaves its cluster running
            client.close()
