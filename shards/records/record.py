"""A record as plain values, and where it came from."""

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

    def __init__(self, what: str, fix: str = "", record: int = 0) -> None:
        super().__init__(what)
        #: `record` is the position in its run.
        self.fix, self.record = fix, record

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


#: In place of an offset: the record is all of its file, or a row of a table.
WHOLE_FILE, NO_OFFSET = -1, -2


class Place(NamedTuple):
    """Says where a record is in its source."""

    file: str
    record: int
    offset: int

    def __str__(self) -> str:
        if self.offset == WHOLE_FILE:
            return self.file
        if self.offset == NO_OFFSET:
            return f"row {self.record} of {self.file}"
        return f"record {self.record} (byte {self.offset}) of {self.file}"
