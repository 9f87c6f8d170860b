"""Progress on stderr: a bar in a terminal, and a line now and then in a log or a notebook."""

import sys
from typing import Any, Self

from tqdm import tqdm

from tarfold.cli.text import printable
from tarfold.convert.progress import Lines
from tarfold.shards.sizes import size_text


class ConsoleProgress(Lines):
    def __init__(self) -> None:
        super().__init__()
        self._bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._end_stage()

    def begin(self, stage: str, total: int, unit: str) -> None:
        self._end_stage()
        super().begin(stage, total, unit)
        if sys.stderr.isatty():
            unit = unit if unit == "B" else f" {unit}"
            self._bar = tqdm(desc=stage, total=total, unit=unit, unit_scale=total >= 1000)
        else:
            amount = size_text(total) if unit == "B" else f"{total:,} {unit}"
            print(f"{stage}: {amount}", file=sys.stderr)

    def advance(self, amount: int) -> None:
        if (bar := self._bar) is None:
            super().advance(amount)
        else:
            with self._lock:
                bar.update(amount)

    def note(self, message: str) -> None:
        tqdm.write(printable(message), file=sys.stderr)

    def warn(self, message: str) -> None:
        tqdm.write(f"warning: {printable(message)}", file=sys.stderr)

    def _end_stage(self) -> None:
        with self._lock:
            if self._bar is not None:
                self._bar.close()
            self._bar = None
