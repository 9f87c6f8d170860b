"""A run's columns as what a schema says they hold: as shards store them, and as users see them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tarfold.shards.arrays import Ints, cut
from tarfold.shards.format.features import Feature
from tarfold.shards.format.tar import npy_bytes
from tarfold.shards.records.columns import Column, Columns, joined
from tarfold.shards.records.layouts import undone
from tarfold.shards.records.pictures import with_pictures
from tarfold.shards.records.raw_arrays import raw_arrays, shape_of
from tarfold.shards.records.specs import Spec
from tarfold.shards.records.strings import Strings
from tarfold.shards.records.tensor import parse_tensor


class Values(NamedTuple):
    """One feature in a run.

    The column's items are numbers of the feature's type, or else `Strings`: of arrays, their bytes.
    """

    feature: Feature
    column: Column
    #: Of each array, unless all have the feature's one shape.
    shapes: Sequence[tuple[int, ...]] = ()

    def index_column(self, count: int) -> pa.Array:
        """Make lists, as `Column.to_arrow` does, for `index_values`."""
        is_inline = self.feature.storage == "inline"
        return self.column.to_arrow(count, None if is_inline else pa.nulls(len(self.column.items)))

    def members(self) -> tuple[Ints, Strings]:
        """Return each member's record and content. A packed one lacks its .npy header."""
        feature, column = self.feature, self.column
        if feature.storage == "members":
            is_array = feature.content == "array"
            files = Strings.of(list(map(npy_bytes, self._arrays()))) if is_array else column.items
            return column.owners, files
        if feature.content == "number":
            numbers = column.items.astype(feature.stored_dtype, copy=False)
            return column.records, Strings.cut(numbers, column.counts * numbers.itemsize)
        if (column.counts == 1).all():
            return column.records, column.items
        size = np.dtype(feature.dtype).itemsize * math.prod(feature.item_shape)
        return column.records, Strings.cut(column.items.joined(), column.counts * size)

    def samples(self) -> list[Any]:
        """Return for each such record what `Dataset(decode=False)[i]` gives, as its own copy."""
        feature, column = self.feature, self.column
        items = column.items
        if feature.content == "number":
            items = items.copy()
        elif feature.storage == "packed":
            items = items.joined().view(feature.dtype).reshape(-1, *feature.item_shape)
        elif feature.content == "array":
            items = [array.copy() for array in self._arrays()]
        else:
            items = items.tolist()
            items = [item.decode() for item in items] if feature.content == "text" else items
        return list(map(feature.nest, cut(items, column.counts), column.step_lengths()))

    def _arrays(self) -> Iterator[Any]:
        for data, shape in zip(self.column.items.views(), self.shapes, strict=True):
            yield np.frombuffer(data, self.feature.dtype).reshape(shape)


def interpret(
    features: Sequence[Feature], specs: Mapping[str, Spec], columns: Columns
) -> Iterator[Values]:
    """Yield the values of those features that the run has, in the order of their sources' names."""
    specs = {
        one.source_name: specs[one.source_name] for one in features if one.source_name in specs
    }
    columns = with_pictures(undone(columns, specs), specs)
    for feature in sorted(features, key=lambda feature: feature.source):
        if parts := columns.get(feature.source):
            yield _values(feature, specs.get(feature.source_name), parts)


def samples_of(
    features: Sequence[Feature], specs: Mapping[str, Spec], columns: Columns, count: int
) -> list[dict[str, Any]]:
    """Turn a run of so many records into dicts."""
    samples: list[dict[str, Any]] = [{} for _ in range(count)]
    for values in interpret(features, specs, columns):
        for at, value in zip(values.column.records.tolist(), values.samples(), strict=True):
            samples[at][values.feature.name] = value
    return samples


def _values(feature: Feature, spec: Spec | None, parts: list[Column]) -> Values:
    if spec and spec.meaning == "array":
        column = joined([raw_arrays(feature.name, spec, part) for part in parts])
        sizes = column.items.sizes.tolist() if feature.storage == "members" else ()
        return Values(feature, column, [shape_of(spec, size) for size in sizes])
    column = joined(parts)
    if feature.content == "number":
        return Values(feature, column._replace(items=np.asarray(column.items, feature.dtype)))
    if column.type is None:
        return Values(feature, column._replace(items=Strings.of([])))
    if feature.content != "array":
        return Values(feature, column)
    found: Any = column.items if column.type == "array" else map(parse_tensor, column.items.views())
    arrays = [np.asarray(array, feature.dtype) for array in found]
    data = Strings.of([array.tobytes() for array in arrays])
    return Values(feature, column._replace(items=data), [array.shape for array in arrays])
