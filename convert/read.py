"""`read_tfrecords`: reading TFRecords as Python values, without converting them."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from tarfold.convert.scan.scanner import Scan, scan_file, schema_of
from tarfold.convert.schema.infer import ScanOptions
from tarfold.convert.schema.interpret import Interpreter
from tarfold.convert.schema.specs import parse_specs
from tarfold.convert.sources.discover import find_sources
from tarfold.convert.sources.protocol import Reading
from tarfold.shards.arguments import whole_number
from tarfold.shards.storage.places import Path
from tarfold.shards.workers import in_one_process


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
        if left is not None:
            left -= scans[-1].records
        if left == 0:
            break
    schema = schema_of(scans, sources.files, options)
    for warning in (*sources.warnings, *schema.warnings):
        warnings.warn(warning, stacklevel=2)
    interpreter = Interpreter(schema.features, options.specs)
    return in_one_process(one for scan in scans for one in interpreted(scan, interpreter))


def interpreted(scan: Scan, interpreter: Interpreter) -> Iterator[dict[str, Any]]:
    """Read the scanned records again, as dicts."""
    for parsed in islice(scan.split.format.read(scan.split, Reading()), scan.records):
        yield interpreter.sample(parsed.record)
    scan.split.require_unwritten()
