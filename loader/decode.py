"""From raw samples to the values that `ds[i]` and a transform see."""

import gzip
import io
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarfold.loader.crops import Crop, Size
from tarfold.loader.images import decode_image
from tarfold.loader.raw import RawSamples
from tarfold.shards.errors import DecodeError, explain, needs_extra
from tarfold.shards.index import feature_column
from tarfold.shards.media import AUDIO_FORMATS, ENCODED_SUFFIXES, NUMBER_SUFFIXES, media_format
from tarfold.shards.schema import Feature
from tarfold.shards.tar import NPY_HEADER, npy_array

#: Takes the place of each sample that cannot be decoded. Without it, that is an error.
Failures = dict[int, DecodeError] | None


@dataclass(frozen=True)
class Decoder:
    #: Names the shard that holds a row.
    locate: Callable[[int], str]
    #: Whether media are decoded, or left as their bytes.
    media: bool
    image_size: Size | None = None
    crop: Crop | None = None
    #: By the sample, so that its images and masks are cropped alike.
    crop_seed: Callable[[int], int] = int

    def is_decoded_media(self, feature: Feature) -> bool:
        return self.media and feature.content in ("image", "audio", "encoded")

    def item_shape(self, feature: Feature) -> tuple[int, ...]:
        """The largest shape of a decoded item."""
        if feature.content == "image" and self.image_size:
            return (*self.image_size, feature.item_shape[2])
        return feature.item_shape

    def values(
        self, feature: Feature, raw: RawSamples, start: int, stop: int, failures: Failures = None
    ) -> list[Any]:
        """Each sample's value, or None where it has none. Arrays are the caller's to change."""
        column = feature_column(feature)
        listed = raw.columns[column][start:stop].to_pylist() if column else [None] * (stop - start)
        if feature.storage == "inline":
            return _inline_values(feature, listed)
        if feature.storage == "packed":
            items: Sequence[Any] = _packed_items(feature, raw, start, stop)
        else:
            items = [
                [self.item(feature, data, raw, at, failures) for data in members]
                for at, members in enumerate(raw.members[feature.name].data(start, stop), start)
            ]
        present = is_present(feature, raw, start, stop).tolist()
        return [
            feature.nest(flat, steps if feature.steps else None) if there else None
            for flat, steps, there in zip(items, listed, present, strict=True)
        ]

    def item(
        self,
        feature: Feature,
        data: memoryview,
        raw: RawSamples,
        at: int,
        failures: Failures,
        out: NDArray[Any] | None = None,
    ) -> Any:
        """One member of sample `at`. An image goes into `out`, if given."""
        if feature.content == "array":
            return npy_array(data, feature.stored_dtype or "").copy()
        if feature.content == "text":
            return str(data, "utf-8")
        if not self.is_decoded_media(feature):
            return bytes(data)
        try:
            if feature.content == "image":
                size, crop = self.image_size, self.crop
                box = partial(crop._box, self.crop_seed(at), size) if crop and size else None
                return decode_image(data, feature, size, out, box)
            if feature.content == "encoded":
                return _decode_member(bytes(data), feature)
            return _decode_audio(data, feature)
        except (ImportError, MemoryError):
            raise
        except Exception as cause:  # each decoder has errors of its own
            row = int(raw.rows[at])
            error = DecodeError(
                explain(
                    f"cannot decode {feature.name!r} of sample {row} in {self.locate(row)}: "
                    f"{cause}",
                    fix="Loader(on_error='mask') passes over it; decode=False gives its bytes",
                )
            )
            if failures is None:
                raise error from cause
            failures.setdefault(at, error)
        if feature.content == "encoded":
            return 0 if feature.formats[0] in NUMBER_SUFFIXES else None
        if out is None:
            return np.zeros(self.item_shape(feature), feature.dtype)
        out[...] = 0
        return out


def is_present(feature: Feature, raw: RawSamples, start: int, stop: int) -> NDArray[np.bool_]:
    if not feature.optional:
        return np.ones(stop - start, bool)
    if column := feature_column(feature):
        valid: NDArray[np.bool_] = raw.columns[column][start:stop].is_valid().to_numpy(False)
        return valid
    return np.diff(raw.members[feature.name].first[start : stop + 1]) > 0


def packed_lengths(feature: Feature, raw: RawSamples, start: int, stop: int) -> NDArray[np.int64]:
    """How many items each sample's .npy member holds."""
    members = raw.members[feature.name]
    first = members.first[start : stop + 1]
    item_bytes = np.dtype(feature.stored_dtype).itemsize * int(np.prod(feature.item_shape))
    lengths = np.zeros(stop - start, np.int64)
    lengths[np.diff(first) > 0] = (members.size[first[0] : first[-1]] - NPY_HEADER) // item_bytes
    return lengths


def packed_items(feature: Feature, raw: RawSamples, start: int, stop: int) -> NDArray[Any]:
    """All the samples' items in one new array."""
    flat = raw.members[feature.name].gather(start, stop, feature.stored_dtype or "")
    return flat.astype(feature.dtype, copy=False).reshape(-1, *feature.item_shape)


def _packed_items(feature: Feature, raw: RawSamples, start: int, stop: int) -> list[NDArray[Any]]:
    items = packed_items(feature, raw, start, stop)
    ends = np.cumsum(packed_lengths(feature, raw, start, stop)).tolist()
    return [items[begin:end] for begin, end in zip([0, *ends], ends, strict=False)]


def _inline_values(feature: Feature, values: list[Any]) -> list[Any]:
    if feature.content != "number" or feature.single:
        return values
    if feature.steps is None:
        return [None if value is None else np.array(value, feature.dtype) for value in values]
    return [
        None if value is None else [np.array(step, feature.dtype) for step in value]
        for value in values
    ]


def _decode_member(data: bytes, feature: Feature) -> Any:
    """A member of someone's tar, as webdataset would decode it, but never as a pickle."""
    suffix = feature.formats[0]
    if suffix not in ENCODED_SUFFIXES:
        raise ValueError(f"tarfold does not decode {suffix} files")
    if feature.source_name.endswith(".gz"):
        data = gzip.decompress(data)
    # Importing webdataset imports torch, which the commonest members should not need.
    if suffix in NUMBER_SUFFIXES:
        return int(data)
    if suffix == "json":
        return json.loads(data)
    with needs_extra("torch"):
        from webdataset.autodecode import decoders
    return decoders[suffix](data)


def _decode_audio(data: memoryview, feature: Feature) -> NDArray[Any]:
    """[frames, channels] from -1 to 1, as `tf.audio.decode_wav` gives."""
    import soundfile

    if media_format(data) not in AUDIO_FORMATS:
        raise ValueError(f"its {len(data):,} bytes are no sound file")
    with soundfile.SoundFile(io.BytesIO(data)) as file:
        if file.frames > feature.item_shape[0]:
            raise ValueError("its header does not give its length")
        sound: NDArray[Any] = file.read(dtype=feature.dtype, always_2d=True)
        if len(sound) != file.frames:
            raise ValueError(f"it ends after {len(sound):,} of its {file.frames:,} frames")
    return sound
