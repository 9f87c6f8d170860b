"""A tarfold dataset's samples as records again, with their places in the first sources."""

import os
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from tarfold.convert.records.record import Parsed, dump
from tarfold.convert.sources.protocol import Format, Reading, Split
from tarfold.convert.sources.tars.reader import add_json_fields
from tarfold.shards.arrays import cut_runs
from tarfold.shards.format.features import Feature
from tarfold.shards.format.index import feature_column, read_checked, read_index
from tarfold.shards.format.manifest import Manifest
from tarfold.shards.format.tar import BLOCK, npy_array
from tarfold.shards.records.record import ABSENT, TYPE_OF_DTYPE, Place, Record, Value
from tarfold.shards.storage.places import open_store


class Shards(Format):
    """Reads the shards of a tarfold dataset, checked against their indexes."""

    name, command = "tarfold shard", "reshard"

    def splits(self, root: str, manifest: Manifest) -> Iterator[Split]:
        """Yield a split for each of the dataset's shards."""
        for shard in manifest.shards:
            path, size = os.path.join(root, shard.tar.path), shard.tar.size
            yield Split(path, shard.tar.path, size, "none", self, dataset=root, shard=shard)

    def read(self, split: Split, reading: Reading) -> Iterator[Parsed]:
        store, manifest, shard = (
            open_store(split.dataset),
            reading.datasets[split.dataset],
            split.shard,
        )
        assert shard is not None
        index = read_index(
            store, manifest, shard, ["source", "record", "record_offset", "record_hash"]
        )
        for run in cut_runs(np.diff(index.edge[index.first])):
            bounds = index.first[[run.start, run.stop]]
            start, reading.done = index.edge[bounds].tolist()
            checked = (start, reading.done, *index.crc[bounds].tolist())
            data = memoryview(read_checked(store, shard.tar, [checked])[0]).cast("B")
            for at, row in enumerate(index.values[run].to_pylist(), run.start):
                members: dict[int, list[memoryview]] = defaultdict(list)
                for member in range(index.first[at], index.first[at + 1]):
                    content = data[index.edge[member] + BLOCK - start :][: index.size[member]]
                    members[int(index.feature[member])].append(content)
                record: Record = {}
                for number, feature in enumerate(manifest.features):
                    if value := _value(feature, row.get(feature_column(feature)), members[number]):
                        record[feature.source_name, feature.steps is not None] = value
                source = manifest.sources[row["source"]].name
                place = Place(source, row["record"], row["record_offset"])
                add_json_fields(record, reading.roles, place)
                origin = split.origin + row["source"]
                yield Parsed(place, record, dump(record), origin, shard.fold, row["record_hash"])


def _value(feature: Feature, listed: Any, members: list[memoryview]) -> Value | None:
    """Rebuild a feature's value from its members, and from what the index has `listed`."""
    if not feature.present:
        return ABSENT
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
        return Value(TYPE_OF_DTYPE[feature.dtype or ""], np.asarray(items, feature.dtype), steps)
    if feature.content == "array":
        return Value("array", [np.asarray(item) for item in items], steps)
    kind = "member" if feature.source_type == "member" else "bytes"
    items = [item.encode() if isinstance(item, str) else item for item in items]
    return Value(None if feature.content == "nothing" else kind, items, steps)
