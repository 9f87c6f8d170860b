"""Telling a transform of torchvision's v2 which of a dict's values are images, masks and boxes.

Left to itself, it takes a batch's first tensor for the image, which is the label; and `ToImage`
makes an image of every array, so that masks are blended and boxes are mirrored as pixels.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from tarfold.loader.batch.options import BatchInputs
from tarfold.loader.batch.transforms import Transform, Values
from tarfold.loader.decode.boxes import BOXES, VALID
from tarfold.shards.errors import UsageError
from tarfold.shards.format.features import LABEL

#: These steps take an image only as an array.
_ONLY_FOR_ARRAYS = ("ToPILImage", "ToTensor")
#: Other steps pass over NumPy's arrays.
_FOR_ARRAYS = (*_ONLY_FOR_ARRAYS, "ToImage", "Lambda", "Identity")


def with_tv_tensors(transform: Transform | None, inputs: BatchInputs) -> Transform | None:
    """Wrap a transform that has only torchvision's own steps. The user's get the dict as it is."""
    masks = {one.key: one.mask for one in inputs.features if one.content == "image"}
    if not (transform and masks and inputs.decodes):
        return transform
    if not all(_is_of_v2(one) and _name(one) != "Lambda" for one in _steps(transform.function)):
        return transform
    facts = transform.function, masks, inputs.boxed_image
    if transform.option == "transform":
        return replace(transform, function=_OnSample(*facts))
    label = inputs.decoders[0].reader.manifest.label or ""
    return replace(
        transform, function=_OnBatch(*facts, label if label.lower() == "labels" else None)
    )


def torchvision_pitfalls(transform: Transform | None) -> Iterator[str]:
    """Yield a warning if some of what a transform gets would be left untouched."""
    if transform is None:
        return
    first = next(_steps(transform.function), None)
    if isinstance(first, _OnBatch) and first.boxed_image:
        yield "torchvision cannot move a batch's boxes; give steps that move pixels as transform="
    elif transform.option == "transform" and _is_of_v2(first) and _name(first) not in _FOR_ARRAYS:
        yield (
            f"transform gets NumPy arrays, which torchvision's {_name(first)} leaves as they are; "
            "give it as augment=, or begin with ToImage, as in v2.Compose([v2.ToImage(), ...])"
        )


@dataclass(frozen=True)
class _Wrapped:
    """A transform, and the keys that it is for."""

    function: Any
    #: By each picture's key: whether it is a mask.
    masks: dict[str, bool]
    boxed_image: str | None

    def _typed(self, key: str, value: Any) -> Any:
        """Give a picture, or each in a list, its type. Arrays have their channels last."""
        from torchvision import tv_tensors

        if isinstance(value, list):
            return [self._typed(key, one) for one in value]
        if isinstance(value, np.ndarray):
            value = torch.tensor(value).movedim(-1, -3)
        kind = tv_tensors.Mask if self.masks[key] else tv_tensors.Image
        return kind(value) if isinstance(value, torch.Tensor) else value


@dataclass(frozen=True)
class _OnBatch(_Wrapped):
    """Hands over the whole batch, since `MixUp` looks for the labels in it."""

    #: The label's feature, if `MixUp` would take that for its name in place of `__label__`.
    rival: str | None

    def __call__(self, batch: Values) -> Values:
        pictures = {key: self._typed(key, batch[key]) for key in self.masks if key in batch}
        given = {key: one for key, one in (batch | pictures).items() if key != self.rival}
        made = self.function(given)
        if self.rival in batch and made.get(LABEL) is not batch.get(LABEL):
            made[self.rival] = made[LABEL]
        return batch | _all_plain(made)


class _OnSample(_Wrapped):
    """Hands over the pictures, the arrays of their size, and the boxes. All else stays as it is."""

    def __call__(self, sample: Values) -> Values:
        from torchvision.tv_tensors import BoundingBoxes

        sizes = {getattr(sample.get(key), "shape", ())[:2] for key in self.masks} - {()}
        given = {key: one for key, one in sample.items() if getattr(one, "shape", ())[:2] in sizes}
        wants_arrays = _name(next(_steps(self.function), None)) in _ONLY_FOR_ARRAYS
        for key in (key for key in self.masks if key in sample):
            stays = wants_arrays and not self.masks[key]
            given[key] = sample[key] if stays else self._typed(key, sample[key])
        if not self.boxed_image or (image := sample.get(self.boxed_image)) is None:
            return sample | _all_plain(self.function(given))
        given[BOXES] = BoundingBoxes(sample[BOXES], format="XYXY", canvas_size=image.shape[:2])
        made = _all_plain(self.function(given))
        if len(boxes := made[BOXES].numpy()) != len(sample[BOXES]):
            fix = "leave SanitizeBoundingBoxes out: 'boxes.valid' says which are still there"
            raise UsageError("the transform has removed boxes, and not their labels", fix=fix)
        is_there = sample[VALID] & (boxes[:, 2:] > boxes[:, :2]).all(1)
        return sample | made | {BOXES: boxes, VALID: is_there}


def _all_plain(values: Values) -> Values:
    return {key: _plain(one) for key, one in values.items()}


def _plain(value: Any) -> Any:
    if type(value) is list:
        return list(map(_plain, value))
    return value.as_subclass(torch.Tensor) if isinstance(value, torch.Tensor) else value


def _steps(function: Any) -> Iterator[Any]:
    """Yield the steps in a container of v2, however deep they lie, or else the function itself."""
    if _is_of_v2(function) and hasattr(function, "transforms"):
        for inner in function.transforms:
            yield from _steps(inner)
    else:
        yield function


def _is_of_v2(step: Any) -> bool:
    return type(step).__module__.startswith("torchvision.transforms.v2.")


def _name(step: Any) -> str:
    return type(step).__name__
