"""Suggesting a label, an id and a group. Nothing acts on these unasked."""

from collections.abc import Mapping, Sequence

from tarfold.convert.records.lists import MAX_KEPT_BYTES, MAX_KEPT_ITEMS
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
#: Samples of one of these are surely alike. Of the others, they often are.
PERSON_WORDS = ("patient", "subject", "speaker", "participant", "donor")
_GROUP_WORDS = (
    *PERSON_WORDS,
    "group",
    "user",
    "author",
    "study",
    "case",
    "session",
    "video",
    "slide",
    "lesion",
    "scene",
)
_NUMBER_WORDS = {"id", "uid", "name", "number", "no", "idx", "code"}
_LEAST_GROUPS, _MOST_HOT = 5, 2048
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
    names = []
    for feature in features:
        one = stats[feature.name]
        if not is_one_value(feature, one) or feature.content == "bytes" or one.tally_full:
            continue
        if _SIZE_WORDS.intersection(name_words(feature.name)[-1:]) or "num" in name_words(
            feature.name
        ):
            continue
        whole = one.type not in ("float", "double") or all(
            value.is_integer() for value in one.tally
        )
        if whole and 1 < len(one.tally) <= 0.75 * one.items:
            names.append(feature.name)
    return names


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
        and (len(one.tally) > 1 if feature.length[1] == 1 else one.type not in ("float", "double"))
        and (one.type in ("float", "double") or (feature.length[1] <= 32 and not one.tally_full))
    ]
    classes = _best_named(possible_labels(features, stats), _LABEL_WORDS)
    return (
        classes
        or _best_named(others, _LABEL_WORDS)
        or _best_named(hot, (*_LABEL_WORDS, "hot", "onehot"))
    )


def _is_hot(feature: Feature, stats: FeatureStats) -> bool:
    """Say whether each record has a row of one length, from 0 to 1, as one-hot labels do."""
    least, most = stats.range or (0, 0)
    is_row = feature.content == "number" and 1 < feature.length[0] == feature.length[1] <= _MOST_HOT
    return (
        is_row and 0 <= least < most <= 1 and not {"mask", "weights"} & {*name_words(feature.name)}
    )


def suggest_group(features: Sequence[Feature], stats: Mapping[str, FeatureStats]) -> str | None:
    """Choose the best-named feature that names what several records share, such as a patient."""
    shared = [
        feature.name
        for feature in features
        if is_one_value(feature, one := stats[feature.name])
        and one.type not in ("float", "double")
        and _LEAST_GROUPS <= len(one.tally) < one.tally.total()
        and {*_NUMBER_WORDS, *_GROUP_WORDS}.intersection(name_words(feature.name)[-1:])
    ]
    by_person = _best_named(shared, PERSON_WORDS)
    return by_person or _best_named(shared, _GROUP_WORDS)


def suggest_id(features: Sequence[Feature], stats: Mapping[str, FeatureStats]) -> str | None:
    """Choose the best-named feature whose values are all different."""
    unique = [
        feature.name
        for feature in features
        if is_one_value(feature, one := stats[feature.name])
        and one.type not in ("float", "double")
        and max(one.tally.values(), default=0) == 1
    ]
    return _best_named(unique, _ID_WORDS)


def is_named_like_a_role(name: str) -> bool:
    """Say whether a feature of this name could be suggested as the label or the group."""
    return bool({*_LABEL_WORDS, *_GROUP_WORDS}.intersection(name_words(name)))


def _best_named(names: Sequence[str], wanted: Sequence[str]) -> str | None:
    ranked = [
        (word != words[-1], wanted.index(word), len(words), name)
        for name in names
        for words in [name_words(name)]
        for word in words
        if word in wanted
    ]
    return min(ranked)[-1] if ranked else None
