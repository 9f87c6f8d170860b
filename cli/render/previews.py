"""A sample as a thumbnail with its masks and boxes, as a wave plot or as a line of text."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tarfold.cli.render.text import shorten
from tarfold.loader.dataset import Dataset, selection_of
from tarfold.loader.decode.boxes import Boxes, BoxReader, corners, likely_boxes
from tarfold.shards.errors import DecodeError, MissingExtraError, UsageError
from tarfold.shards.format.features import Feature
from tarfold.shards.html.pictures import Thumbnail, captions_of, stretched, thumbnail_of

_WAVE_WIDTH, _WAVE_HEIGHT, _MOST_CHANNELS = 200, 72, 4
_SHORTEST_WAVE, _SHOWN_IDS = 32, 12


@dataclass(frozen=True)
class Overlays:
    """The features that are drawn on an image."""

    masks: Sequence[Feature] = ()
    boxes: BoxReader | None = None

    @classmethod
    def of(
        cls, features: Mapping[str, Feature], samples: Sequence[Mapping[str, Any]], is_tfds: bool
    ) -> "Overlays":
        """Find the masks, and guess from some samples how the boxes are written."""
        masks, name = [one for one in features.values() if one.mask], likely_boxes(features)
        try:
            reader = None if name is None else BoxReader.of(Boxes(name), features)
        except UsageError:
            reader = None
        if reader is None:
            return cls(masks)
        rows = np.concatenate([np.empty((0, 4)), *(_rows(reader, one) for one in samples)])
        given = replace(reader.given, pixels=bool((rows > 2).any()))
        if len(reader.features) == 1 and (rows[:, 2:] < rows[:, :2]).any():
            given = replace(given, order="xywh" if given.pixels else "cxcywh")
        elif len(reader.features) == 1 and is_tfds:
            given = replace(given, order="yxyx")
        return cls(masks, replace(reader, given=given))

    def __bool__(self) -> bool:
        return bool(self.masks or self.boxes)

    def drawn_on(self, pixels: NDArray[Any], sample: Mapping[str, Any]) -> Thumbnail:
        """Return the thumbnail of a sample's image, with these features drawn in."""
        boxes = None
        if self.boxes:
            given = self.boxes.given
            sides = np.tile(pixels.shape[1::-1], 2) if given.pixels else 1
            boxes = corners(_rows(self.boxes, sample), given.order) / sides
        return thumbnail_of(pixels, [sample.get(mask.name) for mask in self.masks], boxes)


def _rows(reader: BoxReader, sample: Mapping[str, Any]) -> NDArray[Any]:
    """Return a sample's boxes as they are stored. Numbers that make no whole boxes give none."""
    lists = [np.ravel(sample.get(feature.name, ())) for feature in reader.features]
    is_whole = len(set(map(len, lists))) == 1 and sum(map(len, lists)) % 4 == 0
    return np.stack(lists, 1).reshape(-1, 4) if is_whole else np.empty((0, 4))


class Preview(NamedTuple):
    """What the report shows of a sample: a picture, waves or words, and its captions."""

    fold: int
    id: str = ""
    is_broken: bool = False
    image: Thumbnail | None = None
    #: The points of an SVG polyline for each channel.
    waves: Sequence[str] = ()
    words: str = ""
    captions: Sequence[str] = ()


def preview_feature(features: Mapping[str, Feature], roles: set[str | None]) -> Feature | None:
    """Choose what shows a sample best: a picture, else a sound or an array, else a text."""

    def rank(feature: Feature) -> int:
        if feature.content == "image":
            return 1 if feature.mask else 0
        count = feature.length[1] if feature.content == "number" else 1
        size = np.prod(feature.item_shape) * count
        if feature.content == "audio" or feature.formats == ("npy",):
            return 2
        if feature.content in ("number", "array") and size >= _SHORTEST_WAVE:
            return 2 if feature.content == "array" or feature.dtype != "int64" else 4
        if feature.content in ("text", "encoded") and feature.name not in roles:
            return 3 if feature.storage == "members" else 5
        return 6

    best = min((one for one in features.values() if one.present), key=rank, default=None)
    return best if best and rank(best) < 6 else None


def loaded(ds: Dataset, row: int) -> dict[str, Any] | None:
    """Load a sample, or return None if it cannot be decoded."""
    try:
        return ds[row]
    except (DecodeError, MissingExtraError):
        return None


def fold_of(ds: Dataset, row: int) -> int:
    """Return the fold of a whole dataset's row."""
    reader = selection_of(ds).reader.of_dataset
    shard = reader.shard_of(row)
    return int(reader.manifest.shards[shard].row_folds()[row - reader.edges[shard]])


def preview(ds: Dataset, feature: Feature | None, overlays: Overlays, row: int) -> Preview:
    """Load a sample of a whole dataset, and show this feature of it."""
    manifest, fold = selection_of(ds).manifest, fold_of(ds, row)
    if (sample := loaded(ds, row)) is None:
        return Preview(fold, is_broken=True)
    shown = Preview(fold, shorten(str(sample.get(manifest.id or "", "")), 30))
    if feature is None or (value := sample.get(feature.name)) is None:
        return shown
    while isinstance(value, list) and value and feature.content != "text":
        value = value[0]
    if not isinstance(value, np.ndarray) or not value.size or value.dtype.kind not in "biufc":
        return shown._replace(words=shorten(str(value), 120))
    roles = (manifest.label, manifest.id, manifest.group)
    others = {name: one for name, one in sample.items() if name not in roles}
    shown = shown._replace(captions=captions_of(others))
    if feature.content == "image":
        pixels = value.astype(np.float32) if feature.mask else value  # which is then stretched
        return shown._replace(image=overlays.drawn_on(pixels, sample))
    if _are_ids(value):
        first = " ".join(map(str, value[:_SHOWN_IDS])) + " ..." * (len(value) > _SHOWN_IDS)
        return shown._replace(words=f"{first} ({len(value):,} in all)")
    array = np.squeeze(np.abs(value) if value.dtype.kind == "c" else value)
    while array.ndim > 3 or (array.ndim == 3 and min(array.shape[::2]) > 4):
        array = array[0]
    if array.ndim == 3 and array.shape[2] > 4:
        array = np.moveaxis(array, 0, -1)
    if array.ndim == 3 or (array.ndim == 2 and min(array.shape) >= 16):
        return shown._replace(image=thumbnail_of(np.atleast_3d(array)))
    waves = np.atleast_2d(array)
    return shown._replace(waves=list(_lines(waves if len(waves) <= waves.shape[1] else waves.T)))


def _are_ids(values: NDArray[Any]) -> bool:
    """Tell token ids from a signal, which swings below zero. Labels that are ignored are -100."""
    return values.ndim == 1 and values.dtype.kind in "iu" and bool(values.min() >= -100)


def _lines(waves: NDArray[Any]) -> Iterator[str]:
    """Plot each channel's least and greatest value per column of pixels, so no spike is lost."""
    waves = waves[:_MOST_CHANNELS]
    for number, wave in enumerate(waves):
        ys = (number + 0.95 - 0.9 * stretched(wave)) * _WAVE_HEIGHT / len(waves)
        starts = np.unique(np.arange(_WAVE_WIDTH) * len(ys) // _WAVE_WIDTH)
        ends = np.minimum.reduceat(ys, starts), np.maximum.reduceat(ys, starts)
        columns = zip(starts * _WAVE_WIDTH / len(ys), *ends, strict=True)
        yield " ".join(f"{x:.0f},{low:.1f} {x:.0f},{high:.1f}" for x, low, high in columns)
