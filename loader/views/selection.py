"""`Selection`: some of a dataset's stored samples, from which all views are made."""

from collections.abc import Collection, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarfold.loader.decode.decoder import Decoder, SampleRun
from tarfold.loader.decode.framing import Framing
from tarfold.loader.decode.image_cache import CachedImageDecoder
from tarfold.loader.decode.images import ImageDecoder
from tarfold.loader.decode.sounds import SoundOptions
from tarfold.loader.fetch.cache.cached import CachedStore
from tarfold.loader.fetch.own import ViewReader
from tarfold.loader.fetch.table import read_columns, read_presence, read_table, source_order
from tarfold.loader.order.rows import RowRuns
from tarfold.shards.arrays import Ints
from tarfold.shards.format.features import SOURCE, Feature
from tarfold.shards.format.index import feature_column
from tarfold.shards.format.manifest import Manifest
from tarfold.shards.format.shard import Shard
from tarfold.shards.reading.members import INLINE
from tarfold.shards.reading.raw import RawSamples


@dataclass(frozen=True)
class Selection:
    """Some rows of a dataset, and the reader of their features."""

    reader: ViewReader
    rows: RowRuns
    #: Whether images, sounds and other files are decoded, or left as their bytes.
    decodes: bool

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def manifest(self) -> Manifest:
        return self.reader.manifest

    @property
    def features(self) -> list[Feature]:
        """The features that any sample of the dataset has."""
        return [feature for feature in self.manifest.features if feature.present]

    @property
    def shards(self) -> list[Shard]:
        """The shards that hold any of its samples."""
        return [self.manifest.shards[at] for at in np.bincount(self.rows.shards).nonzero()[0]]

    @property
    def mean_bytes(self) -> Fraction:
        """The mean size of the samples in those shards."""
        shards = self.shards
        return Fraction(sum(one.end for one in shards), sum(one.samples for one in shards) or 1)

    def select(self, which: Any) -> "Selection":
        """Return the samples at some positions, or where a mask is true."""
        return replace(self, rows=self.rows.select(which))

    def without(self, rows: Ints) -> "Selection":
        """Return all samples but those in these sorted rows of the dataset."""
        return replace(self, rows=self.rows.without(rows))

    def in_shards(self, shards: Collection[int]) -> "Selection":
        """Return the samples that lie in the shards of these numbers."""
        return replace(self, rows=self.rows.only(shards))

    def in_folds(self, folds: Collection[int]) -> "Selection":
        """Return the samples that lie in these folds."""
        edges, borders = self.reader.edges, [np.empty(0, np.int64)]
        for number, shard in enumerate(self.manifest.shards):
            are_in = [share.fold in folds for share in shard.shares]
            if all(are_in):
                borders.append(edges[number : number + 2])
            elif any(are_in):
                is_in = np.isin(shard.row_folds(), list(folds))
                changes = np.flatnonzero(np.diff(is_in, prepend=False, append=False))
                borders.append(edges[number] + changes)
        starts, stops = np.concatenate(borders).reshape(-1, 2).T.copy()
        return replace(self, rows=self.rows.within(starts, stops))

    def in_source_order(self) -> "Selection":
        """Return the same samples, each once, in the order of their files and records."""
        return self.select(source_order(self.reader, self.rows))

    def decoder(
        self, features: Sequence[Feature], framing: Framing, sounds: SoundOptions
    ) -> Decoder:
        """Make the decoder of these features."""
        store, cached = self.reader.store, {}
        pictures = (one for one in features if self.decodes and one.content == "image")
        images = {feature.name: ImageDecoder(feature, framing) for feature in pictures}
        if isinstance(store, CachedStore) and store.keeps_decoded:
            cached = {n: CachedImageDecoder.of(one, store, len(self)) for n, one in images.items()}
        by_key = {feature.key: feature for feature in features}
        return Decoder(self.reader, by_key, self.decodes, framing, images, cached, sounds)

    def decoder_of(self, feature: Feature) -> Decoder:
        """Make the decoder of one feature, with no loader's options, and even with decode=False."""
        return replace(self, decodes=True).decoder([feature], Framing(), SoundOptions())

    def fetch(self, positions: Ints, feature: Feature, pool: Executor = INLINE) -> RawSamples:
        """Fetch one feature of the samples at these positions."""
        rows, entries = self.rows.at(positions), self.rows.entries_at(positions)
        return self.reader.fetch(rows, entries, [feature], pool).samples()

    def presence(self, feature: Feature) -> NDArray[np.bool_]:
        """Say for each sample whether it has the feature."""
        return read_presence(self.reader, self.rows, feature)

    def ids(self) -> list[Any]:
        """Return each sample's id, or without an id feature its record's file and number there."""
        if self.manifest.id is not None:
            return self.values(self.manifest.feature(self.manifest.id))
        records = read_columns(self.reader, self.rows, ["record"])["record"].to_pylist()
        files = read_table(self.reader, self.rows, [SOURCE])[SOURCE].to_pylist()
        return [f"{file}:{record}" for file, record in zip(files, records, strict=True)]

    def values(self, feature: Feature) -> list[Any]:
        """Return each sample's value of a feature, from the index if it is there."""
        if feature.storage == "inline" and (column := feature_column(feature)):
            return list(read_columns(self.reader, self.rows, [column])[column].to_pylist())
        return [self.value(feature, position) for position in range(len(self))]

    def value(self, feature: Feature, position: int) -> Any:
        """Load one sample's value of a feature, or None if it has none."""
        if not feature.present:
            return None
        raw = self.fetch(np.array([position]), feature)
        return self._plain_decoder.values(feature, SampleRun(raw))[0]

    @cached_property
    def _plain_decoder(self) -> Decoder:
        return self.decoder(self.features, Framing(), SoundOptions())
