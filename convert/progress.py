"""How long work reports to whoever waits for it."""

import sys
import threading
import time

_SECONDS_BETWEEN_LINES = 10


class Progress:
    """Hears each stage begin and advance, from any thread. This one says nothing."""

    def begin(self, stage: str, total: int, unit: str) -> None:
        """`unit` is "B" for bytes, or a plural noun."""

    def advance(self, amount: int) -> None:
        """More of the current stage is done."""

    def note(self, message: str) -> None:
        """Something that is good to know."""

    def warn(self, message: str) -> None:
        """Something that the user should know, and that does not stop the work."""


class Lines(Progress):
    """A line on stderr now and then, as suits a log or a notebook. A short stage gets none."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._stage = ""
        self._total = self._done = 0
        self._last_line = 0.0

    def begin(self, stage: str, total: int, unit: str) -> None:
        self._stage, self._total, self._done = stage, total, 0
        self._last_line = time.monotonic()

    def advance(self, amount: int) -> None:
        with self._lock:
            self._done += amount
            if self._stage and time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
                self._last_line = time.monotonic()
                print(f"{self._stage}: {self._done / max(self._total, 1):.0%}", file=sys.stderr)
