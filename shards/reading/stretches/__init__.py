"""Reading stretches of long records: a few items of a list, or a range of an array's values.

Each record is read in the first of these ways that it allows.

| Way | Reads |
|---|---|
| `Tars` | a member for each item, or a long member from mark to mark |
| `Parts` | those parts of a TFRecord that are the items themselves, or blocks of the values |
| `ParsedParts` | the strings that hold the stretch in another form, such as tensors |
| `WholeRecords` | all of a TFRecord that has no parts |
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarfold.shards.arrays import Ints, edges_of, spans, sums_between
from tarfold.shards.format.steps import PartKind
from tarfold.shards.reading.members import Members
from tarfold.shards.reading.reader import KeptImages
from tarfold.shards.reading.stretches.direct import Parts, Tars
from tarfold.shards.reading.stretches.parsed import ParsedParts, WholeRecords
from tarfold.shards.reading.stretches.stored import StoredFeature, Stretches, Way
from tarfold.shards.records.layouts import BITS
from tarfold.shards.records.specs import Spec


class StretchReader:
    """Reads one feature of some records, each in its own way."""

    def __init__(self, stored: StoredFeature) -> None:
        self._stored = stored
        #: The ways that occur, and each record's position among them.
        self._ways, self._numbers = _choose_ways(stored)

    def members(self, wanted: Stretches, kept: KeptImages | None = None) -> tuple[Members, Ints]:
        """Prefetch a member for each item. Also returns where each stretch begins among them."""
        groups = list(self._groups(wanted))
        lists = [one for way, own in groups for one in way.members(wanted.only(own), kept)]
        firsts, order = np.empty_like(wanted.counts), np.concatenate([own for _, own in groups])
        firsts[order] = edges_of(wanted.counts[order])[:-1]
        return Members.end_to_end(lists), firsts

    def values(self, wanted: Stretches) -> NDArray[Any]:
        """Read the numbers of all stretches, end to end."""
        edges = edges_of(wanted.counts)
        out = np.empty(edges[-1], self._stored.feature.dtype)
        for way, own in self._groups(wanted, wanted.counts > 0):
            counts = wanted.counts[own]
            is_all = counts.sum() == len(out)
            values = np.concatenate(list(way.values(wanted.only(own))))
            out[slice(None) if is_all else spans(edges[own], counts)] = values
        return out

    def blocks(self, record: int) -> Members:
        """List a record's one file as blocks, each of which can be checked alone."""
        return self._ways[int(self._numbers[record])].blocks(record)

    def wasted_bytes(self, record: int) -> int:
        """Return the bytes that are read to get any one step, or 0 if only that step is read."""
        return self._ways[int(self._numbers[record])].wasted_bytes(record)

    def _groups(self, wanted: Stretches, is_read: Any = True) -> Iterator[tuple[Way, Ints]]:
        """Yield each way with the stretches that it reads."""
        for number, way in enumerate(self._ways):
            if len(own := np.flatnonzero((self._numbers[wanted.records] == number) & is_read)):
                yield way, own


def _choose_ways(stored: StoredFeature) -> tuple[list[Way], Ints]:
    """Choose each record's way. Parts that do not add up to what the index says are not used."""
    feature, parts, sources = stored.feature, stored.parts, stored.found.sources
    shards = [stored.reader.manifest.shards[number] for number in stored.found.shards]
    # Each record begins with one of these two. Its parts may then allow a better one.
    ways: list[Way] = [WholeRecords(stored), Tars(stored)]
    numbers = np.array([one.kind != "tfrecord" for one in shards], np.int64)[sources]
    kinds = np.zeros_like(numbers)  # each record's `PartKind`, or 0 if it has no parts
    kinds[parts.present] = parts.items["kind"][parts.first[:-1][parts.present]]
    counted = sums_between(parts.items["count"], parts.first)
    specs = np.array([one.stored_spec(feature.source_name) or "" for one in shards])[sources]
    for kind, text in sorted(set(zip(kinds.tolist(), specs.tolist(), strict=True))):
        if way := _way_for(stored, kind, Spec.restored(feature.name, text) if text else None):
            numbers[(kinds == kind) & (specs == text) & way.fits(counted)] = len(ways)
            ways.append(way)
    return ways, numbers


def _way_for(stored: StoredFeature, kind: int, spec: Spec | None) -> Parts | ParsedParts | None:
    """Return the way to read parts of this kind, of which the source's file says `spec`."""
    feature, layout = stored.feature, spec.layout if spec else ()
    if kind in (PartKind.FLOATS, PartKind.VARINTS):
        are_values = stored.has_values and layout in ((), (BITS,))
        return Parts(stored, PartKind(kind)) if are_values else None
    if kind == PartKind.STRING and len(feature.list_axes) == 1:
        is_plain = feature.content != "array" and "npy" not in feature.formats
    elif kind == PartKind.BYTES and not feature.list_axes:
        is_plain = spec.is_plain_array if spec and stored.has_values else feature.content == "audio"
    else:
        return None
    return Parts(stored, PartKind(kind)) if is_plain and not layout else ParsedParts(stored, spec)
