"""Pictures for a page: thumbnails with their masks and boxes drawn in, and their captions."""

import base64
import io
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor, ImageDraw

from tarfold.shards.html import colour

#: A thumbnail's longer side. A picture of half that or less is shown with its pixels as squares.
_SIDE = 192
_MOST_DRAWN, _OPACITY = 100, 0.45
_MOST_CAPTIONS = 3
_NAMED_LIKE_CAPTIONS = re.compile(r"caption|te?xt|prompt|instruction|description", re.I)


class Thumbnail(NamedTuple):
    """A picture as a data: URL."""

    url: str
    is_small: bool


def thumbnail_of(
    pixels: NDArray[Any], masks: Sequence[Any] = (), boxes: NDArray[Any] | None = None
) -> Thumbnail:
    """Shrink a picture of [H, W, C]. Levels of any other type than uint8 are stretched.

    Args:
        masks: Each is [H, W, 1] of class numbers, or a list of such with one for each instance.
        boxes: Rows of x1, y1, x2 and y2, as fractions of the picture's sides.
    """
    pixels = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0]
    is_plain = pixels.dtype == np.uint8
    image = Image.fromarray(pixels if is_plain else (255 * stretched(pixels)).astype(np.uint8))
    image.thumbnail((_SIDE, _SIDE))
    if masks or boxes is not None:
        width, height = (round(side * _SIDE / max(image.size)) or 1 for side in image.size)
        image = _tinted(image.resize((width, height), Image.Resampling.NEAREST), masks)
    if boxes is not None:
        _outline(image, boxes * np.tile(image.size, 2))
    is_small, file = max(image.size) <= _SIDE // 2, io.BytesIO()
    image.save(file, kind := "png" if is_small else "jpeg", quality=85)
    data = base64.b64encode(file.getvalue()).decode()
    return Thumbnail(f"data:image/{kind};base64,{data}", is_small)


def stretched(values: NDArray[Any]) -> NDArray[np.float64]:
    """Scale values to lie from 0 to 1."""
    numbers = np.nan_to_num(values.astype(np.float64), nan=0, posinf=0, neginf=0) / 2
    scaled: NDArray[np.float64] = (numbers - numbers.min()) / (np.ptp(numbers) or 1)
    return scaled


def captions_of(sample: Mapping[str, Any]) -> list[str]:
    """Choose the texts to show beside a picture: those in words, and no ids, paths or formats."""
    captions = []
    for name, value in sample.items():
        is_named = _NAMED_LIKE_CAPTIONS.search(str(name))
        for text in value if isinstance(value, list) else [value]:
            if isinstance(text, str) and (is_named or " " in text or not text.isascii()):
                captions.append(text.strip())
    return list(filter(None, dict.fromkeys(captions)))[:_MOST_CAPTIONS]


def _tinted(image: Image.Image, masks: Sequence[Any]) -> Image.Image:
    pixels = np.array(image.convert("RGB"), np.float64)
    for mask in masks:
        classes = _classes(mask, pixels.shape)
        for number in np.unique(classes[classes > 0])[:_MOST_DRAWN].tolist():
            tint = np.array(ImageColor.getrgb(colour(int(number))))
            pixels[classes == number] += _OPACITY * (tint - pixels[classes == number])
    return Image.fromarray(pixels.astype(np.uint8))


def _classes(mask: Any, shape: tuple[int, ...]) -> NDArray[Any]:
    """Give each pixel of a thumbnail its class, or from a list of masks its instance's number."""
    classes = np.zeros(shape[:2], np.int64)
    if isinstance(mask, list):
        for number, instance in enumerate(mask[:_MOST_DRAWN], 1):
            classes[_classes(instance, shape) > 0] = number
    elif isinstance(mask, np.ndarray):
        rows, columns = (np.arange(shape[n]) * mask.shape[n] // shape[n] for n in (0, 1))
        classes[:] = np.nan_to_num(mask[rows][:, columns]).astype(np.int64).sum(axis=-1)
    return classes


def _outline(image: Image.Image, boxes: NDArray[Any]) -> None:
    for number, box in enumerate(np.nan_to_num(boxes[:_MOST_DRAWN]).clip(-9, 999), 1):
        if (box[2:] >= box[:2]).all():
            ImageDraw.Draw(image).rectangle(box.tolist(), outline=colour(number), width=2)
