"""One rank's batches, made ahead of the caller: windows are fetched, then their steps are built."""

from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass

from tarfold.loader.batch import Batch, Batcher, Built, Step
from tarfold.loader.fetch import Reader
from tarfold.loader.order import Order
from tarfold.loader.prefetch import ahead, thread_pools
from tarfold.loader.raw import RawSamples
from tarfold.loader.view import View

#: Batches in the making. Decoding is shared out by sample, so a few keep many threads busy.
_LEAST_AHEAD, _MOST_AHEAD = 3, 8


@dataclass(frozen=True)
class Stream:
    reader: Reader
    view: View
    order: Order
    batcher: Batcher
    rank: int
    batch_size: int
    threads: int
    #: The last stage, such as the transfer to a device.
    finish: Callable[[Batch], Batch] | None

    def batches(self, epochs: Iterable[int]) -> Generator[Built, None, None]:
        """An error in any stage is raised here, in its turn. Closing this stops every thread."""
        on = bool(self.threads)
        depth = min(max(self.threads, _LEAST_AHEAD), _MOST_AHEAD) * on
        with thread_pools(
            read=max(self.reader.store.concurrency, min(self.threads, _MOST_AHEAD)) * on,
            fetch=on,
            decode=self.threads,
            build=min(self.threads, depth),
        ) as (read, fetch, decode, build):
            windows = (
                (epoch, steps, fetch.submit(self._fetch, epoch, steps, read))
                for epoch in epochs
                for steps in self.order.windows()
            )

            def submit_steps() -> Iterator[Future[Built]]:
                for epoch, steps, raw in ahead(windows, on):
                    for number in steps:
                        yield build.submit(self._build, epoch, steps, number, raw, decode)

            yield from map(Future.result, ahead(submit_steps(), depth))

    def _fetch(self, epoch: int, steps: range, pool: Executor) -> RawSamples:
        columns = range(self.rank * self.batch_size, (self.rank + 1) * self.batch_size)
        rows = self.view.rows(self.order.positions(epoch, steps, columns).ravel())
        features = [form.feature for form in self.batcher.forms.values() if form.feature]
        return self.reader.fetch(rows, features, pool)

    def _build(
        self, epoch: int, steps: range, number: int, raw: Future[RawSamples], pool: Executor
    ) -> Built:
        start = (number - steps.start) * self.batch_size
        place = number * self.order.global_batch + self.rank * self.batch_size
        real = len(self.view) - place
        step = Step(
            raw.result(), start, start + self.batch_size, real, epoch, number, self.rank, place
        )
        built = self.batcher.build(step, pool)
        return built._replace(batch=self.finish(built.batch)) if self.finish else built
