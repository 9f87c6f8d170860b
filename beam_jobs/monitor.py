"""The line between a local pipeline's steps and the thread that runs it.

Beam pickles every step, even for threads of one process, so steps find their monitor by its name.
A step's error goes to the monitor and not through Beam, which would log its traceback, retry it and
raise something else.
"""

import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from tarfold.convert.mapping import MapFunction
from tarfold.convert.progress import Progress
from tarfold.convert.task import Task

_T = TypeVar("_T")
_MONITORS: dict[str, "Monitor"] = {}


class _StoppedError(Exception):
    """Ends a step whose work is no longer wanted."""


class Monitor:
    def __init__(self, task: Task, function: MapFunction | None, progress: Progress) -> None:
        self.task = task
        #: The user's `map`, which is called itself and not as a pickled copy.
        self.function = function
        self.progress = progress
        self.result: Any = None
        self.error: Exception | None = None
        self.name = uuid.uuid4().hex
        self._stopped = False
        self._running = 0
        self._changed = threading.Condition()

    def advance(self, amount: int) -> None:
        if self._stopped:
            raise _StoppedError
        self.progress.advance(amount)

    def run(self, step: Callable[..., _T], *args: Any) -> list[_T]:
        """The step's result, or nothing once any step has failed."""
        with self._changed:
            if self._stopped:
                return []
            self._running += 1
        try:
            return [step(self, *args)]
        except Exception as error:
            with self._changed:
                if not self._stopped:
                    self.error, self._stopped = error, True
            return []
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify_all()

    def stop(self) -> None:
        """Return once no step runs or ever will, so that their files can be cleaned up."""
        with self._changed:
            self._stopped = True
            self._changed.wait_for(lambda: not self._running)


@contextmanager
def monitoring(monitor: Monitor) -> Iterator[Monitor]:
    _MONITORS[monitor.name] = monitor
    try:
        yield monitor
    finally:
        monitor.stop()
        del _MONITORS[monitor.name]
    if monitor.error:
        raise monitor.error


def run_step(element: Any, monitor_name: str, step: Callable[..., _T], *args: Any) -> list[_T]:
    """For `beam.FlatMap`: calls `step(monitor, element, *args)`."""
    monitor = _MONITORS.get(monitor_name)
    return monitor.run(step, element, *args) if monitor else []
