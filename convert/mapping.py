"""`map=fn`: a second scan, of what the user's function makes of each record."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tarfold.convert.example import BadValueError
from tarfold.convert.infer import infer_schema
from tarfold.convert.pull import DataFile, pull_records
from tarfold.convert.python_values import to_record
from tarfold.convert.records import Parsed, dump
from tarfold.convert.scan import Scan, merge_stats, sum_up
from tarfold.convert.stats import Place, located
from tarfold.convert.task import Task
from tarfold.convert.values import Interpreter
from tarfold.shards.runs import cut_runs
from tarfold.shards.schema import Feature

MapFunction = Callable[[dict[str, Any]], Mapping[str, Any]]


def input_features(scans: Sequence[Scan], task: Task) -> tuple[Feature, ...]:
    """The function's input has the types of a sample, which only all records together tell."""
    stats, count = merge_stats(scan.stats for scan in scans), sum(len(scan.rows) for scan in scans)
    return infer_schema(stats, count, task.where, task.reading).features


def map_scan(
    scan: Scan,
    features: Sequence[Feature],
    task: Task,
    function: MapFunction,
    spill: str,
    advance: Callable[[int], None],
) -> Scan:
    interpreter = Interpreter(features, task.reading.all_specs)
    by_name = {feature.name: feature for feature in features}

    def results() -> Iterator[Parsed]:
        for run in cut_runs(scan.rows["size"]):
            rows = scan.rows[run]
            records = pull_records([DataFile.of(scan)], np.zeros(len(rows), int), rows)
            places = rows[["origin", "record", "offset", "fold"]].tolist()
            for before, (origin, number, offset, fold) in zip(records, places, strict=True):
                place = Place(scan.source.path, number, offset)
                try:
                    record = to_record(function(interpreter.sample(before)), by_name)
                except BadValueError as error:
                    raise located(error, place) from None
                except Exception as error:
                    error.add_note(f"in the map of {place}")
                    raise
                yield Parsed(place, record, dump(record), origin, fold)

    mapped = sum_up(scan.source, results(), task.storing, spill, advance)
    return replace(mapped, lost=scan.lost, warnings=scan.warnings)
