"""Samples that have been read and checked, but not decoded."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tarfold.shards.hashing import Ints
from tarfold.shards.runs import edges_of, spans
from tarfold.shards.tar import BLOCK, NPY_HEADER

#: Arrow keeps a value of up to this many bytes inside its view, not in a buffer.
_IN_VIEW = 12


@dataclass(frozen=True)
class Members:
    """Where the members of some samples lie. Sample i has members first[i] to first[i + 1]."""

    buffers: list[pa.Buffer]
    first: Ints
    buffer: Ints
    offset: Ints
    size: Ints

    def take(self, samples: Ints) -> "Members":
        counts = np.diff(self.first)[samples]
        members = spans(self.first[samples], counts)
        first = edges_of(counts)
        return Members(
            self.buffers, first, self.buffer[members], self.offset[members], self.size[members]
        )

    def data(self, start: int, stop: int, *, header: bool = False) -> list[list[memoryview]]:
        """Each sample's members, with their tar headers if asked."""
        first = self.first[start : stop + 1]
        chosen = slice(first[0], first[-1])
        begins = self.offset[chosen] - header * BLOCK
        ends = self.offset[chosen] + self.size[chosen]
        places = zip(self.buffer[chosen].tolist(), begins.tolist(), ends.tolist(), strict=True)
        views = self._views
        members = [views[buffer][begin:end] for buffer, begin, end in places]
        edges = (first - first[0]).tolist()
        return [members[edges[at] : edges[at + 1]] for at in range(stop - start)]

    def gather(self, start: int, stop: int, dtype: str) -> NDArray[Any]:
        """The values in the samples' .npy members, one after the other, in a new flat array."""
        first, last = int(self.first[start]), int(self.first[stop])
        if first == last or self.size[first:last].min() <= NPY_HEADER + _IN_VIEW:
            parts = (part[NPY_HEADER:] for sample in self.data(start, stop) for part in sample)
            return np.frombuffer(bytearray().join(parts), dtype)
        # The cast copies from any number of buffers in one call, without the GIL.
        joined = self._npy_values.slice(first, last - first).cast(pa.large_binary())
        count = joined.total_values_length // np.dtype(dtype).itemsize
        return np.frombuffer(joined.buffers()[2], dtype, count)

    @cached_property
    def _views(self) -> list[memoryview]:
        return [memoryview(buffer).cast("B").toreadonly() for buffer in self.buffers]

    @cached_property
    def _npy_values(self) -> pa.Array:
        # A view is (length, prefix, buffer, offset). Only comparisons read the prefix.
        views = np.zeros((len(self.size), 4), np.int32)
        views[:, 0] = self.size - NPY_HEADER
        views[:, 2] = self.buffer
        views[:, 3] = self.offset + NPY_HEADER
        buffers = [None, pa.py_buffer(views), *self.buffers]
        return pa.Array.from_buffers(pa.binary_view(), len(views), buffers)


class FlatColumn(NamedTuple):
    """Sample i has items[first[i]:first[i + 1]]."""

    items: NDArray[Any]
    first: Ints
    present: NDArray[np.bool_]


@dataclass(frozen=True)
class RawSamples:
    #: Each sample's row in the whole dataset.
    rows: Ints
    #: Columns of the index, by their names there.
    columns: dict[str, pa.Array]
    #: By feature name; or under ALL_MEMBERS.
    members: dict[str | None, Members]
    _flat: dict[str, FlatColumn] = field(default_factory=dict)

    def flat(self, name: str) -> FlatColumn:
        """A column of numbers, or of lists of them, in NumPy. All batches of a window share it."""
        if name not in self._flat:
            column = self.columns[name]
            present = column.is_valid().to_numpy(zero_copy_only=False)
            if pa.types.is_list(column.type):
                items, lengths = column.flatten(), column.value_lengths().fill_null(0).to_numpy()
            else:
                items, lengths = column.drop_null(), present
            first = edges_of(lengths)
            self._flat[name] = FlatColumn(items.to_numpy(), first, present)
        return self._flat[name]


#: Stands for every member of a sample, whatever its feature.
ALL_MEMBERS = None
