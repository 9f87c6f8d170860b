"""Reading a sound: its true length, and any part of it as a whole decode would give it.

libsndfile does the decoding. This module works around the files whose length it gets wrong, and
the places to which it cannot seek.
"""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tarfold.shards.format import ogg
from tarfold.shards.format.media import AUDIO_FORMATS, MAX_AUDIO_VALUES, lossy_format, media_format
from tarfold.shards.format.mp3 import mp3_parts

#: The frames that a decoder needs after a seek. An MP3 keeps some bits of a block in earlier ones.
_MP3_LEAD, _LEAST_OPUS_LEAD = 16 * 1152, 16_000
_LONGEST_VORBIS_BLOCK = 8192
_FIRST_OGG_PAGE = re.compile(ogg.PAGE + b"\x02")
_WAV_OF_MP3 = re.compile(rb"RIFF....WAVEfmt ....\x55\0", re.DOTALL)
_EMPTY_WAV = re.compile(rb"RIFF(....)WAVE.{,200}?data\0\0\0\0", re.DOTALL)


class _Part(NamedTuple):
    """One stream of a file, and the same as soundfile has opened it."""

    data: bytes
    file: Any

    def read(self, start: int, count: int, dtype: str | None) -> NDArray[Any]:
        if place := self._place_before(start):
            self.file.seek(place)
        lead = start - place
        sound: NDArray[Any] = self.file.read(lead + count, dtype=dtype, always_2d=True)[lead:]
        # A tag may count a block or two more than its MP3 has.
        if len(sound) != count and not (self._is_mp3 and len(sound)):
            raise ValueError(f"it ends before all of its {self.file.frames:,} frames are read")
        return sound

    def _place_before(self, start: int) -> int:
        """Return where decoding must begin, for the frames from `start` on to be right."""
        if not (start and self.file.seekable()):
            return 0
        if self._is_mp3:
            start -= _MP3_LEAD
        elif self.file.subtype == "OPUS":
            start -= max(self.file.samplerate, _LEAST_OPUS_LEAD)
        elif self.file.subtype == "VORBIS":
            # A seek into the last page misses: https://github.com/libsndfile/libsndfile/issues/885
            tail = _frames_of_last_page(self.data) + _LONGEST_VORBIS_BLOCK
            start = min(start, self.file.frames - tail)
        return max(start, 0)

    @property
    def _is_mp3(self) -> bool:
        return bool(self.file.subtype.startswith("MPEG"))


class Readable(Protocol):
    """A sound that is open for one `read`."""

    @property
    def frames(self) -> int: ...

    @property
    def rate(self) -> int: ...

    def read(self, start: int, count: int, dtype: str | None) -> NDArray[Any]:
        """Decode `count` frames from `start` on, as [frames, channels]."""


@dataclass(frozen=True)
class OpenSound:
    """A sound file, which may be several streams end to end. It serves one `read`."""

    _parts: list[_Part]
    frames: int
    rate: int
    channels: int
    #: The type that holds its values exactly.
    dtype: str

    def require_unbroken(self) -> None:
        """Refuse a file whose parts a decoder would give from the wrong time, and not refuse."""
        streams = (part.data for part in self._parts if part.data.startswith(ogg.PAGE))
        if any(map(ogg.has_lost_pages, streams)):
            raise ValueError("some of its pages are damaged or missing")

    def read(self, start: int, count: int, dtype: str | None) -> NDArray[Any]:
        """Decode `count` frames from `start` on, as [frames, channels]."""
        pieces = []
        for part in self._parts:
            first, stop = max(start, 0), min(start + count, part.file.frames)
            if first < stop:
                pieces.append(part.read(first, stop - first, dtype))
            start -= part.file.frames
        if len(pieces) == 1:
            return pieces[0]
        return np.concatenate([np.empty((0, self.channels), dtype), *pieces])


def open_sound(data: bytes | memoryview) -> AbstractContextManager[OpenSound]:
    """Open a sound's bytes. A broken one raises a `ValueError` or a `RuntimeError`."""
    return open_streams(streams_of(data))


def streams_of(data: bytes | memoryview) -> list[bytes]:
    """Prepare a sound's bytes for `open_streams`, which may then open it many times."""
    return list(map(bytes, _streams(memoryview(data))))


def needs_no_preparing(start: bytes) -> bool:
    """Say from a sound's first bytes whether `open_streams` can take it as a file, unread."""
    is_odd = _WAV_OF_MP3.match(start) or _EMPTY_WAV.match(start)
    return media_format(start) in AUDIO_FORMATS and not is_odd


@contextmanager
def open_streams(streams: Sequence[bytes | io.IOBase]) -> Iterator[OpenSound]:
    """Open the streams of one sound."""
    import soundfile

    with ExitStack() as stack:
        pairs = (
            (one, io.BytesIO(one)) if isinstance(one, bytes) else (b"", one) for one in streams
        )
        parts = [
            _Part(data, stack.enter_context(soundfile.SoundFile(file))) for data, file in pairs
        ]
        first, frames = parts[0].file, sum(part.file.frames for part in parts)
        if len({(part.file.samplerate, part.file.channels) for part in parts}) > 1:
            raise ValueError("it is several sounds end to end, which differ in rate or channels")
        # A streamed FLAC does not say its length, and then claims the largest there is.
        if frames * first.channels > MAX_AUDIO_VALUES:
            raise ValueError("its header does not give its length, or one that is too great")
        dtype = "float64" if first.subtype in ("DOUBLE", "PCM_32") else "float32"
        yield OpenSound(parts, frames, first.samplerate, first.channels, dtype)


def _streams(data: memoryview) -> list[bytes | memoryview]:
    """Cut a file into files of which libsndfile knows the length. Most need no change."""
    encoding = media_format(data) or lossy_format(data)
    if encoding not in AUDIO_FORMATS:
        raise ValueError(f"its {len(data):,} bytes are no sound file")
    if encoding == "mp3" or _WAV_OF_MP3.match(data):
        return mp3_parts(data)
    if encoding == "ogg":
        return _ogg_links(data)
    # A recorder that cannot go back leaves the sizes as they were before the first frame.
    if (empty := _EMPTY_WAV.match(data)) and int.from_bytes(empty[1], "little") < empty.end():
        return [b"".join([data[: empty.end() - 4], b"\xff" * 4, data[empty.end() :]])]
    return [data]


def _ogg_links(data: memoryview) -> list[bytes | memoryview]:
    """Cut Ogg files that were joined end to end apart, since libsndfile reads only the first."""
    firsts = [found.start() for found in _FIRST_OGG_PAGE.finditer(data)]
    # Streams that play at the same time have their first pages side by side.
    starts = [at for last, at in pairwise(firsts) if ogg.PAGE in bytes(data[last + 1 : at])]
    return [data[start:stop] for start, stop in pairwise([0, *starts, len(data)])]


def _frames_of_last_page(data: bytes) -> int:
    """Count the frames after the last page but one that says where it ends."""
    ends, at = list[int](), len(data)
    while len(ends) < 2 and (at := data.rfind(ogg.PAGE, 0, at)) >= 0:
        if (end := int.from_bytes(data[at + 6 : at + 14], "little", signed=True)) >= 0:
            ends.append(end)
    return ends[0] - ends[1] if len(ends) == 2 else MAX_AUDIO_VALUES
