"""What the scan learns about each feature. Files are summed up apart, and the sums merged."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import gcd, prod
from typing import Any

import numpy as np

from tarfold.convert.records.record import NUMBER_TYPES, BadValueError, Place, Value, is_present
from tarfold.convert.schema.interpret import as_arrays
from tarfold.convert.schema.names import is_named_like_a_mask
from tarfold.convert.schema.probe import Kind, Probe, count_values, probe, probe_npy
from tarfold.convert.schema.specs import Spec
from tarfold.shards.errors import DataError, feature_flag
from tarfold.shards.format import MAX_AXES
from tarfold.shards.format.features import Span, widen
from tarfold.shards.format.media import member_format

#: Of one feature in one record, as arrays. A member's size must fit in 31 bits.
MAX_FEATURE_BYTES = 2_000_000_000

_CONTROL = bytes(set(range(32)) - set(b"\t\n\r"))
#: Longer values are not counted: nobody wants them as a label, and they would fill the memory.
_TALLY_BYTES = 256
#: Images per file and feature whose pixels are looked at, to tell masks from pictures.
DECODED_PER_FILE = 4


def _span(values: Sequence[int]) -> Span | None:
    return (min(values), max(values)) if values else None


@dataclass
class ItemGroup:
    """Items of one kind and number of axes."""

    count: int
    first: Place
    shape: tuple[Span, ...]

    def merge(self, other: "ItemGroup") -> None:
        self.count += other.count
        self.shape = tuple(map(widen, self.shape, other.shape))


@dataclass
class FeatureStats:
    """Sums up one feature over many records."""

    name: str
    spec: Spec | None
    #: How many different values to count before giving up.
    tally_limit: int
    #: Whether whole numbers and floats may be one feature, as they are in Python and JSON.
    mixes_numbers: bool = False
    #: The largest size of a whole number.
    largest_whole: int = 0
    #: The types that the values have.
    types: frozenset[str] = frozenset()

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
    tally: Counter[Any] = field(default_factory=Counter)
    tally_full: bool = False

    item_size: Span | None = None
    item_size_gcd: int = 0
    empty_items: int = 0
    #: Media, tensors and arrays by (kind, number of axes). None collects all other items.
    groups: dict[tuple[Kind, int] | None, ItemGroup] = field(default_factory=dict)
    not_utf8_at: Place | None = None
    control_bytes: int = 0
    #: The number of different pixel values in the first few images that may be masks.
    pixel_values: list[int] = field(default_factory=list)

    @property
    def holds_arrays(self) -> bool:
        return self.type == "array" or (self.spec is not None and self.spec.meaning == "array")

    def add(self, values: Sequence[Value], places: Sequence[Place]) -> None:
        """Take in this feature's values from a run of records."""
        present, at = [], []
        for value, place in zip(values, places, strict=True):
            if value.type is not None and value.type not in self.types:
                self._add_types(frozenset([value.type]), place)
            if is_present(value):
                present.append(self._shaped(value, place) if self.spec else value)
                at.append(place)
        if not present:
            return
        counts = [len(value.items) for value in present]
        self.present += len(present)
        self.items += sum(counts)
        self.most_items = max(self.most_items, *counts)
        if present[0].steps is not None:
            steps = [value.steps or [] for value in present]
            self.steps = widen(self.steps, _span([len(lengths) for lengths in steps]))
            counts = [length for lengths in steps for length in lengths]
        self.length = widen(self.length, _span(counts))
        if self.type not in NUMBER_TYPES or self.holds_arrays:
            for value, place in zip(present, at, strict=True):
                most = self.size + MAX_FEATURE_BYTES
                for item in value.items:
                    self._add_item(item, place)
                    if self.size > most:
                        limit = f"{self.name!r} is past the limit of {MAX_FEATURE_BYTES:,} bytes"
                        raise BadValueError(limit, feature_flag(self.name, "skip")).at(place)
        elif typed := [value.items for value in present if value.type]:
            self._add_numbers(np.concatenate(typed))
            if self.mixes_numbers and (wholes := [one for one in typed if one.dtype.kind == "i"]):
                sizes = np.abs(np.concatenate(wholes), dtype=float)
                self._hold_whole(int(sizes.max(initial=0)))

    def merge(self, other: "FeatureStats") -> None:
        """Take in a later file's sums."""
        self.mixes_numbers |= other.mixes_numbers
        if other.typed_at:
            self._add_types(other.types, other.typed_at)
        self._hold_whole(other.largest_whole)
        self.present += other.present
        self.items += other.items
        self.size += other.size
        self.empty_items += other.empty_items
        self.control_bytes += other.control_bytes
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
            self._join(key, ItemGroup(group.count, group.first, group.shape))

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
            raise DataError(
                f"the feature {self.name!r} has floats, and whole numbers that no float can hold",
                fix="give its values one type",
            )

    def _shaped(self, value: Value, place: Place) -> Value:
        assert self.spec is not None
        try:
            if self.spec.meaning == "array":
                return as_arrays(self.name, self.spec, value)
            if value.type not in (None, "bytes", "member") and not self.spec.is_hint:
                raise BadValueError(
                    f"{self.name!r} holds {value.type} values, so it cannot be {self.spec}",
                    "a type and shape in --feature, such as float32[28,28]",
                )
        except BadValueError as error:
            raise error.at(place) from None
        return value

    def _add_numbers(self, numbers: np.ndarray[Any, Any]) -> None:
        self.size += numbers.nbytes
        if numbers.dtype.kind == "f":
            numbers = numbers[~np.isnan(numbers)]
        if len(numbers):
            self.range = widen(self.range, (numbers.min().item(), numbers.max().item()))
        if self.most_items == 1:
            values, counts = np.unique(numbers, return_counts=True)
            self._count(zip(values.tolist(), counts.tolist(), strict=True))

    def _add_item(self, item: Any, place: Place) -> None:
        meaning = self.spec.meaning if self.spec else None
        found: Probe | None
        if self.holds_arrays:
            size = item.nbytes
            if item.ndim > MAX_AXES:
                raise BadValueError(f"{self.name!r} has over {MAX_AXES} axes").at(place)
            found = Kind("array", "raw", item.dtype.name), item.shape
        else:
            size = len(item)
            try:
                if meaning in ("bytes", "text"):
                    found = None
                elif self.type == "member" and member_format(self.name) == "npy":
                    found = probe_npy(self.name, item)
                else:
                    found = probe(self.name, item)
            except BadValueError as error:
                raise error.at(place) from None
            self._note_text(item, place)
        self.size += size
        self.empty_items += not size
        if self.item_size is None or not self.item_size[0] <= size <= self.item_size[1]:
            self.item_size = widen(self.item_size, (size, size))
        self.item_size_gcd = gcd(self.item_size_gcd, size)
        if found is None:
            if size <= _TALLY_BYTES:
                self._count(((item, 1),))
            else:
                self.tally_full = True
            if other := self.groups.get(None):
                other.count += 1
            else:
                self.groups[None] = ItemGroup(1, place, ())
            return
        kind, shape = found
        if kind.content == "tensor":  # whose values may be listed in short
            self.size += max(prod(shape) * np.dtype(kind.dtype).itemsize - size, 0)
        self._join((kind, len(shape)), ItemGroup(1, place, tuple((n, n) for n in shape)))
        one_channel = kind.content == "image" and (kind.palette or shape[2] == 1)
        may_be_mask = one_channel or (kind.content == "image" and is_named_like_a_mask(self.name))
        if may_be_mask and kind.format != "jpeg" and len(self.pixel_values) < DECODED_PER_FILE:
            self.pixel_values.append(count_values(item, kind.format) or 0)

    def _note_text(self, item: bytes, place: Place) -> None:
        if self.not_utf8_at is None:
            try:
                item.decode()
                self.control_bytes += len(item) - len(item.translate(None, _CONTROL))
            except UnicodeDecodeError:
                self.not_utf8_at = place

    def _join(self, key: tuple[Kind, int] | None, group: ItemGroup) -> None:
        if known := self.groups.get(key):
            known.merge(group)
        else:
            self.groups[key] = group

    def _count(self, pairs: Iterable[tuple[Any, int]]) -> None:
        for value, count in pairs:
            if value in self.tally or len(self.tally) < self.tally_limit:
                self.tally[value] += count
            else:
                self.tally_full = True
