"""Warnings of what stays behind when images are cropped or sounds clipped, and of idle options.

Only sizes, names and a few values can tell that a feature belongs to an image, so nothing here
is refused or moved.
"""

import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np

from tarfold.loader.batch.options import BatchInputs
from tarfold.loader.decode.boxes import likely_boxes
from tarfold.loader.decode.decoder import Decoder, SampleRun
from tarfold.loader.decode.framing import Framing
from tarfold.loader.fetch.cache.cached import CachedStore
from tarfold.loader.views.selection import Selection
from tarfold.shards.errors import TarfoldError, some
from tarfold.shards.format.features import Feature, Span, varies
from tarfold.shards.history import resized_to

#: Ends the name of a feature, or of a key in JSON, whose list holds places in an image.
_PLACES = re.compile(
    r"(?<![a-z])((b|bnd|bounding_?)?box(es)?|key_?points?|landmarks?|polygons?|segmentation)"
    r"([/_.]?(x|xy|xyxy|xywh|2d))?(\.(npy|json))?$",
    re.IGNORECASE,
)
#: The same for a name whose value may be one number.
_SIDE = re.compile(r"(?<![a-z])x_?min$", re.IGNORECASE)
_MAPS = re.compile(
    r"(?<![a-z])(?<!attention_)(mask|seg(mentation|map|s?\b|_)|depth|disparity|heat_?map)",
    re.IGNORECASE,
)
#: Files that have keys of their own, and the names of text that may be JSON.
_NESTED_FORMATS = {"json", "jsn", "mp", "msg", "npz"}
_NOTES = re.compile(r"json|annot|objects|meta", re.IGNORECASE)
#: The least side of an array that may be a picture, and the samples whose values are looked at.
_LEAST_SIDE, _LOOKED_AT = 8, 16
#: A shorter list may have as many numbers as an image has pixels by chance.
_LONGEST_EMBEDDING = 2048
#: A fraction of an image's side stays below this.
_LEAST_PIXELS = 2
_LEAVE_OUT = "leave it out with features=[...]"


def unmoved_warnings(inputs: BatchInputs, selections: Sequence[Selection]) -> list[str]:
    """Return the warnings for a loader's options, on the selections of its view's components."""
    found = list(_of_frames(inputs.features)) if inputs.options.sounds.clip else []
    for number, (decoder, selection) in enumerate(zip(inputs.decoders, selections, strict=True)):
        moved = inputs.box_readers[number].features if inputs.box_readers else ()
        if inputs.box_readers and inputs.box_readers[number].given.pixels:
            found += _of_shrunk_images(inputs.box_readers[number].given.name, selection)
        if not decoder.images:
            found += _of_idle_options(decoder, selection)
        elif _changes_images(decoder, inputs.options.by_sample):
            for feature in (one for one in decoder.features.values() if one not in moved):
                warning = _of_pixels(feature, decoder) or _of_places(
                    feature, decoder, selection, bool(moved)
                )
                found += filter(None, [warning])
    return list(dict.fromkeys(found))


def _changes_images(decoder: Decoder, has_transform: bool) -> bool:
    """Say whether images are cropped, or else resized with no transform to resize the rest."""
    if decoder.framing.crops or decoder.framing.recipe.moves:
        return True
    if not (size := decoder.framing.crop_spec.size):
        return False
    sides = tuple((side, side) for side in size)
    is_resized = any(one.feature.shape[:2] != sides for one in decoder.images.values())
    return is_resized and not has_transform


def _of_shrunk_images(name: str, selection: Selection) -> Iterator[str]:
    """Warn of boxes in the pixels of images that were shrunk when they were stored."""
    if side := resized_to(selection.manifest.commands):
        yield (
            f"--resize {side} has shrunk any larger images and not the boxes {name!r}, so those "
            "are too large unless you have scaled them; store them as fractions, or do not resize"
        )


def _of_idle_options(decoder: Decoder, selection: Selection) -> Iterator[str]:
    """Warn of options for images, unless the images were only left out by `features`."""
    has_images = selection.decodes and any(one.content == "image" for one in selection.features)
    arrays = [repr(key) for key, one in decoder.features.items() if _may_be_picture(one)]
    if decoder.framing.crop_spec.size and (arrays or not has_images):
        idle = "image_size and crop do" if decoder.framing.crop_spec.crop else "image_size does"
        kept = f"; convert with --feature NAME=image, or resize {some(arrays)} in a transform"
        yield f"{idle} nothing, since no image is loaded and decoded{kept if arrays else ''}"
    store = selection.reader.store
    if isinstance(store, CachedStore) and store.keeps_decoded and not has_images:
        yield "the cache's decoded=True does nothing, since it is for images, and none is decoded"


def _of_frames(features: Sequence[Feature]) -> Iterator[str]:
    """Warn of numbers that are as many as a sound's frames, as a clean signal's or labels are."""
    lengths = [one.shape[0] for one in features if one.content == "audio"]
    for feature in features:
        if any(axis in lengths for axis in _axes(feature)):
            yield (
                f"{feature.key!r} seems to have a value for each frame, but is no sound, so it "
                f"will not follow the clip; cut both in a transform, or {_LEAVE_OUT}"
            )


def _of_pixels(feature: Feature, decoder: Decoder) -> str | None:
    """Warn of a mask, a depth or the like that will not lie on its image."""
    images = [one.feature for one in decoder.images.values()]
    is_named = _MAPS.search(feature.name) and _has_sides(feature)
    if is_named or any(_has_size_of(feature, image) for image in images):
        return (
            f"{feature.key!r} seems to have a value for each pixel, but is no image, so it will "
            f"not follow {_change(decoder)}; convert it with --feature NAME=image or mask, crop "
            f"and resize both in a transform, or {_LEAVE_OUT}"
        )
    pictures = [one for one in images if not one.mask]
    may_differ = feature.mask and pictures and decoder.framing.is_random and decoder.framing.crops
    if may_differ and not any(_are_like(feature.shape[:2], one.shape[:2]) for one in pictures):
        return (
            f"the mask {feature.key!r} differs in size from {pictures[0].key!r}, so it may get "
            "another crop; store both at one size, or crop them in a transform"
        )
    return _of_other_size(feature, (pictures or images)[0], decoder.framing)


def _of_other_size(feature: Feature, first: Feature, framing: Framing) -> str | None:
    """Warn of a picture of which a recipe will keep another part than of the first one."""
    step = None if framing.crop_spec.size else framing.recipe.in_stored_pixels
    if not step or feature.content != "image":
        return None
    sides, others = feature.shape[:2], first.shape[:2]
    if _are_like(sides, others) or _are_like(others, sides):
        return None
    return (
        f"{feature.key!r} differs in size from {first.key!r}, and {step.name} counts in pixels, so "
        "they will not show the same part; put a Resize before it, or crop them in a transform"
    )


def _of_places(
    feature: Feature, decoder: Decoder, selection: Selection, has_boxes: bool
) -> str | None:
    """Warn of boxes and points. Those that are fractions need not follow a resize."""
    name, is_cropped = feature.name, decoder.framing.crops
    is_named = feature.dtype and (_SIDE.search(name) or (_PLACES.search(name) and _axes(feature)))
    is_nested = _NESTED_FORMATS.intersection(feature.formats) or (
        feature.content == "text" and (_NOTES.search(name) or _PLACES.search(name))
    )
    if is_named and is_cropped:
        keys = [name]
    elif is_named or is_nested:
        values = _first_values(feature, decoder, selection)
        places = (place for value in values for place in _places(name, value))
        keys = [key for key, most in places if is_cropped or most > _LEAST_PIXELS]
    else:
        return None
    if not keys:
        return None
    stays = f"which will not follow {_change(decoder)}"
    if not has_boxes and (boxes := likely_boxes({name: feature})) is not None:
        return (
            f"{boxes!r} seems to hold boxes, {stays}; give boxes=Boxes({boxes!r}), or {_LEAVE_OUT}"
        )
    inside = "" if keys[0] == name else f" under {keys[0]!r}"
    return (
        f"{name!r} seems to hold boxes or points{inside}, {stays}; crop and resize both in a "
        f"transform, or {_LEAVE_OUT}"
    )


def _first_values(feature: Feature, decoder: Decoder, selection: Selection) -> Iterator[Any]:
    """Load a feature of the first samples. What is wrong with one is reported in its turn."""
    with suppress(TarfoldError):
        if len(selection):
            raw = selection.fetch(np.arange(min(len(selection), _LOOKED_AT)), feature)
            yield from decoder.values(feature, SampleRun(raw, failures={}))


def _places(name: str, value: Any, place: str = "") -> Iterator[tuple[str, float]]:
    """Yield the numbers that lie under a name for places, each with that name."""
    if isinstance(value, str) and value.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    is_many = isinstance(value, list | dict | np.ndarray)
    place = place or (name if _SIDE.search(name) or (is_many and _PLACES.search(name)) else "")
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _places(str(key), inner, place)
    elif isinstance(value, list):
        for inner in value or [0]:  # an empty list counts too
            yield from _places("", inner, place)
    elif place and (numbers := np.asarray(value)).size and numbers.dtype.kind in "iuf":
        yield place, numbers.max()


def _change(decoder: Decoder) -> str:
    if decoder.framing.recipe.moves:
        return "augment"
    return "the crop" if decoder.framing.crop_spec.crop else "image_size"


def _axes(feature: Feature) -> tuple[Span, ...]:
    """Return the axes of a feature of numbers. Any other has none."""
    is_numeric = feature.dtype and feature.content not in ("image", "audio")
    return feature.axes if is_numeric else ()


def _has_sides(feature: Feature) -> bool:
    """Say whether it is an array that may be a picture."""
    return sum(most >= _LEAST_SIDE for _, most in _axes(feature)) >= 2


def _may_be_picture(feature: Feature) -> bool:
    """Say whether it has sides, or is a long list whose length is a square."""
    lengths = [most for _, most in _axes(feature)]
    is_square = len(lengths) == 1 and math.isqrt(lengths[0]) ** 2 == lengths[0] > _LONGEST_EMBEDDING
    return is_square or _has_sides(feature)


def _has_size_of(feature: Feature, image: Feature) -> bool:
    """Say whether it has the image's height and width as two axes, or their product as its one."""
    axes, (height, width) = _axes(feature), image.shape[:2]
    if len(axes) != 1:
        return any(_are_like(pair, (height, width)) for pair in pairwise(axes))
    pixels = height[0] * width[0], height[1] * width[1]
    if _MAPS.search(feature.name):
        return _is_like(axes[0], pixels)
    return axes[0] == pixels and pixels[1] > _LONGEST_EMBEDDING


def _are_like(spans: Sequence[Span], others: Sequence[Span]) -> bool:
    return all(map(_is_like, spans, others))


def _is_like(span: Span, other: Span) -> bool:
    """Say whether an axis may have the other's size in every sample, though some may lack it."""
    return span == other or (varies([span]) and other[0] <= span[0] and span[1] <= other[1])
