"""Images and masks. Those that need no padding are decoded straight into the batch."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarfold.loader.augment.plan import Size
from tarfold.loader.batch.makers.features import FeatureMaker
from tarfold.loader.batch.options import BatchInputs
from tarfold.loader.batch.specs import ColumnSpec
from tarfold.loader.batch.task import BatchPart, BatchSamples
from tarfold.loader.decode.images import ImageDecoder
from tarfold.shards.arrays import Ints
from tarfold.shards.errors import UsageError
from tarfold.shards.format.features import Feature

#: Before a transform, larger images are decoded a few at a time, to save memory.
_MOST_BYTES_AT_ONCE = 4 * 2**20


class ImageSpec(ColumnSpec):
    """Images are [H, W, C] in a sample and in memory, and [C, H, W] in a batch."""

    def in_torch_order(self, arrays: NDArray[Any], depth: int = 0) -> NDArray[Any]:
        # A transform may have made something else of an image, which is then left alone.
        has_axes = arrays.ndim == 1 + len(self.shape) - depth
        is_image = has_axes and arrays.shape[-1] <= max(self.shape[-1], 4)
        return np.moveaxis(arrays, -1, -3) if is_image else arrays

    def option_for(self, shapes: list[tuple[int, ...]]) -> str:
        return "image_size=(height, width) unless the transform changes their size"


class ImageMaker(FeatureMaker):
    """Makes an image, or a list of them, framed as the loader's options say."""

    def __init__(self, feature: Feature, inputs: BatchInputs) -> None:
        self._decoder = ImageDecoder(feature, inputs.options.framing)
        self._ending = self._decoder.ending
        super().__init__(feature, inputs)
        decoders = (one.images[one.features[self.key].name] for one in inputs.decoders)
        if not all(decoder.has_native_jpegs for decoder in decoders):
            self.most_samples = 1
        self.makes_all_at_once = self.sample_bytes <= _MOST_BYTES_AT_ONCE
        is_stacked = not (inputs.options.by_sample or self.spec.is_listed or self.spec.pad_value)
        #: Whether the recipe has an end, which torch can run on a whole batch.
        self._may_end_late = is_stacked and self.spec.list_axes < 2 and self._has_ending
        if self._ending.dtype == "bfloat16" and not self._may_end_late:
            raise UsageError(
                f"augment cannot make bfloat16 of {self.key!r} for a transform or a list",
                fix="ToDtype(torch.float32), and cast it later",
            )

    @property
    def sample_bytes(self) -> int:
        """The memory before the recipe's end. Smaller tasks would cost more Python per image."""
        return math.prod(self.spec.shape) * np.dtype(self.feature.dtype).itemsize

    def values(self, part: BatchPart) -> dict[str, list[Any]]:
        values = super().values(part)[self.key]
        if self._needs_cast:
            values = [_cast(one, self._ending.dtype) for one in values]
        return {self.key: values}

    def fill(self, samples: BatchSamples) -> dict[str, Any] | None:
        if self._may_end_late and (samples.has_device or self._needs_cast):
            return self._fill_unfinished(samples)
        if not self._is_even or self.spec.is_listed:
            return None
        return self._fill_evenly(samples, self.spec.dtype or "")

    @property
    def _is_even(self) -> bool:
        """Whether each sample has one image, or a list that needs no padding."""
        spec = self.spec
        return not spec.list_axes or (
            spec.list_axes == 1 and not spec.padded_axes and spec.shape[0] > 0
        )

    @property
    def _has_ending(self) -> bool:
        return bool(self._ending.gains) or self._ending.dtype != self.feature.dtype

    @property
    def _needs_cast(self) -> bool:
        return self._ending.dtype != self._decoder.dtype(self._ending)

    def _fill_evenly(self, samples: BatchSamples, dtype: str) -> dict[str, Any]:
        spec = self.spec
        out = samples.buffers.empty((len(samples), *spec.shape), dtype)
        entries, images = (
            {self.key: spec.in_torch_order(out)},
            list(out.reshape(-1, *out.shape[-3:])),
        )
        places = np.arange(len(images)).reshape(len(out), -1)
        if spec.beside.present:
            entries[spec.beside.present] = present = self._presence(samples)
            out[~present] = 0
        for part in samples.parts:
            feature, own = self._stored(part), places[part.slots]
            own = own[part.run.raw.has(feature)] if feature.optional else own
            outs = (
                images if own.size == len(images) else [images[at] for at in own.ravel().tolist()]
            )
            part.decoder.fill_images(feature, part.run, outs)
        return entries

    def _fill_unfinished(self, samples: BatchSamples) -> dict[str, Any]:
        """Stop before the recipe's end, and leave that to torch: on the device, if there is one."""
        from tarfold.loader.augment.floats import Unfinished
        from tarfold.loader.batch.collate import collate  # both of which need torch

        parts = [replace(one, run=replace(one.run, ends=False)) for one in samples.parts]
        samples, spec = replace(samples, parts=parts), samples.specs[self.key]
        if self._is_even:
            entries = self._fill_evenly(samples, self.feature.dtype or "")
        else:
            values = samples.columns(super().values)[self.key]
            stored = replace(spec, dtype=self.feature.dtype)
            entries = collate(stored, values, samples.index, samples.buffers)
        if spec.list_axes:
            is_real = samples.column(partial(self._real_items, entries[self.key].shape[1]))
        else:
            is_real = samples.column(lambda part: part.run.extents[self.key][:, 0] > 0)
        pixels = np.moveaxis(entries[self.key], -3, -1)
        boxes = samples.column(partial(self._erasures, pixels.shape[-3:-1]))
        late = Unfinished.of(pixels, is_real, boxes, self._ending)
        return entries | {self.key: late if samples.has_device else late.finish()}

    def _real_items(self, length: int, part: BatchPart) -> NDArray[np.bool_]:
        """Say where lists of this length have an image that could be decoded."""
        owners = part.run.raw.owners(self._stored(part).name)
        places = np.arange(len(owners)) - owners.searchsorted(owners)
        is_kept = (part.run.extents[self.key][:, 0] > 0) & (places < length)
        is_real = np.zeros((len(part), length), bool)
        is_real[owners[is_kept], places[is_kept]] = True
        return is_real

    def _erasures(self, size: Size, part: BatchPart) -> Ints:
        return self._decoder.framing.erasures(self._ending, size, part.run.all_seeds)

    def _make_spec(self) -> ColumnSpec:
        feature, options, dtype = self.feature, self._inputs.options, self._ending.dtype
        spec = ImageSpec(**vars(self._array_spec(self._decoder.usual_shape, ())))
        spec = replace(spec, dtype="float32" if dtype == "bfloat16" else dtype)
        if self._decoder.shape:
            return spec
        if not (options.by_sample or options.as_lists):
            is_augmented = bool(options.framing.recipe)
            sizing = (
                "a later crop or Resize((height, width))"
                if is_augmented
                else "image_size=(224, 224)"
            )
            raise UsageError(
                f"the images of {self.key!r} differ in size{' after augment' * is_augmented}, so "
                "they cannot be stacked",
                found=options.framing.why_sizes_differ(feature),
                fix=f"{sizing}, collate='list', or a transform that sizes them",
            )
        return self._listed(spec) if self._stays_listed else spec


def _cast(value: Any, dtype: str) -> Any:
    if isinstance(value, list):
        return [_cast(one, dtype) for one in value]
    return None if value is None else value.astype(dtype)
