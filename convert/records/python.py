"""Turning dicts of Python values into records: an iterable's, a pipeline's and a `map`'s."""

import datetime
import io
import os
import reprlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import reduce
from itertools import chain, repeat
from numbers import Real
from operator import or_
from types import MappingProxyType, NoneType
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image

from tarfold.convert.records.marks import ROUNDING, Mark, Marks
from tarfold.shards.format.features import Feature
from tarfold.shards.records.record import (
    ABSENT,
    NUMBER_TYPES,
    TYPE_OF_DTYPE,
    BadValueError,
    Record,
    Value,
    join_steps,
)

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
_SIMPLE = frozenset({int, float, bool, str, bytes, NoneType})
_LISTS = (list, tuple)
_NO_MARK = Mark.NONE
_SPELT_AS_TEXT = (datetime.date, datetime.time, datetime.timedelta, Decimal)


class DictReader(NamedTuple):
    """Turns dicts into records. The fields of a dict inside one are features named outer/inner.

    All sources take the same values. The first three fields say how a source stores numbers, and
    must stay as they are, since a record's hash depends on them.
    """

    #: The type of Python's floats, as in `Value`.
    floats: str = "double"
    #: An array with one axis and one of these dtypes is a list of numbers. Others stay arrays.
    list_dtypes: Collection[str] = tuple(TYPE_OF_DTYPE)
    #: Whether NaN is absent, an array with no axis is a number, and a tensor counts as an array
    #: for `list_dtypes`.
    simplifies: bool = True
    skips: Callable[[str], bool] = lambda name: False
    #: For a `map`'s results: the features of its input, which keep their types where values fit.
    earlier: Mapping[str, Feature] = MappingProxyType({})

    #: The features that must be plain numbers or text, and so are never arrays.
    roles: Collection[str] = ()
    #: Reads the file that a media value names in place of its bytes.
    read_file: Callable[[str], bytes] | None = None
    #: Gets what the records do not keep.
    marks: Marks | None = None

    def record(self, sample: Any, outer: str = "") -> Record:
        """Turn a dict into a record. `outer` begins the names of its features."""
        if not (isinstance(sample, Mapping) and _are_all(str, sample)):
            raise BadValueError(f"it is no dict with names as keys, but {reprlib.repr(sample)}")
        record: Record = {}
        for key, given in sample.items():
            name, value = outer + key, given if type(given) in _SIMPLE else self._plain(given)
            if isinstance(value, _LISTS) and (fields := _fields(value)) is not None:
                value = {inner: _picked(name, value, inner) for inner in fields}
            if type(value) is dict:
                found = self.record(value, f"{name}/")
            else:
                found = self._feature(name, _as_numbers(value) if name in self.roles else value)
            if twice := record.keys() & found.keys():
                raise BadValueError(f"two of its values are named {min(twice)[0]!r}", "rename one")
            record |= found
        return record

    def _feature(self, name: str, value: Any) -> Record:
        if self.skips(name):
            return {(name, False): ABSENT}
        earlier, key = self.earlier.get(name), (name, False)
        kinds = set(map(type, value)) if isinstance(value, _LISTS) else set()
        had_steps = earlier and earlier.steps is not None and isinstance(value, list)
        if not had_steps and (kinds == {NoneType} or (self.simplifies and _is_nan(value))):
            found, mark = ABSENT, _NO_MARK
        elif had_steps or _has_steps(value, kinds):
            steps, marks = zip(
                *(self._value(name, one, earlier) for one in value or [None]), strict=True
            )
            key = earlier.source_name if earlier else name, True
            found, mark = join_steps(name, list(steps) if value else []), reduce(or_, marks)
            has_gaps = NoneType in kinds and kinds.isdisjoint(_LISTS)
            if has_gaps or (had_steps and earlier and earlier.has_gaps):
                mark |= Mark.GAPS
        else:
            found, mark = self._value(name, value, earlier)
        mark = mark | Mark.BLANK if found.type is None else mark
        if mark and self.marks is not None and (known := self.marks.get(key, _NO_MARK)) != mark:
            self.marks[key] = known | mark
        return {key: found}

    def _plain(self, value: Any) -> Any:
        """Turn images into their files' bytes, dates into text, and tensors into arrays."""
        if isinstance(value, np.ndarray):
            return value[()] if self.simplifies and not value.ndim else value
        if isinstance(value, _LISTS):
            items = value if set(map(type, value)) <= _SIMPLE else map(self._plain, value)
            return list(items) if isinstance(value, list) else tuple(items)
        if isinstance(value, Mapping):
            if not _is_media(value):
                return dict(value)
            if self.read_file and not value["bytes"]:
                return self.read_file(value["path"]) if value["path"] else None
            return value["bytes"] or dict(value)
        if isinstance(value, Image.Image):
            value.save(file := io.BytesIO(), "PNG" if value.mode in _PNG_MODES else "TIFF")
            return file.getvalue()
        if isinstance(value, _SPELT_AS_TEXT):
            with suppress(TypeError, ValueError):  # `to_value` then names the feature
                return pa.scalar(value).cast(pa.string()).as_py()
        if hasattr(value, "detach") and hasattr(value, "cpu"):
            value = value.detach().cpu()
            value = value.float() if str(value.dtype).endswith("bfloat16") else value
            return self._plain(value.numpy()) if self.simplifies else value
        return value

    def _value(self, name: str, value: Any, earlier: Feature | None) -> tuple[Value, Mark]:
        floats = "double" if earlier and earlier.dtype == "float64" else self.floats
        if earlier and earlier.source_type == "member" and isinstance(value, str | bytes):
            return to_value(name, value)._replace(type="member"), _NO_MARK
        if isinstance(value, np.ndarray) and value.ndim == 1:
            dtypes = TYPE_OF_DTYPE if earlier and earlier.content == "number" else self.list_dtypes
            if (dtype := value.dtype.name) in dtypes:
                return Value(TYPE_OF_DTYPE[dtype], value.astype(dtype)), Mark.LIST
        mark = _NO_MARK
        if isinstance(value, _LISTS):
            kinds, mark = set(map(type, value)), Mark.LIST
            if _are_floats_with_gaps(kinds):
                value = [np.nan if item is None else item for item in value]
            elif NoneType in kinds:
                value = None if len(kinds) == 1 else value
            elif _is_list_of(_LISTS, value) and (array := _as_array(value, floats)) is not None:
                return Value("array", [array]), _rounding(value, array)
        found = to_value(name, value, floats)
        if found.type == "float" and (rounding := _rounding(value, found.items)):
            mark |= rounding
        return found, mark


def result_reader(
    features: Mapping[str, Feature], roles: Collection[str], marks: Marks
) -> DictReader:
    """Make the reader of what a `map` returns. `features` are those of its input."""
    return DictReader("float", (), simplifies=False, earlier=features, roles=roles, marks=marks)


def to_record(result: Any, reader: DictReader) -> Record:
    """Turn what a `map` has returned into a record."""
    if not isinstance(result, Mapping):
        fix = "end it with `return record`; to leave a record out, `return []`"
        raise BadValueError(f"map must return a dict, not {type(result).__name__}", fix)
    for key in result:
        if not isinstance(key, str):
            raise BadValueError(f"map returned the key {key!r}, which is no str")
    return reader.record(result)


def _are_all(kinds: Any, items: Iterable[Any]) -> bool:
    return all(map(issubclass, set(map(type, items)), repeat(kinds)))


def _is_list_of(kinds: Any, value: Any) -> bool:
    return isinstance(value, _LISTS) and len(value) > 0 and _are_all(kinds, value)


def _as_array(lists: Sequence[Any], floats: str) -> NDArray[Any] | None:
    """Turn nested lists into an array, if they hold numbers and have one length at each depth."""
    with suppress(ValueError):
        if (array := np.array(lists)).dtype.kind in "bif":
            return array.astype(NUMBER_TYPES[floats if array.dtype.kind == "f" else "int64"])
    return None


def _is_nan(value: Any) -> bool:
    return isinstance(value, (float, np.floating)) and bool(value != value)


def _has_steps(value: Any, kinds: set[type]) -> bool:
    """Say whether a list of items of these kinds is two lists deep, or has gaps."""
    if NoneType in kinds:
        return not _are_floats_with_gaps(kinds)
    return bool(kinds) and kinds <= {*_LISTS} and not _is_list_of(_LISTS, value[0])


def _are_floats_with_gaps(kinds: set[type]) -> bool:
    """Say whether NaN can take the place of each None among items of these kinds."""
    return kinds - {int} == {float, NoneType}


def _fields(items: Sequence[Any]) -> dict[str, None] | None:
    """Return the keys of all dicts in a list, however deep they lie, or None if it has none."""
    if {dict, *_LISTS}.isdisjoint(map(type, items)):
        return None
    inner = (_fields(one) if isinstance(one, _LISTS) else one for one in items)
    dicts = [one for one in inner if isinstance(one, dict)]
    return dict.fromkeys(chain.from_iterable(dicts)) if dicts else None


def _picked(name: str, value: Any, field: str) -> Any:
    """Replace each dict in some nested lists by one of its fields."""
    if isinstance(value, _LISTS):
        return [_picked(name, one, field) for one in value]
    if value is None or isinstance(value, dict):
        return None if value is None else value.get(field)
    what = f"{name!r} has a {type(value).__name__} among its dicts"
    raise BadValueError(what, "one kind of value in each list")


def _as_numbers(value: Any) -> Any:
    """Turn an array or tensor of up to one axis into NumPy's number, or a list of those."""
    if isinstance(value, _LISTS):
        return list(map(_as_numbers, value))
    if getattr(value, "ndim", 2) > 1 or isinstance(value, np.generic):
        return value
    array = np.asarray(value)
    if isinstance(value, np.ndarray) and not array.size:
        return []
    if array.size and array.dtype.kind in "biuf":
        return list(array) if array.ndim else array[()]
    return value


def _rounding(given: Any, stored: NDArray[Any]) -> Mark:
    """Mark numbers that float32 has changed much."""
    if stored.dtype != np.float32 or (type(given) is float and 1e-37 < abs(given) < 2**18):
        return _NO_MARK
    exact = np.asarray(given, np.float64)
    with np.errstate(invalid="ignore"):
        is_far = (np.abs(stored - exact) >= ROUNDING).any()
    return (
        Mark.ROUNDED if is_far or np.count_nonzero(stored) < np.count_nonzero(exact) else _NO_MARK
    )


def to_value(name: str, value: Any, floats: str = "float") -> Value:
    """Turn a number, string or array, or a list of one of these, into a record's value.

    Python's floats get the type `floats`, and None is absent.
    """
    if value is None:
        return ABSENT
    items = value if isinstance(value, _LISTS) else [value]
    if not items:
        return Value(None, [])
    if _are_all((str, bytes, bytearray), items):
        strings = [one.encode() if isinstance(one, str) else bytes(one) for one in items]
        return Value("bytes", strings)
    if _are_all((Real, np.bool_), items):
        return _numbers(name, items, floats)
    if all(hasattr(item, "__array__") for item in items):
        arrays = [np.asarray(item) for item in items]
        if all(array.dtype.kind in "biufc" and array.itemsize <= 16 for array in arrays):
            # Bytes in the machine's order, like all other numbers.
            return Value("array", [array.astype(array.dtype.name, copy=False) for array in arrays])
    fix = (
        "numbers, str, bytes, arrays, tensors, images, or a dict or a list of one kind of these; "
        "a map's input must be such too, so change other records before they reach convert"
    )
    raise BadValueError(f"{name!r} is a {type(value).__name__} that a shard cannot hold", fix)


def _numbers(name: str, items: Sequence[Any], floats: str) -> Value:
    numbers = np.array(items)
    # NumPy makes floats of whole numbers too, if some are past int64.
    if numbers.dtype.kind == "f" and not (type(items[0]) is int and _are_all(int, items)):
        if isinstance(items[0], np.generic):
            floats = TYPE_OF_DTYPE.get(numbers.dtype.name, "float")
        with np.errstate(over="ignore"):  # the reader has a warning that names the feature
            return Value(floats, numbers.astype(NUMBER_TYPES[floats]))
    if numbers.dtype.kind not in "biu" or (numbers.dtype.kind == "u" and numbers.max() >= 2**63):
        raise BadValueError(f"{name!r} has a number that int64 cannot hold", "return it as str")
    return Value("int64", numbers.astype(np.int64))


def _is_media(value: Mapping[Any, Any]) -> bool:
    """Say whether a dict is Hugging Face's for an image or a sound, and no file's name and size."""
    return (
        value.keys() == {"bytes", "path"}
        and isinstance(value["bytes"], bytes | bytearray | memoryview | None)
        and isinstance(value["path"], str | os.PathLike | None)
    )
