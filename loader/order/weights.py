"""Drawing samples by a weight for each, in reads that stay as long as the weights allow.

Up to the mean, a weight is *even*: those draws follow the tape, so neighbours come together and no
sample comes twice in a row. What a weight has beyond the mean is drawn at random.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from tarfold.shards.arrays import Ints
from tarfold.shards.errors import UsageError
from tarfold.shards.hashing import derive, uniform


@dataclass(frozen=True, eq=False)
class SampleWeights:
    """Turns positions on a tape into samples, each as often as its weight says on average."""

    #: Running sums of the two parts of the weights.
    even: NDArray[np.float64]
    excess: NDArray[np.float64]
    digest: str

    @classmethod
    def of(cls, given: Any, samples: int) -> "SampleWeights":
        weights = checked_weights("weights", given, samples, "sample")
        digest = xxhash.xxh3_64_hexdigest(weights.astype("<f8").tobytes())
        weights = weights / weights.max()
        even = np.minimum(weights, weights.cumsum()[-1] / samples)
        return cls(even.cumsum(), (weights - even).cumsum(), digest)

    def redraw(self, key: int, positions: Ints) -> Ints:
        """Draw a sample for each position: near it, or else from the excess."""
        even, excess = self.even[-1], self.excess[-1]
        which, where = (uniform(derive(key, number), positions) for number in range(2))
        is_excess = which * (even + excess) < excess
        drawn = _find(self.even, (positions + where) / len(self.even))
        drawn[is_excess] = _find(self.excess, where[is_excess])
        return drawn


def _find(sums: NDArray[np.float64], fractions: NDArray[np.float64]) -> Ints:
    targets = np.minimum(fractions * sums[-1], np.nextafter(sums[-1], 0))
    found: Ints = sums.searchsorted(targets, "right")
    return found


def checked_weights(name: str, given: Any, count: int, noun: str) -> NDArray[np.float64]:
    """Check that there is a weight of 0 or more for each of `count` things, and not all are 0."""
    try:
        weights = np.asarray(given).astype(np.float64, casting="same_kind")
    except (TypeError, ValueError, RuntimeError):
        weights = np.empty(())
    if weights.shape != (count,) or not (np.isfinite(weights) & (weights >= 0)).all():
        raise UsageError(
            f"{name} must be a number of 0 or more for each of the {count:,} {noun}s",
            found=f"{len(weights):,} values, from {weights.min(initial=np.inf)} to "
            f"{weights.max(initial=-np.inf)}"
            if weights.ndim == 1 and len(weights)
            else f"{given!r:.100}",
        )
    if not weights.any():
        raise UsageError(f"{name} are all 0", fix=f"a weight above 0 for at least one {noun}")
    return weights
