"""Reading one feature of long TFRecords for a table, without the rest of each record."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tarfold.loader.decode.sounds import SoundOptions
from tarfold.loader.prefetch.threads import thread_pools
from tarfold.loader.views.found import RECORDS_AT_ONCE, FoundRecords
from tarfold.loader.views.selection import Selection
from tarfold.loader.views.sizes import has_even_steps, lengths_of
from tarfold.shards.arrays import cut_runs, spans
from tarfold.shards.arrow import as_lists, firsts
from tarfold.shards.format.features import Feature
from tarfold.shards.reading.reader import Reader
from tarfold.shards.reading.stretches import StretchReader
from tarfold.shards.reading.stretches.stored import RUN_BYTES, Stretches
from tarfold.shards.storage.store import small_requests


def can_read_alone(selection: Selection, feature: Feature) -> bool:
    """Say whether it has strings, or numbers whose steps are alike, in records with parts."""
    if not isinstance(selection.reader.stored, Reader) or feature.storage == "inline":
        return False
    if not any(one.steps and one.kind == "tfrecord" for one in selection.shards):
        return False
    if feature.content in ("text", "bytes"):
        return len(feature.list_axes) < 2
    is_one = feature.storage == "packed" or not feature.list_axes
    return is_one and has_even_steps(feature) and feature.content != "encoded"


def read_alone(selection: Selection, feature: Feature) -> Iterator[pa.Array]:
    """Yield each sample's value, a run of samples at a time. An absent one is null."""
    present = selection.presence(feature)
    lengths = lengths_of(selection, feature, SoundOptions()) if feature.has_length else present * 1
    totals = lengths * feature.step_values
    read = _numbers if feature.dtype else _strings
    with thread_pools(read=small_requests(selection.reader.store)) as (pool,):
        for run in cut_runs(totals * 8, RECORDS_AT_ONCE, RUN_BYTES):
            positions = np.arange(run.start, run.stop)
            records = FoundRecords.of(selection, positions, lengths[run], [feature.name], pool)
            steps = read(records.reader_of(feature, totals[run]), Stretches.whole(totals[run]))
            count = totals[run].sum()
            for size, _ in reversed(feature.step_shape):
                steps = as_lists(steps, np.full(count := count // size, size))
            lists = as_lists(steps, lengths[run], ~present[run])
            yield lists if feature.has_length else firsts(lists)


def _numbers(reader: StretchReader, wanted: Stretches) -> pa.Array:
    return pa.array(reader.values(wanted))


def _strings(reader: StretchReader, wanted: Stretches) -> pa.Array:
    if not (wanted := wanted.only(wanted.counts > 0)).counts.any():
        return pa.array([], pa.large_binary())
    members, starts = reader.members(wanted)
    return members[spans(starts, wanted.counts)].joined().to_arrow()
