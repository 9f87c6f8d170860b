"""The features that `index` takes over from datasets as they are, without reading their values."""

from collections.abc import Mapping
from dataclasses import replace

from tarfold.convert.plan.append import merge_features
from tarfold.convert.schema.infer import Schema
from tarfold.convert.task import Task
from tarfold.shards.errors import DataError, feature_flag
from tarfold.shards.format.concat import layout
from tarfold.shards.format.features import Feature
from tarfold.shards.records.record import FeatureId


def carried_features(task: Task) -> dict[FeatureId, Feature]:
    """Merge the datasets' features that lie in their samples, and that no scan has read."""
    options, carried = task.stored_options, dict[FeatureId, Feature]()
    for manifest in task.whole_datasets if task.roots else ():
        for feature in manifest.features:
            name, is_list = key = feature.source
            is_read = name in options.keep and not is_list
            if feature.storage == "inline" or not feature.present or is_read or options.skips(name):
                continue
            known = carried.setdefault(key, feature)
            if feature.name in options.inline or layout(known) != layout(feature):
                raise DataError(
                    f"the datasets store {feature.name!r} in different ways",
                    found=" and ".join(_layouts(task, key)),
                    fix="`tarfold reshard`, which stores it anew; or leave it out with "
                    + feature_flag(name, "skip"),
                )
            carried[key] = known if known is feature else known.merged(feature)
    return carried


def with_carried(schema: Schema, carried: Mapping[FeatureId, Feature], task: Task) -> Schema:
    """Put the carried features in place of what the scans made of them."""

    def merged(scanned: Feature) -> Feature:
        if not (old := carried.get(scanned.source)):
            return scanned
        old = replace(old, name=scanned.name, key=scanned.key, stem=scanned.stem)
        (feature,) = merge_features([old], replace(schema, features=(scanned,)))
        # A part's manifest counts the samples of all parts.
        is_whole = feature.present == sum(one.records for one in task.whole_datasets) + new_records
        present = schema.records if is_whole else min(feature.present, schema.records)
        return replace(feature, present=present, optional=not is_whole)

    new_records = schema.records - sum(split.shard.samples for split in task.splits if split.shard)
    return replace(schema, features=tuple(map(merged, schema.features)))


def _layouts(task: Task, key: FeatureId) -> list[str]:
    features = (feature for manifest in task.whole_datasets for feature in manifest.features)
    return list(dict.fromkeys(layout(feature) for feature in features if feature.source == key))
