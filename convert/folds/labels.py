"""Reading a label: its kind, its classes, and the classes of each record."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tarfold.shards.arrays import Ints, edges_of, spans, sums_of
from tarfold.shards.arrow import as_lists, as_text, is_valid, lengths
from tarfold.shards.errors import DataError, some
from tarfold.shards.format import UNLABELLED, LabelKind

#: A whole-number label up to this is its own position, so that separate conversions agree.
MAX_OWN_POSITION = 65_535
_BINS = 10
#: Other whole numbers are classes too, unless there are more different ones than this, and more
#: than one for every few records.
_FEW_CLASSES, _RECORDS_PER_CLASS = 50, 3
_WHOLE = r"^-?(0|[1-9]\d{0,17})$"
#: How pandas and JSON write a list of names, as in ['cat', 'dog'].
_QUOTED_LIST = r"""^\s*\[\s*(('[^',]*'|"[^",]*")\s*(,\s*('[^',]*'|"[^",]*")\s*)*)?\]\s*$"""

Classes = tuple[int | str, ...]


@dataclass(frozen=True)
class LabelSpec:
    """What the user, or an earlier dataset, has decided about a label before the scan."""

    kind: LabelKind | None = None
    classes: Classes = ()
    #: For a continuous label: the values between its bins.
    edges: tuple[float, ...] | None = None
    #: Whether a class that is not among `classes` is an error. Otherwise it goes at the end.
    is_closed: bool = False
    #: What the `classes` are called, if they are numbers.
    names: Classes = ()
    #: Whether an earlier dataset's label is soft.
    is_soft: bool | None = None


@dataclass(frozen=True)
class Labels:
    """One label of all records, as positions among its classes or bins."""

    name: str
    kind: LabelKind
    labelled: NDArray[np.bool_]
    #: Record i has the classes, or the bin, positions[first[i]:first[i + 1]].
    first: Ints
    positions: NDArray[np.int32]
    classes: Classes = ()
    #: For a continuous label: each record's value or NaN, and the values between the bins.
    values: NDArray[np.float64] | None = None
    edges: tuple[float, ...] = ()
    #: Whether each record has a row of numbers, of which the largest gives its class.
    is_soft: bool = False

    @classmethod
    def absent(cls, name: str, count: int, spec: LabelSpec) -> "Labels":
        """Make the labels of `count` records that are all unlabelled."""
        kind, edges = spec.kind or "class", spec.edges or ()
        values = np.full(count, np.nan) if kind == "continuous" else None
        empty = np.zeros(count, bool), np.zeros(count + 1, np.int64), np.empty(0, np.int32)
        return cls(name, kind, *empty, spec.classes, values, edges, bool(spec.is_soft))

    @property
    def width(self) -> int:
        """The number of classes, or of bins."""
        return len(self.edges) + 1 if self.kind == "continuous" else len(self.classes)

    def positions_of(self, records: Ints) -> tuple[Ints, NDArray[np.int32]]:
        """Return how many positions each of these records has, and the positions in one array."""
        if self.kind != "multi" and len(self.positions) == len(self.labelled):  # each has one
            return np.ones(len(records), np.int64), self.positions[records]
        counts = self.first[records + 1] - self.first[records]
        return counts, self.positions[spans(self.first[records], counts)]

    def class_counts(self, chosen: NDArray[np.bool_]) -> Ints:
        """Count the chosen records in each class, or bin."""
        positions = self.positions[chosen.repeat(np.diff(self.first))]
        return np.bincount(positions, minlength=self.width)

    def strata(self) -> Ints:
        """Return one position per record: its rarest class, or -1 if it has none."""
        result = np.full(len(self.labelled), UNLABELLED)
        has_any = np.diff(self.first) > 0
        if self.kind != "multi":
            result[has_any] = self.positions
        elif has_any.any():
            by_count = np.argsort(np.bincount(self.positions), kind="stable")
            rarity = np.argsort(by_count)[self.positions]
            result[has_any] = by_count[np.minimum.reduceat(rarity, self.first[:-1][has_any])]
        return result

    def column(self, records: Ints) -> pa.Array:
        """Make the index's label column for these records."""
        if self.values is not None:
            return pa.array(self.values[records])
        counts, positions = self.positions_of(records)
        if self.kind == "multi":
            first = pa.array(edges_of(counts), pa.int32())
            absent = pa.array(~self.labelled[records])
            return pa.ListArray.from_arrays(first, pa.array(positions, pa.int32()), mask=absent)
        column = np.full(len(records), UNLABELLED, np.int32)
        column[counts > 0] = positions
        return pa.array(column)


def find_labels(name: str, column: pa.Array, spec: LabelSpec) -> Labels:
    """Work out a label's kind and classes from its column, and give each record its classes."""
    present, counts, items = is_valid(column), lengths(column).copy(), column.flatten()
    kind = spec.kind
    if pa.types.is_large_binary(items.type):
        items = _cast(name, items, pa.large_string(), "raw bytes")
        if counts.max() == 1 and kind in (None, "multi") and (mark := _delimiter(items, kind)):
            counts, items = _split(counts, items, mark)
            kind = "multi"
        elif kind == "continuous":
            items = _cast(name, pc.utf8_trim_whitespace(items), pa.float64(), "text")
    if spec.is_soft or (spec.is_soft is None and _is_soft(counts, items, kind)):
        return _soft(name, counts, items, spec)
    if _is_indicator(counts[present], items):
        width = int(counts.max())
        owners, ones = np.nonzero(items.to_numpy().reshape(-1, width))
        counts[present] = np.bincount(owners, minlength=present.sum())
        kind = kind or ("class" if (counts[present] == 1).all() else "multi")
        items, spec = pa.array(ones), replace(spec, classes=spec.classes or tuple(range(width)))
    if pa.types.is_floating(items.type):
        is_number = ~np.isnan(items.to_numpy())
        counts, items = sums_of(is_number, counts), items.filter(is_number)
    if not len(items):
        raise _refusal(name, "has no values", "another --label")
    kind = kind or ("multi" if counts.max() > 1 else _kind_of_values(items))
    if kind != "multi" and counts.max() > 1:
        raise _refusal(name, f"has {counts.max()} values in one record", "--label-kind multi")
    if kind == "continuous":
        return _continuous(name, counts, items.to_numpy().astype(np.float64), spec)
    if pa.types.is_floating(items.type):
        items = _cast(name, items, pa.int64(), "fractions")
    classes, positions = _classes(name, items, spec)
    if kind == "class":
        return Labels(name, kind, counts > 0, edges_of(counts), positions, classes)
    # Sorted, and a class that a record names twice counts once.
    pairs = np.sort(np.repeat(np.arange(len(counts)), counts) * len(classes) + positions)
    owners, positions = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], len(classes))
    first = edges_of(np.bincount(owners, minlength=len(counts)))
    return Labels(name, kind, present, first, positions.astype(np.int32), classes)


def _refusal(name: str, what: str, fix: str) -> DataError:
    return DataError(f"the label {name!r} {what}", fix=fix)


def _cast(name: str, items: pa.Array, kind: pa.DataType, what: str) -> pa.Array:
    try:
        return items.cast(kind)
    except pa.ArrowInvalid:
        fix = "another --label or --label-kind; without one, the feature is still loaded"
        raise _refusal(name, f"holds {what}, which this kind of label cannot", fix) from None


def _tokens(texts: pa.Array, mark: str) -> pa.Array:
    # "[0, 5]" is how pandas writes a list.
    return pc.split_pattern(pc.utf8_trim(texts, " []"), mark)


def _delimiter(texts: pa.Array, kind: LabelKind | None) -> str | None:
    """Find what separates the labels in a text, if it holds several. "Credit Card" is one class."""
    distinct = pc.unique(texts)
    if pc.all(pc.match_substring_regex(distinct, _QUOTED_LIST)).as_py():
        return ","
    for mark in "|;, ":
        lists = _tokens(distinct, mark)
        sizes, words = lengths(lists), pc.unique(pc.utf8_trim_whitespace(lists.flatten()))
        if sizes.max() > 1:
            are_numbers = pc.all(pc.match_substring_regex(words, r"^\d*$")).as_py()
            recombine = sizes.min() == 1 and len(words) < len(distinct)
            if kind or mark == "|" or are_numbers or recombine:
                return mark
    return "|" if kind else None


def _split(counts: Ints, texts: pa.Array, mark: str) -> tuple[Ints, pa.Array]:
    lists = _tokens(texts, mark)
    words = pc.utf8_trim(lists.flatten(), " '\"")
    counts[counts > 0] = lengths(lists)
    is_word = np.asarray(pc.not_equal(words, ""))
    words = words.filter(is_word)
    are_whole = pc.all(pc.match_substring_regex(words, _WHOLE)).as_py()
    return sums_of(is_word, counts), words.cast(pa.int64()) if are_whole else words


def _is_indicator(counts: Ints, items: pa.Array) -> bool:
    """Say whether each record is a row of ones and zeros, one per class."""
    if pa.types.is_large_string(items.type) or counts.min() != counts.max() or counts.max() < 2:
        return False
    return bool(np.isin(items.to_numpy(), (0, 1)).all())


def _is_soft(counts: Ints, items: pa.Array, kind: LabelKind | None) -> bool:
    """Say whether each record is a row with a share, or a score, for each class."""
    widths = counts[counts > 0]
    if not (pa.types.is_floating(items.type) and len(widths) and 1 < widths.min() == widths.max()):
        return False
    values = items.to_numpy()
    are_shares = 0 <= values.min() <= values.max() <= 1
    return bool((values % 1 > 0).any() and (kind == "class" or (kind is None and are_shares)))


def _soft(name: str, counts: Ints, items: pa.Array, spec: LabelSpec) -> Labels:
    width, labelled = len(spec.classes) or int(counts.max()), counts > 0
    if pa.types.is_large_string(items.type) or (counts[labelled] != width).any():
        raise _refusal(name, f"is soft, so each record must have {width} numbers", "such rows")
    rows = items.to_numpy().reshape(-1, width)
    if np.isnan(rows).any():
        raise _refusal(name, "has rows with NaN", "no value at all where a record has no label")
    classes, positions = spec.classes or tuple(range(width)), rows.argmax(axis=1).astype(np.int32)
    return Labels(name, "class", labelled, edges_of(labelled), positions, classes, is_soft=True)


def without_value(column: pa.Array, value: str) -> pa.Array:
    """Remove the value that means "no label". A record with no other value becomes null."""
    items, counts = column.flatten(), lengths(column)
    keep = np.asarray(pc.not_equal(pc.utf8_trim_whitespace(as_text(items)), value))
    if not pa.types.is_large_binary(items.type):
        with suppress(ValueError):
            keep = items.to_numpy(zero_copy_only=False) != float(value)
    left = sums_of(keep, counts)
    return as_lists(items.filter(keep), left, ~is_valid(column) | ((left == 0) & (counts > 0)))


def _kind_of_values(items: pa.Array) -> LabelKind:
    if pa.types.is_large_string(items.type):
        return "class"
    values = pc.unique(items).to_numpy()
    if values.dtype.kind == "i" and 0 <= values.min() <= values.max() <= MAX_OWN_POSITION:
        return "class"
    are_whole = (np.isfinite(values) & (values == np.trunc(values))).all()
    are_few = len(values) <= max(_FEW_CLASSES, len(items) // _RECORDS_PER_CLASS)
    return "class" if are_whole and are_few else "continuous"


def _continuous(name: str, counts: Ints, numbers: NDArray[np.float64], spec: LabelSpec) -> Labels:
    edges = spec.edges
    if edges is None:
        ordered = np.sort(numbers)
        cuts = np.unique(ordered[np.arange(1, _BINS) * len(ordered) // _BINS])
        edges = tuple(cuts[(cuts > ordered[0]) & np.isfinite(cuts)].tolist())
    values = np.full(len(counts), np.nan)
    values[counts > 0] = numbers
    bins = np.searchsorted(edges, numbers, "right").astype(np.int32)
    return Labels(name, "continuous", counts > 0, edges_of(counts), bins, (), values, edges)


def _classes(name: str, items: pa.Array, spec: LabelSpec) -> tuple[Classes, NDArray[np.int32]]:
    if spec.names and pa.types.is_large_string(items.type):
        spec = replace(spec, classes=spec.names)
    if spec.classes and isinstance(spec.classes[0], str):
        items = items.cast(pa.large_string())
    elif spec.classes:
        items = _cast(name, items, pa.int64(), "text where the known classes are numbers")
    found = pc.unique(items).sort().to_pylist()
    new = sorted(set(found) - set(spec.classes))
    if new and spec.is_closed:
        fix = "take the classes from a dataset that has them all; for lists, --label-kind multi"
        what = f"has {len(new):,} classes that --classes-from lacks: {some(list(map(repr, new)))}"
        raise _refusal(name, what, fix)
    classes: Sequence[int | str] = (*spec.classes, *new)
    are_positions = spec.classes == tuple(range(len(spec.classes))) and isinstance(found[0], int)
    if are_positions and 0 <= found[0] <= found[-1] <= MAX_OWN_POSITION:
        classes = range(max(found[-1] + 1, len(spec.classes)))
    positions = pc.index_in(items, pa.array(classes, items.type))
    return tuple(classes), positions.to_numpy()
