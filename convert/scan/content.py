"""Hashing what a record shows, so that copies under other names or labels are found."""

from collections.abc import Collection
from typing import Any

import numpy as np
import xxhash

from tarfold.convert.records.record import NUMBER_TYPES, Record, Value
from tarfold.shards.format.media import media_format

_MEDIA, _BULK, _SMALL = range(3)
_BULK_BYTES = 256
_BULK_NUMBERS = 64


def content_hash(record: Record, ignored: Collection[str]) -> int:
    """Hash a record's images and sounds; without any, its arrays; without those, the rest.

    0 where nothing is left but the `ignored` features: the label, the id and the group.
    """
    ranked = [
        (_rank(value), key, value)
        for key, value in record.items()
        if len(value.items) and key[0] not in ignored
    ]
    if not ranked:
        return 0
    ranked.sort(key=lambda one: one[:2])
    hasher = xxhash.xxh3_64()
    for rank, (name, _), value in ranked:
        if rank > ranked[0][0]:
            break
        for item in [value.items] if value.type in NUMBER_TYPES else value.items:
            data = item.tobytes() if isinstance(item, np.ndarray) else item
            hasher.update(b"%b\0%d\0" % (name.encode(), len(data)))
            hasher.update(data)
    return hasher.intdigest()


def _rank(value: Value) -> int:
    if value.type in NUMBER_TYPES:
        return _BULK if len(value.items) > _BULK_NUMBERS else _SMALL
    first: Any = value.items[0]
    if value.type == "array":
        return _BULK if first.nbytes > _BULK_BYTES else _SMALL
    if media_format(first):
        return _MEDIA
    return _BULK if len(first) > _BULK_BYTES and not _is_text(first) else _SMALL


def _is_text(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return b"\0" not in data
