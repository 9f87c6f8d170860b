"""Decoding many images of one feature: the usual JPEGs in the core, and the rest one by one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from tarfold import core
from tarfold.loader.augment.ending import Ending
from tarfold.loader.augment.plain import Pixels, run_plainly
from tarfold.loader.augment.plan import Plan, op_type
from tarfold.loader.decode.crops import SCALE, SCALES, DecodeRegion, Extent, Seeds
from tarfold.loader.decode.framing import Framing
from tarfold.loader.decode.pixels import Decoded, decode_image
from tarfold.loader.prefetch.threads import Threads
from tarfold.shards.arrays import Ints
from tarfold.shards.format.features import Feature, varies
from tarfold.shards.reading.members import CoreThreads, Members


@dataclass(frozen=True)
class ImageJob:
    """Some images to decode, and the arrays that they go to."""

    members: Members
    seeds: Seeds
    #: Each image's array. One that is None is made once its size is known.
    outs: list[Any]
    threads: Threads
    #: The recipe's end, unless that is left to a device.
    ending: Ending | None = None
    #: Why images could not be decoded, by their numbers here.
    errors: dict[int, Exception] = field(default_factory=dict)

    @cached_property
    def extents(self) -> Ints:
        """Each image's `Extent`, which decoding fills in."""
        return np.zeros((len(self.outs), len(Extent._fields)), np.int64)


@dataclass(frozen=True)
class ImageDecoder:
    """Decodes and frames the images of one feature."""

    feature: Feature
    framing: Framing

    @cached_property
    def ending(self) -> Ending:
        return self.framing.recipe.ending(self.feature)

    @cached_property
    def shape(self) -> tuple[int, ...] | None:
        """The shape of every result, or None if each image gets a size of its own."""
        size = self.framing.size(self.feature)
        return size and (*size, self.feature.item_shape[2])

    @property
    def usual_shape(self) -> tuple[int, ...]:
        """The shape of every result, or else that of the largest stored image."""
        return self.shape or self.feature.item_shape

    def dtype(self, ending: Ending | None) -> str:
        """Return the type of the results."""
        return ending.work_type if ending and ending.gains else self.feature.dtype or ""

    def new_outs(self, count: int, ending: Ending | None = None) -> list[Any]:
        """Make a job's outputs, for a caller that has no batch to fill."""
        if self.shape is None:
            return [None] * count
        return list(np.empty((count, *self.shape), self.dtype(ending)))

    def decode(self, job: ImageJob, todo: Sequence[int] | None = None) -> None:
        """Fill the job's outputs, or only those in `todo`, and note its errors."""
        todo = range(len(job.outs)) if todo is None else todo
        if todo and self.has_native_jpegs:
            todo = self._decode_jpegs(job, todo)
        # Planning costs as much for a few images as for many, so it is done once if it can be.
        ahead = None
        if todo and not (varies(self.feature.shape) or self.has_jpegs):
            extents = np.tile(Extent(*self.feature.item_shape[:2]), (len(job.outs), 1))
            ahead = self.plan(job, range(len(job.outs)), extents)
        job.threads.share_out(partial(self._decode_others, job, ahead), todo)

    def decode_whole(self, members: Members, threads: Threads) -> list[Decoded | None]:
        """Decode whole images, at every scale that a crop may need. A broken one gives None."""
        images: list[Decoded | None] = [None] * len(members)
        if self.has_native_jpegs:
            images = self._decode_whole_jpegs(members, threads)

        def decode_others(numbers: Sequence[int]) -> None:
            scales = partial(self.framing.scales, self.feature)
            for at, data in zip(numbers, members[list(numbers)].data(), strict=True):
                image = _attempt(decode_image, data, self.feature, scales)
                images[at] = None if isinstance(image, Exception) else image

        threads.share_out(decode_others, [at for at, image in enumerate(images) if image is None])
        return images

    def plan(self, job: ImageJob, numbers: Sequence[int], extents: Ints) -> Plan:
        """Plan these images of a job, which have these rows of `Extent`."""
        seeds = job.seeds if len(numbers) == len(job.outs) else job.seeds.only(list(numbers))
        bands, is_mask = self.feature.item_shape[2], self.feature.mask
        return self.framing.plan(bands, is_mask, extents, seeds, job.ending)

    def outs(self, job: ImageJob, numbers: Sequence[int], plan: Plan) -> list[Pixels]:
        """Return these images' arrays, after making those that only a plan can give a size."""
        if self.shape is None:
            for at, size in zip(numbers, plan.sizes.tolist(), strict=True):
                job.outs[at] = np.empty((*size, self.feature.item_shape[2]), self.dtype(job.ending))
        return job.outs if len(numbers) == len(job.outs) else [job.outs[at] for at in numbers]

    def frame(
        self,
        job: ImageJob,
        images: Mapping[int, Decoded],
        workers: CoreThreads = None,
        ahead: Plan | None = None,
    ) -> None:
        """Plan and run some decoded images, which are given by their numbers in the job.

        `ahead` is a plan for the whole job. It is used if it has guessed their sizes right.
        """
        if not (numbers := list(images)):
            return
        job.extents[numbers] = extents = np.array([image.extent for image in images.values()])
        plan = ahead and ahead.only(numbers)
        if plan is None or (plan.regions[:, :2] != extents[:, :2]).any():
            plan = self.plan(job, numbers, extents)
        pairs = zip(images.values(), plan.regions[:, SCALE].tolist(), strict=True)
        self.run(job, numbers, plan, [image.levels[scale] for image, scale in pairs], workers)

    def run(
        self,
        job: ImageJob,
        numbers: Sequence[int],
        plan: Plan,
        images: list[Pixels],
        workers: CoreThreads = None,
    ) -> None:
        """Fill these images' outputs from their whole pixels, each at its region's scale."""
        outs, left = self.outs(job, numbers, plan), list(range(len(images)))
        if self.has_native_pixels:
            images = list(map(np.ascontiguousarray, images))
            left = core.native.frame_images(workers, images, plan.regions, plan.ops, outs)
        for at in left:
            if at in plan.faults:
                job.errors[numbers[at]] = plan.faults[at]
                continue
            region = DecodeRegion(*plan.regions[at].tolist())
            box = images[at][region.top :, region.left :][: region.rows, : region.columns]
            run_plainly(box, plan.ops[at], outs[at])

    @property
    def has_jpegs(self) -> bool:
        return "jpeg" in self.feature.formats

    @property
    def has_native_jpegs(self) -> bool:
        return self.has_jpegs and self.has_native_pixels and core.decodes_jpegs()

    @property
    def has_native_pixels(self) -> bool:
        return core.is_native and self.feature.dtype == "uint8" and self.feature.item_shape[2] <= 4

    def _decode_jpegs(self, job: ImageJob, todo: Sequence[int]) -> list[int]:
        """Decode in the core, and return the numbers of the images that it left."""
        is_all = len(todo) == len(job.outs)
        members = job.members if is_all else job.members[list(todo)]
        job.extents[slice(None) if is_all else todo] = extents = self._measure(members)
        plan = self.plan(job, todo, extents)
        left = _run_core(members, plan.regions, plan.ops, self.outs(job, todo, plan), job.threads)
        return [todo[at] for at in left]

    def _decode_whole_jpegs(self, members: Members, threads: Threads) -> list[Decoded | None]:
        images: list[Decoded | None] = [None] * len(members)
        owners, regions, outs = list[int](), list[DecodeRegion](), list[Pixels]()
        for at, extent in enumerate(map(Extent._make, self._measure(members).tolist())):
            if extent.height:
                levels = {}
                for scale in self.framing.scales(self.feature, extent):
                    regions.append(whole := DecodeRegion.whole(extent, scale))
                    shape = whole.rows, whole.columns, self.feature.item_shape[2]
                    levels[scale] = np.empty(shape, np.uint8)
                images[at] = Decoded(extent, levels)
                owners += [at] * len(levels)
                outs += levels.values()
        table, no_ops = np.array(regions, np.int64), np.empty(0, op_type(1))
        for at in _run_core(members[owners], table, no_ops, outs, threads):
            images[owners[at]] = None
        return images

    def _measure(self, members: Members) -> Ints:
        """Return a row of `Extent` for each member. The core refuses a file that differs."""
        extents = np.empty((len(members), len(Extent._fields)), np.int64)
        if varies(self.feature.shape):
            core.native.measure_jpegs(members.sources.locations, members.table, extents)
            extents[(extents[:, :2] > self.feature.item_shape[:2]).any(1)] = 0  # not yet checked
        else:
            extents[:] = (*self.feature.item_shape[:2], SCALES[-1])
        return extents

    def _decode_others(self, job: ImageJob, ahead: Plan | None, numbers: Sequence[int]) -> None:
        """Decode these images with Python's libraries, and frame them together."""
        images: dict[int, Decoded] = {}
        for at, data in zip(numbers, job.members[list(numbers)].data(), strict=True):
            image = _attempt(self._decode_one, data, job.seeds.at(at))
            if isinstance(image, Exception):
                job.errors[at] = image
            else:
                images[at] = image
        self.frame(job, images, ahead=ahead)

    def _decode_one(self, data: memoryview, seed: int) -> Decoded:
        scales = partial(self.framing.scales_at, self.feature, seed=seed)
        image, promised = decode_image(data, self.feature, scales), self.feature.item_shape
        found = (*image.extent[:2], next(iter(image.levels.values())).shape[2])
        if not (self.framing.crop_spec.size or varies(self.feature.shape) or found == promised):
            raise ValueError(f"it decodes to {found}, but its header promised {promised}")
        return image


def _run_core(
    members: Members, regions: Ints, ops: Any, outs: list[Pixels], threads: Threads
) -> list[int]:
    locations = members.sources.locations
    return core.native.decode_jpegs(threads.workers, locations, members.table, regions, ops, outs)


def _attempt(decode: Any, *arguments: Any) -> Any:
    """Return the result, or the exception that says why these bytes are no image."""
    try:
        return decode(*arguments)
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # each decoder has errors of its own
        return error
