"""One rank's batches, made ahead of the caller: windows are fetched, then their steps are built."""

import time
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, count, repeat
from typing import NamedTuple

from tarfold.loader.batch.batcher import Batch, Batcher, BatchTask, Built
from tarfold.loader.fetch.cache.cached import CachedStore
from tarfold.loader.fetch.reader import RawSamples, Reader
from tarfold.loader.fetch.records import parsed
from tarfold.loader.order.tape import Order
from tarfold.loader.order.view import Rows
from tarfold.loader.prefetch.malloc import keep_freed_arrays
from tarfold.loader.prefetch.threads import Threads, core_workers, thread_pools
from tarfold.loader.prefetch.timing import TRANSFER, Spent
from tarfold.shards.errors import DataError
from tarfold.shards.format.features import Feature
from tarfold.shards.workers import ahead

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
    """Runs the four stages for one rank, ahead of the caller."""

    reader: Reader
    view: Rows
    order: Order
    batcher: Batcher
    rank: int
    batch_size: int
    threads: int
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

    def batches(self, epochs: Iterable[int], first_step: int) -> Generator[Built, None, None]:
        """Yield the batches, and any stage's error in its turn. Closing this stops the threads."""
        keep_freed_arrays()
        size = self.batcher.steps_per_task(self.batch_size, self.order.tape.sample_bytes)
        reads = fetches = threads = depth = 0  # all in the caller's thread
        if self.threads:
            reads, fetches = self.reader.store.concurrency, 1
            threads = self.threads + self.processes
            depth = max(min(self.threads, _MOST_AHEAD), _LEAST_AHEAD)
            depth += self.processes if self.batcher.batch_transform else 0
        pools = thread_pools(read=reads, fetch=fetches, decode=threads, build=min(threads, depth))
        with pools as (read, fetch, decode, build), core_workers(self.threads) as workers:
            helpers = Threads(workers, decode)
            windows = (
                (epoch, window, skipped, fetch.submit(self._fetch, epoch, window, read, helpers))
                for epoch, first in zip(epochs, chain([first_step], repeat(0)), strict=False)
                for window in self.order.windows()
                if (skipped := max(first - window.start, 0)) < len(window)
            )

            def submit_tasks() -> Iterator[_Submitted]:
                numbers = count()
                for epoch, window, at, raw in ahead(windows, fetches):
                    while at < len(window):
                        # Images take long, and the first batch must not wait for later ones.
                        is_early = (number := next(numbers)) < depth and self.batcher.decoder.images
                        steps = window[at : at + (1 if is_early else size)]
                        is_timed = number % _TIMED_EVERY == 0 or steps.start == 0
                        work = partial(self._build, epoch, steps, raw, at, is_timed, helpers)
                        yield _Submitted(work, self.batcher, build.submit(work))
                        at += len(steps)

            yield from chain.from_iterable(map(self._result, ahead(submit_tasks(), depth)))

    def _result(self, task: _Submitted) -> Iterable[Built]:
        if task.batcher is self.batcher:
            return task.future.result()
        task.future.cancel()
        return task.work()

    @property
    def _columns(self) -> range:
        return range(self.rank * self.batch_size, (self.rank + 1) * self.batch_size)

    @property
    def _features(self) -> list[Feature]:
        return [form.feature for form in self.batcher.forms.values() if form.feature]

    def _fetch(
        self, epoch: int, window: range, pool: Executor, threads: Threads
    ) -> tuple[RawSamples, float]:
        def fetch(steps: range) -> RawSamples:
            rows = self.view.rows(self.order.positions(epoch, steps, self._columns).ravel())
            return self.reader.fetch(rows, self._features, pool, self.batcher.decoder.caches)

        is_last = window.stop == self.order.steps and self.order.drop_last
        if is_last and self.order.shuffle and isinstance(self.reader.store, CachedStore):
            # The samples that sit out, so that one epoch leaves the cache complete.
            sitting_out = fetch(range(window.stop, window.stop + 1))
            sitting_out, _ = parsed(
                self.reader, sitting_out, self._features, range(self.batch_size)
            )
            self.batcher.decoder.keep_images(sitting_out, threads)
        return fetch(window), time.perf_counter()

    def _build(
        self,
        epoch: int,
        steps: range,
        fetched: Future[tuple[RawSamples, float]],
        skipped: int,
        is_timed: bool,
        threads: Threads,
    ) -> Iterable[Built]:
        """Build the batches of some steps, which come after `skipped` others of their window."""
        raw, fetched_at = fetched.result()
        spent, start = Spent(fetched_at, is_timed), skipped * self.batch_size
        task = BatchTask(raw, start, self.order, epoch, steps, self.rank, self._columns, spent)
        try:
            return self._run(task, threads)
        except DataError:
            if len(steps) == 1:
                raise
        # Once more, a step at a time as the caller asks, so that the error comes in its turn.
        return chain.from_iterable(self._run(one, threads) for one in task.single_steps())

    def _run(self, task: BatchTask, threads: Threads) -> list[Built]:
        with task.spent.decoding():
            samples = range(task.start, task.start + len(task.steps) * self.batch_size)
            raw, start = parsed(self.reader, task.raw, self._features, samples)
            task = replace(task, raw=raw, start=start)
            batches = self.batcher.build(task, threads._replace(timer=task.spent.decoding))
            if self.finish is None:
                return batches
            with task.spent.on(TRANSFER):
                return [built._replace(batch=self.finish(built.batch)) for built in batches]
