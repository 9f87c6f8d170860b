"""A view with a sample for each step of each record: a window on the steps around that one.

`WindowReader` presents windows as stored samples. So this view's selection is one of windows, and
`select`, own columns, other names and the makers of stored features all work on it unchanged.
"""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from tarfold.loader.batch.makers.maker import Maker
from tarfold.loader.batch.options import BatchInputs, BatchOptions
from tarfold.loader.decode.decoder import Decoder
from tarfold.loader.fetch.own import LABEL_COLUMN, ViewReader
from tarfold.loader.fetch.pieces import Pieces
from tarfold.loader.fetch.table import is_large
from tarfold.loader.order.rows import RowRuns
from tarfold.loader.order.runs import RunTape
from tarfold.loader.order.tape import Tape
from tarfold.loader.views.samples import SampleView, as_classes
from tarfold.loader.views.selection import Selection
from tarfold.loader.views.small import small_members
from tarfold.loader.views.view import SingleView
from tarfold.loader.views.windows.choosing import common_lengths, cutters_for, length_warnings
from tarfold.loader.views.windows.costs import cost_warnings
from tarfold.loader.views.windows.makers import window_makers
from tarfold.loader.views.windows.offsets import FARTHEST, Edge, Numbering
from tarfold.loader.views.windows.reader import WindowReader
from tarfold.loader.views.windows.table import window_table
from tarfold.shards.arguments import by_name, one_of, whole_number, wrong
from tarfold.shards.arrays import Ints
from tarfold.shards.errors import UsageError
from tarfold.shards.format.features import INLINE_NUMBERS, LABEL, RECORD, STEP, Feature
from tarfold.shards.format.manifest import digest

#: Begins the `origin` of a view of windows.
WINDOWS_OF = "windows of "


@dataclass(frozen=True)
class WindowView(SingleView):
    """The windows of some records, in the order of the records and of their steps."""

    noun = "windows"

    @classmethod
    def of(cls, records: Selection, offsets: Any, edge: Edge, stride: int) -> "WindowView":
        """Check the arguments of `Dataset.windows`."""
        if not (isinstance(offsets, Mapping) and offsets):
            raise wrong("offsets", "a dict such as {'image': 0, 'action': range(8)}", offsets)
        edge = one_of("edge", edge, "repeat", "zero", "drop")
        stride = whole_number("stride", stride, 1, FARTHEST)
        cutters = cutters_for(records, by_name("offsets", offsets, "{'image': 0}"), edge)
        lengths = common_lengths(records, cutters)
        numbering = Numbering.of(lengths, [one.offsets for one in cutters.values()], edge, stride)
        if len(records) and not numbering.edges[-1]:
            raise UsageError(
                f"none of the {len(records):,} records has a window",
                found=f"at most {lengths.max():,} steps in a record",
                fix="nearer offsets, or edge='repeat' or 'zero'" if lengths.any() else "",
            )
        facts = records, cutters, lengths
        for warning in (*length_warnings(*facts), *cost_warnings(*facts)):
            warnings.warn(warning, stacklevel=3)
        along = [one for one in _small_features(records) if one.name not in cutters]
        reader = ViewReader.of(WindowReader(records, numbering, cutters, along))
        return cls(_WindowSelection(reader, RowRuns.whole(numbering.edges), records.decodes))

    @property
    def reader(self) -> WindowReader:
        assert isinstance(self.selection.reader.stored, WindowReader)
        return self.selection.reader.stored

    @property
    def features(self) -> Sequence[Feature]:
        return self.offered(None)[0]

    def offered(self, names: Sequence[str] | None) -> list[Sequence[Feature]]:
        """Offer a record's larger features only by name."""
        originals, asked = self.selection.reader.originals, set(names or ())

        def is_offered(one: Feature) -> bool:
            is_extra = (
                one.name in originals and originals[one.name].name not in self.reader.by_default
            )
            return not is_extra or not asked.isdisjoint((one.name, one.key))

        return [list(filter(is_offered, self.selection.features))]

    def inputs(self, options: BatchOptions) -> BatchInputs:
        known = {one.name for one in (*self.selection.features, *self.reader.manifest.features)}
        for feature in self.records.features:
            if (
                feature.name in (options.names or ())
                and feature.name not in known
                and feature.has_length
            ):
                what = f"the windows have no feature named {feature.name!r}"
                raise UsageError(
                    what, fix=f"give its offsets to windows(), as in {{{feature.name!r}: 0}}"
                )
        return super().inputs(options)

    @property
    def own_keys(self) -> tuple[str, ...]:
        return RECORD, STEP

    @property
    def origin(self) -> str:
        return WINDOWS_OF + self.reader.fingerprint

    def __len__(self) -> int:
        return len(self.selection)

    @property
    def digest(self) -> str:
        numbering, tape = self.reader.numbering, self._run_tape(0)
        steps = xxhash.xxh3_64_hexdigest(numbering.edges.astype("<i8").tobytes())
        rows = self.records.rows.digest, self.selection.rows.digest
        return digest([*rows, steps, numbering.first, numbering.stride, tape.chunk_steps, tape.run])

    @property
    def records(self) -> Selection:
        return self.reader.records

    @property
    def has_own_label(self) -> bool:
        return super().has_own_label or SampleView(self.records).has_own_label

    def drawn_on(self) -> Selection:
        return self.records.select(np.unique(self.selection.rows.shards))

    def keeping(self, records: Selection) -> "WindowView":
        ours, theirs = (one.rows.as_array() for one in (self.records, records))
        return WindowView(self.selection.in_shards(np.flatnonzero(np.isin(ours, theirs)).tolist()))

    def edited(self, edit: Callable[[Selection], Selection]) -> "WindowView":
        return WindowView(edit(self.selection))

    def select(self, which: Any) -> "WindowView":
        return WindowView(self.selection.select(which))

    def table(self, columns: Sequence[str] | None) -> pa.Table:
        return window_table(self.selection, self.reader, columns)

    def pieces(self, positions: Ints) -> list[Pieces]:
        return [Pieces.whole(positions, self.selection.rows, positions)]

    def makers(self, inputs: BatchInputs) -> list[Maker]:
        return window_makers(inputs)

    def labels(self) -> pa.ChunkedArray:
        if LABEL_COLUMN in self.selection.reader.columns:
            return as_classes(self.table([LABEL])[LABEL], self.selection.manifest)
        rows = self.selection.rows
        return SampleView(self.records).labels().take(rows.shards.repeat(rows.counts))

    def refusal(self) -> UsageError:
        what = "windows cannot be packed, cut again or streamed as a webdataset"
        return UsageError(what, fix="a Loader, or the view before windows()")

    def pitfalls(self, decoder: Decoder) -> Iterator[str]:
        return iter(())  # a record that lacks the features has no window

    def tape(self, seed: int, order: int | None = None) -> Tape:
        if order == Tape.number:
            return super().tape(seed, order)
        return self._run_tape(whole_number("seed", seed, 0))

    def _run_tape(self, seed: int) -> RunTape:
        cutters, stride = self.reader.cutters.values(), self.reader.numbering.stride
        added = int(sum(one.step_bytes * min(len(one.offsets), stride) for one in cutters))
        records = int(np.count_nonzero(np.diff(self.reader.edges)))
        return RunTape(
            len(self), max(added, 1), seed, int(self.reader.edges[-1]) // max(records, 1)
        )


def _small_features(records: Selection) -> list[Feature]:
    """List the features that the records' table has by default, but for long lists of texts."""

    def is_small(one: Feature) -> bool:
        is_long = any(most > INLINE_NUMBERS for _, most in one.list_axes) and not one.dtype
        return not (is_long or (one.name not in records.reader.originals and is_large(one)))

    inline = (one for one in records.features if one.storage == "inline")
    return [*filter(is_small, inline), *small_members(records)]


class _WindowSelection(Selection):
    """Some windows. Here a row is a window, and a shard is a record."""

    @property
    def mean_bytes(self) -> Fraction:
        assert isinstance(self.reader.stored, WindowReader)
        cutters = self.reader.stored.cutters.values()
        return Fraction(int(sum(one.step_bytes * len(one.offsets) for one in cutters)))
