"""Which epoch a loader's next pass is, and the batches already made for it."""

import os
from collections.abc import Generator
from dataclasses import dataclass
from itertools import count
from typing import Any

from tarfold.loader.batch import Built
from tarfold.loader.stream import Stream


@dataclass
class _Kept:
    """A persistent stream, stopped at the first step of `epoch`."""

    batches: Generator[Built, None, None]
    epoch: int
    #: All else that must be the same for a pass to take it over.
    settings: tuple[Any, ...]


class Epochs:
    """One replica's place in the training. It moves with the batches that the caller has taken."""

    def __init__(self, epoch: int = 0) -> None:
        self.next = epoch
        self._kept: _Kept | None = None
        #: Counts the calls of `set`, so that a pass under way does not undo one.
        self._version = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Epochs, (self.next,)

    def set(self, epoch: int) -> None:
        self.next = epoch
        self._version += 1

    def start(self, stream: Stream, persistent: bool) -> Generator[Built, None, None]:
        """The pass's epoch is fixed by this call; nothing is read until a batch is asked for."""
        return self._run(stream, persistent, self.next, self._version)

    def _run(
        self, stream: Stream, persistent: bool, epoch: int, version: int
    ) -> Generator[Built, None, None]:
        settings = (os.getpid(), stream.rank, stream.order, stream.finish)
        kept, self._kept = self._kept, None
        if kept and (kept.epoch, kept.settings) == (epoch, settings):
            batches = kept.batches
        else:
            batches = stream.batches(count(epoch) if persistent else [epoch])
        del kept
        last = stream.order.steps - 1
        handed_on = False
        try:
            for step in range(last + 1):
                built = [next(batches)]
                # Taking only the first batch is a peek, which leaves the epoch as it is.
                if (step > 0 or step == last) and version == self._version:
                    self.next = epoch + 1
                if step == last and persistent:
                    self._kept, handed_on = _Kept(batches, epoch + 1, settings), True
                # Nothing here keeps the batch, so its memory is free once the caller is done.
                yield built.pop()
        finally:
            if not handed_on:
                batches.close()
