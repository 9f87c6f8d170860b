"""Scanning sources, or a sample of them, to learn their features and sizes."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

from tarfold.convert.advice.arrays import ArrayGuess, guess_array
from tarfold.convert.advice.episodes import Episodes, LengthSums, find_episodes, length_sums
from tarfold.convert.records.record import Run
from tarfold.convert.scan.cores import Cores, scan_source
from tarfold.convert.scan.scanner import Scan, features_of, scan_file, schema_of
from tarfold.convert.schema.infer import ScanOptions, Schema, stored_size
from tarfold.convert.schema.statistics import FeatureStats
from tarfold.convert.sources.protocol import Reading, SourceFile, can_stay_in_place
from tarfold.shards.arrays import ceil_div
from tarfold.shards.format.features import Feature
from tarfold.shards.format.manifest import Loss
from tarfold.shards.progress import Progress
from tarfold.shards.records.columns import Columns
from tarfold.shards.sizes import is_worth_indexing, size_text
from tarfold.shards.storage.waiting import request_pool

_SLOW_BYTES = 2 * 10**9
_TALLY_LIMIT = 25_000
_SAMPLED_FILES = 16
#: A sample stops short of its records at so many bytes for each, or the least for them all.
_SAMPLED_BYTES, _LEAST_SAMPLED_BYTES = 10**6, 10**9
_EXAMPLES, _EXAMPLE_BYTES = 8, 2**27
_MOST_GUESSES = 64


@dataclass(frozen=True)
class Survey:
    """What a scan has learnt about some sources."""

    files: tuple[SourceFile, ...]
    schema: Schema
    #: None unless only a sample was read.
    estimated_records: int | None
    #: For each file that was read: the least and the greatest number of each feature.
    ranges: list[dict[str, tuple[Any, Any]]]
    #: The names of the features in each file of records or rows that was read, by its path.
    features: dict[str, frozenset[str]]
    #: By the holdout, or under "" for the others: the statistics of the features of one value.
    by_split: dict[str, dict[str, FeatureStats]]
    guesses: dict[str, ArrayGuess]
    episodes: Episodes | None
    lost: list[Loss]
    #: Estimates of the bytes of all records, as they are and in shards.
    unpacked_size: float
    stored_size: float

    def reason_to_index(self) -> str:
        """Say why `index` would suit these sources better than a copy, or else return ""."""
        if not all(map(can_stay_in_place, self.files)):
            return ""
        size = self.stored_size
        # Compressed or remote records are first copied as they are.
        need = size + (self.unpacked_size if any(file.needs_spill for file in self.files) else 0)
        if (disk := shutil.disk_usage(".")).total and need > disk.free:
            free = size_text(disk.free)
            return f"Converting needs about {size_text(need)}, and {free} are free here"
        if is_worth_indexing(size, times := size / sum(file.size for file in self.files)):
            return f"Shards would take about {size_text(size)}, {times:.0f} times as much"
        return ""


def survey(
    sources: tuple[SourceFile, ...], options: ScanOptions, sample: int | None, progress: Progress
) -> Survey:
    """Scan the sources, or about `sample` records from the starts of files spread over all."""
    files, limit, total = sources, None, sum(file.size for file in sources)
    if sample is not None:
        count = min(len(files), _SAMPLED_FILES, sample)
        files = tuple(files[n * (len(files) - 1) // max(count - 1, 1)] for n in range(count))
        limit = ceil_div(sample, count)
        room = max(sample * _SAMPLED_BYTES, _LEAST_SAMPLED_BYTES) // count
    else:
        if total > _SLOW_BYTES:
            progress.note("reading every record; --sample 1000 takes a quick look")
        progress.begin("scan", total, "B")
    options, ranges = replace(options, tally_limit=_TALLY_LIMIT), []
    # Of each file: the bytes that were read, whether those were all, and its losses.
    reads: list[tuple[float, bool, tuple[Loss, ...]]] = []
    sums = Counter[Any]()
    features, by_split = (
        dict[str, frozenset[str]](),
        defaultdict[str, dict[str, FeatureStats]](dict),
    )

    def scan(source: SourceFile) -> Scan:
        if limit:
            return scan_file(source, options, limit=limit, room=room, observe=_length_sums)
        return scan_source(source, options, None, cores, _length_sums)

    def noted(scan: Scan) -> Scan:
        reads.append((scan.bytes_read, scan.complete, scan.lost))
        ranges.append({name: one.range for (name, _), one in scan.stats.items() if one.range})
        features.update(features_of([scan]))
        for of_run in scan.observed:
            sums.update(of_run)
        own = by_split[scan.source.holdout]
        for (name, is_list), one in scan.stats.items():
            if not is_list and one.tally:
                own.setdefault(name, FeatureStats(name, one.spec, one.tally_limit)).merge(one)
        return scan

    cores = Cores(progress, () if limit else files, __name__)
    with request_pool(cores.threads) as pool, closing(cores):
        schema = schema_of(map(noted, pool.map(scan, files)), files, options)
    sizes, are_complete, losses = zip(*reads, strict=True)
    is_complete = all(are_complete) and len(files) == len(sources)
    said = options.all_specs
    raw = [one for one in schema.features if one.content == "bytes" and one.source_name not in said]
    size = sum(one.size for one in schema.stats.values())
    examples = min(ceil_div(_EXAMPLE_BYTES * schema.records, size + 1), _EXAMPLES)
    guesses = {
        feature.source_name: guess
        for feature in raw[:_MOST_GUESSES]
        if (guess := _guess(feature, schema.stats[feature.name], files, examples, options))
    }
    return Survey(
        files=sources,
        schema=schema,
        estimated_records=None if is_complete else round(schema.records * total / sum(sizes)),
        ranges=ranges,
        features=features,
        by_split=by_split,
        guesses=guesses,
        episodes=find_episodes(schema.features, sums),
        lost=list(chain.from_iterable(losses)),
        unpacked_size=size * total / sum(sizes),
        stored_size=stored_size(schema) * total / sum(sizes),
    )


def _length_sums(run: Run, columns: Columns, options: ScanOptions) -> LengthSums:
    seed = int(run.rows["record"][0]), int(run.data.sizes.sum())
    return length_sums(columns, len(run.rows), seed)


def _guess(
    feature: Feature,
    stats: FeatureStats,
    files: Sequence[SourceFile],
    examples: int,
    options: ScanOptions,
) -> ArrayGuess | None:
    # Files, tensors and mostly-text are no raw arrays, even where they could not be decoded.
    if list(stats.groups) != [None] or stats.typed_at is None or stats.looks_like_sounds:
        return None
    source = next((file for file in files if file.path == stats.typed_at.file), None)
    if source is None or source.format.kind == "tar":
        return None
    key = (feature.source_name, feature.steps is not None)
    reading = Reading(lost=[], skips=options.skips)
    parsed = islice(source.format.read(source, reading), stats.typed_at.record + examples)
    records = [one.record for one in parsed if key in one.record]
    return guess_array(feature, stats, records)
