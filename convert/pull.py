"""Reading scanned records again, by their offsets."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import xxhash

from tarfold.convert.example import Record, parse_record
from tarfold.convert.records import load
from tarfold.convert.scan import Scan
from tarfold.convert.sources import changed
from tarfold.shards.errors import os_errors


class DataFile(NamedTuple):
    #: The file that the user gave, and the one that holds its records' bytes.
    source: str
    path: str
    has_examples: bool

    @classmethod
    def of(cls, scan: Scan) -> "DataFile":
        return cls(scan.source.path, scan.data_path, scan.has_examples)


def pull_records(
    files: Sequence[DataFile], numbers: np.ndarray[Any, Any], rows: np.ndarray[Any, Any]
) -> list[Record]:
    """Read each row from its numbered file, and make sure that it is the record scanned."""
    records: list[Any] = [None] * len(rows)
    for number in np.unique(numbers).tolist():
        source, path, has_examples = files[number]
        wanted = np.flatnonzero(numbers == number)
        wanted = wanted[np.argsort(rows["data"][wanted])]
        places = rows[["record", "data", "size", "hash"]][wanted].tolist()
        with os_errors("read", path), open(path, "rb", buffering=0) as file:
            found = [os.pread(file.fileno(), size, start) for _, start, size, _ in places]
        for at, data, (record, _, _, digest) in zip(wanted.tolist(), found, places, strict=True):
            if xxhash.xxh3_64_intdigest(data) != digest:
                raise changed(f"record {record} of {source}")
            records[at] = parse_record(data, checked=True) if has_examples else load(data)
    return records
