"""Choosing the box of an image that a batch gets, and the scale at which to decode it.

That needs only its size, so it comes before decoding. A JPEG is decoded at a half, a quarter or an
eighth where its box is then still as large as the result. `core/src/regions.c` has the same
arithmetic.
"""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np

from tarfold import core
from tarfold.loader.augment.plan import Size
from tarfold.shards.arguments import switch, whole_number, wrong
from tarfold.shards.arrays import Ints, ceil_div
from tarfold.shards.errors import UsageError
from tarfold.shards.format.media import MAX_PIXELS
from tarfold.shards.hashing import derive

_TRIES = 10
SCALES = (1, 2, 4, 8)
#: Columns of an array of `DecodeRegion`: the image's sides, the scale, the box's sides, the flip.
_SIDES, SCALE, BOX_SIDES, FLIP = slice(0, 2), 2, slice(5, 7), 7


class Box(NamedTuple):
    """A part of an image, which may be mirrored."""

    top: int
    left: int
    height: int
    width: int
    flip: bool = False

    def shrunk(self, by: int) -> "Box":
        """Return the box in an image decoded at 1 / `by` of its size, to the nearest pixel."""
        edges = self.top, self.left, self.top + self.height, self.left + self.width
        top, left, bottom, right = ((edge + by // 2) // by for edge in edges)
        return Box(top, left, bottom - top, right - left, self.flip)


@dataclass(frozen=True)
class RandomCrop:
    """A random part of each image, resized to `image_size` and mirrored half of the time.

    >>> Loader(train, 64, shuffle=True, image_size=(224, 224), crop=RandomCrop())

    Args:
        scale: The least and the most of the image's area.
        ratio: The least and the most width over height.
    """

    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    flip: bool = True

    def __post_init__(self) -> None:
        switch("flip", self.flip)
        for name, most in (("scale", 1), ("ratio", 1000)):
            pair = getattr(self, name)
            is_pair = isinstance(pair, tuple | list) and len(pair) == 2
            if not (is_pair and _rise(pair[0], pair[1], most)):
                raise UsageError(
                    f"{name} must be (least, most), above 0 and up to {most}, not {pair!r}"
                )

    def _box(self, seed: int, target: Size, height: int, width: int) -> Box:
        draw = random.Random(seed).random  # the one stream that Python promises to keep
        flip = draw() < 0.5 and self.flip
        (small, large), (narrow, wide) = self.scale, self.ratio
        for _ in range(_TRIES):
            area = height * width * (small + (large - small) * draw())
            ratio = narrow * (wide / narrow) ** draw()
            rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < rows <= height and 0 < columns <= width:
                top, left = int(draw() * (height - rows + 1)), int(draw() * (width - columns + 1))
                return Box(top, left, rows, columns, flip)
        return self._last_resort(height, width)._replace(flip=flip)

    def _last_resort(self, height: int, width: int) -> Box:
        narrow, wide = self.ratio
        return _middle(height, width, min(max(width / height, narrow), wide), 1)

    def _least_sides(self, height: int, width: int) -> Size:
        """Return a height and a width that no seed's box falls below."""
        area, (narrow, wide) = height * width * self.scale[0], self.ratio
        box = self._last_resort(height, width)
        rows, columns = int(math.sqrt(area / wide)), int(math.sqrt(area * narrow))
        return min(rows, box.height), min(columns, box.width)

    @property
    def _numbers(self) -> tuple[float, ...]:
        """The crop as the core takes it."""
        return (*self.scale, *self.ratio, bool(self.flip))


@dataclass(frozen=True)
class CenterCrop:
    """The middle of each image, in the proportions of `image_size`, and resized to that.

    Args:
        fraction: Of the sides of the largest such part. The default is 224 out of 256.
    """

    fraction: float = 0.875

    def __post_init__(self) -> None:
        if not _rise(self.fraction, 1):
            raise UsageError(f"fraction must be above 0 and up to 1, not {self.fraction!r}")

    def _box(self, seed: int, target: Size, height: int, width: int) -> Box:
        return _middle(height, width, target[1] / target[0], self.fraction)

    @property
    def _numbers(self) -> tuple[float, ...]:
        """The crop as the core takes it."""
        return (self.fraction,)


@dataclass(frozen=True)
class Letterbox:
    """The whole image in its own proportions, in the middle of `image_size`, with zeros around.

    Args:
        mask_fill: What masks have around them, such as the class that a loss ignores.
    """

    mask_fill: float = 0

    def __post_init__(self) -> None:
        if not isinstance(self.mask_fill, Real) or isinstance(self.mask_fill, bool):
            raise wrong("mask_fill", "a number", self.mask_fill)


Crop = RandomCrop | CenterCrop | Letterbox


def _rise(*numbers: float) -> bool:
    are_numbers = all(isinstance(number, Real) and number > 0 for number in numbers)
    return are_numbers and sorted(numbers) == list(numbers)


def _middle(height: int, width: int, ratio: float, fraction: float) -> Box:
    rows = max(round(min(height, width / ratio) * fraction), 1)
    columns = max(round(min(width, height * ratio) * fraction), 1)
    return Box((height - rows) // 2, (width - columns) // 2, rows, columns)


class Extent(NamedTuple):
    """An image's size, and the largest of SCALES at which its decoder can shrink it."""

    height: int
    width: int
    most_scale: int = 1


class DecodeRegion(NamedTuple):
    """The part of an image that is kept, and the scale at which the image is decoded.

    The image has `height` by `width` pixels. The box lies in what decoding at 1 / `scale` gives.
    """

    height: int
    width: int
    scale: int
    top: int
    left: int
    rows: int
    columns: int
    flip: bool = False

    @classmethod
    def whole(cls, extent: Extent, scale: int) -> "DecodeRegion":
        height, width, _ = extent
        return cls(height, width, scale, 0, 0, ceil_div(height, scale), ceil_div(width, scale))


class Seeds(NamedTuple):
    """Seeds a crop for each image, by its sample's place in the epoch's global order."""

    #: What tells this epoch's crops from all other random numbers, before the place is added.
    context: tuple[int, ...]
    places: Ints

    @classmethod
    def unused(cls, count: int) -> "Seeds":
        return cls((), np.zeros(count, np.int64))

    def at(self, number: int) -> int:
        return derive(*self.context, self.places[number])

    def only(self, chosen: Ints | list[int] | slice) -> "Seeds":
        return Seeds(self.context, self.places[chosen])


@dataclass(frozen=True)
class CropSpec:
    """A loader's `image_size` and `crop`. Without a size, images stay as they are."""

    size: Size | None = None
    crop: Crop | None = None

    @classmethod
    def checked(cls, size: Sequence[int] | None, crop: Crop | None) -> "CropSpec":
        """Check a loader's `image_size` and `crop`."""
        if crop is not None and not (isinstance(crop, Crop) and size is not None):
            raise UsageError(
                "crop takes RandomCrop(), CenterCrop() or Letterbox(), and needs image_size"
            )
        if size is None:
            return cls()
        if not isinstance(size, Sequence) or isinstance(size, bytes) or len(size) != 2:
            raise UsageError(f"image_size must be (height, width), not {size!r}")
        height, width = (whole_number("image_size", side, 1) for side in size)
        if height * width > MAX_PIXELS:
            what = f"image_size {height} x {width} is past the limit of {MAX_PIXELS:,} pixels"
            raise UsageError(what)
        return cls((height, width), crop)

    @property
    def is_random(self) -> bool:
        return isinstance(self.crop, RandomCrop)

    def region(self, extent: Extent, seed: int) -> DecodeRegion:
        """Choose the region of one image."""
        height, width, _ = extent
        if self.size is None or self.crop is None or not height:
            return DecodeRegion.whole(extent, self._scale(extent, height, width))
        if isinstance(self.crop, Letterbox):
            return DecodeRegion(*self.regions(np.array([extent]), Seeds.unused(1))[0].tolist())
        box = self.crop._box(seed, self.size, height, width)
        scale = self._scale(extent, box.height, box.width)
        return DecodeRegion(height, width, scale, *box.shrunk(scale))

    def regions(self, extents: Ints, seeds: Seeds) -> Ints:
        """Choose a row of `DecodeRegion` for each row of `Extent`."""
        out = np.zeros((len(extents), len(DecodeRegion._fields)), np.int64)
        if isinstance(self.crop, Letterbox):
            out[:, _SIDES] = sides = extents[:, _SIDES]
            room = (sides // self.placements(out)[:, 2:]).min(axis=1).clip(1, extents[:, 2].clip(1))
            out[:, SCALE] = scales = np.take(SCALES, np.searchsorted(SCALES, room, "right") - 1)
            out[:, BOX_SIDES] = -(-sides // scales[:, None])
        elif core.is_native:
            size, crop = self.size or (0, 0), self.crop._numbers if self.crop else ()
            key = derive(*seeds.context)
            core.native.choose_regions(size, crop, key, seeds.places, extents, out)
        else:
            for at, extent in enumerate(extents.tolist()):
                out[at] = self.region(Extent(*extent), seeds.at(at))
        return out

    def placements(self, regions: Ints) -> Ints:
        """Return the top, left, height and width that each region fills in `image_size`."""
        assert self.size is not None
        placements = np.zeros((len(regions), 4), np.int64)
        placements[:, 2:] = self.size
        if isinstance(self.crop, Letterbox):
            sides = regions[:, _SIDES].clip(1)
            fitted = np.rint(sides * (self.size / sides).min(axis=1, keepdims=True))
            placements[:, 2:] = fitted.clip(1)
            placements[:, :2] = (self.size - placements[:, 2:]) // 2
        return placements

    def scales(self, extent: Extent) -> list[int]:
        """List the scales that any seed's region of this image may have."""
        if not isinstance(self.crop, RandomCrop):
            return [self.region(extent, 0).scale]
        least = self._scale(extent, *self.crop._least_sides(extent.height, extent.width))
        most = self._scale(extent, extent.height, extent.width)
        return [scale for scale in SCALES if least <= scale <= most]

    def _scale(self, extent: Extent, rows: int, columns: int) -> int:
        room = min(rows // self.size[0], columns // self.size[1]) if self.size else 1
        return max(scale for scale in SCALES if scale <= max(min(room, extent.most_scale), 1))
