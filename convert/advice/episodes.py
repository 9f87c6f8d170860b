"""Recognising episodes, and choosing the `windows` call for them.

An episode's features have a value for each step, so they share a length, or are flat lists of whole
multiples of it. So do an image's boxes, a text's tokens and a query's documents. It therefore takes
one more sign: names below `steps/`, a long list of frames, or actions beside what they act on.

A finished dataset is judged here too, so this module needs nothing of the extra `convert`.
"""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tarfold.convert.schema.names import name_words
from tarfold.shards.errors import feature_flag, some
from tarfold.shards.format.features import Feature, Span, span_text, varies
from tarfold.shards.records.columns import Columns
from tarfold.shards.records.record import FeatureId
from tarfold.shards.records.specs import Spec
from tarfold.shards.records.strings import Strings

#: Fingerprints of the features' lengths, by (feature, "steps" or "bytes"). See `length_sums`.
LengthSums = Mapping[tuple[FeatureId, str], int]

_RLDS_NAME = re.compile(r"steps[/.]")
_ACTIONS = {"action", "actions"}
_STATES = {"state", "states", "proprio", "qpos", "observation", "observations", "obs"}
#: Such a feature has one number at each step.
_SCALARS = {
    *("reward", "rewards", "discount", "discounts", "done", "dones", "terminal", "terminals"),
    *("timestamp", "timestamps"),
}
_INSTRUCTIONS = ("instruction", "instructions", "prompt", "task", "language")
#: Lists of these are not in the order of time.
_PIECES = re.compile(r"(object|box|bbox|crop|tile|patch|page|doc|candidate|slice|view)(e?s)?")
_PLACES = {"path", "filepath", "file", "filename", "url", "uri", "dir", "id", "index", "idx"}
#: Fewer images in a record are more likely views of one thing.
_LEAST_FRAMES = 8
_MOST_TRIED, _CALLED_CAMERAS, _CALLED_ACTIONS, _ACTION_STEPS = 64, 2, 4, 8


@dataclass(frozen=True)
class Episodes:
    """The features that have a value for each step of their record."""

    steps: Span
    #: Those whose first axis is the steps.
    features: tuple[Feature, ...]
    #: Flat lists with several numbers for each step, with the spec that gives them that axis.
    flat: Mapping[Feature, Spec]
    #: The same, where the multiple may be chance.
    doubtful: Mapping[Feature, Spec]

    @property
    def cameras(self) -> list[Feature]:
        """The lists of frames. Those in colour come first, and those of depth last."""
        images = (one for one in self.features if one.content == "image" and not one.mask)
        found = (one for one in images if len(one.list_axes) == 1)
        return sorted(found, key=lambda one: (_is_depth(one), one.item_shape[2] != 3))

    @property
    def instruction(self) -> Feature | None:
        """The text at each step that says what to do."""
        return instruction_among([one for one in self.features if len(one.list_axes) == 1])

    def has_steps(self, name: str) -> bool:
        """Say whether the feature of this name belongs to the steps."""
        own = (one.name for one in (*self.features, *self.flat))
        return bool(_RLDS_NAME.match(name)) or name in own

    def can_be_label(self, name: str, values: Collection[Any]) -> bool:
        """Say whether a feature with these values tells an episode's kind, and not its place."""
        are_paths = all(isinstance(one, bytes) and one.count(b"/") > 1 for one in values)
        is_place = _PLACES.intersection(name_words(name)[-1:]) and not _is_about_a_class(name)
        return not (self.has_steps(name) or is_place or (values and are_paths))

    def describe(self) -> str:
        """Say in a sentence what was recognised."""
        count = len(self.cameras)
        cameras = f", with {count} camera{'s' * (count > 1)}" if count else ""
        return f"Each record is an episode of {span_text(self.steps)} steps{cameras}."

    def offsets(self, is_shaped: bool) -> dict[str, int | list[int] | range]:
        """Choose the argument of `windows`. If `is_shaped`, the flat lists have their specs."""
        features = [*self.features, *(self.flat if is_shaped else ())]
        numbers = [one for one in features if one.content in ("number", "array")]
        numbers = [one for one in numbers if not varies(one.step_shape)]
        numbers.sort(key=lambda one: len(name_words(one.name)))
        actions = [one for one in numbers if _has_word(one, _ACTIONS)]
        actions = [one for one in actions if _ends_in(one, _ACTIONS)][:1] or actions
        states = [one for one in numbers if _ends_in(one, _STATES)]
        cameras = self.cameras[:_CALLED_CAMERAS]
        chosen: dict[str, int | list[int] | range] = {one.name: [-1, 0] for one in cameras}
        chosen |= {one.name: 0 for one in states[:1]}
        ahead = range(min(_ACTION_STEPS, self.steps[1]))
        chosen |= {one.name: ahead for one in actions[:_CALLED_ACTIONS]}
        if not (states or actions):
            chosen |= {one.name: 0 for one in numbers[:1]}
        if self.instruction:
            chosen[self.instruction.name] = 0
        return chosen or {self.features[0].name: 0}

    def remarks(self, is_shaped: bool) -> Iterator[str]:
        """Describe the episodes, and say what their flat lists need."""
        yield self.describe()
        names = some([repr(one.name) for one in self.flat], 3)
        if self.flat and is_shaped:
            yield f"--feature gives these flat lists a row for each step: {names}."
        elif self.flat:
            yield f"To take steps of {names}, make the dataset again with {_flags(self.flat)}"
        if self.doubtful:
            then = "add" if is_shaped else "make the dataset again with"
            yield f"If these flat lists have a row for each step, {then} {_flags(self.doubtful)}"


def find_episodes(features: Sequence[Feature], sums: LengthSums | None = None) -> Episodes | None:
    """Find the features that make the records episodes, if they are.

    With `sums`, lengths must agree in every record. Without, only the least and the most can.
    """
    lists = [one for one in features if _span(one) and not one.optional]
    clocks = [one for one in lists if _rank_as_clock(one) is not None and _most(one) > 1]
    clocks.sort(key=lambda one: (not _RLDS_NAME.match(one.name), _rank_as_clock(one), _most(one)))
    found = (_episodes_by(clock, lists, sums or {}) for clock in clocks[:_MOST_TRIED])
    return next(filter(None, found), None)


def length_sums(columns: Columns, count: int, seed: Sequence[int]) -> LengthSums:
    """Sum up each feature's lengths in `count` records, with a random weight for each record.

    These add up over runs and files. One feature's sum is K times another's only if its length is
    so in every record, but for a chance of one in a million. So no record's length need be kept.
    """
    weights, sums = np.random.default_rng(seed).integers(2**20, size=count), Counter[Any]()
    for key, parts in columns.items():
        for column in parts:
            steps, items = column.counts if column.steps is None else column.steps, column.items
            sums[key, "steps"] += int(weights[column.records] @ steps)
            if column.type == "array" or isinstance(items, Strings):
                sizes = [one.nbytes for one in items] if column.type == "array" else items.sizes
                sums[key, "bytes"] += int(weights[column.owners] @ sizes)
    return sums


def instruction_among(features: Sequence[Feature]) -> Feature | None:
    """Choose the text that is best named like an instruction."""
    texts = sorted((one for one in features if one.content == "text"), key=lambda one: one.name)
    return next((one for word in _INSTRUCTIONS for one in texts if _has_word(one, {word})), None)


def _episodes_by(clock: Feature, lists: Sequence[Feature], sums: LengthSums) -> Episodes | None:
    """Gather the features that keep step with `clock`, and judge whether they make episodes."""
    steps, is_rlds = _span(clock), bool(_RLDS_NAME.match(clock.name))
    assert steps is not None
    features, flat, doubtful = [], {}, {}
    for one in lists:
        if (is_rlds and not _RLDS_NAME.match(one.name)) or not (times := _times(one, clock, sums)):
            continue
        # If all records have one length, any other list may have that too, as a one-hot label does.
        is_sure = is_rlds or varies([steps])
        if times == 1 and (is_sure or one is clock or not _is_flat(one) or _is_about_steps(one)):
            features.append(one)
        elif times > 1 and _is_flat(one):
            spec = Spec("array", one.dtype or "", (-1, times))
            # A name with control characters cannot be pasted.
            if is_sure and one.name.isprintable():
                flat[one] = spec
            elif is_sure or _is_about_steps(one):
                doubtful[one] = spec
    found, group = Episodes(steps, tuple(features), flat, doubtful), [*features, *flat, *doubtful]
    are_pieces = any(_PIECES.fullmatch(word) for one in group for word in name_words(one.name))
    is_film = bool(found.cameras) and steps[1] >= _LEAST_FRAMES and not are_pieces
    actions = [one for one in group if _has_word(one, _ACTIONS) and one.dtype]
    seen = [one for one in group if _has_word(one, {*_STATES, "reward", "rewards"})]
    is_control = bool(actions) and any(one not in actions for one in (*seen, *found.cameras))
    return found if len(group) > 1 and (is_rlds or is_film or is_control) else None


def _rank_as_clock(feature: Feature) -> int | None:
    """Rank a feature by how surely its length is that of the steps. A flat list's is in doubt."""
    if feature.content == "image":
        return 0
    if _ends_in(feature, _SCALARS) or feature.name.endswith(("is_first", "is_last")):
        return 1
    is_named = _RLDS_NAME.match(feature.name) or _is_about_steps(feature)
    return 2 if is_named and not feature.sequence_span else None


def _times(feature: Feature, clock: Feature, sums: LengthSums) -> int:
    """Return how many times as long as `clock` a feature is in every record, or else 0."""
    times, steps = _most(feature) // _most(clock), _span(clock) or (0, 0)
    if _span(feature) != (times * steps[0], times * steps[1]):
        return 0
    own, other = _sum(feature, sums), _sum(clock, sums)
    return times if own is None or other is None or own == times * other else 0


def _sum(feature: Feature, sums: LengthSums) -> int | None:
    """Return the fingerprint of a feature's lengths, if the scan has one."""
    if feature.list_axes:
        return sums.get((feature.source, "steps"))
    size = sums.get((feature.source, "bytes"))
    if size is None or "tensor" in feature.formats or varies(feature.shape[1:]):
        return None
    return size // max(np.dtype(feature.dtype).itemsize * math.prod(feature.item_shape[1:]), 1)


def _span(feature: Feature) -> Span | None:
    """Return the lengths of a list's or an array's first axis."""
    axes = feature.list_axes or (feature.shape if feature.content == "array" else ())
    return axes[0] if axes and feature.content != "nothing" else None


def _most(feature: Feature) -> int:
    return (_span(feature) or (0, 0))[1]


def _is_depth(feature: Feature) -> bool:
    return feature.dtype != "uint8" or "depth" in feature.name.lower()


def _is_flat(feature: Feature) -> bool:
    return feature.content == "number" and feature.steps is None


def _is_about_steps(feature: Feature) -> bool:
    return _has_word(feature, _ACTIONS | _STATES | _SCALARS)


def _is_about_a_class(name: str) -> bool:
    return bool({"task", "class", "label", "category", "skill"}.intersection(name_words(name)))


def _has_word(feature: Feature, words: Collection[str]) -> bool:
    return any(word in words for word in name_words(feature.name))


def _ends_in(feature: Feature, words: Collection[str]) -> bool:
    return any(word in words for word in name_words(feature.name)[-1:])


def _flags(specs: Mapping[Feature, Spec]) -> str:
    return " ".join(feature_flag(one.source_name, spec) for one, spec in specs.items())
