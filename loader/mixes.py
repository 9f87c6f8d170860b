"""`mix`: several views for one loader, and what their features must have in common."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from tarfold.loader.dataset import Dataset, loaded_selection
from tarfold.loader.order.weights import checked_weights
from tarfold.loader.selection import Selection
from tarfold.shards.arguments import wrong
from tarfold.shards.errors import UsageError
from tarfold.shards.format.features import Feature

_MOST_VIEWS = 1024


@dataclass(frozen=True, repr=False)
class Mix:
    """What `mix` returns. Only a `Loader` reads it."""

    selections: tuple[Selection, ...]
    weights: tuple[float, ...]

    def __len__(self) -> int:
        return sum(map(len, self.selections))

    def __repr__(self) -> str:
        pairs = zip(self.selections, self.weights, strict=True)
        shares = (f"{weight / sum(self.weights):.1%} from {len(one):,}" for one, weight in pairs)
        return f"<mix of {', '.join(shares)}>"


def mix(views: Sequence[Dataset], weights: Sequence[float] | None = None) -> Mix:
    """Mix datasets or views for a `Loader`, so that every batch has each in proportion.

    >>> Loader(mix([books, web], [1, 3]), 64, shuffle=True, steps=1000)

    Each view runs through epochs of its own, and `batch["__dataset__"]` has a sample's position in
    `views`. The weights are by default the views' lengths.
    """
    is_list = isinstance(views, list | tuple) and 0 < len(views) <= _MOST_VIEWS
    if not (is_list and all(isinstance(view, Dataset) for view in views)):
        raise wrong("views", f"a list of 1 to {_MOST_VIEWS:,} Datasets", views)
    if empty := [number for number, view in enumerate(views) if not len(view)]:
        raise UsageError(f"view {empty[0]} of the mix has no samples", fix="leave it out")
    given = list(map(len, views)) if weights is None else weights
    shares = checked_weights("weights", given, len(views), "view")
    return Mix(tuple(map(loaded_selection, views)), tuple((shares / shares.max()).tolist()))


def common_features(loaded: Sequence[Sequence[Feature]], resamples: bool) -> list[Feature]:
    """Describe the features that the views load as one dataset's, if they agree."""
    first, *others = ({feature.key: feature for feature in own} for own in loaded)
    for number, other in enumerate(others, 1):
        if alone := sorted(first.keys() ^ other.keys()):
            raise UsageError(
                f"of the mix's views 0 and {number}, only one has {alone[0]!r}",
                fix=f"features={[key for key in first if all(key in one for one in others)]}",
            )
        for key, feature in other.items():
            if _kind(feature, resamples) != _kind(first[key], resamples):
                is_rate = _kind(feature, True) == _kind(first[key], True)
                raise UsageError(
                    f"{key!r} differs between the mix's views 0 and {number}",
                    found=f"{first[key].describe()}, and {feature.describe()}",
                    fix="sample_rate=N"
                    if is_rate
                    else "leave it out with features=[...], or convert both alike",
                )
    return [reduce(Feature.merged, (one[key] for one in others), own) for key, own in first.items()]


def _kind(feature: Feature, resamples: bool) -> tuple[Any, ...]:
    """Return all that must be the same for two features' values to share a batch."""
    return (
        *(feature.content, feature.dtype, feature.single, feature.steps is None),
        *(len(feature.shape), feature.mask, feature.names),
        feature.shape[-1] if feature.content == "image" else None,
        feature.formats if feature.content == "encoded" else None,
        None if resamples else feature.sample_rates,
    )
