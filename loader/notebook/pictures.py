"""Finding the pictures, masks and boxes in a batch, whatever a transform has made of them."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tarfold.loader.batch.batcher import Batcher
from tarfold.loader.batch.task import Batch
from tarfold.loader.decode.boxes import BOXES, VALID
from tarfold.shards.format.features import MASK
from tarfold.shards.html.pictures import Thumbnail, thumbnail_of

Frames = list[NDArray[Any]]

_MOST_FRAMES, _MOST_INSTANCES, _MOST_KEYS = 4, 100, 4
#: Under a key that a transform has made, anything narrower is taken for no picture.
_LEAST_SIDE = 8


class BatchPictures:
    """Makes thumbnails of a batch's samples, and notes what it has drawn, for the page to say."""

    def __init__(self, batch: Batch, batcher: Batcher) -> None:
        self._batch, self._inputs = batch, batcher.inputs
        self._features = {one.key: one for one in self._inputs.features}
        self._is_transformed = bool(batcher.transform or batcher.batch_transform)
        self.rows = len(batch[MASK])
        #: The keys that are shown, those that are drawn on them, and those with stretched levels.
        self.shown, self.drawn, self.stretched = (dict[str, None]() for _ in range(3))

    def sample(self, row: int) -> dict[str, Any]:
        """Return a row of each entry that has one for every sample."""
        return {key: one[row] for key, one in self._batch.items() if _length(one) == self.rows}

    def of(self, sample: dict[str, Any]) -> list[Thumbnail]:
        """Return a sample's pictures. Masks are drawn on the first that they fit."""
        found = {key: frames for key, one in sample.items() if (frames := self._frames(key, one))}
        masks = {key: frames for key, frames in found.items() if self._is_mask(key, frames)}
        pictures, thumbnails = [key for key in found if key not in masks], list[Thumbnail]()
        boxed = self._inputs.boxed_image
        for key in pictures[:_MOST_KEYS]:
            own = {name: masks.pop(name) for name in list(masks) if _fits(masks[name], found[key])}
            has_boxes = boxed and key == (boxed if boxed in pictures else pictures[0])
            boxes = _boxes(sample) if has_boxes else None
            self.drawn |= dict.fromkeys([*own, *[BOXES] * (boxes is not None)])
            thumbnails += self._thumbnails(key, found[key], list(own.values()), boxes)
        for key in [key for key in masks if key in self._features][:_MOST_KEYS]:
            thumbnails += self._thumbnails(key, [one.astype("f4") for one in masks[key]], [], None)
        return thumbnails

    def _thumbnails(
        self, key: str, frames: Frames, masks: list[Frames], boxes: NDArray[Any] | None
    ) -> Iterator[Thumbnail]:
        self.shown[key] = None
        for at, frame in enumerate(frames[:_MOST_FRAMES]):
            own = [mask[at] if len(mask) == len(frames) else mask for mask in masks]
            fractions = None if boxes is None else boxes / np.tile(frame.shape[1::-1], 2)
            yield thumbnail_of(self._levels(key, frame), own, fractions)

    def _frames(self, key: str, value: Any) -> Frames:
        """Return the pictures in one sample's value, as [H, W, C]."""
        feature = self._features.get(key)
        if feature and feature.content != "image":
            return []
        bands = feature.item_shape[2] if feature else None
        return list(islice(_pictures_in(value, bands), _MOST_INSTANCES))

    def _is_mask(self, key: str, frames: Frames) -> bool:
        """Say whether they hold class numbers. A mask of fractions, as a depth, is a picture."""
        first = frames[0]
        if feature := self._features.get(key):
            is_whole = first.shape[2] == 1 and np.array_equal(first, np.fix(first), equal_nan=True)
            return feature.mask and (is_whole or np.dtype(feature.dtype).kind in "iub")
        return first.dtype.kind in "iub" and first.shape[2] == 1 and first.dtype != np.uint8

    def _levels(self, key: str, pixels: NDArray[Any]) -> NDArray[Any]:
        """Return bytes where it is known which the floats stand for. Others get stretched."""
        feature = self._features.get(key)
        if feature and feature.dtype == "uint8" and not self._is_transformed:
            ending = self._inputs.options.framing.recipe.ending(feature)
            if ending.gains:
                return _as_bytes((pixels - ending.values) / ending.gains)
        if pixels.dtype.kind == "f" and 0 <= pixels.min() <= pixels.max() <= 1:
            return _as_bytes(255 * pixels)
        if pixels.dtype != np.uint8:
            self.stretched[key] = None
        return pixels


def as_array(tensor: torch.Tensor) -> NDArray[Any]:
    """Return a tensor's numbers. NumPy lacks bfloat16, so all floats become float32."""
    return (tensor.float() if tensor.is_floating_point() else tensor).numpy(force=True)


def _length(entry: Any) -> int | None:
    has_rows = isinstance(entry, list) or (isinstance(entry, torch.Tensor) and entry.ndim > 0)
    return len(entry) if has_rows else None


def _pictures_in(value: Any, bands: int | None) -> Iterator[NDArray[Any]]:
    """Yield what is shaped like a picture. `bands` are known where the key is a stored image's."""
    if isinstance(value, list) or (isinstance(value, torch.Tensor) and value.ndim > 3):
        for item in value:
            yield from _pictures_in(item, bands)
    elif isinstance(value, torch.Tensor) and value.ndim >= 2 and not value.is_complex():
        array = as_array(value)
        likely = (1, 3) if bands is None else (bands, 1, 3, 4)
        if array.ndim == 3 and array.shape[0] in likely:
            array = np.moveaxis(array, 0, -1)
        elif array.ndim == 2 and (bands or array.dtype.kind != "f"):
            array = array[..., None]
        is_picture = array.ndim == 3 and array.shape[2] in likely
        if is_picture and min(array.shape[:2]) >= (1 if bands else _LEAST_SIDE):
            yield array


def _fits(mask: Frames, picture: Frames) -> bool:
    """Say whether there is a mask for each frame, or masks of instances for a single picture."""
    return len(picture) in (1, len(mask)) and mask[0].shape[:2] == picture[0].shape[:2]


def _boxes(sample: dict[str, Any]) -> NDArray[Any] | None:
    boxes, valid = sample.get(BOXES), sample.get(VALID)
    if not (isinstance(boxes, torch.Tensor) and boxes.shape[1:] == (4,)):
        return None
    is_marked = isinstance(valid, torch.Tensor) and valid.shape == boxes.shape[:1]
    return as_array((boxes[valid] if is_marked else boxes).float())


def _as_bytes(levels: NDArray[Any]) -> NDArray[np.uint8]:
    return np.asarray(levels.round().clip(0, 255), np.uint8)
