"""Indexing a tarfold dataset again, from its indexes alone.

An index has each sample's row for the planner, the places of its members, and its small values.
The large features stay unread, and keep the description that the dataset's manifest gives them.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tarfold.convert.destinations.in_place.rows import IndexRun, value_lists
from tarfold.convert.plan.append import merge_features
from tarfold.convert.records.record import ROW, MemberLocations
from tarfold.convert.scan.scanner import FeatureCollector, Scan
from tarfold.convert.schema.infer import ScanOptions, Schema
from tarfold.convert.sources.dataset import PLACE_COLUMNS
from tarfold.convert.sources.protocol import SourceFile
from tarfold.convert.task import Task
from tarfold.shards.arrays import Ints
from tarfold.shards.arrow import as_lists, holds, wrap
from tarfold.shards.errors import DataError, feature_flag
from tarfold.shards.format import index
from tarfold.shards.format.concat import layout
from tarfold.shards.format.features import Feature
from tarfold.shards.format.manifest import Manifest
from tarfold.shards.format.marks import MARKS
from tarfold.shards.format.steps import read_parts
from tarfold.shards.records.columns import Columns, columns_of, from_arrow
from tarfold.shards.records.record import FeatureId, Place
from tarfold.shards.storage.places import open_store


def scan_index(
    source: SourceFile, options: ScanOptions, *, advance: Callable[[int], None] = lambda size: None
) -> Scan:
    """Make the scan of a dataset's shard from its index. It observes an `IndexRun` for each run."""
    manifest, shard = options.datasets[source.dataset], source.shard
    assert shard is not None
    names = [*index.index_schema(manifest).names, MARKS.name]
    table = index.read_index_table(open_store(source.dataset), manifest, shard, names)
    reading, collector, runs = options.start_reading(source), FeatureCollector(source, options), []
    wanted, sources = unindexed(manifest, options.kept), [one.source for one in manifest.features]
    samples = source.format.read(source, reading)  # which opens nothing until it is used
    places = [name for name in (*index.MEMBER_COLUMNS, MARKS.name) if name in table.column_names]
    parts, reported = read_parts(open_store(source.dataset), manifest, shard), 0
    for start in range(0, len(table), size := reading.run_records):
        part = table.slice(start, size).combine_chunks().to_batches()[0]
        columns = _columns(part, manifest, options.kept)
        if wanted:
            records = (one.record for one in islice(samples, len(part)))
            columns |= columns_of([{k: one[k] for k in wanted & one.keys()} for one in records])
        shaped = collector.add(columns, len(part), partial(_place, manifest, part))
        own = {feature.source: column.slice(start, size) for feature, column in parts.items()}
        members = MemberLocations(pa.table(part.select(places)), tuple(sources), own)
        lists = _unread_lists(part, manifest) | value_lists(shaped, len(part), options)
        runs.append(IndexRun(members, lists))
        advance((done := source.size * (start + len(part)) // len(table)) - reported)
        reported = done
    return collector.scan_of(_rows(table, source.origin, shard.row_folds()), runs)


def unindexed(manifest: Manifest, names: Iterable[str]) -> set[FeatureId]:
    """Return those of the named features whose values are in the samples, and not in the index."""
    by_source = {feature.source: feature for feature in manifest.features}
    found = set()
    for name in names:
        if feature := by_source.get((name, False)):
            is_listed = feature.storage == "inline" or _is_class_member(feature, manifest)
        else:
            member, is_field, _ = name.partition("json.")
            is_listed = not (is_field and (f"{member}json", False) in by_source)
        if not is_listed:
            found.add((name, False))
    return found


def _is_class_member(feature: Feature, manifest: Manifest) -> bool:
    """Say whether a feature is a tar's file, such as KEY.cls, that holds its sample's class."""
    is_class = (feature.name, "class") == (manifest.label, manifest.label_kind)
    is_plain_file = feature.source_type == "member" and not feature.name.endswith((".gz", "npy"))
    return is_class and is_plain_file


def _rows(table: pa.Table, origin: int, folds: Ints) -> NDArray[Any]:
    """Turn an index into the planner's rows."""
    rows = np.zeros(len(table), ROW)
    rows["origin"], rows["fold"] = origin + table["source"].to_numpy(), folds
    rows["record"], rows["offset"] = table["record"].to_numpy(), table["record_offset"].to_numpy()
    rows["hash"] = rows["first_hash"] = table["record_hash"].to_numpy()
    rows["content"] = table["content_hash"].to_numpy()
    return rows


def _columns(part: pa.RecordBatch, manifest: Manifest, kept: Sequence[str]) -> Columns:
    """Return the values that the index has. Every other feature gets an empty list of columns."""
    columns: Columns = {}
    for feature in manifest.features:
        columns[feature.source] = []
        if feature.storage == "inline" and (name := index.feature_column(feature)):
            columns[feature.source] = from_arrow(index.index_lists(feature, part[name]))
        elif feature.name in kept and _is_class_member(feature, manifest):
            labels = part["label"].to_numpy()
            texts = pa.array(map(str, manifest.classes)).take(pa.array(labels, mask=labels < 0))
            parts = from_arrow(wrap(texts))
            columns[feature.source] = [one._replace(type="member") for one in parts]
    return columns


def _place(manifest: Manifest, part: pa.RecordBatch, at: int) -> Place:
    source, record, offset = (part[name][int(at)].as_py() for name in PLACE_COLUMNS[:3])
    return Place(manifest.sources[source].name, record, offset)


def _unread_lists(part: pa.RecordBatch, manifest: Manifest) -> dict[FeatureId, pa.Array]:
    """Give each large feature lists of as many nulls as it has items, where the index says so."""
    lists = {}
    for number, feature in enumerate(manifest.features):
        if feature.storage == "inline":
            continue
        if name := index.feature_column(feature):
            lists[feature.source] = index.index_lists(feature, part[name])
        elif index.HELD in part.schema.names:
            held, name = holds(part[index.HELD], number), index.length_column(feature, manifest)
            counts = part[name].fill_null(0).to_numpy() if name else np.zeros(len(part), np.int32)
            lists[feature.source] = as_lists(pa.nulls(counts.sum()), counts, ~held)
    return lists


def unread_features(task: Task) -> dict[FeatureId, Feature]:
    """Merge the datasets' features whose values are in the samples, which are not read."""
    options, unread = task.stored_options, dict[FeatureId, Feature]()
    for manifest in task.whole_datasets:
        for feature in manifest.features:
            name, is_list = key = feature.source
            is_read = name in options.keep and not is_list
            if feature.storage == "inline" or not feature.present or is_read or options.skips(name):
                continue
            known = unread.setdefault(key, feature)
            if feature.name in options.inline or layout(known) != layout(feature):
                raise DataError(
                    f"the datasets store {feature.name!r} in different ways",
                    found=" and ".join(_layouts(task, key)),
                    fix="`tarfold reshard`, which stores it anew; or leave it out with "
                    + feature_flag(name, "skip"),
                )
            unread[key] = known if known is feature else known.merged(feature)
    return unread


def with_unread_features(schema: Schema, task: Task) -> Schema:
    """Describe the unread features as their datasets do, merged with those of any new files."""
    unread = unread_features(task)

    def merged(scanned: Feature) -> Feature:
        if not (old := unread.get(scanned.source)):
            return scanned
        old = replace(old, name=scanned.name, key=scanned.key, stem=scanned.stem)
        (feature,) = merge_features([old], replace(schema, features=(scanned,)))
        # A part's manifest counts the samples of all parts.
        is_whole = feature.present == sum(one.records for one in task.whole_datasets) + new_records
        present = schema.records if is_whole else min(feature.present, schema.records)
        return replace(feature, present=present, optional=not is_whole)

    new_records = schema.records - sum(one.shard.samples for one in task.sources if one.shard)
    return replace(schema, features=tuple(map(merged, schema.features)))


def _layouts(task: Task, key: FeatureId) -> list[str]:
    features = (feature for manifest in task.whole_datasets for feature in manifest.features)
    return list(dict.fromkeys(layout(feature) for feature in features if feature.source == key))
