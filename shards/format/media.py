"""The media files that shards hold: how to tell them from their first bytes, and their limits."""

import io
import re
from typing import Any

import numpy as np

IMAGE_FORMATS = ("jpeg", "png", "webp", "gif", "bmp", "tiff")
#: An .npy file is an image too, but only in a feature that is said to hold images.
NPY_START = b"\x93NUMPY"
AUDIO_FORMATS = ("wav", "flac", "ogg", "mp3")
# The suffixes that webdataset decodes, less those of pickles.
TEXT_SUFFIXES = ("txt", "text", "transcript")
NUMBER_SUFFIXES = ("cls", "cls2", "index", "inx", "id")
_STRUCTURED_SUFFIXES = ("json", "jsn", "ten", "tb", "mp", "msg", "npy", "npz")
ENCODED_SUFFIXES = (*TEXT_SUFFIXES, *NUMBER_SUFFIXES, *_STRUCTURED_SUFFIXES)
#: Members whose bytes are not their value.
BINARY_SUFFIXES = ("ten", "tb", "mp", "msg", "npz", "pyd", "pkl", "pickle", "pth", "pt", "cbor")
#: Just under the size that Pillow refuses to open.
MAX_PIXELS = 170_000_000
MAX_AUDIO_VALUES = 2**29

_ORIENTATION = 274
_MAGIC = re.compile(
    rb"(?P<jpeg>\xff\xd8\xff)"
    rb"|(?P<png>\x89PNG\r\n\x1a\n)"
    rb"|(?P<webp>RIFF....WEBP)"
    rb"|(?P<gif>GIF8[79]a)"
    rb"|(?P<bmp>BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0)"
    rb"|(?P<tiff>II[*+]\0|MM\0[*+])"
    rb"|(?P<wav>(?:RIFF|RF64)....WAVE)"
    rb"|(?P<flac>fLaC[\0\x80])",
    re.DOTALL,
)
# Raw bytes often begin like an MP3's frame, so these are sounds only where something says so.
_LOSSY_SOUND = re.compile(
    rb"(?P<ogg>OggS\0)|(?P<mp3>ID3[\x02-\x04]|\xff[\xe2\xe3\xf2\xf3\xfa\xfb])"
)
#: The first bytes of `_LOSSY_SOUND`, and of `_MAGIC`.
LOSSY_STARTS = list(b"OI\xff")
MAGIC_STARTS = list(b"\xff\x89RGBIMf")


def media_format(data: bytes | memoryview) -> str | None:
    """Name an image's or a sound's format from its first bytes, or return None."""
    match = _MAGIC.match(data)
    return match.lastgroup if match else None


def image_format(data: bytes | memoryview) -> str | None:
    """Name the format of what is known to be an image, or return None if it is none."""
    if data[: len(NPY_START)] == NPY_START:
        return "npy"
    return name if (name := media_format(data)) in IMAGE_FORMATS else None


def lossy_format(data: bytes | memoryview) -> str | None:
    """Say whether bytes begin like "ogg", which has Vorbis and Opus, or "mp3"."""
    match = _LOSSY_SOUND.match(data)
    return match.lastgroup if match else None


def media_suffix(data: bytes | memoryview, is_image: bool) -> str:
    """Choose a member's file extension by its bytes, whatever the record calls them."""
    name = (is_image and image_format(data)) or media_format(data)
    return "jpg" if name == "jpeg" else name or lossy_format(data) or "bin"


def member_format(suffix: str) -> str:
    """Say what a WebDataset member is by its suffix: "txt" for both a.txt and a.txt.gz."""
    return suffix.removesuffix(".gz").rpartition(".")[2]


def is_deep_png(data: bytes | memoryview) -> bool:
    """Say whether a PNG has 16 bits per channel, of which Pillow would drop 8 in colour."""
    return data[24] == 16


def png_channels(data: bytes | memoryview) -> int:
    """Count the channels of a PNG that has no palette."""
    return {0: 1, 4: 2, 2: 3, 6: 4}[data[25]]


def open_with_pillow(data: bytes | memoryview, name: str) -> Any:
    """Open with the one plugin that the first bytes call for, never by trying them all."""
    from PIL import Image

    return Image.open(io.BytesIO(data), formats=[name.upper()])


def orientation(image: Any) -> int:
    """Return the orientation tag, from 1 to 8, of a TIFF that Pillow has opened. Else 1."""
    tag = image.tag_v2.get(_ORIENTATION) if image.format == "TIFF" else None
    return int(tag) if tag and tag in range(1, 9) else 1


def stored_size(image: Any) -> tuple[int, int]:
    """Return the width and height of an image's pixels as they are stored."""
    width, height = image.size
    return (height, width) if orientation(image) > 4 else (width, height)


def as_stored(image: Any) -> Any:
    """Undo the turn that Pillow gives a TIFF by its tag. It turns no other format."""
    from PIL.Image import Transpose

    undo = {
        2: Transpose.FLIP_LEFT_RIGHT,
        3: Transpose.ROTATE_180,
        4: Transpose.FLIP_TOP_BOTTOM,
        5: Transpose.TRANSPOSE,
        6: Transpose.ROTATE_90,
        7: Transpose.TRANSVERSE,
        8: Transpose.ROTATE_270,
    }.get(orientation(image))
    return image if undo is None else image.transpose(undo)


def is_plain_tiff(page: Any) -> bool:
    """Say whether a tifffile page holds plain values per band, of any depth.

    Pillow cannot read most of those, and is the better reader for palettes, CMYK and the rest.
    """
    black_is_zero, rgb = 1, 2
    return bool(page.photometric in (black_is_zero, rgb) and page.bitspersample >= 8)


def plain_tiff_pixels(data: bytes | memoryview) -> Any:
    """Decode a TIFF's first page as [height, width, bands], or return None if it is not plain."""
    import tifffile

    with tifffile.TiffFile(io.BytesIO(data)) as file:
        page = file.pages.first
        if not is_plain_tiff(page):
            return None
        # The axes are planes, depth, height, width and bands, and either planes or bands is 1.
        pixels = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        return np.moveaxis(pixels, 0, -1).reshape(*pixels.shape[1:3], -1)
