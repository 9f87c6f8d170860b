"""A record as plain values, where it came from, and its bytes for the work folder."""

import marshal
from typing import Any, NamedTuple

import numpy as np

from tarfold.shards.errors import DataError

#: A feature's name in the records, and whether it is a feature list: a record may have both.
FeatureId = tuple[str, bool]


class Value(NamedTuple):
    """The items of one feature in one record."""

    #: An Example has "int64", "float" and "bytes", and None where the writer set no type. Other
    #: sources also have "double", "array", and "member" for the files in a WebDataset tar.
    type: str | None
    #: A NumPy array of numbers, or a list of bytes or of arrays. An untyped () is absent.
    items: Any
    #: For a feature list, the number of items in each step.
    steps: list[int] | None = None


Record = dict[FeatureId, Value]
NUMBER_TYPES = {"int64": "int64", "float": "float32", "double": "float64"}
TYPE_OF_DTYPE = {dtype: kind for kind, dtype in NUMBER_TYPES.items()}
#: A feature with no type and no value.
ABSENT = Value(None, ())


class BadValueError(Exception):
    """Says that one feature of one record cannot be read, before the record's place is known."""

    def __init__(self, what: str, fix: str = "") -> None:
        super().__init__(what)
        self.fix = fix

    def at(self, place: "Place") -> DataError:
        """Return the error for the user, which names the record."""
        return DataError(f"{place}: {self}", fix=self.fix)


def is_present(value: Value) -> bool:
    """Say whether a record has the feature. A feature list counts even with no steps."""
    return value.type is not None or value.steps is not None or value.items != ()


def join_steps(name: str, steps: list[Value]) -> Value:
    """Join the steps of a feature list into one value."""
    lengths = [len(step.items) for step in steps]
    typed = [step for step in steps if step.type is not None]
    if not typed:
        return Value(None, (), lengths)
    kind = typed[0].type
    for number, step in enumerate(steps):
        if step.type not in (None, kind):
            first = next(n for n, other in enumerate(steps) if other.type == kind)
            raise BadValueError(
                f"{name!r} is {kind} in step {first} but {step.type} in step {number}"
            )
    if kind not in NUMBER_TYPES:
        return Value(kind, [item for step in typed for item in step.items], lengths)
    return Value(kind, np.concatenate([step.items for step in typed]), lengths)


class Place(NamedTuple):
    """Says where a record is in its source."""

    file: str
    record: int
    offset: int

    def __str__(self) -> str:
        return f"record {self.record} (byte {self.offset}) of {self.file}"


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
