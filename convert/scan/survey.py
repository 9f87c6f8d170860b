"""What `tarfold inspect` finds out about TFRecords."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, islice

from tarfold.convert.scan.cores import Cores
from tarfold.convert.scan.pieces import scan_split
from tarfold.convert.scan.scanner import Scan, scan_file, schema_of
from tarfold.convert.schema.infer import ScanOptions, Schema
from tarfold.convert.schema.sizes import stored_size
from tarfold.convert.schema.statistics import FeatureStats
from tarfold.convert.schema.suggest import (
    Guess,
    guess_array,
    possible_labels,
    suggest_id,
    suggest_label,
)
from tarfold.convert.sources.discover import Sources
from tarfold.convert.sources.protocol import Reading, Split
from tarfold.shards.arrays import ceil_div
from tarfold.shards.format.features import Feature
from tarfold.shards.format.manifest import Loss
from tarfold.shards.progress import Progress
from tarfold.shards.records.specs import Spec
from tarfold.shards.storage.waiting import request_pool

_TALLY_LIMIT = 25_000
_SAMPLED_FILES = 16
_EXAMPLES = 8
_MOST_GUESSES = 64


@dataclass(frozen=True)
class Survey:
    """The features of some sources, and suggestions for converting them."""

    files: tuple[Split, ...]
    schema: Schema
    #: None unless only a sample was read.
    estimated_records: int | None
    label: str | None
    possible_labels: list[str]
    id: str | None
    guesses: dict[str, Guess]
    lost: list[Loss]
    #: Estimates of the bytes of all records, as they are and in shards.
    unpacked_size: float
    stored_size: float


def survey(
    sources: Sources,
    specs: dict[str, Spec],
    sample: int | None,
    skip_corrupt: bool,
    progress: Progress,
) -> Survey:
    """Scan the sources, or about `sample` records from the starts of files spread over all."""
    files, limit = sources.files, None
    if sample is not None:
        count = min(len(files), _SAMPLED_FILES, sample)
        files = tuple(files[n * (len(files) - 1) // max(count - 1, 1)] for n in range(count))
        limit = ceil_div(sample, count)
    else:
        progress.begin("scan", sum(file.size for file in files), "B")
    options = ScanOptions(specs, skip_corrupt=skip_corrupt, tally_limit=_TALLY_LIMIT)
    # Of each file: the bytes that were read, whether those were all, and its losses.
    reads: list[tuple[float, bool, tuple[Loss, ...]]] = []

    def scan(split: Split) -> Scan:
        return (
            scan_file(split, options, limit=limit)
            if limit
            else scan_split(split, options, None, cores)
        )

    def noted(scan: Scan) -> Scan:
        reads.append((scan.bytes_read, scan.complete, scan.lost))
        return scan

    cores = Cores(progress, () if limit else files, __name__)
    with request_pool(cores.threads) as pool, closing(cores):
        schema = schema_of(map(noted, pool.map(scan, files)), files, options)
    sizes, are_complete, losses = zip(*reads, strict=True)
    is_complete = all(are_complete) and len(files) == len(sources.files)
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
        estimated_records=None if is_complete else round(schema.records * total / sum(sizes)),
        label=suggest_label(schema.features, schema.stats),
        possible_labels=possible_labels(schema.features, schema.stats),
        id=suggest_id(schema.features, schema.stats),
        guesses=guesses,
        lost=list(chain.from_iterable(losses)),
        unpacked_size=sum(one.size for one in schema.stats.values()) * total / sum(sizes),
        stored_size=stored_size(schema) * total / sum(sizes),
    )


def _guess(feature: Feature, stats: FeatureStats, files: Sequence[Split]) -> Guess | None:
    # Files, tensors and mostly-text are no raw arrays, even where they could not be decoded.
    if list(stats.groups) != [None] or stats.typed_at is None:
        return None
    source = next(file for file in files if file.path == stats.typed_at.file)
    key = (feature.source_name, feature.steps is not None)
    parsed = islice(source.format.read(source, Reading(lost=[])), stats.typed_at.record + _EXAMPLES)
    records = [one.record for one in parsed if key in one.record]
    return guess_array(feature, stats, records)
