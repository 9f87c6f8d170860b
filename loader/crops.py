"""Which part of an image is kept. The choice needs only its size, so it comes before decoding."""

import math
import random
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

from tarfold.shards.errors import UsageError

Size = tuple[int, int]

_TRIES = 10


class Box(NamedTuple):
    top: int
    left: int
    height: int
    width: int
    flip: bool = False

    def shrunk(self, by: int) -> "Box":
        """In an image decoded at 1 / `by` of its size, to the nearest pixel."""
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


Crop = RandomCrop | CenterCrop


def _rise(*numbers: float) -> bool:
    are_numbers = all(isinstance(number, Real) and number > 0 for number in numbers)
    return are_numbers and sorted(numbers) == list(numbers)


def _middle(height: int, width: int, ratio: float, fraction: float) -> Box:
    rows = max(round(min(height, width / ratio) * fraction), 1)
    columns = max(round(min(width, height * ratio) * fraction), 1)
    return Box((height - rows) // 2, (width - columns) // 2, rows, columns)
