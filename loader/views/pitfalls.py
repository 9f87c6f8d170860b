"""Warnings of views that would spoil a training: leaks across joined datasets, and empty rows."""

import warnings
from collections.abc import Iterator, Sequence

import numpy as np

from tarfold.loader.fetch.table import by_shard, read_columns
from tarfold.loader.views.selection import Selection
from tarfold.shards.errors import some
from tarfold.shards.format import holdout_fold
from tarfold.shards.format.features import Feature, gap_advice, main_feature

_KEYS = {"group_hash": "group", "id_hash": "id", "content_hash": "content"}
#: From a public method to its caller.
_CALLER = 3


def warn_of_leaks(held_out: Selection, others: Selection) -> None:
    """Warn of held-out samples that resemble those of another dataset on the other side.

    Each dataset's folds were dealt alone. The leaks inside one were reported when it was made.
    """
    reader, source = held_out.reader, held_out.reader.source
    if not (source.is_several and len(held_out) and len(others)):
        return
    merge = "merge them with `tarfold reshard FIRST SECOND -o OUT"
    if len(set(source.groups)) > 1:
        names = " and ".join(repr(name) if name else "nothing" for name in source.groups)
        warnings.warn(
            f"the joined datasets' folds are grouped by {names}, so groups may lie on both sides; "
            f"{merge} --group NAME`",
            stacklevel=_CALLER,
        )

    ours, theirs = (read_columns(reader, one.rows, list(_KEYS)) for one in (held_out, others))
    our_owners = by_shard(held_out.rows, source.source_shifts)
    their_owners = by_shard(others.rows, source.source_shifts)
    found = []
    for column, kind in _KEYS.items():
        keys, other_keys = ours[column].to_numpy(), theirs[column].to_numpy()
        crosses = np.zeros(len(keys), bool)
        for owner in np.unique(our_owners):
            own = (our_owners == owner) & (keys != 0)
            crosses[own] = np.isin(keys[own], other_keys[their_owners != owner])
        if crosses.any():
            sets = len(np.unique(keys[crosses]))
            found.append(f"{crosses.sum():,} share their {kind} ({sets:,} different)")
    if found:
        warnings.warn(
            f"the joined datasets leak: of these {len(held_out):,} samples, {' and '.join(found)} "
            f"with another dataset's samples in other folds; {merge} --group-duplicates`",
            stacklevel=_CALLER,
        )


def holdout_warnings(records: Selection) -> Iterator[str]:
    """Yield a warning if samples of the folds and of holdouts would be trained on together."""
    manifest = records.manifest
    held = {name: holdout_fold(number) for number, name in enumerate(manifest.holdouts)}
    names = [repr(name) for name, fold in held.items() if len(records.in_folds({fold}))]
    if names and len(records.in_folds(range(manifest.num_folds))):
        yield (
            f"this shuffled loader has the holdout {some(names)} among its samples; "
            "the views of ds.split() and ds.folds() have none"
        )


def gap_warnings(selection: Selection, loaded: Sequence[Feature]) -> Iterator[str]:
    """Yield a warning if some samples lack the feature that a model would be fed."""
    feature = main_feature(selection.manifest.features)
    if feature and feature.optional and any(one.name == feature.name for one in loaded):
        present = selection.presence(feature)
        if not present.all():
            yield gap_advice(feature, int((~present).sum()), len(present))
