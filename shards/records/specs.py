"""`--feature NAME=SPEC`: what the user says that a feature means."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from tarfold.shards.arguments import by_name
from tarfold.shards.errors import UsageError
from tarfold.shards.format import MAX_AXES, MAX_VALUES

WORDS = ("bytes", "text", "image", "rgba", "mask", "audio", "tensor", "skip")
DTYPES = (
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *("float16", "float32", "float64", "complex64", "complex128", "bool"),
)
_ARRAY = re.compile(r"(\w+?)(?:[\[(]((?:(?:-1|[0-9]+)(?:,(?:-1|[0-9]+))*,?)?)[\])])?")


@dataclass(frozen=True)
class Spec:
    """Says what one feature holds."""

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
    """Read the WHAT of `--feature NAME=WHAT`."""
    compact = "".join(str(text).lower().split())
    if compact in WORDS:
        return Spec(compact)
    match = _ARRAY.fullmatch(compact)
    if match and match[1] in DTYPES and len(compact) < 200:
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
    """Read the specs of several features, and sort them by name."""
    given = by_name("features", features, "{'wave': 'float64[3,4096]'}")
    return {name: parse_spec(name, text) for name, text in sorted(given.items())}
