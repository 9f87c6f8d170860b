"""Deciding what a feature holds, such as text or images, from its statistics and `--feature`."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from tarfold.convert.schema.names import is_named_like_a_mask, is_named_like_a_picture
from tarfold.convert.schema.probe import MANY_COLOURS, ItemKind, seems_channels_first
from tarfold.convert.schema.statistics import FeatureStats, ItemGroup
from tarfold.shards.errors import DataError, feature_flag
from tarfold.shards.format.features import Content, Span, span_text
from tarfold.shards.format.media import ENCODED_SUFFIXES, TEXT_SUFFIXES, member_format
from tarfold.shards.records.record import NUMBER_TYPES
from tarfold.shards.records.specs import Spec

#: A lossless one-channel image with no more values than this is taken for a map of classes.
MASK_VALUES = 32
#: Raw arrays of small numbers are valid UTF-8 too, but made of control characters.
_TEXT_CONTROL_SHARE = 0.02


@dataclass(frozen=True)
class Meaning:
    """What a feature holds. Its fields become those of a `Feature`."""

    content: Content
    dtype: str | None = None
    shape: tuple[Span, ...] = ()
    formats: tuple[str, ...] = ()
    mask: bool = False
    sample_rates: tuple[int, ...] = ()
    warnings: tuple[str, ...] = ()


Groups = list[tuple[ItemKind, ItemGroup]]


def find_meaning(stats: FeatureStats, siblings: Iterable[FeatureStats]) -> Meaning:
    """Decide what a feature holds, from its statistics and those of the others."""
    said = stats.said
    if stats.spec and said == "array":
        shape = tuple((max(n, 0), max(n, 0)) for n in stats.spec.shape)
        groups = _groups(stats, "array")
        return Meaning("array", stats.spec.dtype, _shape(groups) if groups else shape)
    if stats.type is None:
        return Meaning("nothing")
    if stats.type in NUMBER_TYPES:
        return Meaning("number", NUMBER_TYPES[stats.type])
    if stats.type == "array":
        return _arrays(stats)
    if said == "bytes":
        return Meaning("bytes")
    if said == "text":
        if stats.not_utf8_at:
            raise _contradiction(stats, f"is not UTF-8 text in {stats.not_utf8_at}")
        return Meaning("text")
    if stats.looks_like_sounds:
        flag = feature_flag(stats.name, "audio")
        return _left_as_bytes(stats, f"holds Ogg or MP3 files, which {flag} decodes")
    content = "image" if said in ("rgba", "mask") else said or _majority(stats)
    if stats.type == "member" and content in (None, "tensor", "npy"):
        return _member(stats)
    if content is None:
        is_text = not stats.not_utf8_at and stats.control_bytes <= _TEXT_CONTROL_SHARE * stats.size
        return Meaning("text" if is_text else "bytes")
    if content == "tensor":
        return _tensor(stats)
    groups = _groups(stats, content) + (_groups(stats, "frames") if content == "image" else [])
    if not groups:
        raise _contradiction(stats, f"holds no {content} that tarfold can decode")
    meaning = _audio(stats, groups) if content == "audio" else _image(stats, groups, siblings)
    return _with_strays(stats, groups, meaning)


def _groups(stats: FeatureStats, content: str) -> Groups:
    return [
        (key[0], group) for key, group in stats.groups.items() if key and key[0].content == content
    ]


def _shape(groups: Groups) -> tuple[Span, ...]:
    axes = zip(*(group.shape for _, group in groups), strict=True)
    return tuple((min(s[0] for s in spans), max(s[1] for s in spans)) for spans in axes)


def _formats(groups: Groups) -> tuple[str, ...]:
    return tuple(sorted({kind.format for kind, _ in groups}))


def _majority(stats: FeatureStats) -> str | None:
    """Find the content that at least half of the items have, so that a few may be broken."""
    counts: Counter[str] = Counter()
    for key, group in stats.groups.items():
        if key:
            counts["image" if key[0].content == "frames" else key[0].content] += group.count
    filled = stats.items - stats.empty_items
    return next((content for content, n in sorted(counts.items()) if 2 * n >= filled), None)


def _contradiction(stats: FeatureStats, what: str) -> DataError:
    return DataError(f"the feature {stats.name!r} {what}", fix=feature_flag(stats.name, "bytes"))


def _left_as_bytes(stats: FeatureStats, why: str) -> Meaning:
    if stats.said:
        raise _contradiction(stats, why)
    return Meaning("bytes", warnings=(f"{stats.name!r} stays bytes: it {why}",))


def _arrays(stats: FeatureStats) -> Meaning:
    groups = _groups(stats, "array")
    if len(groups) > 1:
        kinds = (f"{len(one.shape)}-axis {kind.dtype} in {one.first}" for kind, one in groups[:2])
        what = f"the arrays of {stats.name!r} are {' but '.join(kinds)}"
        raise DataError(what, fix="give them all one type and one number of axes")
    return Meaning("array", groups[0][0].dtype, _shape(groups)) if groups else Meaning("nothing")


def _member(stats: FeatureStats) -> Meaning:
    """Judge a tar's member by its suffix, as webdataset does."""
    suffix = member_format(stats.name)
    if suffix in TEXT_SUFFIXES and not stats.name.endswith(".gz"):
        return Meaning("bytes" if stats.not_utf8_at else "text")
    arrays = _groups(stats, "npy")
    if len({len(group.shape) for _, group in arrays}) == 1:
        dtype = np.result_type(*{kind.dtype for kind, _ in arrays}).name
        return Meaning("encoded", dtype, _shape(arrays), (suffix,))
    return Meaning("encoded", formats=(suffix,)) if suffix in ENCODED_SUFFIXES else Meaning("bytes")


def _tensor(stats: FeatureStats) -> Meaning:
    if not stats.groups:
        return _left_as_bytes(stats, "has no values")
    (first_key, first), *others = stats.groups.items()
    if others or first_key is None or first_key[0].content != "tensor":
        kinds = [
            f"a {key[1]}-axis {key[0].dtype} tensor in {group.first}"
            if key and key[0].content == "tensor"
            else f"no numeric tensor in {group.first}"
            for key, group in list(stats.groups.items())[:2]
        ]
        return _left_as_bytes(stats, f"holds {' but '.join(kinds)}")
    return Meaning("array", first_key[0].dtype, first.shape, ("tensor",))


def _audio(stats: FeatureStats, groups: Groups) -> Meaning:
    rates = tuple(sorted({kind.sample_rate for kind, _ in groups}))
    dtype = np.result_type(*{kind.dtype for kind, _ in groups}).name
    said, shape, warnings = stats.spec or Spec("audio"), _shape(groups), []
    if said.rate and rates != (said.rate,):
        warnings.append(
            f"the source describes {stats.name!r} at {said.rate} Hz, and its files keep their own "
            f"rates {rates}; load it with sample_rate={said.rate}"
        )
    elif len(rates) > 1:
        warnings.append(f"{stats.name!r} mixes sample rates {rates}, so load it with sample_rate=")
    if said.channels and shape[1] != (said.channels, said.channels):
        warnings.append(
            f"the source describes {stats.name!r} with {said.channels} channels, and its files "
            f"load with {span_text(shape[1])}; a map or a transform can mix them"
        )
    return Meaning("audio", dtype, shape, _formats(groups), False, rates, tuple(warnings))


def _image(stats: FeatureStats, groups: Groups, siblings: Iterable[FeatureStats]) -> Meaning:
    said = stats.said
    if not said and (stacks := _groups(stats, "frames")):
        hint = f"{feature_flag(stats.name, 'image')} decodes the first of each"
        return _left_as_bytes(stats, f"has several frames or pages in {stacks[0][1].first}; {hint}")
    height, width, (least, most) = _shape(groups)
    warnings = list(_doubts_of_arrays(stats, groups))
    if most > 4 and least != most:
        return _left_as_bytes(stats, f"mixes images of {least} and of {most} channels")
    one_channel = all(kind.palette or group.shape[2] == (1, 1) for kind, group in groups)
    mask = said == "mask" or (not said and _is_mask(stats, groups, one_channel, siblings))
    if said == "rgba":
        if most > 4:
            raise _contradiction(stats, f"has {most} channels")
        channels = 4
    elif mask and one_channel:
        channels = 1
    elif least == most:
        channels = most
    else:
        channels = 3 if most > 2 else 1
        if most in (2, 4) or least == 2:
            warnings.append(
                f"only some images of {stats.name!r} have an alpha channel, so it is dropped when "
                f"they are decoded; {feature_flag(stats.name, 'rgba')} keeps it"
            )
    described = stats.spec.channels if stats.spec else 0
    if described in (3, 4) and most <= 4 and not (mask and one_channel):
        channels = described
    elif described not in (0, channels):
        warnings.append(
            f"the source describes {stats.name!r} with {described} channels, and its files load "
            f"with {channels}; a map or a transform can convert them"
        )
    if mask and not said and any(kind.palette for kind, _ in groups):
        warnings.append(
            f"{stats.name!r} is taken for a label mask, and decodes to its palette's numbers; "
            f"{feature_flag(stats.name, 'image')} gives the colours"
        )
    is_described = bool(said == "image" and stats.spec and stats.spec.is_hint and one_channel)
    if (
        is_described
        and is_named_like_a_mask(stats.name)
        and _is_mask(stats, groups, True, siblings)
    ):
        warnings.append(
            f"the source describes {stats.name!r} as a plain image, so its pixels will be blended "
            f"and recoloured; if they are class numbers, add {feature_flag(stats.name, 'mask')}"
        )
    has_floats = any(kind.dtype.startswith("float") for kind, _ in groups)
    if has_floats and one_channel and not said and is_named_like_a_mask(stats.name):
        warnings.append(
            f"{stats.name!r} has floats, so it is taken for an image, and will be blended; "
            f"if they are class numbers, add {feature_flag(stats.name, 'mask')}"
        )
    if turned := [group for kind, group in groups if kind.is_turned]:
        warnings.append(
            f"{sum(group.count for group in turned):,} images of {stats.name!r} have an EXIF "
            f"orientation, the first in {turned[0].first}. They load as they are stored, not "
            "turned as a viewer shows them; a map with PIL.ImageOps.exif_transpose turns them"
        )
    dtype = np.result_type(*{kind.dtype for kind, _ in groups}).name
    shape = (height, width, (channels, channels))
    mask = mask or dtype == "bool"  # which cannot be blended
    return Meaning("image", dtype, shape, _formats(groups), mask, warnings=tuple(warnings))


def _doubts_of_arrays(stats: FeatureStats, groups: Groups) -> Iterator[str]:
    """Refuse pictures of arrays whose channels vary, and warn of axes that seem to be others."""
    if not (arrays := [(kind, group) for kind, group in groups if kind.format == "npy"]):
        return
    spans, name = _shape(arrays), stats.name
    height, width, channels = (most for _, most in spans)
    what = f"{name!r} is read as [height, width, channels] of {' x '.join(map(span_text, spans))}"
    move = "a map that returns np.moveaxis(array, 0, -1) under a new name, with --feature for that"
    if spans[2] != (channels, channels):
        fix = f"one number of channels; if the channels come first, {move}"
        raise DataError(f"{what}, so its channels vary", fix=fix)
    if seems_channels_first(height, width, channels):
        yield f"{what}. If its channels come first, it needs {move}"
    elif channels == 1 and width > 16 * height and (side := math.isqrt(width)) ** 2 == width:
        flag = feature_flag(name, f"{stats.said}[{side},{side}]")
        yield f"{what}. If each row is a frame, say {flag}"


def _is_mask(
    stats: FeatureStats, groups: Groups, one_channel: bool, siblings: Iterable[FeatureStats]
) -> bool:
    """Guess whether images are masks, from their name, their pixels and the other features."""
    if any(kind.format == "jpeg" or kind.dtype.startswith("float") for kind, _ in groups):
        return False
    if is_named_like_a_mask(stats.name):
        # "label_image" is a mask, and "class_image" may be a photograph.
        is_colourful = not one_channel and max(stats.pixel_values, default=0) >= MANY_COLOURS
        return not (is_colourful and is_named_like_a_picture(stats.name))
    if stats.spec and stats.spec.channels > 1:
        return False
    beside_images = any(other is not stats and _groups(other, "image") for other in siblings)
    return one_channel and beside_images and max(stats.pixel_values, default=0) <= MASK_VALUES


def _with_strays(stats: FeatureStats, groups: Groups, meaning: Meaning) -> Meaning:
    """Add a warning about the items that differ from the rest, and so will fail to decode."""
    known = {id(group) for _, group in groups}
    strays = [group for group in stats.groups.values() if id(group) not in known]
    if not strays or meaning.content == "bytes":
        return meaning
    warning = (
        f"{sum(group.count for group in strays):,} of the {stats.items:,} values of {stats.name!r} "
        f"are no readable {meaning.content}, the first in {strays[0].first}. They are kept: "
        "load with on_error='mask' to pass over them"
    )
    return replace(meaning, warnings=(*meaning.warnings, warning))
