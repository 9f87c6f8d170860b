"""What a reader sees in a feature's values, and their records do not keep.

A record is flat, so it cannot tell [7] from 7. Its bytes must never change, so a reader notes
such things apart, once for each feature.
"""

from collections.abc import Mapping
from enum import IntFlag, auto

from tarfold.shards.records.record import FeatureId

#: A change that shows in a time, a price or a place. Numbers below 262,144 never change so much.
ROUNDING = 0.01


class Mark(IntFlag):
    """What was seen in at least one value."""

    NONE = 0
    #: It is a list, or its steps are, even where it has one item.
    LIST = auto()
    #: It is a list with nulls. Each place in the list is then a step of one item or none.
    GAPS = auto()
    #: It is None or an empty list, which may stand in for dicts or for lists.
    BLANK = auto()
    #: float32 has changed it by `ROUNDING` or more, or to 0.
    ROUNDED = auto()
    #: It is an image that `--resize` shrank, and whose note of that a `map` has dropped.
    SIZE_LOST = auto()


Marks = dict[FeatureId, Mark]


def add_marks(marks: Marks, more: Mapping[FeatureId, Mark]) -> None:
    """Add to `marks`, in place."""
    for key, mark in more.items():
        marks[key] = marks.get(key, Mark.NONE) | mark
