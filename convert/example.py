"""An `Example` or `SequenceExample` as plain values."""

from typing import Any, NamedTuple

import numpy as np

from tarfold.convert.protos import Entry, SequenceExample, parse_exactly

#: The most values in one list, which keeps every member under 2 GB.
MAX_LIST = 250_000_000

#: A feature's name in the records, and whether it is a feature list: a record may have both.
FeatureId = tuple[str, bool]


class Value(NamedTuple):
    #: An Example has "int64", "float" and "bytes", and None where the writer set no type. Other
    #: sources also have "double", "array", and "member" for the files in a WebDataset tar.
    type: str | None
    #: A NumPy array of numbers, or a list of bytes or of arrays. An untyped () is absent.
    items: Any
    #: For a feature list, the number of items in each step.
    steps: list[int] | None = None


Record = dict[FeatureId, Value]

NUMBER_TYPES = {"int64": "int64", "float": "float32", "double": "float64"}
_UNTYPED = Value(None, ())


class BadValueError(Exception):
    """One feature of one record cannot be read. Whoever knows the record's place adds it."""

    def __init__(self, what: str, fix: str = "") -> None:
        super().__init__(what)
        self.fix = fix


def parse_record(data: bytes, *, checked: bool = False) -> Record | None:
    """None if `data` is another kind of message. `checked` data has passed here before."""
    message = SequenceExample.FromString(data) if checked else parse_exactly(SequenceExample, data)
    if message is None:
        return None
    features = message.context.feature
    record = {(name, False): _value(name, features[name]) for name in features}
    if not checked and any(_is_wrapped(name) for name in features if name[:1] == "\n"):
        return None
    if message.HasField("feature_lists"):
        for name, steps in message.feature_lists.feature_list.items():
            record[name, True] = join_steps(name, [_value(name, step) for step in steps.feature])
    return record


def is_present(value: Value) -> bool:
    """A feature with no type is absent. A feature list is there even when it has no steps."""
    return value.type is not None or value.steps is not None or value.items != ()


def _is_wrapped(name: str) -> bool:
    """In a message that holds Examples, a whole feature of theirs parses as a feature's name."""
    inner = parse_exactly(Entry, name.encode())
    return inner is not None and inner.value.WhichOneof("kind") is not None


def _value(name: str, feature: Any) -> Value:
    kind = feature.WhichOneof("kind")
    if kind is None:
        return _UNTYPED
    holder = getattr(feature, kind)
    values = holder.value
    count = len(values)
    if count > MAX_LIST:
        raise BadValueError(f"{name!r} has {count:,} values, past the limit of {MAX_LIST:,}")
    if kind == "bytes_list":
        return Value("bytes", values[:])
    if kind == "int64_list":
        return Value("int64", np.fromiter(values, np.int64, count))
    # Serialized again, the list ends in its floats' own bits, with no Python float in between.
    packed = holder.SerializeToString()
    return Value("float", np.frombuffer(packed, "<f4", count, len(packed) - 4 * count))


def join_steps(name: str, steps: list[Value]) -> Value:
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
