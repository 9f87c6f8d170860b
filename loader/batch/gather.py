"""Numbers and arrays of one shape, a whole batch at a time, with no Python work per sample."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarfold.loader.batch.buffers import BufferPool
from tarfold.loader.batch.collate import too_long
from tarfold.loader.batch.forms import Form
from tarfold.loader.decode.decoder import SampleRun, is_present, packed_lengths
from tarfold.loader.fetch.ragged import counts_of
from tarfold.shards.format.features import Feature
from tarfold.shards.format.index import feature_column


def can_gather(form: Form) -> bool:
    """Say whether a feature can be copied straight into a batch."""
    feature = form.feature
    return (
        feature is not None
        and feature.content in ("number", "array")
        and feature.storage != "members"
        and feature.steps is None
        and not (feature.single and form.pad)
    )


def gather(form: Form, run: SampleRun, buffers: BufferPool) -> dict[str, Any]:
    """Copy a feature into a batch, with the result that `collate` would give."""
    feature = form.feature
    assert feature is not None
    name = feature_column(feature)
    column = run.raw.numbers[name] if name else None
    shape = (len(run), *form.shape)
    if not feature.optional and not form.padded_axes:
        if column:
            return {form.key: column.between(run.start, run.stop).reshape(shape).copy()}
        return {form.key: _fill(buffers.empty(shape, feature.dtype or ""), feature, run)}

    lengths = counts_of(column, run.start, run.stop) if column else packed_lengths(feature, run)
    room = 1 if feature.single else form.shape[0]
    if lengths.max() > room:
        raise too_long(form, run.rows[lengths.argmax()], lengths.max(), room)
    if column:
        out = np.zeros((len(run), room), feature.dtype)
        out[np.arange(room) < lengths[:, None]] = column.between(run.start, run.stop)
    else:
        out = _fill(buffers.empty(shape, feature.dtype or ""), feature, run)
    entries = {
        form.key: out.reshape(shape),
        form.present_key: is_present(feature, run),
        form.length_key: lengths,
    }
    return {key: entry for key, entry in entries.items() if key is not None}


def _fill(out: NDArray[Any], feature: Feature, run: SampleRun) -> NDArray[Any]:
    """Give each sample's packed items a row of `out`, with zeros after them."""
    members, edges = run.raw.members(feature.name, run.start, run.stop), None
    if len(members) < len(run):
        # An absent sample's row counts as padding of the one before.
        rows = np.append(run.owners(feature), len(run))
        out[: rows[0]] = 0
        edges = rows * math.prod(out.shape[1:]) * out.itemsize
    members.gather(out, edges, feature.is_narrowed, run.threads.workers)
    return out
