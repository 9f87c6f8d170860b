"""`--resize`: replacing the bytes of a record's images and masks by those of smaller ones."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tarfold.convert.rewrite import Rewrite
from tarfold.convert.schema.infer import Schema
from tarfold.convert.schema.names import name_words
from tarfold.convert.schema.probe import probe
from tarfold.shards.format import media
from tarfold.shards.format.features import Feature
from tarfold.shards.format.jpeg import Jpeg
from tarfold.shards.format.members import npy_numbers
from tarfold.shards.format.source_size import (
    noted_jpeg,
    noted_npy,
    noted_png,
    size_note,
    source_size,
)

_QUALITY = 95
_PLACES = re.compile(
    r"(b|bnd|bounding)?box(es)?|[xy](min|max)|keypoints?|kpts?|landmarks?|polygons?|points?|rects?"
)
#: As in "bbox/label" or "num_boxes".
_ABOUT = {"label", "labels", "class", "classes", "category", "id", "ids", "num", "count"}


@dataclass(frozen=True)
class Resize(Rewrite):
    """Shrinks each image whose shorter side is over `side`. All others keep their bytes."""

    side: int
    keeps_meanings = True

    def apply(self, sample: dict[str, Any], features: Sequence[Feature]) -> list[Any]:
        images = (one for one in features if one.content == "image" and one.name in sample)
        return [sample | {one.name: self._shrunk(sample[one.name], one.mask) for one in images}]

    def warnings(self, schema: Schema) -> Iterator[str]:
        """Warn of boxes and keypoints that still count the pixels of the larger images."""
        for name, stats in schema.stats.items():
            words = name_words(name)
            is_named = any(map(_PLACES.fullmatch, [*words, "".join(words[-2:])]))
            is_about_them = _ABOUT.intersection(words)
            if is_named and not is_about_them and stats.range and stats.range[1] > 2:
                yield f"{name!r} seems to count pixels, and --resize leaves it as it was"

    def _shrunk(self, value: Any, is_mask: bool) -> Any:
        if isinstance(value, list):
            return [self._shrunk(one, is_mask) for one in value]
        # Each decoder has errors of its own. The scan has warned of such a file, and it is kept.
        with suppress(Exception):
            return _shrink(value, self.side, is_mask)
        return value


def _shrink(data: bytes, side: int, is_mask: bool) -> bytes:
    found = probe("", data, "image")
    if not found or min(found[1][:2]) <= side:
        return data
    kind, (height, width, channels) = found
    size = (round(width * side / min(height, width)), round(height * side / min(height, width)))
    how = Image.Resampling.NEAREST if is_mask else Image.Resampling.BICUBIC
    note = size_note(*(source_size(data) or (height, width)))
    if kind.format == "npy" and (array := npy_numbers(data)) is not None:
        small = _shrink_pixels(np.atleast_3d(array), size, how)
        return noted_npy(small if array.ndim == 3 else small[..., 0], note)
    if kind.dtype != "uint8" or channels > 4:
        return _shrink_bands(data, kind.format, size, how, note)
    jpeg = Jpeg.parse(data) if kind.format == "jpeg" else None
    image = media.open_with_pillow(jpeg.checked() if jpeg else data, kind.format)
    exif, box, file = image.info.get("exif", b""), None, io.BytesIO()
    may_draft = jpeg and jpeg.is_scalable and not is_mask
    if may_draft and (draft := image.draft(None, (2 * size[0], 2 * size[1]))):
        box = draft[1]
    image = media.as_stored(image)
    if image.mode == "CMYK" or (image.mode in ("P", "PA", "1") and not is_mask):
        grey = "L" if image.mode == "1" else "RGB"
        image = image.convert("RGBA" if image.has_transparency_data else grey)
    image = image.resize(size, how, box)
    if kind.format == "jpeg" and not is_mask:
        image.save(file, "JPEG", quality=_QUALITY, exif=exif)
        return noted_jpeg(file.getvalue(), note)
    image.save(file, "PNG")
    return noted_png(file.getvalue(), note)


def _shrink_bands(
    data: bytes, encoding: str, size: tuple[int, int], how: Image.Resampling, note: bytes
) -> bytes:
    """Shrink an image with more bits or bands than Pillow has a mode for."""
    import imagecodecs
    import tifffile

    if encoding == "png":
        pixels = np.atleast_3d(imagecodecs.png_decode(data))[..., : media.png_channels(data)]
    elif (pixels := media.plain_tiff_pixels(data)) is None:
        return data
    small = _shrink_pixels(pixels, size, how)
    if encoding == "png":
        return noted_png(bytes(imagecodecs.png_encode(np.ascontiguousarray(small))), note)
    file, planes = io.BytesIO(), "contig" if small.shape[2] > 1 else None
    tifffile.imwrite(
        file,
        small if planes else small[..., 0],
        photometric="minisblack",
        planarconfig=planes,
        description=note,
        metadata=None,
    )
    return file.getvalue()


def _shrink_pixels(
    pixels: NDArray[Any], size: tuple[int, int], how: Image.Resampling
) -> NDArray[Any]:
    """Shrink [height, width, bands] of any type, a band at a time."""
    if how == Image.Resampling.NEAREST:
        pairs = zip(pixels.shape, size[::-1], strict=False)
        rows, columns = ((2 * np.arange(new) + 1) * old // (2 * new) for old, new in pairs)
        return np.asarray(pixels[rows][:, columns])
    # Bilinear, which never leaves the range of the values.
    bands = (Image.fromarray(band) for band in np.moveaxis(pixels, -1, 0).astype(np.float32))
    small = np.dstack([np.asarray(band.resize(size, Image.Resampling.BILINEAR)) for band in bands])
    return (small if pixels.dtype.kind == "f" else small.round()).astype(pixels.dtype)
