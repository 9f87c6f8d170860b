"""What `tarfold inspect` finds out about TFRecords."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice

from tarfold.convert.compression import Inflater
from tarfold.convert.example import FeatureId, Record
from tarfold.convert.infer import Schema, infer_schema
from tarfold.convert.progress import Progress
from tarfold.convert.raw_guess import Guess, guess_array
from tarfold.convert.records import read_records
from tarfold.convert.roles import possible_labels, suggest_id, suggest_label
from tarfold.convert.scan import Scan, ScanOptions, merge_stats, scan_file
from tarfold.convert.sources import SourceFile, Sources, some
from tarfold.convert.specs import Spec
from tarfold.convert.stats import FeatureStats
from tarfold.convert.tfrecord import FOOTER, HEADER
from tarfold.shards.machine import available_cpus
from tarfold.shards.manifest import Loss
from tarfold.shards.schema import Feature

_TALLY_LIMIT = 25_000
_SAMPLED_FILES = 16
_EXAMPLES = 8
_MOST_GUESSES = 64


@dataclass(frozen=True)
class Survey:
    files: tuple[SourceFile, ...]
    schema: Schema
    #: None unless only a sample was read.
    estimated_records: int | None
    label: str | None
    possible_labels: list[str]
    id: str | None
    guesses: dict[str, Guess]
    lost: list[Loss]


def survey(
    sources: Sources,
    specs: dict[str, Spec],
    sample: int | None,
    skip_corrupt: bool,
    progress: Progress,
) -> Survey:
    """With `sample`, read about that many records, from the starts of files spread over all."""
    files, limit = sources.files, None
    if sample is not None:
        count = min(len(files), _SAMPLED_FILES, sample)
        files = tuple(files[n * (len(files) - 1) // max(count - 1, 1)] for n in range(count))
        limit = -(-sample // count)
    else:
        progress.begin("scan", sum(file.size for file in files), "B")
    options = ScanOptions(specs, skip_corrupt=skip_corrupt, tally_limit=_TALLY_LIMIT)
    records, read_bytes, complete = 0, 0.0, len(files) == len(sources.files)
    lost: list[Loss] = []

    def sums() -> Iterator[dict[FeatureId, FeatureStats]]:
        nonlocal records, read_bytes, complete
        for scan in _scan_all(files, options, limit, progress):
            records += len(scan.rows)
            read_bytes += bytes_read(scan)
            complete &= scan.complete
            lost.extend(scan.lost)
            yield scan.stats

    stats = merge_stats(sums())
    schema = infer_schema(stats, records, some([file.path for file in files], 2), options)
    raw = [f for f in schema.features if f.content == "bytes" and f.source_name not in specs]
    guesses = {
        feature.source_name: guess
        for feature in raw[:_MOST_GUESSES]
        if (guess := _guess(feature, schema.stats[feature.name], files))
    }
    total = sum(file.size for file in sources.files)
    return Survey(
        files=sources.files,
        schema=schema,
        estimated_records=None if complete else round(records * total / read_bytes),
        label=suggest_label(schema.features, schema.stats),
        possible_labels=possible_labels(schema.features, schema.stats),
        id=suggest_id(schema.features, schema.stats),
        guesses=guesses,
        lost=lost,
    )


def _scan_all(
    files: Sequence[SourceFile], options: ScanOptions, limit: int | None, progress: Progress
) -> Iterator[Scan]:
    stopped = False

    def advance(size: int) -> None:
        if stopped:
            raise InterruptedError
        progress.advance(size)

    with ThreadPoolExecutor(min(available_cpus(), 16)) as pool:
        try:
            yield from pool.map(
                lambda file: scan_file(file, options, limit=limit, advance=advance), files
            )
        finally:
            stopped = True


def bytes_read(scan: Scan) -> float:
    """How much of the file, as it is on disk, the scanned records take."""
    if scan.complete:
        return scan.source.size
    size = float(scan.rows["size"].sum() + (HEADER + FOOTER) * len(scan.rows))
    if scan.source.compression == "none":
        return size
    with scan.source.open() as file:
        inflater = Inflater(file, scan.source.compression, scan.source.path)
        while inflater.produced < min(size, 2**24) and inflater.read():
            pass
        return size * inflater.consumed / inflater.produced


def _guess(feature: Feature, stats: FeatureStats, files: Sequence[SourceFile]) -> Guess | None:
    # Files, tensors and mostly-text are no raw arrays, even where they could not be decoded.
    if list(stats.groups) != [None] or stats.typed_at is None:
        return None
    source = next(file for file in files if file.path == stats.typed_at.file)
    key = (feature.source_name, feature.steps is not None)
    with source.open() as file:
        parsed = islice(read_records(file, source, []), stats.typed_at.record + _EXAMPLES)
        records: list[Record] = [one.record for one in parsed if key in one.record]
    return guess_array(feature, stats, records)
