"""One record as the members of a sample, and the values that its index row repeats."""

import base64
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tarfold.convert.example import parse_record
from tarfold.convert.plan import Layout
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


_JSON = json.JSONEncoder(separators=(",", ":"), check_circular=False, default=_base64)


class Encoder:
    def __init__(self, layout: Layout) -> None:
        self._interpreter = Interpreter(layout.features, layout.specs)
        self._columns = [feature_column(feature) or "" for feature in layout.features]
        self._has_label = layout.has_label

    def encode(self, data: bytes, label: int) -> tuple[list[Member], dict[str, Any]]:
        record = parse_record(data, checked=True)
        assert record is not None
        members: list[Member] = []
        small: dict[str, Any] = {LABEL: label} if self._has_label else {}
        row = {}
        for number, feature, items, steps in self._interpreter.values(record):
            if feature.storage == "inline":
                row[self._columns[number]] = small[feature.key] = _plain(feature.nest(items, steps))
                continue
            if steps is not None:
                row[self._columns[number]] = small.setdefault(STEPS, {})[feature.key] = steps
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
        elif feature.content == "text":
            yield f"{stem}.txt", item.encode()
        else:
            yield f"{stem}.{'bin' if feature.content == 'bytes' else media_suffix(item)}", item
