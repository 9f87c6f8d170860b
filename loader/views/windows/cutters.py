"""A cutter for each kind of feature, which makes its windows look like stored values."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tarfold.loader.decode.decoder import has_ragged_rows
from tarfold.loader.decode.sounds import SoundOptions
from tarfold.loader.views.found import FoundRecords
from tarfold.loader.views.selection import Selection
from tarfold.loader.views.sizes import lengths_of
from tarfold.loader.views.windows.offsets import Coverage, Offsets, Windows
from tarfold.shards.arrays import Ints, edges_of, spans, sums_of
from tarfold.shards.arrow import as_lists, firsts, lengths
from tarfold.shards.errors import DataError
from tarfold.shards.format.features import Feature, Span
from tarfold.shards.format.index import feature_column
from tarfold.shards.format.members import npy_numbers, unzipped
from tarfold.shards.reading.members import Members
from tarfold.shards.reading.ragged import Even, RaggedColumn, make_column
from tarfold.shards.reading.raw import SoundOpener
from tarfold.shards.reading.reader import KeptImages
from tarfold.shards.reading.stretches import StretchReader
from tarfold.shards.reading.stretches.stored import Stretches
from tarfold.shards.records.strings import Strings

#: Numbers between a window's offsets are read too, up to so many.
_GAP_VALUES = 1024
#: From so many consecutive offsets on, a window is copied as one piece.
_MANY_OFFSETS = 64
#: A guess at what a text, or a file of unknown size, takes.
_FILE_BYTES = 512


@dataclass
class WindowValues:
    """What the cutters have made of some windows, as `RawSamples` will hold it."""

    numbers: dict[str, RaggedColumn] = field(default_factory=dict)
    others: dict[str, pa.Array] = field(default_factory=dict)
    #: By a feature's name: its members, and how many each window has.
    members: dict[str, tuple[Members, Ints]] = field(default_factory=dict)
    sounds: dict[str, list[SoundOpener]] = field(default_factory=dict)
    zeroed: dict[str, RaggedColumn] = field(default_factory=dict)


#: Adds to a `WindowValues` the values of some of the windows that were fetched.
Adder = Callable[[WindowValues, slice], None]


@dataclass(frozen=True)
class Cutter(ABC):
    """Cuts one feature of a view's records into windows."""

    source: Feature
    offsets: Offsets

    @cached_property
    def feature(self) -> Feature:
        """Describes a window's value."""
        plain = replace(
            self.source,
            stem=f"window of {self.source.stem}",
            optional=False,
            steps=None,
            has_gaps=False,
            length=self._width,
            is_list=self.offsets.has_axis and len(self.offsets) == 1,
        )
        return self._described(plain)

    @property
    def step_bytes(self) -> float:
        """A guess at a step's size. The order depends on it, so it goes by the schema alone."""
        if not self.source.dtype:
            return _FILE_BYTES
        size = self.source.step_values * np.dtype(self.source.dtype).itemsize
        return size / {"jpeg": 8, "png": 2}.get("".join(self.source.formats), 1)

    def lengths(self, selection: Selection) -> Ints:
        """Count the steps of each record."""
        return lengths_of(selection, self.source, SoundOptions())

    def wasted_bytes(self, records: FoundRecords) -> int:
        """Return the bytes that are read to get any one step, or 0 if only that step is read."""
        if self.source.storage == "inline":
            return 0
        return records.reader_of(self.source, self._totals(records)).wasted_bytes(0)

    @abstractmethod
    def fetch(self, records: FoundRecords, windows: Windows, kept: KeptImages | None) -> Adder:
        """Fetch what these windows take."""

    def _described(self, plain: Feature) -> Feature:
        """Adapt the description of a list with an item for each offset."""
        return plain

    def _totals(self, records: FoundRecords) -> Ints:
        return records.lengths

    @property
    def _width(self) -> Span:
        return len(self.offsets), len(self.offsets)

    @property
    def _column(self) -> str:
        return feature_column(self.feature) or ""


class MemberCutter(Cutter):
    """Cuts a list of images or other files."""

    def fetch(self, records: FoundRecords, windows: Windows, kept: KeptImages | None) -> Adder:
        steps, width = windows.nearest(self.offsets.steps), len(self.offsets)
        is_zeroed = ~windows.valid(self.offsets.steps) & self.offsets.zeroes
        # A step that the window takes anyway stands in for those, and gives them their shape.
        steps = np.where(
            is_zeroed, np.take_along_axis(steps, is_zeroed.argmin(1)[:, None], 1), steps
        )
        coverage = Coverage.between(windows, steps, steps)
        reader = records.reader_of(self.source, records.lengths)
        members, firsts = reader.members(coverage.stretches, kept)

        def add(cut: WindowValues, some: slice) -> None:
            picks = coverage.find(windows[some], steps[some], firsts)
            cut.members[self.source.name] = members[picks.ravel()], np.full(len(picks), width)
            cut.zeroed[self.feature.stem] = Even(is_zeroed[some].ravel(), width)

        return add

    def _described(self, plain: Feature) -> Feature:
        if self.offsets.zeroes and has_ragged_rows(plain):  # whose zeroed steps have no rows
            return replace(plain, shape=((0, plain.item_shape[0]), *plain.shape[1:]))
        return plain


class NumberCutter(Cutter):
    """Cuts numbers of which every step has the same shape."""

    def fetch(self, records: FoundRecords, windows: Windows, kept: KeptImages | None) -> Adder:
        unit = self.source.step_values
        coverage = Coverage.of(windows, self.offsets.runs(_GAP_VALUES // unit))
        owners, starts, counts = coverage.stretches
        wanted = Stretches(owners, starts * unit, counts * unit)
        steps = self._read(records, wanted).reshape(-1, unit)

        def add(cut: WindowValues, some: slice) -> None:
            values = cut_numbers(steps, coverage, windows[some], self.offsets)
            cut.numbers[self._column] = Even(values.reshape(-1), len(self.offsets) * unit)

        return add

    def _read(self, records: FoundRecords, wanted: Stretches) -> NDArray[Any]:
        source = self.source
        if source.storage != "inline":
            return records.reader_of(source, self._totals(records)).values(wanted)
        if own := records.selection.reader.columns.get(feature_column(source) or ""):
            slices = np.stack([wanted.starts, wanted.counts], 1)
            return np.asarray(own.take(records.entries[wanted.records], slices).items)
        flat = records.lists(source)
        for _ in source.list_axes:
            flat = flat.flatten()
        starts = edges_of(self._totals(records))[wanted.records] + wanted.starts
        return np.asarray(flat.to_numpy(False)[spans(starts, wanted.counts)])

    def _totals(self, records: FoundRecords) -> Ints:
        return records.lengths * self.source.step_values

    def _described(self, plain: Feature) -> Feature:
        plain = replace(
            plain, storage="inline", stored_dtype=plain.dtype, formats=(), sample_rates=()
        )
        # A lone number reaches a transform as Python's, which would come back as float32.
        is_lone_double = plain.dtype == "float64" and not self.offsets.has_axis
        if not ((shape := self.source.step_shape) or is_lone_double):
            return replace(plain, content="number", shape=())
        shape = (self._width, *shape) if self.offsets.has_axis else shape
        return replace(plain, content="array", shape=shape, length=(1, 1), is_list=False)


class NpyCutter(NumberCutter):
    """Cuts the .npy files of someone's tar, which are read whole."""

    def _read(self, records: FoundRecords, wanted: Stretches) -> NDArray[Any]:
        reader, pieces = records.reader_of(self.source, records.lengths), []
        for record in np.unique(wanted.records).tolist():
            own = wanted.only(wanted.records == record)
            numbers = self._numbers(records, reader, record)
            pieces.append(Strings.runs(numbers, own.starts, own.counts).joined())
        return np.concatenate(pieces).view(np.dtype(self.source.dtype))

    def _numbers(self, records: FoundRecords, reader: StretchReader, record: int) -> NDArray[Any]:
        data = reader.blocks(record).joined().data.tobytes()
        size = records.lengths[record] * self.source.step_values
        with suppress(ValueError):
            array = npy_numbers(unzipped(self.source.source_name, data))
            if array is not None and array.size == size:
                return array.ravel().astype(self.source.dtype)
        where = records.selection.reader.stored.describe(int(records.rows[record]))
        what = f"{self.source.name!r} of {where} is no whole .npy file"
        raise DataError(what, fix="leave that record out with select")


class ListCutter(Cutter):
    """Cuts small texts, and steps that have differing counts of texts or numbers."""

    def fetch(self, records: FoundRecords, windows: Windows, kept: KeptImages | None) -> Adder:
        coverage = Coverage.of(windows, self.offsets.runs(0))
        steps = self._steps(records, coverage.stretches)
        picks = coverage.find(windows, windows.nearest(self.offsets.steps))
        if self.offsets.zeroes:
            picks[~windows.valid(self.offsets.steps)] = len(steps)
            nothing = pa.array([[] if pa.types.is_nested(steps.type) else ""], steps.type)
            steps = pa.concat_arrays([steps, nothing])
        values = steps.take(picks.ravel())
        if self.offsets.has_axis:
            values = as_lists(values, np.full(len(windows), len(self.offsets)))

        def add(cut: WindowValues, some: slice) -> None:
            if self.feature.is_flat:
                counts = lengths(own := values[some])
                column = make_column(own.flatten().to_numpy(False), counts, np.ones(len(own), bool))
                cut.numbers[self._column] = column
            else:
                cut.others[self._column] = values[some]

        return add

    def _steps(self, records: FoundRecords, wanted: Stretches) -> pa.Array:
        """Return the value of each step of the stretches."""
        listed, first = (
            records.lists(self.source).flatten(),
            edges_of(records.lengths)[wanted.records],
        )
        picks = spans(first + wanted.starts, wanted.counts)
        if self.source.storage == "inline":
            return firsts(listed.take(picks)) if self._has_nones else listed.take(picks)
        edges = edges_of(counts := listed.to_numpy())
        starts, stops = edges[first + wanted.starts], edges[first + wanted.starts + wanted.counts]
        values = Stretches(wanted.records, starts - edges[first], stops - starts)
        reader = records.reader_of(self.source, self._totals(records))
        return as_lists(pa.array(reader.values(values)), counts[picks])

    def _totals(self, records: FoundRecords) -> Ints:
        counts = records.lists(self.source).flatten().to_numpy()
        return sums_of(counts, records.lengths)

    @property
    def _has_nones(self) -> bool:
        return self.source.has_gaps and not self.source.dtype

    def _described(self, plain: Feature) -> Feature:
        plain = replace(plain, storage="inline", stored_dtype=plain.dtype)
        if self._has_nones:
            return replace(plain, optional=not self.offsets.has_axis)
        if len(self.source.list_axes) < 2:
            return plain
        least, most = self.source.length
        length = 0 if self.offsets.zeroes else least, most
        steps = self._width if self.offsets.has_axis else None
        return replace(plain, steps=steps, length=length, is_list=length == (1, 1))


def cut_numbers(
    steps: NDArray[Any], coverage: Coverage, windows: Windows, offsets: Offsets
) -> NDArray[Any]:
    """Return as [window, offset, value] the windows' steps, from those that were covered."""
    if not (offsets.is_range and len(offsets) >= _MANY_OFFSETS):
        out = steps[coverage.find(windows, windows.nearest(offsets.steps))]
        if offsets.zeroes:
            out[~windows.valid(offsets.steps)] = 0
        return out
    out = np.empty((len(windows), len(offsets), steps.shape[1]), steps.dtype)
    ends = coverage.find(windows, windows.nearest(np.array(offsets.hull))).tolist()
    starts = (windows.steps + offsets.hull[0]).tolist()
    for row, (first, last), start, length in zip(
        out, ends, starts, windows.lengths.tolist(), strict=True
    ):
        before, stop = min(max(-start, 0), len(row)), max(length - start, 0)
        row[:before], row[stop:] = (0, 0) if offsets.zeroes else (steps[first], steps[last])
        row[before:stop] = steps[first : first + len(row[before:stop])]
    return out
