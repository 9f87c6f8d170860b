"""Suggesting a label, an id and a group, for `inspect` and for error messages."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

from tarfold.convert.records.record import MAX_KEPT_BYTES, MAX_KEPT_ITEMS
from tarfold.convert.schema.names import name_words
from tarfold.convert.schema.statistics import FeatureStats
from tarfold.shards.format.features import Feature

# The better name comes first.
_LABEL_WORDS = ("label", "target", "class", "labels", "category", "cls", "y", "diagnosis")
_ID_WORDS = ("id", "uid", "uuid", "name", "filename", "key", "index", "idx", "path")
_SIZE_WORDS = {
    *("height", "width", "depth", "channels", "rows", "cols", "columns", "shape", "dim", "dims"),
    *("size", "length", "len", "count", "num", "area", "format", "rate"),
}
#: Samples of one person are surely alike. Those of one of the other groups often are.
PERSON_WORDS = ("patient", "subject", "speaker", "participant", "donor")
_GROUP_WORDS = (
    *PERSON_WORDS,
    *("group", "user", "author", "study", "case", "session", "video", "slide", "lesion", "scene"),
    "episode",
)
_NUMBER_WORDS = {"id", "uid", "name", "number", "no", "idx", "index", "code"}
_LEAST_GROUPS, _MOST_HOT = 5, 2048
_FLOATS = ("float", "double")
_ALIKE = 0.7
#: As TensorFlow's Object Detection API writes them.
OBJECT_LABELS = ("image/object/class/label", "image/object/class/text")


def is_one_value(feature: Feature, stats: FeatureStats) -> bool:
    """Say whether each record has at most one number or short string of it."""
    return feature.length[1] == 1 and is_short_list(feature, stats)


def is_short_list(feature: Feature, stats: FeatureStats) -> bool:
    """Say whether the scan can keep all of each record's values of it."""
    return (
        feature.content in ("number", "text", "bytes", "encoded")
        and feature.steps is None
        and feature.length[1] <= MAX_KEPT_ITEMS
        and (stats.item_size is None or stats.item_size[1] <= MAX_KEPT_BYTES)
    )


def possible_labels(features: Sequence[Feature], stats: Mapping[str, FeatureStats]) -> list[str]:
    """List the features with classes: a few values that repeat, and are text or whole."""
    return [feature.name for feature in features if _has_classes(feature, stats[feature.name])]


def _has_classes(feature: Feature, stats: FeatureStats) -> bool:
    if not is_one_value(feature, stats) or feature.content == "bytes" or stats.tally_full:
        return False
    words = name_words(feature.name)
    if _SIZE_WORDS.intersection(words[-1:]) or "num" in words:
        return False
    are_whole = stats.type not in _FLOATS or all(value.is_integer() for value in stats.tally)
    return are_whole and 1 < len(stats.tally) <= 0.75 * stats.items


def suggest_label(features: Sequence[Feature], stats: Mapping[str, FeatureStats]) -> str | None:
    """Choose the best-named feature with classes, or else one named just like a label."""
    listed = {one.name for one in features if one.present and is_short_list(one, stats[one.name])}
    if boxes := next((name for name in OBJECT_LABELS if name in listed), None):
        return boxes
    hot = [one.name for one in features if one.name in listed and _is_hot(one, stats[one.name])]
    others = [
        feature.name
        for feature in features
        if feature.name.lower() in ("label", "labels", "target")
        and feature.content != "bytes"
        and is_short_list(feature, one := stats[feature.name])
        and (len(one.tally) > 1 if feature.length[1] == 1 else one.type not in _FLOATS)
        and (one.type in _FLOATS or (feature.length[1] <= 32 and not one.tally_full))
    ]
    return (
        _best_named(possible_labels(features, stats), _LABEL_WORDS)
        or _best_named(others, _LABEL_WORDS)
        or _best_named(hot, (*_LABEL_WORDS, "hot", "onehot"))
    )


def _is_hot(feature: Feature, stats: FeatureStats) -> bool:
    """Say whether each record has a row of one length, from 0 to 1, as one-hot labels do."""
    least, most = stats.range or (0, 0)
    is_row = feature.content == "number" and 1 < feature.length[0] == feature.length[1] <= _MOST_HOT
    is_mask = {"mask", "weights"}.intersection(name_words(feature.name))
    return is_row and 0 <= least < most <= 1 and not is_mask


def suggest_group(features: Sequence[Feature], stats: Mapping[str, FeatureStats]) -> str | None:
    """Choose the best-named feature that names what several records share, such as a patient."""
    shared = [
        name
        for name, tally in _key_tallies(features, stats).items()
        if _LEAST_GROUPS <= len(tally) < tally.total()
        and {*_NUMBER_WORDS, *_GROUP_WORDS}.intersection(name_words(name)[-1:])
    ]
    return _best_named(shared, PERSON_WORDS) or _best_named(shared, _GROUP_WORDS)


def suggest_id(features: Sequence[Feature], stats: Mapping[str, FeatureStats]) -> str | None:
    """Choose the best-named feature whose values are all different."""
    tallies = _key_tallies(features, stats)
    return _best_named([name for name in tallies if {*tallies[name].values()} == {1}], _ID_WORDS)


def _key_tallies(
    features: Sequence[Feature], stats: Mapping[str, FeatureStats]
) -> dict[str, Counter[Any]]:
    """Return the tally of each feature that could be a key: one whole number or short string."""
    single = (one.name for one in features if is_one_value(one, stats[one.name]))
    return {name: stats[name].tally for name in single if stats[name].type not in _FLOATS}


def is_named_like_a_role(name: str) -> bool:
    """Say whether a feature of this name could be suggested as the label or the group."""
    return bool({*_LABEL_WORDS, *_GROUP_WORDS}.intersection(name_words(name)))


def similar_name(name: str, names: Iterable[str]) -> str | None:
    """Choose the one among `names` that a mistyped name may mean."""
    by_folded = {one.casefold(): one for one in names}
    matches = get_close_matches(name.casefold(), by_folded, 1, _ALIKE)
    return by_folded[matches[0]] if matches else None


def _best_named(names: Sequence[str], wanted: Sequence[str]) -> str | None:
    ranked = [
        (word != words[-1], wanted.index(word), len(words), name)
        for name in names
        for words in [name_words(name)]
        for word in words
        if word in wanted
    ]
    return min(ranked)[-1] if ranked else None
