"""A loader's options that decide which samples each step has."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

import numpy as np
import pyarrow as pa

from tarfold.loader.fetch.table import read_table
from tarfold.loader.mixes import Mix
from tarfold.loader.order.balance import Balance, Weights
from tarfold.loader.order.mixing import LEAST_SHARE, MixOrder
from tarfold.loader.order.packing import Packing
from tarfold.loader.order.schedule import LEAST_SORTED_STEPS, Buckets, Schedule
from tarfold.loader.order.tape import Order, Shuffle, Tape
from tarfold.loader.order.view import Blend, Rows
from tarfold.loader.order.weights import SampleWeights
from tarfold.loader.selection import Selection
from tarfold.shards.arguments import one_of, switch, whole_number
from tarfold.shards.errors import UsageError
from tarfold.shards.format.features import LABEL
from tarfold.shards.format.manifest import digest
from tarfold.shards.hashing import derive

#: `balance` takes so many ranges of a continuous label for its classes.
_RANGES = 10


@dataclass(frozen=True)
class Sampling:
    """Makes a loader's schedule for any number of ranks, and the facts that a state must share."""

    selections: Sequence[Selection]
    #: The weights of a mix, or None for one view.
    shares: tuple[float, ...] | None
    seed: int
    shuffle: Shuffle
    drop_last: bool
    steps: int | None
    #: For each view: what its positions count through, its tape, and its classes' weights.
    rows: Sequence[Rows | Packing]
    tapes: Sequence[Tape]
    balances: Sequence[Balance] = ()
    weights: SampleWeights | None = None
    #: The key that steps are sorted by, and its lengths.
    bucket: tuple[str, Buckets] | None = None

    @classmethod
    def of(
        cls,
        data: Selection | Mix,
        shuffle: Shuffle,
        seed: int,
        drop_last: bool | None,
        steps: int | None,
        balance: Weights | None,
        weights: Any,
    ) -> "Sampling":
        """Check the options, which are the loader's."""
        shuffle, seed = (
            one_of("shuffle", shuffle, True, False, "full"),
            whole_number("seed", seed, 0),
        )
        selections, shares = (
            (data.selections, data.weights) if isinstance(data, Mix) else ([data], None)
        )
        if weights is not None and (shares or balance is not None):
            other = "a mix" if shares else "balance"
            raise UsageError(f"weights cannot go with {other}, which has weights of its own")
        balances = [] if balance is None else [_balance(one, balance) for one in selections]
        drawn = None if weights is None else SampleWeights.of(weights, len(data))
        shuffle = "full" if shuffle == "full" or balances else bool(shuffle or drawn)
        drop_last = bool(shuffle or shares) if drop_last is None else switch("drop_last", drop_last)
        if shares and not drop_last:
            raise UsageError("a mix has no last step to pad", fix="leave out drop_last")
        steps = None if steps is None else whole_number("steps", steps, 1, 2**48)
        rows = [
            one.rows_for(shuffle is True) if one.packing is None else one.packing
            for one in selections
        ]
        order = None if shuffle is True else 1
        if drawn and isinstance(rows[0], Blend):  # whose positions are not those of the weights
            rows, order = [selections[0].view], 2
        tapes = [one.tape(seed, order) for one in selections]
        if shares:  # or a view that is there twice would give each sample twice in a row
            tapes = [replace(tape, seed=derive(seed, number)) for number, tape in enumerate(tapes)]
        return cls(
            selections, shares, seed, shuffle, drop_last, steps, rows, tapes, balances, drawn
        )

    @property
    def samples(self) -> int:
        return sum(map(len, self.selections))

    @property
    def order_number(self) -> int:
        return max(tape.number for tape in self.tapes)

    @property
    def fingerprint(self) -> str:
        return self._of_all([one.reader.fingerprint for one in self.selections])

    def in_order(self, number: int) -> "Sampling":
        """Return the sampling for a state that was saved in this order. A mix has one way only."""
        return (
            self
            if self.shares
            else replace(self, tapes=[self.selections[0].tape(self.seed, number)])
        )

    def schedule(self, global_batch: int) -> Schedule:
        """Make the schedule for global batches of this size."""
        redraw = self.weights.redraw if self.weights else None
        window = LEAST_SORTED_STEPS if self.bucket else 1
        orders = tuple(
            Order(
                tape,
                global_batch,
                self.shuffle,
                self.drop_last,
                balance.draw if balance else None,
                redraw,
                window,
            )
            for tape, balance in zip_longest(self.tapes, self.balances)
        )
        buckets = self.bucket and self.bucket[1]
        if self.shares is None:
            return Schedule(orders[0], self.steps, buckets)
        least = sum(self.shares) * LEAST_SHARE / global_batch
        if lost := [number for number, share in enumerate(self.shares) if 0 < share < least]:
            raise UsageError(
                f"the weight of view {lost[0]} is so small that it might never be drawn",
                fix=f"at least 1/{global_batch / LEAST_SHARE:,.0f} of all weights, or 0",
            )
        steps = self.steps or max(self.samples // global_batch, 1)
        return Schedule(MixOrder(orders, self.shares, global_batch), steps, buckets)

    def facts(self, global_batch: int) -> dict[str, Any]:
        """Collect all that must be the same for a position to mean the same samples."""
        balances = [digest(one.weights.tolist()) for one in self.balances]
        return {
            "data": self.fingerprint,
            "view": self._of_all([one.digest for one in self.selections]),
            "seed": self.seed,
            "shuffle": self.shuffle,
            "balance": self._of_all(balances) if balances else None,
            "drop_last": self.drop_last,
            "global_batch": global_batch,
            "steps": self.steps,
            "weights": self.weights and self.weights.digest,
            "bucket": self.bucket and self.bucket[0],
            "mix": self.shares and list(self.shares),
        }

    def _of_all(self, digests: list[str]) -> str:
        return digest(digests) if self.shares else digests[0]


def _balance(selection: Selection, weights: Weights) -> Balance:
    manifest = selection.manifest
    if selection.packing is not None:
        raise UsageError("balance needs a label, and packed rows have none")
    if manifest.label_kind is None:
        raise UsageError("balance needs a label", fix="convert the data with --label")
    labels = read_table(selection.reader, selection.view, [LABEL])[LABEL]
    if manifest.label_kind != "continuous":
        return Balance.of(weights, labels, list(manifest.named_classes))
    # Ranges of equal width. The folds' bins have equal counts already.
    values = labels.to_numpy()
    known = values[np.isfinite(values)]
    edges = np.histogram_bin_edges(known, _RANGES)[1:-1]
    ranges = np.where(np.isnan(values), -1, edges.searchsorted(values, "right"))
    return Balance.of(weights, pa.chunked_array([ranges]), range(_RANGES))
