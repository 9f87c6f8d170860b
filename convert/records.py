"""What every kind of source yields, and the reader of TFRecord files."""

import marshal
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from tarfold.convert.example import BadValueError, Record, Value, parse_record
from tarfold.convert.foreign import guess_kind
from tarfold.convert.sources import SourceFile
from tarfold.convert.stats import Place, located
from tarfold.convert.tfrecord import FOOTER, HEADER, RecordReader
from tarfold.shards.errors import DataError
from tarfold.shards.manifest import Loss

#: The fold of a record that has none yet.
NO_FOLD = -3
#: A file that starts with this many records of another kind is one.
_STRAYS_BEFORE_REFUSAL = 1000


class Parsed(NamedTuple):
    place: Place
    record: Record
    #: What a writer reads back: the Example's bytes, or else `dump(record)`.
    data: bytes
    #: The number of its file among the manifest's sources.
    origin: int
    fold: int = NO_FOLD


def read_records(file: BinaryIO, source: SourceFile, lost: list[Loss] | None) -> Iterator[Parsed]:
    """A file's intact Examples. Anything else is an error, unless there is a list `lost`."""
    refusal, any_example = None, False
    for number, offset, data in RecordReader(file, source.path, source.compression, lost):
        place = Place(source.path, number, offset)
        try:
            record = parse_record(data)
        except BadValueError as error:
            raise located(error, place) from None
        if record is not None:
            any_example = True
            yield Parsed(place, record, data, source.origin)
            continue
        kind = guess_kind(data)
        refusal = refusal or DataError(
            f"{place} is not an Example or a SequenceExample",
            found=f"it seems to be {kind}",
            fix="convert with --skip-corrupt to go on without it"
            if any_example
            else "leave this file out, or rewrite its records as Examples",
        )
        if lost is None or (not any_example and len(lost) >= _STRAYS_BEFORE_REFUSAL):
            raise refusal
        size = HEADER + len(data) + FOOTER
        lost.append(Loss(source.path, number, offset, size, 1, f"not an Example, but {kind}"))
    # A whole file of another kind is a mistake in the command, not damage to pass over.
    if refusal and not any_example:
        raise refusal


def dump(record: Record) -> bytes:
    """Bytes for the work folder, for a record that an Example could not hold."""

    def plain(items: Any) -> Any:
        if isinstance(items, np.ndarray):
            return items.dtype.name, items.shape, items.tobytes()
        return [plain(item) for item in items] if isinstance(items, list) else items

    # Version 2 has no references between equal objects, so equal records give equal bytes.
    fields = [(key, one.type, plain(one.items), one.steps) for key, one in sorted(record.items())]
    return marshal.dumps(fields, 2)


def load(data: bytes) -> Record:
    def restored(items: Any) -> Any:
        if isinstance(items, tuple) and items:
            return np.frombuffer(items[2], items[0]).reshape(items[1])
        return [restored(item) for item in items] if isinstance(items, list) else items

    return {key: Value(kind, restored(items), n) for key, kind, items, n in marshal.loads(data)}
