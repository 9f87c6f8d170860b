"""Arrow's rows as records. A struct's fields are features named outer/inner."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tarfold.shards.arrays import Ints, edges_of
from tarfold.shards.errors import feature_flag
from tarfold.shards.records.record import ABSENT, NUMBER_TYPES, BadValueError, Record, Value
from tarfold.shards.tables.values import is_valid

#: For each list that some items lie in, from the outside in: its offsets, and whether it is there.
_Levels = list[tuple[Ints, NDArray[np.bool_]]]
_LISTS = (
    pa.ListType,
    pa.LargeListType,
    pa.FixedSizeListType,
    pa.ListViewType,
    pa.LargeListViewType,
)


@dataclass(frozen=True)
class RowReader:
    """Turns batches of rows into records."""

    #: Reads the file that a media value names in place of its bytes.
    read_file: Callable[[str], bytes]
    skips: Callable[[str], bool]
    #: The features that must be plain numbers or text.
    roles: Collection[str] = ()

    def records(self, batch: pa.RecordBatch) -> list[Record]:
        records: list[Record] = [{} for _ in range(batch.num_rows)]
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            if name.startswith("__index_level_"):  # a pandas frame's unnamed index
                continue
            for feature, values in self._features(name, column, []):
                for record, value in zip(records, values, strict=True):
                    if (key := (feature, value.steps is not None)) in record:
                        raise BadValueError(f"two columns are named {feature!r}", "rename one")
                    if value is not ABSENT or key[0] in self.roles or self.skips(feature):
                        record[key] = value
        return records

    def _features(
        self, name: str, array: pa.Array, levels: _Levels
    ) -> Iterator[tuple[str, list[Value]]]:
        kind = array.type
        is_media = pa.types.is_struct(kind) and {field.name for field in kind} == {"bytes", "path"}
        if pa.types.is_struct(kind) and not is_media:
            for field, inner in zip(kind, array.flatten(), strict=True):
                yield from self._features(f"{name}/{field.name}", inner, levels)
        elif isinstance(kind, pa.FixedShapeTensorType) and not levels:
            tensors = iter(
                array.drop_null().to_numpy_ndarray() if array.null_count < len(array) else ()
            )
            yield (
                name,
                [Value("array", [next(tensors)]) if one else ABSENT for one in is_valid(array)],
            )
        elif isinstance(kind, pa.BaseExtensionType):
            yield from self._features(name, array.storage, levels)
        elif pa.types.is_dictionary(kind):
            yield from self._features(name, array.dictionary_decode(), levels)
        elif isinstance(kind, _LISTS) and not pa.types.is_map(kind):
            level = edges_of(np.asarray(pc.list_value_length(array).fill_null(0))), is_valid(array)
            yield from self._features(name, array.flatten(), [*levels, level])
        elif self.skips(name):
            yield name, [ABSENT] * len(levels[0][1] if levels else array)
        else:
            yield name, _values(name, *self._items(name, array, is_media, bool(levels)), levels)

    def _items(
        self, name: str, array: pa.Array, is_media: bool, is_listed: bool
    ) -> tuple[str | None, Any, NDArray[np.bool_]]:
        """Return the items' type as in `Value`, all of them, and which are there."""
        kind, valid = array.type, is_valid(array)
        if is_media:
            files = [
                one and (one["bytes"] or (one["path"] and self.read_file(one["path"])))
                for one in array.to_pylist()
            ]
            return "bytes", files, np.array(list(map(bool, files)), bool)
        if pa.types.is_null(kind):
            return None, [None] * len(array), valid
        if pa.types.is_floating(kind):
            numbers = array.to_numpy(zero_copy_only=False)
            wide = "double" if kind == pa.float64() else "float"
            return wide, numbers.astype(NUMBER_TYPES[wide]), valid | is_listed  # as NaN
        if kind == pa.uint64() and name not in self.roles:
            return "array", array.fill_null(0).to_numpy(), valid
        try:
            if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
                return "int64", array.cast(pa.int64()).fill_null(0).to_numpy(), valid
            if pa.types.is_temporal(kind) or pa.types.is_decimal(kind):
                array = array.cast(pa.large_string())
            return "bytes", array.cast(pa.large_binary()).to_pylist(), valid
        except pa.ArrowException:
            raise _unstorable(name, f"holds values of {kind}") from None


def _values(
    name: str, kind: str | None, items: Any, valid: NDArray[np.bool_], levels: _Levels
) -> list[Value]:
    """Cut a feature's items into a value for each row."""
    if not levels:
        if kind == "array":
            return [
                Value(kind, [items[at, ...]]) if one else ABSENT for at, one in enumerate(valid)
            ]
        return [
            Value(kind, items[at : at + 1]) if one else ABSENT
            for at, one in enumerate(valid.tolist())
        ]
    if not valid.all() or not all(there.all() for _, there in levels[1:]):
        raise _unstorable(name, "has nulls inside its lists")
    values = []
    for row, is_there in enumerate(levels[0][1].tolist()):
        start, stop, sizes = row, row + 1, list[Ints]()
        for offsets, _ in levels:
            sizes.append(
                np.diff(offsets[start : stop + 1]) if sizes or len(levels) > 1 else offsets[:0]
            )
            start, stop = offsets[start], offsets[stop]
        values.append(_nested(name, kind, items[start:stop], sizes) if is_there else ABSENT)
    return values


def _nested(name: str, kind: str | None, items: Any, sizes: list[Ints]) -> Value:
    if kind != "array" and len(sizes) <= 2:
        return Value(kind, items, sizes[1].tolist() if sizes[1:] else None)
    if len(sizes) == 1:
        return Value("array", [items])
    if kind in (None, "bytes") or any(len(own) and own.min() != own.max() for own in sizes):
        raise _unstorable(name, "has lists in lists that are no array of numbers")
    return Value("array", [items.reshape([int(own.max(initial=0)) for own in sizes])])


def _unstorable(name: str, what: str) -> BadValueError:
    return BadValueError(
        f"the column {name!r} {what}, which a shard cannot hold", feature_flag(name, "skip")
    )
