"""Python values, as a `map` function or a JSON member gives them, as a record's values."""

import io
import reprlib
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import numpy as np
from PIL import Image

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


def to_record(sample: Any, features: Mapping[str, Feature]) -> Record:
    """Turn a dict into a record. The types of its earlier `features` hold where values fit."""
    if not isinstance(sample, Mapping):
        raise BadValueError(
            f"map must return a dict, not {type(sample).__name__}",
            "end it with `return record`; to leave a record out, `return []`",
        )
    record = {}
    for name, value in sample.items():
        if not isinstance(name, str):
            raise BadValueError(f"map returned the key {name!r}, which is no str")
        before = features.get(name)
        if before and before.steps is not None and isinstance(value, list):
            steps = [_like(before, step) for step in value]
            record[before.source_name, True] = join_steps(name, steps)
        else:
            record[name, False] = _like(before, value) if before else to_value(name, value)
    return record


def sample_record(sample: Any, skips: Callable[[str], bool], outer: str = "") -> Record:
    """Turn any dict of an iterable into a record. The fields of dicts in it are outer/inner."""
    if not (isinstance(sample, Mapping) and all(isinstance(key, str) for key in sample)):
        raise BadValueError(f"it is no dict with names as keys, but {reprlib.repr(sample)}")
    record: Record = {}
    for key, given in sample.items():
        name, value = outer + key, _stored(given)
        items = value if isinstance(value, list) else []
        if items and all(isinstance(item, Mapping) for item in items):
            value = {field: [item.get(field) for item in items] for field in items[0]}
        if isinstance(value, Mapping):
            record |= sample_record(value, skips, f"{name}/")
        elif skips(name) or (isinstance(value, float | np.floating) and np.isnan(value)):
            record[name, False] = ABSENT
        elif items and all(isinstance(item, list) for item in items):
            record[name, True] = join_steps(name, [to_value(name, one, "double") for one in items])
        elif (
            isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.name in TYPE_OF_DTYPE
        ):
            record[name, False] = Value(
                TYPE_OF_DTYPE[value.dtype.name], value.astype(value.dtype.name)
            )
        else:
            record[name, False] = to_value(name, value, "double")
    return record


def _stored(value: Any) -> Any:
    """Turn images into files, and tensors into arrays or numbers."""
    if isinstance(value, list | tuple):
        return [_stored(item) for item in value]
    if isinstance(value, Mapping) and value.keys() == {"bytes", "path"} and value["bytes"]:
        return value["bytes"]
    if isinstance(value, Image.Image):
        value.save(file := io.BytesIO(), "PNG" if value.mode in _PNG_MODES else "TIFF")
        return file.getvalue()
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = (value.float() if str(value.dtype).endswith("bfloat16") else value).numpy()
    return value[()] if isinstance(value, np.ndarray) and not value.ndim else value


def _like(before: Feature, value: Any) -> Value:
    """Convert a value so that a member stays one, and so does a list of numbers, if it can."""
    if before.source_type == "member" and isinstance(value, str | bytes):
        return Value("member", to_value(before.name, value).items)
    is_flat = (
        isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.name in TYPE_OF_DTYPE
    )
    if before.content == "number" and is_flat:
        return Value(TYPE_OF_DTYPE[value.dtype.name], value.astype(value.dtype.name, copy=False))
    return to_value(before.name, value, "double" if before.dtype == "float64" else "float")


def to_value(name: str, value: Any, floats: str = "float") -> Value:
    """Turn a Python value into a record's. Floats get the type `floats`, and None is absent."""
    if value is None:
        return ABSENT
    items = list(value) if isinstance(value, list | tuple) else [value]
    if not items:
        return Value(None, [])
    if all(isinstance(item, str | bytes | bytearray) for item in items):
        return Value(
            "bytes", [one.encode() if isinstance(one, str) else bytes(one) for one in items]
        )
    if all(isinstance(item, Real | np.bool_) for item in items):
        return _numbers(name, items, floats)
    if all(hasattr(item, "__array__") for item in items):
        arrays = [np.asarray(item) for item in items]
        if all(array.dtype.kind in "biufc" and array.itemsize <= 16 for array in arrays):
            # Bytes in the machine's order, like all other numbers.
            return Value("array", [array.astype(array.dtype.name, copy=False) for array in arrays])
    raise BadValueError(
        f"{name!r} is a {type(value).__name__} that a shard cannot hold",
        "numbers, str, bytes, NumPy arrays of numbers, or a list of one of these",
    )


def _numbers(name: str, items: list[Any], floats: str) -> Value:
    numbers = np.array(items)
    if numbers.dtype.kind == "f":
        kind = (
            TYPE_OF_DTYPE.get(numbers.dtype.name, "float")
            if isinstance(items[0], np.generic)
            else floats
        )
        return Value(kind, numbers.astype(NUMBER_TYPES[kind]))
    if numbers.dtype.kind not in "biu" or numbers.max() > np.iinfo(np.int64).max:
        raise BadValueError(f"{name!r} has a number that int64 cannot hold", "return it as str")
    return Value("int64", numbers.astype(np.int64))
