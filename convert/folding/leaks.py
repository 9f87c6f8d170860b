"""Samples that would let a model see its validation data. All arrays here are by dataset row."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from tarfold.convert.folding.keys import Keys, Words
from tarfold.convert.layout import Barred
from tarfold.shards.hashing import Ints
from tarfold.shards.manifest import TRAIN_ONLY, Leak

_EXAMPLES, _ROWS_PER_EXAMPLE = 8, 6


def find_leaks(keys: Keys, folds: Ints) -> Iterator[Leak]:
    """Groups are meant to be shared, so they count only where they cross folds."""
    for kind, key in keys._asdict().items():
        leak = _leak(kind, key, folds)
        if leak and (kind != "group" or leak.crossing_sets):
            yield leak


def _leak(kind: str, key: Words, folds: Ints) -> Leak | None:
    rows = np.flatnonzero((key != 0) & (folds != TRAIN_ONLY))
    # Most data has no repeats at all, and a plain sort shows that soonest.
    ordered = np.sort(key[rows])
    if not (ordered[1:] == ordered[:-1]).any():
        return None
    rows = rows[np.argsort(key[rows], kind="stable")]
    starts = np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1]))
    sizes = np.diff(starts, append=len(rows))
    highest = np.maximum.reduceat(folds[rows], starts)
    lowest = np.minimum.reduceat(np.where(folds[rows] < 0, folds.max(), folds[rows]), starts)
    crosses, repeats = lowest < highest, sizes > 1
    examples = []
    for at in np.flatnonzero(repeats)[np.argsort(~crosses[repeats], kind="stable")[:_EXAMPLES]]:
        members = rows[starts[at] : starts[at] + sizes[at]]
        one_per_fold = members[np.unique(folds[members], return_index=True)[1]]
        shown = dict.fromkeys([*one_per_fold.tolist(), *members[:_ROWS_PER_EXAMPLE].tolist()])
        examples.append(tuple(shown)[:_ROWS_PER_EXAMPLE])
    counts = repeats.sum(), sizes[repeats].sum(), crosses.sum(), sizes[crosses].sum()
    sets, samples, crossing_sets, crossing_samples = map(int, counts)
    return Leak(kind, sets, samples, crossing_sets, crossing_samples, tuple(examples))


def find_barred(keys: Keys, folds: Ints, edges: Ints) -> dict[int, Barred]:
    """By shard, the train-only samples that share a key with a fold's. `edges` cut the shards."""
    outside = np.flatnonzero(folds == TRAIN_ONLY)
    rows: dict[int, set[int]] = defaultdict(set)
    for key in keys:
        theirs = outside[key[outside] != 0]
        alike = np.flatnonzero((folds >= 0) & np.isin(key, key[theirs]))
        for fold in np.unique(folds[alike]).tolist():
            rows[fold].update(
                theirs[np.isin(key[theirs], key[alike[folds[alike] == fold]])].tolist()
            )
    barred: dict[int, Barred] = defaultdict(tuple)
    for fold in sorted(rows):
        ordered = np.array(sorted(rows[fold]))
        shards = np.searchsorted(edges, ordered, "right") - 1
        for shard in np.unique(shards).tolist():
            barred[shard] += ((fold, tuple((ordered[shards == shard] - edges[shard]).tolist())),)
    return dict(barred)
