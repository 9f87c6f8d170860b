"""Running requests so that their caller can stop waiting for them.

Nothing interrupts a call of obstore, not even Ctrl-C, and a download that drips never times out. So
a read runs in a thread that nobody joins, while its caller waits in Python.
"""

import queue
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, TypeVar

from tarfold.shards.errors import StorageError

_T = TypeVar("_T")
#: Seconds between two looks at whether a result is still wanted.
_LOOKS_EVERY = 0.2
_thread = threading.local()


def give_up_on(*events: threading.Event) -> None:
    """Make this thread stop waiting for its requests once any of the events is set."""
    _thread.events = events


def is_unwanted() -> bool:
    """Say whether this thread should stop waiting: an event is set, or Python is exiting."""
    events = getattr(_thread, "events", ())
    is_exiting = bool(events) and getattr(threading, "_SHUTTING_DOWN", False)
    return is_exiting or any(event.is_set() for event in events)


def pause(seconds: float) -> bool:
    """Sleep, and say whether the request is still wanted."""
    end = time.monotonic() + seconds
    while not is_unwanted() and (left := end - time.monotonic()) > 0:
        time.sleep(min(left, _LOOKS_EVERY))
    return not is_unwanted()


def result_of(future: Future[_T]) -> _T:
    """Wait for a result in short spells, since an endless wait can sleep through a Ctrl-C."""
    while not future.done():
        with suppress(TimeoutError):
            future.exception(_LOOKS_EVERY)
    return future.result()


def pool_until(event: threading.Event, size: int) -> ThreadPoolExecutor:
    """Make threads that give up their requests at `event`, or when the caller would."""
    events = (event, *getattr(_thread, "events", ()))
    return ThreadPoolExecutor(size, initializer=give_up_on, initargs=events)


@contextmanager
def request_pool(size: int) -> Iterator[ThreadPoolExecutor]:
    """Make a pool of threads for requests. On exit, unfinished requests are given up."""
    pool = pool_until(left := threading.Event(), size)
    try:
        yield pool
    finally:
        left.set()
        pool.shutdown(cancel_futures=True)


class ReadThreads:
    """One process's threads for reads: as many as have ever been needed at once."""

    def __init__(self) -> None:
        self._requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)

    def call(self, request: Callable[[Any], _T], client: Any) -> _T:
        """Return `request(client)`, unless the caller stops wanting it."""
        if not is_unwanted():
            future: Future[_T] = Future()
            self._requests.put((future, request, client))
            if not self._idle.acquire(blocking=False):
                threading.Thread(target=self._serve, name="read", daemon=True).start()
            while not is_unwanted():
                if wait([future], _LOOKS_EVERY).done:
                    return future.result()
        raise StorageError("the request was given up")

    def _serve(self) -> None:
        while True:
            _run(*self._requests.get())
            self._idle.release()


def _run(future: Future[_T], request: Callable[[Any], _T], client: Any) -> None:
    try:
        future.set_result(request(client))
    except BaseException as error:
        future.set_exception(error)


@cache
def read_threads_of(pid: int) -> ReadThreads:
    """Return the read threads of a process. A forked child has none of its parent's threads."""
    return ReadThreads()
