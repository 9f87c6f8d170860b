"""TFRecords as Python values."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

from tarfold.convert.infer import infer_schema
from tarfold.convert.records import read_records
from tarfold.convert.scan import ScanOptions, merge_stats, scan_file
from tarfold.convert.sources import SourceFile, find_sources, some
from tarfold.convert.specs import parse_specs
from tarfold.convert.values import Interpreter
from tarfold.shards.errors import whole_number
from tarfold.shards.places import Path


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
    interpreter = Interpreter(schema.features, options.specs)
    return chain.from_iterable(interpreted(s.source, len(s.rows), interpreter) for s in scans)


def interpreted(
    source: SourceFile, count: int, interpreter: Interpreter
) -> Iterator[dict[str, Any]]:
    with source.open() as file:
        for parsed in islice(read_records(file, source, None), count):
            yield interpreter.sample(parsed.record)
