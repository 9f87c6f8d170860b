"""Making `__label__` from the index's column."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarfold.loader.fetch.ragged import counts_of
from tarfold.loader.fetch.reader import RawSamples
from tarfold.shards.format import LabelKind
from tarfold.shards.format.manifest import Manifest


@dataclass(frozen=True)
class Labeller:
    """Gives samples their labels: a class, a number, or a row of ones and zeros."""

    kind: LabelKind
    classes: int

    @classmethod
    def of(cls, manifest: Manifest) -> "Labeller | None":
        return cls(manifest.label_kind, len(manifest.classes)) if manifest.label_kind else None

    def batch(self, raw: RawSamples, start: int, stop: int) -> NDArray[Any]:
        column = raw.numbers["label"]
        items = column.between(start, stop)
        if self.kind != "multi":
            return items.astype(np.int64 if self.kind == "class" else np.float32)
        hot = np.zeros((stop - start, self.classes), np.float32)
        hot[np.arange(stop - start).repeat(counts_of(column, start, stop)), items] = 1
        return hot

    def samples(self, raw: RawSamples, start: int, stop: int) -> list[Any]:
        if self.kind == "multi":
            return list(self.batch(raw, start, stop))
        return list(raw.numbers["label"].between(start, stop).tolist())
