"""The first pass: check one file, sum up its features, and keep a small row per record."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import xxhash

from tarfold.convert.example import BadValueError, FeatureId, Record, Value, parse_record
from tarfold.convert.foreign import guess_kind
from tarfold.convert.sources import SourceFile
from tarfold.convert.specs import Spec
from tarfold.convert.stats import FeatureStats, Place, located
from tarfold.convert.tfrecord import FOOTER, HEADER, RecordReader
from tarfold.shards.errors import DataError, explain, os_errors
from tarfold.shards.manifest import Loss

MAX_FEATURES = 20_000
#: The longest label or id. Without it, `--label image` would keep the whole source in memory.
MAX_KEPT_BYTES = 4096

#: A record's row. `offset` is its place in the source; `data` is where its bytes are read again.
ROW = np.dtype([("record", "i8"), ("offset", "i8"), ("data", "i8"), ("size", "i8"), ("hash", "u8")])
_RUN_RECORDS = 1024
_RUN_BYTES = 4 * 2**20
_ARROW_TYPES = {"int64": pa.int64(), "float": pa.float32(), "bytes": pa.large_binary()}


@dataclass(frozen=True)
class ScanOptions:
    specs: Mapping[str, Spec] = field(default_factory=dict)
    #: Features whose value is kept for each record, such as the label and the id.
    keep: tuple[str, ...] = ()
    skip_corrupt: bool = False
    tally_limit: int = 256


@dataclass(frozen=True)
class Scan:
    source: SourceFile
    #: The file that holds the records' bytes uncompressed: the source itself, or its spill.
    data_path: str
    rows: np.ndarray[Any, Any]
    #: For each kept feature that the file has, its first value in each record, or null.
    kept: dict[str, pa.Array]
    stats: dict[FeatureId, FeatureStats]
    lost: tuple[Loss, ...]
    #: Whether the file was read to its end.
    complete: bool


def scan_file(
    source: SourceFile,
    options: ScanOptions,
    *,
    spill: str | None = None,
    limit: int | None = None,
    advance: Callable[[int], None] = lambda size: None,
) -> Scan:
    """Scan at most `limit` records. A compressed file's records are copied to `spill`, if given.

    `advance` hears how many more of the file's bytes are done.
    """
    spill = None if source.compression == "none" else spill
    lost: list[Loss] = []
    rows = array("Q")
    sums = _Sums(options)
    done = spilled = 0
    with ExitStack() as stack:
        stack.enter_context(os_errors("read", source.path))
        file = stack.enter_context(open(source.path, "rb"))
        copy = stack.enter_context(_open_spill(spill)) if spill else None
        records = read_records(file, source, lost if options.skip_corrupt else None)
        for run in _runs(islice(records, limit)):
            for place, data, _ in run:
                start = spilled if copy else place.offset + HEADER
                digest = xxhash.xxh3_64_intdigest(data)
                rows.extend((place.record, place.offset, start, len(data), digest))
                spilled += len(data)
            if copy:
                with os_errors("write", spill):
                    copy.writelines(data for _, data, _ in run)
                    copy.flush()
            sums.add(run)
            advance(file.tell() - done)
            done = file.tell()
        complete = _is_exhausted(records)
    if complete:
        advance(source.size - done)
    return Scan(
        source=source,
        data_path=spill or source.path,
        rows=np.frombuffer(rows, ROW),
        kept=sums.kept(),
        stats=sums.stats,
        lost=tuple(replace(loss, source=source.name) for loss in lost),
        complete=complete,
    )


def merge_stats(
    stats: Iterable[dict[FeatureId, FeatureStats]],
) -> dict[FeatureId, FeatureStats]:
    """Merge the files' sums, given in the files' order, and sort them by name."""
    merged: dict[FeatureId, FeatureStats] = {}
    for sums in stats:
        for key, one in sums.items():
            if key not in merged:
                merged[key] = FeatureStats(one.name, one.spec, one.tally_limit)
            merged[key].merge(one)
        _check_feature_count(len(merged), "the sources have")
    return dict(sorted(merged.items()))


Parsed = tuple[Place, bytes, Record]


def read_records(file: BinaryIO, source: SourceFile, lost: list[Loss] | None) -> Iterator[Parsed]:
    """A file's intact Examples. Anything else is an error, unless there is a list `lost`."""
    refusal, any_example = None, False
    for number, offset, data in RecordReader(file, source.path, source.compression, lost):
        place = Place(source.path, number, offset)
        try:
            record = parse_record(data)
        except BadValueError as error:
            raise located(error, place) from None
        if record is not None:
            any_example = True
            yield place, data, record
            continue
        kind = guess_kind(data)
        refusal = refusal or DataError(
            explain(
                f"{place} is not an Example or a SequenceExample",
                found=f"it seems to be {kind}",
                fix="convert with --skip-corrupt to go on without it"
                if any_example
                else "leave this file out, or rewrite its records as Examples",
            )
        )
        if lost is None or (not any_example and len(lost) >= _RUN_RECORDS):
            raise refusal
        size = HEADER + len(data) + FOOTER
        lost.append(Loss(source.path, number, offset, size, 1, f"not an Example, but {kind}"))
    # A whole file of another kind is a mistake in the command, not damage to pass over.
    if refusal and not any_example:
        raise refusal


def _is_exhausted(records: Iterator[Parsed]) -> bool:
    try:
        return next(records, None) is None
    except DataError:  # in a record past the limit, which nobody asked for
        return False


def _open_spill(path: str) -> BinaryIO:
    with os_errors("write", path):
        return open(path, "wb", buffering=2**20)


def _runs(records: Iterable[Parsed]) -> Iterator[list[Parsed]]:
    run, size = [], 0
    for parsed in records:
        run.append(parsed)
        size += len(parsed[1])
        if len(run) == _RUN_RECORDS or size >= _RUN_BYTES:
            yield run
            run, size = [], 0
    if run:
        yield run


def _check_feature_count(count: int, who: str) -> None:
    if count > MAX_FEATURES:
        raise DataError(
            explain(
                f"{who} at least {count:,} different features, past the limit of {MAX_FEATURES:,}",
                fix="write names that vary from record to record as the values of one feature",
            )
        )


class _Sums:
    """One file's statistics and kept values, while it is being read."""

    def __init__(self, options: ScanOptions) -> None:
        self.stats: dict[FeatureId, FeatureStats] = {}
        self._options = options
        self._kept: dict[str, list[Any]] = {name: [] for name in options.keep}

    def add(self, run: list[Parsed]) -> None:
        values: dict[FeatureId, list[Value]] = defaultdict(list)
        places: dict[FeatureId, list[Place]] = defaultdict(list)
        for place, _, record in run:
            for key, value in record.items():
                values[key].append(value)
                places[key].append(place)
        _check_feature_count(len(values.keys() | self.stats.keys()), f"{run[0][0].file} has")
        for key in sorted(values):
            spec = self._options.specs.get(key[0])
            if key not in self.stats:
                self.stats[key] = FeatureStats(key[0], spec, self._options.tally_limit)
            if spec is None or spec.meaning != "skip":
                self.stats[key].add(values[key], places[key])
        for name, kept in self._kept.items():
            found = (record.get((name, False)) for _, _, record in run)
            kept.extend(_first(value.items) if value else None for value in found)

    def kept(self) -> dict[str, pa.Array]:
        return {
            name: pa.array(values, _ARROW_TYPES[stats.type])
            for name, values in self._kept.items()
            if (stats := self.stats.get((name, False))) and stats.type
        }


def _first(items: Any) -> Any:
    if not len(items):
        return None
    return items[0][:MAX_KEPT_BYTES] if isinstance(items, list) else items.item(0)
