"""Telling a transform of torchvision's v2 which of a dict's values are images, masks and boxes.

Left to itself, it passes over a sample's NumPy arrays, and takes a batch's first tensor for the
image, which is the label.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from tarfold.loader.augment.step import NO_SANITIZING
from tarfold.loader.batch.options import BatchInputs
from tarfold.loader.batch.transforms import Transform, Values
from tarfold.loader.decode.boxes import BOXES, VALID
from tarfold.shards.errors import UsageError, some
from tarfold.shards.format.features import LABEL, MASK

_V2 = "torchvision.transforms.v2."
#: These steps make an image of every array.
_CONVERTING = ("ToImage", "ToPILImage", "ToTensor")
#: The modules of the steps that move pixels.
_MOVING = (f"{_V2}_geometry", f"{_V2}_auto_augment")


def with_tv_tensors(transform: Transform | None, inputs: BatchInputs) -> Transform | None:
    """Wrap a transform of torchvision's, unless it is made to take a sample's arrays."""
    masks = {one.key: one.mask for one in inputs.features if one.content == "image"}
    if not (transform and masks and inputs.decodes):
        return transform
    names, facts = list(map(_name, _steps(transform.function))), (transform.function, masks)
    if transform.option == "batch_transform" and any(names):
        if {"MixUp", "CutMix"}.isdisjoint(names):
            return replace(transform, function=_OnBatch(*facts))
        label = inputs.decoders[0].reader.manifest.label or ""
        rival = label if label.lower() == "labels" else None
        return replace(transform, function=_Mixing(*facts, rival))
    if names and all(names) and "Lambda" not in names and names[0] not in _CONVERTING:
        if "SanitizeBoundingBoxes" in names:
            what = "SanitizeBoundingBoxes would part boxes from their labels"
            raise UsageError(what, fix=NO_SANITIZING)
        return replace(transform, function=_OnSample(*facts, inputs.boxed_image))
    return transform


def torchvision_pitfalls(transform: Transform | None, inputs: BatchInputs) -> Iterator[str]:
    """Yield a warning if some of what a transform gets would be left behind, or be spoilt."""
    function = transform and transform.function
    if isinstance(function, _Wrapped):
        left = _arrays_like_images(inputs)
        left += [BOXES] * bool(isinstance(function, _OnBatch) and inputs.boxed_image)
        if left and any(type(one).__module__ in _MOVING for one in _steps(function.function)):
            yield (
                f"torchvision moves the pixels and not {some(list(map(repr, left)))}. Boxes follow "
                "only in transform=, and an array only after --feature NAME=image or NAME=mask"
            )
    elif transform and transform.option == "transform":
        first = _name(next(_steps(function), None))
        others = [one.key for one in inputs.features if one.mask]
        others += [BOXES] * bool(inputs.boxed_image)
        if first in _CONVERTING and others:
            yield (
                f"{first} makes images of {some(list(map(repr, others)))} too. Leave it out, with "
                "any Lambda or function of your own, and v2's steps get masks and boxes as such"
            )
        elif first not in ("", "Lambda", "Identity", *_CONVERTING):
            yield (
                f"transform gets NumPy arrays, which torchvision's {first} leaves as they are; "
                "give it as augment=, or begin with ToImage, as in v2.Compose([v2.ToImage(), ...])"
            )


@dataclass(frozen=True)
class _Wrapped:
    """A transform, and the keys that it is for."""

    function: Any
    #: By each picture's key: whether it is a mask.
    masks: dict[str, bool]

    def _pictures(self, values: Values) -> Values:
        return {key: _typed(values[key], self.masks[key]) for key in self.masks if key in values}


@dataclass(frozen=True)
class _OnBatch(_Wrapped):
    """Hands over the whole batch."""

    def __call__(self, batch: Values) -> Any:
        return _plain(self.function(batch | self._pictures(batch)))


@dataclass(frozen=True)
class _Mixing(_OnBatch):
    """For `MixUp` and `CutMix`, which blend each row with the one before it."""

    #: The label's feature, if `MixUp` would take that for its name in place of `__label__`.
    rival: str | None

    def __call__(self, batch: Values) -> Any:
        made = super().__call__({key: one for key, one in batch.items() if key != self.rival})
        if isinstance(made, dict) and MASK in made:
            made[MASK] = made[MASK] & made[MASK].roll(1)
        return made | {self.rival: made[LABEL]} if self.rival in batch else made


@dataclass(frozen=True)
class _OnSample(_Wrapped):
    """Hands over the pictures and the boxes. All else stays as it is."""

    boxed_image: str | None

    def __call__(self, sample: Values) -> Any:
        from torchvision.transforms.v2.functional import convert_bounding_box_format
        from torchvision.tv_tensors import BoundingBoxes

        given = self._pictures(sample)
        if (image := sample.get(self.boxed_image or "")) is None:
            return sample | _plain(self.function(given))
        given[BOXES] = BoundingBoxes(sample[BOXES], format="XYXY", canvas_size=image.shape[:2])
        boxes = (made := self.function(given))[BOXES]
        is_typed = isinstance(boxes, BoundingBoxes)  # which it is not after ToPureTensor
        corners = convert_bounding_box_format(boxes, new_format="XYXY") if is_typed else boxes
        is_there = sample[VALID] & (corners[:, 2:] > corners[:, :2]).all(1).numpy()
        return sample | _plain(made) | {BOXES: boxes.numpy(), VALID: is_there}


def _typed(value: Any, is_mask: bool) -> Any:
    """Give a picture, or each in a list, its type. Arrays have their channels last."""
    from torchvision import tv_tensors

    if isinstance(value, list):
        return [_typed(one, is_mask) for one in value]
    if isinstance(value, np.ndarray):
        value = torch.tensor(value).movedim(-1, -3)
    kind = tv_tensors.Mask if is_mask else tv_tensors.Image
    return kind(value) if isinstance(value, torch.Tensor) else value


def _plain(value: Any) -> Any:
    """Take torchvision's types off again."""
    if isinstance(value, Mapping):
        return {key: _plain(one) for key, one in value.items()}
    if type(value) is list:
        return list(map(_plain, value))
    return value.as_subclass(torch.Tensor) if isinstance(value, torch.Tensor) else value


def _arrays_like_images(inputs: BatchInputs) -> list[str]:
    """Name the arrays that have an image's height and width."""
    sizes = {one.shape[:2] for one in inputs.features if one.content == "image"}
    arrays = (one for one in inputs.features if one.content != "image")
    return [one.key for one in arrays if one.axes[:2] in sizes]


def _steps(function: Any) -> Iterator[Any]:
    """Yield the steps in a container, however deep they lie, or else the function itself."""
    is_sequential = type(function) is torch.nn.Sequential
    if is_sequential or (_name(function) and hasattr(function, "transforms")):
        for inner in function if is_sequential else function.transforms:
            yield from _steps(inner)
    else:
        yield function


def _name(step: Any) -> str:
    """Name a step of v2's own, and return "" for anything else."""
    return type(step).__name__ if type(step).__module__.startswith(_V2) else ""
