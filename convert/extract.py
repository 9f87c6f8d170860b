"""The second pass over sources that were not spilled: each record goes to its shard's spill.

A part of a dataset spills only its own records so, and on a distributed runner they cross the
shuffle on the way.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any, BinaryIO

import numpy as np
import xxhash
from numpy.typing import NDArray

from tarfold.convert.layout import ShardPlan
from tarfold.convert.scan import Scan, ScanOptions, source_records
from tarfold.convert.sources import SourceFile, changed
from tarfold.convert.tfrecord import HEADER, RecordReader
from tarfold.shards.errors import os_errors
from tarfold.shards.places import open_file
from tarfold.shards.runs import edges_of

_STOP = np.dtype(
    [
        ("data", "i8"),
        ("size", "u4"),
        ("hash", "u8"),
        ("record", "i8"),
        ("shard", "i4"),
        ("to", "i8"),
    ]
)
_BATCH_BYTES = 2**23
_BATCH_RECORDS = 2**14

#: Records for one shard: where each goes in its spill, and its bytes.
Parcel = list[tuple[int, bytes]]


@dataclass(frozen=True)
class Route:
    """Which of one file's records are wanted, in the file's order, and where each goes."""

    source: SourceFile
    #: As in `Scan`.
    data_path: str
    stops: NDArray[Any]


def spill_offsets(shard: ShardPlan) -> NDArray[np.int64]:
    """Where each sample's record begins in the shard's spill, and then that file's size."""
    return edges_of(shard.rows["size"])


def make_routes(scans: Sequence[Scan], shards: Sequence[ShardPlan]) -> list[Route]:
    if not shards:
        return []
    files = np.concatenate([shard.files for shard in shards])
    stops = np.empty(len(files), _STOP)
    for name in ("data", "size", "hash", "record"):
        stops[name] = np.concatenate([shard.rows[name] for shard in shards])
    stops["shard"] = np.repeat([one.number for one in shards], [len(one.rows) for one in shards])
    stops["to"] = np.concatenate([spill_offsets(shard)[:-1] for shard in shards])
    order = np.lexsort((stops["size"], stops["data"], files))
    numbers, firsts = np.unique(files[order], return_index=True)
    return [
        Route(scans[number].source, scans[number].data_path, part)
        for number, part in zip(numbers.tolist(), np.split(stops[order], firsts[1:]), strict=True)
    ]


def extract(route: Route, options: ScanOptions) -> Iterator[tuple[int, Parcel]]:
    """Parcels with their shards' numbers. Each record is checked to be the one that was scanned."""
    batch: list[tuple[int, int, bytes]] = []
    held = 0
    with open_file(route.data_path) if route.data_path else route.source.open() as file:
        found = _at_offsets(file, route) if route.data_path else _in_turn(file, route, options)
        for stop in route.stops:
            _, size, digest, record, shard, to = stop.item()
            data = next(found, None)
            if data is None or xxhash.xxh3_64_intdigest(data) != digest:
                raise changed(f"record {record} of {route.source.path}")
            batch.append((shard, to, data))
            held += size
            if held >= _BATCH_BYTES or len(batch) == _BATCH_RECORDS:
                yield from _parcels(batch)
                batch, held = [], 0
    yield from _parcels(batch)


def deliver(spill: str, parcels: Iterable[Parcel]) -> int:
    """Any number of processes may do so at once, and more than once. Returns how many records."""
    count = 0
    with os_errors("write", spill):
        descriptor = os.open(spill, os.O_WRONLY | os.O_CREAT, 0o666)
        try:
            for parcel in parcels:
                count += len(parcel)
                for to, data in parcel:
                    done = 0
                    while done < len(data):
                        done += os.pwrite(descriptor, data[done:], to + done)
        finally:
            os.close(descriptor)
    return count


def _parcels(batch: list[tuple[int, int, bytes]]) -> Iterator[tuple[int, Parcel]]:
    for shard, group in groupby(sorted(batch, key=itemgetter(0)), itemgetter(0)):
        yield shard, [(to, data) for _, to, data in group]


def _at_offsets(file: BinaryIO, route: Route) -> Iterator[bytes]:
    for start, size in zip(route.stops["data"].tolist(), route.stops["size"].tolist(), strict=True):
        if 0 <= (gap := start - file.tell()) < _BATCH_BYTES:
            file.read(gap)  # a jump would cost a bucket's reader all that it has read ahead
        else:
            file.seek(start)
        yield file.read(size)


def _in_turn(file: BinaryIO, route: Route, options: ScanOptions) -> Iterator[bytes]:
    source, wanted = route.source, set(route.stops["data"].tolist())
    if source.kind == "tfrecord":
        reader = RecordReader(file, source.path, source.compression, [])
        yield from (data for _, offset, data in reader if offset + HEADER in wanted)
        return
    at = 0
    for parsed in source_records(file, source, options, [], []):
        if at in wanted:
            yield parsed.data
        at += len(parsed.data)
