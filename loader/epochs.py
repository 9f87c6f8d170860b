"""Where a loader is in the training, and the batches already made for its next pass."""

import os
from collections.abc import Generator
from dataclasses import dataclass
from itertools import count
from typing import Any

from tarfold.loader.batch.batcher import Built
from tarfold.loader.order.state import Position
from tarfold.loader.stream import Stream


@dataclass
class _Kept:
    """A persistent stream, stopped at `position`."""

    batches: Generator[Built, None, None]
    position: Position
    #: All else that must be the same for a pass to take it over.
    settings: tuple[Any, ...]


class Epochs:
    """One replica's place in the training. It moves with the batches that the caller has taken."""

    def __init__(self, start: Position) -> None:
        #: Where the next pass begins, and the batch after the last one handed over. They differ
        #: during a pass, and after a `break`.
        self.start = self.position = start
        self._kept: _Kept | None = None
        #: Counts the calls of `move_to`, so that a pass under way does not undo one.
        self._version = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Epochs, (self.start,)

    def move_to(self, start: Position) -> None:
        self.start = self.position = start
        self._version += 1

    def set_epoch(self, epoch: int) -> None:
        self.move_to(self.start if epoch == self.start.epoch else Position(epoch))

    def begin(self, stream: Stream, persistent: bool) -> Generator[Built, None, None]:
        """Fix where the next pass starts. It reads nothing until a batch is asked for."""
        self.position = self.start
        return self._run(stream, persistent, self.start, self._version)

    def _run(
        self, stream: Stream, persistent: bool, start: Position, version: int
    ) -> Generator[Built, None, None]:
        settings = (os.getpid(), stream.rank, stream.order, stream.finish)
        kept, self._kept = self._kept, None
        if kept and (kept.position, kept.settings) == (start, settings):
            batches = kept.batches
        else:
            batches = stream.batches(
                count(start.epoch) if persistent else [start.epoch], start.step
            )
        del kept
        following, last = Position(start.epoch + 1), stream.order.steps - 1
        handed_on = False
        try:
            for step in range(start.step, last + 1):
                built = [next(batches)]
                if version == self._version:
                    self.position = following if step == last else Position(start.epoch, step + 1)
                    if step > start.step or step == last:
                        self.start = following
                if step == last and persistent:
                    self._kept, handed_on = _Kept(batches, following, settings), True
                # Nothing here keeps the batch, so its memory is free once the caller is done.
                yield built.pop()
        except GeneratorExit:
            if self.start == start:  # only one batch was taken: a peek
                self.position = start
            raise
        finally:
            if not handed_on:
                batches.close()
