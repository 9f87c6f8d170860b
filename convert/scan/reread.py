"""Reading scanned records again, by their offsets."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import xxhash

from tarfold.convert.records.record import Record, load
from tarfold.convert.scan.scanner import Scan
from tarfold.convert.sources.protocol import Framed, changed
from tarfold.shards.errors import os_errors


class DataFile(NamedTuple):
    """Says where the records of a scan can be read again, and how."""

    #: The file that the user gave, and the one that holds its records' bytes.
    source: str
    path: str
    #: Parses those bytes. With None they are what `dump` makes.
    format: Framed | None

    @classmethod
    def of(cls, scan: Scan) -> "DataFile":
        format = None if scan.is_mapped else scan.split.format
        return cls(scan.split.path, scan.data_path, format if isinstance(format, Framed) else None)


def pull_records(
    files: Sequence[DataFile], numbers: np.ndarray[Any, Any], rows: np.ndarray[Any, Any]
) -> list[Record]:
    """Read each row from its numbered file, and make sure that it is the record scanned."""
    records: list[Any] = [None] * len(rows)
    for number in np.unique(numbers).tolist():
        source, path, format = files[number]
        parse = format.parse_again if format else load
        wanted = np.flatnonzero(numbers == number)
        wanted = wanted[np.argsort(rows["data"][wanted])]
        places = rows[["record", "data", "size", "hash"]][wanted].tolist()
        with os_errors("read", path), open(path, "rb", buffering=0) as file:
            found = [os.pread(file.fileno(), size, start) for _, start, size, _ in places]
        for at, data, (record, _, _, digest) in zip(wanted.tolist(), found, places, strict=True):
            if xxhash.xxh3_64_intdigest(data) != digest:
                raise changed(f"record {record} of {source}")
            records[at] = parse(data)
    return records
