"""Scanning one file: checking its records, gathering statistics, and keeping a row for each."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tarfold.convert.records.marks import Marks
from tarfold.convert.records.record import ROW, Run, join_columns, kept_column
from tarfold.convert.scan.content import content_hashes
from tarfold.convert.schema.infer import ScanOptions, Schema, infer_schema
from tarfold.convert.schema.statistics import DECODED_PER_FILE, FeatureStats
from tarfold.convert.sources.protocol import Reading, ScatteredError, SourceFile
from tarfold.convert.sources.tars import KEY
from tarfold.shards.arrays import ceil_div, edges_of
from tarfold.shards.errors import DataError, os_errors, some
from tarfold.shards.format import MAX_FEATURES
from tarfold.shards.format.manifest import Loss
from tarfold.shards.records.columns import Columns
from tarfold.shards.records.layouts import undone
from tarfold.shards.records.pictures import with_pictures
from tarfold.shards.records.record import BadValueError, FeatureId, Place

#: Takes more from each run than the planner needs. It also gets the columns as `--feature` shapes
#: them, and the scan keeps what it returns.
Observer = Callable[[Run, Columns, ScanOptions], Any]

_SAMPLED_FILES, _SAMPLED_RECORDS, _SAMPLED_BYTES = 8, 64, 2**25


@dataclass(frozen=True)
class Scan:
    """All that the planner needs to know of one source file's records."""

    source: SourceFile
    records: int
    #: A `ROW` per record.
    rows: NDArray[Any]
    #: The values of the features that `ScanOptions.keep` names.
    kept: dict[str, pa.Array]
    stats: dict[FeatureId, FeatureStats]
    #: The file that holds the records' bytes uncompressed: the source itself, or its spill.
    #: Empty if there is none, and the source must be read through again.
    data_path: str = ""
    #: Whether those bytes are the results of rewrites, and not the source's own records.
    is_rewritten: bool = False
    #: The pictures that `--feature` names and the sources lack, so that a `map` must make them.
    awaited: frozenset[str] = frozenset()
    lost: tuple[Loss, ...] = ()
    warnings: tuple[str, ...] = ()
    #: Whether the source file was read to its end.
    complete: bool = True
    #: What an `Observer` returned for each run.
    observed: tuple[Any, ...] = ()
    #: The head and the rest of a file of restart points, if the reader collected any.
    restarts: tuple[bytes, bytes] | None = None

    @property
    def bytes_read(self) -> float:
        """How much of the file, as it is stored, the scanned records take."""
        if self.complete:
            return self.source.size
        return min(self.source.format.bytes_read(self.source, self.rows), self.source.size)

    def finished(self, reading: Reading, spill: str | None) -> "Scan":
        """Add what the reader reported, and where the records' bytes are."""
        lost = tuple(replace(loss, source=self.source.name) for loss in reading.lost or ())
        path = spill or ("" if self.source.needs_spill else self.source.path)
        warnings = tuple(reading.warnings)
        restarts = reading.restarts.parts() if reading.restarts else None
        self.mark(reading.marks)
        return replace(self, data_path=path, lost=lost, warnings=warnings, restarts=restarts)

    def mark(self, marks: Marks) -> None:
        """Add to the statistics what the reader of the records has noted."""
        for key in marks.keys() & self.stats.keys():
            self.stats[key].marks |= marks[key]


def scan_file(
    source: SourceFile,
    options: ScanOptions,
    *,
    spill: str | None = None,
    limit: int | None = None,
    room: float = math.inf,
    observe: Observer | None = None,
    advance: Callable[[int], None] = lambda size: None,
) -> Scan:
    """Scan at most `limit` records of a file, and copy their bytes to `spill` if there is one.

    It also stops once its records have `room` bytes. `advance` is called with the number of the
    file's bytes that were read since its last call.
    """
    reading, reported = replace(options.start_reading(source), wanted=limit, room=room), 0

    def report() -> None:
        nonlocal reported
        advance(reading.done - reported)
        reported = reading.done

    runs = source.format.runs(source, reading)
    try:
        scan = scan_runs(source, wanted_runs(runs, reading), options, spill, observe, report)
    except ScatteredError:
        advance(-reported)
        source = replace(source, is_scattered=True)
        return scan_file(
            source, options, spill=spill, limit=limit, room=room, observe=observe, advance=advance
        )
    # To look for one more record is to read it, which is dear where a few have filled the room.
    if complete := (reading.room > 0 or reading.done >= source.size) and _is_exhausted(runs):
        advance(source.size - reported)
    return replace(scan.finished(reading, spill), complete=complete)


def scan_sample(files: Sequence[SourceFile], options: ScanOptions) -> list[Scan]:
    """Scan the first records of a few files, for an estimate."""
    scans = list[Scan]()
    for file in files[:: ceil_div(len(files), _SAMPLED_FILES)]:
        if sum(int(scan.rows["size"].sum()) for scan in scans) < _SAMPLED_FILES * _SAMPLED_BYTES:
            scans.append(scan_file(file, options, limit=_SAMPLED_RECORDS, room=_SAMPLED_BYTES))
    return scans


def wanted_runs(runs: Iterator[Run], reading: Reading) -> Iterator[Run]:
    """Yield runs until they hold as many records, or bytes, as `reading` wants."""
    while reading.wanted != 0 and reading.room > 0 and (run := next(runs, None)):
        if reading.wanted:
            reading.wanted -= len(run.rows)
        reading.room -= int(run.data.sizes.sum())
        yield run


def scan_runs(
    source: SourceFile,
    runs: Iterable[Run],
    options: ScanOptions,
    spill: str | None = None,
    observe: Observer | None = None,
    after_run: Callable[[], None] = lambda: None,
) -> Scan:
    """Scan some runs of a source file's records."""
    collector, all_rows, observed = FeatureCollector(source, options), [np.empty(0, ROW)], []
    header = source.framed.header if source.framed and not spill else None
    copy, spilled = start_spill(spill), 0
    specs = {name: one for name, one in options.all_specs.items() if one.layout or one.is_picture}
    for run in runs:
        try:
            columns = with_pictures(undone(run.columns, specs), specs)
        except BadValueError as error:
            raise error.at(run.place(error.record)) from None
        rows, data = run.rows, run.data
        shaped = collector.add(columns, len(rows), run.place)
        if observe:
            observed.append(observe(run, shaped, options))
        edges = spilled + edges_of(data.sizes)
        rows["data"] = edges[:-1] if header is None else rows["offset"] + header
        rows["size"], spilled = data.sizes, edges[-1]
        rows["hash"] = data.hashes()
        rows["first_hash"] = np.where(rows["first_hash"], rows["first_hash"], rows["hash"])
        rows["content"] = content_hashes(columns, len(rows), collector.no_content)
        all_rows.append(rows)
        copy(data.buffers() if spill else ())
        after_run()
    return collector.scan_of(np.concatenate(all_rows), observed)


def join_pieces(pieces: Sequence[Scan], is_spilled: bool) -> Scan:
    """Join the scans of a source file's consecutive runs of records into the scan of the whole."""
    stats, _ = merge_scans(pieces)  # first, since it says why types cannot be joined
    rows = np.concatenate([piece.rows for piece in pieces])
    if is_spilled:
        rows["data"] = edges_of(rows["size"])[:-1]
    kept = {name: join_columns([piece.kept[name] for piece in pieces]) for name in pieces[0].kept}
    for one in stats.values():
        del one.pixel_values[DECODED_PER_FILE:]
    observed = tuple(one for piece in pieces for one in piece.observed)
    return Scan(pieces[0].source, len(rows), rows, kept, stats, observed=observed)


def merge_scans(scans: Iterable[Scan]) -> tuple[dict[FeatureId, FeatureStats], int]:
    """Merge scans, given in the files' order, into each feature's statistics and a count."""
    merged: dict[FeatureId, FeatureStats] = {}
    records = 0
    for scan in scans:
        records += scan.records
        for key, one in scan.stats.items():
            merged.setdefault(key, FeatureStats(one.name, one.spec, one.tally_limit)).merge(one)
        check_feature_count(len(merged), "the sources have")
    return dict(sorted(merged.items())), records


def schema_of(scans: Iterable[Scan], sources: Sequence[SourceFile], options: ScanOptions) -> Schema:
    """Infer the schema of the scanned records. `sources` are named in errors."""
    return infer_schema(*merge_scans(scans), name_sources(sources), options)


def name_sources(sources: Iterable[SourceFile]) -> str:
    """Name the first few sources, for a message."""
    return some(list(dict.fromkeys(source.shown for source in sources)), 2)


def features_of(scans: Iterable[Scan]) -> dict[str, frozenset[str]]:
    """Name the features of each file of records or rows, by its path."""
    # A tar's features are named after its files' formats, and a dataset's were one already.
    own = (
        one
        for one in scans
        if one.stats and one.source.format.kind != "tar" and not one.source.dataset
    )
    return {one.source.shown: frozenset(name for name, _ in one.stats) for one in own}


def unlike_files(features: Mapping[str, frozenset[str]]) -> dict[frozenset[str], list[str]]:
    """Group the files that share most of their features. Each key is the features of the first."""
    sets: dict[frozenset[str], list[str]] = {}
    for path, names in features.items():
        alike = (one for one in sets if 2 * len(one & names) > min(len(one), len(names)))
        sets.setdefault(next(alike, names), []).append(path)
    return sets


def _is_exhausted(runs: Iterator[Run]) -> bool:
    try:
        return next(runs, None) is None
    except (DataError, ScatteredError):  # in a record past the limit, which nobody asked for
        return False


def start_spill(path: str | None) -> Callable[[Iterable[Any]], None]:
    """Return a function that appends records' bytes to a new file, or without a path drops them."""

    def write(mode: str, records: Iterable[Any]) -> None:
        if path:
            with os_errors("write", path), open(path, mode, buffering=2**20) as file:
                file.writelines(records)

    write("wb", ())
    return partial(write, "ab")


def check_feature_count(count: int, who: str) -> None:
    """Refuse too many features. `who` begins the message, as "the sources have" does."""
    if count > MAX_FEATURES:
        raise DataError(
            f"{who} at least {count:,} different features, past the limit of {MAX_FEATURES:,}",
            fix="write names that vary from record to record as the values of one feature",
        )


class FeatureCollector:
    """Collects the statistics of one file's features, and the values of those that are kept."""

    def __init__(self, source: SourceFile, options: ScanOptions) -> None:
        #: The features that are no part of a record's content hash.
        self.no_content = {KEY, *options.roles}
        self._source, self._options = source, options
        self._mixes_numbers = options.is_from_python or source.format.mixes_numbers
        self._stats: dict[FeatureId, FeatureStats] = {}
        self._kept: dict[str, list[pa.Array]] = {name: [] for name in options.keep}

    def add(self, columns: Columns, count: int, place: Callable[[int], Place]) -> Columns:
        """Add the columns of `count` records, and return them as `--feature` shapes them."""
        options, stats, shaped = self._options, self._stats, {}
        check_feature_count(len(columns.keys() | stats.keys()), f"{place(0).file} has")
        for key, parts in sorted(columns.items()):
            name = key[0]
            if key not in stats:
                spec = options.spec(name)
                stats[key] = FeatureStats(name, spec, options.tally_limit, self._mixes_numbers)
            if options.skips(name):
                self.no_content.add(name)
            else:
                shaped[key] = [stats[key].add(part, place) for part in parts]
        for name, kept in self._kept.items():
            parts = [] if options.skips(name) else columns.get((name, False), [])
            kept.append(kept_column(parts, count))
        return shaped

    def scan_of(self, rows: NDArray[Any], observed: Sequence[Any]) -> Scan:
        """Make the scan of the records that were added, which have these rows."""
        kept = {name: join_columns(parts) for name, parts in self._kept.items()}
        scan = Scan(self._source, len(rows), rows, kept, self._stats, observed=tuple(observed))
        scan.mark(dict(self._options.marks))
        return scan
