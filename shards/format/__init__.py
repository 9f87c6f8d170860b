"""The dataset format, which docs/format.md describes: a manifest, tar shards and their indexes."""

from typing import Literal

MANIFEST = "manifest.json"
FORMAT = "tarfold"
VERSION = 2
MAX_FOLDS = 1000
MAX_FEATURES = 20_000
#: The fold of shards, and the label of samples, that have no label.
UNLABELLED = -1
#: The fold of outside data, which is trained on and never validated on.
TRAIN_ONLY = -2
#: The fold of the first given split, such as a test set. The others count down from here.
FIRST_HOLDOUT = -3
MAX_HOLDOUTS = 1000
LabelKind = Literal["class", "multi", "continuous"]
#: With at most this many axes, and at most MAX_VALUES values, any shape fits a .npy header.
MAX_AXES = 8
MAX_VALUES = 2**31


def holdout_fold(number: int) -> int:
    """Return the fold of the holdout that has this position in a manifest's list."""
    return FIRST_HOLDOUT - number


def holdout_number(fold: int) -> int:
    """Return the position of a fold's holdout in a manifest's list."""
    return FIRST_HOLDOUT - fold
