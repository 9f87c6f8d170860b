"""The graph for one machine: each stage spreads its numbers over threads, and gathers them again.

Only numbers travel. A local `GroupByKey` holds its data in memory, so the records stay in files.
"""

import threading
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from tarfold.convert.local import LocalRun

#: Beam pickles every step, even for threads of one process, so steps find their run by its name.
_RUNS: dict[str, "_Watched"] = {}


def run_locally(run: LocalRun, threads: int, stop_workers: Callable[[], None]) -> None:
    # DirectRunner would download Prism. "in_memory" runs the workers as threads, like
    # "multi_threading", but without opening gRPC ports.
    flags = PipelineOptions(
        [],
        direct_running_mode="in_memory",
        direct_num_workers=threads,
        no_auth=True,
        pipeline_type_check=False,
    )
    pipeline, name = beam.Pipeline(FnApiRunner(), flags), uuid.uuid4().hex
    done = pipeline | "Start" >> beam.Impulse()
    for stage in run.stages:
        done = (
            done
            | f"Begin{stage}" >> beam.FlatMap(_begin, name, stage)
            # Workers get the keys in turn. Reshuffle's random ones spread a few elements unevenly.
            | f"Spread{stage}" >> beam.GroupByKey()
            | stage >> beam.Map(_work, name, stage)
            | f"End{stage}" >> beam.GroupByKey()
        )
    done | "Commit" >> beam.Map(_commit, name)
    _RUNS[name] = watched = _Watched(run)
    try:
        pipeline.run().wait_until_finish()
    finally:
        run.stopped.set()
        stop_workers()
        watched.wait()
        del _RUNS[name]
    if watched.error:
        raise watched.error


class _Watched:
    """Keeps a step's error from Beam, which would log it, retry it and raise something else."""

    def __init__(self, run: LocalRun) -> None:
        self.run = run
        self.error: Exception | None = None
        self._running = 0
        self._changed = threading.Condition()

    def call(self, step: Callable[..., Any], *args: Any) -> Any:
        """The step's result, or None once any step has failed."""
        with self._changed:
            if self.run.stopped.is_set():
                return None
            self._running += 1
        try:
            return step(*args)
        except Exception as error:
            with self._changed:
                if not self.run.stopped.is_set():
                    self.error = error
                    self.run.stopped.set()
            return None
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify_all()

    def wait(self) -> None:
        """Return once no step runs, so that their files can be cleaned up."""
        with self._changed:
            self._changed.wait_for(lambda: not self._running)


def _begin(_: Any, name: str, stage: str) -> Iterator[tuple[int, int]]:
    """The last number, -1, is no work. It carries the job through a stage that has none."""
    watched = _RUNS.get(name)
    count = watched.call(watched.run.stages[stage][0]) if watched else None
    yield from ((number, 0) for number in (*range(count or 0), -1))


def _work(group: Any, name: str, stage: str) -> tuple[int, int]:
    if group[0] >= 0 and (watched := _RUNS.get(name)):
        watched.call(watched.run.stages[stage][1], group[0])
    return 0, 0


def _commit(_: Any, name: str) -> None:
    if watched := _RUNS.get(name):
        watched.call(watched.run.commit)
