"""One rank's batches, made ahead of the caller: chunks are fetched, then their steps are built."""

import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from functools import partial
from itertools import chain, count
from typing import NamedTuple

from tarfold.loader.batch.batcher import Batcher
from tarfold.loader.batch.task import Batch, BatchTask, Built, FetchedPieces, FetchedSteps
from tarfold.loader.fetch.cache.cached import CachedStore
from tarfold.loader.order.schedule import Schedule, Stretch
from tarfold.loader.prefetch.threads import Threads, core_workers, thread_pools
from tarfold.loader.prefetch.timing import TRANSFER, Spent
from tarfold.loader.views.view import View
from tarfold.shards.arrays import Ints
from tarfold.shards.errors import DataError
from tarfold.shards.iterators import ahead
from tarfold.shards.malloc import keep_freed_arrays
from tarfold.shards.storage.store import small_requests
from tarfold.shards.storage.waiting import result_of

#: Tasks under way. Decoding is shared out by sample, so a few keep many threads busy.
_LEAST_AHEAD, _MOST_AHEAD = 3, 8
_TIMED_EVERY = 8


class _Submitted(NamedTuple):
    """The work of building some batches, and the batcher that there was when it was begun."""

    work: Callable[[], Iterable[Built]]
    batcher: Batcher
    future: Future[Iterable[Built]]


@dataclass
class Stream:
    """Runs the stages for one rank, ahead of the caller."""

    view: View
    schedule: Schedule
    batcher: Batcher
    #: For each list that is padded to one of several lengths: its length at each position.
    lengths: Mapping[str, Ints]
    #: The mean size of a sample as it is stored.
    sample_bytes: int
    rank: int
    batch_size: int
    #: Python's, and the core's.
    threads: int
    core_threads: int
    #: Those that run transforms. Each keeps a thread waiting.
    processes: int
    #: The last stage, such as the transfer to a device.
    finish: Callable[[Batch], Batch] | None
    #: The user's transforms as they were when the pass began, or None if that cannot be told.
    transforms: bytes | None = None

    def follow(self, later: "Stream") -> None:
        """Go on as a later pass. If its transforms differ, what was built ahead is built again."""
        if later.transforms is None or later.transforms != self.transforms:
            self.batcher, self.transforms = later.batcher, later.transforms

    def batches(self, epoch: int, step: int, is_endless: bool) -> Generator[Built, None, None]:
        """Yield the batches, and any stage's error in its turn. Closing this stops the threads."""
        keep_freed_arrays()
        size = self.batcher.steps_per_task(self.batch_size, self.sample_bytes)
        decoders = self.batcher.inputs.decoders
        pools, chunks_ahead, depth = thread_pools(read=0, fetch=0, decode=0, build=0), 0, 0
        if self.threads:  # and without them, all is done in the caller's thread
            chunks_ahead, depth = 1, max(min(self.threads, _MOST_AHEAD), _LEAST_AHEAD)
            depth += self.processes if self.batcher.batch_transform else 0
            reads = max(small_requests(one.reader.store) for one in decoders)
            width = self.threads + self.processes
            pools = thread_pools(read=reads, fetch=1, decode=width, build=min(width, depth))
        with pools as (read, fetch, decode, build), core_workers(self.core_threads) as workers:
            threads = Threads(workers, decode)
            stretches = (
                (stretch, fetch.submit(self._fetch, stretch, read, threads))
                for stretch in self.schedule.stretches(epoch, step, is_endless)
            )

            def submit_tasks() -> Iterator[_Submitted]:
                numbers = count()
                for (order_epoch, _, left), fetched in ahead(stretches, chunks_ahead):
                    while left:
                        # Images take long, and the first batch must not wait for later ones.
                        is_early = (number := next(numbers)) < depth and decoders[0].images
                        steps = left[: 1 if is_early else size]
                        is_timed = number % _TIMED_EVERY == 0 or steps.start == 0
                        work = partial(self._build, order_epoch, steps, fetched, is_timed, threads)
                        yield _Submitted(work, self.batcher, build.submit(work))
                        left = left[len(steps) :]

            yield from chain.from_iterable(map(self._result, ahead(submit_tasks(), depth)))

    def _result(self, task: _Submitted) -> Iterable[Built]:
        if task.batcher is self.batcher:
            return result_of(task.future)
        task.future.cancel()
        return task.work()

    @property
    def _columns(self) -> range:
        return range(self.rank * self.batch_size, (self.rank + 1) * self.batch_size)

    def _fetch(self, stretch: Stretch, pool: Executor, threads: Threads) -> FetchedSteps:
        self._complete_cache(stretch, pool, threads)
        lengths, positions = {}, self.schedule.positions(stretch, self._columns)
        if self.lengths:  # which follow from all ranks' samples
            longest = self.schedule.longest(stretch, list(self.lengths.values()))
            for key, own in zip(self.lengths, longest, strict=True):
                lengths[key] = self.batcher.specs[key].shortest_fit(own)
        pieces = self._fetch_pieces(positions.ravel(), pool)
        return FetchedSteps(stretch.steps, pieces, lengths, time.perf_counter())

    def _fetch_pieces(self, positions: Ints, pool: Executor) -> list[FetchedPieces]:
        decoders = self.batcher.inputs.decoders
        return [FetchedPieces.fetch(decoders, one, pool) for one in self.view.pieces(positions)]

    def _complete_cache(self, stretch: Stretch, pool: Executor, threads: Threads) -> None:
        """With an epoch's last steps, fetch the samples that sit out, if a cache keeps them."""
        if not isinstance(self.batcher.inputs.decoders[0].reader.store, CachedStore):
            return
        left = self.schedule.order.sitting_out(stretch.epoch, stretch.steps.stop, self._columns)
        for one in () if left is None else self._fetch_pieces(left, pool):
            one.decoder.keep_images(one.fetched.samples(), threads)

    def _build(
        self,
        epoch: int,
        steps: range,
        fetching: Future[FetchedSteps],
        is_timed: bool,
        threads: Threads,
    ) -> Iterable[Built]:
        """Build the batches of some steps."""
        fetched = fetching.result()
        spent, order = Spent(fetched.time, is_timed), self.schedule.order
        task = BatchTask(fetched, order, epoch, steps, self.rank, self._columns, spent)
        try:
            return self._run(task, threads)
        except DataError:
            if len(steps) == 1:
                raise
        # Once more, a step at a time as the caller asks, so that the error comes in its turn.
        return chain.from_iterable(self._run(one, threads) for one in task.single_steps())

    def _run(self, task: BatchTask, threads: Threads) -> list[Built]:
        with task.spent.decoding():
            batches = self.batcher.build(task, threads._replace(timer=task.spent.decoding))
            if self.finish is None:
                return batches
            with task.spent.on(TRANSFER):
                return [built._replace(batch=self.finish(built.batch)) for built in batches]
