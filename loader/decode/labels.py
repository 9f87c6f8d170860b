"""Making `__label__` from the index's column."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarfold.loader.fetch.ragged import counts_of
from tarfold.loader.fetch.reader import RawSamples
from tarfold.shards.format import LabelKind
from tarfold.shards.format.index import soft_column
from tarfold.shards.format.manifest import Manifest


@dataclass(frozen=True)
class Labeller:
    """Gives samples their labels: a class, a number, or a row of numbers."""

    kind: LabelKind
    classes: int
    #: The index's column with a soft label's rows.
    soft: str | None = None

    @classmethod
    def of(cls, manifest: Manifest) -> "Labeller | None":
        kind = manifest.label_kind
        return cls(kind, len(manifest.classes), soft_column(manifest)) if kind else None

    @property
    def gives_rows(self) -> bool:
        return self.kind == "multi" or self.soft is not None

    def batch(self, raw: RawSamples, start: int, stop: int) -> NDArray[Any]:
        if self.soft:
            column, rows = (
                raw.numbers[self.soft],
                np.zeros((stop - start, self.classes), np.float32),
            )
            rows[counts_of(column, start, stop) > 0] = column.between(start, stop).reshape(
                -1, self.classes
            )
            return rows
        column = raw.numbers["label"]
        items = column.between(start, stop)
        if self.kind != "multi":
            return items.astype(np.int64 if self.kind == "class" else np.float32)
        hot = np.zeros((stop - start, self.classes), np.float32)
        hot[np.arange(stop - start).repeat(counts_of(column, start, stop)), items] = 1
        return hot

    def samples(self, raw: RawSamples, start: int, stop: int) -> list[Any]:
        if self.gives_rows:
            return list(self.batch(raw, start, stop))
        return list(raw.numbers["label"].between(start, stop).tolist())
