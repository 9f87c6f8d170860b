"""`read_tfrecords`: reading TFRecords as Python values, without converting them."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tarfold.convert.scan.scanner import Scan, scan_file, schema_of, wanted_runs
from tarfold.convert.schema.infer import ScanOptions
from tarfold.convert.sources.discover import find_records
from tarfold.convert.sources.protocol import Reading
from tarfold.shards.arguments import whole_number
from tarfold.shards.format.features import Feature
from tarfold.shards.iterators import in_one_process
from tarfold.shards.records.specs import Spec, parse_specs
from tarfold.shards.records.values import samples_of
from tarfold.shards.storage.places import Path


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
    sources, skipped = find_records(src)
    scans = []
    for source in sources:
        scans.append(scan_file(source, options, limit=left))
        if left is not None:
            left -= scans[-1].records
        if left == 0:
            break
    schema = schema_of(scans, sources, options)
    for warning in (*skipped, *schema.warnings):
        warnings.warn(warning, stacklevel=2)
    return in_one_process(
        sample for scan in scans for sample in read_again(scan, schema.features, options.specs)
    )


def read_again(
    scan: Scan, features: Sequence[Feature], specs: Mapping[str, Spec]
) -> Iterator[dict[str, Any]]:
    """Read the scanned records again, as dicts."""
    reading = Reading(wanted=scan.records)
    for run in wanted_runs(scan.source.format.runs(scan.source, reading), reading):
        yield from samples_of(features, specs, run.columns, len(run.rows))
    scan.source.require_unwritten()
