"""Parsing one Example or SequenceExample, in any layout that protobuf would take.

Protobuf keeps unknown fields in silence, so nearly any message parses as any other. Here a record
with one is no Example.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from tarfold.shards.records import wire
from tarfold.shards.records.record import (
    ABSENT,
    BadValueError,
    FeatureId,
    Record,
    Value,
    join_steps,
)

#: The most values in one feature, which keeps every member under 2 GB.
MAX_LIST = 250_000_000
#: The most features, steps and strings in one record. Each becomes an object.
MAX_PIECES = 5_000_000
_BYTES, _FLOATS, _INTEGERS = 1, 2, 3
_Parts = Sequence[memoryview]


def parse_record(data: bytes | memoryview) -> Record | None:
    """Parse an Example or a SequenceExample. Returns None for any other kind of message."""
    with suppress(wire.MalformedError, UnicodeDecodeError):
        record = _Parser().record(memoryview(data))
        if not any(is_wrapped(name) for name, is_list in record if not is_list):
            return record
    return None


def is_wrapped(name: str) -> bool:
    """Say whether a name is a whole feature, as it parses in a message that holds Examples."""
    if name.startswith("\n"):
        with suppress(wire.MalformedError, UnicodeDecodeError):
            _, parts = (parser := _Parser()).entry(memoryview(name.encode()))
            return parser.feature(name, parts).type is not None
    return False


class _Parser:
    """Parses one record, and counts toward the limits as it goes."""

    def __init__(self) -> None:
        self._pieces = self._values = 0

    def record(self, data: memoryview) -> Record:
        found: dict[FeatureId, list[Value]] = {}
        for part, entries in self._messages([data], 2):
            for _, entry in self._messages([entries], 1):
                (name, parts), self._values = self.entry(entry), 0
                steps = [parts] if part == 1 else ([one] for _, one in self._messages(parts, 1))
                found[name, part == 2] = [self.feature(name, step) for step in steps]
        return {
            (name, is_list): join_steps(name, values) if is_list else values[0]
            for (name, is_list), values in found.items()
        }

    def entry(self, data: memoryview) -> tuple[str, _Parts]:
        """Return a pair's name, and its value's parts. A message that is repeated is merged."""
        name, parts = "", []
        for number, body in self._messages([data], 2):
            if number == 1:
                name = str(body, "utf-8")
            else:
                parts.append(body)
        return name, parts

    def feature(self, name: str, parts: _Parts) -> Value:
        kind, lists = 0, list[memoryview]()
        for number, body in self._messages(parts, _INTEGERS):
            if number != kind and lists:
                self._list(name, kind, lists)  # another kind replaces it, but it must be valid
                lists = []
            kind = number
            lists.append(body)
        return self._list(name, kind, lists) if lists else ABSENT

    def _list(self, name: str, kind: int, lists: _Parts) -> Value:
        if kind == _BYTES:
            return Value("bytes", [bytes(body) for _, body in self._messages(lists, 1)])
        data = bytearray()
        for part in lists:
            for number, found, body in wire.fields(part):
                if number != 1:
                    raise wire.MalformedError
                data += wire.packed(found, body, wire.FIXED32 if kind == _FLOATS else wire.VARINT)
        self._values += len(data) // 4 if kind == _FLOATS else wire.count_varints(memoryview(data))
        if self._values > MAX_LIST:
            raise BadValueError(
                f"{name!r} has {self._values:,} values, past the limit of {MAX_LIST:,}",
                "records with fewer values",
            )
        if kind == _FLOATS:
            return Value("float", np.frombuffer(data, "<f4"))
        return Value("int64", wire.varints(memoryview(data)))

    def _messages(self, parts: _Parts, last: int) -> Iterator[tuple[int, memoryview]]:
        """Yield the fields of a message, all of which have a length and a number up to `last`."""
        for part in parts:
            for number, kind, body in wire.fields(part):
                if kind != wire.DELIMITED or not 0 < number <= last:
                    raise wire.MalformedError
                self._pieces += 1
                if self._pieces > MAX_PIECES:
                    raise BadValueError(
                        f"its strings, steps and features are past the limit of {MAX_PIECES:,}",
                        "records with fewer of them",
                    )
                yield number, body
