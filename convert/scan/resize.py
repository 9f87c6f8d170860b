"""`--resize`: shrinking a record's images, and their masks, once."""

import io
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import simplejpeg
from PIL import Image

from tarfold.convert.schema.probe import probe
from tarfold.shards.format import media
from tarfold.shards.format.features import Feature

_QUALITY = 95


def shrunk(sample: dict[str, Any], features: Sequence[Feature], side: int) -> dict[str, Any]:
    """Shrink each image whose shorter side is over `side`. All others keep their bytes."""

    def each(value: Any, is_mask: bool) -> Any:
        if isinstance(value, list):
            return [each(one, is_mask) for one in value]
        # Each decoder has errors of its own. The scan has warned of such a file, and it is kept.
        with suppress(Exception):
            return _shrink(value, side, is_mask)
        return value

    images = (one for one in features if one.content == "image" and one.name in sample)
    return sample | {one.name: each(sample[one.name], one.mask) for one in images}


def _shrink(data: bytes, side: int, is_mask: bool) -> bytes:
    found = probe("", data)
    if not found or min(found[1][:2]) <= side:
        return data
    kind, (height, width, _) = found
    size = (round(width * side / min(height, width)), round(height * side / min(height, width)))
    how = Image.Resampling.NEAREST if is_mask else Image.Resampling.BICUBIC
    if kind.dtype != "uint8" or found[1][2] > 4:
        return _deep(data, kind.format, size, how)
    if kind.format == "jpeg":  # which Pillow would fill up with grey if it were cut short
        simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1)
    image, file = media.open_with_pillow(data, kind.format), io.BytesIO()
    exif, box = image.info.get("exif", b""), None
    if not is_mask and (draft := image.draft(None, (2 * size[0], 2 * size[1]))):
        box = draft[1]
    image = media.as_stored(image)
    if image.mode == "CMYK" or (image.mode in ("P", "PA", "1") and not is_mask):
        grey = "L" if image.mode == "1" else "RGB"
        image = image.convert("RGBA" if image.has_transparency_data else grey)
    image = image.resize(size, how, box)
    if kind.format == "jpeg" and not is_mask:
        image.save(file, "JPEG", quality=_QUALITY, exif=exif)
    else:
        image.save(file, "PNG")
    return file.getvalue()


def _deep(data: bytes, encoding: str, size: tuple[int, int], how: Image.Resampling) -> bytes:
    """Shrink an image with more bits or bands than Pillow has a mode for, a band at a time."""
    import imagecodecs
    import tifffile

    if encoding == "png":
        pixels = np.atleast_3d(imagecodecs.png_decode(data))[..., : media.png_channels(data)]
    elif (pixels := media.plain_tiff_pixels(data)) is None:
        return data
    if how == Image.Resampling.NEAREST:
        pairs = zip(pixels.shape, size[::-1], strict=False)
        rows, columns = ((2 * np.arange(new) + 1) * old // (2 * new) for old, new in pairs)
        small = pixels[rows][:, columns]
    else:  # bilinear, which never leaves the range of the values
        bands = (Image.fromarray(band) for band in np.moveaxis(pixels, -1, 0).astype(np.float32))
        small = np.dstack(
            [np.asarray(band.resize(size, Image.Resampling.BILINEAR)) for band in bands]
        )
        small = (small if pixels.dtype.kind == "f" else small.round()).astype(pixels.dtype)
    if encoding == "png":
        return bytes(imagecodecs.png_encode(np.ascontiguousarray(small)))
    file, planes = io.BytesIO(), "contig" if small.shape[2] > 1 else None
    tifffile.imwrite(
        file, small if planes else small[..., 0], photometric="minisblack", planarconfig=planes
    )
    return file.getvalue()
