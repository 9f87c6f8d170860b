"""Working ahead of a consumer, by a bounded amount, in threads that stop with it."""

import ctypes
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

from tarfold import core
from tarfold.shards.remote.faults import give_up_on

if TYPE_CHECKING:
    import tarfold.core._native as _native

#: The core's own threads. With None, it works in the thread that calls it.
Workers: TypeAlias = "_native.Workers | None"

_T = TypeVar("_T")
_THREAD_NAME = "tarfold"
#: Samples per task of a Python thread: enough to be worth a task, few enough to share out evenly.
_CHUNK = 8


class _Inline(Executor):
    """Does the work at once, in the caller's thread."""

    def submit(self, fn: Callable[..., _T], /, *args: Any, **kwargs: Any) -> Future[_T]:
        future: Future[_T] = Future()
        future.set_result(fn(*args, **kwargs))
        return future


INLINE = _Inline()


class Threads(NamedTuple):
    """Who does the work that is per sample. By default, the caller."""

    workers: Workers = None
    #: For what the core leaves to Python.
    pool: Executor = INLINE
    #: Entered around each of the pool's tasks.
    timer: Callable[[], AbstractContextManager[None]] = nullcontext

    def share_out(self, work: Callable[[Any], _T], numbers: Sequence[int]) -> list[_T]:
        """Call `work` on slices of the numbers, side by side, and return its results in order."""

        def timed(chunk: Sequence[int]) -> _T:
            with self.timer():
                return work(chunk)

        chunks = [numbers[at : at + _CHUNK] for at in range(0, len(numbers), _CHUNK)]
        return list(map(work, chunks) if self.pool is INLINE else self.pool.map(timed, chunks))


@contextmanager
def core_workers(count: int) -> Iterator[Workers]:
    """Start the core's threads, if there is a core. Leaving drops all waiting work."""
    workers = core.native.start_workers(count) if core.is_native else None
    try:
        yield workers
    finally:
        if workers is not None:
            core.native.stop_workers(workers)


def ahead(items: Iterable[_T], count: int) -> Iterator[_T]:
    """Pull `count` more items than were asked for. Where pulling submits work, it prefetches."""
    waiting: deque[_T] = deque()
    for item in items:
        waiting.append(item)
        del item
        if len(waiting) > count:
            yield waiting.popleft()
    while waiting:
        yield waiting.popleft()


def _begin_thread(unwanted: threading.Event) -> None:
    give_up_on(unwanted)
    # Or, woken for a task, it could push the trainer off its CPU. Its share of them is the same.
    with suppress(AttributeError, OSError):
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    # Or each of these threads would start an OpenMP team as large as the machine. torch's own
    # setting would reach the caller's threads too.
    sys.modules["torch"].get_num_threads()  # its set-up for this thread would undo the next call
    with suppress(AttributeError):
        ctypes.CDLL(None).omp_set_num_threads(1)


@contextmanager
def thread_pools(**sizes: int) -> Iterator[list[Executor]]:
    """A pool for each size, where 0 means the caller's thread. Leaving drops all waiting work."""
    unwanted = threading.Event()
    pools: list[Executor] = [
        ThreadPoolExecutor(size, f"{_THREAD_NAME}-{name}", _begin_thread, (unwanted,))
        if size
        else INLINE
        for name, size in sizes.items()
    ]
    try:
        yield pools
    finally:
        unwanted.set()
        for pool in pools:
            pool.shutdown(wait=False, cancel_futures=True)
        # The garbage collector may end a pass from one of its own threads, which cannot wait.
        if not threading.current_thread().name.startswith(_THREAD_NAME):
            for pool in pools:
                pool.shutdown()
