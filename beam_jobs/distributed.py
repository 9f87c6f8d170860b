"""The graph for any runner: scan, plan, shuffle the records by shard, write, commit.

It is one chain with no side input and no second output, which is all that DaskRunner runs rightly.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam

from tarfold.convert.loose import bucketed
from tarfold.convert.mapping import MapFunction
from tarfold.convert.relay import Relay

#: DaskRunner keeps as many partitions as the first step has elements, however few the files are.
LEAST_ELEMENTS = 16


def from_files(begin: Any, relay: Relay, files: int, function: MapFunction | None) -> Any:
    numbers = [(number, number) for number in range(max(files, LEAST_ELEMENTS))]
    scans = (
        begin
        | "Sources" >> beam.Create(numbers, reshuffle=False)
        | "SpreadSources" >> _spread()
        | "Scan" >> _step(relay, "scan")
    )
    if function:
        scans = (
            scans
            | "GatherInputs" >> _gather()
            | "Describe" >> _step(relay, "describe")
            | "SpreadInputs" >> _spread()
            | "Map" >> _step(relay, "map", function)
        )
    return _from_scans(scans, relay)


def from_records(records: Any, relay: Relay) -> Any:
    scans = (
        records
        | "Bucket" >> beam.Map(bucketed)
        | "Sort" >> beam.GroupByKey()
        | "Scan" >> _step(relay, "scan_bucket")
    )
    # With no records at all, the plan must still run, to say so.
    nothing = records.pipeline | "Nothing" >> beam.Create([(-1, "")], reshuffle=False)
    return _from_scans((scans, nothing) | "Scans" >> beam.Flatten(), relay)


def cleaned_up(committed: Any, relay: Relay) -> Any:
    # The gathering keeps a retry of this step from running the commit again, without its notes.
    return committed | "Committed" >> _gather() | "CleanUp" >> _step(relay, "clean_up")


def _from_scans(scans: Any, relay: Relay) -> Any:
    return (
        scans
        | "GatherScans" >> _gather()
        | "Plan" >> _step(relay, "plan")
        | "SpreadRoutes" >> _spread()
        | "Extract" >> _step(relay, "extract")
        | "ShuffleByShard" >> beam.GroupByKey()
        | "Write" >> _step(relay, "write")
        | "GatherShards" >> _gather()
        | "Commit" >> _step(relay, "commit")
    )


def _step(relay: Relay, name: str, *args: Any) -> Any:
    return beam.FlatMap(_run_step, relay, name, *args)


def _run_step(element: Any, relay: Relay, name: str, *args: Any) -> Iterator[Any]:
    with relay.noting_errors():
        yield from getattr(relay, name)(element, *args)


def _spread() -> Any:
    """From (number, anything) to each number once, on any worker."""
    return beam.GroupByKey() | beam.Map(_key)


def _gather() -> Any:
    return beam.Map(_keyed) | beam.GroupByKey() | beam.Map(_values)


def _key(group: Any) -> Any:
    return group[0]


def _keyed(value: Any) -> tuple[int, Any]:
    return 0, value


def _values(group: tuple[int, Iterable[Any]]) -> list[Any]:
    return list(group[1])
