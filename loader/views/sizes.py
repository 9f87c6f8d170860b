"""Each sample's length, or its sound's rate: from the index if that has it, or else by reading."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tarfold.loader.decode.decoder import SampleRun
from tarfold.loader.decode.sounds import SoundOptions
from tarfold.loader.fetch.table import read_columns
from tarfold.loader.prefetch.threads import thread_pools
from tarfold.loader.views.selection import Selection
from tarfold.shards.arrays import Ints
from tarfold.shards.arrow import holds
from tarfold.shards.format.features import Feature, varies
from tarfold.shards.format.index import HELD, feature_column, length_column
from tarfold.shards.format.pages import UNKNOWN
from tarfold.shards.format.sounds import open_sound
from tarfold.shards.format.tar import NPY_HEADER
from tarfold.shards.storage.store import small_requests

#: How much is read at once, and from how much on the user is told.
_RUN_BYTES, _WORTH_A_WORD = 2**26, 10**9


def size_columns(selection: Selection) -> dict[str, Callable[[], Ints]]:
    """Return the columns that a table has on request, each as the function that makes it."""
    columns: dict[str, Callable[[], Ints]] = {}
    for feature in selection.manifest.features:
        if feature.has_length:
            lengths = partial(lengths_of, selection, feature, SoundOptions())
            columns[f"{feature.key}.length"] = lengths
        if feature.content == "audio" and not feature.list_axes:
            columns[f"{feature.key}.rate"] = partial(_rates, selection, feature)
    return columns


def has_even_steps(feature: Feature) -> bool:
    """Say whether all steps have one shape, which is not empty."""
    return feature.step_values > 0 and not varies(feature.step_shape)


def lengths_of(selection: Selection, feature: Feature, sounds: SoundOptions) -> Ints:
    """Return what `NAME.length` would be for each sample, before any truncation."""
    reader, rows = selection.reader, selection.rows
    stored = reader.originals.get(feature.name)
    if not (stored and any(shard.steps for shard in reader.manifest.shards)):
        return _measure(selection, feature, sounds)
    with thread_pools(read=small_requests(reader.store)) as (pool,):
        lengths = reader.of_dataset.count_steps(rows.as_array(), stored, pool)
    if (is_unknown := lengths == UNKNOWN).any():
        lengths[is_unknown] = _measure(selection.select(is_unknown), feature, sounds)
    return lengths


def _measure(selection: Selection, feature: Feature, sounds: SoundOptions) -> Ints:
    """Find the lengths that no file of steps has."""
    reader, rows = selection.reader, selection.rows
    first, is_sound = feature.axes[0], feature.content == "audio"
    if is_sound and not feature.list_axes and (sounds.is_on or varies([first])):
        return _read(
            selection, feature, partial(_of_sounds, feature, partial(sounds.length, feature))
        )
    if not varies([first]):
        return selection.presence(feature) * np.int64(first[0])
    if feature.list_axes and (name := feature_column(feature)):
        column = read_columns(reader, rows, [name])[name]
        is_one_step = feature.storage != "inline" and feature.steps is None
        counts = pc.list_element(column, 0) if is_one_step else pc.list_value_length(column)
        return np.asarray(counts.fill_null(0), np.int64)
    if feature.storage == "packed":
        return _packed_lengths(selection, feature, feature.item_bytes)
    if feature.content == "array" and has_even_steps(feature) and not reader.manifest.roots:
        row_bytes = np.dtype(feature.stored_dtype).itemsize * feature.step_values
        return _packed_lengths(selection, feature, row_bytes)
    return _read(selection, feature, partial(_of_values, selection, feature))


def _packed_lengths(selection: Selection, feature: Feature, unit: int) -> Ints:
    """Work lengths out from the members' sizes in `unit`s, and look those in TFRecords up."""
    reader, rows, manifest = selection.reader, selection.rows, selection.manifest
    listed = length_column(feature, manifest)
    names = ["member_feature", "member_size", *([listed, HELD] if listed else [])]
    table, number = read_columns(reader, rows, names), reader.number_of(feature)
    kinds, sizes = (pc.list_flatten(table[name]).to_numpy() for name in names[:2])
    owners = np.arange(len(rows)).repeat(pc.list_value_length(table[names[0]]).to_numpy())
    lengths = np.array(table[listed].fill_null(0) if listed else np.zeros(len(rows)), np.int64)
    lengths[owners[kinds == number]] = (sizes[kinds == number] - NPY_HEADER) // unit
    if listed and (is_unknown := holds(table[HELD], number) & (lengths == 0)).any():
        unknown = selection.select(is_unknown)
        lengths[is_unknown] = _read(unknown, feature, lambda run: run.raw.packed_lengths(feature))
    return lengths


def _rates(selection: Selection, feature: Feature) -> Ints:
    if len(feature.sample_rates) == 1:
        present = selection.presence(feature)
        return present * np.int64(feature.sample_rates[0])
    return _read(selection, feature, partial(_of_sounds, feature, lambda _, rate: rate))


def _read(selection: Selection, feature: Feature, measure: Callable[[SampleRun], Any]) -> Ints:
    """Measure all samples, a run at a time."""
    rows, size = selection.rows, max(int(selection.mean_bytes), 1)
    if size * len(rows) > _WORTH_A_WORD:
        warnings.warn(
            f"the index does not have the sizes of {feature.key!r}, so about "
            f"{size * len(rows) / 1e9:.0f} GB are read for them",
            stacklevel=2,
        )
    return np.concatenate([np.empty(0, np.int64), *map(measure, runs_of(selection, feature))])


def runs_of(selection: Selection, feature: Feature) -> Iterator[SampleRun]:
    """Fetch a feature of all samples, a run at a time. Each notes what cannot be decoded."""
    reader, rows = selection.reader, selection.rows
    count = max(_RUN_BYTES // max(int(selection.mean_bytes), 1), 1)
    with thread_pools(read=reader.store.concurrency) as (pool,):
        for start in range(0, len(rows), count):
            some = np.arange(start, min(start + count, len(rows)))
            yield SampleRun(selection.fetch(some, feature, pool), failures={})


def _of_values(selection: Selection, feature: Feature, run: SampleRun) -> list[int]:
    decoder = selection.decoder_of(feature)
    return [0 if value is None else len(value) for value in decoder.values(feature, run)]


def _of_sounds(feature: Feature, measure: Callable[[int, int], int], run: SampleRun) -> Ints:
    """Return `measure(frames, rate)` for each sound. A broken one gets 0, and fails later."""
    found = np.zeros(len(run), np.int64)
    members = run.raw.members(feature.name)
    for owner, data in zip(run.raw.owners(feature.name).tolist(), members.data(), strict=True):
        with suppress(RuntimeError, ValueError), open_sound(data) as sound:
            found[owner] = measure(sound.frames, sound.rate)
    return found
