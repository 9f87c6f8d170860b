"""Decoding an image to [height, width, channels], with the channels and depth of its feature."""

import io
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from tarfold.loader.crops import Box, Size
from tarfold.shards import media
from tarfold.shards.schema import Feature

_JPEG_COLOURS = {1: "GRAY", 3: "RGB", 4: "RGBA"}
# libjpeg's warnings that pixels are missing. It fills them with grey, and Pillow says nothing.
_LOST_PIXELS = re.compile(r"premature end|bad \w+ code|instead of RST", re.IGNORECASE)
_PLAIN_MODES = ("L", "LA", "RGB", "RGBA", "I", "I;16", "I;16B", "F")


def decode_image(
    data: memoryview,
    feature: Feature,
    size: Size | None = None,
    out: NDArray[Any] | None = None,
    choose: Callable[[int, int], Box] | None = None,
) -> NDArray[Any]:
    """Decode, keep the box that `choose` gives, resize to `size`, and put the result in `out`.

    At full size the pixels are Pillow's. Any exception means that the bytes are no valid image.
    """
    encoding = media.media_format(data)
    if encoding not in media.IMAGE_FORMATS:
        raise ValueError(f"its {len(data):,} bytes are no image file")
    channels = feature.item_shape[2]
    decoded = None
    if encoding == "jpeg" and feature.dtype == "uint8" and channels in _JPEG_COLOURS:
        decoded = _turbo_jpeg(data, channels, size, out, choose)
    if decoded is None:
        whole = _conform(_any_image(data, encoding, feature.mask and channels == 1), feature)
        decoded = whole, choose(*whole.shape[:2]) if choose else None
    pixels, box = decoded
    if box:
        pixels = pixels[box.top : box.top + box.height, box.left : box.left + box.width]
    flip = box and box.flip
    if size is not None and pixels.shape[:2] != size:
        direct = None if flip else out
        pixels = _nearest(pixels, size) if feature.mask else _bilinear(pixels, size, direct)
    if flip:
        pixels = _mirrored(pixels)
    if out is None:
        return np.require(pixels, requirements=["C", "W"])
    if pixels.shape != out.shape:
        raise ValueError(f"it decodes to {pixels.shape}, but its header promised {out.shape}")
    if pixels is not out:
        out[...] = pixels
    return out


def _turbo_jpeg(
    data: memoryview,
    channels: int,
    size: Size | None,
    out: NDArray[Any] | None,
    choose: Callable[[int, int], Box] | None,
) -> tuple[NDArray[Any], Box | None] | None:
    """Straight into `out` where the sizes agree. None for the JPEGs that Pillow must read."""
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
        if colours in ("CMYK", "YCCK"):
            return None
        box = choose(height, width) if choose else None
        rows, columns = (box.height, box.width) if box else (height, width)
        scale = 1
        # Decoding at a half, a quarter or an eighth skips much of the work of a resize.
        while size and scale < 8 and rows >= 2 * scale * size[0] and columns >= 2 * scale * size[1]:
            scale *= 2
        height, width = -(-height // scale), -(-width // scale)
        direct = out if out is not None and out.shape[:2] == (height, width) and not box else None
        pixels: NDArray[Any] = simplejpeg.decode_jpeg(
            data,
            _JPEG_COLOURS[channels],
            min_height=height if scale > 1 else 0,
            min_width=width if scale > 1 else 0,
            buffer=direct,
        )
    except (KeyError, ValueError) as error:
        if _LOST_PIXELS.search(str(error)):
            raise
        return None
    if direct is not None and pixels.shape == direct.shape:
        return direct, None
    return pixels, box and box.shrunk(scale)


def _any_image(data: memoryview, encoding: str, as_numbers: bool) -> NDArray[Any]:
    """Grey, grey and alpha, RGB, RGBA or a TIFF's bands, at the file's own depth."""
    pixels = None
    if encoding == "png" and media.is_deep_png(data):
        import imagecodecs

        # A transparent colour would come back as a channel that the header does not list.
        channels = media.png_channels(data)
        pixels = np.atleast_3d(imagecodecs.png_decode(bytes(data)))[..., :channels]
    elif encoding == "tiff":
        pixels = _plain_tiff(data)
    if pixels is None:
        image = media.open_with_pillow(data, encoding)
        if as_numbers and image.mode in ("P", "1"):
            return np.atleast_3d(np.asarray(image)).astype(np.uint8)
        if image.mode == "1":
            image = image.convert("L")
        elif image.mode not in _PLAIN_MODES:
            image = image.convert("RGBA" if image.has_transparency_data else "RGB")
        pixels = np.atleast_3d(np.asarray(image))
    return pixels


def _plain_tiff(data: memoryview) -> NDArray[Any] | None:
    import tifffile

    with tifffile.TiffFile(io.BytesIO(data)) as file:
        page = file.pages.first
        if not media.is_plain_tiff(page):
            return None
        # The axes are planes, depth, height, width and bands, and either planes or bands is 1.
        pixels = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        return np.moveaxis(pixels, 0, -1).reshape(*pixels.shape[1:3], -1)


def _conform(pixels: NDArray[Any], feature: Feature) -> NDArray[Any]:
    """Give an image the channels and the depth that all images of the feature share."""
    if pixels.dtype == np.uint8 and feature.dtype == "uint16" and not feature.mask:
        pixels = pixels * np.uint16(257)  # white stays white
    pixels = pixels.astype(feature.dtype, copy=False)
    have, want = pixels.shape[2], feature.item_shape[2]
    if have == want:
        return pixels
    colour = pixels[..., :3] if have > 2 else pixels[..., [0, 0, 0] if want > 2 else [0]]
    if want in (1, 3):
        return colour
    if have in (2, 4):
        return np.dstack([colour, pixels[..., -1]])
    opaque = np.iinfo(pixels.dtype).max if pixels.dtype.kind in "iu" else 1
    return np.dstack([colour, np.full(pixels.shape[:2], opaque, pixels.dtype)])


def _mirrored(pixels: NDArray[Any]) -> NDArray[Any]:
    import torch

    if pixels.dtype != np.uint8:
        return pixels[:, ::-1]
    # NumPy would copy byte by byte, in ten times as long.
    return torch.from_numpy(np.require(pixels, requirements="W")).flip(1).numpy()


def _nearest(pixels: NDArray[Any], size: Size) -> NDArray[Any]:
    rows, columns = (
        (2 * np.arange(new) + 1) * old // (2 * new)
        for old, new in zip(pixels.shape[:2], size, strict=True)
    )
    resized: NDArray[Any] = pixels[rows][:, columns]
    return resized


def _bilinear(pixels: NDArray[Any], size: Size, out: NDArray[Any] | None) -> NDArray[Any]:
    """Antialiased, like Pillow's bilinear resize, and five times as fast. Fills `out` if it can."""
    import torch

    def as_batch(image: NDArray[Any]) -> torch.Tensor:
        # With [None] for the reshape, torch would miss that channels are last, and copy twice.
        return torch.from_numpy(image.reshape(1, *image.shape).transpose(0, 3, 1, 2))

    work = pixels.dtype if pixels.dtype == np.uint8 else np.result_type(pixels.dtype, np.float32)
    shape = (*size, pixels.shape[2])
    fits = out is not None and (out.shape, out.dtype) == (shape, work)
    resized = out if out is not None and fits else np.empty(shape, work)
    source = as_batch(np.require(pixels, work, ["C", "W"]))
    # The operator behind `interpolate`, which takes no output array. That copy cost 7%.
    torch.ops.aten._upsample_bilinear2d_aa.out(source, size, False, out=as_batch(resized))
    if work != pixels.dtype and pixels.dtype.kind in "iu":
        resized = resized.round()
    return resized.astype(pixels.dtype, copy=False)
