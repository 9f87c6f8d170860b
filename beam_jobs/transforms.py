"""The conversion's graph: scan, plan, write, commit.

Only rows and plans travel between the steps. The writers pull each record from its file by offset,
because a local `GroupByKey` would hold the whole payload in memory.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import apache_beam as beam

from tarfold.beam_jobs.monitor import Monitor, run_step
from tarfold.convert.options import Options
from tarfold.convert.output import Output
from tarfold.convert.plan import Layout, Plan, ShardPlan, make_plan
from tarfold.convert.scan import Scan, scan_file
from tarfold.convert.sources import SourceFile
from tarfold.convert.write import write_shard
from tarfold.shards.errors import DataError
from tarfold.shards.manifest import Shard


def build_conversion(
    pipeline: Any, sources: Sequence[SourceFile], options: Options, output: Output, monitor: str
) -> None:
    # Workers get the keys in turn, so numbering the files by size evens out their work.
    by_size = sorted(enumerate(sources), key=lambda numbered: -numbered[1].size)
    plan = (
        pipeline
        | "Sources" >> beam.Create(list(enumerate(by_size)), reshuffle=False)
        | "SpreadSources" >> _spread()
        | "Scan" >> beam.FlatMap(run_step, monitor, _scan, options, output)
        | "GatherScans" >> beam.combiners.ToList()
        | "Plan" >> beam.FlatMap(run_step, monitor, _plan, len(sources), options, output)
    )
    shards = (
        plan
        | "ShardPlans" >> beam.FlatMap(_shard_plans)
        | "SpreadShards" >> _spread()
        | "Write" >> beam.FlatMap(run_step, monitor, _write, output)
    )
    plan | "Commit" >> beam.FlatMap(run_step, monitor, _commit, output, beam.pvalue.AsList(shards))


def _spread() -> Any:
    """Like `Reshuffle`, but by the given keys: random ones spread a few elements unevenly."""
    return beam.GroupByKey() | beam.FlatMap(_group_values)


def _group_values(group: Any) -> Any:
    return group[1]


def _scan(
    monitor: Monitor, numbered: tuple[int, SourceFile], options: Options, output: Output
) -> tuple[int, Scan]:
    number, source = numbered
    spill = output.work_path(f"source-{number}")
    return number, scan_file(source, options.for_scan, spill=spill, advance=monitor.advance)


def _plan(
    monitor: Monitor, scans: list[tuple[int, Scan]], count: int, options: Options, output: Output
) -> Plan:
    by_number = dict(scans)
    if len(by_number) != count:
        raise DataError(f"the runner scanned {len(by_number)} of the {count} source files")
    plan = make_plan([by_number[number] for number in range(count)], options)
    for warning in plan.warnings:
        monitor.progress.warn(warning)
    output.expect(path for shard in plan.shards for path in (shard.tar_path, shard.index_path))
    monitor.progress.begin("write", sum(len(shard.rows) for shard in plan.shards), "samples")
    return plan


def _shard_plans(plan: Any) -> Iterator[Any]:
    for shard in plan.shards:
        yield shard.number, (shard, plan.layout)


def _write(monitor: Monitor, task: tuple[ShardPlan, Layout], output: Output) -> Shard:
    return write_shard(*task, output, monitor.advance)


def _commit(monitor: Monitor, plan: Plan, output: Output, shards: list[Shard]) -> None:
    monitor.result = output.commit(plan, shards)
