"""Cutting a box out of decoded images, and resizing and mirroring it into place."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarfold import core
from tarfold.loader.crops import Size
from tarfold.loader.framing import Cut

Pixels = NDArray[Any]


def core_takes(dtype: Any, channels: int) -> bool:
    """Whether the core runs, and resizes such images."""
    return core.is_native and dtype == "uint8" and channels <= 4


def resize(images: list[Pixels], cuts: list[Cut], outs: list[Pixels], nearest: bool) -> None:
    """Fill each output from its image's box: bilinearly with antialiasing, or as a mask."""
    left: Sequence[int] = range(len(images))
    if images and core_takes(outs[0].dtype, outs[0].shape[2]):
        images = [np.ascontiguousarray(image) for image in images]
        left = core.native.resize_images(None, images, np.array(cuts, np.int64), outs, nearest)
    for at in left:
        cut, size = cuts[at], outs[at].shape[:2]
        pixels = images[at][cut.top : cut.top + cut.rows, cut.left : cut.left + cut.columns]
        if pixels.shape[:2] != size:
            pixels = _nearest(pixels, size) if nearest else _bilinear(pixels, size)
        outs[at][...] = pixels[:, ::-1] if cut.flip else pixels


def _nearest(pixels: Pixels, size: Size) -> Pixels:
    rows, columns = (
        (2 * np.arange(new) + 1) * old // (2 * new)
        for old, new in zip(pixels.shape[:2], size, strict=True)
    )
    resized: Pixels = pixels[rows][:, columns]
    return resized


def _bilinear(pixels: Pixels, size: Size) -> Pixels:
    """Resize with torch, which unlike Pillow takes any depth and any number of channels."""
    import torch

    work = pixels.dtype if pixels.dtype == np.uint8 else np.result_type(pixels.dtype, np.float32)
    batch = np.require(pixels, work, ["C", "W"]).reshape(1, *pixels.shape)
    source = torch.from_numpy(batch).permute(0, 3, 1, 2)
    result = torch.nn.functional.interpolate(source, size, mode="bilinear", antialias=True)
    resized = result[0].permute(1, 2, 0).numpy()
    return resized.round() if work != pixels.dtype and pixels.dtype.kind in "iu" else resized
