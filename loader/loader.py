"""`Loader`: the options, the rank and the epoch, around a stream of batches."""

import inspect
import logging
import sys
import time
import warnings
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache
from typing import Any, Literal

import torch

from tarfold import core
from tarfold.loader.augment.floats import finishing
from tarfold.loader.augment.reading import read_recipe
from tarfold.loader.batch.batcher import Batcher
from tarfold.loader.batch.memory import naming_the_options
from tarfold.loader.batch.options import AFFINE, BatchOptions
from tarfold.loader.batch.padding import Pad, checked_pads
from tarfold.loader.batch.task import Batch, Built
from tarfold.loader.batch.transforms import Processes, Transform, snapshot
from tarfold.loader.batch.trial import fitted
from tarfold.loader.batch.tv_tensors import torchvision_pitfalls, with_tv_tensors
from tarfold.loader.dataset import Dataset, view_of
from tarfold.loader.decode.boxes import Boxes
from tarfold.loader.decode.crops import Crop, CropSpec
from tarfold.loader.decode.framing import Framing
from tarfold.loader.decode.sounds import Clip, SoundOptions
from tarfold.loader.devices import Pin, Transfer, as_device, transfer_to
from tarfold.loader.notebook import Glimpse, loader_view
from tarfold.loader.order import state
from tarfold.loader.order.draws import Weights
from tarfold.loader.order.ranks import (
    Ranks,
    find_ranks,
    given_ranks,
    ranks_on_this_host,
    require_own_thread,
    thread_replica,
)
from tarfold.loader.order.schedule import Buckets, Schedule
from tarfold.loader.order.state import Position
from tarfold.loader.order.tape import Shuffle
from tarfold.loader.predictions.origin import mark, origin_for
from tarfold.loader.prefetch.timing import Meter
from tarfold.loader.runtime.epochs import Epochs
from tarfold.loader.runtime.stream import Stream
from tarfold.loader.trainers import TrainerHooks, refuse_second_split
from tarfold.loader.views.mix import Mix
from tarfold.loader.views.sampling import Sampling, lengths_for, step_lengths
from tarfold.loader.views.unmoved import unmoved_warnings
from tarfold.shards.arguments import (
    explaining,
    one_of,
    refuse_option,
    switch,
    text,
    texts,
    whole_number,
    wrong,
)
from tarfold.shards.errors import UsageError
from tarfold.shards.iterators import in_one_process
from tarfold.shards.machine import available_cpus

_LOG = logging.getLogger("tarfold")
#: By default. More of Python's threads would only wait for the GIL, and images never take it.
_MOST_THREADS, _MOST_FOR_IMAGES = 32, 256
_LOGGED_ERRORS = 10
#: Anything larger is a slip, and would fail only once the memory has run out.
_MOST_ASKED, _LARGEST_BATCH, _HIGHEST_RATE = 1024, 2**28, 768_000
#: What takes the place of the options of torch's `DataLoader`.
_TORCHS_OPTIONS = {
    "dataset": "ds=, or give it first",
    "num_workers": "leave it out, since threads on all of this rank's CPUs do the work; threads=N "
    "sets how many, and processes=N runs a transform in processes",
    "persistent_workers": "persistent=True",
    "prefetch_factor": "leave it out, since batches are always made ahead",
    "collate_fn": "pad=, collate='list' or batch_transform=",
    "sampler": "shuffle=, weights= or ds.select(); ranks get their shares without one",
    "batch_sampler": "batch_size=, with bucket= for samples of similar length",
    "generator": "seed=",
    "worker_init_fn": "leave it out; a transform with a parameter rng gets a seeded generator",
}


class Loader(TrainerHooks):
    """Batches of a dataset for one rank, as dicts of tensors.

    >>> loader = Loader(train, batch_size=64, shuffle=True, image_size=(224, 224))
    >>> for batch in loader:
    ...     loss = criterion(model(batch["image"] / 255), batch["__label__"])

    Every rank takes the same number of steps. Each pass is the next epoch, unless `set_epoch`
    says otherwise. In a notebook, it shows its next batch, and stays where it is.

    Args:
        batch_size: Samples per step on this rank.
        shuffle: A new order in each epoch, decided by `seed` and the epoch alone. With "full", any
            sample may be next to any other, which suits local or cached data.
        features: Load and decode only these.
        transform: Dict to dict, per sample, on NumPy arrays. With a parameter named `rng`, it
            gets a seeded NumPy generator.
        batch_transform: The same per batch, on tensors. Both run in the loader's threads.
        image_size: (height, width) to resize every image to, before `transform`.
        crop: A `RandomCrop`, `CenterCrop` or `Letterbox`. It needs `image_size`.
        pad: By feature, the length to pad to in place of the dataset's longest, or a `Pad`.
        on_error: "mask" masks a sample that cannot be decoded, and counts it in `masked`.
        balance: "classes", or a weight per class as a list or dict: its share of the draws, which
            are with replacement. It implies a shuffle.
        rank, world_size: Found from XLA, torch.distributed or the launcher unless given.
        drop_last: Leave out the last, partial step. By default only when shuffled; otherwise it
            is padded, and `batch["__mask__"]` tells the real rows.
        persistent: Make the next epoch's first batches while this one ends.
        threads: For decoding and transforms; by default this rank's share of the CPUs. With 0,
            all work is done in the caller's thread.
        processes: Run the transforms in this many processes, for those that hold the GIL.
        pin_memory: Page-locked tensors, for `.cuda(non_blocking=True)`.
        device: Such as "cuda", "xla" or "tpu". Tensors are copied there ahead of the step.
        steps: The length of an epoch. The next goes on where it has ended.
        weights: One for each sample, by which they are drawn. It implies a shuffle.
        bucket: Give each step samples that are of similar length in this feature.
        boxes: A `Boxes`, which then follow the image's crop, flip and resize.
        collate: With "list", what varies in shape stays a list of tensors.
        clip: A `Clip`, to decode only a part of each sound.
        sample_rate: Resample all sounds to this many Hz.
        augment: A torchvision transform, or a list of them, which the native core runs on each
            image. It comes after `image_size` and `crop`, and before `transform`.
    """

    @explaining(_TORCHS_OPTIONS)
    def __init__(
        self,
        ds: Dataset | Mix,
        batch_size: int,
        shuffle: Shuffle = False,
        seed: int = 0,
        *,
        features: Sequence[str] | None = None,
        transform: Callable[..., Mapping[str, Any]] | None = None,
        batch_transform: Callable[..., Mapping[str, Any]] | None = None,
        image_size: Sequence[int] | None = None,
        crop: Crop | None = None,
        pad: Mapping[str, int | Pad] | None = None,
        on_error: Literal["raise", "mask"] = "raise",
        balance: Weights | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        drop_last: bool | None = None,
        persistent: bool = False,
        threads: int | None = None,
        processes: int = 0,
        pin_memory: bool = False,
        device: torch.device | str | int | None = None,
        steps: int | None = None,
        weights: Any = None,
        bucket: str | None = None,
        boxes: Boxes | None = None,
        collate: Literal["stack", "list"] = "stack",
        clip: Clip | None = None,
        sample_rate: int | None = None,
        augment: Any = None,
    ) -> None:
        if not isinstance(ds, Dataset | Mix):
            raise UsageError(
                f"Loader takes a Dataset or a mix, not {type(ds).__name__}", fix="Dataset(path)"
            )
        self._batch_size = whole_number("batch_size", batch_size, 1, _LARGEST_BATCH)
        self._ranks = given_ranks(rank, world_size)
        self._persistent = switch("persistent", persistent)
        if threads is not None:
            threads = whole_number("threads", threads, 0, _MOST_ASKED)
        self._threads = threads
        self._processes = Processes(whole_number("processes", processes, 0, _MOST_ASKED))
        self._pin_memory = switch("pin_memory", pin_memory)
        self._device = as_device(device)
        given = (
            Transform.of(transform, "transform"),
            Transform.of(batch_transform, "batch_transform"),
        )
        for name, value, kind in (("boxes", boxes, Boxes), ("clip", clip, Clip)):
            if not isinstance(value, kind | None):
                raise wrong(name, f"a {kind.__name__}", value)
        if sample_rate is not None:
            sample_rate = whole_number("sample_rate", sample_rate, 1, _HIGHEST_RATE)
        names = None if features is None else texts("features", features)
        is_followed = boxes is not None or any(name.endswith(AFFINE) for name in names or ())
        self._augment = augment
        options = BatchOptions(
            pad=checked_pads(pad),
            names=names,
            framing=Framing(CropSpec.checked(image_size, crop), read_recipe(augment), is_followed),
            sounds=SoundOptions(clip, sample_rate),
            boxes=boxes,
            as_lists=one_of("collate", collate, "stack", "list") == "list",
            masks_errors=one_of("on_error", on_error, "raise", "mask") == "mask",
            by_sample=transform is not None,
        )
        sampling = Sampling.of(view_of(ds), shuffle, seed, drop_last, steps, balance, weights)
        view, known = sampling.view, {}
        self._batcher = _batcher_for(sampling, options, is_sorted=bucket is not None)
        inputs = self._batcher.inputs
        self._transforms = [with_tv_tensors(one, inputs) for one in given]
        if bucket is not None:
            known[bucket] = lengths_for("bucket", text("bucket", bucket), view, inputs)
            buckets = Buckets(known[bucket], sampling.seed if sampling.shuffle else None)
            sampling = replace(sampling, bucket=(bucket, buckets))
        self._sampling, self._origin = sampling, origin_for(view)
        self._lengths = step_lengths(self._batcher.specs, known, view, inputs)
        #: By replica, where replicas are threads that share this loader; else under None.
        self._epochs: dict[int | None, Epochs] = {None: Epochs(Position(0))}
        self._masked = 0
        self._meters: dict[int | None, Meter] = {}
        self._announced: set[Ranks] = set()
        for component, decoder in zip(view.components, inputs.decoders, strict=True):
            for pitfall in component.pitfalls(decoder):
                warnings.warn(pitfall, stacklevel=3)
        unmoved = unmoved_warnings(inputs, [one.selection for one in view.components])
        idle = (
            pitfall for one in self._transforms for pitfall in torchvision_pitfalls(one, inputs)
        )
        for pitfall in (*unmoved, *idle, *sampling.pitfalls(), *inputs.pitfalls()):
            warnings.warn(pitfall, stacklevel=3)

    def __setattr__(self, name: str, value: object) -> None:
        # Some programs note the batch size on a loader, for their trainer.
        if not (name == "batch_size" and value == vars(self).get("_batch_size")):
            refuse_option(self, name, OPTIONS, "Loader", LATER_OPTIONS)
        super().__setattr__(name, value)

    @property
    def masked(self) -> int:
        """How many samples `on_error="mask"` has masked so far, over all epochs."""
        return self._masked

    def __len__(self) -> int:
        return self._schedule().steps

    def __iter__(self) -> Iterator[Batch]:
        return self._iterate(self._transfer())

    def __repr__(self) -> str:
        return f"<Loader of {self._sampling.samples:,} samples, in batches of {self._batch_size:,}>"

    def _repr_html_(self) -> str:
        return loader_view(self._glimpse)

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass epoch number `epoch`. A loaded state in that epoch keeps its step."""
        epoch = whole_number("epoch", epoch, 0)
        for epochs in self._addressed():
            epochs.cursor.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Return the position after the last batch handed over, as plain JSON values.

        It is the same on every rank, and resumes on any number of ranks with the same global batch.
        """
        facts = self._sampling.facts(self._schedule().global_batch)
        return state.save(self._own_epochs().cursor.position, self._sampling.order_number, facts)

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """Make the next pass go on from `saved`, with the batches of an unbroken run."""
        sampling = self._sampling.resuming(saved)
        world_size, wanted = self._own_ranks().world_size, saved.get("global_batch")
        # Before a launch there seems to be one rank. The next pass checks the real number.
        if self._ranks is None and world_size == 1 and isinstance(wanted, int):
            world_size = max(wanted // self._batch_size, 1)
        size = self._batch_size * world_size
        position = state.position_of(saved, sampling.facts(size), sampling.schedule(size))
        if sampling.drop_last != self._sampling.drop_last:
            for pitfall in sampling.pitfalls():
                warnings.warn(pitfall, stacklevel=2)
        self._sampling = sampling
        for epochs in self._addressed():
            epochs.cursor.move_to(position)

    def stats(self) -> dict[str, Any]:
        """Report the current or last pass's speed, and how long the caller waited for what.

        >>> stats = loader.stats()
        >>> print(f"{stats['waited_share']:.0%} idle, for {stats['limit']}: {stats['advice']}")
        """
        return self._meters.get(thread_replica(), Meter(0, False)).summary()

    # `DeviceLoader` and the adapters for trainers use the private methods too.

    def _steer(self, epoch: int, step: int | None) -> None:
        epoch = whole_number("epoch", epoch, 0)
        for epochs in self._addressed():
            epochs.cursor.steer(epoch, step, len(self))

    def _move_to_xla(self) -> None:
        self._device = torch.device("xla")

    def _transfer(self, default: torch.device | None = None) -> Transfer | None:
        """Choose the last stage: for the loader's own device, or else for this one."""
        device = self._device or default
        if device is not None and device.type != "cpu":
            return transfer_to(device, self._own_ranks(), self._batch_size)
        return Pin.if_possible() if self._pin_memory else None

    def _own_ranks(self) -> Ranks:
        return self._ranks or find_ranks()

    def _found_ranks(self) -> Ranks | None:
        return None if self._ranks else find_ranks()

    def _addressed(self) -> list[Epochs]:
        """Return the places to move: a replica's thread moves its own, and any other all."""
        return list(self._epochs.values()) if thread_replica() is None else [self._own_epochs()]

    def _iterate(self, finish: Transfer | None) -> Generator[Batch, None, None]:
        """Begin a pass whose batches go through `finish`, in the loader's threads."""
        if self._ranks is None:
            require_own_thread()
        rank, world_size = ranks = self._own_ranks()
        refuse_second_split(world_size)
        stream, epochs = self._stream(rank, finish), self._own_epochs()
        if ranks not in self._announced:
            self._announced.add(ranks)
            _announce(self._share(ranks))
        decoders = self._batcher.inputs.decoders
        has_jpegs = any(images.has_jpegs for one in decoders for images in one.images.values())
        if core_advice := core.advice(has_jpegs):
            _warn_of_plain_python()
        is_remote = any(one.reader.store.is_remote for one in decoders)
        meter = Meter(stream.threads, is_remote, core_advice)
        self._meters[thread_replica()] = meter
        batches = self._hand_over(in_one_process(epochs.begin(stream, self._persistent)), meter)
        batches = finish.deliver(batches) if finish else batches
        return finishing(batches) if stream.batcher.inputs.options.framing.recipe.end else batches

    def _stream(self, rank: int, finish: Transfer | None) -> Stream:
        """Put the stages together, with the recipe and the transforms as they are now."""
        schedule = self._schedule()
        if saved := self._own_epochs().cursor.start.global_batch:
            state.require_same({"global_batch": saved}, {"global_batch": schedule.global_batch})
        transform, batch_transform = map(self._processes.carry, self._transforms)
        self._follow_the_recipe()
        batcher = replace(
            self._batcher,
            transform=transform,
            batch_transform=batch_transform,
            has_device=finish is not None and finish.has_device,
        )
        threads, core_threads = self._thread_counts()
        return Stream(
            view=self._sampling.view,
            schedule=schedule,
            lengths=self._lengths,
            sample_bytes=max(tape.sample_bytes for tape in self._sampling.tapes),
            batcher=fitted(batcher, self._sampling.view.pieces, self._sampling.samples),
            rank=rank,
            batch_size=self._batch_size,
            threads=threads,
            core_threads=core_threads,
            processes=self._processes.count,
            finish=finish,
            transforms=snapshot(self._transforms) if self._persistent else None,
        )

    def _share(self, ranks: Ranks) -> str:
        steps = len(self)
        return (
            f"rank {ranks.rank} of {ranks.world_size} takes {steps:,} step{'s' * (steps != 1)} of "
            f"{self._batch_size:,} per epoch, from {self._sampling.samples:,} samples"
        )

    def _glimpse(self) -> Glimpse:
        """Build the next pass's first batch on the host. The cursor and the counts stay."""
        ranks, start = self._own_ranks(), self._own_epochs().cursor.start
        stream = self._stream(ranks.rank, None)
        with closing(stream.batches(start.epoch, start.step, is_endless=False)) as batches:
            batch = next(batches).batch
        classes = self._sampling.view.components[0].classes
        return Glimpse(self._share(ranks), start, batch, stream.batcher, classes)

    def _thread_counts(self) -> tuple[int, int]:
        """Return how many of Python's threads a pass has, and how many of the core's."""
        if self._threads is not None:
            return self._threads, self._threads
        share = max(available_cpus() // ranks_on_this_host(), 1)
        has_images = any(decoder.images for decoder in self._batcher.inputs.decoders)
        return min(share, _MOST_THREADS), min(
            share, _MOST_FOR_IMAGES if has_images else _MOST_THREADS
        )

    def _follow_the_recipe(self) -> None:
        """Take up what the user has changed in `augment`, such as a magnitude."""
        options, recipe = self._batcher.inputs.options, read_recipe(self._augment)
        if recipe != options.framing.recipe:
            options = replace(options, framing=replace(options.framing, recipe=recipe))
            self._batcher = _batcher_for(self._sampling, options, bool(self._sampling.bucket))

    def _hand_over(
        self, batches: Generator[Built, None, None], meter: Meter
    ) -> Generator[Batch, None, None]:
        with closing(batches), naming_the_options(self._batcher, self._batch_size):
            while True:
                asked_at = time.perf_counter()
                if (built := next(batches, None)) is None:
                    return
                taken = [self._count(built, meter, asked_at)]
                del built
                yield taken.pop()  # which leaves the caller the only holder

    def _count(self, built: Built, meter: Meter, asked_at: float) -> Batch:
        meter.record(asked_at, built.spent, built.samples)
        for error in built.errors:
            self._masked += 1
            if self._masked <= _LOGGED_ERRORS:
                last = "; loader.masked counts the rest" if self._masked == _LOGGED_ERRORS else ""
                _LOG.warning("masked: %s%s", error.what, last)
        self._batcher.watch.warn()
        mark(built.batch, self._origin)
        return built.batch

    def _own_epochs(self) -> Epochs:
        return self._epochs.setdefault(thread_replica(), Epochs(self._epochs[None].cursor.start))

    def _schedule(self) -> Schedule:
        """Return the schedule of the caller's next pass."""
        world_size = self._own_ranks().world_size
        schedule = self._sampling.schedule(self._batch_size * world_size)
        if not schedule.order.steps:
            samples = self._sampling.samples
            raise UsageError(
                f"an epoch has no steps: {samples:,} samples do not fill one batch of "
                f"{self._batch_size:,} on each of {world_size} ranks",
                fix="a smaller batch_size, or drop_last=False"
                if samples
                else "a view that has samples",
            )
        return schedule


#: The options that are no attributes, and those of them that came after the first release.
OPTIONS = tuple(inspect.signature(Loader).parameters)
LATER_OPTIONS = OPTIONS[OPTIONS.index("device") :]


def _batcher_for(sampling: Sampling, options: BatchOptions, is_sorted: bool) -> Batcher:
    inputs = sampling.view.inputs(options)
    makers = sampling.view.makers(inputs)
    return Batcher.of(inputs, makers, sampling.seed, len(sampling.view), is_sorted)


def _announce(message: str) -> None:
    """Log at level INFO, and show it unless the "tarfold" logger's own level is higher."""
    if max(_LOG.level, _LOG.manager.disable + 1) > logging.INFO:
        return
    if _LOG.hasHandlers():
        _LOG.handle(_LOG.makeRecord(_LOG.name, logging.INFO, __file__, 0, message, (), None))
    else:
        sys.stderr.write(f"tarfold: {message}\n")


@cache  # once in a process
def _warn_of_plain_python() -> None:
    """Say what the core lacks. pip hides a failed build, so this may be news."""
    _LOG.warning("tarfold is loading with %s", core.describe())
