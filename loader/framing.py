"""How an image gets into a batch: which box of it, decoded at which scale, and resized to what.

A JPEG is decoded at a half, a quarter or an eighth where its box is then still as large as the
result, since that skips much of the work. `core/src/cuts.c` has the same arithmetic.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tarfold import core
from tarfold.loader.crops import Crop, RandomCrop, Size
from tarfold.shards.hashing import Ints, derive

SCALES = (1, 2, 4, 8)


class Extent(NamedTuple):
    """An image's size, and the largest of SCALES at which its decoder can shrink it."""

    height: int
    width: int
    most_scale: int = 1


class Cut(NamedTuple):
    """An image of `height` by `width` is decoded at 1 / `scale`. The box lies in the result."""

    height: int
    width: int
    scale: int
    top: int
    left: int
    rows: int
    columns: int
    flip: bool = False

    @classmethod
    def whole(cls, extent: Extent, scale: int) -> "Cut":
        height, width, _ = extent
        return cls(height, width, scale, 0, 0, -(-height // scale), -(-width // scale))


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
class Framing:
    """A loader's `image_size` and `crop`. Without a size, images stay as they are."""

    size: Size | None = None
    crop: Crop | None = None

    @property
    def is_random(self) -> bool:
        return isinstance(self.crop, RandomCrop)

    def cut(self, extent: Extent, seed: int) -> Cut:
        """Choose the cut of one image."""
        height, width, _ = extent
        if self.size is None or self.crop is None:
            return Cut.whole(extent, self._scale(extent, height, width))
        box = self.crop._box(seed, self.size, height, width)
        scale = self._scale(extent, box.height, box.width)
        return Cut(height, width, scale, *box.shrunk(scale))

    def cuts(self, extents: Ints, seeds: Seeds) -> Ints:
        """Choose a row of `Cut` for each row of `Extent`."""
        if not core.is_native:
            cuts = [self.cut(Extent(*one), seeds.at(n)) for n, one in enumerate(extents.tolist())]
            return np.array(cuts, np.int64).reshape(len(extents), len(Cut._fields))
        out = np.empty((len(extents), len(Cut._fields)), np.int64)
        size, crop = self.size or (0, 0), self.crop._numbers if self.crop else ()
        core.native.choose_cuts(size, crop, derive(*seeds.context), seeds.places, extents, out)
        return out

    def scales(self, extent: Extent) -> list[int]:
        """List the scales that any seed's cut of this image may have."""
        if not isinstance(self.crop, RandomCrop):
            return [self.cut(extent, 0).scale]
        least = self._scale(extent, *self.crop._least_sides(extent.height, extent.width))
        most = self._scale(extent, extent.height, extent.width)
        return [scale for scale in SCALES if least <= scale <= most]

    def _scale(self, extent: Extent, rows: int, columns: int) -> int:
        room = min(rows // self.size[0], columns // self.size[1]) if self.size else 1
        return max(scale for scale in SCALES if scale <= max(min(room, extent.most_scale), 1))
