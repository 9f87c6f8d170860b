"""`Step`: what a recipe asks of each of its steps. And the steps that hold others."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np

from tarfold.loader.augment.plan import Chosen, Draft, Floats, Size
from tarfold.shards.errors import UsageError
from tarfold.shards.format.features import Feature

Range = tuple[float, float]
TRANSFORM = "move that step and all later ones, as steps of v2, to transform=v2.Compose([...])"
NO_SANITIZING = "leave it out: the key 'boxes.valid' says which boxes are still there"


@dataclass(frozen=True)
class Step(ABC):
    """One of torchvision's transforms, with its arguments."""

    #: Its class's name there.
    name: str = field(kw_only=True)

    #: Whether it moves pixels, so that masks and boxes must follow.
    moves: ClassVar[bool] = False

    @property
    @abstractmethod
    def draw_count(self) -> int:
        """How many random numbers it takes for an image, whether it then uses them or not."""

    @abstractmethod
    def add_to(self, draft: Draft, draws: Floats, chosen: Chosen) -> None:
        """Add its operations for the chosen images. `draws` is [draw, image], from 0 to 1."""

    def size_after(self, size: Size | None) -> Size | None:
        """Return the size of all results, from that of all inputs. None means that they differ."""
        return size

    def check(self, picture: Feature, has_boxes: bool) -> None:  # noqa: B027
        """Refuse a feature that it cannot work on."""

    def reductions(self, size: Size) -> Range | None:
        """Return the least and the most by which it first shrinks an image, if it always does."""
        return None

    @property
    def suits_floats(self) -> bool:
        """Whether it gives the same on floats as on the bytes that they were made from."""
        return False

    @property
    def counts_pixels(self) -> bool:
        """Whether it measures in pixels, and so shows another part of an image of another size."""
        return False

    def leaves(self) -> Iterator["Step"]:
        """Yield the steps in it that hold no others."""
        yield self

    def refusal(self, what: str, fix: str = TRANSFORM) -> UsageError:
        return UsageError(f"augment cannot run {self.name}: {what}", fix=fix)

    def by_band(self, what: str, values: Sequence[float], picture: Feature) -> None:
        """Refuse an argument that has neither one value, nor one for each band."""
        if len(values) not in (1, bands := picture.item_shape[2]):
            channels = "one channel" if bands == 1 else f"{bands} channels"
            fix = "one value" if bands == 1 else f"one value, or {bands}"
            if (bands, len(values)) == (1, 3):
                fix = f"v2.RGB() as the recipe's first step, or {fix}"
            raise self.refusal(
                f"its {what} has {len(values)} values, and {picture.key!r} has {channels}",
                f"{fix}; or leave {picture.key!r} out with features=[...]",
            )


@dataclass(frozen=True)
class Container(Step):
    """Holds other steps, each of which has draws of its own."""

    steps: tuple[Step, ...]

    #: How many draws it takes for itself, before those of its steps.
    own_draws: ClassVar[int] = 1

    @cached_property
    def draw_count(self) -> int:
        return self.own_draws + sum(step.draw_count for step in self.steps)

    def leaves(self) -> Iterator[Step]:
        return (leaf for step in self.steps for leaf in step.leaves())

    @property
    def suits_floats(self) -> bool:
        return all(step.suits_floats for step in self.steps)

    def _with_draws(self, draws: Floats) -> Iterator[tuple[Step, Floats]]:
        start = self.own_draws
        for step in self.steps:
            yield step, draws[start : start + step.draw_count]
            start += step.draw_count


@dataclass(frozen=True)
class InTurn(Container):
    """Runs all of its steps, as `Compose` does."""

    own_draws = 0

    def add_to(self, draft: Draft, draws: Floats, chosen: Chosen) -> None:
        for step, own in self._with_draws(draws):
            step.add_to(draft, own, chosen)

    def size_after(self, size: Size | None) -> Size | None:
        for step in self.steps:
            size = step.size_after(size)
        return size

    def reductions(self, size: Size) -> Range | None:
        return self.steps[0].reductions(size) if self.steps else None


@dataclass(frozen=True)
class OneOf(Container):
    """Runs one of its steps. With shares that add up to less than 1, it may run none."""

    shares: tuple[float, ...]

    def add_to(self, draft: Draft, draws: Floats, chosen: Chosen) -> None:
        picks = self._edges.searchsorted(draws[0], "right")
        for number, (step, own) in enumerate(self._with_draws(draws)):
            step.add_to(draft, own, chosen & (picks == number))

    def size_after(self, size: Size | None) -> Size | None:
        possible = (step for step, share in zip(self.steps, self.shares, strict=True) if share)
        sizes = {step.size_after(size) for step in possible}
        sizes |= {size} if self._edges[-1] < 1 else set()
        return sizes.pop() if len(sizes) == 1 else None

    @cached_property
    def _edges(self) -> Floats:
        return np.cumsum(self.shares, dtype=float).round(12)


def between(span: Range, draws: Floats) -> Floats:
    """Spread draws evenly over a range."""
    return span[0] + (span[1] - span[0]) * draws
