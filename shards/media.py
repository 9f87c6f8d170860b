"""The media files that shards hold: how to tell them from their first bytes, and their limits."""

import io
import re
from typing import Any

IMAGE_FORMATS = ("jpeg", "png", "webp", "gif", "bmp", "tiff")
AUDIO_FORMATS = ("wav", "flac")
# The suffixes that webdataset decodes, less those of pickles.
TEXT_SUFFIXES = ("txt", "text", "transcript")
NUMBER_SUFFIXES = ("cls", "cls2", "index", "inx", "id")
ENCODED_SUFFIXES = (
    *TEXT_SUFFIXES,
    *NUMBER_SUFFIXES,
    "json",
    "jsn",
    "ten",
    "tb",
    "mp",
    "msg",
    "npy",
    "npz",
)
#: Just under the size that Pillow refuses to open.
MAX_PIXELS = 170_000_000
MAX_AUDIO_VALUES = 2**29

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


def media_format(data: bytes | memoryview) -> str | None:
    match = _MAGIC.match(data)
    return match.lastgroup if match else None


def media_suffix(data: bytes) -> str:
    """The member's file extension, which follows the bytes, whatever the record calls them."""
    name = media_format(data)
    return "jpg" if name == "jpeg" else name or "bin"


def member_format(suffix: str) -> str:
    """What a WebDataset member's suffix says it is: "txt" for both a.txt and a.txt.gz."""
    return suffix.removesuffix(".gz").rpartition(".")[2]


def is_deep_png(data: bytes | memoryview) -> bool:
    """Whether a PNG has 16 bits per channel, of which Pillow would drop 8 in a colour image."""
    return data[24] == 16


def png_channels(data: bytes | memoryview) -> int:
    """By the colour type of a PNG without a palette."""
    return {0: 1, 4: 2, 2: 3, 6: 4}[data[25]]


def open_with_pillow(data: bytes | memoryview, name: str) -> Any:
    """Open with the one plugin that the first bytes call for, never by trying them all."""
    from PIL import Image

    return Image.open(io.BytesIO(data), formats=[name.upper()])


def is_plain_tiff(page: Any) -> bool:
    """Whether a tifffile page holds plain values per band, of any depth.

    Pillow cannot read most of those, and is the better reader for palettes, CMYK and the rest.
    """
    black_is_zero, rgb = 1, 2
    return bool(page.photometric in (black_is_zero, rgb) and page.bitspersample >= 8)
