"""A view that draws on several others, each for its share of every batch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from tarfold.loader.batch.makers.maker import Maker
from tarfold.loader.batch.options import BatchInputs
from tarfold.loader.batch.task import BatchPart, BatchSamples
from tarfold.loader.decode.sounds import SoundOptions
from tarfold.loader.fetch.pieces import Pieces
from tarfold.loader.order.draws import checked_weights
from tarfold.loader.views.view import SingleView, View
from tarfold.shards.arrays import Ints
from tarfold.shards.errors import UsageError, some
from tarfold.shards.format.features import DATASET, Feature, varies
from tarfold.shards.format.manifest import digest

_CONVERT_ALIKE = (
    "leave it out with features=[...], or make both alike: by converting, or with_columns"
)


@dataclass(frozen=True, repr=False)
class Mix(View):
    """What `mix` returns. Its positions count through all of its views, one after the other."""

    views: tuple[SingleView, ...]
    weights: tuple[float, ...]

    @classmethod
    def of(cls, views: Sequence[SingleView], weights: Sequence[float] | None) -> "Mix":
        """Check the weights, which are by default the views' lengths."""
        if empty := [number for number, view in enumerate(views) if not len(view)]:
            raise UsageError(f"view {empty[0]} of the mix has no samples", fix="leave it out")
        given = list(map(len, views)) if weights is None else weights
        shares = checked_weights("weights", given, len(views), "view")
        return cls(tuple(views), tuple((shares / shares.max()).tolist()))

    def __len__(self) -> int:
        return sum(map(len, self.views))

    def __repr__(self) -> str:
        pairs = zip(self.views, self.weights, strict=True)
        shares = (f"{weight / sum(self.weights):.1%} from {len(one):,}" for one, weight in pairs)
        return f"<mix of {', '.join(shares)}>"

    @property
    def own_keys(self) -> tuple[str, ...]:
        return DATASET, *self.views[0].own_keys

    @property
    def digest(self) -> str:
        return digest([view.digest for view in self.views])

    @property
    def components(self) -> Sequence[SingleView]:
        return self.views

    @property
    def shares(self) -> tuple[float, ...]:
        return self.weights

    def pieces(self, positions: Ints) -> list[Pieces]:
        found, start = [], 0
        for number, view in enumerate(self.views):
            stop = start + len(view)
            if len(slots := np.flatnonzero((positions >= start) & (positions < stop))):
                (own,) = view.pieces(positions[slots] - start)
                found.append(replace(own, component=number, slots=slots))
            start = stop
        return found

    def offered(self, names: Sequence[str] | None) -> list[Sequence[Feature]]:
        """Give each view the named features that only others have, as absent ones."""
        offered = [view.offered(names)[0] for view in self.views]
        named = {
            one.name: replace(one, optional=True, stem=f"absent {one.name}")
            for features in reversed(offered)
            for one in features
            if one.present and {one.name, one.key}.intersection(names or ())
        }
        present = ({one.name: one for one in features if one.present} for features in offered)
        return [
            list(({one.name: one for one in features} | named | own).values())
            for features, own in zip(offered, present, strict=True)
        ]

    def merged(self, chosen: list[list[Feature]], resamples: bool) -> list[Feature]:
        if len(kinds := {view.kind for view in self.views}) > 1:
            what = "the views of a mix must all be of one kind, such as packed alike"
            fix = "a Loader for each kind, whose batches you join"
            raise UsageError(what, found=some(sorted(kinds)), fix=fix)
        if len({view.selection.decodes for view in self.views}) > 1:
            raise UsageError("some of the mix's views have decode=False, and others do not")
        first, *others = ({feature.key: feature for feature in own} for own in chosen)
        for key in set(first).intersection(*others):
            _describe_alike(key, [first, *others], self.views[0].selection.decodes)
        for number, other in enumerate(others, 1):
            if alone := sorted(first.keys() ^ other.keys()):
                raise UsageError(
                    f"of the mix's views 0 and {number}, only one has {alone[0]!r}",
                    fix=f"features={[key for key in first if all(key in one for one in others)]}; "
                    "or name it there too, to have it absent where a view lacks it; or ds.rename",
                )
            for key, feature in other.items():
                if _kind(feature, resamples) != _kind(first[key], resamples):
                    is_rate = _kind(feature, True) == _kind(first[key], True)
                    raise UsageError(
                        f"{key!r} differs between the mix's views 0 and {number}",
                        found=f"{first[key].describe()}, and {feature.describe()}",
                        fix="sample_rate=N" if is_rate else _CONVERT_ALIKE,
                    )
        return [
            reduce(Feature.merged, (one[key] for one in others), own) for key, own in first.items()
        ]

    def makers(self, inputs: BatchInputs) -> list[Maker]:
        """Return any component's makers, since all are of one kind, and that of `__dataset__`."""
        return [*self.views[0].makers(inputs), _ComponentMaker()]

    def lengths(self, key: str, sounds: SoundOptions) -> Ints:
        def of_view(view: SingleView) -> Ints:
            has_it = any(one.key == key and one.present for one in view.features)
            return view.lengths(key, sounds) if has_it else np.zeros(len(view), np.int64)

        return np.concatenate(list(map(of_view, self.views)))

    def for_shuffling(self) -> "Mix":
        return replace(self, views=tuple(view.for_shuffling() for view in self.views))


class _ComponentMaker(Maker):
    """Makes `__dataset__`: the number of each sample's view."""

    survives_transform = True

    def values(self, part: BatchPart) -> dict[str, list[Any]]:
        return {DATASET: [part.pieces.component] * len(part)}

    def fill(self, samples: BatchSamples) -> dict[str, Any]:
        return {DATASET: samples.column(lambda part: np.full(len(part), part.pieces.component))}


def _describe_alike(key: str, views: list[dict[str, Feature]], decodes: bool) -> None:
    """Where the views hold numbers in different ways or widths, describe all in one."""
    features = [view[key] for view in views]
    forms = {(one.content, one.dtype, len(one.shape)) for one in features}
    if len(forms) < 2 or len({len(one.axes) for one in features}) > 1:
        return
    if not all(one.sequence_span or _is_regular(one) for one in features):
        return
    if not decodes and any(one.content == "encoded" for one in features):  # which stay .npy files
        return
    dtypes = [np.dtype(one.dtype) for one in features]
    dtype = np.result_type(*dtypes)
    are_alike = all((one.kind in "iu") == (dtype.kind in "iu") for one in dtypes)
    if not are_alike:
        return
    is_one_form = len({(content, axes) for content, _, axes in forms}) == 1
    for view, one in zip(views, features, strict=True):
        as_array = replace(one, content="array", length=(1, 1), is_list=False, shape=one.axes)
        view[key] = replace(one if is_one_form else as_array, dtype=dtype.name)


def _is_regular(feature: Feature) -> bool:
    """Say whether a sample's value is a number, or numbers that make one array."""
    is_numeric = feature.content in ("number", "array") and feature.steps is None
    return is_numeric and not varies(feature.axes[1:])


def _kind(feature: Feature, resamples: bool) -> tuple[Any, ...]:
    """Return all that must be the same for two features' values to share a batch."""
    return (
        *(feature.content, feature.dtype, feature.single, feature.steps is None),
        *(len(feature.shape), feature.mask, feature.names),
        feature.shape[-1] if feature.content == "image" else None,
        feature.formats if feature.content == "encoded" else None,
        None if resamples else feature.sample_rates,
    )
