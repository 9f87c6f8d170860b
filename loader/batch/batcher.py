"""From raw samples to one batch of tensors, through the user's transforms."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, compress
from typing import Any, NamedTuple

import numpy as np
import torch

from tarfold.loader.batch.buffers import BufferPool
from tarfold.loader.batch.collate import channels_first, collate, own_columns
from tarfold.loader.batch.forms import Form
from tarfold.loader.batch.gather import can_gather, gather
from tarfold.loader.batch.transforms import Apply, Call
from tarfold.loader.decode.crops import Seeds
from tarfold.loader.decode.decoder import Decoder, SampleRun, is_present
from tarfold.loader.decode.labels import Labeller
from tarfold.loader.fetch.reader import RawSamples
from tarfold.loader.order.tape import Order
from tarfold.loader.prefetch.threads import Threads
from tarfold.loader.prefetch.timing import TRANSFORM, Spent
from tarfold.shards.arrays import Ints
from tarfold.shards.errors import DecodeError, UsageError
from tarfold.shards.format.features import INDEX, LABEL, MASK
from tarfold.shards.hashing import derive

Batch = dict[str, Any]

#: Enough for a whole window of small samples, whose neighbours on the disk then take one read, and
#: for 256 images of 224 x 224.
_TASK_BYTES = 40 * 2**20
# Keys of the generators, apart from those of the order.
_SAMPLE_RNG, _BATCH_RNG, _CROP_RNG = 100, 101, 102


@dataclass(frozen=True)
class BatchTask:
    """One or more consecutive steps of one rank, whose samples lie in `raw` from `start` on."""

    raw: RawSamples
    start: int
    order: Order
    epoch: int
    steps: range
    rank: int
    #: The rank's columns of the global batch.
    columns: range
    spent: Spent

    @cached_property
    def places(self) -> Ints:
        """Each sample's place in the epoch's global order."""
        return self.order.places(self.steps, self.columns).ravel()

    @property
    def real(self) -> int:
        """How many rows of each step are no padding. A padded step is a task of its own."""
        first = self.steps.start * self.order.global_batch + self.columns.start
        return min(max(self.order.tape.samples - first, 0), len(self.columns))

    def single_steps(self) -> Iterator["BatchTask"]:
        for at in range(len(self.steps)):
            start = self.start + at * len(self.columns)
            yield replace(self, start=start, steps=self.steps[at : at + 1])


class Built(NamedTuple):
    """A finished batch, with what the loader counts of it."""

    batch: Batch
    #: Why real samples were masked.
    errors: tuple[DecodeError, ...]
    #: How many rows are real samples.
    samples: int
    spent: Spent


@dataclass(frozen=True)
class Batcher:
    """Builds the batches of a task: decodes, transforms and stacks its samples."""

    forms: dict[str, Form]
    decoder: Decoder
    labeller: Labeller | None
    seed: int
    mask_errors: bool
    transform: Apply | None = None
    batch_transform: Apply | None = None
    buffers: BufferPool = field(default_factory=BufferPool)

    def steps_per_task(self, batch_size: int, stored_bytes: int) -> int:
        """Say how many batches to make at once. In the core, Python's cost is by the call."""
        forms, decoder = self.forms.values(), self.decoder
        if self.transform or self.batch_transform:
            return 1
        in_core = {name for name, images in decoder.images.items() if images.has_native_jpegs}
        for feature in filter(None, (form.feature for form in forms)):
            if decoder.is_decoded_media(feature) and feature.name not in in_core:
                return 1
        size = sum(math.prod(f.shape) * np.dtype(f.dtype).itemsize for f in forms if f.dtype)
        if self.labeller and self.labeller.gives_rows:
            size += 4 * self.labeller.classes
        if any(form.dtype is None for form in forms):
            size += stored_bytes
        return max(_TASK_BYTES // (batch_size * max(size, 1)), 1)

    def build(self, task: BatchTask, threads: Threads) -> list[Built]:
        """Work per sample goes to `threads`; the rest is done in this one."""
        size, real = len(task.columns), task.real
        seeds = None
        if self.decoder.framing.is_random:
            seeds = Seeds((self.seed, task.epoch, _CROP_RNG), task.places)
        stop = task.start + size * len(task.steps)
        run = SampleRun(
            task.raw, task.start, stop, seeds, {} if self.mask_errors else None, threads
        )
        entries: dict[str, Any] = {}
        if self.labeller:
            entries[LABEL] = self.labeller.batch(run.raw, run.start, run.stop)
        if self.transform:
            entries.update(self._transformed(task, run))
        else:
            for form in self.forms.values():
                entries.update(self._feature(form, run))
        entries[INDEX] = entries.pop(INDEX) if self.transform else run.rows.copy()
        entries[MASK] = mask = entries.pop(MASK) if self.transform else np.ones(len(run), bool)
        unpadded = len(run) - size + real
        mask[unpadded:] = False
        errors: list[tuple[DecodeError, ...]] = [()] * len(task.steps)
        for at, error in sorted((run.failures or {}).items()):
            if at - run.start < unpadded:
                mask[at - run.start] = False
                errors[(at - run.start) // size] += (error,)
        batches = _split(entries, len(task.steps))
        if self.batch_transform:
            batches = [self._transform_batch(batches[0], task)]
        return [Built(*pair, real, task.spent) for pair in zip(batches, errors, strict=True)]

    def _transform_batch(self, batch: Batch, task: BatchTask) -> Batch:
        assert self.batch_transform is not None
        (step,) = task.steps
        own = {key: batch[key] for key in (LABEL, INDEX, MASK) if key in batch}
        call = Call(batch, derive(self.seed, task.epoch, _BATCH_RNG, step, task.rank), step)
        with task.spent.on(TRANSFORM):
            return own | self.batch_transform([call])[0]

    def _feature(self, form: Form, run: SampleRun) -> Batch:
        feature = form.feature
        assert feature is not None
        if can_gather(form):
            if self.batch_transform:  # which then finds the batch in this core's cache
                run = run.part(range(len(run)))
            return gather(form, run, self.buffers)
        if form.is_image and not feature.list_axes:
            return self._images(form, run)
        if self.decoder.is_decoded_media(feature) and not form.is_image:
            parts = run.threads.share_out(
                lambda numbers: self.decoder.values(feature, run.part(numbers)), range(len(run))
            )
            values = list(chain.from_iterable(parts))
        else:
            values = self.decoder.values(feature, run)
        return collate(form, values, run.rows, self.buffers)

    def _images(self, form: Form, run: SampleRun) -> Batch:
        """Decode straight into the batch."""
        feature = form.feature
        assert feature is not None
        out = self.buffers.empty((len(run), *form.shape), feature.dtype or "")
        entries, outs = {form.key: channels_first(form, out)}, list(out)
        if form.present_key:
            entries[form.present_key] = present = is_present(feature, run)
            out[~present] = 0
            outs = list(compress(outs, present))
        self.decoder.fill_images(feature, run, outs)
        return entries

    def _transformed(self, task: BatchTask, run: SampleRun) -> Batch:
        parts = run.threads.share_out(
            lambda numbers: self._transform_run(task, run.part(numbers)), range(len(run))
        )
        samples = list(chain.from_iterable(parts))
        keys = dict.fromkeys(chain.from_iterable(samples))
        # An optional feature keeps its place in a batch in which no sample has it.
        keys.update({form.key: None for form in self.forms.values() if form.present_key})
        for form in self.forms.values():
            if form.pad and form.key not in keys:
                raise UsageError(
                    f"pad names {form.key!r}, which the transform does not return",
                    found=", ".join(map(str, keys)),
                )
        rows = run.rows
        entries = own_columns(samples, rows)
        for key in keys:
            if key not in (INDEX, MASK):
                values = [sample.get(key) for sample in samples]
                entries.update(
                    collate(self.forms.get(key) or Form(key), values, rows, self.buffers)
                )
        return entries

    def _transform_run(self, task: BatchTask, run: SampleRun) -> list[Batch]:
        assert self.transform is not None
        columns = {
            key: self.decoder.values(form.feature, run)
            for key, form in self.forms.items()
            if form.feature
        }
        columns[INDEX] = run.rows.tolist()
        if self.labeller:
            columns[LABEL] = self.labeller.samples(run.raw, run.start, run.stop)
        key = derive(self.seed, task.epoch, _SAMPLE_RNG)
        places = task.places[run.start - task.start : run.stop - task.start].tolist()
        calls = [
            Call(
                {name: values[at] for name, values in columns.items() if values[at] is not None},
                derive(key, place),
                columns[INDEX][at],
            )
            for at, place in enumerate(places)
        ]
        with task.spent.on(TRANSFORM):
            return self.transform(calls)


def _split(entries: dict[str, Any], steps: int) -> list[Batch]:
    """Cut a task's entries into its steps' batches, with tensors in place of arrays."""
    columns: list[Iterable[Any]] = []
    for entry in entries.values():
        size = len(entry) // steps
        if isinstance(entry, np.ndarray):
            columns.append(map(torch.from_numpy, entry.reshape(steps, size, *entry.shape[1:])))
        else:
            columns.append([entry[at : at + size] for at in range(0, len(entry), size)])
    return [dict(zip(entries, parts, strict=True)) for parts in zip(*columns, strict=True)]
