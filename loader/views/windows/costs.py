"""Warnings of data of which far more is read than the windows take."""

from collections.abc import Iterator, Mapping

import numpy as np

from tarfold.loader.views.found import FoundRecords
from tarfold.loader.views.selection import Selection
from tarfold.loader.views.windows.cutters import Cutter
from tarfold.shards.arrays import Ints
from tarfold.shards.format.features import Feature
from tarfold.shards.format.restarts import SPACING
from tarfold.shards.reading.members import INLINE
from tarfold.shards.records.parts import MANY_FILES
from tarfold.shards.sizes import size_text

#: Reading so much for one window is worth a warning. So is any list of images in an earlier index.
_WORTH_A_WORD = 2**20


def cost_warnings(
    records: Selection, cutters: Mapping[str, Cutter], lengths: Ints
) -> Iterator[str]:
    """Try the longest record that has a file of steps, and the longest that has none."""
    shards = np.repeat(records.rows.shards, records.rows.counts)
    has_steps = np.array([bool(one.steps) for one in records.manifest.shards])[shards]
    for position in (
        (lengths * own).argmax() for own in (has_steps, ~has_steps) if lengths[own].any()
    ):
        shard = records.manifest.shards[shards[position]]
        found = FoundRecords.of(records, np.array([position]), lengths[[position]], cutters, INLINE)
        if warning := _of_record(found, cutters, shard.kind == "tfrecord" and not shard.steps):
            yield warning
    is_read = any(one.source.storage != "inline" for one in cutters.values())
    if is_read and any(shard.restarts for shard in records.shards):
        yield (
            f"the sources are compressed, so each run of steps costs about {size_text(SPACING)} "
            "more of reading and inflating, for each feature; windows are quicker from plain "
            "files, or from `tarfold convert`'s shards"
        )


def _of_record(
    record: FoundRecords, cutters: Mapping[str, Cutter], lacks_parts: bool
) -> str | None:
    for name, cutter in cutters.items():
        has_files = cutter.source.content == "image" and record.lengths[0] >= MANY_FILES
        if (size := cutter.wasted_bytes(record)) >= _WORTH_A_WORD or (lacks_parts and has_files):
            cause = _cause(cutter.source, lacks_parts)
            return f"up to {size_text(size)} are read for any window of {name!r}, since {cause}"
    return None


def _cause(feature: Feature, lacks_parts: bool) -> str:
    if lacks_parts:
        return (
            "whole records are read where the index has no places for their steps; run "
            "`tarfold index` on the source files again, with --overwrite"
        )
    if feature.content == "audio" and {"ogg", "mp3"}.intersection(feature.formats):
        return "Ogg and MP3 files are read whole; load them unshuffled, or store FLAC"
    return "it cannot be checked in parts as it is stored; `tarfold reshard` stores it anew"
