"""Noticing when batches are mostly padding, and saying what would help."""

import math
import warnings
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tarfold.loader.batch.specs import shape_of

#: The samples that are looked at, and the least length whose padding is worth a word.
_WATCHED, _LEAST_ROOM = 256, 64

Shapes = dict[str, list[tuple[int, ...]]]


@dataclass
class PaddingWatch:
    """Adds up the padding in a loader's first batches, and warns once if it is most of them."""

    #: By the key of a padded feature: the key of its lengths, and the options that would help.
    advice: dict[str, tuple[str, str]]
    #: The keys that are padded to the dataset's longest, whatever a transform makes of them.
    padded_back: Collection[str]
    #: How many samples the view has.
    most: int
    _seen: int = 0
    _bytes: int = 0
    _padding: Counter[str] = field(default_factory=Counter)
    _room: Counter[str] = field(default_factory=Counter)
    #: By key: the shapes that the transform has returned, and how many values it has cut off.
    _returned: Shapes = field(default_factory=dict)
    _cut: Counter[str] = field(default_factory=Counter)
    #: By key, the shape of a sample in a batch.
    _shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)

    def shapes(self, samples: Sequence[dict[str, Any]]) -> Shapes:
        """Return the shapes of the keys that are padded back, as long as they are watched."""
        keys = self.padded_back if self._seen < _WATCHED else ()
        return {key: [shape_of(one.get(key)) or (0,) for one in samples] for key in keys}

    def compare(self, before: Shapes, results: Sequence[dict[str, Any]]) -> None:
        """Take in what a transform has made of samples that had these `shapes`, in any thread."""
        for key, after in self.shapes(results).items() if before else ():
            self._returned.setdefault(key, []).extend(after)
            self._cut[key] += sum(map(math.prod, before[key])) - sum(map(math.prod, after))

    def count(self, entries: dict[str, Any], samples: int) -> None:
        """Take in some stacked samples, in any thread."""
        if not (self.advice or self.padded_back) or self._seen >= _WATCHED:
            return
        arrays = {key: one for key, one in entries.items() if isinstance(one, np.ndarray)}
        for key, (length_key, _) in self.advice.items():
            if {key, length_key} <= arrays.keys() and (room := arrays[key].shape[1]) >= _LEAST_ROOM:
                share = 1 - arrays[length_key].mean() / room
                self._padding[key] += int(arrays[key].nbytes * share)
        for key in arrays.keys() & {*self.advice, *self.padded_back}:
            self._room[key] += arrays[key].nbytes
            self._shapes[key] = arrays[key].shape[1:]
        self._bytes += sum(one.nbytes for one in arrays.values())
        self._seen += samples

    def warn(self) -> None:
        """Warn of batches that are mostly padding, in the caller's thread, once enough is seen."""
        if not (self.advice or self.padded_back) or self._seen < min(_WATCHED, self.most // 2):
            return
        cures = {key: f"; try {options}" for key, (_, options) in self.advice.items()}
        padding = self._padding.copy()
        for key in self.padded_back:
            if found := self._after_cutting(key):
                padding[key], cures[key] = found
        self.advice, self.padded_back = {}, ()
        if 2 * padding.total() > self._bytes:
            key = padding.most_common()[0][0]
            share = min(padding[key] / self._room[key], 0.99)
            what = f"{share:.0%} of {key!r} in these batches is padding"
            warnings.warn(what + cures[key], stacklevel=4)

    def _after_cutting(self, key: str) -> tuple[int, str] | None:
        """Return the bytes of a key's padding and their cure, if the transform is their cause."""
        shapes, room = list(self._returned.get(key, ())), self._shapes.get(key, ())
        sizes, size = list(map(math.prod, shapes)), math.prod(room)
        if self._cut[key] <= 0 or size < _LEAST_ROOM or 2 * max(sizes) > size:
            return None
        cure = "return it under another key"
        if math.prod(max(shapes)[1:]) == math.prod(room[1:]):  # `pad` is for the first axis
            cure += f", or give pad={{{key!r}: {max(shapes)[0]}}} or more"
        padding = int(self._room[key] * (1 - np.mean(sizes) / size))
        return padding, f": what the transform has cut is padded back to {room}; {cure}"
