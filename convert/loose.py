"""Records that come from a user's pipeline, in no order.

They are sorted by their hash, so that the same records give the same dataset on any runner.
"""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import xxhash

from tarfold.convert.example import BadValueError, Value
from tarfold.convert.python_values import to_record
from tarfold.convert.records import Parsed, dump, load
from tarfold.convert.scan import Scan, sum_up
from tarfold.convert.sources import SourceFile
from tarfold.convert.stats import Place
from tarfold.convert.task import PIPELINE, Task
from tarfold.shards.errors import DataError, os_errors

_BUCKET_BITS = 8
_LISTS = {"int64": "int64", "float32": "float"}


def bucketed(sample: Any) -> tuple[int, bytes]:
    if not isinstance(sample, Mapping):
        raise DataError(f"WriteDataset takes dicts, not {type(sample).__name__}")
    try:
        record = to_record(sample, {})
    except BadValueError as error:
        raise DataError(f"in {PIPELINE}: {error}", fix=error.fix) from None
    # As in an Example, so that what ReadTFRecords gives is stored as `convert` would store it.
    for name, value in sample.items():
        if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.name in _LISTS:
            record[name, False] = Value(_LISTS[value.dtype.name], value.astype(value.dtype.name))
    data = dump(record)
    return xxhash.xxh3_64_intdigest(data) >> 64 - _BUCKET_BITS, data


def scan_loose(records: Iterable[bytes], task: Task, spill: str) -> Scan:
    """A bucket may not fit in memory, so it is sorted on the disk."""
    with os_errors("write", tempfile.gettempdir()), tempfile.TemporaryFile() as file:
        places = sorted(
            (xxhash.xxh3_64_intdigest(data), file.tell(), file.write(data)) for data in records
        )
        file.flush()

        def in_order() -> Iterator[Parsed]:
            for number, (_, start, size) in enumerate(places):
                data = os.pread(file.fileno(), size, start)
                yield Parsed(Place(PIPELINE, number, 0), load(data), data, 0)

        source = SourceFile(PIPELINE, PIPELINE, 0, "none", "pipeline")
        return sum_up(source, in_order(), task.storing, spill, lambda count: None)
