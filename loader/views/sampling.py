"""A loader's options that decide which samples each step has, and to which length it is padded."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from tarfold.loader.batch.options import BatchInputs
from tarfold.loader.batch.specs import ColumnSpec
from tarfold.loader.order.draws import (
    Balance,
    SampleWeights,
    Weights,
    checked_weights,
    proportions_of,
)
from tarfold.loader.order.mixing import LEAST_SHARE, MixOrder, MixPass
from tarfold.loader.order.runs import RunTape
from tarfold.loader.order.schedule import LEAST_SORTED_STEPS, Buckets, Schedule
from tarfold.loader.order.spread import SpreadTape
from tarfold.loader.order.state import order_of
from tarfold.loader.order.tape import Order, Shuffle, Tape
from tarfold.loader.views.by_id import ById
from tarfold.loader.views.pitfalls import holdout_warnings
from tarfold.loader.views.view import SingleView, View
from tarfold.shards.arguments import one_of, switch, whole_number
from tarfold.shards.arrays import Ints, cut
from tarfold.shards.errors import UsageError, some
from tarfold.shards.format.manifest import digest
from tarfold.shards.hashing import derive

#: `balance` takes so many ranges of a continuous label for its classes.
_RANGES = 10
#: Weights may have been float32.
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Sampling:
    """The checked options of an order. It makes the schedule for any number of ranks."""

    #: The view, in the order that the tapes count through.
    view: View
    seed: int
    shuffle: Shuffle
    drop_last: bool
    steps: int | None
    #: For each of the view's components: its tape, its classes' weights, and its samples'.
    tapes: Sequence[Tape]
    balances: Sequence[Balance] = ()
    weights: Sequence[SampleWeights] = ()
    #: For a mix: each component's share of every batch.
    shares: tuple[float, ...] | None = None
    #: Whether `drop_last` was left out for an unshuffled mix, as it is for validation.
    may_validate: bool = False
    #: The key that steps are sorted by, and its lengths.
    bucket: tuple[str, Buckets] | None = None

    @classmethod
    def of(
        cls,
        view: View,
        shuffle: Shuffle,
        seed: int,
        drop_last: bool | None,
        steps: int | None,
        balance: Weights | None,
        weights: Any,
    ) -> "Sampling":
        """Check the loader's arguments of these names."""
        shuffle = one_of("shuffle", shuffle, True, False, "full")
        seed = whole_number("seed", seed, 0)
        shares = view.shares
        if weights is not None and balance is not None:
            raise UsageError("weights cannot go with balance, which has weights of its own")
        balances = [] if balance is None else [_balance(one, balance) for one in view.components]
        drawn = [] if weights is None else _weights(view, weights)
        shuffle = "full" if shuffle == "full" or balances else bool(shuffle or drawn)
        steps = None if steps is None else whole_number("steps", steps, 1, 2**48)
        sizes = [len(one) for one in view.components]
        is_endless = bool(shares and (shuffle or steps or not _are_alike(shares, sizes)))
        may_validate = bool(shares) and drop_last is None and not (shuffle or steps)
        drop_last = bool(shuffle or is_endless) if drop_last is None else drop_last
        if not (drop_last := switch("drop_last", drop_last)) and is_endless:
            raise UsageError(
                "a mix that is shuffled, weighted or given steps has no last step to pad",
                fix="leave out drop_last; or, to get each sample once, those options",
            )
        # Without shuffle=True, the tape's order is 1. None lets the manifest choose.
        arranged, order = (view.for_shuffling(), None) if shuffle is True else (view, 1)
        if drawn and arranged is not view:  # blending would move samples away from their weights
            arranged, order = view, 2
        tapes = [one.tape(seed, order) for one in view.components]
        if shares:  # so that a view that is there twice does not give each sample twice in a row
            tapes = [replace(tape, seed=derive(seed, number)) for number, tape in enumerate(tapes)]
        options = seed, shuffle, drop_last, steps
        return cls(arranged, *options, tapes, balances, drawn, shares, may_validate)

    @property
    def samples(self) -> int:
        return len(self.view)

    @property
    def is_mix(self) -> bool:
        return self.shares is not None

    @property
    def is_drawn(self) -> bool:
        """Whether an epoch may leave out or repeat samples, other than at its end."""
        return bool(self.balances or self.weights or self.steps or (self.is_mix and self.drop_last))

    @property
    def order_number(self) -> int:
        return max(tape.number for tape in self.tapes)

    @property
    def fingerprint(self) -> str:
        return self._of_all([one.selection.reader.fingerprint for one in self.view.components])

    def resuming(self, saved: Mapping[str, Any]) -> "Sampling":
        """Return the sampling in which a state goes on, as far as the options leave that open."""
        number = order_of(saved, [tape.number for tape in (Tape, SpreadTape, RunTape)])
        if self.shares is None:
            return replace(self, tapes=[self.view.components[0].tape(self.seed, number)])
        # Earlier releases had only the endless order. A last digit of a weight may change that.
        drop_last = self.drop_last or (self.may_validate and saved.get("drop_last") is True)
        shares = tuple(saved["mix"]) if _are_alike(self.shares, saved.get("mix")) else self.shares
        return replace(self, shares=shares, drop_last=drop_last)

    def schedule(self, global_batch: int) -> Schedule:
        """Make the schedule for global batches of this size."""
        redraws = [weights.redraw for weights in self.weights]
        chunk = LEAST_SORTED_STEPS if self.bucket else 1
        draws = [balance.draw for balance in self.balances]
        orders = tuple(
            Order(tape, global_batch, self.shuffle, self.drop_last, draw, redraw, chunk)
            for tape, draw, redraw in zip_longest(self.tapes, draws, redraws)
        )
        buckets = self.bucket and self.bucket[1]
        if (shares := self.shares) is None:
            return Schedule(orders[0], self.steps, buckets)
        if not self.drop_last:
            sizes = tuple(tape.samples for tape in self.tapes)
            tape = Tape(sum(sizes), max(one.sample_bytes for one in self.tapes), self.seed)
            order = MixPass(tape, global_batch, False, False, least_chunk=chunk, sizes=sizes)
            return Schedule(order, None, buckets)
        least = sum(shares) * LEAST_SHARE / global_batch
        if lost := [number for number, share in enumerate(shares) if 0 < share < least]:
            raise UsageError(
                f"the weight of view {lost[0]} is so small that it might never be drawn",
                fix=f"at least 1/{global_batch / LEAST_SHARE:,.0f} of all weights, or 0",
            )
        steps = self.steps or max(self.samples // global_batch, 1)
        return Schedule(MixOrder(orders, shares, global_batch), steps, buckets)

    def facts(self, global_batch: int) -> dict[str, Any]:
        """Collect all that must be the same for a position to mean the same samples."""
        balances = [digest(one.weights.tolist()) for one in self.balances]
        scaled = [f"balance {proportions_of(one.weights)}" for one in self.balances]
        scaled += [one.proportions for one in self.weights]
        for view, balance in zip(self.view.components, self.balances, strict=False):
            if view.has_own_label:
                balances.append(balance.digest)
                scaled.append(balance.digest)
        return {
            "data": self.fingerprint,
            "view": self.view.digest,
            "seed": self.seed,
            "shuffle": self.shuffle,
            "balance": self._of_all(balances) if balances else None,
            "drop_last": self.drop_last,
            "global_batch": global_batch,
            "steps": self.steps,
            "weights": self._of_all([one.digest for one in self.weights]) if self.weights else None,
            "bucket": self.bucket and self.bucket[0],
            "mix": self.shares and list(self.shares),
            "proportions": digest(scaled) if scaled else None,
            "lengths": self.bucket and self.bucket[1].digest,
        }

    def pitfalls(self) -> Iterator[str]:
        """Yield a warning for each way in which the order is not what its options suggest."""
        if self.may_validate and self.drop_last:
            yield (
                "a pass over this mix leaves out some samples and repeats others, since it follows "
                "its weights or a state's order; to validate on each sample once, give no weights "
                "and load no state. To train on it, give shuffle=True, or drop_last=True"
            )
        for view, tape in zip(self.view.components, self.tapes, strict=True):
            if self.shuffle and view.selection.manifest.holdouts and not view.has_own_label:
                yield from holdout_warnings(view.drawn_on())
            if self.shuffle is True and tape.number == 1 and view.is_sorted_by_label(tape):
                yield (
                    "select has sorted these samples by their label, and shuffle=True keeps "
                    'neighbours together, so a batch has few labels; give shuffle="full", or '
                    "select them in the dataset's order"
                )

    def _of_all(self, digests: list[str]) -> str:
        return digest(digests) if self.is_mix or len(digests) > 1 else digests[0]


def _are_alike(shares: Sequence[float], others: Any) -> bool:
    """Say whether these are weights in the same proportions, but for rounding."""
    if not isinstance(others, list | tuple) or len(others) != len(shares):
        return False
    if not (all(isinstance(one, Real) for one in others) and max(others) > 0):
        return False
    return np.allclose(np.divide(others, max(others)), shares, rtol=_ROUNDING, atol=0)


def _weights(view: View, given: Any) -> list[SampleWeights]:
    """Cut the weights of all samples into those of each component, within which they count."""
    given = ById(view).lined_up("weights", given) if isinstance(view, SingleView) else given
    weights = checked_weights("weights", given, len(view), "sample")
    parts = cut(weights, np.array([len(one) for one in view.components]))
    if idle := [number for number, own in enumerate(parts) if not own.any()]:
        raise UsageError(f"the weights of view {idle[0]} are all 0", fix="leave it out of the mix")
    return [SampleWeights.of(own, len(own)) for own in parts]


def _balance(view: SingleView, weights: Any) -> Balance:
    manifest, labels = view.selection.manifest, view.labels()
    if manifest.label_kind is None:
        raise UsageError("balance needs a label", fix="convert the data with --label")
    if manifest.label_kind != "continuous":
        if hasattr(weights, "iloc") and set(weights.index) == set(manifest.named_classes):
            weights = dict(weights)  # as from value_counts, which sorts the classes by their size
        return Balance.of(weights, labels, list(manifest.named_classes))
    # Ranges of equal width. The folds' bins have equal counts already.
    values = labels.to_numpy()
    known = values[np.isfinite(values)]
    edges = np.histogram_bin_edges(known, _RANGES)[1:-1]
    ranges = np.where(np.isnan(values), -1, edges.searchsorted(values, "right"))
    return Balance.of(weights, pa.chunked_array([ranges]), range(_RANGES))


def lengths_for(option: str, key: str, view: View, inputs: BatchInputs) -> Ints:
    """Return a loaded feature's length at each of a view's positions."""
    lists = [feature.key for feature in inputs.features if feature.has_length]
    if key not in lists:
        raise UsageError(
            f"{option} needs all lengths beforehand, and {key!r} is no loaded list or sound",
            found=some(lists, 12) or "none",
            fix="" if option == "bucket" else "for a transform's key, one length or Pad('batch')",
        )
    return view.lengths(inputs.renamed.get(key, key), inputs.options.sounds)


def step_lengths(
    specs: Mapping[str, ColumnSpec], known: Mapping[str, Ints], view: View, inputs: BatchInputs
) -> dict[str, Ints]:
    """Return all lengths of each list that is padded to one of several. Some may be `known`."""
    found = {}
    for key, spec in specs.items():
        if len(spec.lengths) < 2:
            continue
        own = known[key] if key in known else lengths_for("a Pad with a list", key, view, inputs)
        may_be_cut = spec.truncates or inputs.options.by_sample  # as a transform may do
        if not may_be_cut and (too_long := own > spec.lengths[-1]).any():
            raise UsageError(
                f"{too_long.sum():,} samples' {key!r} are longer than {spec.lengths[-1]:,}",
                fix=f"one more length, of {own.max()}; or truncate=True",
            )
        found[key] = own
    return found
