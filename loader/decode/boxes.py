"""Boxes that follow their image through its crop, its resize and the geometry of a recipe."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tarfold.loader.augment.following import moved_boxes
from tarfold.loader.decode.decoder import Decoder, SampleRun, flat_numbers
from tarfold.shards.arguments import one_of, switch, text
from tarfold.shards.arrays import Ints
from tarfold.shards.errors import UsageError, some
from tarfold.shards.format.features import Feature, varies

BOXES, VALID = "boxes", "boxes.valid"
_SIDES = ("xmin", "ymin", "xmax", "ymax")
_NAMED_LIKE_BOXES = re.compile(r"(.*?)[/_.]?xmin|((?:.*[/_.])?(?:b|bounding_?)?box(?:es)?)", re.I)
#: In sides of the image. A box may reach past an edge, but not this far.
_FARTHEST = 3


@dataclass(frozen=True)
class Boxes:
    """Says where a dataset has its boxes. Batches then get `boxes` and `boxes.valid`.

    >>> Loader(train, 16, image_size=(512, 512), crop=Letterbox(), boxes=Boxes("image/object/bbox"))

    Args:
        name: A list of boxes, or the prefix of the features `xmin`, `ymin`, `xmax` and `ymax`.
        order: Of a list's four numbers: "xyxy", "yxyx" as in TFDS, "xywh" as in COCO, or "cxcywh".
        pixels: Whether they count pixels, or fractions of the image's sides.
    """

    name: str
    order: Literal["xyxy", "yxyx", "xywh", "cxcywh"] = "xyxy"
    pixels: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):  # the prefix may be empty
            text("name", self.name)
        one_of("order", self.order, "xyxy", "yxyx", "xywh", "cxcywh")
        switch("pixels", self.pixels)


@dataclass(frozen=True)
class BoxReader:
    """Reads one dataset's boxes."""

    given: Boxes
    #: One list of boxes, or a list for each side.
    features: tuple[Feature, ...]

    @classmethod
    def of(cls, given: Boxes, features: Mapping[str, Feature]) -> "BoxReader":
        prefixed = ([f"{given.name}{mark}{side}" for side in _SIDES] for mark in ("", *"/_."))
        names = next((own for own in ([given.name], *prefixed) if features.keys() >= {*own}), None)
        if names is None:
            raise UsageError(
                f"there is no feature {given.name!r}, and none such as '{given.name}/xmin'",
                found=some(list(features), 12),
                fix=f"Boxes({seen!r})" if (seen := likely_boxes(features)) is not None else "",
            )
        for feature in (found := tuple(features[name] for name in names)):
            axes = feature.axes
            has_rows = len(found) > 1 or len(axes) == 1 or axes[-1:] == ((4, 4),)
            has_rows = has_rows and not varies(axes[1:])
            if feature.dtype is None or feature.content in ("image", "audio") or not has_rows:
                raise UsageError(
                    f"{feature.name!r} is no list of boxes of four numbers",
                    found=feature.describe(),
                )
        return cls(given, found)

    @property
    def most(self) -> int:
        """The most boxes that a sample has."""
        axes = self.features[0].axes
        return math.prod(most for _, most in axes) * len(self.features) // 4

    def moved(self, decoder: Decoder, run: SampleRun, image_key: str) -> tuple[Any, Any, Ints]:
        """Move each sample's boxes as its image has been moved.

        Returns all boxes end to end, as x1, y1, x2, y2 in the delivered images' pixels; whether
        each is valid; and each sample's count.
        """
        boxes, counts = self._read(decoder, run)
        owners = np.arange(len(run)).repeat(counts)
        sides = run.extents[image_key][owners][:, [1, 0, 1, 0]]
        boxes = boxes if self.given.pixels else boxes * sides
        is_right = self._check(decoder, run, boxes, sides, owners) & (sides[:, 0] > 0)
        plan = decoder.plan_of(image_key, run)
        moved, is_there = moved_boxes(plan, np.where(is_right[:, None], boxes, 0), owners)
        return moved.astype(np.float32), is_right & is_there, counts

    def _read(self, decoder: Decoder, run: SampleRun) -> tuple[NDArray[Any], Ints]:
        """Return the boxes as x1, y1, x2, y2, and each sample's count."""
        read = [_numbers(decoder, feature, run) for feature in self.features]
        totals = np.stack([counts for _, counts in read])
        is_uneven = totals[0] % 4 > 0 if len(read) == 1 else (totals != totals[0]).any(axis=0)
        for owner in np.flatnonzero(is_uneven).tolist():
            found = " and ".join(map(str, totals[:, owner]))
            cause = ValueError(f"{found} numbers make no whole boxes")
            decoder.fail(self.features[0], run, owner, cause)
        lists = [numbers[~is_uneven.repeat(counts)] for numbers, counts in read]
        boxes = np.stack(lists, 1).reshape(-1, 4)
        counts = np.where(is_uneven, 0, totals.sum(axis=0) // 4)
        return corners(boxes, self.given.order if len(read) == 1 else "xyxy"), counts

    def _check(
        self, decoder: Decoder, run: SampleRun, boxes: NDArray[Any], sides: Ints, owners: Ints
    ) -> NDArray[np.bool_]:
        """Refuse what a wrong `order` or `pixels` would give. Returns which boxes are right."""
        has_image, largest = sides[:, 0] > 0, np.zeros(len(run))
        np.fmax.at(largest, owners, boxes.max(axis=1, initial=0))
        units = "if they count pixels, say pixels=True"
        if self.given.pixels:
            units = "was the image shrunk, or is it turned by EXIF?"
        faults = {
            "a box has NaN in it; leave out the rows that stand for no box": np.isnan(boxes).any(1),
            "a box ends before it begins; is `order` right?": (boxes[:, 2:] < boxes[:, :2]).any(1),
            f"a box lies far outside the image; {units}": ~(abs(boxes) <= _FARTHEST * sides).all(1),
            "its boxes lie within one pixel; if they are fractions, say pixels=False": (
                self.given.pixels & (largest[owners] <= 1) & (boxes[:, 2:] > boxes[:, :2]).all(1)
            ),
        }
        for reason, is_faulty in faults.items():
            for owner in np.unique(owners[is_faulty & has_image]).tolist():
                decoder.fail(self.features[0], run, owner, ValueError(reason))
        is_right: NDArray[np.bool_] = ~np.any(list(faults.values()), axis=0)
        return is_right


def corners(rows: NDArray[Any], order: str) -> NDArray[np.float64]:
    """Turn rows of four numbers in this order into x1, y1, x2, y2."""
    boxes = rows.astype(np.float64)
    if order == "cxcywh":
        boxes[:, :2] -= boxes[:, 2:] / 2
    if order.endswith("wh"):
        boxes[:, 2:] += boxes[:, :2]
    return boxes[:, [1, 0, 3, 2]] if order == "yxyx" else boxes


def _numbers(decoder: Decoder, feature: Feature, run: SampleRun) -> tuple[NDArray[Any], Ints]:
    """Return all of a feature's numbers end to end, and each sample's count."""
    if feature.is_flat:
        items, counts = flat_numbers(feature, run)
        return items.ravel(), counts * math.prod(feature.item_shape)
    lists = [np.ravel(() if value is None else value) for value in decoder.values(feature, run)]
    return np.concatenate(lists), np.array(list(map(len, lists)))


def likely_boxes(features: Mapping[str, Feature]) -> str | None:
    """Return the name to give to `Boxes`, if any of these features seem to be boxes."""
    for name, feature in features.items():
        is_numeric = feature.dtype and feature.content not in ("image", "audio")
        match = is_numeric and _NAMED_LIKE_BOXES.fullmatch(name)
        if match and (match[1] is not None or not feature.single or feature.shape):
            return match[2] or match[1]
    return None
