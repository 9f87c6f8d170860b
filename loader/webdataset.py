"""A view as a `webdataset` pipeline, with tarfold's split between ranks and its checksums."""

from collections.abc import Generator, Iterator
from concurrent.futures import Executor
from itertools import islice
from typing import Any

import numpy as np
import torch
import webdataset
from torch.utils.data import IterableDataset, get_worker_info

from tarfold.loader.batch.makers.labels import label_values
from tarfold.loader.order.ranks import Ranks
from tarfold.loader.prefetch.threads import thread_pools
from tarfold.loader.trainers import refuse_second_split
from tarfold.loader.views.samples import SampleView
from tarfold.shards.arguments import one_of, whole_number
from tarfold.shards.arrays import Ints, cut
from tarfold.shards.errors import StorageError, UsageError
from tarfold.shards.format.features import INDEX, LABEL, MASK
from tarfold.shards.format.tar import BLOCK, member_suffix, sample_key
from tarfold.shards.iterators import ahead, in_one_process
from tarfold.shards.reading.indexes import ALL_MEMBERS
from tarfold.shards.reading.raw import RawSamples
from tarfold.shards.reading.reader import Reader
from tarfold.shards.records.columns import columns_of
from tarfold.shards.records.samples import files_of
from tarfold.shards.records.values import interpret
from tarfold.shards.storage.waiting import result_of

#: Blocks that are read, and shuffled, together.
_BLOCKS_MIXED = 8
#: A sample's files, by their suffixes.
_Files = dict[str, bytes]


class RankSamples(IterableDataset[dict[str, Any]]):
    """A rank takes one run of the epoch's order, and each of its workers a part of that."""

    def __init__(self, view: SampleView, shuffle: bool, seed: int, ranks: Ranks) -> None:
        shuffle = one_of("shuffle", shuffle, True, False)
        self._reader, self._tape, self._shuffle = (
            view.selection.reader.of_dataset,
            view.tape(seed),
            shuffle,
        )
        self._view = view.for_shuffling() if shuffle else view
        whole, rest = divmod(len(view), ranks.world_size)
        self._count = whole + 1 if rest and not shuffle else whole
        self._start, self._world_size = ranks.rank * self._count, ranks.world_size
        if not self._count:
            raise UsageError(
                f"{len(view)} samples leave none for each of {ranks.world_size} ranks",
                fix="a view that has more samples",
            )
        try:
            # In shared memory, so that a DataLoader's persistent workers see it change.
            self.epoch = torch.zeros((), dtype=torch.int64).share_memory_()
        except RuntimeError as error:
            raise StorageError(
                "ds.webdataset() needs a few bytes of shared memory, and /dev/shm gives none",
                found=str(error).partition("\n")[0],
                fix="make room there, as with docker's --shm-size; or a Loader, which needs none",
            ) from None

    def __iter__(self) -> Iterator[dict[str, Any]]:
        refuse_second_split(self._world_size)
        return in_one_process(self._share())

    def __getstate__(self) -> dict[str, Any]:
        refuse_second_split(self._world_size)  # since a spawned worker has another stack
        return vars(self)

    def _share(self) -> Generator[dict[str, Any], None, None]:
        info = get_worker_info()
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        start, stop = (self._start + self._count * n // workers for n in (worker, worker + 1))
        size, epoch = _BLOCKS_MIXED * self._tape.block, int(self.epoch)
        runs = (range(at, min(at + size, stop)) for at in range(start, stop, size))
        with thread_pools(read=self._reader.store.concurrency, fetch=1) as (read, fetch):
            fetches = ((run, fetch.submit(self._fetch, epoch, run, read)) for run in runs)
            for run, fetched in ahead(fetches, 1):
                yield from self._samples(run, *result_of(fetched))

    def _fetch(self, epoch: int, run: range, pool: Executor) -> tuple[RawSamples, list[_Files]]:
        """Return the run's samples, and the files of each."""
        if self._shuffle:
            positions = self._tape.mixed(epoch, run.start, run.stop)
        else:
            positions = np.arange(run.start, run.stop) % len(self._view)
        read = _rebuilt if self._reader.manifest.roots else _as_stored
        return read(self._reader, self._view.rows(positions), pool)

    def _samples(
        self, run: range, raw: RawSamples, files: list[_Files]
    ) -> Iterator[dict[str, Any]]:
        manifest = self._reader.manifest
        labels = label_values(manifest, raw) if manifest.label_kind else None
        for at, row in enumerate(raw.rows.tolist()):
            sample = {
                "__key__": sample_key(row),
                "__url__": self._reader.data_url(row),
                INDEX: row,
                MASK: run[at] < len(self._view),
            }
            if labels:
                sample[LABEL] = labels[at]
            yield sample | files[at]


def _as_stored(reader: Reader, rows: Ints, pool: Executor) -> tuple[RawSamples, list[_Files]]:
    raw = reader.fetch(rows, None, pool).samples()
    members = raw.members(ALL_MEMBERS).data()
    samples = cut(members, raw.stored[ALL_MEMBERS].counts)
    return raw, [{member_suffix(one): bytes(one[BLOCK:]) for one in own} for own in samples]


def _rebuilt(reader: Reader, rows: Ints, pool: Executor) -> tuple[RawSamples, list[_Files]]:
    """Make the files that a shard would have, of samples that lie in place."""
    manifest = reader.manifest
    features = [feature for feature in manifest.features if feature.present]
    raw = reader.fetch(rows, features, pool).samples()
    columns = columns_of(raw.records(features))
    labels = raw.numbers["label"]
    spelt = labels.items.tolist()
    if manifest.label_kind == "multi":
        pairs = zip(cut(spelt, labels.counts), labels.present, strict=True)
        spelt = [classes if is_there else None for classes, is_there in pairs]
    values = interpret(features, {}, columns)
    counts, _, suffixes, heads, contents = files_of(manifest, spelt, values)
    files = zip(suffixes, map(bytes.__add__, heads, map(bytes, contents)), strict=True)
    return raw, [dict(islice(files, count)) for count in counts.tolist()]


class Pipeline(webdataset.FluidWrapper):  # type: ignore[misc]
    """Stages added with `.decode()`, `.map()` and the like keep `set_epoch`."""

    def set_epoch(self, epoch: int) -> None:
        """Choose the shuffled order of the passes from now on."""
        self.pipeline[0].epoch.fill_(whole_number("epoch", epoch, 0))
