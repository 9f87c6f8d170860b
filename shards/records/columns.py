"""A run of records as columns, so that the work on them is by the feature and not by the value."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tarfold import core
from tarfold.shards.arrays import Ints, cut, edges_of, spans, sums_of
from tarfold.shards.arrow import as_lists
from tarfold.shards.arrow import lengths as sizes_of
from tarfold.shards.records.example import is_wrapped, parse_record
from tarfold.shards.records.record import NUMBER_TYPES, FeatureId, Record, Value, is_present
from tarfold.shards.records.strings import Strings
from tarfold.shards.records.usual import FoundFeature, find_features

_FOUND_TYPES = (None, "bytes", "float", "int64")
_NONE = np.empty(0, np.int64)


class Column(NamedTuple):
    """The values of one feature, in those records of a run that have it with one type."""

    #: As in `Value`.
    type: str | None
    #: Those records' positions in the run, and how many items each has.
    records: Ints
    counts: Ints
    #: All of the items: an array of numbers, `Strings`, or a list of arrays.
    items: Any
    #: For a feature list: how many steps each record has, and how many items each step.
    steps: Ints | None = None
    lengths: Ints | None = None

    @property
    def owners(self) -> Ints:
        """The record of each item."""
        return self.records.repeat(self.counts)

    def step_lengths(self) -> list[Any]:
        """Return for each record its steps' lengths, or None if this is no feature list."""
        if self.steps is None or self.lengths is None:
            return [None] * len(self.records)
        return cut(self.lengths.tolist(), self.steps)

    def as_single_items(self) -> tuple["Column", Ints]:
        """Count each list, or each step, as one item. Also returns how many values those have."""
        sizes = self.counts if self.lengths is None else self.lengths
        ones = np.ones_like(sizes)
        counts, lengths = (ones, None) if self.steps is None else (self.steps, ones)
        return self._replace(counts=counts, lengths=lengths), sizes

    def to_arrow(self, count: int, items: pa.Array | None = None) -> pa.Array:
        """Make a list of items, or of steps, for each of `count` records. Null is absent."""
        if items is None:
            items = self.items.to_arrow() if isinstance(self.items, Strings) else self.items
            items = pa.array(items) if self.type else pa.nulls(0)
        if self.lengths is not None:
            items = as_lists(items, self.lengths)
        sizes, absent = np.zeros(count, np.int64), np.ones(count, bool)
        sizes[self.records] = self.counts if self.steps is None else self.steps
        absent[self.records] = False
        return as_lists(items, sizes, absent)


#: Each feature that the records name, with a column for each type, in the order of their starts.
Columns = dict[FeatureId, list[Column]]


def columns_of(records: Sequence[Record]) -> Columns:
    """Regroup records by their features."""
    found: dict[FeatureId, dict[str | None, dict[int, Value]]] = defaultdict(dict)
    for number, record in enumerate(records):
        for key, value in record.items():
            by_type = found[key]
            if is_present(value):
                by_type.setdefault(value.type, {})[number] = value
    return {
        key: [_column(kind, values, key[1]) for kind, values in by_type.items()]
        for key, by_type in found.items()
    }


def parse_usual(records: Strings) -> Columns | None:
    """Parse a run of Examples at once. Returns None if any of them needs `parse_record`."""
    found: Sequence[FoundFeature] | None
    if core.is_native:
        found = core.native.parse_examples(*vars(records).values())
    else:
        found = find_features(records)
    if found is None:
        return None
    columns = {}
    for spelling, is_list, by_type in found:
        name = spelling.decode(errors="replace")
        if name.encode() != spelling or is_wrapped(name):
            return None
        pairs = zip(_FOUND_TYPES, by_type, strict=True)
        parts = (_from_arrays(kind, arrays, is_list, records) for kind, arrays in pairs if arrays)
        columns[name, is_list] = sorted(parts, key=lambda part: int(part.records[0]))
    return columns


def parse_again(records: Strings) -> Columns:
    """Parse records that were Examples when they were scanned, and have passed a check since."""
    columns = parse_usual(records)
    if columns is None:
        return columns_of([parse_record(data) or {} for data in records.views()])
    return columns


def from_arrow(lists: pa.Array) -> list[Column]:
    """Undo `to_arrow`."""
    records = np.flatnonzero(lists.is_valid())
    counts, items = sizes_of(lists)[records].astype(np.int64), lists.flatten()
    steps = lengths = None
    if hasattr(items.type, "value_type"):
        steps, lengths, items = counts, sizes_of(items).astype(np.int64), items.flatten()
        counts = sums_of(lengths, steps)
    kind = {pa.int64(): "int64", pa.float32(): "float", pa.float64(): "double"}.get(items.type)
    if kind:
        values = items.to_numpy()
    elif pa.types.is_null(items.type):
        values = _NONE
    else:
        kind, values = "bytes", Strings.from_arrow(items)
    return [Column(kind, records, counts, values, steps, lengths)] if len(records) else []


def joined(parts: Sequence[Column]) -> Column:
    """Join a feature's columns, whose items are all numbers, all strings or all arrays."""
    if len(parts) == 1:
        return parts[0]
    order = np.argsort(np.concatenate([part.records for part in parts]))

    def by_record(name: str) -> Ints:
        return np.concatenate([getattr(part, name) for part in parts])[order]

    def picks(sizes: str) -> Ints:
        starts = edges_of(np.concatenate([getattr(part, sizes) for part in parts]))[order]
        return spans(starts, by_record(sizes))

    typed = [part for part in parts if part.type] or parts[:1]
    items = typed[0].items
    if len(typed) > 1 and isinstance(items, np.ndarray):
        items = np.concatenate([part.items for part in typed])[picks("counts")]
    elif len(typed) > 1:
        is_strings = isinstance(items, Strings)
        flat = [one for part in typed for one in (part.items.views() if is_strings else part.items)]
        items = [flat[at] for at in picks("counts")]
        items = Strings.of(items) if is_strings else items
    column = Column(typed[0].type, by_record("records"), by_record("counts"), items)
    if parts[0].steps is None:
        return column
    lengths = np.concatenate([np.asarray(part.lengths) for part in parts])
    return column._replace(steps=by_record("steps"), lengths=lengths[picks("steps")])


def _column(kind: str | None, values: dict[int, Value], is_list: bool) -> Column:
    parts = [value.items for value in values.values()]
    items: Any
    if kind is None or kind in NUMBER_TYPES:
        items = np.concatenate(parts) if kind else _NONE
    else:
        items = list(chain.from_iterable(parts))
        items = items if kind == "array" else Strings.of(items)
    column = Column(kind, _ints(values), _ints(map(len, parts)), items)
    if not is_list:
        return column
    steps = [value.steps or [] for value in values.values()]
    return column._replace(steps=_ints(map(len, steps)), lengths=_ints(chain.from_iterable(steps)))


def _from_arrays(kind: str | None, arrays: Sequence[Any], is_list: bool, run: Strings) -> Column:
    dtypes = ("i8", "i8", "f4" if kind == "float" else "i8", "i8", "i8")
    records, counts, flat, steps, lengths = map(np.frombuffer, arrays, dtypes)
    items: Any = flat
    if kind == "bytes":
        items = Strings(run.data, flat[0::2].copy(), flat[1::2].copy())
    return Column(kind, records, counts, items, *((steps, lengths) if is_list else ()))


def _ints(numbers: Any) -> Ints:
    return np.fromiter(numbers, np.int64)
