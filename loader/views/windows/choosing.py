"""Choosing each feature's cutter, and checking that the features have the same steps."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tarfold.loader.views.selection import Selection
from tarfold.loader.views.sizes import has_even_steps
from tarfold.loader.views.windows.cutters import (
    Cutter,
    ListCutter,
    MemberCutter,
    NpyCutter,
    NumberCutter,
)
from tarfold.loader.views.windows.offsets import Edge, Offsets
from tarfold.loader.views.windows.sounds import SoundCutter
from tarfold.shards.arrays import Ints
from tarfold.shards.errors import UsageError, feature_flag, some
from tarfold.shards.format.features import Feature, varies


def cutters_for(selection: Selection, offsets: Mapping[str, Any], edge: Edge) -> dict[str, Cutter]:
    """Make a cutter for each named feature."""
    features = {one.name: one for one in selection.features}
    listed = some([name for name, one in features.items() if one.has_length], 20) or "none"
    cutters = {}
    for name, given in offsets.items():
        if name not in features:
            raise UsageError(
                f"no sample has a feature named {name!r}", found=f"with steps: {listed}"
            )
        if not (feature := features[name]).has_length:
            raise UsageError(
                f"{name!r} is {feature.describe()}, which has no steps",
                found=f"with steps: {listed}",
                fix="leave it out: a window has its record's small values, and others if the "
                "Loader's features= names them. Where each step is a sample of its own, convert "
                "one dict of lists for each episode or series",
            )
        cutters[name] = _cutter(feature, Offsets.of(name, given, edge), selection)
    return cutters


def _cutter(feature: Feature, offsets: Offsets, selection: Selection) -> Cutter:
    if feature.storage == "members" and len(feature.list_axes) == 1:
        return MemberCutter(feature, offsets)
    if feature.content == "audio" and not feature.list_axes:
        return SoundCutter.of(feature, offsets, selection)
    if has_even_steps(feature) and not (feature.storage == "members" and feature.list_axes):
        if feature.content in ("number", "array"):
            return NumberCutter(feature, offsets)
        if feature.content == "encoded":
            return NpyCutter(feature, offsets)
    if feature.content == "number" or (feature.storage == "inline" and not feature.dtype):
        return ListCutter(feature, offsets)
    raise UsageError(
        f"{feature.name!r} is {feature.describe()}, and windows cannot cut that",
        fix="one file or array for each step, or one array of which only the first axis varies; "
        "map can make those",
    )


def common_lengths(selection: Selection, cutters: Mapping[str, Cutter]) -> Ints:
    """Count each record's steps, which all features must agree on."""
    (first, lengths), *others = ((one.source, one.lengths(selection)) for one in cutters.values())
    for other, own in others:
        if len(unequal := np.flatnonzero(own != lengths)):
            at = unequal[:1]
            where = selection.reader.stored.describe(int(selection.rows.at(at)[0]))
            raise UsageError(
                f"{first.name!r} and {other.name!r} differ in length in {len(unequal):,} of "
                f"{len(selection):,} records, so they have no common steps",
                found=f"{lengths[at[0]] or 'none'} and {own[at[0]] or 'none'} in {where}",
                fix=_as_rows(first, lengths, own)
                or _as_rows(other, own, lengths)
                or f"leave those records out with select, by table([{f'{other.key}.length'!r}]) "
                "and the like; or give a feature the right length by with_columns",
            )
    return lengths


def length_warnings(
    records: Selection, cutters: Mapping[str, Cutter], lengths: Ints
) -> Iterator[str]:
    """Warn of records that lack the features, and of steps that seem to be parts of rows."""
    first, *_ = sources = [one.source for one in cutters.values()]
    if len(without := records.select(lengths == 0)):
        # Someone's .npy file that is broken seems to be empty.
        whole = [
            one
            for one in sources
            if one.content != "encoded" or not one.shape or not one.shape[0][0]
        ]
        has_any = np.any([np.zeros(len(without), bool), *map(without.presence, whole)], axis=0)
        if count := int((~has_any).sum()):
            names = some(list(map(repr, cutters)))
            share = f"{count:,} of {len(records):,}"
            yield f"{share} records have no {names} to read, and so no windows"
    if all(one.content == "number" and one.steps is None for one in sources):
        lists = (one for one in records.features if one.content == "image" and not one.single)
        for frames in (one for one in lists if varies([one.length]) or "steps/" in one.name):
            advice = _as_rows(first, np.array(first.length), np.array(frames.length))
            if advice and first.length != frames.length:
                yield f"a window's steps are single numbers, but by {frames.name!r}, {advice}"
                break


def _as_rows(feature: Feature, lengths: Ints, steps: Ints) -> str | None:
    """Say how to give a flat list its rows, if it has the same count of numbers for every step."""
    width = int(lengths.sum() // max(steps.sum(), 1))
    is_flat = feature.content == "number" and not feature.step_shape
    if not (is_flat and width and np.array_equal(lengths, steps * width)):
        return None
    flag = feature_flag(feature.source_name, f"{feature.dtype}[-1,{width}]")
    return f"{feature.name!r} has {width} numbers for each step, so convert with --tfds or {flag}"
