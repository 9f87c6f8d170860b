"""Remarking on arrays that may be pictures. A spectrogram looks the same, so nothing is pasted."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from tarfold.convert.schema.names import is_named_like_a_mask, name_words
from tarfold.convert.schema.probe import seems_channels_first
from tarfold.shards.errors import feature_flag, some
from tarfold.shards.format.features import Feature, varies

_LEAST_SIDE = 16
#: Rows of tokens and embeddings often have a length such as 1,024 too.
_OF_TEXT = {"ids", "token", "tokens", "attention", "embedding", "embeddings"}


def picture_remarks(features: Sequence[Feature], said: Collection[str]) -> Iterator[str]:
    """Suggest `--feature` for those features that the user has `said` nothing of."""
    features = [one for one in features if _OF_TEXT.isdisjoint(name_words(one.name))]
    sides = Counter(map(_square_side, features))
    flags, turned = [], []
    for feature in (one for one in features if one.source_name not in said):
        meaning = "mask" if is_named_like_a_mask(feature.name) else "image"
        if (side := _square_side(feature)) and sides[side] > 1:
            flags.append(feature_flag(feature.source_name, f"{meaning}[{side},{side}]"))
        elif len(shape := _array_shape(feature)) == 3 and seems_channels_first(*shape):
            turned += [repr(feature.name)] * (min(shape[1:]) >= _LEAST_SIDE)
        elif len(shape) in (2, 3) and min(shape[:2]) >= _LEAST_SIDE:
            flags.append(feature_flag(feature.source_name, meaning))
    if flags:
        yield f"If these arrays are pictures, which should follow crops, add: {' '.join(flags)}"
        if any("=image" in flag for flag in flags):
            yield "For one of class numbers, which must never be blended, say mask and not image."
    if turned:
        yield (
            f"{some(turned)} may be pictures with their channels first. To follow crops, they need "
            "a map that moves the channels last, and --feature NAME=image."
        )


def _square_side(feature: Feature) -> int:
    """Return the side of the square that a flat list fills, or 0."""
    least, most = feature.sequence_span or (0, 0)
    side = math.isqrt(most)
    return side if least == most == side**2 and side >= _LEAST_SIDE else 0


def _array_shape(feature: Feature) -> tuple[int, ...]:
    """Return the largest shape of an array, or that of nested lists of one size."""
    if feature.content == "number" and not varies(feature.list_axes):
        return tuple(most for _, most in feature.list_axes)
    return feature.item_shape if feature.content in ("array", "encoded") else ()
