"""Choosing the makers for samples that are delivered as they were stored."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from tarfold.loader.batch.makers.affines import AffineMaker
from tarfold.loader.batch.makers.boxes import BoxMaker
from tarfold.loader.batch.makers.features import FeatureMaker
from tarfold.loader.batch.makers.images import ImageMaker
from tarfold.loader.batch.makers.labels import IndexMaker, LabelMaker
from tarfold.loader.batch.makers.maker import Maker
from tarfold.loader.batch.makers.numbers import NumberMaker
from tarfold.loader.batch.makers.objects import ObjectMaker
from tarfold.loader.batch.makers.sounds import SoundMaker
from tarfold.loader.batch.options import BatchInputs
from tarfold.loader.batch.padding import Pad, listed_lengths
from tarfold.loader.batch.specs import ColumnSpec, SideKeys, require_fill
from tarfold.loader.batch.task import BatchPart
from tarfold.loader.decode.boxes import BOXES
from tarfold.loader.fetch.own import LABEL_COLUMN
from tarfold.shards.errors import UsageError
from tarfold.shards.format.features import LABEL, Content, free_name

#: By what a feature holds. All else stays a list, and so do media that are not decoded.
_MAKERS: Mapping[Content, type[FeatureMaker]] = {
    "number": NumberMaker,
    "array": NumberMaker,
    "encoded": ObjectMaker,
}
_MEDIA_MAKERS: Mapping[Content, type[FeatureMaker]] = {"image": ImageMaker, "audio": SoundMaker}


def stored_makers(inputs: BatchInputs) -> list[Maker]:
    """Return a maker for each chosen feature, and those of the boxes, the index and the label."""
    options, kinds = inputs.options, {**_MAKERS, **(_MEDIA_MAKERS if inputs.decodes else {})}
    labels = _label_makers(inputs)
    features = [kinds.get(one.content, FeatureMaker)(one, inputs) for one in inputs.features]
    pad = {key: one for key, one in options.pad.items() if not (options.boxes and key == BOXES)}
    makers: list[Maker] = [*features]
    if options.by_sample:
        makers.append(NewKeys(pad, inputs))
    else:
        _check_padding(pad, features)
    followers = [
        (image, AffineMaker(key, image)) for key, image in options.affines(inputs.features).items()
    ]
    boxes = [(image, BoxMaker(image, inputs)) for image in filter(None, [inputs.boxed_image])]
    for image, follower in (*boxes, *followers):
        follower.makes_all_at_once = any(
            one.makes_all_at_once for one in features if one.key == image
        )
        makers.append(follower)
    return [*makers, IndexMaker(), *labels]


class NewKeys(Maker):
    """Makes nothing, but says how to stack the keys that a transform adds, and any `others`."""

    def __init__(
        self, pad: Mapping[str, Pad], inputs: BatchInputs, others: Sequence[ColumnSpec] = ()
    ) -> None:
        self.lists_new_keys = inputs.options.as_lists
        self.specs = [*others] + [
            ColumnSpec(
                key,
                padding=padding,
                length=max(listed_lengths(padding), default=1),
                beside=SideKeys(length=free_name(f"{key}.length", inputs.keys)),
            )
            for key, padding in pad.items()
            if key not in inputs.keys
        ]

    def values(self, part: BatchPart) -> dict[str, list[Any]]:
        return {}


def _check_padding(pad: Mapping[str, Pad], makers: Sequence[FeatureMaker]) -> None:
    """Refuse a `pad` that does not fit the features as they are stored."""
    by_key = {maker.key: maker for maker in makers}
    for key, padding in pad.items():
        if key not in by_key or not by_key[key].can_pad:
            lists = [one.key for one in makers if one.spec.shape and one.feature.content != "image"]
            raise UsageError(
                f"pad names {key!r}, which is no loaded list of numbers",
                found=", ".join(lists) or "none",
            )
        if dtype := by_key[key].spec.dtype:
            require_fill(key, padding.value, dtype)


def _label_makers(inputs: BatchInputs) -> list[Maker]:
    """Return the label's maker, if the datasets have a label and agree on it."""
    manifests, names = [one.reader.manifest for one in inputs.decoders], inputs.options.names
    kinds = [(one.label_kind, one.is_soft, one.named_classes) for one in manifests]
    are_classes = {one.label_kind for one in manifests} <= {"class", "multi"}
    if len(set(kinds)) == 1 or (are_classes and len({classes for *_, classes in kinds}) == 1):
        return [LabelMaker(manifests)] if manifests[0].label_kind else []
    if names is None or LABEL in names:
        raise UsageError(
            "the mix's views differ in their labels or classes",
            found="; ".join(f"{kind or 'none'} {classes!r:.80}" for kind, _, classes in kinds[:4]),
            fix="convert them with --classes-from the first, or give them alike by with_columns, "
            "where soft labels are rows, as in np.c_[1 - p, p]; or give "
            "features=[...] without '__label__', to go without a label",
        )
    if any(LABEL_COLUMN in one.reader.columns for one in inputs.decoders):
        what = f"batches have no {LABEL}, since the mix's views differ in their labels or classes"
        warnings.warn(f"{what}; name it in features=[...] to see how", stacklevel=7)
    return []
