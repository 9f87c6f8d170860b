"""`--feature NAME=SPEC`: what the user says that a feature means."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarfold.convert.example import BadValueError, Value
from tarfold.shards.errors import UsageError
from tarfold.shards.tar import MAX_AXES, MAX_VALUES

WORDS = ("bytes", "text", "image", "rgba", "mask", "audio", "tensor", "skip")
DTYPES = (
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *("float16", "float32", "float64", "complex64", "complex128", "bool"),
)
_ARRAY = re.compile(r"(\w+?)(?:[\[(]((?:(?:-1|[0-9]+)(?:,(?:-1|[0-9]+))*,?)?)[\])])?")


@dataclass(frozen=True)
class Spec:
    #: One of WORDS, or "array".
    meaning: str
    dtype: str = ""
    #: One axis may be -1, which takes whatever is left.
    shape: tuple[int, ...] = ()
    #: A hint says what the feature's bytes mean, but lets it hold numbers or arrays instead.
    is_hint: bool = field(default=False, compare=False)

    def __str__(self) -> str:
        if self.meaning != "array":
            return self.meaning
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"


def parse_spec(name: str, text: str) -> Spec:
    compact = "".join(str(text).lower().split())
    if compact in WORDS:
        return Spec(compact)
    match = _ARRAY.fullmatch(compact)
    if match and match[1] in DTYPES:
        axes = "-1" if match[2] is None else match[2]
        shape = tuple(int(axis) for axis in axes.split(",") if axis)
        size = abs(math.prod(shape))
        if shape.count(-1) <= 1 and len(shape) <= MAX_AXES and 0 < size <= MAX_VALUES:
            return Spec("array", match[1], shape)
    raise UsageError(
        f"cannot read {text!r} as what the feature {name!r} holds",
        fix=f"a type and shape such as float64[3,4096] or uint8[-1,3], with at most one -1, "
        f"or one of {', '.join(WORDS)}. The types are {', '.join(DTYPES)}",
    )


def parse_specs(features: Mapping[str, str] | None) -> dict[str, Spec]:
    return {name: parse_spec(name, text) for name, text in sorted((features or {}).items())}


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
