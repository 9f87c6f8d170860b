"""Decoding an image once where a task has it several times, as overlapping windows do."""

import numpy as np

from tarfold.loader.decode.images import ImageDecoder, ImageJob
from tarfold.shards.arrays import Ints, cut_runs

#: Whole images are held for so many bytes at a time.
_GROUP_BYTES = 2**26


def decode_once(decoder: ImageDecoder, job: ImageJob) -> None:
    """Fill the job's outputs, and note its errors, as `ImageDecoder.decode` does."""
    table = job.members.table
    keys = table["start"] * len(job.members.sources.locations) + table["source"]
    _, firsts, which, counts = np.unique(
        keys, return_index=True, return_inverse=True, return_counts=True
    )
    if len(firsts) == len(table):
        decoder.decode(job)
    elif decoder.framing.is_random:
        broken = _frame_each(decoder, job, firsts, which, counts)
        decoder.decode(job, sorted(firsts[counts == 1].tolist() + broken))
    else:
        decoder.decode(job, np.sort(firsts).tolist())
        for at in np.flatnonzero(firsts[which] != np.arange(len(table))).tolist():
            _copy(job, int(firsts[which[at]]), at)


def _copy(job: ImageJob, first: int, at: int) -> None:
    job.extents[at] = job.extents[first]
    if first in job.errors:
        job.errors[at] = job.errors[first]
    elif job.outs[at] is None:
        job.outs[at] = job.outs[first].copy()
    else:
        job.outs[at][...] = job.outs[first]


def _frame_each(
    decoder: ImageDecoder, job: ImageJob, firsts: Ints, which: Ints, counts: Ints
) -> list[int]:
    """Decode the repeated images whole, and give each use its own draw. Returns the broken ones."""
    repeated, broken = np.flatnonzero(counts > 1), list[int]()
    sizes = np.full(len(repeated), np.prod(decoder.feature.item_shape))
    for group in (repeated[run] for run in cut_runs(sizes, room=_GROUP_BYTES)):
        whole = decoder.decode_whole(job.members[firsts[group]], job.threads)
        by_number = dict(zip(group.tolist(), whole, strict=True))
        uses = {at: by_number[which[at]] for at in np.flatnonzero(np.isin(which, group)).tolist()}
        broken += (at for at, image in uses.items() if image is None)
        decoded = {at: image for at, image in uses.items() if image is not None}
        decoder.frame(job, decoded, job.threads.workers)
    return broken
