"""Working ahead of a consumer, by a bounded amount, in threads that stop with it."""

import ctypes
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from tarfold.shards.remote.faults import give_up_on

_T = TypeVar("_T")
_THREAD_NAME = "tarfold"


class _Inline(Executor):
    """Does the work at once, in the caller's thread."""

    def submit(self, fn: Callable[..., _T], /, *args: Any, **kwargs: Any) -> Future[_T]:
        future: Future[_T] = Future()
        future.set_result(fn(*args, **kwargs))
        return future


INLINE = _Inline()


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
