"""Numbers and arrays of one shape, a whole batch at a time, with no Python work per sample."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarfold.loader.buffers import BufferPool
from tarfold.loader.collate import too_long
from tarfold.loader.decode import Span, is_present, packed_lengths
from tarfold.loader.forms import Form
from tarfold.loader.ragged import counts_of
from tarfold.shards.index import feature_column
from tarfold.shards.schema import Feature


def can_gather(form: Form) -> bool:
    feature = form.feature
    return (
        feature is not None
        and feature.content in ("number", "array")
        and feature.storage != "members"
        and feature.steps is None
        and not (feature.single and form.pad)
    )


def gather(form: Form, span: Span, buffers: BufferPool) -> dict[str, Any]:
    """What `collate` makes of these samples' values."""
    feature = form.feature
    assert feature is not None
    name = feature_column(feature)
    column = span.raw.numbers[name] if name else None
    shape = (len(span), *form.shape)
    if not feature.optional and not form.padded_axes:
        if column:
            return {form.key: column.between(span.start, span.stop).reshape(shape).copy()}
        return {form.key: _fill(buffers.empty(shape, feature.dtype or ""), feature, span)}

    lengths = counts_of(column, span.start, span.stop) if column else packed_lengths(feature, span)
    room = 1 if feature.single else form.shape[0]
    if lengths.max() > room:
        raise too_long(form, span.rows[lengths.argmax()], lengths.max(), room)
    if column:
        out = np.zeros((len(span), room), feature.dtype)
        out[np.arange(room) < lengths[:, None]] = column.between(span.start, span.stop)
    else:
        out = _fill(buffers.empty(shape, feature.dtype or ""), feature, span)
    entries = {
        form.key: out.reshape(shape),
        form.present_key: is_present(feature, span),
        form.length_key: lengths,
    }
    return {key: entry for key, entry in entries.items() if key is not None}


def _fill(out: NDArray[Any], feature: Feature, span: Span) -> NDArray[Any]:
    """Give each sample's packed items a row of `out`, with zeros after them."""
    members, edges = span.raw.members(feature.name, span.start, span.stop), None
    if len(members) < len(span):
        # An absent sample's row counts as padding of the one before.
        rows = np.append(span.owners(feature), len(span))
        out[: rows[0]] = 0
        edges = rows * math.prod(out.shape[1:]) * out.itemsize
    members.gather(out, edges, feature.stored_dtype != feature.dtype, span.threads.workers)
    return out
