"""Suggesting a label, an id, and a type and shape for raw bytes. Nothing acts on these unasked."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from tarfold.convert.records.lists import MAX_KEPT_BYTES, MAX_KEPT_ITEMS
from tarfold.convert.schema.names import name_words
from tarfold.convert.schema.statistics import FeatureStats
from tarfold.shards.format import MAX_AXES
from tarfold.shards.format.features import Feature
from tarfold.shards.records.record import Record
from tarfold.shards.records.specs import DTYPES, Spec

# The better name comes first.
_LABEL_WORDS = ("label", "target", "class", "labels", "category", "cls", "y", "diagnosis")
_ID_WORDS = ("id", "uid", "uuid", "name", "filename", "key", "index", "idx", "path")
_LOOKED_AT = 2**20
_SHAPE_WORDS = {"shape", "dims", "dim", "size"}
_AXIS_WORDS = (
    {"height", "h", "rows"},
    {"width", "w", "cols", "columns"},
    {"channels", "channel", "depth", "bands", "c"},
)


def is_one_value(feature: Feature, stats: FeatureStats) -> bool:
    """Say whether each record has at most one number or short string of it."""
    return feature.length[1] == 1 and is_short_list(feature, stats)


def is_short_list(feature: Feature, stats: FeatureStats) -> bool:
    """Say whether the scan can keep all of each record's values of it."""
    return (
        feature.content in ("number", "text", "bytes", "encoded")
        and feature.steps is None
        and feature.length[1] <= MAX_KEPT_ITEMS
        and (stats.item_size is None or stats.item_size[1] <= MAX_KEPT_BYTES)
    )


def possible_labels(features: Sequence[Feature], stats: Mapping[str, FeatureStats]) -> list[str]:
    """List the features with classes: a few values that repeat, and are text or whole."""
    names = []
    for feature in features:
        one = stats[feature.name]
        if not is_one_value(feature, one) or feature.content == "bytes" or one.tally_full:
            continue
        whole = one.type != "float" or all(value.is_integer() for value in one.tally)
        if whole and 1 < len(one.tally) <= 0.75 * one.items:
            names.append(feature.name)
    return names


def suggest_label(features: Sequence[Feature], stats: Mapping[str, FeatureStats]) -> str | None:
    """Choose the best-named feature with classes, or else one named just like a label."""
    others = [
        feature.name
        for feature in features
        if feature.name.lower() in ("label", "labels", "target")
        and feature.content != "bytes"
        and is_short_list(feature, one := stats[feature.name])
        and (len(one.tally) > 1 if feature.length[1] == 1 else one.type != "float")
        and (one.type == "float" or (feature.length[1] <= 32 and not one.tally_full))
    ]
    classes = _best_named(possible_labels(features, stats), _LABEL_WORDS)
    return _best_named(others, _LABEL_WORDS) if classes is None else classes


def suggest_id(features: Sequence[Feature], stats: Mapping[str, FeatureStats]) -> str | None:
    """Choose the best-named feature whose values are all different."""
    unique = [
        feature.name
        for feature in features
        if is_one_value(feature, one := stats[feature.name])
        and one.type != "float"
        and max(one.tally.values(), default=0) == 1
    ]
    return _best_named(unique, _ID_WORDS)


def _best_named(names: Sequence[str], wanted: Sequence[str]) -> str | None:
    ranked = [
        (word != words[-1], wanted.index(word), len(words), name)
        for name in names
        for words in [name_words(name)]
        for word in words
        if word in wanted
    ]
    return min(ranked)[-1] if ranked else None


@dataclass(frozen=True)
class Guess:
    """A likely type and shape, with the reason."""

    spec: Spec
    reason: str


def guess_array(feature: Feature, stats: FeatureStats, records: list[Record]) -> Guess | None:
    """Guess what array a feature's raw bytes are, from the first few records that have it."""
    key = (feature.source_name, feature.steps is not None)
    items = [(item, record) for record in records for item in record[key].items if item]
    if not items or stats.item_size is None:
        return None
    first, record = items[0]
    sample = b"".join(item[:_LOOKED_AT] for item, _ in items[:64])[:_LOOKED_AT]
    unit, is_fixed = stats.item_size_gcd, stats.item_size[0] == stats.item_size[1]
    named = _named_dtype(record)
    width = np.dtype(named).itemsize if named else _value_width(sample, unit)
    # Of the shapes that fit, take the first that agrees with the values, or else the first.
    fitting = [
        (shape, source, len(first) // math.prod(shape))
        for shape, source in _sibling_shapes(feature.source_name, record)
        if len(first) / math.prod(shape) in (1, 2, 4, 8)
        and unit * math.prod(shape) % len(first) == 0
    ]
    if fitting:
        shape, source, width = min(fitting, key=lambda fit: fit[2] != width)
        reason = f"from {source}, and the values"
        if not is_fixed:
            while len(shape) > 1 and unit % (math.prod(shape[1:]) * width):
                shape = shape[1:]
            shape = (-1, *shape[1:])
    else:
        width = math.gcd(width, unit)
        shape, reason = (len(first) // width if is_fixed else -1,), "from the values alone"
    is_named = named and np.dtype(named).itemsize == width
    return Guess(Spec("array", named if is_named else _dtype(sample, width), shape), reason)


def _named_dtype(record: Record) -> str:
    """Return the type, where one text feature beside the bytes spells it out."""
    texts = {
        value.items[0][:16].decode("ascii", "replace")
        for value in record.values()
        if value.type == "bytes" and len(value.items) == 1
    }
    named = texts & set(DTYPES)
    return named.pop() if len(named) == 1 else ""


def _sibling_shapes(name: str, record: Record) -> Iterator[tuple[tuple[int, ...], str]]:
    """Yield the shapes that other features spell out, those named most like `name` first."""
    own = set(name_words(name))
    sizes = {
        other: tuple(value.items.tolist())
        for (other, _), value in record.items()
        if value.type == "int64" and 0 < len(value.items) <= MAX_AXES and value.items.min() > 0
    }
    words = {other: set(name_words(other)) for other in sizes}
    ranked = sorted(sizes, key=lambda other: (-len(own & words[other]), other))
    for other in ranked:
        if words[other] & _SHAPE_WORDS:
            yield sizes[other], repr(other)
    heights, widths, depths = (
        [other for other in ranked if words[other] & axis and len(sizes[other]) == 1][:3]
        for axis in _AXIS_WORDS
    )
    for names in (*product(heights, widths, depths), *product(heights, widths)):
        shape = tuple(sizes[other][0] for other in names)
        for whole in (shape,) if len(shape) == 3 else (shape, (*shape, 3), (*shape, 4)):
            yield whole, " and ".join(map(repr, names))


def _value_width(sample: bytes, unit: int) -> int:
    """Find the bytes per value: the period with which the bytes' distribution repeats."""
    words = np.frombuffer(sample, np.uint8, len(sample) // 8 * 8).reshape(-1, 8)
    counts = np.stack([np.bincount(lane, minlength=256) for lane in words.T])
    # In sparse data the zeros would hide all else, so the other bytes are also compared alone.
    width = next((n for n in (1, 2, 4) if _repeats(counts, n) and _repeats(counts[:, 1:], n)), 8)
    width = math.gcd(width, unit)
    # RGBA pixels repeat every four bytes too, but make no sensible wider number.
    return width if width < 4 or _is_float(sample, width) or _is_small(sample, width) else 1


def _repeats(counts: np.ndarray[Any, Any], period: int) -> bool:
    """Say whether histograms `period` apart differ by no more than chance allows at their sizes."""
    sizes = np.maximum(counts.sum(axis=1), 1)
    shares = counts.cumsum(axis=1) / sizes[:, None]
    distance = np.abs(shares[period:] - shares[:-period]).max(axis=1)
    return bool((distance < 0.05 + 1.7 * np.sqrt(1 / sizes[period:] + 1 / sizes[:-period])).all())


def _dtype(sample: bytes, width: int) -> str:
    if width == 1:
        return "uint8"
    if _is_float(sample, width):
        return f"float{8 * width}"
    return "uint16" if width == 2 and _view(sample, "i2").min() >= 0 else f"int{8 * width}"


def _view(sample: bytes, dtype: str) -> np.ndarray[tuple[int], np.dtype[np.number]]:
    return np.frombuffer(sample, dtype, len(sample) // np.dtype(dtype).itemsize)


def _is_float(sample: bytes, width: int) -> bool:
    """Say whether they read well as floats. Integers would be mostly subnormal, NaN or huge."""
    with np.errstate(all="ignore"):
        values = np.abs(_view(sample, f"f{width}").astype(np.float64))
    values = values[values != 0]
    least, most = (1e-3, 1e4) if width == 2 else (1e-30, 1e15)
    return not len(values) or bool(np.mean((values > least) & (values < most)) > 0.9)


def _is_small(sample: bytes, width: int) -> bool:
    return bool(
        np.abs(_view(sample, f"i{width}").astype(np.float64)).max() < 2.0 ** (6 * width - 1)
    )
