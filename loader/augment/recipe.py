"""A `Recipe`: the steps of `Loader(augment=)`, and the random numbers that they take."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile

import numpy as np

from tarfold.loader.augment.colours import Channels, RandomErasing
from tarfold.loader.augment.ending import FLOAT_TYPES, Cast, Ending, EndingStep, Normalize
from tarfold.loader.augment.geometry import Flip, Resizing
from tarfold.loader.augment.plan import Floats
from tarfold.loader.augment.step import InTurn, Step
from tarfold.shards.arrays import Ints
from tarfold.shards.format.features import Feature
from tarfold.shards.hashing import uniform

#: A sample's draws are numbered from its place times this. No recipe takes as many.
_DRAWS_APART = 2**20


@dataclass(frozen=True)
class Recipe:
    """The steps that work on a picture's own numbers, and those from its first floats on."""

    body: InTurn = field(default_factory=lambda: InTurn((), name="Compose"))
    end: tuple[Step, ...] = ()

    @classmethod
    def of(cls, whole: Step) -> "Recipe":
        """Part a recipe's steps. One that gives the same before the floats is moved there."""
        body, end = list[Step](), list[Step]()
        floats: Step | None = None
        for step in _flattened(whole):
            if isinstance(step, EndingStep) or (floats and isinstance(step, RandomErasing)):
                is_float = not isinstance(step, Cast) or step.image_type in FLOAT_TYPES
                floats = floats or (step if is_float else None)
                end.append(step)
                continue
            if inner := next((one for one in step.leaves() if isinstance(one, EndingStep)), None):
                raise inner.refusal(f"it lies in {step.name}", "put it at the recipe's end")
            if floats and not _may_move_up(step, end):
                raise step.refusal(f"it comes after {floats.name}", "put it before that step")
            body.append(step)
        body.sort(key=lambda step: isinstance(step, Channels))  # so that a resize may come first
        return cls(InTurn(tuple(body), name="Compose"), tuple(end))

    def __bool__(self) -> bool:
        return bool(self.body.steps or self.end)

    @cached_property
    def moves(self) -> bool:
        return any(step.moves for step in self.body.leaves())

    @cached_property
    def begins_with_resize(self) -> bool:
        return self.body.reductions((1, 1)) is not None

    @property
    def in_stored_pixels(self) -> Step | None:
        """The first step that measures in pixels before any resize, if there is one."""
        early = takewhile(lambda step: not isinstance(step, Resizing), self.body.steps)
        return next((one for step in early for one in step.leaves() if one.counts_pixels), None)

    @cached_property
    def draw_count(self) -> int:
        return self.body.draw_count + sum(step.draw_count for step in self.end)

    def as_decoded(self, feature: Feature) -> Feature:
        """Describe a feature as it is decoded: a grey image as RGB, if a step asks for that."""
        is_grey = feature.content == "image" and not feature.mask and feature.item_shape[2] == 1
        counts = (step.count for step in self.body.leaves() if isinstance(step, Channels))
        if is_grey and 3 in counts:
            return replace(feature, shape=(*feature.shape[:2], (3, 3)))
        return feature

    def ending(self, picture: Feature) -> Ending:
        return Ending.of(self.end, picture)

    def draws(self, key: int, places: Ints) -> tuple[Floats, Floats]:
        """Return the body's and the end's numbers from 0 to 1, as [draw, sample].

        Each is a hash of its sample's place in the epoch, so no rank or thread matters.
        """
        numbers = np.arange(self.draw_count)[:, None] + places * _DRAWS_APART
        draws = uniform(key, numbers)
        return draws[: self.body.draw_count], draws[self.body.draw_count :]


def _flattened(step: Step) -> Iterator[Step]:
    if isinstance(step, InTurn):
        for inner in step.steps:
            yield from _flattened(inner)
    else:
        yield step


def _may_move_up(step: Step, end: Sequence[Step]) -> bool:
    """Say whether a step gives the same before the steps of `end` as after them."""
    if any(isinstance(one, RandomErasing) for one in end):
        return False
    if any(isinstance(one, Normalize) for one in end):
        return all(isinstance(one, Flip) for one in step.leaves())
    return step.suits_floats
