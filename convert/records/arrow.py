"""Turning Arrow's columns into those of records. A struct's fields are named outer/inner."""

import dataclasses
import marshal
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tarfold.convert.records.marks import Mark, Marks, add_marks
from tarfold.shards.arrays import Ints, cut, edges_of, sums_of
from tarfold.shards.arrow import is_valid
from tarfold.shards.errors import feature_flag
from tarfold.shards.records.columns import Column, Columns, joined
from tarfold.shards.records.record import ABSENT, NUMBER_TYPES, BadValueError, FeatureId
from tarfold.shards.records.strings import Strings

_LISTS = pa.ListType | pa.LargeListType | pa.FixedSizeListType
_LISTS |= pa.ListViewType | pa.LargeListViewType
_BINARIES = pa.binary(), pa.large_binary(), pa.binary_view(), pa.null()
_TEXTS = pa.string(), pa.large_string(), pa.string_view(), pa.null()
_NONE = np.empty(0, np.int64)


class ColumnBatch(NamedTuple):
    """Consecutive rows as features."""

    rows: int
    columns: dict[FeatureId, Column]
    #: The features that a record names even where it has no value: the roles, and the skipped.
    always_named: list[str]

    def dumps(self) -> list[bytes]:
        """Return for each row what `dump` would make of its record, without making that."""
        by_feature = []
        for key, column in sorted(self.columns.items()):
            absent = ((key[0], False), *ABSENT) if key[0] in self.always_named else None
            by_feature.append(fields := [absent] * self.rows)
            for row, items, steps in zip(column.records.tolist(), *_plain(column), strict=True):
                fields[row] = key, column.type, items, steps
        by_row = zip(*by_feature, strict=True) if by_feature else [()] * self.rows
        return [marshal.dumps(list(filter(None, fields)), 2) for fields in by_row]


class ColumnQueue:
    """Takes in batches, and gives their columns out again for any number of rows at a time."""

    def __init__(self) -> None:
        self._batches: deque[ColumnBatch] = deque()
        #: How many rows of the first batch have been given out.
        self._start = 0

    def put(self, batch: ColumnBatch) -> None:
        self._batches.append(batch)

    def take(self, rows: int) -> Columns:
        parts, done = defaultdict[FeatureId, list[Column]](list), 0
        while done < rows:
            batch, start = self._batches[0], self._start
            stop = min(batch.rows, start + rows - done)
            for key, column in batch.columns.items():
                part = column if stop - start == batch.rows else _between(column, start, stop)
                if len(part.records):
                    parts[key].append(part._replace(records=part.records + (done - start)))
                if key[0] in batch.always_named and len(part.records) < stop - start:
                    parts.setdefault((key[0], False), [])
            done, self._start = done + stop - start, stop
            if stop == batch.rows:
                self._batches.popleft()
                self._start = 0
        return {key: [joined(own)] if own else [] for key, own in parts.items()}


def _between(column: Column, start: int, stop: int) -> Column:
    """Return the part of a column that belongs to the rows from `start` up to `stop`."""
    bounds = column.records.searchsorted([start, stop])
    own, items = slice(*bounds), column.items[slice(*edges_of(column.counts)[bounds])]
    part = Column(column.type, column.records[own], column.counts[own], items)
    if column.steps is None or column.lengths is None:
        return part
    lengths = column.lengths[slice(*edges_of(column.steps)[bounds])]
    return part._replace(steps=column.steps[own], lengths=lengths)


def _plain(column: Column) -> tuple[list[Any], list[Any]]:
    """Return the items and the steps of each of a column's records, as `dump` writes them."""
    items, counts = column.items, column.counts
    if column.type in NUMBER_TYPES:
        dtype, parts = items.dtype.name, cut(items.tobytes(), counts * items.itemsize)
        values = [(dtype, (n,), part) for n, part in zip(counts.tolist(), parts, strict=True)]
    elif column.type == "array":
        values = cut([(one.dtype.name, one.shape, one.tobytes()) for one in items], counts)
    else:
        values = cut(items.tolist(), counts)
    if column.steps is None or column.lengths is None:
        return values, [None] * len(values)
    return values, cut(column.lengths.tolist(), column.steps)


class _Level(NamedTuple):
    """One depth of nested lists: each list's length, and whether it is not null."""

    sizes: Ints
    valid: NDArray[np.bool_]


@dataclass(frozen=True)
class ArrowReader:
    """Turns Arrow's batches into features, a whole column at a time."""

    #: Reads the file that a media value names in place of its bytes.
    read_file: Callable[[str], bytes]
    skips: Callable[[str], bool]
    #: The features that must be plain numbers or text.
    roles: Collection[str] = ()
    #: Gets what the columns do not keep.
    marks: Marks = dataclasses.field(default_factory=dict)

    def read(self, batch: pa.RecordBatch) -> ColumnBatch:
        columns: dict[FeatureId, Column] = {}
        for outer, array in zip(batch.schema.names, batch.columns, strict=True):
            if outer.startswith("__index_level_"):  # a pandas frame's unnamed index
                continue
            for name, column in self._features(outer, array, []):
                key = name, column.steps is not None
                if key in columns and len(columns[key].records):
                    raise BadValueError(f"two columns are named {name!r}", "rename one")
                columns[key] = column
        named = [name for name, _ in columns if name in self.roles or self.skips(name)]
        return ColumnBatch(batch.num_rows, columns, named)

    def _features(
        self, name: str, array: pa.Array, levels: list[_Level]
    ) -> Iterator[tuple[str, Column]]:
        """Yield the features of an array that lies in these lists, from the outside in."""
        kind = array.type
        if pa.types.is_struct(kind) and not is_media(kind):
            for field, inner in zip(kind, array.flatten(), strict=True):
                yield from self._features(f"{name}/{field.name}", inner, levels)
        elif isinstance(kind, pa.FixedShapeTensorType) and not levels:
            tensors = array.drop_null()
            arrays = list(tensors.to_numpy_ndarray()) if len(tensors) else []
            yield name, _one_each("array", is_valid(array), arrays)
        elif isinstance(kind, pa.BaseExtensionType):
            yield from self._features(name, array.storage, levels)
        elif pa.types.is_dictionary(kind):
            yield from self._features(name, array.dictionary_decode(), levels)
        elif isinstance(kind, _LISTS) and not pa.types.is_map(kind):
            sizes = np.asarray(pc.list_value_length(array).fill_null(0), np.int64)
            level = _Level(sizes, is_valid(array))
            yield from self._features(name, array.flatten(), [*levels, level])
        elif self.skips(name):
            yield name, Column(None, _NONE, _NONE, _NONE)
        else:
            if is_media(kind):
                array = self._media(array)
            elif pa.types.is_floating(kind) and levels:
                array = pa.array(array.to_numpy(zero_copy_only=False))  # with NaN for null
            column = _column(name, *self._items(name, array), is_valid(array), levels)
            has_steps, mark = column.steps is not None, Mark.BLANK * (column.type is None)
            if levels and column.type != "array":
                mark |= Mark.GAPS if has_steps and len(levels) == 1 else Mark.LIST
            add_marks(self.marks, {(name, has_steps): Mark(mark)})
            yield name, column

    def _media(self, array: pa.Array) -> pa.Array:
        """Turn {bytes, path} into the bytes, or else those of the file, or else null."""
        data = pc.struct_field(array, "bytes")
        if data.type == pa.binary() and np.all(pc.binary_length(data).fill_null(0).to_numpy()):
            return data  # which spares two copies
        files = (
            one and (one["bytes"] or (one["path"] and self.read_file(one["path"])))
            for one in array.to_pylist()
        )
        return pa.array([file or None for file in files], pa.large_binary())

    def _items(self, name: str, array: pa.Array) -> tuple[str | None, Any]:
        """Return an array's type, and those of its items that are not null, as in `Column`."""
        kind = array.type
        if pa.types.is_null(kind):
            return None, _NONE
        if pa.types.is_floating(kind):
            wide = "double" if kind == pa.float64() else "float"
            numbers = array.to_numpy(zero_copy_only=False)[is_valid(array)]
            return wide, numbers.astype(NUMBER_TYPES[wide], copy=False)
        if kind == pa.uint64() and name not in self.roles:
            return "array", array.drop_null().to_numpy()
        try:
            if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
                return "int64", array.cast(pa.int64()).drop_null().to_numpy()
            if pa.types.is_temporal(kind) or pa.types.is_decimal(kind):
                array = array.cast(pa.large_string())
            return "bytes", Strings.from_arrow(array.cast(pa.large_binary()).drop_null())
        except pa.ArrowException:
            raise _unstorable(name, f"holds values of {kind}") from None


def is_media(kind: pa.DataType) -> bool:
    """Say whether a type is Hugging Face's for an image or a sound."""
    if not pa.types.is_struct(kind) or sorted(kind.names) != ["bytes", "path"]:
        return False
    fields = (kind.field(name).type for name in ("bytes", "path"))
    data, path = (one.value_type if pa.types.is_dictionary(one) else one for one in fields)
    return (data in _BINARIES or pa.types.is_fixed_size_binary(data)) and path in _TEXTS


def _column(
    name: str, kind: str | None, items: Any, valid: NDArray[np.bool_], levels: list[_Level]
) -> Column:
    """Make a feature's column. One depth of lists is a list, two are steps, and more an array."""
    if not levels:
        items = [items[at, ...] for at in range(len(items))] if kind == "array" else items
        return _one_each(kind, valid, items)
    if not valid.all() or not all(level.valid.all() for level in levels[1:]):
        return _with_gaps(name, kind, items, valid, levels)
    rows = np.flatnonzero(levels[0].valid)
    sizes = levels[0].sizes[rows]
    if kind == "array" or len(levels) > 2:
        return _one_each("array", levels[0].valid, list(_arrays(name, kind, items, rows, levels)))
    if len(levels) == 1:
        return Column(kind, rows, sizes, items)
    return Column(kind, rows, sums_of(levels[1].sizes, sizes), items, sizes, levels[1].sizes)


def _with_gaps(
    name: str, kind: str | None, items: Any, valid: NDArray[np.bool_], levels: list[_Level]
) -> Column:
    """Make the column of lists with nulls. A null is an empty step, and only nulls are absent."""
    if not valid.any() and len(levels) > 2:
        return Column(None, _NONE, _NONE, _NONE)
    lengths, is_there = valid.astype(np.int64), valid
    if len(levels) > 1:
        lengths = sums_of(valid, levels[-1].sizes)
        is_there = levels[-1].valid & ((lengths > 0) | (levels[-1].sizes == 0))
    has_inner_gaps = len(levels) > 1 and (is_there & (lengths < levels[-1].sizes)).any()
    if kind == "array" or len(levels) > 2 or has_inner_gaps:
        raise _unstorable(name, "has nulls inside its inner lists")
    sizes = levels[0].sizes
    is_present = levels[0].valid & ((sums_of(is_there, sizes) > 0) | (sizes == 0))
    rows, counts = np.flatnonzero(is_present), sums_of(lengths, sizes)[is_present]
    if len(levels) == 1 and (counts == sizes[rows]).all():
        return Column(kind, rows, counts, items)
    return Column(kind, rows, counts, items, sizes[rows], lengths[is_present.repeat(sizes)])


def _one_each(kind: str | None, valid: NDArray[np.bool_], items: Any) -> Column:
    rows = np.flatnonzero(valid)
    return Column(kind, rows, np.ones_like(rows), items)


def _arrays(
    name: str, kind: str | None, items: Any, rows: Ints, levels: list[_Level]
) -> Iterator[NDArray[Any]]:
    """Yield each row's nested lists as one array."""
    edges = [edges_of(level.sizes) for level in levels]
    for row in rows.tolist():
        start, stop, shape = row, row + 1, []
        for level, own_edges in zip(levels, edges, strict=True):
            lengths = set(level.sizes[start:stop].tolist())
            if kind in (None, "bytes") or len(lengths) > 1:
                raise _unstorable(name, "has lists in lists that are no array of numbers")
            shape.append(max(lengths, default=0))
            start, stop = own_edges[start], own_edges[stop]
        yield items[start:stop].reshape(shape)


def _unstorable(name: str, what: str) -> BadValueError:
    fix = feature_flag(name, "skip")
    return BadValueError(f"the column {name!r} {what}, which a shard cannot hold", fix)
