"""The clues to what a feature holds: its values' headers and their pixels."""

import io
import math
import re
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import simplejpeg

from tarfold.shards.errors import feature_flag
from tarfold.shards.format import media
from tarfold.shards.format.members import read_npy_header, unzipped
from tarfold.shards.format.sounds import open_sound
from tarfold.shards.records.record import BadValueError
from tarfold.shards.records.tensor import parse_tensor


class ItemKind(NamedTuple):
    """The content, file format and type of an image, sound or array. Statistics group by it."""

    #: "image", "frames" (an animation or a stack of pages), "audio", "tensor", "npy" or "array".
    content: str
    format: str
    dtype: str
    palette: bool = False
    sample_rate: int = 0
    #: Whether EXIF says that it is to be turned or mirrored.
    is_turned: bool = False


Probe = tuple[ItemKind, tuple[int, ...]]

_GREY_DEPTHS = {"I;16": "uint16", "I;16B": "uint16", "I": "int32", "F": "float32"}
#: Satellites other than the hyperspectral ones have no more.
_USUAL_BANDS = 16
#: Colours are counted up to here.
MANY_COLOURS = 256
#: EXIF's entry for the orientation, in either order of bytes: tag 274, one SHORT, and its value.
_ORIENTATION = re.compile(
    rb"\x12\x01\x03\0\x01\0\0\0([\x01-\x08])|\x01\x12\0\x03\0\0\0\x01\0([\x01-\x08])"
)
#: The first bytes of all that `probe` knows: media, .npy files and tensors.
PROBED_STARTS = [*media.MAGIC_STARTS, *media.LOSSY_STARTS, media.NPY_START[0], 8]
#: The meanings under which an .npy file is an image.
IMAGE_MEANINGS = ("image", "rgba", "mask")
_JPEG = ItemKind("image", "jpeg", "uint8")


def probe(name: str, data: bytes, said: str | None = None) -> Probe | None:
    """Find the kind and shape of a media file or tensor. All else, and damage, gives None.

    Some formats count only where the feature is `said` to hold sounds, or images.
    """
    encoding = media.media_format(data) or (media.lossy_format(data) if said == "audio" else None)
    encoding = encoding or (media.image_format(data) if said in IMAGE_MEANINGS else None)
    if encoding is None:
        if (array := parse_tensor(data)) is None:
            return None
        return ItemKind("tensor", "tensor", array.dtype.name), array.shape
    try:
        if encoding in media.AUDIO_FORMATS:
            return _audio(data, encoding)
        kind, shape = _image(data, encoding)
        if _is_turned(data, encoding):
            kind = kind._replace(is_turned=True)
    except Exception as error:  # each decoder has errors of its own for a header that is broken
        if type(error).__name__ == "DecompressionBombError":
            raise _too_large(name, "an image") from None
        return None
    if shape[0] * shape[1] * max(shape[2] // 4, 1) > media.MAX_PIXELS:
        raise _too_large(name, f"an image of {shape[0]:,} x {shape[1]:,}")
    return (kind, shape) if min(shape) > 0 else None


def probe_npy(name: str, data: bytes) -> Probe | None:
    """Find the type and shape of a tar's .npy member."""
    with suppress(ValueError):
        if header := read_npy_header(unzipped(name, data)):
            return ItemKind("npy", "npy", header.dtype.name), header.shape
    return None


def count_values(data: bytes, encoding: str) -> int | None:
    """Count an image's different values or colours. Returns None if it cannot be decoded."""
    try:
        image = media.open_with_pillow(data, encoding)
        if len(image.getbands()) > 1:
            return len(image.getcolors(MANY_COLOURS) or range(MANY_COLOURS))
        return len(np.unique(np.asarray(image)))
    except Exception:  # the loader reports it, by its sample
        return None


def _too_large(name: str, what: str) -> BadValueError:
    fix = f"{feature_flag(name, 'bytes')} keeps it without decoding"
    return BadValueError(f"{name!r} is {what}, past the limit of {media.MAX_PIXELS:,} pixels", fix)


def _image(data: bytes, encoding: str) -> Probe:
    if encoding == "npy":
        if not (header := read_npy_header(data)) or len(header.shape) not in (2, 3):
            raise ValueError("it is no picture")
        if len(data) != header.size + math.prod(header.shape) * header.dtype.itemsize:
            raise ValueError("it is too long, as when a map takes its bytes for the array")
        return ItemKind("image", "npy", header.dtype.name), (*header.shape, 1)[:3]
    if encoding == "jpeg":
        try:
            height, width, colours, _ = simplejpeg.decode_jpeg_header(data, strict=False)
            return _JPEG, (height, width, 1 if colours == "Gray" else 3)
        except (KeyError, ValueError):
            pass  # Pillow reads chroma layouts that TurboJPEG has no name for
    if encoding == "tiff" and (plain := _plain_tiff(data)):
        return plain
    image = media.open_with_pillow(data, encoding)
    animated = encoding != "jpeg" and getattr(image, "is_animated", False)
    if encoding == "png" and media.is_deep_png(data):
        dtype, channels = "uint16", media.png_channels(data)
    elif image.mode in ("1", "L", *_GREY_DEPTHS):
        dtype, channels = _GREY_DEPTHS.get(image.mode, "uint8"), 1
    elif image.mode == "P":
        dtype, channels = "uint8", 4 if image.has_transparency_data else 3
    else:
        dtype, channels = "uint8", {"LA": 2, "RGBA": 4, "PA": 4}.get(image.mode, 3)
    kind = ItemKind("frames" if animated else "image", encoding, dtype, palette=image.mode == "P")
    width, height = media.stored_size(image)
    return kind, (height, width, channels)


def _is_turned(data: bytes, encoding: str) -> bool:
    if encoding == "npy":
        return False
    if encoding == "tiff":
        with suppress(Exception):  # Pillow opens few of those with many bands
            return media.orientation(media.open_with_pillow(data, encoding)) != 1
        return False
    # Opening each file with Pillow would take longer than all the rest of its scan.
    if encoding == "webp":
        start = data.rfind(b"EXIF")
    else:
        start = data.find(b"Exif\0\0" if encoding == "jpeg" else b"eXIf", 0, 2**14)
    found = _ORIENTATION.search(data, start, start + 1024) if start >= 0 else None
    return found is not None and (found[1] or found[2]) != b"\x01"


def _plain_tiff(data: bytes) -> Probe | None:
    import tifffile

    with tifffile.TiffFile(io.BytesIO(data)) as file:
        page = file.pages.first
        if not media.is_plain_tiff(page) or page.dtype is None:
            return None
        # Further pages that are no thumbnails of the first are data of their own.
        stack = page.imagedepth > 1 or not all(one.aspage().is_reduced for one in file.pages[1:8])
        kind = ItemKind("frames" if stack else "image", "tiff", page.dtype.name)
        return kind, (int(page.imagelength), int(page.imagewidth), int(page.samplesperpixel))


def _audio(data: bytes, encoding: str) -> Probe:
    with open_sound(data) as sound:
        kind = ItemKind("audio", encoding, sound.dtype, sample_rate=sound.rate)
        return kind, (sound.frames, sound.channels)


def seems_channels_first(height: int, width: int, channels: int) -> bool:
    """Say whether a picture's shape is more likely [C, H, W], as [3, 256, 256] is."""
    is_thin = height <= _USUAL_BANDS and height < min(width, channels)
    return channels > 4 and (is_thin or width == channels != height)
