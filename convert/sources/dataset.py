"""A tarfold dataset's samples as records again, with their places in the first sources."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from tarfold.convert.records.record import Parsed, dump
from tarfold.convert.sources.protocol import Format, Reading, Split
from tarfold.convert.sources.tars.reader import add_json_fields
from tarfold.shards.format.index import ShardIndex, read_index
from tarfold.shards.format.manifest import Manifest
from tarfold.shards.format.roots import with_roots
from tarfold.shards.format.shard import Shard
from tarfold.shards.format.tar import NPY_HEADER
from tarfold.shards.format.walk import walk
from tarfold.shards.records.record import Place
from tarfold.shards.records.stored import members_in, stored_record
from tarfold.shards.records.strings import Strings
from tarfold.shards.storage.places import open_store

PLACE_COLUMNS = ("source", "record", "record_offset", "record_hash")


class Shards(Format):
    """Reads the shards of a tarfold dataset, checked against their indexes."""

    name = "tarfold shard"

    def splits(self, root: str, manifest: Manifest) -> Iterator[Split]:
        """Yield a split for each of the dataset's shards."""
        store = with_roots(open_store(root), manifest)
        for shard in manifest.shards:
            name, size = shard.data.path, self._bytes_to_read(shard)
            yield Split(store.url(name), name, size, "none", self, dataset=root, shard=shard)

    def _bytes_to_read(self, shard: Shard) -> int:
        return shard.data.size

    def read(self, split: Split, reading: Reading) -> Iterator[Parsed]:
        manifest, shard = reading.datasets[split.dataset], split.shard
        assert shard is not None
        store = with_roots(open_store(split.dataset), manifest)
        index = read_index(store, manifest, shard, PLACE_COLUMNS)
        folds = shard.row_folds().tolist()
        for run, members in walk(store, shard, index):
            reading.done = split.size * run.stop // shard.samples
            samples = _by_sample(manifest, shard, index, run, members)
            for row, own, fold in zip(
                index.values[run].to_pylist(), samples, folds[run], strict=True
            ):
                record = stored_record(manifest.features, row, own)
                source = manifest.sources[row["source"]].name
                place = Place(source, row["record"], row["record_offset"])
                add_json_fields(record, reading.roles, place)
                origin = split.origin + row["source"]
                yield Parsed(place, record, dump(record), origin, fold, row["record_hash"])


def _by_sample(
    manifest: Manifest, shard: Shard, index: ShardIndex, run: slice, members: list[memoryview]
) -> list[dict[str, list[memoryview]]]:
    """Sort a run's members by their samples, and the names of their features."""
    counts, features = np.diff(index.first[run.start : run.stop + 1]), manifest.features
    samples: list[dict[str, list[memoryview]]] = [defaultdict(list) for _ in counts]
    if shard.outside and shard.kind == "tfrecord":
        stored = [one for one in features if one.storage != "inline"]
        for feature, owners, found in members_in(Strings.of(members), stored, shard.outside.arrays):
            for owner, data in zip(owners.tolist(), found.views(), strict=True):
                samples[owner][feature.name].append(data)
        return samples
    own = slice(index.first[run.start], index.first[run.stop])
    listed = np.c_[np.arange(len(counts)).repeat(counts), index.feature[own], index.size[own]]
    for (owner, number, size), data in zip(listed.tolist(), members, strict=True):
        if 0 <= number < len(features):
            skip = NPY_HEADER if features[number].storage == "packed" else 0
            samples[owner][features[number].name].append(
                data[index.head + skip : index.head + size]
            )
    return samples
