"""Noticing a feature that tells each record's given split or fold."""

import re
from collections.abc import Collection

from tarfold.convert.schema.names import name_words
from tarfold.convert.sources.paths import TRAIN, split_of
from tarfold.shards.errors import command_flag

_SPLIT_NOUN = re.compile(r"split|partition|subset|usage|k?fold")
MOST_SPLITS = 20


def tells_splits(name: str, values: Collection[object]) -> bool:
    """Say whether a feature with these different values tells splits, as fold and is_test do."""
    words = name_words(name)
    if 1 < len(values) <= MOST_SPLITS and words and _SPLIT_NOUN.fullmatch(words[-1]):
        return True
    if set(values) == {0, 1}:
        return bool(split_of(" ".join(words))) and (words[0] == "is" or len(words) == 1)
    texts = [text.decode(errors="replace") for text in values if isinstance(text, bytes)]
    splits = [split_of(" ".join(name_words(text))) for text in texts[:5]]
    return len(splits) < 5 and {TRAIN} < set(splits) and all(splits)


def split_advice(name: str) -> str:
    """Say how to keep the splits that a feature tells."""
    return (
        f"{name!r} names splits, which the folds mix; {command_flag('--fold-from', name)} makes "
        "each a fold. If one is a test set, take them with ds.folds([...]), since ds.split "
        "trains on all folds but one"
    )
