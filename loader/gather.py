"""Numbers and arrays of one shape, a whole batch at a time, with no Python work per sample."""

from typing import Any

import numpy as np

from tarfold.loader.collate import too_long
from tarfold.loader.decode import is_present, packed_items, packed_lengths
from tarfold.loader.forms import Form
from tarfold.loader.raw import RawSamples
from tarfold.shards.index import feature_column


def can_gather(form: Form) -> bool:
    feature = form.feature
    return (
        feature is not None
        and feature.content in ("number", "array")
        and feature.storage != "members"
        and feature.steps is None
        and not (feature.single and form.pad)
    )


def gather(form: Form, raw: RawSamples, start: int, stop: int) -> dict[str, Any]:
    """What `collate` makes of these samples' values."""
    feature, count = form.feature, stop - start
    assert feature is not None
    is_plain = not feature.optional and not form.padded_axes
    if name := feature_column(feature):
        column = raw.flat(name)
        items = column.items[column.first[start] : column.first[stop]].copy()
    else:
        items = packed_items(feature, raw, start, stop)
    if is_plain:
        return {form.key: items.reshape(count, *form.shape)}

    if name:
        lengths, present = (
            np.diff(column.first[start : stop + 1]),
            column.present[start:stop].copy(),
        )
    else:
        lengths = packed_lengths(feature, raw, start, stop)
        present = is_present(feature, raw, start, stop)
    room = 1 if feature.single else form.shape[0]
    if lengths.max() > room:
        raise too_long(form, raw.rows[start + lengths.argmax()], lengths.max(), room)
    out = np.zeros((count, room, *feature.item_shape), feature.dtype)
    out[np.arange(room) < lengths[:, None]] = items
    entries = {
        form.key: out.reshape(count, *form.shape),
        form.present_key: present,
        form.length_key: lengths,
    }
    return {key: entry for key, entry in entries.items() if key is not None}
