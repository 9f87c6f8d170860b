"""Numbers and arrays. Those of one shape are copied into a batch with no Python work per sample."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarfold.loader.batch.makers.features import FeatureMaker
from tarfold.loader.batch.specs import ColumnSpec
from tarfold.loader.batch.task import BatchPart, BatchSamples
from tarfold.shards.arrays import Ints
from tarfold.shards.format.index import feature_column
from tarfold.shards.reading.ragged import Even
from tarfold.shards.records.strings import Strings


class NumberMaker(FeatureMaker):
    """Makes a number, a list of numbers, or an array, padded where its length varies."""

    def fill(self, samples: BatchSamples) -> dict[str, Any] | None:
        spec, lengths = samples.specs[self.key], None
        stored, form = map(self._stored, samples.parts), (self.feature.shape, self.feature.dtype)
        are_alike = all(one.is_flat and (one.shape, one.dtype) == form for one in stored)
        if not are_alike or spec.is_listed or (self.feature.single and spec.length):
            return None
        if spec.padded_axes:
            lengths = samples.column(self._lengths)
            spec = spec.for_longest(int(lengths.max()))
            if lengths.max() > spec.shape[0] and not spec.truncates:
                raise spec.too_long(samples.index[lengths.argmax()], lengths.max(), spec.shape[0])
        out = samples.buffers.empty((len(samples), *spec.shape), spec.dtype or "")
        for part in samples.parts:
            is_in_index = feature_column(self._stored(part))
            (self._copy_from_index if is_in_index else self._copy_members)(part, out)
        entries = {self.key: out}
        if spec.beside.present:
            entries[spec.beside.present] = self._presence(samples)
        if lengths is not None and spec.beside.length:
            entries[spec.beside.length] = lengths = np.minimum(lengths, spec.shape[0])
            if spec.pad_value:
                out[np.arange(spec.shape[0]) >= lengths[:, None]] = spec.pad_value
        return entries

    def values(self, part: BatchPart) -> dict[str, list[Any]]:
        values, dtype = super().values(part)[self.key], self.feature.dtype
        if self._stored(part).dtype != dtype:  # as in a mix of lists and arrays
            values = [one.astype(dtype) if hasattr(one, "astype") else one for one in values]
        return {self.key: values}

    def _make_spec(self) -> ColumnSpec:
        return self._array_spec(self.feature.item_shape, self.feature.shape)

    def _lengths(self, part: BatchPart) -> Ints:
        feature, raw = self._stored(part), part.run.raw
        name = feature_column(feature)
        return (
            raw.numbers[name].counts // math.prod(feature.item_shape)
            if name
            else raw.packed_lengths(feature)
        )

    def _copy_from_index(self, part: BatchPart, out: NDArray[Any]) -> None:
        feature, room = self._stored(part), math.prod(out.shape[1:])
        column = part.run.raw.numbers[feature_column(feature) or ""]
        items = column.items
        if not (isinstance(column, Even) and column.width == room):
            if isinstance(part.slots, slice) and items.dtype == out.dtype:
                padded_rows(items, column.counts, room, out[part.slots])
                return
            items = padded_rows(items, column.counts, room)
        out[part.slots] = items.reshape(len(part), *out.shape[1:])

    def _copy_members(self, part: BatchPart, out: NDArray[Any]) -> None:
        """Give each sample's packed items its row of `out`, with zeros after them."""
        feature, room = self._stored(part), math.prod(out.shape[1:]) * out.itemsize
        members, workers = part.run.raw.members(feature.name), part.run.threads.workers
        if not feature.single and feature.length[1] > out.shape[1]:  # which truncates
            most = out.shape[1] * feature.item_bytes
            members = members.sliced(0, np.minimum(members.table["size"], most))
        if len(members) == len(out) or not room:
            members.gather(out, None, feature.is_narrowed, workers)
            return
        slots, present = np.arange(len(out))[part.slots], part.run.raw.has(feature)
        out[slots[~present]] = 0
        members.gather(out, slots[present] * room, feature.is_narrowed, workers, room)


def padded_rows(
    items: NDArray[Any], counts: Ints, room: int, out: NDArray[Any] | None = None
) -> NDArray[Any]:
    """Give each run of items a row, with zeros after it. What does not fit is cut."""
    if out is None:
        out = np.empty((len(counts), room, *items.shape[1:]), items.dtype)
    runs = Strings.runs(items, counts.cumsum() - counts, counts.clip(max=room))
    runs.pad_into(out, np.arange(len(counts) + 1) * out[:1].nbytes)
    return out
