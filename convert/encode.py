"""One record as the members of a sample, and the values that its index row repeats."""

import base64
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tarfold.convert.example import Record, Value
from tarfold.convert.layout import Layout
from tarfold.convert.values import Interpreter
from tarfold.shards.index import JSON_MEMBER, feature_column
from tarfold.shards.media import media_suffix
from tarfold.shards.schema import LABEL, STEPS, Feature
from tarfold.shards.tar import JSON_SUFFIX, npy_bytes


class Member(NamedTuple):
    feature: int
    suffix: str
    data: bytes


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode("ascii")


_SAFE_SUFFIX = re.compile(r"[a-z0-9][a-z0-9_.-]{0,79}")
_ENDING = re.compile(r"(?:^|\.)([a-z0-9]{1,10}(?:\.gz)?)$")
_JSON = json.JSONEncoder(separators=(",", ":"), check_circular=False, default=_base64)


class Encoder:
    def __init__(self, layout: Layout) -> None:
        features = layout.manifest.features
        self._interpreter = Interpreter(features, layout.specs)
        self._columns = [feature_column(feature) or "" for feature in features]
        self._has_label = layout.manifest.label is not None
        self._added_types = layout.added_types

    def encode(
        self, record: Record, label: Any, added: Mapping[str, list[Any] | None]
    ) -> tuple[list[Member], dict[str, Any]]:
        """`added` has the values of the tables' features, which replace the record's own."""
        for name, values in added.items():
            record[name, False] = (
                Value(None, ()) if values is None else Value(self._added_types[name], values)
            )
        members: list[Member] = []
        small: dict[str, Any] = {LABEL: label} if self._has_label else {}
        row = {}
        for number, feature, items, steps in self._interpreter.values(record):
            column = self._columns[number]
            if feature.storage == "inline":
                row[column] = small[feature.key] = _plain(feature.nest(items, steps))
                continue
            if column:
                lengths = [len(items)] if steps is None else steps
                row[column] = small.setdefault(STEPS, {})[feature.key] = lengths
            members += (Member(number, *member) for member in _members(feature, items, steps))
        members.append(Member(JSON_MEMBER, JSON_SUFFIX, _JSON.encode(small).encode("ascii")))
        return members, row


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray) else value


def _members(feature: Feature, items: Any, steps: list[int] | None) -> Iterator[tuple[str, bytes]]:
    if feature.storage == "packed":
        array = items.astype(feature.stored_dtype, copy=False)
        # The axes serve other readers; tarfold takes them from the schema and the index.
        if steps is None:
            array = array[0, ...] if feature.single else array
        elif not feature.single and len(set(steps)) == 1:
            array = array.reshape(len(steps), steps[0], *feature.item_shape)
        yield f"{feature.stem}.npy", npy_bytes(array)
        return
    for number, item in enumerate(items):
        stem = f"{feature.stem}.{number}" if feature.list_axes else feature.stem
        if feature.content == "array":
            yield f"{stem}.npy", npy_bytes(item)
        elif feature.source_type == "member" and feature.single:
            yield _kept_suffix(feature), item.encode() if isinstance(item, str) else item
        elif feature.content == "text":
            yield f"{stem}.txt", item.encode()
        else:
            yield f"{stem}.{'bin' if feature.content == 'bytes' else media_suffix(item)}", item


def _kept_suffix(feature: Feature) -> str:
    """A tar's member keeps its suffix, so that pipelines written for that tar still find it."""
    if _SAFE_SUFFIX.fullmatch(feature.name) and feature.name != JSON_SUFFIX:
        return feature.name
    ending = _ENDING.search(feature.name)
    return f"{feature.stem}.{ending[1] if ending else 'bin'}"
