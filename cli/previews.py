"""A sample as a thumbnail, a wave plot or a line of text."""

import base64
import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tarfold.cli.text import shorten
from tarfold.shards.page import Markup, colour, text
from tarfold.shards.schema import Feature

_SIDE = 96
_WAVE_WIDTH, _WAVE_HEIGHT, _MOST_CHANNELS = 200, 72, 4
_SHORTEST_WAVE = 32


def preview_feature(features: Mapping[str, Feature], roles: set[str | None]) -> Feature | None:
    """What shows a sample best: a picture, else a sound or an array, else a text."""

    def rank(feature: Feature) -> int:
        if feature.content == "image":
            return 1 if feature.mask else 0
        size = np.prod(feature.item_shape) * (
            feature.length[1] if feature.content == "number" else 1
        )
        if feature.content == "audio" or feature.formats == ("npy",):
            return 2
        if feature.content in ("number", "array") and size >= _SHORTEST_WAVE:
            return 2 if feature.content == "array" or feature.dtype != "int64" else 4
        if feature.content in ("text", "encoded") and feature.name not in roles:
            return 3 if feature.storage == "members" else 5
        return 6

    best = min((one for one in features.values() if one.present), key=rank, default=None)
    return best if best and rank(best) < 6 else None


def preview(feature: Feature, value: Any) -> Markup:
    while isinstance(value, list) and value and feature.content != "text":
        value = value[0]
    if not isinstance(value, np.ndarray) or not value.size or value.dtype.kind not in "biufc":
        return Markup(f'<span class="words">{text(shorten(str(value), 120))}</span>')
    if feature.content == "image":
        return _thumbnail(value, is_plain=value.dtype == np.uint8 and not feature.mask)
    array = np.squeeze(np.abs(value) if value.dtype.kind == "c" else value)
    while array.ndim > 3 or (array.ndim == 3 and min(array.shape[::2]) > 4):
        array = array[0]
    if array.ndim == 3 and array.shape[2] > 4:
        array = np.moveaxis(array, 0, -1)
    if array.ndim == 3 or (array.ndim == 2 and min(array.shape) >= 16):
        return _thumbnail(np.atleast_3d(array), is_plain=array.dtype == np.uint8)
    waves = np.atleast_2d(array)
    return _wave_plot(waves if waves.shape[0] <= waves.shape[1] else waves.T)


def _stretched(values: NDArray[Any]) -> NDArray[np.float64]:
    """From 0 to 1."""
    numbers = np.nan_to_num(values.astype(np.float64), nan=0, posinf=0, neginf=0) / 2
    stretched: NDArray[np.float64] = (numbers - numbers.min()) / (np.ptp(numbers) or 1)
    return stretched


def _thumbnail(pixels: NDArray[Any], is_plain: bool) -> Markup:
    pixels = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0]
    image = Image.fromarray(pixels if is_plain else (255 * _stretched(pixels)).astype(np.uint8))
    image.thumbnail((2 * _SIDE, 2 * _SIDE))
    is_small = max(image.size) <= _SIDE
    file = io.BytesIO()
    image.save(file, kind := "png" if is_small else "jpeg")
    data = base64.b64encode(file.getvalue()).decode()
    style = "pixels" if is_small else "photo"
    return Markup(f'<img class="{style}" alt="" src="data:image/{kind};base64,{data}">')


def _wave_plot(waves: NDArray[Any]) -> Markup:
    """Each channel's least and greatest value per column of pixels, so that no spike is lost."""
    waves = waves[:_MOST_CHANNELS]
    height, lines = _WAVE_HEIGHT / len(waves), []
    for number, wave in enumerate(waves):
        ys = (number + 0.95 - 0.9 * _stretched(wave)) * height
        starts = np.unique(np.arange(_WAVE_WIDTH) * len(ys) // _WAVE_WIDTH)
        columns = zip(
            starts, np.minimum.reduceat(ys, starts), np.maximum.reduceat(ys, starts), strict=True
        )
        points = " ".join(
            f"{at * _WAVE_WIDTH / len(ys):.0f},{y:.1f}" for at, *ends in columns for y in ends
        )
        lines.append(
            f'<polyline points="{points}" fill="none" stroke="{colour(number)}" stroke-width=".7"/>'
        )
    return Markup(
        f'<svg class="wave" width="{_WAVE_WIDTH}" height="{_WAVE_HEIGHT}">{"".join(lines)}</svg>'
    )
