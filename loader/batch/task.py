"""The work of building some batches, from the fetched pieces to the result.

`FetchedSteps` holds a chunk's pieces, with a `FetchedPieces` for each component of the view. A
`BatchTask` takes some of its steps. Their samples are `BatchSamples`, which the makers read a
`BatchPart` at a time. The result is a `Built` for each step.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tarfold.loader.batch.buffers import BufferPool
from tarfold.loader.batch.specs import ColumnSpec
from tarfold.loader.decode.crops import Seeds
from tarfold.loader.decode.decoder import Decoder, SampleRun
from tarfold.loader.fetch.own import Fetched
from tarfold.loader.fetch.pieces import Pieces
from tarfold.loader.order.mixing import MixOrder
from tarfold.loader.order.tape import Order, places_of
from tarfold.loader.prefetch.threads import Threads
from tarfold.loader.prefetch.timing import Spent
from tarfold.shards.arrays import Ints
from tarfold.shards.errors import DecodeError

Batch = dict[str, Any]


@dataclass(frozen=True)
class BatchPart:
    """The samples that one dataset gives to the batches that are being built.

    Its length counts samples, and that of `run` pieces. A maker gets a value for each piece from
    `decoder.values(decoder.features[key], run)`.
    """

    decoder: Decoder
    pieces: Pieces
    run: SampleRun
    #: The rows of the batches that the samples fill.
    slots: Ints | slice

    def __len__(self) -> int:
        return len(self.pieces.index)

    def between(self, start: int, stop: int) -> "BatchPart":
        """Return some consecutive samples, for one thread to decode alone."""
        pieces, first, last = self.pieces.between(start, stop)
        return BatchPart(self.decoder, pieces, self.run.between(first, last), slice(None))


@dataclass(frozen=True)
class FetchedPieces:
    """The pieces that one dataset gives to some steps, with their bytes at hand."""

    decoder: Decoder
    pieces: Pieces
    fetched: Fetched

    @classmethod
    def fetch(cls, decoders: Sequence[Decoder], pieces: Pieces, pool: Executor) -> "FetchedPieces":
        """Fetch what the decoder of the pieces' dataset needs."""
        decoder = decoders[pieces.component]
        features = list(decoder.features.values())
        fetched = decoder.reader.fetch(
            pieces.rows, pieces.entries, features, pool, decoder.caches, pieces.slices
        )
        return cls(decoder, pieces, fetched)

    def part(
        self, slots: range, seeds: Seeds | None, masks_errors: bool, threads: Threads
    ) -> BatchPart | None:
        """Return the samples that go in these slots, ready to decode, or None if there are none."""
        start, stop = slots.start, slots.stop
        own: Ints | slice = slice(None)
        if self.pieces.slots is not None:
            start, stop = self.pieces.slots.searchsorted([start, stop]).tolist()
            own = self.pieces.slots[start:stop] - slots.start
        if start == stop:
            return None
        pieces, first, last = self.pieces.between(start, stop)
        seeds = seeds and seeds.only(own).only(pieces.owners)  # a sample's pieces are cut alike
        failures = dict[int, Any]() if masks_errors else None
        run = SampleRun(self.fetched.samples(first, last), seeds, failures, threads)
        return BatchPart(self.decoder, pieces, run, own)


@dataclass(frozen=True)
class BatchSamples:
    """All samples of the batches that are being built, and where to put them."""

    parts: Sequence[BatchPart]
    #: By key, with these steps' lengths.
    specs: Mapping[str, ColumnSpec]
    buffers: BufferPool
    #: Whether the batches go straight to a device, where a maker may have its work finished.
    has_device: bool = False

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    @property
    def index(self) -> Ints:
        """Each sample's `__index__`."""
        index: Ints = self.column(lambda part: part.pieces.index)
        return index

    def column(self, make: Callable[[BatchPart], Any]) -> Any:
        """Make an array or a list for each part, and join them with each entry in its slot."""
        return self._joined(list(map(make, self.parts)))

    def columns(self, make: Callable[[BatchPart], Mapping[str, Any]]) -> dict[str, Any]:
        """Make a dict of arrays or lists for each part, and join those of each key."""
        made = list(map(make, self.parts))
        return {key: self._joined([one[key] for one in made]) for key in made[0]}

    def _joined(self, made: list[Any]) -> Any:
        if len(made) == 1:
            return made[0]
        pairs = zip(self.parts, made, strict=True)
        if isinstance(made[0], np.ndarray):
            out = np.empty((len(self), *made[0].shape[1:]), made[0].dtype)
            for part, own in pairs:
                out[part.slots] = own
            return out
        entries: list[Any] = [None] * len(self)
        for part, own in pairs:
            for slot, entry in zip(np.arange(len(self))[part.slots].tolist(), own, strict=True):
                entries[slot] = entry
        return entries


class FetchedSteps(NamedTuple):
    """A rank's samples of consecutive steps."""

    steps: range
    pieces: list[FetchedPieces]
    #: By the key of a list that is padded to one of several lengths, each step's.
    lengths: Mapping[str, Ints]
    #: When the fetching ended.
    time: float


@dataclass(frozen=True)
class BatchTask:
    """One or more consecutive steps of one rank."""

    fetched: FetchedSteps
    order: Order | MixOrder
    epoch: int
    steps: range
    rank: int
    #: The rank's columns of the global batch.
    columns: range
    spent: Spent

    @property
    def slots(self) -> range:
        """Where its samples are among the fetched ones."""
        start = (self.steps.start - self.fetched.steps.start) * len(self.columns)
        return range(start, start + len(self.steps) * len(self.columns))

    @cached_property
    def places(self) -> Ints:
        """Each sample's place in the epoch's global order."""
        return places_of(self.steps, self.columns, self.order.global_batch).ravel()

    @property
    def real(self) -> int:
        """How many rows of each step are no padding. A padded step is a task of its own."""
        return self.order.real(self.steps.start, self.columns)

    @property
    def lengths(self) -> dict[str, int]:
        """The lengths of its first step."""
        at = self.steps.start - self.fetched.steps.start
        return {key: int(own[at]) for key, own in self.fetched.lengths.items()}

    def single_steps(self) -> Iterator["BatchTask"]:
        return (replace(self, steps=range(step, step + 1)) for step in self.steps)


class Built(NamedTuple):
    """A finished batch, with what the loader counts of it."""

    batch: Batch
    #: Why real samples were masked.
    errors: tuple[DecodeError, ...]
    #: How many rows are real samples.
    samples: int
    spent: Spent
