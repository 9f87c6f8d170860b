"""Refusing a large record by its wire format, since parsing it could exhaust the memory."""

from collections.abc import Iterator

import numpy as np

from tarfold.convert.records.record import BadValueError

#: The most values in one list, which keeps every member under 2 GB.
MAX_LIST = 250_000_000
#: The most features, steps and strings in one record. Each becomes an object.
MAX_PIECES = 5_000_000
_BYTES_LIST, _FLOAT_LIST, _FEATURE_LISTS = 1, 2, 2
_DELIMITED, _CHUNK = 2, 2**24


def require_parsable(data: bytes) -> None:
    """Raise an error for a record past a limit. What is no Example is left to the parser."""
    if len(data) > 2 * MAX_PIECES:  # a piece takes two bytes or more
        _Walk(data).record()


class _Walk:
    def __init__(self, data: bytes) -> None:
        self._data, self._pieces = data, 0

    def record(self) -> None:
        for part, *bounds in self._fields(0, len(self._data)):
            for _, *entry in self._fields(*bounds):
                fields = {number: span for number, *span in self._fields(*entry)}
                name = self._data[slice(*fields.get(1, (0, 0)))][:200].decode(errors="replace")
                value = fields.get(2, [0, 0])
                if part == _FEATURE_LISTS:
                    count = sum(self._feature(*step) for _, *step in self._fields(*value))
                else:
                    count = self._feature(*value)
                if count > MAX_LIST:
                    raise BadValueError(
                        f"{name!r} has {count:,} values, past the limit of {MAX_LIST:,}",
                        "records with fewer values",
                    )

    def _feature(self, start: int, stop: int) -> int:
        """Count a feature's values, or return 0 where they are sure to be few enough."""
        count = 0
        for kind, begin, end in self._fields(start, stop):
            if kind == _BYTES_LIST:
                sum(1 for _ in self._fields(begin, end))
            elif len(self._data) > MAX_LIST and end > begin:
                count += self._numbers(kind, begin, end)
        return count

    def _numbers(self, kind: int, start: int, stop: int) -> int:
        is_packed = self._data[start] & 7 == _DELIMITED
        if is_packed:
            start = self._varint(start + 1)[1]
        if kind == _FLOAT_LIST:
            return (stop - start) // (4 if is_packed else 5)
        # Each varint has one byte below 128, and so has the tag before an unpacked one.
        body = np.frombuffer(self._data, np.uint8)[start:stop]
        ends = sum(int((body[at : at + _CHUNK] < 128).sum()) for at in range(0, len(body), _CHUNK))
        return ends if is_packed else ends // 2

    def _fields(self, at: int, stop: int) -> Iterator[tuple[int, int, int]]:
        """Yield each field's number, start and end, up to the first that has no length."""
        while at + 1 < stop and (tag := self._data[at]) & 0x87 == _DELIMITED:
            size, start = self._varint(at + 1)
            if (at := start + size) > stop:
                return
            self._pieces += 1
            if self._pieces > MAX_PIECES:
                raise BadValueError(
                    f"its strings, steps and features are past the limit of {MAX_PIECES:,}",
                    "records with fewer of them",
                )
            yield tag >> 3, start, at

    def _varint(self, at: int) -> tuple[int, int]:
        """Return a number, and where it ends."""
        number = 0
        for count, byte in enumerate(self._data[at : at + 5]):
            number |= (byte & 127) << 7 * count
            if byte < 128:
                return number, at + count + 1
        return len(self._data), at
