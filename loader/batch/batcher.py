"""From fetched pieces to batches of tensors: through the makers, and the user's transforms."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch

from tarfold.loader.batch.buffers import BufferPool
from tarfold.loader.batch.collate import collate, index_and_mask
from tarfold.loader.batch.makers.maker import Maker, sample_dicts
from tarfold.loader.batch.options import BatchInputs
from tarfold.loader.batch.specs import ColumnSpec
from tarfold.loader.batch.task import Batch, BatchPart, BatchSamples, BatchTask, Built
from tarfold.loader.batch.transforms import Apply, Call
from tarfold.loader.batch.watch import PaddingWatch
from tarfold.loader.decode.crops import Seeds
from tarfold.loader.prefetch.threads import Threads
from tarfold.loader.prefetch.timing import TRANSFORM
from tarfold.shards.errors import DecodeError, UsageError
from tarfold.shards.format.features import INDEX, LABEL, MASK
from tarfold.shards.hashing import derive

#: Enough for a whole chunk of small samples, whose neighbours on the disk then take one read, and
#: for 256 images of 224 x 224.
_TASK_BYTES = 40 * 2**20
# Keys of the generators, apart from those of the order.
_SAMPLE_RNG, _BATCH_RNG, _CROP_RNG = 100, 101, 102


@dataclass(frozen=True)
class Batcher:
    """Builds the batches of a task: decodes, transforms and stacks its samples."""

    inputs: BatchInputs
    makers: Sequence[Maker]
    #: Those of all makers, by key.
    specs: dict[str, ColumnSpec]
    seed: int
    watch: PaddingWatch
    transform: Apply | None = None
    batch_transform: Apply | None = None
    #: Whether its batches go to a device.
    has_device: bool = False
    buffers: BufferPool = field(default_factory=BufferPool)

    @classmethod
    def of(
        cls, inputs: BatchInputs, makers: Sequence[Maker], seed: int, samples: int, is_sorted: bool
    ) -> "Batcher":
        """Make the batcher of a view with so many samples, whose steps may be sorted by length."""
        specs, advice = {spec.key: spec for maker in makers for spec in maker.specs}, {}
        for maker in () if inputs.options.sounds.clip else makers:
            for key, options in maker.padding_advice().items():
                if not (is_sorted and specs[key].varies_by_step):  # which is all that can be done
                    advice[key] = specs[key].beside.length or "", options
        changeable = specs.values() if inputs.options.by_sample else ()
        padded_back = [one.key for one in changeable if one.padded_axes and not one.padding]
        return cls(inputs, makers, specs, seed, PaddingWatch(advice, padded_back, samples))

    def steps_per_task(self, batch_size: int, stored_bytes: int) -> int:
        """Say how many batches to make at once. More are quicker, since the core is called less."""
        if self.transform or self.batch_transform:
            return 1
        size = sum(maker.sample_bytes for maker in self.makers)
        if any(spec.dtype is None or spec.varies_by_step for spec in self.specs.values()):
            size += stored_bytes
        samples = min(_TASK_BYTES // max(size, 1), *(maker.most_samples for maker in self.makers))
        return max(int(samples) // batch_size, 1)

    def build(self, task: BatchTask, threads: Threads) -> list[Built]:
        """Build a task's batches. Work per sample goes to `threads`, and the rest stays here."""
        if len(task.steps) > 1 and any(spec.varies_by_step for spec in self.specs.values()):
            return [built for one in task.single_steps() for built in self.build(one, threads)]
        samples, size = self._samples(task, threads), len(task.columns)
        surviving = _filled([one for one in self.makers if one.survives_transform], samples)
        entries = self._entries(task, samples, surviving)
        self.watch.count(entries, len(task.slots))
        unpadded = len(task.slots) - size + task.real
        entries[MASK][unpadded:] = False
        errors: list[tuple[DecodeError, ...]] = [()] * len(task.steps)
        for slot, error in _failures(samples):
            if slot < unpadded:
                entries[MASK][slot] = False
                errors[slot // size] += (error,)
        batches = _split(entries, len(task.steps))
        if self.batch_transform:
            batches = [self._transform_batch(batches[0], task, {LABEL, MASK, *surviving})]
        return [Built(*pair, task.real, task.spent) for pair in zip(batches, errors, strict=True)]

    def _samples(self, task: BatchTask, threads: Threads) -> BatchSamples:
        """Take the task's samples from those that were fetched."""
        options, seeds = self.inputs.options, None
        if options.framing.is_random or options.sounds.is_random:
            seeds = Seeds((self.seed, task.epoch, _CROP_RNG), task.places)
        if self.batch_transform and not self.inputs.decoders[0].has_media:
            # Arrays that this thread copies are still in its CPU's cache for the transform.
            threads = threads._replace(workers=None)
        fetched = task.fetched.pieces
        parts = (one.part(task.slots, seeds, options.masks_errors, threads) for one in fetched)
        padded = {key: self.specs[key].padded_to(length) for key, length in task.lengths.items()}
        present = [one for one in parts if one is not None]
        is_last = self.has_device and not self.batch_transform
        return BatchSamples(present, self.specs | padded, self.buffers, is_last)

    def _entries(self, task: BatchTask, samples: BatchSamples, own: Batch) -> Batch:
        """Make each key's array or list, beside the `own` that survive a transform."""
        entries = {LABEL: own[LABEL]} if LABEL in own else {}
        index, mask = own[INDEX], np.ones(len(samples), bool)
        if self.transform:
            results = samples.column(partial(self._transformed, task))
            index, mask = index_and_mask(results, index)
            entries |= self._stacked(results, samples)
        else:
            entries |= _filled([one for one in self.makers if not one.survives_transform], samples)
        others = {key: entry for key, entry in own.items() if key not in (LABEL, INDEX)}
        return entries | {INDEX: index, MASK: mask} | others

    def _transformed(self, task: BatchTask, part: BatchPart) -> list[Batch]:
        """Decode a part's samples in the threads, and call the transform on each."""
        places, key = task.places[part.slots].tolist(), derive(self.seed, task.epoch, _SAMPLE_RNG)
        ready = {maker: maker.values(part) for maker in self.makers if maker.makes_all_at_once}

        def some(numbers: range) -> list[Batch]:
            assert self.transform is not None
            own, share = (
                slice(numbers.start, numbers.stop),
                part.between(numbers.start, numbers.stop),
            )
            made = {one: {name: whole[own] for name, whole in ready[one].items()} for one in ready}
            samples = sample_dicts(made.get(one) or one.values(share) for one in self.makers)
            pairs = zip(samples, numbers, strict=True)
            calls = [Call(one, derive(key, places[at]), one[INDEX]) for one, at in pairs]
            before = self.watch.shapes(samples)
            with task.spent.on(TRANSFORM):
                results = self.transform(calls)
            self.watch.compare(before, results)
            return results

        return list(chain.from_iterable(part.run.threads.share_out(some, range(len(part)))))

    def _stacked(self, results: list[Batch], samples: BatchSamples) -> Batch:
        """Stack what a transform has returned, but for `__index__` and `__mask__`."""
        specs, index, entries = samples.specs, samples.index, Batch()
        keys = dict.fromkeys(chain.from_iterable(results))
        # An optional feature keeps its place in a batch in which no sample has it.
        keys |= {key: None for key, spec in specs.items() if spec.beside.present}
        if absent := [key for key, spec in specs.items() if spec.length and key not in keys]:
            raise UsageError(
                f"pad names {absent[0]!r}, which the transform does not return",
                found=", ".join(map(str, keys)),
            )
        as_lists = any(maker.lists_new_keys for maker in self.makers)
        for key in keys:
            if key not in (INDEX, MASK):
                spec = specs.get(key) or ColumnSpec(key, is_listed=as_lists and key != LABEL)
                made = collate(spec, [one.get(key) for one in results], index, self.buffers)
                entries |= {own: one for own, one in made.items() if own == key or own not in keys}
        return entries

    def _transform_batch(self, batch: Batch, task: BatchTask, surviving: set[str]) -> Batch:
        assert self.batch_transform is not None
        (step,) = task.steps
        own = {key: entry for key, entry in batch.items() if key in surviving}
        call = Call(batch, derive(self.seed, task.epoch, _BATCH_RNG, step, task.rank), step)
        with task.spent.on(TRANSFORM):
            return own | self.batch_transform([call])[0]


def _filled(makers: Iterable[Maker], samples: BatchSamples) -> Batch:
    """Make these makers' keys: all at once where a maker can, and else by stacking its values."""
    entries: Batch = {}
    for maker in makers:
        if (filled := maker.fill(samples)) is not None:
            entries |= filled
            continue
        for key, values in samples.columns(maker.values).items():
            spec = samples.specs.get(key) or ColumnSpec(key)
            entries |= collate(spec, values, samples.index, samples.buffers)
    return entries


def _failures(samples: BatchSamples) -> list[tuple[int, DecodeError]]:
    """List the slot of each sample that could not be decoded, with the reason."""
    found: dict[int, DecodeError] = {}
    for part in samples.parts:
        if part.run.failures:
            slots = np.arange(len(samples))[part.slots][part.pieces.owners].tolist()
            found |= {slots[piece]: error for piece, error in part.run.failures.items()}
    return sorted(found.items())


def _split(entries: dict[str, Any], steps: int) -> list[Batch]:
    """Cut a task's entries into its steps' batches, with tensors in place of arrays."""
    columns: list[Iterable[Any]] = []
    for entry in entries.values():
        size = len(entry) // steps
        if isinstance(entry, np.ndarray):
            columns.append(map(torch.from_numpy, entry.reshape(steps, size, *entry.shape[1:])))
        elif steps == 1:
            columns.append([entry])
        else:
            columns.append([entry[at : at + size] for at in range(0, len(entry), size)])
    return [dict(zip(entries, parts, strict=True)) for parts in zip(*columns, strict=True)]
