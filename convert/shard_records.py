"""A tarfold dataset's samples as records again, with their places in the first sources."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np

from tarfold.convert.example import NUMBER_TYPES, Record, Value
from tarfold.convert.records import Parsed, dump
from tarfold.convert.sources import SourceFile
from tarfold.convert.stats import Place
from tarfold.convert.tar_records import add_json_fields
from tarfold.shards.index import feature_column, read_checked, read_index
from tarfold.shards.places import open_store
from tarfold.shards.runs import cut_runs
from tarfold.shards.schema import Feature
from tarfold.shards.tar import BLOCK, npy_array

_NUMBER_TYPE_OF = {dtype: kind for kind, dtype in NUMBER_TYPES.items()}


def read_shard(source: SourceFile, roles: Sequence[str]) -> Iterator[Parsed]:
    assert source.shard is not None
    root, manifest, shard = source.shard
    store = open_store(root)
    index = read_index(store, manifest, shard, ["source", "record", "record_offset"])
    for run in cut_runs(np.diff(index.edge[index.first])):
        first, last = index.first[run.start], index.first[run.stop]
        edge, crc = index.edge[[first, last]].tolist(), index.crc[[first, last]].tolist()
        data = memoryview(read_checked(store, shard.tar, [(*edge, *crc)])[0]).cast("B")
        for at, row in enumerate(index.values[run].to_pylist(), run.start):
            members: dict[int, list[memoryview]] = {}
            for member in range(index.first[at], index.first[at + 1]):
                start = index.edge[member] + BLOCK - edge[0]
                content = data[start : start + index.size[member]]
                members.setdefault(int(index.feature[member]), []).append(content)
            record: Record = {}
            for number, feature in enumerate(manifest.features):
                listed = row.get(feature_column(feature))
                if value := _value(feature, listed, members.get(number, [])):
                    record[feature.source_name, feature.steps is not None] = value
            add_json_fields(record, roles)
            place = Place(manifest.sources[row["source"]].name, row["record"], row["record_offset"])
            yield Parsed(place, record, dump(record), source.origin + row["source"], shard.fold)


def _value(feature: Feature, listed: Any, members: list[memoryview]) -> Value | None:
    """`listed` is the sample's entry in the feature's column of the index."""
    if not feature.present:
        return Value(None, ())
    if listed is None and not members:
        return None
    items: Any
    steps = listed if feature.steps else None
    if feature.storage == "inline":
        parts = [listed] if feature.steps is None else listed
        parts = [[part] for part in parts] if feature.single else parts
        items = list(chain.from_iterable(parts))
        steps = None if feature.steps is None else [len(part) for part in parts]
    elif feature.stored_dtype:
        items = [npy_array(member, feature.stored_dtype) for member in members]
        if feature.storage == "packed":
            items = items[0].reshape(-1, *feature.item_shape)
    else:
        items = [bytes(member) for member in members]
    if feature.content == "number":
        return Value(_NUMBER_TYPE_OF[feature.dtype or ""], np.asarray(items, feature.dtype), steps)
    if feature.content == "array":
        return Value("array", [np.asarray(item) for item in items], steps)
    kind = "member" if feature.source_type == "member" else "bytes"
    items = [item.encode() if isinstance(item, str) else item for item in items]
    return Value(None if feature.content == "nothing" else kind, items, steps)
