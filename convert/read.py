"""TFRecords as Python values."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from tarfold.convert.infer import infer_schema
from tarfold.convert.records import read_records
from tarfold.convert.scan import Scan, ScanOptions, merge_stats, scan_file
from tarfold.convert.sources import Path, find_sources, some
from tarfold.convert.specs import parse_specs
from tarfold.convert.values import Interpreter
from tarfold.shards.errors import os_errors, whole_number


def read_tfrecords(
    src: Path | Sequence[Path],
    *,
    features: Mapping[str, str] | None = None,
    limit: int | None = None,
) -> Iterator[dict[str, Any]]:
    """Yield each record as a dict, with the values of `Dataset(..., decode=False)[i]`.

    >>> for record in read_tfrecords("data/*.tfrec", features={"wave": "float64[3,4096]"}):
    ...     print(record["wave"].shape, record["target"])

    No one record tells whether a feature is a value or a list, or text or bytes, so the call reads
    all of them before the first is returned. `limit` stops both passes after that many records.
    """
    options = ScanOptions(parse_specs(features))
    left = None if limit is None else whole_number("limit", limit, 1)
    sources = find_sources(src)
    scans = []
    for source in sources.files:
        scans.append(scan_file(source, options, limit=left))
        if left is not None and not (left := left - len(scans[-1].rows)):
            break
    schema = infer_schema(
        merge_stats(scan.stats for scan in scans),
        sum(len(scan.rows) for scan in scans),
        some([source.path for source in sources.files], 2),
        options,
    )
    for warning in (*sources.warnings, *schema.warnings):
        warnings.warn(warning, stacklevel=2)
    return _records(scans, Interpreter(schema.features, options.specs))


def _records(scans: Sequence[Scan], interpreter: Interpreter) -> Iterator[dict[str, Any]]:
    for scan in scans:
        with os_errors("read", scan.source.path), open(scan.source.path, "rb") as file:
            for parsed in islice(read_records(file, scan.source, None), len(scan.rows)):
                yield interpreter.sample(parsed.record)
