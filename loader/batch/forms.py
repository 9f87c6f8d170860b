"""The shape that each feature has in a batch. It follows from the schema, so it never changes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tarfold.loader.batch.padding import Pad, listed_lengths
from tarfold.loader.decode.decoder import Decoder
from tarfold.shards.arrays import Ints
from tarfold.shards.errors import UsageError
from tarfold.shards.format.features import Feature, free_name, varies
from tarfold.shards.format.media import NUMBER_SUFFIXES


@dataclass(frozen=True)
class Form:
    """Says how one key's values are stacked, and which keys go beside it."""

    key: str
    #: None for what only a transform makes.
    feature: Feature | None = None
    #: None for what stays a list.
    dtype: str | None = None
    #: The shape of one sample's entry, as the dataset and the options give it.
    shape: tuple[int, ...] = ()
    #: How many leading axes are padded. On the others, all samples must agree.
    padded_axes: int = 0
    #: The user's own length for the first axis.
    pad: int | None = None
    #: All that the user has said of its padding.
    padding: Pad | None = None
    #: Whether it stays a list of tensors, as `collate="list"` asks.
    is_listed: bool = False
    #: Whether values that all have one shape stay as they are, and are not padded.
    pads_if_needed: bool = False
    #: The keys beside it, where it needs them.
    present_key: str | None = None
    length_key: str | None = None
    step_length_key: str | None = None
    shape_key: str | None = None

    @property
    def fill(self) -> float:
        return self.padding.value if self.padding else 0

    @property
    def truncates(self) -> bool:
        """Whether what does not fit is cut. That is only at the longest listed length."""
        return bool(self.padding and self.padding.truncate and not self.is_short_step)

    @property
    def is_short_step(self) -> bool:
        return bool(self.padding and self.pad in listed_lengths(self.padding)[:-1])

    @property
    def varies_by_step(self) -> bool:
        return self.padding is not None and len(listed_lengths(self.padding)) != 1

    def padded_to(self, length: int) -> "Form":
        shape = (length, *self.shape[1:]) if self.padded_axes else self.shape
        return replace(self, pad=length, shape=shape)

    def shortest_fit(self, longest: Ints) -> Ints:
        """Choose a listed length for each of some steps, whose longest values are given."""
        lengths = np.array(listed_lengths(self.padding) if self.padding else ())
        return lengths.take(lengths.searchsorted(longest), mode="clip")

    def fitted(self, longest: int) -> "Form":
        """Return the form for a batch whose longest value is known."""
        is_fitted = self.padding and not listed_lengths(self.padding)
        return self.padded_to(max(longest, 1)) if is_fitted else self

    @property
    def is_objects(self) -> bool:
        """Decoded JSON and the like may have any structure, so nothing tries to stack it."""
        feature = self.feature
        if feature is None or feature.content != "encoded":
            return False
        return not (self.dtype or self.pad or feature.formats == ("npy",))

    @property
    def is_image(self) -> bool:
        return bool(self.dtype and self.feature and self.feature.content == "image")


def make_forms(
    features: Sequence[Feature],
    decoder: Decoder,
    pad: Mapping[str, Pad],
    has_transform: bool,
    as_lists: bool,
) -> dict[str, Form]:
    """Work out the form of each feature, and of each new key that `pad` names."""
    keys, forms = {feature.key for feature in features}, {}
    longest = {key: max(listed_lengths(one), default=1) for key, one in pad.items()}
    for feature in features:
        key = feature.key
        form = _form(feature, decoder, longest.get(key), keys, has_transform or as_lists)
        is_clipped = feature.content == "audio" and decoder.sounds.clip and feature.single
        sizes_differ = form.is_image and varies(feature.shape) and not decoder.framing.size
        if as_lists and key not in pad and not is_clipped and (form.padded_axes or sizes_differ):
            form = Form(
                key, feature, form.dtype, form.shape, is_listed=True, present_key=form.present_key
            )
        forms[key] = form
    for key, length in longest.items():
        if key not in forms and has_transform:
            forms[key] = Form(key, pad=length, length_key=free_name(f"{key}.length", keys))
        elif not has_transform and not (key in forms and _can_pad(forms[key])):
            lists = [form.key for form in forms.values() if form.shape and not form.is_image]
            raise UsageError(
                f"pad names {key!r}, which is no loaded list of numbers",
                found=", ".join(lists) or "none",
            )
        forms[key] = replace(forms[key], padding=pad[key])
        if forms[key].dtype and not has_transform:
            require_fill(key, pad[key].value, forms[key].dtype)
    return forms


def require_fill(key: str, value: float, dtype: Any) -> None:
    """Refuse a padding value that a type cannot hold."""
    if np.dtype(dtype).kind in "iub":
        least, most = (
            (0, 1) if np.dtype(dtype) == bool else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        )
        if not (least <= value <= most and value == int(value)):
            raise UsageError(f"{key!r} is {np.dtype(dtype)}, and cannot be padded with {value}")


def _can_pad(form: Form) -> bool:
    return bool(form.padded_axes or (form.feature and form.feature.formats == ("npy",)))


def _form(
    feature: Feature, decoder: Decoder, pad: int | None, taken: Collection[str], transformed: bool
) -> Form:
    def key(suffix: str, needed: object) -> str | None:
        return free_name(f"{feature.key}.{suffix}", taken) if needed else None

    present = key("present", feature.optional)
    if feature.content == "encoded" and feature.formats[0] in NUMBER_SUFFIXES and decoder.media:
        return Form(feature.key, feature, "int64", present_key=present)
    is_file = feature.content in ("image", "audio", "encoded") and not decoder.media
    # Someone's .npy members are arrays like any others, but need a form only where they vary.
    if (
        feature.dtype is None
        or is_file
        or (feature.content == "encoded" and not varies(feature.shape))
    ):
        return Form(
            feature.key, feature, pad=pad, present_key=present, length_key=key("length", pad)
        )
    lists = feature.list_axes
    shape = (*(most for _, most in lists), *decoder.item_shape(feature))
    if feature.content == "image":
        if varies(feature.shape) and not decoder.framing.size and not transformed:
            raise UsageError(
                f"the images of {feature.key!r} differ in size, so they cannot be stacked",
                found=feature.describe(),
                fix="image_size=(224, 224), collate='list', or a transform that sizes them",
            )
        padded = len(lists) if pad or varies(lists) else 0
        item_varies = False
    else:
        padded = len(shape) if pad or varies((*lists, *feature.shape)) else 0
        # Where nothing but a lone item's first axis varies, its length says it all.
        item_varies = varies(feature.shape if lists else feature.shape[1:])
    return Form(
        key=feature.key,
        feature=feature,
        dtype=feature.dtype,
        shape=(pad, *shape[1:]) if pad and padded else shape,
        padded_axes=padded,
        pad=pad,
        pads_if_needed=feature.content == "encoded" and transformed and not pad,
        present_key=present,
        length_key=key("length", padded or pad),
        step_length_key=key("step_length", len(lists) == 2 and varies(lists[1:])),
        shape_key=key("shape", item_varies),
    )
