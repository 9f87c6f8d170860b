"""Records as a source yields them, and their bytes for the work folder."""

import marshal
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tarfold.shards.records.columns import Columns, columns_of
from tarfold.shards.records.record import Place, Record, Value
from tarfold.shards.records.strings import Strings

#: The most bytes of one record.
MAX_RECORD = 2**30
#: The fold of a record that has none yet.
NO_FOLD = -3


class Parsed(NamedTuple):
    """A record as a source yields it."""

    place: Place
    record: Record
    #: What a writer reads back: the Example's bytes, or else `dump(record)`.
    data: bytes
    #: The number of its file among the manifest's sources.
    origin: int
    fold: int = NO_FOLD
    #: For a dataset's sample: the hash of the record that it was made from.
    first_hash: int | None = None


#: A record's row. `origin`, `record`, `offset` and `first_hash` say what it first was; `data`,
#: `size` and `hash` where its bytes are read again, and what they must be.
ROW = np.dtype(
    [
        *(("origin", "i4"), ("record", "i8"), ("offset", "i8")),
        *(("data", "i8"), ("size", "u4"), ("hash", "u8")),
        *(("first_hash", "u8"), ("content", "u8"), ("fold", "i2")),
    ]
)


class Run(NamedTuple):
    """Holds consecutive records as columns, which is how the scan takes those of any source."""

    columns: Columns
    #: As in `Parsed`.
    data: Strings
    #: A `ROW` per record, with what `Parsed` tells.
    rows: NDArray[Any]
    #: Names the record at a position.
    place: Callable[[int], Place]

    @classmethod
    def of(cls, records: Sequence[Parsed]) -> "Run":
        rows = np.zeros(len(records), ROW)
        rows[["origin", "record", "offset", "first_hash", "fold"]] = [
            (one.origin, *one.place[1:], one.first_hash or 0, one.fold) for one in records
        ]
        columns = columns_of([one.record for one in records])
        data = Strings.of([one.data for one in records])
        return cls(columns, data, rows, lambda at: records[at].place)


def dump(record: Record) -> bytes:
    """Serialize a record that came from no Example, for the work folder.

    These bytes must never change, so marshal stays: indexes keep their hash to recognise a record
    that is appended twice, and `WriteDataset` orders its records by it.
    """

    def plain(items: Any) -> Any:
        if isinstance(items, np.ndarray):
            return items.dtype.name, items.shape, items.tobytes()
        return [plain(item) for item in items] if isinstance(items, list) else items

    # Version 2 has no references between equal objects, so equal records give equal bytes.
    fields = [(key, one.type, plain(one.items), one.steps) for key, one in sorted(record.items())]
    return marshal.dumps(fields, 2)


def load(data: bytes) -> Record:
    """Undo `dump`."""

    def restored(items: Any) -> Any:
        if isinstance(items, tuple) and items:
            return np.frombuffer(items[2], items[0]).reshape(items[1])
        return [restored(item) for item in items] if isinstance(items, list) else items

    return {key: Value(kind, restored(items), n) for key, kind, items, n in marshal.loads(data)}
