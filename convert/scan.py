"""The first pass: check one file, sum up its features, and keep a small row per record."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import xxhash

from tarfold.convert.content import content_hash
from tarfold.convert.example import FeatureId, Value
from tarfold.convert.kept import column_of, join_columns
from tarfold.convert.records import Parsed, read_records
from tarfold.convert.shard_records import read_shard
from tarfold.convert.sources import SourceFile
from tarfold.convert.specs import Spec
from tarfold.convert.stats import FeatureStats, Place
from tarfold.convert.tar_records import KEY, read_tar
from tarfold.convert.tfrecord import HEADER
from tarfold.shards.errors import DataError, os_errors
from tarfold.shards.manifest import TRAIN_ONLY, Loss

MAX_FEATURES = 20_000

#: A record's row. `origin`, `record` and `offset` say where it first came from; `data`, `size` and
#: `hash` where its bytes are read again, and what they must be.
ROW = np.dtype(
    [
        *(("origin", "i4"), ("record", "i8"), ("offset", "i8")),
        *(("data", "i8"), ("size", "u4"), ("hash", "u8")),
        *(("content", "u8"), ("fold", "i2")),
    ]
)
_RUN_RECORDS = 1024
_RUN_BYTES = 4 * 2**20


@dataclass(frozen=True)
class ScanOptions:
    specs: Mapping[str, Spec] = field(default_factory=dict)
    #: What an earlier conversion found. Unlike `specs`, these may name features that are not there.
    known: Mapping[str, Spec] = field(default_factory=dict)
    #: If not empty, all other features but the roles are skipped.
    only: tuple[str, ...] = ()
    #: The labels, the id and the like.
    roles: tuple[str, ...] = ()
    #: The features whose values are kept for each record: the roles, and those that a table has.
    keep: tuple[str, ...] = ()
    skip_corrupt: bool = False
    tally_limit: int = 256

    @property
    def all_specs(self) -> dict[str, Spec]:
        return {**self.known, **self.specs}

    def spec(self, name: str) -> Spec | None:
        return self.specs.get(name) or self.known.get(name)

    def skips(self, name: str) -> bool:
        is_left_out = bool(self.only) and name not in self.only and name not in self.roles
        return is_left_out or self.spec(name) == Spec("skip")


@dataclass(frozen=True)
class Scan:
    source: SourceFile
    #: The file that holds the records' bytes uncompressed: the source itself, or its spill.
    #: Empty if there is none, and the source must be read through again.
    data_path: str
    #: Whether those bytes are Examples, or dumps.
    has_examples: bool
    rows: np.ndarray[Any, Any]
    #: The column of each kept feature.
    kept: dict[str, pa.Array]
    stats: dict[FeatureId, FeatureStats]
    lost: tuple[Loss, ...] = ()
    warnings: tuple[str, ...] = ()
    #: Whether the file was read to its end.
    complete: bool = True


def scan_file(
    source: SourceFile,
    options: ScanOptions,
    *,
    spill: str | None = None,
    limit: int | None = None,
    advance: Callable[[int], None] = lambda size: None,
) -> Scan:
    """Scan at most `limit` records. Unless a writer can read them in place, they go to `spill`.

    `advance` hears how many more of the file's bytes are done.
    """
    lost: list[Loss] = []
    losses = lost if options.skip_corrupt else None
    warnings: list[str] = []
    done = 0
    with source.open() as file:

        def report(records: int) -> None:
            nonlocal done
            if source.shard:
                at = done + source.size * records // source.shard[2].samples
            else:
                at = source.size if file.closed else file.tell()
            advance(at - done)
            done = at

        records = source_records(file, source, options, losses, warnings)
        spill = spill if source.needs_spill else None
        scan = sum_up(source, islice(records, limit), options, spill, report)
        complete = _is_exhausted(records)
    if complete:
        advance(source.size - done)
    return replace(
        scan,
        has_examples=source.kind == "tfrecord",
        lost=tuple(replace(loss, source=source.name) for loss in lost),
        warnings=tuple(warnings),
        complete=complete,
    )


def source_records(
    file: BinaryIO,
    source: SourceFile,
    options: ScanOptions,
    lost: list[Loss] | None,
    warnings: list[str],
) -> Iterator[Parsed]:
    if source.shard:
        return read_shard(source, options.roles)
    if source.kind == "tar":
        return read_tar(file, source, options.roles, lost, warnings)
    return read_records(file, source, lost)


def sum_up(
    source: SourceFile,
    records: Iterable[Parsed],
    options: ScanOptions,
    spill: str | None,
    advance: Callable[[int], None],
) -> Scan:
    """The scan of any run of records. `advance` hears how many more of them are done."""
    sums = _Sums(options)
    rows, spilled = [np.empty(0, ROW)], 0
    in_place = source.kind == "tfrecord" and not spill
    with ExitStack() as stack:
        copy = stack.enter_context(open_spill(spill)) if spill else None
        for run in _runs(records):
            sums.add(run)
            fields = []
            for (_, number, offset), record, data, origin, fold in run:
                where = offset + HEADER if in_place else spilled, len(data)
                hashes = xxhash.xxh3_64_intdigest(data), content_hash(record, sums.no_content)
                fold = TRAIN_ONLY if source.train_only else fold
                fields.append((origin, number, offset, *where, *hashes, fold))
                spilled += len(data)
            rows.append(np.array(fields, ROW))
            if copy:
                with os_errors("write", spill):
                    copy.writelines(parsed.data for parsed in run)
                    copy.flush()
            advance(len(run))
    kept = {name: join_columns(parts) for name, parts in sums.kept.items()}
    path = spill or ("" if source.needs_spill else source.path)
    return Scan(source, path, False, np.concatenate(rows), kept, sums.stats)


def merge_stats(stats: Iterable[dict[FeatureId, FeatureStats]]) -> dict[FeatureId, FeatureStats]:
    """Merge the files' sums, given in the files' order, and sort them by name."""
    merged: dict[FeatureId, FeatureStats] = {}
    for sums in stats:
        for key, one in sums.items():
            if key not in merged:
                merged[key] = FeatureStats(one.name, one.spec, one.tally_limit)
            merged[key].merge(one)
        _check_feature_count(len(merged), "the sources have")
    return dict(sorted(merged.items()))


def _is_exhausted(records: Iterator[Parsed]) -> bool:
    try:
        return next(records, None) is None
    except DataError:  # in a record past the limit, which nobody asked for
        return False


def open_spill(path: str) -> BinaryIO:
    with os_errors("write", path):
        return open(path, "wb", buffering=2**20)


def _runs(records: Iterable[Parsed]) -> Iterator[list[Parsed]]:
    run, size = [], 0
    for parsed in records:
        run.append(parsed)
        size += len(parsed.data)
        if len(run) == _RUN_RECORDS or size >= _RUN_BYTES:
            yield run
            run, size = [], 0
    if run:
        yield run


def _check_feature_count(count: int, who: str) -> None:
    if count > MAX_FEATURES:
        raise DataError(
            f"{who} at least {count:,} different features, past the limit of {MAX_FEATURES:,}",
            fix="write names that vary from record to record as the values of one feature",
        )


class _Sums:
    """One file's statistics and kept values, while it is being read."""

    def __init__(self, options: ScanOptions) -> None:
        self.stats: dict[FeatureId, FeatureStats] = {}
        self.kept: dict[str, list[pa.Array]] = {name: [] for name in options.keep}
        #: The features that are no part of a record's content.
        self.no_content = {KEY, *options.roles}
        self._options = options

    def add(self, run: list[Parsed]) -> None:
        values: dict[FeatureId, list[Value]] = defaultdict(list)
        places: dict[FeatureId, list[Place]] = defaultdict(list)
        for parsed in run:
            for key, value in parsed.record.items():
                values[key].append(value)
                places[key].append(parsed.place)
        _check_feature_count(len(values.keys() | self.stats.keys()), f"{run[0].place.file} has")
        for key in sorted(values):
            name = key[0]
            if key not in self.stats:
                spec = self._options.spec(name)
                self.stats[key] = FeatureStats(name, spec, self._options.tally_limit)
            if self._options.skips(name):
                self.no_content.add(name)
            else:
                self.stats[key].add(values[key], places[key])
        for name, parts in self.kept.items():
            if self._options.skips(name):
                parts.append(column_of([None] * len(run)))
            else:
                parts.append(column_of([parsed.record.get((name, False)) for parsed in run]))
