"""From a stored sample back to its record: its members, and the values in its index row."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from tarfold.shards.arrays import Ints
from tarfold.shards.format.features import Feature
from tarfold.shards.format.index import feature_column
from tarfold.shards.format.tar import npy_array
from tarfold.shards.records.columns import parse_again
from tarfold.shards.records.record import ABSENT, TYPE_OF_DTYPE, Record, Value
from tarfold.shards.records.specs import Spec
from tarfold.shards.records.strings import Strings
from tarfold.shards.records.values import interpret


def members_in(
    records: Strings, features: Sequence[Feature], arrays: Iterable[tuple[str, str]]
) -> Iterator[tuple[Feature, Ints, Strings]]:
    """Parse TFRecords' data into what a shard's members would hold, less .npy headers if packed.

    Yields each of the features that any record has, with each member's record and content.
    """
    specs = {name: Spec.restored(name, text) for name, text in arrays}
    for values in interpret(features, specs, parse_again(records)):
        yield values.feature, *values.members()


def stored_record(
    features: Sequence[Feature], row: Mapping[str | None, Any], members: Mapping[str, list[Any]]
) -> Record:
    """Rebuild a record. `members` are by their features' names, as `members_in` gives them."""
    pairs = (
        (one.source, _value(one, row.get(feature_column(one)), members.get(one.name, [])))
        for one in features
    )
    return {key: value for key, value in pairs if value}


def _value(feature: Feature, listed: Any, members: list[memoryview]) -> Value | None:
    """Rebuild a feature's value from its members, and from what the index has `listed`."""
    if not feature.present:
        return ABSENT
    if listed is None and not members:
        return None
    items: Any
    steps = listed if feature.steps else None
    if feature.storage == "inline":
        parts = [listed] if feature.steps is None else listed
        parts = [[part] for part in parts] if feature.single else parts
        items = list(chain.from_iterable(parts))
        steps = None if feature.steps is None else [len(part) for part in parts]
    elif feature.storage == "packed":
        items = np.frombuffer(members[0], feature.stored_dtype).reshape(-1, *feature.item_shape)
    elif feature.stored_dtype:
        items = [npy_array(member, feature.stored_dtype) for member in members]
    else:
        items = [bytes(member) for member in members]
    if feature.content == "number":
        return Value(TYPE_OF_DTYPE[feature.dtype or ""], np.asarray(items, feature.dtype), steps)
    if feature.content == "array":
        return Value("array", [np.asarray(item) for item in items], steps)
    kind = "member" if feature.source_type == "member" else "bytes"
    items = [item.encode() if isinstance(item, str) else item for item in items]
    return Value(None if feature.content == "nothing" else kind, items, steps)
