"""Finding lost pages in an Ogg file. A decoder passes over them, and then counts time wrongly."""

import struct
import zlib
from collections.abc import Iterator

PAGE = b"OggS\0"
#: After the mark and the flags: the time, the stream, the page's number, its CRC and its segments.
_HEADER = struct.Struct("<6xqIIIB")
#: Ogg's CRC is zlib's with all bits in reverse.
_REVERSED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def has_lost_pages(data: bytes) -> bool:
    """Say whether any stream's pages of sound skip a number. A recorded stream may begin late."""
    following = dict[int, int]()
    for time, stream, number in _intact_pages(data):
        if following.get(stream, number) != number:
            return True
        if time > 0 or stream in following:
            following[stream] = number + 1
    return False


def _intact_pages(data: bytes) -> Iterator[tuple[int, int, int]]:
    at = 0
    while 0 <= (at := data.find(PAGE, at)) <= len(data) - _HEADER.size:
        time, stream, number, _, segments = _HEADER.unpack_from(data, at)
        body = at + _HEADER.size + segments
        page = data[at : body + sum(data[body - segments : body])].translate(_REVERSED)
        crc = zlib.crc32(page[:22] + bytes(4) + page[26:], 0xFFFFFFFF) ^ 0xFFFFFFFF
        if is_intact := crc == int.from_bytes(page[22:26]):
            yield time, stream, number
        at += len(page) if is_intact else 1
