"""Mending a JPEG that has all its pixels, and lacks only the marker for its end."""

import re
from collections.abc import Iterator
from contextlib import suppress

import simplejpeg

_END, _SCAN = 0xD9, 0xDA
#: All markers that start a frame. The three numbers among them that are left out are for tables.
_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
#: In a scan's data, 0xFF is followed by a zero or by the number of a restart.
_MARKER = re.compile(rb"\xff([^\x00\xd0-\xd7\xff])")
_COEFFICIENTS = 64


def with_end_marker(data: memoryview) -> memoryview:
    """Return the file with its marker, if that is all that it lacks, and else as it is."""
    end = bytes([0xFF, _END])
    # A download that was cut short may be filled up with zeros, which decode as pixels.
    if data[-2:] in (end, bytes(2)) or not _has_every_scan(data):
        return data
    mended = memoryview(bytes(data) + end)
    with suppress(KeyError, ValueError):  # for any warning, such as that pixels are missing
        colours = "CMYK" if simplejpeg.decode_jpeg_header(mended)[2] in ("CMYK", "YCCK") else "RGB"
        simplejpeg.decode_jpeg(mended, colours, min_height=1, min_width=1)
        return mended
    return data


def _has_every_scan(data: memoryview) -> bool:
    """Say whether all coefficients have their last bits. Cut between scans, a file is blurred."""
    components, finished = 0, set[tuple[int, int]]()
    for marker, body in _segments(data):
        if marker == _END:
            return False  # then other bytes follow it
        if marker in _FRAMES and len(body) > 5:
            components = body[5]
        elif marker == _SCAN and len(body) > 5 and not body[-1] & 0x0F:
            band = range(body[-3], body[-2] + 1)
            finished |= {(component, at) for component in body[1:-3:2] for at in band}
    return len(finished) == components * _COEFFICIENTS > 0


def _segments(data: memoryview) -> Iterator[tuple[int, memoryview]]:
    at = 2
    while found := _MARKER.search(data, at):
        at = found.end() + int.from_bytes(data[found.end() : found.end() + 2])
        yield found[1][0], data[found.end() + 2 : at]
