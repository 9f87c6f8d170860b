"""A conversion's options, checked before any work starts."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tarfold.convert.scan import ScanOptions
from tarfold.convert.specs import Spec
from tarfold.shards.errors import UsageError, explain, whole_number

MAX_FOLDS = 1000
_SIZE = re.compile(r"(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?", re.IGNORECASE)


@dataclass(frozen=True)
class Options:
    label: str | None = None
    id: str | None = None
    folds: int = 5
    seed: int = 0
    shard_size: int = 128_000_000
    specs: Mapping[str, Spec] = field(default_factory=dict)
    skip_corrupt: bool = False

    def __post_init__(self) -> None:
        limits = {"folds": (1, MAX_FOLDS), "seed": (0,), "shard_size": (1,)}
        for name, bounds in limits.items():
            object.__setattr__(self, name, whole_number(name, getattr(self, name), *bounds))

    @property
    def for_scan(self) -> ScanOptions:
        keep = tuple(name for name in (self.label, self.id) if name is not None)
        return ScanOptions(self.specs, keep, self.skip_corrupt)

    @property
    def for_manifest(self) -> dict[str, Any]:
        return {
            "seed": self.seed,
            "shard_size": self.shard_size,
            "features": {name: str(spec) for name, spec in self.specs.items()},
            "skip_corrupt": self.skip_corrupt,
        }


def parse_size(size: str | int) -> int:
    """Bytes from a number, or from text such as "128MB" (by 1,000s) or "1.5GiB" (by 1,024s)."""
    if not isinstance(size, str):
        return size
    match = _SIZE.fullmatch(size.strip())
    if not match:
        raise UsageError(explain(f"cannot read {size!r} as a size", fix="128MB, 1.5GB or 64MiB"))
    power = " kmgt".index((match[2] or " ").lower())
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)
