"""From raw samples to the values that `ds[i]` and a transform see."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarfold.loader.augment.plan import MisfitError, Plan
from tarfold.loader.decode.crops import Seeds
from tarfold.loader.decode.framing import Framing
from tarfold.loader.decode.image_cache import CachedImageDecoder
from tarfold.loader.decode.image_log import DecodedImages
from tarfold.loader.decode.images import ImageDecoder, ImageJob
from tarfold.loader.decode.repeats import decode_once
from tarfold.loader.decode.sounds import Duration, SoundOptions
from tarfold.loader.fetch.own import ViewReader
from tarfold.loader.prefetch.threads import Threads
from tarfold.shards.arrays import Ints, cut, edges_of
from tarfold.shards.errors import DecodeError, TarfoldError, needs_extra
from tarfold.shards.format.features import Feature, varies
from tarfold.shards.format.index import feature_column
from tarfold.shards.format.media import ENCODED_SUFFIXES, NUMBER_SUFFIXES
from tarfold.shards.format.members import npy_numbers, unzipped
from tarfold.shards.format.tar import npy_array
from tarfold.shards.reading.raw import RawSamples


@dataclass(frozen=True)
class SampleRun:
    """Raw samples, with all else that decoding them takes."""

    raw: RawSamples
    #: One for each of these samples, if their images or sounds are cut at random.
    seeds: Seeds | None = None
    #: Is filled, by a sample's number, with why it cannot be decoded. With None, that is raised.
    failures: dict[int, DecodeError] | None = None
    threads: Threads = Threads()  # noqa: RUF009 (a tuple)
    #: The number of the first sample among the `failures`, which a run shares with its parts.
    first: int = 0
    #: Decoding fills this, by an image's key, with each sample's `Extent`, or for a list with each
    #: image's. An image that is absent or broken has a row of zeros.
    extents: dict[str, Ints] = field(default_factory=dict)
    #: Whether images get their recipe's end here, and not on a device.
    ends: bool = True

    def __len__(self) -> int:
        return len(self.raw)

    @property
    def all_seeds(self) -> Seeds:
        """The seeds, or stand-ins if nothing is random."""
        return self.seeds or Seeds.unused(len(self))

    def between(self, start: int, stop: int) -> "SampleRun":
        """Return some consecutive samples, for one thread to decode alone."""
        seeds = self.seeds and self.seeds.only(slice(start, stop))
        raw = self.raw.between(start, stop)
        return SampleRun(raw, seeds, self.failures, first=self.first + start)


@dataclass(frozen=True)
class Decoder:
    """Decodes some features of one dataset's samples."""

    reader: ViewReader
    #: By their keys.
    features: Mapping[str, Feature]
    #: Whether images, sounds and other files are decoded, or left as their bytes.
    decodes: bool
    framing: Framing
    #: By the name of each feature whose images are decoded.
    images: Mapping[str, ImageDecoder]
    #: The same, if there is a cache of decoded images.
    through_cache: Mapping[str, CachedImageDecoder]
    sounds: SoundOptions

    @property
    def caches(self) -> dict[str, DecodedImages]:
        return {name: decoder.cache for name, decoder in self.through_cache.items()}

    @property
    def has_media(self) -> bool:
        """Whether it decodes any images, sounds or other files."""
        return any(map(self._is_decoded_media, self.features.values()))

    def _is_decoded_media(self, feature: Feature) -> bool:
        return self.decodes and feature.content in ("image", "audio", "encoded")

    def values(self, feature: Feature, run: SampleRun) -> list[Any]:
        """Decode each sample's value, or None. Arrays are the caller's to change."""
        if feature.storage == "inline":
            return _inline_values(feature, run)
        if feature.storage == "packed":
            items: Any = _packed_items(feature, run)
            counts = run.raw.packed_lengths(feature)
        else:
            items = self._member_items(feature, run)
            counts = run.raw.stored[feature.name].counts
        steps = run.raw.index_values(feature) if feature.steps else [None] * len(run)
        samples = zip(cut(items, counts), steps, run.raw.has(feature).tolist(), strict=True)
        return [feature.nest(own, lengths) if there else None for own, lengths, there in samples]

    def fill_images(self, feature: Feature, run: SampleRun, outs: list[Any]) -> None:
        """Decode the feature's members into `outs`. One that is None gets a new array."""
        members, seeds = run.raw.members(feature.name), run.all_seeds
        owners: Ints | slice = slice(None)
        decoder = self.images[feature.name]
        if feature.optional or feature.list_axes:
            owners = run.raw.owners(feature.name)
            seeds = seeds.only(owners)  # a sample's images share each draw
        job = ImageJob(members, seeds, outs, run.threads, decoder.ending if run.ends else None)
        if self.through_cache:
            self.through_cache[feature.name].decode(job)
        else:
            decode_once(decoder, job)
        stand_ins = run.raw.stand_ins(feature)
        for at in sorted(job.errors.keys() - stand_ins):
            self.fail(feature, run, int(run.raw.owners(feature.name)[at]), job.errors[at])
        for at in (*job.errors, *stand_ins):
            if decoder.shape is None and at in job.errors:
                outs[at] = np.empty(decoder.usual_shape, decoder.dtype(job.ending))
            outs[at][...] = job.extents[at] = 0
        if feature.list_axes:
            run.extents[feature.key] = job.extents
        else:
            run.extents[feature.key] = np.zeros((len(run), job.extents.shape[1]), np.int64)
            run.extents[feature.key][owners] = job.extents

    def plan_of(self, key: str, run: SampleRun) -> Plan:
        """Return the plan by which each sample's image has been decoded."""
        feature = self.features[key]
        return self.framing.plan(
            feature.item_shape[2], feature.mask, run.extents[key], run.all_seeds
        )

    def keep_images(self, raw: RawSamples, threads: Threads) -> None:
        """Put these samples' images into the cache of decoded ones, if there is one."""
        for name, decoder in self.through_cache.items():
            decoder.keep(raw.members(name), threads)

    def _member_items(self, feature: Feature, run: SampleRun) -> list[Any]:
        """Decode all of the feature's members, one sample after the other."""
        members = run.raw.members(feature.name)
        if feature.name in self.images:
            decoder = self.images[feature.name]
            outs = decoder.new_outs(len(members), decoder.ending if run.ends else None)
            self.fill_images(feature, run, outs)
            return outs
        is_sound = self.decodes and feature.content == "audio"
        files = run.raw.openers(feature) if is_sound else members.data()
        pairs = zip(files, run.raw.owners(feature.name).tolist(), strict=True)
        beside = self._durations(run) if is_sound else {}
        items = [self._item(feature, data, run, at, beside.get(at, [])) for data, at in pairs]
        for at in run.raw.stand_ins(feature):
            items[at] = _zeroed(items[at], feature)
        return items

    def _durations(self, run: SampleRun) -> dict[int, list[Duration]]:
        """Measure each sample's sounds, where it may have several to clip at one random time."""
        sounds = [one for one in self.features.values() if one.content == "audio"]
        found: dict[int, list[Duration]] = {}
        is_alone = len(sounds) == 1 and not sounds[0].list_axes
        for feature in sounds if self.sounds.is_random and not is_alone else ():
            owners = run.raw.owners(feature.name).tolist()
            for owner, opener in zip(owners, run.raw.openers(feature), strict=True):
                # A broken one fails when it is decoded.
                with suppress(RuntimeError, ValueError), opener() as sound:
                    found.setdefault(owner, []).append(Duration(sound.frames, sound.rate))
        return found

    def _item(
        self, feature: Feature, data: Any, run: SampleRun, owner: int, beside: list[Duration]
    ) -> Any:
        if feature.content == "array":
            return npy_array(data, feature.stored_dtype or "").copy()
        if feature.content == "text":
            return str(data, "utf-8")
        if not self._is_decoded_media(feature):
            return bytes(data)
        try:
            if feature.content == "encoded":
                return _decode_member(bytes(data), feature)
            return self.sounds.decode(
                data, feature, run.seeds.at(owner) if run.seeds else 0, beside
            )
        except (ImportError, MemoryError, TarfoldError):
            raise
        except Exception as cause:  # each decoder has errors of its own
            self.fail(feature, run, owner, cause)
        if feature.content == "encoded":
            return 0 if feature.formats[0] in NUMBER_SUFFIXES else None
        return self.sounds.silence(feature)

    def fail(self, feature: Feature, run: SampleRun, owner: int, cause: Exception) -> None:
        """Raise that a sample cannot be decoded, or note it among the run's failures."""
        row = int(run.raw.rows[owner])
        error = DecodeError(
            f"cannot decode {feature.name!r} of {self.reader.stored.describe(row)}: {cause}",
            fix="Loader(on_error='mask') passes over it; decode=False gives its bytes",
        )
        if isinstance(cause, MisfitError):
            what = f"augment does not fit {feature.name!r} of sample {row}: {cause.what}"
            error = DecodeError(what, fix=f"{cause.fix}; on_error='mask' passes over such images")
        if run.failures is None:
            raise error from cause
        run.failures.setdefault(run.first + owner, error)


def has_ragged_rows(feature: Feature) -> bool:
    """Say whether its items are arrays with differing counts of rows, as a step's boxes are."""
    return feature.content == "array" and varies(feature.shape[:1])


def _zeroed(item: Any, feature: Feature) -> Any:
    """Return zeros of an item's shape, or no rows at all where their count varies."""
    if not isinstance(item, np.ndarray):
        return type(item)()
    return np.zeros_like(item[:0] if has_ragged_rows(feature) else item)


def flat_numbers(feature: Feature, run: SampleRun) -> tuple[NDArray[Any], Ints]:
    """Return the items of a plain list, all samples' end to end, and each sample's count."""
    if name := feature_column(feature):
        column = run.raw.numbers[name]
        shape = feature.item_shape
        return column.items.reshape(-1, *shape), column.counts // math.prod(shape)
    return _packed_items(feature, run), run.raw.packed_lengths(feature)


def _packed_items(feature: Feature, run: SampleRun) -> NDArray[Any]:
    """Copy all the samples' items in one new array."""
    members = run.raw.members(feature.name)
    edges = edges_of(members.table["size"] // feature.item_bytes)
    items = np.empty((edges[-1], *feature.item_shape), feature.dtype)
    edges *= items.itemsize * math.prod(feature.item_shape)
    members.gather(items, edges, feature.is_narrowed, run.threads.workers)
    return items


def _inline_values(feature: Feature, run: SampleRun) -> list[Any]:
    if feature.is_flat and (feature.content == "array" or not feature.single):
        items, counts = flat_numbers(feature, run)
        each = zip(
            cut(items.astype(feature.dtype), counts), run.raw.has(feature).tolist(), strict=True
        )
        return [feature.nest(own, None) if is_there else None for own, is_there in each]
    values = run.raw.index_values(feature)
    if feature.has_gaps:
        values = [value and feature.with_nones(value) for value in values]
    if feature.content != "number" or feature.single:
        return values
    return [
        None if value is None else [np.array(step, feature.dtype) for step in value]
        for value in values
    ]


def _decode_member(data: bytes, feature: Feature) -> Any:
    """Decode a member of someone's tar, as webdataset would decode it, but never as a pickle."""
    suffix = feature.formats[0]
    if suffix not in ENCODED_SUFFIXES:
        raise ValueError(f"tarfold does not decode {suffix} files")
    data = unzipped(feature.source_name, data)
    # Importing webdataset imports torch, which the commonest members should not need.
    if suffix in NUMBER_SUFFIXES:
        return int(data)
    if suffix == "json":
        return json.loads(data)
    if suffix == "npy" and (array := npy_numbers(data)) is not None:
        return array
    with needs_extra("torch"):
        from webdataset.autodecode import decoders
    return decoders[suffix](data)
