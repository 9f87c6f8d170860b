"""Telling whether a JPEG has all its pixels, and whether it may be scaled while it is decoded.

libjpeg fills what is missing with grey, and only warns. Pillow drops its warnings, and simplejpeg
stops at the first, which may be a harmless one. `core/src/jpeg/decoder.c` sees them all.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import simplejpeg

from tarfold.shards.format.media import open_with_pillow

_START, _END = b"\xff\xd8", b"\xff\xd9"
_SCAN = 0xDA
#: All markers that start a frame. The three numbers among them that are left out are for tables.
_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_SEQUENTIAL, _PROGRESSIVE, _ARITHMETIC = {0xC0, 0xC1, 0xC9}, {0xC2, 0xCA}, {0xC9, 0xCA, 0xCB}
#: JFIF's, EXIF's, Adobe's and other programs' segments.
_NOTES = range(0xE0, 0xF0)
#: The markers of segments, and of the end. In a scan's codes, 0xFF is followed by a zero or by the
#: number of a restart.
_MARKER = re.compile(rb"\xff([^\x00\x01\xd0-\xd7\xff])")
_RESTART = re.compile(rb"\xff([\xd0-\xd7])")
_COEFFICIENTS = 64
_LOST_PIXELS = re.compile(r"premature end|bad \w+ code|instead of RST", re.IGNORECASE)
#: Any bytes will do that have no marker among them.
_FILLER = bytes(number * 89 % 255 for number in range(1, 65))
_CUT_SHORT = "it is cut short, and pixels are missing"


class _Segment(NamedTuple):
    """A marker, the bytes that its length covers, and those from there to the next marker."""

    marker: int
    body: memoryview
    #: A scan's codes. After any other segment, these are stray bytes.
    rest: memoryview

    @property
    def head(self) -> bytes:
        """The segment as a file has it, without the rest."""
        return bytes([0xFF, self.marker]) + (len(self.body) + 2).to_bytes(2) + self.body


@dataclass(frozen=True)
class Jpeg:
    """A JPEG file, cut into its segments."""

    data: memoryview
    segments: list[_Segment]
    frame: _Segment
    has_end: bool

    @classmethod
    def parse(cls, data: bytes | memoryview) -> "Jpeg":
        """Raise a `ValueError` if the segments alone show that it cannot be decoded."""
        segments = list(_segments(data := memoryview(data)))
        frame = next((one for one in segments if one.marker in _FRAMES and len(one.body) > 5), None)
        if frame is None:
            raise ValueError("its header is damaged or cut short")
        if frame.body[0] != 8:
            raise ValueError(
                f"it is a JPEG of {frame.body[0]} bits, and tarfold decodes those of 8"
            )
        has_end = segments[-1].marker == _END[1]
        file = cls(data, segments[:-1] if has_end else segments, frame, has_end)
        if not file._has_its_scans():
            raise ValueError(_CUT_SHORT)
        return file

    @property
    def is_scalable(self) -> bool:
        """Whether it may be decoded at a half, a quarter or an eighth of its size.

        libjpeg decodes a lossless file at full size whatever it is asked for. simplejpeg and
        Pillow's `draft` do not expect that, and let it write past the end of their buffers.
        """
        return self.frame.marker in _SEQUENTIAL | _PROGRESSIVE

    def checked(self) -> memoryview:
        """Return the file for Pillow to read, or raise a `ValueError` if pixels are missing."""
        if complaint := self._complaint():
            if _LOST_PIXELS.search(complaint):
                raise ValueError(complaint)
            if not self.has_end or self._runs_out_of_codes():
                raise ValueError(_CUT_SHORT)
        return self.data if self.has_end else memoryview(bytes(self.data) + _END)

    def _has_its_scans(self) -> bool:
        """Say whether every component has a scan, and a file without its end marker has all.

        A progressive file may leave out its finer scans on purpose, but then it has that marker.
        """
        begun, finished = set[int](), set[tuple[int, int]]()
        for marker, body, _ in self.segments:
            if marker == _SCAN and len(body) > 5:
                is_progressive = self.frame.marker in _PROGRESSIVE
                first, last, bits = body[-3:] if is_progressive else (0, _COEFFICIENTS - 1, 0)
                components, band = body[1:-3:2], () if bits & 0x0F else range(first, last + 1)
                begun.update(() if first else components)
                finished.update((one, at) for one in components for at in band)
        count = len(set(self.frame.body[6::3]))
        if self.has_end:
            return len(begun) >= count
        # Zeros decode as pixels, and a download that was cut short may be filled up with them.
        # An arithmetic decoder supplies them itself.
        may_hide_a_cut = self.data[-2:] == bytes(2) or self.frame.marker in _ARITHMETIC
        return len(finished) >= count * _COEFFICIENTS and not may_hide_a_cut

    def _complaint(self) -> str:
        """Return simplejpeg's objection to the file, once its header has no harmless flaws."""
        if not self.is_scalable:
            return "it is lossless"
        parts = [_START]
        for segment in self.segments:
            if segment.marker == _SCAN and self.frame.marker in _SEQUENTIAL:
                parts += [segment.head[:-3], bytes([0, _COEFFICIENTS - 1, 0]), bytes(segment.rest)]
            elif segment.marker not in _NOTES:
                parts += [segment.head, bytes(segment.rest) if segment.marker == _SCAN else b""]
        colours = "CMYK" if self.frame.body[5] == 4 else "GRAY"
        try:
            simplejpeg.decode_jpeg(b"".join([*parts, _END]), colours, min_height=1, min_width=1)
        except (KeyError, ValueError) as error:
            return repr(error) if isinstance(error, KeyError) else str(error)
        return ""

    def _runs_out_of_codes(self) -> bool:
        """Judge a file that simplejpeg cannot, by putting other bytes after each run of codes.

        A decoder that has what it needs skips them. So the pixels change only if codes are missing.
        """
        parts = [_START]
        for segment in self.segments:
            parts.append(segment.head)
            if segment.marker == _SCAN:
                pieces = _RESTART.split(segment.rest)
                restarts = bytes(0xD0 + at % 8 for at in range(len(pieces) // 2 + 1))
                if b"".join(pieces[1::2]) != restarts[:-1]:
                    return True
                for codes, restart in zip(pieces[::2], restarts, strict=True):
                    parts += [bytes(codes).rstrip(b"\xff"), _FILLER, bytes([0xFF, restart])]
                parts.append(_FILLER)  # after one restart more, for a file that is cut at one
        if self.frame.marker in _ARITHMETIC:  # whose codes may end early on purpose
            return False
        own, filled = (
            open_with_pillow(one, "jpeg") for one in (self.data, b"".join([*parts, _END]))
        )
        return bool(own.tobytes() != filled.tobytes())


def _segments(data: memoryview) -> Iterator[_Segment]:
    """Yield the segments, and then the end marker if there is one."""
    found = _MARKER.search(data, len(_START))
    while found:
        marker, start = found[1][0], found.end()
        if marker == _END[1]:
            yield _Segment(marker, data[:0], data[:0])
            return
        stop = start + max(int.from_bytes(data[start : start + 2]), 2)
        found = _MARKER.search(data, stop)
        yield _Segment(
            marker, data[start + 2 : stop], data[stop : found.start() if found else None]
        )
