"""`map=fn`: a second scan, of what the user's function makes of each record."""

import pickle
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarfold.convert.records.python import to_record
from tarfold.convert.records.record import Parsed, Run, dump
from tarfold.convert.scan.cores import Cores
from tarfold.convert.scan.reread import DataFile, pull_records
from tarfold.convert.scan.resize import shrunk
from tarfold.convert.scan.scanner import Scan, join_pieces, start_spill, sum_up
from tarfold.convert.schema.infer import ScanOptions
from tarfold.convert.sources.protocol import Split
from tarfold.shards.arrays import cut_runs
from tarfold.shards.copying import MapFunction, pickle_function, state_of
from tarfold.shards.format.features import Feature
from tarfold.shards.records.record import BadValueError, Place
from tarfold.shards.records.values import samples_of

#: The scan of a run of results, and for each record the bytes of its results.
Mapped = tuple[Scan, list[list[bytes]]]

#: A run's results are held in memory, and may be far larger than its records.
_RUN_RECORDS = 256
_TRIAL_RECORDS = 8


@dataclass(frozen=True)
class Mapper:
    """Maps runs of one split's records, and scans the results."""

    split: Split
    file: DataFile
    #: The features of the function's input, and the options under which they were found.
    features: tuple[Feature, ...]
    source_options: ScanOptions
    #: For the results.
    stored_options: ScanOptions
    #: The shorter side to shrink images to, before the function sees them.
    resize: int | None = None

    def map(self, function: MapFunction, rows: NDArray[Any]) -> Mapped:
        """Map the records of some rows."""
        by_name = {feature.name: feature for feature in self.features}
        columns, results = pull_records([self.file], np.zeros(len(rows), int), rows), []
        samples = samples_of(self.features, self.source_options.all_specs, columns, len(rows))
        places = rows[["origin", "record", "offset", "fold"]].tolist()
        for sample, (origin, number, offset, fold) in zip(samples, places, strict=True):
            place = Place(self.split.path, number, offset)
            try:
                made = function(
                    shrunk(sample, self.features, self.resize) if self.resize else sample
                )
                records = [
                    to_record(one, by_name) for one in (made if isinstance(made, list) else [made])
                ]
            except BadValueError as error:
                raise error.at(place) from None
            except Exception as error:
                error.add_note(f"in the map of {place}")
                raise
            results.append([Parsed(place, one, dump(one), origin, fold) for one in records])
        flat = list(chain.from_iterable(results))
        scan = sum_up(self.split, [Run.of(flat)] if flat else [], self.stored_options)
        return scan, [[parsed.data for parsed in own] for own in results]

    def map_with_copy(self, pickled: bytes, rows: NDArray[Any]) -> Mapped | None:
        """Map some rows in a worker. Returns None if the function itself must do that."""
        with suppress(Exception):  # the function itself then raises it, where a debugger can go
            function = pickle.loads(pickled)
            before = state_of(function)
            mapped = self.map(function, rows)
            return mapped if state_of(function) == before else None
        return None


class UserMap:
    """Calls the user's function: copies of it in processes for as long as they act just like it.

    A copy must give the function's own results on a few records, twice over, and must never change
    what it refers to, such as a list or a random generator. Else the function itself is called.
    """

    def __init__(self, function: MapFunction, cores: Cores) -> None:
        self._function, self._cores = function, cores
        self._pickled = pickle_function(function) if cores.count else None
        self._is_tried, self._trying = False, threading.Lock()

    def map_scan(self, scan: Scan, mapper: Mapper, spill: str) -> Scan:
        """Map all records of a scan, and write the results to `spill`."""
        copy, pieces = start_spill(spill), []
        runs = [scan.rows[run] for run in cut_runs(scan.rows["size"], _RUN_RECORDS)]
        for piece, results in self._map_runs(mapper, deque(runs or [scan.rows])):
            pieces.append(piece)
            copy(chain.from_iterable(results))
            self._cores.advance(len(results))
        mapped = join_pieces(pieces, is_spilled=True)
        return replace(mapped, is_mapped=True, lost=scan.lost, warnings=scan.warnings)

    def _map_runs(self, mapper: Mapper, runs: deque[NDArray[Any]]) -> Iterator[Mapped]:
        yield from self._try_a_copy(mapper, runs)
        if pickled := self._pickled:
            for mapped in self._cores.map(partial(mapper.map_with_copy, pickled), list(runs)):
                if mapped is None:
                    self._pickled = None
                    break
                runs.popleft()
                yield mapped
        yield from (mapper.map(self._function, rows) for rows in runs)

    def _try_a_copy(self, mapper: Mapper, runs: deque[NDArray[Any]]) -> list[Mapped]:
        """Map the job's first run with the function itself, and compare a copy's results."""
        with self._trying:
            if self._is_tried or not self._pickled or not len(runs[0]):
                return []
            self._is_tried, pickled, self._pickled = True, self._pickled, None
            trial, before = np.tile(runs[0][:_TRIAL_RECORDS], 2), state_of(self._function)
            own = mapper.map(self._function, runs.popleft())
            if state_of(self._function) == before:
                (copied,) = self._cores.map(partial(mapper.map_with_copy, pickled), [trial])
                if copied and copied[1] == 2 * own[1][:_TRIAL_RECORDS]:
                    self._pickled = pickled
            return [own]
