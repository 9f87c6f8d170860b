"""The first pass: check one file, sum up its features, and keep a small row per record."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from tarfold.convert.records.columns import column_of, join_columns
from tarfold.convert.records.record import FeatureId, Parsed, Place, Value
from tarfold.convert.scan.content import content_hash
from tarfold.convert.schema.infer import ScanOptions, Schema, infer_schema
from tarfold.convert.schema.statistics import DECODED_PER_FILE, FeatureStats
from tarfold.convert.sources.protocol import Framed, Reading, ScatteredError, Split
from tarfold.convert.sources.tars.reader import KEY
from tarfold.shards.arrays import edges_of, in_runs
from tarfold.shards.errors import DataError, os_errors, some
from tarfold.shards.format import MAX_FEATURES, TRAIN_ONLY
from tarfold.shards.format.manifest import Loss

#: A record's row. `origin`, `record`, `offset` and `first_hash` say what it first was; `data`,
#: `size` and `hash` where its bytes are read again, and what they must be.
ROW = np.dtype(
    [
        *(("origin", "i4"), ("record", "i8"), ("offset", "i8")),
        *(("data", "i8"), ("size", "u4"), ("hash", "u8")),
        *(("first_hash", "u8"), ("content", "u8"), ("fold", "i2")),
    ]
)
_RUN_RECORDS = 1024
_RUN_BYTES = 4 * 2**20


@dataclass(frozen=True)
class Scan:
    """Holds all that planning needs to know of one split's records."""

    split: Split
    records: int
    #: A `ROW` per record.
    rows: NDArray[Any]
    #: The column of each kept feature.
    kept: dict[str, pa.Array]
    stats: dict[FeatureId, FeatureStats]
    #: The file that holds the records' bytes uncompressed: the source itself, or its spill.
    #: Empty if there is none, and the source must be read through again.
    data_path: str = ""
    #: Whether those bytes are the results of a `map`, and not the source's records.
    is_mapped: bool = False
    lost: tuple[Loss, ...] = ()
    warnings: tuple[str, ...] = ()
    #: Whether the split was read to its end.
    complete: bool = True

    @property
    def bytes_read(self) -> float:
        """How much of the file, as it is stored, the scanned records take."""
        if self.complete:
            return self.split.size
        if not isinstance(self.split.format, Framed):
            return min(float(self.rows["size"].sum()), self.split.size)
        return self.split.format.bytes_read(self.split, self.rows["size"])

    def finished(self, reading: Reading, spill: str | None) -> "Scan":
        """Add what the reader reported, and where the records' bytes are."""
        lost = tuple(replace(loss, source=self.split.name) for loss in reading.lost or ())
        path = spill or ("" if self.split.needs_spill else self.split.path)
        return replace(self, data_path=path, lost=lost, warnings=tuple(reading.warnings))


def scan_file(
    split: Split,
    options: ScanOptions,
    *,
    spill: str | None = None,
    limit: int | None = None,
    advance: Callable[[int], None] = lambda size: None,
) -> Scan:
    """Scan at most `limit` records of a split, and copy their bytes to `spill` if there is one.

    `advance` hears how many more of the file's bytes are done.
    """
    reading, reported = options.start_reading(), 0

    def report() -> None:
        nonlocal reported
        advance(reading.done - reported)
        reported = reading.done

    records = split.format.read(split, reading)
    try:
        scan = sum_up(split, islice(records, limit), options, spill, report)
    except ScatteredError:
        advance(-reported)
        split = replace(split, is_scattered=True)
        return scan_file(split, options, spill=spill, limit=limit, advance=advance)
    if complete := _is_exhausted(records):
        advance(split.size - reported)
    return replace(scan.finished(reading, spill), complete=complete)


def sum_up(
    split: Split,
    records: Iterable[Parsed],
    options: ScanOptions,
    spill: str | None = None,
    after_run: Callable[[], None] = lambda: None,
) -> Scan:
    """Scan any records of a split, a run at a time."""
    sums = _Sums(options, options.is_from_python or not isinstance(split.format, Framed))
    rows, spilled = [np.empty(0, ROW)], 0
    header = split.format.header if isinstance(split.format, Framed) and not spill else None
    copy = start_spill(spill)
    for run in in_runs(records, attrgetter("data"), _RUN_RECORDS, _RUN_BYTES):
        sums.add(run)
        fields = []
        for (_, number, offset), record, data, origin, fold, first_hash in run:
            where = spilled if header is None else offset + header, len(data)
            own = xxhash.xxh3_64_intdigest(data)
            hashes = own, first_hash or own, content_hash(record, sums.no_content)
            fold = TRAIN_ONLY if split.train_only else fold
            fields.append((origin, number, offset, *where, *hashes, fold))
            spilled += len(data)
        rows.append(np.array(fields, ROW))
        copy(parsed.data for parsed in run)
        after_run()
    kept = {name: join_columns(parts) for name, parts in sums.kept.items()}
    return Scan(split, sum(map(len, rows)), np.concatenate(rows), kept, sums.stats)


def join_pieces(pieces: Sequence[Scan], is_spilled: bool) -> Scan:
    """Join the scans of a split's consecutive runs of records into the scan of the whole."""
    stats, _ = merge_scans(pieces)  # first, since it says why types cannot be joined
    rows = np.concatenate([piece.rows for piece in pieces])
    if is_spilled:
        rows["data"] = edges_of(rows["size"])[:-1]
    kept = {name: join_columns([piece.kept[name] for piece in pieces]) for name in pieces[0].kept}
    for one in stats.values():
        del one.pixel_values[DECODED_PER_FILE:]
    return Scan(pieces[0].split, len(rows), rows, kept, stats)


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


def schema_of(scans: Iterable[Scan], splits: Sequence[Split], options: ScanOptions) -> Schema:
    """Infer the schema of the scanned records. `splits` are named in errors."""
    return infer_schema(*merge_scans(scans), some([one.path for one in splits], 2), options)


def _is_exhausted(records: Iterator[Parsed]) -> bool:
    try:
        return next(records, None) is None
    except (DataError, ScatteredError):  # in a record past the limit, which nobody asked for
        return False


def start_spill(path: str | None) -> Callable[[Iterable[bytes]], None]:
    """Return a function that appends records' bytes to a new file, or without a path drops them."""

    def write(mode: str, records: Iterable[bytes]) -> None:
        if path:
            with os_errors("write", path), open(path, mode, buffering=2**20) as file:
                file.writelines(records)

    write("wb", ())
    return partial(write, "ab")


def check_feature_count(count: int, who: str) -> None:
    """Refuse too many features. `who` has them, as in "the sources have"."""
    if count > MAX_FEATURES:
        raise DataError(
            f"{who} at least {count:,} different features, past the limit of {MAX_FEATURES:,}",
            fix="write names that vary from record to record as the values of one feature",
        )


class _Sums:
    """One file's statistics and kept values, while it is being read."""

    def __init__(self, options: ScanOptions, mixes_numbers: bool) -> None:
        self.stats: dict[FeatureId, FeatureStats] = {}
        self.kept: dict[str, list[pa.Array]] = {name: [] for name in options.keep}
        #: The features that are no part of a record's content.
        self.no_content = {KEY, *options.roles}
        self._options, self._mixes = options, mixes_numbers

    def add(self, run: list[Parsed]) -> None:
        values: dict[FeatureId, list[Value]] = defaultdict(list)
        places: dict[FeatureId, list[Place]] = defaultdict(list)
        for parsed in run:
            for key, value in parsed.record.items():
                values[key].append(value)
                places[key].append(parsed.place)
        check_feature_count(len(values.keys() | self.stats.keys()), f"{run[0].place.file} has")
        for key in sorted(values):
            name = key[0]
            if key not in self.stats:
                spec = self._options.spec(name)
                self.stats[key] = FeatureStats(name, spec, self._options.tally_limit, self._mixes)
            if self._options.skips(name):
                self.no_content.add(name)
            else:
                self.stats[key].add(values[key], places[key])
        for name, parts in self.kept.items():
            if self._options.skips(name):
                parts.append(column_of([None] * len(run)))
            else:
                parts.append(column_of([parsed.record.get((name, False)) for parsed in run]))
