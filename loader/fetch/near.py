"""Bringing members near in long reads: into the system's page cache, or into memory."""

from concurrent.futures import Executor
from itertools import chain, groupby
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from tarfold import core
from tarfold.loader.fetch.members import NOWHERE, Location, Members, Sources
from tarfold.shards.arrays import ceil_div

#: Longer runs are split, so that they are read side by side.
_RANGE_BYTES = 8 * 2**20


def bring_near(sources: Sources, table: NDArray[np.void], gap: int, pool: Executor) -> Sources:
    """Read members, and the gaps of up to `gap` bytes between them.

    The core reads local files itself, as it checks them. All else is read here in runs, and each
    member's `source` in `table` then names its run.
    """
    if NOWHERE not in sources.places:
        core.native.read_ahead(sources.places, table, gap, _RANGE_BYTES)
        return sources
    runs, run_of = Members(sources, table).find_runs(gap, _RANGE_BYTES)
    runs = [(sources.shards[source], start, stop) for source, start, stop in runs]
    table["source"] = run_of + len(sources.places)
    return sources._replace(
        places=[*sources.places, *_read_all(sources, runs, pool)],
        shards=[*sources.shards, *(shard for shard, _, _ in runs)],
    )


def _read_all(sources: Sources, runs: list[tuple[int, int, int]], pool: Executor) -> list[Location]:
    store = sources.store

    def read(share: list[tuple[int, int, int]]) -> list[Location]:
        places = []
        for shard, group in groupby(share, itemgetter(0)):
            file, ranges = sources.files[shard], [run[1:] for run in group]
            wanted = [(start, stop) for start, stop in ranges if start < stop]
            parts = dict(zip(wanted, store.read_ranges(file.path, wanted, file.size), strict=True))
            places += [(memoryview(parts.get(one, b"")).cast("B"), one[0]) for one in ranges]
        return places

    # A task per run would spend more time handing the GIL over than reading short ones.
    size = max(ceil_div(len(runs), store.concurrency), 1)
    shares = (runs[at : at + size] for at in range(0, len(runs), size))
    return list(chain.from_iterable(pool.map(read, shares)))
