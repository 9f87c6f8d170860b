"""Progress on stderr: a bar in a terminal, and a line now and then in a log or a notebook."""

import sys
import threading
import time
from typing import Any, Self

from tqdm import tqdm

from tarfold.cli.text import printable
from tarfold.convert.progress import Progress
from tarfold.shards.sizes import size_text

_SECONDS_BETWEEN_LINES = 10


class ConsoleProgress(Progress):
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._bar: Any = None
        self._stage = ""
        self._total = self._done = 0
        self._last_line = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._end_stage()

    def begin(self, stage: str, total: int, unit: str) -> None:
        self._end_stage()
        self._stage, self._total, self._done = stage, total, 0
        self._last_line = time.monotonic()
        if sys.stderr.isatty():
            unit = unit if unit == "B" else f" {unit}"
            self._bar = tqdm(desc=stage, total=total, unit=unit, unit_scale=total >= 1000)
        else:
            amount = size_text(total) if unit == "B" else f"{total:,} {unit}"
            print(f"{stage}: {amount}", file=sys.stderr)

    def advance(self, amount: int) -> None:
        with self._lock:
            self._done += amount
            if self._bar is not None:
                self._bar.update(amount)
            elif self._stage and time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
                self._last_line = time.monotonic()
                print(f"{self._stage}: {self._done / max(self._total, 1):.0%}", file=sys.stderr)

    def note(self, message: str) -> None:
        tqdm.write(printable(message), file=sys.stderr)

    def warn(self, message: str) -> None:
        tqdm.write(f"warning: {printable(message)}", file=sys.stderr)

    def _end_stage(self) -> None:
        with self._lock:
            if self._bar is not None:
                self._bar.close()
            self._bar = None
