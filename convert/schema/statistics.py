"""The statistics of each feature. They are collected for each file, and then merged."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from math import gcd, prod
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tarfold.convert.records.marks import Mark
from tarfold.convert.schema.names import is_named_like_a_mask
from tarfold.convert.schema.probe import (
    IMAGE_MEANINGS,
    PROBED_STARTS,
    ItemKind,
    Probe,
    count_values,
    probe,
    probe_npy,
)
from tarfold.shards.arrays import Ints
from tarfold.shards.errors import DataError, feature_flag
from tarfold.shards.format import MAX_AXES
from tarfold.shards.format.features import Span, widen
from tarfold.shards.format.media import lossy_format, member_format
from tarfold.shards.records.columns import Column
from tarfold.shards.records.layouts import WAV
from tarfold.shards.records.raw_arrays import raw_arrays, shape_of
from tarfold.shards.records.record import NUMBER_TYPES, BadValueError, Place
from tarfold.shards.records.specs import Spec
from tarfold.shards.records.strings import Strings, is_utf8

#: The limit for one feature of one record, as arrays. A member's size must fit in 31 bits.
MAX_FEATURE_BYTES = 2_000_000_000

_CONTROL = bytes(set(range(32)) - set(b"\t\n\r"))
#: Longer values are not counted: nobody wants them as a label, and they would fill the memory.
_TALLY_BYTES = 256
#: Images per file and feature whose pixels are looked at, to tell masks from pictures.
DECODED_PER_FILE = 4


def _span(values: Ints | None) -> Span | None:
    return None if values is None or not len(values) else (int(values.min()), int(values.max()))


def _are_utf8(items: Strings) -> bool:
    try:
        items.to_arrow().cast(pa.large_string())
    except pa.ArrowInvalid:
        return False
    return True


@dataclass
class ItemGroup:
    """The count and the range of shapes of items that have one kind and one number of axes."""

    count: int
    first: Place
    shape: tuple[Span, ...]


@dataclass
class FeatureStats:
    """The statistics of one feature over many records. An item is one number, string or array."""

    name: str
    spec: Spec | None
    #: How many different values to count before giving up.
    tally_limit: int
    #: Whether whole numbers and floats may be one feature, as they are in Python and JSON.
    mixes_numbers: bool = False
    #: The largest absolute value of a whole number.
    largest_whole: int = 0
    #: The types that the values have.
    types: frozenset[str] = frozenset()
    marks: Mark = Mark.NONE

    #: The type that holds all values, and the first record that has a type.
    type: str | None = None
    typed_at: Place | None = None
    present: int = 0
    length: Span | None = None
    steps: Span | None = None
    items: int = 0
    #: The most items in one record, over all its steps.
    most_items: int = 0
    #: The bytes of all items, as the records or --feature give them.
    size: int = 0

    #: The least and the greatest number, NaN aside.
    range: tuple[Any, Any] | None = None
    #: How often each short value occurs, and whether some were left uncounted.
    tally: Counter[Any] = field(default_factory=Counter)
    tally_full: bool = False

    item_size: Span | None = None
    item_size_gcd: int = 0
    empty_items: int = 0
    #: Media, tensors and arrays by (kind, number of axes). None collects all other items.
    groups: dict[tuple[ItemKind, int] | None, ItemGroup] = field(default_factory=dict)
    not_utf8_at: Place | None = None
    control_bytes: int = 0
    #: How many items begin like Ogg or MP3 files, and were not read as such.
    lossy_sounds: int = 0
    #: The number of different pixel values in the first few images that may be masks.
    pixel_values: list[int] = field(default_factory=list)

    @property
    def said(self) -> str | None:
        """What --feature or the source's description says that it holds."""
        return self.spec.meaning if self.spec and self.spec.meaning != "any" else None

    @property
    def looks_like_sounds(self) -> bool:
        is_binary = self.spec is None and self.not_utf8_at is not None
        return is_binary and 2 * self.lossy_sounds > self.items

    @property
    def is_list(self) -> bool:
        """Whether its source has lists, and `--feature` makes no array, sound or image of each."""
        is_sound = self.spec is not None and WAV in self.spec.layout
        is_array = self.said == "array" and self.type in NUMBER_TYPES
        is_picture = any(key and key[0][:2] == ("image", "npy") for key in self.groups)
        return Mark.LIST in self.marks and not (is_array or is_sound or is_picture)

    @property
    def holds_arrays(self) -> bool:
        return "array" in (self.type, self.said)

    def add(self, column: Column, place: Callable[[int], Place]) -> Column:
        """Add a column of this feature, and return it as `--feature` shapes it.

        `place` finds a record from its position in the column's run.
        """
        first = int(column.records[0])
        if column.type is not None and column.type not in self.types:
            self._add_types(frozenset([column.type]), place(first))
        try:
            column = self._shaped(column)
            self.present += len(column.records)
            self.items += len(column.items)
            self.most_items = max(self.most_items, int(column.counts.max()))
            self.steps = widen(self.steps, _span(column.steps))
            counts = column.counts if column.lengths is None else column.lengths
            self.length = widen(self.length, _span(counts))
            if self.holds_arrays or column.type in ("bytes", "member"):
                self._add_items(column, place)
            elif column.type:
                self._add_numbers(column.items)
        except BadValueError as error:
            raise error.at(place(error.record)) from None
        return column

    def merge(self, other: "FeatureStats") -> None:
        """Add the statistics of later records."""
        self.mixes_numbers |= other.mixes_numbers
        self.marks |= other.marks
        if other.typed_at:
            self._add_types(other.types, other.typed_at)
        self._hold_whole(other.largest_whole)
        self.present += other.present
        self.items += other.items
        self.size += other.size
        self.empty_items += other.empty_items
        self.control_bytes += other.control_bytes
        self.lossy_sounds += other.lossy_sounds
        self.most_items = max(self.most_items, other.most_items)
        self.length = widen(self.length, other.length)
        self.steps = widen(self.steps, other.steps)
        self.range = widen(self.range, other.range)
        self.item_size = widen(self.item_size, other.item_size)
        self.item_size_gcd = gcd(self.item_size_gcd, other.item_size_gcd)
        self.not_utf8_at = self.not_utf8_at or other.not_utf8_at
        self.pixel_values += other.pixel_values
        self.tally_full |= other.tally_full
        self._count(other.tally.items())
        for key, group in other.groups.items():
            self._join(key, replace(group))

    def _add_types(self, kinds: frozenset[str], place: Place) -> None:
        self.types |= kinds
        if len(self.types) > 1 and not (self.mixes_numbers and self.types <= NUMBER_TYPES.keys()):
            raise DataError(
                f"the feature {self.name!r} is {self.type} in {self.typed_at}, "
                f"but {max(kinds)} in {place}",
                fix=f"convert the files apart, or {feature_flag(self.name, 'skip')}",
            )
        self.type, self.typed_at = min(self.types), self.typed_at or place  # the widest number
        self._hold_whole(0)

    def _hold_whole(self, size: int) -> None:
        """Widen floats so that they hold the whole numbers among them exactly."""
        self.largest_whole = max(self.largest_whole, size)
        if len(self.types) > 1 and self.largest_whole > 2**24:
            self.type = "double"
        if len(self.types) > 1 and self.largest_whole >= 2**53:
            what = f"the feature {self.name!r} has floats, and whole numbers that no float can hold"
            raise DataError(what, fix="give its values one type")

    def _shaped(self, column: Column) -> Column:
        if self.spec and self.spec.meaning == "array":
            return raw_arrays(self.name, self.spec, column)
        if self.spec and column.type not in (None, "bytes", "member") and not self.spec.is_hint:
            raise BadValueError(
                f"{self.name!r} holds {column.type} values, so it cannot be {self.spec}",
                "a type and shape in --feature, such as float32[28,28] or image[28,28]",
                int(column.records[0]),
            )
        return column

    def _add_numbers(self, numbers: np.ndarray[Any, Any]) -> None:
        self.size += numbers.nbytes
        if numbers.dtype.kind == "f":
            numbers = numbers[~np.isnan(numbers)]
        elif self.mixes_numbers:
            self._hold_whole(int(np.abs(numbers, dtype=float).max(initial=0)))
        if len(numbers):
            self.range = widen(self.range, (numbers.min().item(), numbers.max().item()))
        if self.most_items == 1:
            values, counts = np.unique(numbers, return_counts=True)
            self._count(zip(values.tolist(), counts.tolist(), strict=True))

    def _add_items(self, column: Column, place: Callable[[int], Place]) -> None:
        """Add strings or arrays."""
        items, owners = column.items, column.owners
        if not len(items):
            return
        is_listed = isinstance(items, list)
        sizes = np.array([item.nbytes for item in items]) if is_listed else items.sizes
        self.empty_items += int((sizes == 0).sum())
        self.item_size = widen(self.item_size, _span(sizes))
        self.item_size_gcd = gcd(self.item_size_gcd, int(np.gcd.reduce(sizes)))
        if is_listed:
            for item, owner in zip(items, owners.tolist(), strict=True):
                if item.ndim > MAX_AXES:
                    raise BadValueError(f"{self.name!r} has over {MAX_AXES} axes", "", owner)
                kind = ItemKind("array", "raw", item.dtype.name)
                self._add_shaped(kind, item.shape, place(owner))
        elif self.spec and self.holds_arrays:
            least, most = (shape_of(self.spec, int(size)) for size in (sizes.min(), sizes.max()))
            group = ItemGroup(len(items), place(owners[0]), tuple(zip(least, most, strict=True)))
            self._join((ItemKind("array", "raw", self.spec.dtype), len(least)), group)
        else:
            sizes = self._add_strings(items, owners, place)
        self.size += int(sizes.sum())
        if (by_record := np.bincount(owners, sizes)).max() > MAX_FEATURE_BYTES:
            what = f"{self.name!r} is past the limit of {MAX_FEATURE_BYTES:,} bytes"
            raise BadValueError(what, feature_flag(self.name, "skip"), int(by_record.argmax()))

    def _add_strings(self, items: Strings, owners: Ints, place: Callable[[int], Place]) -> Ints:
        """Add strings, and return their sizes. A tensor's size is that of its array."""
        self._note_text(items, owners, place)
        sizes, is_plain = items.sizes.copy(), np.ones(len(items), bool)
        is_npy = self.type == "member" and member_format(self.name) == "npy"
        doubtful = np.flatnonzero(is_npy | np.isin(items.first_bytes(), PROBED_STARTS))
        if self.said in ("bytes", "text"):
            doubtful = doubtful[:0]
        look = (
            probe_npy
            if is_npy and self.said not in IMAGE_MEANINGS
            else partial(probe, said=self.said)
        )
        alike = defaultdict[Probe, list[int]](list)
        for at, view in zip(doubtful.tolist(), items[doubtful].views(), strict=True):
            try:
                found = look(self.name, data := bytes(view))
            except BadValueError as error:
                error.record = int(owners[at])
                raise
            self.lossy_sounds += not found and bool(lossy_format(data))
            if found:
                kind, shape = found
                alike[found].append(at)
                self._look_at_pixels(data, kind, shape)
                if kind.content == "tensor":
                    sizes[at] = max(prod(shape) * np.dtype(kind.dtype).itemsize, len(data))
        for (kind, shape), own in alike.items():
            is_plain[own] = False
            self._add_shaped(kind, shape, place(owners[own[0]]), len(own))
        if is_plain.any():
            self._join(None, ItemGroup(int(is_plain.sum()), place(owners[is_plain.argmax()]), ()))
            short = items[is_plain & (sizes <= _TALLY_BYTES)]
            self.tally_full |= len(short) < int(is_plain.sum())
            self._count_all(short.to_arrow())
        return sizes

    def _add_shaped(
        self, kind: ItemKind, shape: tuple[int, ...], place: Place, count: int = 1
    ) -> None:
        self._join((kind, len(shape)), ItemGroup(count, place, tuple((n, n) for n in shape)))

    def _look_at_pixels(self, data: bytes, kind: ItemKind, shape: tuple[int, ...]) -> None:
        if kind.content == "image" and kind.format not in ("jpeg", "npy"):
            may_be_mask = kind.palette or shape[2] == 1 or is_named_like_a_mask(self.name)
            if may_be_mask and len(self.pixel_values) < DECODED_PER_FILE:
                self.pixel_values.append(count_values(data, kind.format) or 0)

    def _note_text(self, items: Strings, owners: Ints, place: Callable[[int], Place]) -> None:
        if self.not_utf8_at is not None:
            return
        end = len(items)
        if not (is_utf8(items[:1].views()[0]) and _are_utf8(items)):
            end = next(at for at, view in enumerate(items.views()) if not is_utf8(view))
            self.not_utf8_at = place(owners[end])
        text = items[:end].joined().tobytes()
        self.control_bytes += len(text) - len(text.translate(None, _CONTROL))

    def _join(self, key: tuple[ItemKind, int] | None, group: ItemGroup) -> None:
        if known := self.groups.get(key):
            known.count += group.count
            known.shape = tuple(map(widen, known.shape, group.shape))
        else:
            self.groups[key] = group

    def _count_all(self, values: pa.Array) -> None:
        known = pa.array(list(self.tally), values.type)
        if self.tally_full and len(known) >= self.tally_limit:  # as with ids, which all differ
            values = values.filter(pc.is_in(values, known))
        distinct, counts = pc.value_counts(values).flatten()
        is_known = np.asarray(pc.is_in(distinct, known))
        # One more than there is room for shows that the tally is full.
        counted = is_known | (np.cumsum(~is_known) <= self.tally_limit + 1)
        distinct, counts = distinct.filter(counted), counts.filter(counted)
        self._count(zip(distinct.to_pylist(), counts.to_pylist(), strict=True))

    def _count(self, pairs: Iterable[tuple[Any, int]]) -> None:
        for value, count in pairs:
            if value in self.tally or len(self.tally) < self.tally_limit:
                self.tally[value] += count
            else:
                self.tally_full = True
