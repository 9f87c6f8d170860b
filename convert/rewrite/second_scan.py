"""Applying the rewrites to a scan's records, on all cores, and scanning the results."""

import pickle
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarfold.convert.records.marks import Mark, Marks, add_marks
from tarfold.convert.records.python import result_reader, to_record
from tarfold.convert.records.record import Parsed, Run, dump
from tarfold.convert.rewrite import Rewrite
from tarfold.convert.scan.cores import Cores
from tarfold.convert.scan.reread import DataFile, pull_records
from tarfold.convert.scan.scanner import Scan, join_pieces, scan_runs, start_spill
from tarfold.convert.schema.blanks import conformed
from tarfold.convert.schema.infer import ScanOptions
from tarfold.convert.sources.protocol import SourceFile
from tarfold.shards.arrays import cut_runs
from tarfold.shards.copying import pickle_function, state_of
from tarfold.shards.format.features import Feature
from tarfold.shards.format.source_size import source_size
from tarfold.shards.records.pictures import as_pictures
from tarfold.shards.records.record import BadValueError, FeatureId, Place, Record
from tarfold.shards.records.specs import Spec
from tarfold.shards.records.values import samples_of

#: The scan of a run's results, and for each record of the run the bytes of its results.
Results = tuple[Scan, list[list[bytes]]]

#: A run's results are held in memory, and may be far larger than its records.
_RUN_RECORDS = 256
_TRIAL_RECORDS = 8


@dataclass(frozen=True)
class ScannedSource:
    """One source file after its first scan, with all that it takes to rewrite its records."""

    source: SourceFile
    file: DataFile
    #: The features of all sources, and the options under which they were found.
    features: tuple[Feature, ...]
    source_options: ScanOptions
    #: The options for scanning the results.
    stored_options: ScanOptions

    @cached_property
    def new_pictures(self) -> dict[str, Spec]:
        """The pictures that `--feature` names, and that only a `map` can make."""
        held, specs = {one.source_name for one in self.features}, self.source_options.all_specs
        return {name: spec for name, spec in specs.items() if spec.is_picture and name not in held}

    @cached_property
    def _npy_images(self) -> set[FeatureId]:
        """The sources' images that are .npy files."""
        images = (one for one in self.features if one.content == "image")
        return {one.source for one in images if "npy" in one.formats}

    def rewrite(self, rewrites: Sequence[Rewrite], rows: NDArray[Any]) -> Results:
        """Read the records of some rows, apply the rewrites in turn, and scan the results."""
        by_name = {feature.name: feature for feature in self.features}
        columns, results = pull_records([self.file], np.zeros(len(rows), int), rows), []
        columns, marks = conformed(columns, self.features), Marks()
        reader = result_reader(by_name, self.stored_options.roles, marks)
        samples = samples_of(self.features, self.source_options.all_specs, columns, len(rows))
        places = rows[["origin", "record", "offset", "fold", "first_hash"]].tolist()
        for sample, (origin, number, offset, fold, first) in zip(samples, places, strict=True):
            place, made, shrunk = Place(self.source.path, number, offset), [sample], set[str]()
            try:
                for step in rewrites:
                    shrunk |= self._shrunk_images(made)
                    made = [new for old in made for new in step.apply(old, self.features)]
                records = [self._with_pictures(to_record(one, reader)) for one in made]
            except BadValueError as error:
                raise error.at(place) from None
            except Exception as error:
                error.add_note(f"in the map of {place}")
                raise
            lost = (name for name in shrunk - self._shrunk_images(made) if made and name in made[0])
            add_marks(marks, {(name, False): Mark.SIZE_LOST for name in lost})
            results.append([Parsed(place, one, dump(one), origin, fold, first) for one in records])
        flat = list(chain.from_iterable(results))
        scan = scan_runs(self.source, [Run.of(flat)] if flat else [], self.stored_options)
        scan.mark(marks)
        return scan, [[parsed.data for parsed in own] for own in results]

    def _shrunk_images(self, samples: Sequence[Any]) -> set[str]:
        """Name the images of these samples that note the size of their source."""
        images = (one.name for one in self.features if one.content == "image")
        values = ((name, one.get(name)) for name in images for one in samples)
        return {name for name, data in values if isinstance(data, bytes) and source_size(data)}

    def _with_pictures(self, record: Record) -> Record:
        """Make files of a result's new pictures, and of arrays in the place of .npy images."""
        made: Record = {}
        for key, value in record.items():
            spec = self.new_pictures.get(key[0])
            replaces_image = key in self._npy_images and value.type == "array"
            if replaces_image and {one.ndim for one in value.items} <= {2, 3}:
                spec = Spec("image")
            made |= as_pictures(key[0], spec, value) if spec else {key: value}
        return made

    def rewrite_with_copy(self, pickled: bytes, rows: NDArray[Any]) -> Results | None:
        """Call `rewrite` with a copy of the rewrites. Return None if the originals must do it."""
        with suppress(Exception):  # the originals then raise it, where a debugger can go
            rewrites = pickle.loads(pickled)
            before = state_of(rewrites)
            results = self.rewrite(rewrites, rows)
            return results if state_of(rewrites) == before else None
        return None


class Rewriter:
    """Runs the rewrites: as copies in other processes, for as long as those act like the originals.

    A copy must give the originals' results on a few records, twice over, and must never change
    what it refers to, such as a list or a random generator. Otherwise the originals do the work.
    """

    def __init__(self, rewrites: Sequence[Rewrite], cores: Cores) -> None:
        self._rewrites, self._cores = rewrites, cores
        #: None where copies cannot be used.
        self._pickled = pickle_function(rewrites) if cores.count else None
        self._is_tried, self._trying = False, threading.Lock()

    def scan_again(self, scan: Scan, source: ScannedSource, spill: str) -> Scan:
        """Rewrite all records of a scan, write the results to `spill`, and return their scan."""
        copy, pieces = start_spill(spill), []
        runs = [scan.rows[run] for run in cut_runs(scan.rows["size"], _RUN_RECORDS)]
        for piece, results in self._rewrite_runs(source, deque(runs or [scan.rows])):
            pieces.append(piece)
            copy(chain.from_iterable(results))
            self._cores.advance(len(results))
        whole = join_pieces(pieces, is_spilled=True)
        whole = replace(whole, awaited=frozenset(source.new_pictures))
        return replace(whole, is_rewritten=True, lost=scan.lost, warnings=scan.warnings)

    def _rewrite_runs(self, source: ScannedSource, runs: deque[NDArray[Any]]) -> Iterator[Results]:
        yield from self._try_a_copy(source, runs)
        if pickled := self._pickled:
            for results in self._cores.map(partial(source.rewrite_with_copy, pickled), list(runs)):
                if results is None:
                    self._pickled = None
                    break
                runs.popleft()
                yield results
        yield from (source.rewrite(self._rewrites, rows) for rows in runs)

    def _try_a_copy(self, source: ScannedSource, runs: deque[NDArray[Any]]) -> list[Results]:
        """Rewrite the job's first run with the originals, and see whether a copy agrees."""
        with self._trying:
            if self._is_tried or not self._pickled or not len(runs[0]):
                return []
            self._is_tried, pickled, self._pickled = True, self._pickled, None
            trial, before = np.tile(runs[0][:_TRIAL_RECORDS], 2), state_of(self._rewrites)
            own = source.rewrite(self._rewrites, runs.popleft())
            if state_of(self._rewrites) == before:
                (copied,) = self._cores.map(partial(source.rewrite_with_copy, pickled), [trial])
                if copied and copied[1] == 2 * own[1][:_TRIAL_RECORDS]:
                    self._pickled = pickled
            return [own]
