"""Which samples each step takes: arithmetic on positions, with no I/O and no talk between ranks.

A shuffled epoch is a *tape* of all samples: blocks of neighbours, in a permuted order. The tape is
cut into *chunks* of a few steps. A chunk has one *column* of adjacent samples per place in the
global batch, shuffled within itself, and step t takes entry t of every column. A rank owns adjacent
columns, so it reads long runs, and the global batches do not depend on the number of ranks.

Blocks ignore the borders of shards; one that crosses a border is two reads. That makes them equal
in length, so a Feistel permutation finds any place on the tape in constant time and memory.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from tarfold import core
from tarfold.shards.arrays import Ints
from tarfold.shards.hashing import derive, permute, scramble

Shuffle = bool | Literal["full"]

COLUMN_BYTES = 2_000_000
_BLOCK_BYTES = 8_000_000
_SHIFT, _BLOCKS, _ROTATION, _COLUMNS, _RUNS, _FULL, _DRAWS = range(7)


@dataclass(frozen=True)
class Tape:
    """A seeded order of `samples` positions for every epoch. This is order 1."""

    number: ClassVar[int] = 1
    samples: int
    #: The mean size of a sample in the shards.
    sample_bytes: int
    seed: int

    @property
    def chunk_steps(self) -> int:
        return min(max(COLUMN_BYTES // self.sample_bytes, 4), 64)

    @property
    def block(self) -> int:
        """Samples per block. Without the cap in samples, tiny ones would barely mix."""
        return min(max(_BLOCK_BYTES // self.sample_bytes, 1), 4 * self.chunk_steps)

    def at(self, epoch: int, places: Ints) -> Ints:
        """Return the samples at these places of the epoch's tape, in constant time for each."""
        rotation, shift, key = self._turns(epoch)
        slot, within = np.divmod((places + rotation) % self.samples, self.block)
        is_new = np.diff(slot, prepend=-1) != 0
        blocks = slot[is_new]
        whole = blocks < self.samples // self.block  # the short block stays last
        blocks[whole] = permute(key, blocks[whole], self.samples // self.block)
        samples: Ints = blocks[np.cumsum(is_new) - 1] * self.block + within + shift
        return samples % self.samples

    def chunk(self, epoch: int, start: int, steps: int, columns: int) -> Ints:
        """Return [step, column]: `steps` adjacent samples per column from `start`, shuffled."""
        key = derive(self.seed, epoch, _COLUMNS)
        if core.is_native and self.number == 1:
            tape = (self.samples, self.block, *self._turns(epoch))
            out = np.empty((steps, columns), np.int64)
            core.native.fill_chunk(tape, key, start, steps, out)
            return out
        places = np.arange(start, start + steps * columns)
        samples = self.at(epoch, places).reshape(columns, steps)
        keys = scramble(key, places).reshape(columns, steps)
        return np.take_along_axis(samples, np.argsort(keys, axis=1), axis=1).T

    def mixed(self, epoch: int, start: int, stop: int) -> Ints:
        """Return a run of the tape, shuffled as a whole."""
        places = np.arange(start, stop)
        return self.at(epoch, places)[np.argsort(scramble(derive(self.seed, epoch, _RUNS), places))]

    def _turns(self, epoch: int) -> tuple[int, int, int]:
        """Return the epoch's rotation and shift, and the key that permutes its blocks.

        The rotation gives every sample the same chance to be at the end, which may sit out. The
        shift moves the cuts between the blocks.
        """
        rotation, shift, key = (derive(self.seed, epoch, n) for n in (_ROTATION, _SHIFT, _BLOCKS))
        return rotation % self.samples, shift % self.samples, key


@dataclass(frozen=True)
class Order:
    """Cuts a tape into the steps of an epoch, for one size of global batch."""

    tape: Tape
    global_batch: int
    shuffle: Shuffle
    drop_last: bool
    #: In place of a shuffle: the samples for a key and some places.
    draw: Callable[[int, Ints], Ints] | None = None
    #: After the shuffle: the samples for a key and the positions that it gave.
    redraw: Callable[[int, Ints], Ints] | None = None
    least_chunk: int = 1

    @property
    def steps(self) -> int:
        whole, rest = divmod(self.tape.samples, self.global_batch)
        return whole + 1 if rest and not self.drop_last else whole

    @property
    def remainder(self) -> int:
        """The real samples of a last step that is padded, or else 0."""
        return 0 if self.drop_last else self.tape.samples % self.global_batch

    @property
    def chunk_steps(self) -> int:
        return max(self.tape.chunk_steps, self.least_chunk)

    @property
    def reads_columns(self) -> bool:
        return self.shuffle is True and not self.draw

    @property
    def edges(self) -> Ints:
        """The position at which each view begins, and then their total length."""
        return np.array([0, self.tape.samples])

    def chunk_at(self, step: int) -> range:
        """Return the steps of the chunk that has this one. A padded step has one of its own."""
        whole, start = self.tape.samples // self.global_batch, step - step % self.chunk_steps
        if step >= whole:
            return range(step, step + 1)
        return range(start, min(start + self.chunk_steps, whole))

    def real(self, step: int, columns: range) -> int:
        """Count the entries of a step that are no padding."""
        first = step * self.global_batch + columns.start
        return min(max(self.tape.samples - first, 0), len(columns))

    def sitting_out(self, epoch: int, step: int, columns: range) -> Ints | None:
        """If a shuffled epoch ends before this step, return the samples that it would have had."""
        if step != self.steps or not (self.drop_last and self.shuffle):
            return None
        return self.positions(epoch, range(step, step + 1), columns).ravel()

    def at(self, epoch: int, places: Ints) -> Ints:
        """Return the samples at some places of an epoch that is not cut into columns."""
        if self.draw:
            return self.draw(derive(self.tape.seed, epoch, _DRAWS), places)
        if self.shuffle == "full":
            return permute(derive(self.tape.seed, epoch, _FULL), places, self.tape.samples)
        return self.tape.at(epoch, places) if self.shuffle else places

    def positions(self, epoch: int, chunk: range, columns: range) -> Ints:
        """Return the samples of a chunk as [step, column]. Padding starts the epoch over."""
        if self.reads_columns:
            start = chunk.start * self.global_batch + columns.start * len(chunk)
            found = self.tape.chunk(epoch, start, len(chunk), len(columns))
        else:
            places = places_of(chunk, columns, self.global_batch).ravel()
            found = self.at(epoch, places % self.tape.samples)
        return self.redrawn(epoch, found.ravel()).reshape(len(chunk), -1)

    def redrawn(self, epoch: int, positions: Ints) -> Ints:
        """Return the samples that the weights make of these, if there are any."""
        if self.redraw is None:
            return positions
        return self.redraw(derive(self.tape.seed, epoch, _DRAWS), positions)


def places_of(steps: range, columns: range, global_batch: int) -> Ints:
    """Return each entry's place in the epoch's global order, as [step, column]."""
    firsts = np.arange(steps.start, steps.stop)[:, None] * global_batch
    return firsts + np.arange(columns.start, columns.stop)
