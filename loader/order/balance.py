"""Drawing samples with replacement, so that each class gets a chosen share of an epoch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tarfold.shards.arrays import Ints, edges_of
from tarfold.shards.errors import UsageError
from tarfold.shards.hashing import derive, scramble, uniform

Weights = Literal["classes"] | Sequence[float] | Mapping[Any, float]


@dataclass(frozen=True, eq=False)
class Balance:
    """Draws a view's samples by the weights of their classes."""

    #: Class c has the view's positions members[first[c]:first[c + 1]].
    members: Ints
    first: Ints
    #: Zero for a class that has no members.
    weights: NDArray[np.float64]

    @classmethod
    def of(cls, given: Weights, labels: pa.ChunkedArray, classes: Sequence[Any]) -> "Balance":
        column = labels.combine_chunks()
        is_multi = pa.types.is_list(column.type)
        if column.null_count or (not is_multi and pc.any(pc.less(column, 0)).as_py()):
            raise UsageError(
                "balance needs a label on every sample", fix="a view from ds.split(fold)"
            )
        if is_multi:
            # Samples with no label at all form one more class.
            bare = np.flatnonzero(column.value_lengths().to_numpy() == 0)
            owners = np.append(pc.list_parent_indices(column).to_numpy(), bare)
            kinds = np.append(column.flatten().to_numpy(), np.full(len(bare), len(classes)))
        else:
            owners, kinds = np.arange(len(column)), column.to_numpy()
        counts = np.bincount(kinds, minlength=len(classes) + 1)
        weights = _weights(given, classes, counts[:-1] > 0) * (counts[:-1] > 0)
        if not weights.any():
            raise UsageError("balance gives no weight to any class that this view has")
        weights = np.append(weights, weights[weights > 0].min() if counts[-1] else 0)
        return cls(owners[np.argsort(kinds, kind="stable")], edges_of(counts), weights)

    def draw(self, key: int, places: Ints) -> Ints:
        """Draw for each place a class, by the weights, and then any of its members."""
        ends = np.cumsum(self.weights)
        kinds = np.searchsorted(ends / ends[-1], uniform(derive(key, 0), places), "right")
        counts = np.diff(self.first)[kinds].astype(np.uint64)
        within = (scramble(derive(key, 1), places) % counts).astype(np.int64)
        return self.members.take(self.first[kinds] + within)


def _weights(given: Weights, classes: Sequence[Any], occurs: Any) -> NDArray[np.float64]:
    if isinstance(given, str) and given == "classes":
        return np.ones(len(classes))
    values: Any = given
    if isinstance(given, Mapping):
        found, known = f"the classes {classes!r:.300}", set(classes)
        for name in given:
            if name not in known:
                raise UsageError(f"balance names {name!r}, which is no class", found=found)
        for name, is_there in zip(classes, occurs, strict=True):
            if is_there and name not in given:
                raise UsageError(
                    f"balance has no weight for {name!r}", fix="0, to leave that class out"
                )
        values = [given.get(name, 0) for name in classes]
    try:
        weights = np.asarray(values, np.float64)
    except (TypeError, ValueError, OverflowError):
        weights = np.empty(0)
    if weights.shape != (len(classes),) or not (np.isfinite(weights) & (weights >= 0)).all():
        raise UsageError(
            f"balance takes 'classes', or a weight of 0 or more for each of the {len(classes)} "
            f"classes, not {given!r:.200}"
        )
    return weights
