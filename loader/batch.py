"""From raw samples to one batch of tensors, through the user's transforms."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from tarfold.loader.buffers import BufferPool
from tarfold.loader.collate import channels_first, collate
from tarfold.loader.decode import Decoder, Failures, is_present
from tarfold.loader.forms import Form
from tarfold.loader.gather import can_gather, gather
from tarfold.loader.labels import Labeller
from tarfold.loader.prefetch import INLINE
from tarfold.loader.raw import RawSamples
from tarfold.loader.stats import TRANSFORM, Spent
from tarfold.loader.transforms import Apply, Call
from tarfold.shards.errors import DecodeError, UsageError, explain
from tarfold.shards.hashing import Ints, derive
from tarfold.shards.schema import INDEX, LABEL, MASK

Batch = dict[str, Any]
_T = TypeVar("_T")

#: Samples per task of a decoding thread: enough to be worth a task, few enough to share out evenly.
_CHUNK = 8
_TASK_BYTES = 12 * 2**20
# Keys of the generators, apart from those of the order.
_SAMPLE_RNG, _BATCH_RNG, _CROP_RNG = 100, 101, 102


@dataclass(frozen=True)
class Task:
    """One or more consecutive steps of one rank: samples `start` to `stop` of `raw`."""

    raw: RawSamples
    start: int
    stop: int
    epoch: int
    steps: range
    rank: int
    #: [step, column]: each sample's place in the epoch's global order.
    places: Ints
    #: Places from here on pad the last batch.
    samples: int
    spent: Spent

    def place(self, at: int) -> int:
        return int(self.places.flat[at - self.start])


class Built(NamedTuple):
    batch: Batch
    #: Why real samples were masked.
    errors: list[DecodeError]
    #: How many rows are real samples.
    samples: int
    spent: Spent


@dataclass(frozen=True)
class Batcher:
    forms: dict[str, Form]
    decoder: Decoder
    labeller: Labeller | None
    seed: int
    mask_errors: bool
    transform: Apply | None = None
    batch_transform: Apply | None = None
    buffers: BufferPool = field(default_factory=BufferPool)

    def steps_per_task(self, batch_size: int, stored_bytes: int) -> int:
        """Small batches are made several at a time, since each NumPy call gives up the GIL."""
        forms = self.forms.values()
        if self.transform or self.batch_transform:
            return 1
        if any(form.feature and self.decoder.is_decoded_media(form.feature) for form in forms):
            return 1
        size = sum(math.prod(f.shape) * np.dtype(f.dtype).itemsize for f in forms if f.dtype)
        if self.labeller and self.labeller.kind == "multi":
            size += 4 * self.labeller.classes
        return max(_TASK_BYTES // (batch_size * max(size, stored_bytes)), 1)

    def build(self, task: Task, pool: Executor) -> list[Built]:
        """Work per sample goes to `pool`; the rest is done in this thread."""
        if self.decoder.crop:
            decoder = replace(self.decoder, crop_seed=partial(self._crop_seed, task))
            return replace(self, decoder=decoder)._build(task, pool)
        return self._build(task, pool)

    def _build(self, task: Task, pool: Executor) -> list[Built]:
        failures: Failures = {} if self.mask_errors else None
        entries: dict[str, Any] = {}
        if self.labeller:
            entries[LABEL] = self.labeller.batch(task.raw, task.start, task.stop)
        if self.transform:
            entries.update(self._transformed(task, pool, failures))
        else:
            for form in self.forms.values():
                entries.update(self._feature(form, task, pool, failures))
        entries[INDEX] = task.raw.rows[task.start : task.stop].copy()
        entries[MASK] = mask = task.places.ravel() < task.samples
        size = task.places.shape[1]
        errors: list[list[DecodeError]] = [[] for _ in task.steps]
        for at, error in sorted((failures or {}).items()):
            if mask[at - task.start]:
                mask[at - task.start] = False
                errors[(at - task.start) // size].append(error)
        return [
            Built(
                self._finish(entries, slice(n * size, (n + 1) * size), task, step),
                errors[n],
                min(max(task.samples - task.place(task.start + n * size), 0), size),
                task.spent,
            )
            for n, step in enumerate(task.steps)
        ]

    def _finish(self, entries: dict[str, Any], part: slice, task: Task, step: int) -> Batch:
        batch = {
            key: torch.from_numpy(entry[part]) if isinstance(entry, np.ndarray) else entry[part]
            for key, entry in entries.items()
        }
        if not self.batch_transform:
            return batch
        own = {key: batch[key] for key in (LABEL, INDEX, MASK) if key in batch}
        call = Call(batch, derive(self.seed, task.epoch, _BATCH_RNG, step, task.rank), step)
        with task.spent.on(TRANSFORM):
            return own | self.batch_transform([call])[0]

    def _feature(self, form: Form, task: Task, pool: Executor, failures: Failures) -> Batch:
        feature = form.feature
        assert feature is not None
        if can_gather(form):
            return gather(form, task.raw, task.start, task.stop)
        if form.is_image and not feature.list_axes:
            return self._images(form, task, pool, failures)
        decode = partial(self.decoder.values, feature, task.raw, failures=failures)
        if self.decoder.is_decoded_media(feature):
            values = list(_in_chunks(pool, decode, task))
        else:
            values = decode(task.start, task.stop)
        return collate(form, values, task.raw.rows[task.start : task.stop], self.buffers)

    def _images(self, form: Form, task: Task, pool: Executor, failures: Failures) -> Batch:
        """Decode straight into the batch."""
        feature, raw = form.feature, task.raw
        assert feature is not None
        out = self.buffers.empty((task.stop - task.start, *form.shape), feature.dtype or "")

        def decode(start: int, stop: int) -> Sequence[None]:
            for at, members in enumerate(raw.members[feature.name].data(start, stop), start):
                if members:
                    self.decoder.item(feature, members[0], raw, at, failures, out[at - task.start])
                else:
                    out[at - task.start] = 0
            return ()

        list(_in_chunks(pool, decode, task))
        entries = {form.key: channels_first(form, out)}
        if form.present_key:
            entries[form.present_key] = is_present(feature, raw, task.start, task.stop)
        return entries

    def _transformed(self, task: Task, pool: Executor, failures: Failures) -> Batch:
        samples = list(_in_chunks(pool, partial(self._transform_run, task, failures), task))
        keys = dict.fromkeys(chain.from_iterable(samples))
        # An optional feature keeps its place in a batch in which no sample has it.
        keys.update({form.key: None for form in self.forms.values() if form.present_key})
        for form in self.forms.values():
            if form.pad and form.key not in keys:
                raise UsageError(
                    explain(
                        f"pad names {form.key!r}, which the transform does not return",
                        found=", ".join(map(str, keys)),
                    )
                )
        rows, entries = task.raw.rows[task.start : task.stop], {}
        for key in keys:
            if key not in (INDEX, MASK):
                values = [sample.get(key) for sample in samples]
                entries.update(
                    collate(self.forms.get(key) or Form(key), values, rows, self.buffers)
                )
        return entries

    def _transform_run(self, task: Task, failures: Failures, start: int, stop: int) -> list[Batch]:
        assert self.transform is not None
        columns = {
            key: self.decoder.values(form.feature, task.raw, start, stop, failures)
            for key, form in self.forms.items()
            if form.feature
        }
        columns[INDEX] = task.raw.rows[start:stop].tolist()
        if self.labeller:
            columns[LABEL] = self.labeller.samples(task.raw, start, stop)
        key = derive(self.seed, task.epoch, _SAMPLE_RNG)
        calls = [
            Call(
                {name: values[at] for name, values in columns.items() if values[at] is not None},
                derive(key, task.place(start + at)),
                columns[INDEX][at],
            )
            for at in range(stop - start)
        ]
        with task.spent.on(TRANSFORM):
            return self.transform(calls)

    def _crop_seed(self, task: Task, at: int) -> int:
        return derive(self.seed, task.epoch, _CROP_RNG, task.place(at))


def _in_chunks(
    pool: Executor, work: Callable[[int, int], Iterable[_T]], task: Task
) -> Iterator[_T]:
    def timed(start: int, stop: int) -> Iterable[_T]:
        with task.spent.decoding():
            return work(start, stop)

    starts = range(task.start, task.stop, _CHUNK)
    ends = [*starts[1:], task.stop]
    return chain.from_iterable(pool.map(work if pool is INLINE else timed, starts, ends))
