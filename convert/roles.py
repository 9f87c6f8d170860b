"""Which features could serve as the label or the id, and which of those look the part."""

import re
from collections.abc import Mapping, Sequence

from tarfold.convert.kept import MAX_KEPT_BYTES, MAX_KEPT_ITEMS
from tarfold.convert.stats import FeatureStats
from tarfold.shards.schema import Feature

# The better name comes first.
_LABEL_WORDS = ("label", "target", "class", "labels", "category", "cls", "y", "diagnosis")
_ID_WORDS = ("id", "uid", "uuid", "name", "filename", "key", "index", "idx", "path")


def is_one_value(feature: Feature, stats: FeatureStats) -> bool:
    """Whether each record has at most one number or short string of it."""
    return feature.length[1] == 1 and is_short_list(feature, stats)


def is_short_list(feature: Feature, stats: FeatureStats) -> bool:
    return (
        feature.content in ("number", "text", "bytes", "encoded")
        and feature.steps is None
        and feature.length[1] <= MAX_KEPT_ITEMS
        and (stats.item_size is None or stats.item_size[1] <= MAX_KEPT_BYTES)
    )


def possible_labels(features: Sequence[Feature], stats: Mapping[str, FeatureStats]) -> list[str]:
    """Features with classes: several values, all counted, that repeat and are text or whole."""
    names = []
    for feature in features:
        one = stats[feature.name]
        if not is_one_value(feature, one) or feature.content == "bytes" or one.tally_full:
            continue
        whole = one.type != "float" or all(value.is_integer() for value in one.tally)
        if whole and 1 < len(one.tally) <= 0.75 * one.items:
            names.append(feature.name)
    return names


def suggest_label(features: Sequence[Feature], stats: Mapping[str, FeatureStats]) -> str | None:
    """Classes if there are any; else a value or list that is named just like a label."""
    others = [
        feature.name
        for feature in features
        if feature.name.lower() in ("label", "labels", "target")
        and feature.content != "bytes"
        and is_short_list(feature, one := stats[feature.name])
        and (len(one.tally) > 1 if feature.length[1] == 1 else one.type != "float")
        and (one.type == "float" or (feature.length[1] <= 32 and not one.tally_full))
    ]
    classes = _best_named(possible_labels(features, stats), _LABEL_WORDS)
    return _best_named(others, _LABEL_WORDS) if classes is None else classes


def suggest_id(features: Sequence[Feature], stats: Mapping[str, FeatureStats]) -> str | None:
    unique = [
        feature.name
        for feature in features
        if is_one_value(feature, one := stats[feature.name])
        and one.type != "float"
        and max(one.tally.values(), default=0) == 1
    ]
    return _best_named(unique, _ID_WORDS)


def name_words(name: str) -> list[str]:
    """ "image/sourceId" has the words image, source and id."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)]


def _best_named(names: Sequence[str], wanted: Sequence[str]) -> str | None:
    ranked = [
        (word != words[-1], wanted.index(word), len(words), name)
        for name in names
        for words in [name_words(name)]
        for word in words
        if word in wanted
    ]
    return min(ranked)[-1] if ranked else None
