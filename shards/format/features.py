"""What a feature holds, and where a shard keeps it.

Every feature of a record is a flat run of *items*: numbers, arrays, strings or media files. A
feature list of a `SequenceExample` also says how many items each of its steps has.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any, Literal

import numpy as np

RESERVED = ("__index__", "__label__", "__mask__", "__fold__", "__source__", "__steps__")
INDEX, LABEL, MASK, FOLD, SOURCE, STEPS = RESERVED
#: In the batches of a mix: the number of each sample's view.
DATASET = "__dataset__"
#: In those of windows: the record's row in its dataset, and the window's step in that record.
RECORD, STEP = "__record__", "__step__"
#: A small feature has at most so many numbers, or on average so many bytes. It shares the JSON
#: member, since one of its own would cost a 512-byte header and as much padding.
INLINE_NUMBERS, INLINE_MEAN_BYTES = 16, 256

Content = Literal["number", "array", "text", "bytes", "image", "audio", "encoded", "nothing"]
Storage = Literal["inline", "packed", "members"]
Span = tuple[int, int]


@dataclass(frozen=True, repr=False)
class Feature:
    """One feature of a dataset. A span is the (least, most) over all records that have it."""

    name: str
    #: Its name in batches and tables, which differs from `name` only where that is reserved.
    key: str
    #: Its name in the records, which differs only for a feature list named like a context feature.
    source_name: str
    #: The type of its values in the source: see `shards.records.record.Value`.
    source_type: str | None
    content: Content
    #: The NumPy type of decoded values; None for text and bytes.
    dtype: str | None
    #: How many samples have it, and whether some do not.
    present: int
    optional: bool
    #: Items per sample, or per step of a feature list.
    length: Span
    #: Steps per sample; None unless it is a feature list.
    steps: Span | None
    #: One item's axes. An image has height, width and channels; a sound, frames and channels.
    shape: tuple[Span, ...]
    #: The encodings that occur: "jpeg", "wav", "tensor", "raw" and so on.
    formats: tuple[str, ...]
    #: Whether an image's pixels are class numbers, which are never blended or looked up.
    mask: bool
    sample_rates: tuple[int, ...]
    #: "inline": in the JSON member and the index. "packed": all items in one .npy member.
    #: "members": one member per item.
    storage: Storage
    #: Stands for the feature in member names and index columns.
    stem: str
    #: The type inside .npy members, which may be narrower than `dtype`.
    stored_dtype: str | None
    #: What its whole numbers stand for, from 0 on, if its source says.
    names: tuple[str, ...] = ()
    #: Whether it is a list, though every sample (or step) has one item.
    is_list: bool = False
    #: Whether its steps are the places of a list with nulls, so that each has one item or none.
    has_gaps: bool = False

    def __repr__(self) -> str:
        return f"<{self.describe()}>"

    @property
    def source(self) -> tuple[str, bool]:
        """Its name in the records, and whether it is a feature list there."""
        return self.source_name, self.steps is not None

    @property
    def single(self) -> bool:
        """Whether a sample (or step) is one item rather than a list of them."""
        return self.length == (1, 1) and not self.is_list

    @property
    def list_axes(self) -> tuple[Span, ...]:
        """The axes above an item: the steps, then the list, as far as the feature has them."""
        steps = () if self.steps is None else (self.steps,)
        return steps if self.single else (*steps, self.length)

    @property
    def axes(self) -> tuple[Span, ...]:
        """All axes of a sample's value: the `list_axes`, and then an item's."""
        return (*self.list_axes, *self.shape)

    @property
    def item_shape(self) -> tuple[int, ...]:
        """The largest size of each of an item's axes."""
        return tuple(most for _, most in self.shape)

    @property
    def has_members(self) -> bool:
        """Whether any sample has it outside the index: in members, or in a TFRecord's data."""
        return bool(self.present) and self.storage != "inline"

    @property
    def is_narrowed(self) -> bool:
        """Whether it is stored as int32, and widened to int64 when it is loaded."""
        return self.stored_dtype == "int32" and self.dtype == "int64"

    @property
    def item_bytes(self) -> int:
        """The size of one item of a packed feature, as it is stored."""
        return np.dtype(self.stored_dtype).itemsize * math.prod(self.item_shape)

    @property
    def is_flat(self) -> bool:
        """Whether a sample's value is one run of numbers, in the index or in one member."""
        is_numeric = self.content in ("number", "array")
        return is_numeric and self.storage != "members" and self.steps is None

    @property
    def has_length(self) -> bool:
        """Whether it has a first axis that batches may pad."""
        return bool(self.present and (self.list_axes or (self.shape and self.content != "image")))

    @property
    def step_shape(self) -> tuple[Span, ...]:
        """Its axes after the first, which are those of one step."""
        return self.axes[1:]

    @property
    def step_values(self) -> int:
        """How many numbers one step has, at most."""
        return math.prod(most for _, most in self.step_shape)

    @property
    def sequence_span(self) -> Span | None:
        """Its lengths, if it is one run of numbers: a list of them, or an array of one axis."""
        axes = self.axes
        is_numeric = self.content in ("number", "array", "encoded") and self.dtype
        return axes[0] if is_numeric and len(axes) == 1 and self.steps is None else None

    @property
    def is_sliceable(self) -> bool:
        """Whether it is one run of numbers in a member, so that any slice is a range of bytes."""
        return bool(self.sequence_span) and self.storage != "inline" and self.content != "encoded"

    def nest(self, items: Any, steps: Sequence[int] | None) -> Any:
        """Arrange a sample's flat items (an array or a list) as the value that users see."""
        if steps is not None:
            bounds = pairwise(accumulate(steps, initial=0))
            return self.with_nones([self.nest(items[start:stop], None) for start, stop in bounds])
        if not self.single:
            return items
        if self.content == "number":
            return items[0].item()
        # Indexing with the ellipsis keeps a scalar tensor an array.
        return items[0] if isinstance(items, list) else items[0, ...]

    def with_nones(self, steps: list[Any]) -> list[Any]:
        """Turn the steps of texts with gaps into the list that it was. Numbers have no None."""
        if not (self.has_gaps and self.content in ("text", "bytes")):
            return steps
        return [step[0] if step else None for step in steps]

    def merged(self, other: "Feature") -> "Feature":
        """Describe the samples of both, which must fit this one's storage and channels."""
        shape = list(map(widen, self.shape, other.shape))
        if self.content == "image":
            shape[-1] = self.shape[-1]
        # Of someone's .npy members, the shapes may be unknown or have different axes.
        are_alike = other.dtype and len(other.shape) == len(self.shape)
        dtype = self.dtype
        if self.content == "encoded":
            dtype = np.result_type(dtype, other.dtype).name if dtype and are_alike else None
        is_known = self.content != "encoded" or are_alike
        return replace(
            self,
            dtype=dtype,
            present=self.present + other.present,
            optional=self.optional or other.optional,
            length=(length := widen(self.length, other.length)),
            is_list=self.is_list and length == (1, 1),
            has_gaps=self.has_gaps and length == (0, 1),
            steps=widen(self.steps, other.steps),
            shape=tuple(shape) if is_known else (),
            formats=tuple(sorted({*self.formats, *other.formats})),
            sample_rates=tuple(sorted({*self.sample_rates, *other.sample_rates})),
        )

    def presence(self, samples: int) -> str:
        """Give the share of samples that have it, never rounded to all or none."""
        if self.present in (0, samples):
            return "100%" if self.present else "0%"
        return f"{min(max(self.present / samples, 0.001), 0.999):.1%}"

    def describe(self) -> str:
        """Say what it holds in a few words, such as "JPEG 512x512x3" or "1-5 x text"."""
        formats = "/".join(self.formats).upper()
        axes = [span_text(span) for span in self.shape]
        if self.content == "image":
            depth = "" if self.dtype == "uint8" else f" {self.dtype}"
            item = f"{formats}{' mask' if self.mask else ''} {' x '.join(axes)}{depth}"
        elif self.content == "audio":
            rates = "/".join(map(str, self.sample_rates))
            item = f"{formats} {' x '.join(axes)} at {rates} Hz"
        elif self.content == "array":
            item = f"{'tensor ' if 'tensor' in self.formats else ''}{self.dtype}[{','.join(axes)}]"
        elif self.content == "encoded":
            item = f"{formats} file"
        else:
            item = self.dtype or self.content
        if not self.single and self.content != "nothing":
            length = span_text(self.length)
            item = f"{item}[{length}]" if self.content == "number" else f"{length} of {item}"
        if self.steps is None:
            return item
        return f"{span_text(self.steps)} step{'' if self.steps == (1, 1) else 's'} of {item}"


def span_text(span: Span) -> str:
    """Write a span as "3" or "1-5"."""
    least, most = span
    return str(least) if least == most else f"{least}-{most}"


def varies(spans: Sequence[Span]) -> bool:
    """Say whether any of the axes differs between samples."""
    return any(least != most for least, most in spans)


def free_name(name: str, taken: Collection[str]) -> str:
    """Return `name`, with as many underscores added as it takes to be none of `taken`."""
    while name in taken:
        name += "_"
    return name


def widen(span: Span | None, other: Span | None) -> Any:
    """Return the least span that holds both. None holds nothing."""
    if span is None or other is None:
        return span or other
    return min(span[0], other[0]), max(span[1], other[1])


def main_feature(features: Sequence[Feature]) -> Feature | None:
    """Choose what a model is fed: a picture, else a sound, an array or a long text.

    Of several such, it is the one that most samples have. Small values are never the main one.
    """

    def rank(feature: Feature) -> tuple[int, int]:
        is_npy = feature.content == "encoded" and feature.formats == ("npy",)
        is_array = feature.content in ("array", "number") or is_npy
        kinds = (feature.content == "image" and not feature.mask, feature.content == "audio")
        return [*kinds, is_array, True].index(True), -feature.present

    large = (one for one in features if one.has_members)
    return min(large, key=rank, default=None)


def gap_advice(feature: Feature, lacking: int, samples: int) -> str:
    """Say that samples lack the main feature, and how to leave them out."""
    column = f"{feature.key}.present"
    return (
        f"{lacking:,} of {samples:,} samples have no {feature.name!r}, and would be trained on as "
        f"empty rows; ds.select(ds.table({column!r})[0]) leaves them out"
    )
