"""A view whose samples are rows of one length, each packed from several stored sequences."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tarfold.loader.batch.makers.labels import IndexMaker
from tarfold.loader.batch.makers.maker import Maker
from tarfold.loader.batch.makers.stored import NewKeys
from tarfold.loader.batch.options import BatchInputs
from tarfold.loader.batch.padding import listed_lengths
from tarfold.loader.batch.specs import ColumnSpec, require_fill
from tarfold.loader.batch.task import BatchPart, BatchSamples
from tarfold.loader.decode.decoder import Decoder, SampleRun, flat_numbers
from tarfold.loader.decode.sounds import SoundOptions
from tarfold.loader.fetch.pieces import Pieces
from tarfold.loader.order.packing import Packing
from tarfold.loader.order.rows import chosen_positions
from tarfold.loader.views.samples import SampleView
from tarfold.loader.views.selection import Selection
from tarfold.loader.views.view import SingleView
from tarfold.shards.arguments import by_name, texts, whole_number, wrong
from tarfold.shards.arrays import Ints, edges_of, spans, sums_between
from tarfold.shards.errors import DecodeError, UsageError, some
from tarfold.shards.format.features import Feature
from tarfold.shards.records.strings import Strings

_LONGEST_ROW = 2**24
_BESIDE = "segment", "position", "length"
#: A row takes several passes, which are far quicker while a task fits the processor's cache.
_TASK_VALUES = 2**17


@dataclass(frozen=True)
class PackedView(SingleView):
    """Rows that are filled with some features' sequences. They have no other feature or label."""

    #: Each sample has all of them at one length. The first names the keys beside them.
    packed: tuple[Feature, ...]
    #: What each has on the padding.
    fills: tuple[float, ...]
    packing: Packing

    noun = "packed rows"
    indexes_samples = False

    @classmethod
    def of(
        cls, selection: Selection, names: str | Sequence[str], length: int, fill: Any
    ) -> "PackedView":
        """Pack the sequences of these features into rows of this length."""
        length = whole_number("length", length, 1, _LONGEST_ROW)
        features = _features(selection, texts("name", names))
        fills = _fills(features, by_name("fill", fill, "{'labels': -100}"))
        samples = SampleView(selection).for_shuffling()  # which spreads train-only data over rows
        lengths, positions = (
            samples.lengths(features[0].key, SoundOptions()),
            np.arange(len(samples)),
        )
        rows = samples.rows(positions)
        for other in features[1:]:
            own = samples.lengths(other.key, SoundOptions())
            if len(unequal := np.flatnonzero(own != lengths)):
                at = unequal[0]
                raise UsageError(
                    f"{features[0].name!r} and {other.name!r} differ in length in "
                    f"{len(unequal):,} samples, so they cannot be packed alike",
                    found=f"{lengths[at]} and {own[at]} in sample {rows[at]}",
                    fix="give each a value for every place, or leave those samples out with select",
                )
        # Rows hold numbers, also where other views give a tar's files as their bytes.
        selection = replace(selection, decodes=True)
        entries = samples.entries(positions) if selection.reader.columns else None
        if features[0].content == "encoded":
            own = rows if entries is None else entries
            _warn_of_broken(selection, features[0], rows[lengths == 0], own[lengths == 0])
        return cls(selection, features, fills, Packing.of(length, rows, lengths, entries))

    def __len__(self) -> int:
        return len(self.packing)

    @property
    def digest(self) -> str:
        return self.packing.digest

    @property
    def kind(self) -> str:
        fills = f", filled with {self.fills}" * any(self.fills)
        return f"rows of {self.packing.room} {self._names}{fills}"

    @property
    def features(self) -> Sequence[Feature]:
        return self.packed

    @property
    def classes(self) -> Sequence[int | str]:
        return ()

    @property
    def mean_bytes(self) -> Fraction:
        pieces, rows = len(self.packing.lengths), len(self.packing.first) - 1
        return self.selection.mean_bytes * pieces / max(rows, 1)

    def pieces(self, positions: Ints) -> list[Pieces]:
        packing = self.packing
        numbers, first = packing.pieces(positions)
        slices = np.stack([packing.starts[numbers], packing.lengths[numbers]], axis=1)
        index, rows = packing.chosen[positions], packing.samples[numbers]
        return [Pieces(positions, index, rows, packing.entries[numbers], first, slices)]

    def makers(self, inputs: BatchInputs) -> list[Maker]:
        room, pad, first = self.packing.room, inputs.options.pad, self.packed[0].key
        keys = [feature.key for feature in inputs.features]
        has_other_length = any(listed_lengths(pad[key]) != (room,) for key in keys if key in pad)
        has_other_key = pad.keys() - keys and not inputs.options.by_sample
        if not keys or has_other_key or has_other_length:
            raise UsageError(
                f"packed rows have only {self._names}, at the length {room}",
                fix=f"no `features`, and at most pad={{{first!r}: Pad({room}, value=...)}}; a "
                "transform may add keys, with a pad of their own",
            )
        given = dict(zip((one.name for one in self.packed), self.fills, strict=True))
        fills = {}
        for feature in inputs.features:
            fill = (feature.key in pad and pad[feature.key].value) or given[feature.name]
            require_fill(feature.key, fill, feature.dtype)
            fills[feature.key] = fill, feature.dtype or ""
        first = keys[0] if inputs.features[0].name == self.packed[0].name else first
        makers = [_RowMaker(first, room, fills), IndexMaker()]
        if inputs.options.by_sample:
            specs = map(_RowSpec, (*keys, f"{first}.segment", f"{first}.position"))
            makers.append(NewKeys(pad, inputs, list(specs)))
        return makers

    @property
    def _names(self) -> str:
        return ", ".join(repr(feature.key) for feature in self.packed)

    def lengths(self, key: str, sounds: SoundOptions) -> Ints:
        raise UsageError("bucket cannot go with packed rows, which all have one length")

    def labels(self) -> pa.ChunkedArray:
        raise UsageError("balance needs a label, and packed rows have none")

    def select(self, which: Any) -> "PackedView":
        return replace(self, packing=self.packing.select(chosen_positions(which, len(self))))

    def refusal(self) -> UsageError:
        return UsageError(
            "a packed view has rows, and no folds, table or samples of its own",
            fix="do this to the view before packed()",
        )

    def pitfalls(self, decoder: Decoder) -> Iterator[str]:
        return iter(())  # a sample that lacks the feature is in no row

    def sample(self, position: int) -> dict[str, Any]:
        row = super().sample(position)
        return {key: value if np.ndim(value) else int(value) for key, value in row.items()}


def _features(selection: Selection, names: Sequence[str]) -> tuple[Feature, ...]:
    lists = {one.name: one for one in selection.features if one.sequence_span}
    for name in names:
        if name not in lists:
            found = some(list(lists), 12) or "none"
            raise UsageError(f"{name!r} is no list of numbers, or array of one axis", found=found)
    if not 0 < len(names) == len(set(names)):
        raise wrong("name", "a feature's name, or a list of different ones", names)
    if taken := {f"{names[0]}.{end}" for end in _BESIDE}.intersection(names):
        raise UsageError(f"packed rows have a key {min(taken)!r} of their own", fix="ds.rename")
    return tuple(lists[name] for name in names)


def _fills(features: Sequence[Feature], given: Mapping[str, Any]) -> tuple[float, ...]:
    names = [feature.name for feature in features]
    for name, value in given.items():
        if name not in names:
            raise UsageError(f"fill names {name!r}, which is not packed", found=some(names))
        if not isinstance(value, Real):
            raise wrong(f"the fill of {name!r}", "a number", value)
        require_fill(name, float(value), features[names.index(name)].dtype)
    return tuple(given.get(name, 0) for name in names)


def _warn_of_broken(selection: Selection, feature: Feature, rows: Ints, entries: Ints) -> None:
    """Warn of files that cannot be decoded, among these rows that seem to have no values."""
    decoder = selection.decoder_of(feature)
    failures: dict[int, DecodeError] = {}
    if len(rows):
        decoder.values(
            feature,
            SampleRun(decoder.reader.fetch(rows, entries, [feature]).samples(), None, failures),
        )
    if failures:
        what = f"{len(failures):,} samples are in no packed row: {failures[min(failures)].what}"
        warnings.warn(what, stacklevel=4)


class _RowSpec(ColumnSpec):
    """Rows are stacked as a transform leaves them, since `pad` only says what fills them."""

    def option_for(self, shapes: list[tuple[int, ...]]) -> str:
        return "another key for it, with pad= or collate='list'"


class _RowMaker(Maker):
    """Makes the rows, `NAME.segment` and `NAME.position` for each value, and `NAME.length`."""

    makes_all_at_once = True

    def __init__(self, first: str, room: int, fills: Mapping[str, tuple[float, str]]) -> None:
        """`first` is the NAME. `fills` has each key's padding and type."""
        self._first, self._room, self._fills = first, room, fills
        self.most_samples = _TASK_VALUES // room

    def values(self, part: BatchPart) -> dict[str, list[Any]]:
        return {key: list(rows) for key, rows in self._rows(part).items()}

    def fill(self, samples: BatchSamples) -> dict[str, Any]:
        return samples.columns(self._rows)

    def _rows(self, part: BatchPart) -> dict[str, NDArray[Any]]:
        """Lay the pieces out. Each row's last piece is widened to take the padding after it.

        a a a b b . .      lengths 3, 2   widths 3, 4   filled 5
        c c c c c c d      lengths 6, 1   widths 6, 1   filled 7
        """
        first, slices, room, count = part.pieces.first, part.pieces.slices, self._room, len(part)
        assert first is not None and slices is not None
        starts, lengths = slices.T
        per_row, filled = np.diff(first), sums_between(lengths, first)
        widths = lengths.copy()
        widths[first[1:] - 1] += room - filled
        segments = (spans(np.zeros_like(per_row), per_row) + 1).repeat(widths).reshape(count, room)
        positions = spans(np.zeros_like(widths), widths).reshape(count, room)
        padding, edges = spans(np.arange(count) * room + filled, room - filled), edges_of(widths)
        segments.flat[padding] = positions.flat[padding] = 0
        rows = {}
        for key, (fill, dtype) in self._fills.items():
            rows[key] = self._copied(key, part, starts, lengths, edges).astype(dtype, copy=False)
            rows[key].flat[padding] = fill
        beside = zip(_BESIDE, (segments, positions, filled), strict=True)
        return rows | {f"{self._first}.{name}": one for name, one in beside}

    def _copied(
        self, key: str, part: BatchPart, starts: Ints, lengths: Ints, edges: Ints
    ) -> NDArray[Any]:
        """Return new rows, in which piece i begins at value number edges[i]."""
        feature, run = part.decoder.features[key], part.run
        out = np.empty((len(part), self._room), feature.dtype)
        if feature.storage == "inline":
            items, counts = flat_numbers(feature, run)
            skipped = starts * (counts > lengths)  # an own column has been narrowed to the pieces
            items, begins = items.astype(out.dtype, copy=False), edges_of(counts)[:-1] + skipped
            Strings.runs(items, begins, lengths).pad_into(out, edges * out.itemsize)
        elif feature.content == "encoded":  # someone's .npy files, each with a header of its own
            arrays = part.decoder.values(feature, run)
            for array, start, length, at in zip(arrays, starts, lengths, edges, strict=False):
                out.reshape(-1)[at : at + length] = array[start : start + length]
        else:  # the reader has narrowed the members to the pieces
            members = run.raw.members(feature.name)
            members.gather(out, edges * out.itemsize, feature.is_narrowed, run.threads.workers)
        return out
