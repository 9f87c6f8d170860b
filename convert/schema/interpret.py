"""A record's features as the values that the schema says they are."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarfold.convert.records.record import BadValueError, Record, Value, is_present
from tarfold.convert.schema.specs import Spec
from tarfold.convert.sources.tfrecord.tensor import parse_tensor
from tarfold.shards.format.features import Feature


class Interpreter:
    """Turns records into the values that a schema says they hold."""

    def __init__(self, features: Sequence[Feature], specs: Mapping[str, Spec]) -> None:
        self._specs = specs
        self._features = {
            (feature.source_name, feature.steps is not None): (number, feature)
            for number, feature in enumerate(features)
        }

    def values(self, record: Record) -> Iterator[tuple[int, Feature, Any, list[int] | None]]:
        """Yield (number, feature, flat items, steps) for each feature that is present.

        The items are an array for numbers and for arrays of one shape, and otherwise a list.
        """
        for key in sorted(record):
            value = record[key]
            if key not in self._features or not is_present(value):
                continue
            number, feature = self._features[key]
            items = value.items
            if feature.content == "number":
                items = np.asarray(items, feature.dtype)
            elif feature.content == "text":
                items = [item.decode() for item in items]
            elif feature.content != "array":
                items = list(items)
            else:
                spec = self._specs.get(feature.source_name)
                if spec and spec.meaning == "array":
                    value = as_arrays(feature.name, spec, value)
                    items = list(value.items)
                elif value.type != "array":
                    items = [parse_tensor(item) for item in items]
                if feature.storage == "packed":
                    items = np.array(items, feature.dtype).reshape(-1, *feature.item_shape)
            yield number, feature, items, value.steps

    def sample(self, record: Record) -> dict[str, Any]:
        """Return what `Dataset(decode=False)[i]` gives, with arrays that the caller may change."""
        return {
            feature.name: feature.nest(_writable(items), steps)
            for _, feature, items, steps in self.values(record)
        }


def _writable(items: Any) -> Any:
    if isinstance(items, list):
        return [_writable(item) for item in items]
    return items.copy() if isinstance(items, np.ndarray) and not items.flags.writeable else items


def as_arrays(name: str, spec: Spec, value: Value) -> Value:
    """Make one array of each byte string, or of each number list (in a feature list, each step)."""
    if value.type is None and not value.steps:
        return value
    if value.type == "array":
        arrays = [_reshape(name, spec, _cast(name, spec, item.ravel())) for item in value.items]
        return Value(value.type, arrays, value.steps)
    if value.type in ("bytes", "member"):
        arrays = [_from_bytes(name, spec, item) for item in value.items]
        return Value(value.type, arrays, value.steps)
    numbers = _cast(name, spec, np.asarray(value.items))
    if value.steps is None:
        return Value(value.type, [_reshape(name, spec, numbers)])
    steps = np.split(numbers, np.cumsum(value.steps[:-1], dtype=np.int64))
    return Value(value.type, [_reshape(name, spec, step) for step in steps], [1] * len(steps))


def _from_bytes(name: str, spec: Spec, data: bytes) -> NDArray[Any]:
    _check_size(name, spec, len(data), np.dtype(spec.dtype).itemsize, "bytes")
    if spec.dtype == "bool" and data.translate(None, b"\0\1"):
        raise BadValueError(f"{name!r} has bytes other than 0 and 1, so it is no {spec}", "uint8")
    return np.frombuffer(data, spec.dtype).reshape(spec.shape)


def _reshape(name: str, spec: Spec, numbers: NDArray[Any]) -> NDArray[Any]:
    _check_size(name, spec, len(numbers), 1, "values")
    return numbers.reshape(spec.shape)


def _check_size(name: str, spec: Spec, size: int, unit: int, what: str) -> None:
    needed = abs(math.prod(spec.shape)) * unit
    open_ended = -1 in spec.shape
    if size % needed if open_ended else size != needed:
        raise BadValueError(
            f"{name!r} has {size} {what}, but {spec} takes "
            f"{'a multiple of ' if open_ended else ''}{needed}",
            "another type or shape in --feature; `tarfold inspect` suggests some",
        )


def _cast(name: str, spec: Spec, numbers: NDArray[Any]) -> NDArray[Any]:
    if numbers.dtype == spec.dtype:
        return numbers
    with np.errstate(all="ignore"):
        cast = numbers.astype(spec.dtype)
        back = cast.real.astype(numbers.dtype)
    # Between signed and unsigned types a value can wrap there and back again.
    changed = ((back != numbers) | ((cast.real < 0) != (numbers < 0))) & ~(
        np.isnan(numbers) & np.isnan(cast)
    )
    if changed.any():
        raise BadValueError(
            f"{name!r} has the value {numbers[changed][0]}, which {spec.dtype} cannot hold",
            f"{numbers.dtype} in --feature, which keeps every value",
        )
    return cast
