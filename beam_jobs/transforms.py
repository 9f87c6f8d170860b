"""The conversion's graph: scan, map if asked, plan, write, commit.

Only rows and plans travel between the steps. The writers pull each record from its file by offset,
because a local `GroupByKey` would hold the whole payload in memory.
"""

import os
from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from tarfold.beam_jobs.monitor import Monitor, run_step
from tarfold.convert.infer import infer_schema
from tarfold.convert.layout import Layout, Plan, ShardPlan
from tarfold.convert.mapping import map_scan
from tarfold.convert.output import Output
from tarfold.convert.plan import make_plan
from tarfold.convert.scan import Scan, merge_stats, scan_file
from tarfold.convert.write import write_shard
from tarfold.shards.errors import DataError
from tarfold.shards.manifest import Shard
from tarfold.shards.schema import Feature

Numbered = tuple[int, Scan]


def build_conversion(pipeline: Any, monitor: Monitor, output: Output) -> None:
    def step(function: Any, *args: Any) -> Any:
        return beam.FlatMap(run_step, monitor.name, function, output, *args)

    # Workers get the keys in turn, so keying the files by size evens out their work.
    files = monitor.task.files
    by_size = sorted(range(len(files)), key=lambda number: -files[number].size)
    scans = (
        pipeline
        | "Sources" >> beam.Create(list(enumerate(by_size)), reshuffle=False)
        | "SpreadSources" >> _spread()
        | "Scan" >> step(_scan)
        | "GatherScans" >> beam.combiners.ToList()
    )
    if monitor.task.is_mapped:
        scans = (
            scans
            | "Describe" >> step(_describe)
            | "MapTasks" >> beam.FlatMap(_enumerated)
            | "SpreadScans" >> _spread()
            | "Map" >> step(_map)
            | "GatherMapped" >> beam.combiners.ToList()
        )
    plan = scans | "Plan" >> step(_plan)
    shards = (
        plan
        | "ShardPlans" >> beam.FlatMap(_shard_plans)
        | "SpreadShards" >> _spread()
        | "Write" >> step(_write, beam.pvalue.AsList(plan | "Layout" >> beam.Map(_layout)))
    )
    plan | "Commit" >> step(_commit, beam.pvalue.AsList(shards))


def _spread() -> Any:
    """Like `Reshuffle`, but by the given keys: random ones spread a few elements unevenly."""
    return beam.GroupByKey() | beam.FlatMap(_group_values)


def _group_values(group: Any) -> Any:
    return group[1]


def _enumerated(items: Any) -> Any:
    return enumerate(items)


def _layout(plan: Any) -> Any:
    return plan.layout


def _shard_plans(plan: Any) -> Iterator[Any]:
    for shard in plan.shards:
        yield shard.number, shard


def _scan(monitor: Monitor, number: int, output: Output) -> Numbered:
    task, spill = monitor.task, output.work_path(f"source-{number}")
    return number, scan_file(task.files[number], task.reading, spill=spill, advance=monitor.advance)


def _in_order(monitor: Monitor, scans: list[Numbered]) -> list[Scan]:
    by_number, count = dict(scans), len(monitor.task.files)
    if len(by_number) != count:
        raise DataError(f"the runner scanned {len(by_number)} of the {count} source files")
    return [by_number[number] for number in range(count)]


def _describe(
    monitor: Monitor, scans: list[Numbered], output: Output
) -> list[tuple[Numbered, tuple[Feature, ...]]]:
    """The function's input has the types of a sample, which only all records together tell."""
    task, ordered = monitor.task, _in_order(monitor, scans)
    count = sum(len(scan.rows) for scan in ordered)
    schema = infer_schema(merge_stats(s.stats for s in ordered), count, task.where, task.reading)
    monitor.progress.begin("map", count, "records")
    return [(numbered, schema.features) for numbered in enumerate(ordered)]


def _map(monitor: Monitor, work: tuple[Numbered, tuple[Feature, ...]], output: Output) -> Numbered:
    (number, scan), features = work
    task, spill = monitor.task, output.work_path(f"mapped-{number}")
    assert monitor.function is not None
    specs = task.reading.all_specs
    mapped = map_scan(scan, features, specs, monitor.function, task.storing, spill, monitor.advance)
    if scan.data_path != scan.source.path:
        os.remove(scan.data_path)
    return number, mapped


def _plan(monitor: Monitor, scans: list[Numbered], output: Output) -> Plan:
    plan = make_plan(_in_order(monitor, scans), monitor.task)
    for warning in plan.warnings:
        monitor.progress.warn(warning)
    output.expect(path for shard in plan.shards for path in (shard.tar_path, shard.index_path))
    monitor.progress.begin("write", sum(len(shard.rows) for shard in plan.shards), "samples")
    return plan


def _write(monitor: Monitor, shard: ShardPlan, output: Output, layouts: list[Layout]) -> Shard:
    return write_shard(shard, layouts[0], output, monitor.advance)


def _commit(monitor: Monitor, plan: Plan, output: Output, shards: list[Shard]) -> None:
    monitor.result = output.commit(plan, shards)
