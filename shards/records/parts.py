"""Finding the parts of long Examples: where each string, and each block of a long value, lies."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tarfold.shards.arrays import edges_of, sums_between
from tarfold.shards.arrow import as_lists
from tarfold.shards.format.media import AUDIO_FORMATS, media_format
from tarfold.shards.format.steps import PART, PART_NUMBERS, PartKind
from tarfold.shards.records import wire
from tarfold.shards.records.columns import Column, Columns
from tarfold.shards.records.record import FeatureId
from tarfold.shards.records.strings import Strings

#: A record is long if it has a list of so many files or numbers, or a string of so many bytes.
MANY_FILES, _MANY_NUMBERS, _MANY_BYTES = 4, 2**12, 2**18
#: A list of shorter strings is no list of files, unless it begins with an image or a sound.
_LEAST_FILE_BYTES = 128
#: Blocks grow with a value, so that its list of parts stays short.
_LEAST_BLOCK, _MOST_BLOCKS = 2**14, 2**12
_Span = tuple[int, int]


def find_parts(records: Strings, columns: Columns) -> dict[FeatureId, pa.Array]:
    """List each feature's parts by record, given the records' columns. Short records have none."""
    is_long = np.zeros(len(records), bool)
    for column in (one for own in columns.values() for one in own if one.type):
        is_long[column.records[_are_long(column)]] = True
    rows = np.flatnonzero(is_long)
    found = [_parts_of(data) for data in records[rows].views()]
    lists = {}
    for key in dict.fromkeys(key for own in found for key in own):
        tables, counts = [own.get(key, np.empty(0, PART)) for own in found], is_long * 0
        counts[rows] = [len(table) * PART_NUMBERS for table in tables]
        lists[key] = as_lists(pa.array(np.concatenate(tables).view("<u4")), counts)
    return lists


def _are_long(column: Column) -> NDArray[np.bool_]:
    if column.type != "bytes":
        return column.counts >= _MANY_NUMBERS
    first, counts = edges_of(column.counts), column.counts
    sizes = sums_between(column.items.sizes, first)
    is_long: NDArray[np.bool_] = (counts >= MANY_FILES) & (sizes >= _LEAST_FILE_BYTES * counts)
    unsure = np.flatnonzero(~is_long & ((counts >= MANY_FILES) | (sizes >= _MANY_BYTES)))
    for at, data in zip(unsure, column.items[first[unsure]].views(), strict=True):
        kind = media_format(data)
        is_long[at] = bool(kind) if counts[at] >= MANY_FILES else kind in (None, *AUDIO_FORMATS)
    return is_long


def _parts_of(data: memoryview) -> dict[FeatureId, NDArray[np.void]]:
    """Walk a record that has been parsed. A feature that is written in an unusual way has none."""
    found = {}
    for message, _, *entries in wire.places(data):
        for _, _, *entry in wire.places(data, *entries):
            fields = list(wire.places(data, *entry))
            if [field[0] for field in fields] != [1, 2]:
                return {}  # since it may replace any other
            name, value = (field[2:] for field in fields)
            steps = [one[2:] for one in wire.places(data, *value)] if message == 2 else [value]
            found[str(data[slice(*name)], "utf-8"), message == 2] = _parts(
                data, steps, message == 2
            )
    return {key: parts for key, parts in found.items() if len(parts)}


def _parts(data: memoryview, steps: list[_Span], is_list: bool) -> NDArray[np.void]:
    """List the parts of a feature, or of a feature list's steps."""
    kinds, spans = set[int](), list[_Span]()
    for step in steps:
        for number, (kind, _, *body) in enumerate(wire.places(data, *step)):
            items = list(wire.places(data, *body))
            if number or any(item[1] != wire.DELIMITED for item in items):
                return np.empty(0, PART)
            kinds.add(kind)
            spans += (item[2:] for item in items)
    if len(kinds) != 1:
        return np.empty(0, PART)
    kind = PartKind(kinds.pop())
    if kind == PartKind.STRING and len(spans) == 1 and not is_list:
        kind = PartKind.BYTES
    if kind != PartKind.STRING:
        spans = [block for span in spans for block in _blocks(data, *span, kind)]
    starts, stops = np.array(spans, np.int64).reshape(-1, 2).T.copy()
    strings = Strings(np.frombuffer(data, np.uint8), starts, stops - starts)
    parts = np.empty(len(spans), PART)
    parts["kind"], parts["start"], parts["size"] = kind, starts, strings.sizes
    parts["crc"] = strings.crcs()
    if kind == PartKind.VARINTS:
        parts["count"] = list(map(wire.count_varints, strings.views()))
    else:
        parts["count"] = {PartKind.FLOATS: strings.sizes // 4, PartKind.BYTES: strings.sizes}.get(
            kind, 1
        )
    return parts


def _blocks(data: memoryview, start: int, stop: int, kind: PartKind) -> Iterator[_Span]:
    """Cut a value into blocks, between two of its numbers."""
    size = _LEAST_BLOCK * max((stop - start) // (_LEAST_BLOCK * _MOST_BLOCKS), 1)
    while start < stop:
        end = min(start + size, stop)
        while kind == PartKind.VARINTS and data[end - 1] >= 128:
            end += 1
        yield start, end
        start = end
