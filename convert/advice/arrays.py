"""Guessing a type and shape for raw bytes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from tarfold.convert.schema.names import name_words
from tarfold.convert.schema.statistics import FeatureStats
from tarfold.shards.format import MAX_AXES
from tarfold.shards.format.features import Feature
from tarfold.shards.records import wire
from tarfold.shards.records.record import Record
from tarfold.shards.records.specs import DTYPES, Spec

_LOOKED_AT = 2**20
_SHAPE_WORDS = {"shape", "dims", "dim", "size"}
_AXIS_WORDS = (
    {"height", "h", "rows"},
    {"width", "w", "cols", "columns"},
    {"channels", "channel", "depth", "bands", "c"},
)
#: Fewer values tell too little of their type.
_ENOUGH_VALUES = 64


@dataclass(frozen=True)
class ArrayGuess:
    """A likely type and shape, with the reason."""

    spec: Spec
    reason: str
    #: Whether the evidence is enough to put it in a command.
    is_sure: bool


def guess_array(feature: Feature, stats: FeatureStats, records: list[Record]) -> ArrayGuess | None:
    """Guess what array a feature's raw bytes are, from the first few records that have it."""
    key = (feature.source_name, feature.steps is not None)
    items = [(item, record) for record in records for item in record[key].items if item]
    if not items or stats.item_size is None:
        return None
    first, record = items[0]
    unit, is_fixed = stats.item_size_gcd, stats.item_size[0] == stats.item_size[1]
    if not is_fixed and all(_is_message(item) for item, _ in items):
        return None
    sample = b"".join(item[:_LOOKED_AT] for item, _ in items[:64])[:_LOOKED_AT]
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
        is_one_number = is_fixed and unit in (4, 8) and _is_small(sample, unit)
        width = unit if is_one_number else math.gcd(width, unit)
        shape, reason = (len(first) // width if is_fixed else -1,), "from the values alone"
    is_named = named and np.dtype(named).itemsize == width
    dtype = named if is_named else _dtype(sample, width)
    # Wide floats are plain to see. Any bytes are integers, and float16 is much like bfloat16.
    is_wide = width > 2 and dtype.startswith("float")
    is_plain = is_wide and np.count_nonzero(_view(sample, f"u{width}")) >= _ENOUGH_VALUES
    is_sure = bool(is_named or is_plain or (fitting and dtype != "float16"))
    return ArrayGuess(Spec("array", dtype, shape), reason, is_sure)


def _is_message(data: bytes) -> bool:
    """Say whether bytes parse as a protobuf, with its fields in order."""
    try:
        numbers = [number for number, _, _ in wire.fields(memoryview(data))]
    except wire.MalformedError:
        return False
    return len(numbers) > 1 and numbers[0] > 0 and numbers == sorted(numbers)


def _named_dtype(record: Record) -> str:
    """Return the dtype that another feature of the record names, such as "float32", or ""."""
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
    """Say whether bytes look like floats. Integers read as floats are mostly tiny, NaN or huge."""
    with np.errstate(all="ignore"):
        values = np.abs(_view(sample, f"f{width}").astype(np.float64))
    values = values[values != 0]
    least, most = (1e-3, 1e4) if width == 2 else (1e-30, 1e15)
    return not len(values) or bool(np.mean((values > least) & (values < most)) > 0.9)


def _is_small(sample: bytes, width: int) -> bool:
    """Say whether bytes look like integers that leave the top quarter of their bits unused."""
    largest = np.abs(_view(sample, f"i{width}").astype(np.float64)).max()
    return bool(largest < 2.0 ** (6 * width - 1))
