"""A loader's options that decide what a batch holds, checked against each other and the data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tarfold.loader.batch.batcher import Batcher
from tarfold.loader.batch.forms import Form, make_forms, require_fill
from tarfold.loader.batch.padding import LONGEST, Pad, PaddingWatch, listed_lengths
from tarfold.loader.batch.parts import Source
from tarfold.loader.decode.boxes import BOXES, VALID, Boxes, BoxReader
from tarfold.loader.decode.crops import Crop, Framing, Size
from tarfold.loader.decode.labels import Labeller
from tarfold.loader.decode.sounds import Clip, SoundOptions
from tarfold.loader.mixes import common_features
from tarfold.loader.order.packing import Packing
from tarfold.loader.sampling import Sampling
from tarfold.loader.selection import Selection
from tarfold.loader.sizes import has_length, lengths_in
from tarfold.shards.arguments import by_name, one_of, texts, whole_number, wrong
from tarfold.shards.arrays import Ints
from tarfold.shards.errors import UsageError, some
from tarfold.shards.format.features import LABEL, Feature, main_feature
from tarfold.shards.format.media import MAX_PIXELS

_HIGHEST_RATE = 768_000


@dataclass(frozen=True)
class Layout:
    """Makes a loader's batcher."""

    names: Sequence[str] | None
    framing: Framing
    sounds: SoundOptions
    pad: Mapping[str, Pad]
    boxes: Boxes | None
    as_lists: bool
    mask_errors: bool
    has_transform: bool

    @classmethod
    def of(
        cls,
        features: Sequence[str] | None,
        image_size: Sequence[int] | None,
        crop: Crop | None,
        boxes: Boxes | None,
        clip: Clip | None,
        sample_rate: int | None,
        pad: Mapping[str, int | Pad] | None,
        collate: str,
        on_error: str,
        has_transform: bool,
    ) -> "Layout":
        """Check the options, which are the loader's."""
        for name, value, kind in (("boxes", boxes, Boxes), ("clip", clip, Clip)):
            if not isinstance(value, kind | None):
                raise wrong(name, f"a {kind.__name__}", value)
        rate = (
            None
            if sample_rate is None
            else whole_number("sample_rate", sample_rate, 1, _HIGHEST_RATE)
        )
        pads = {
            key: one
            if isinstance(one, Pad)
            else Pad(whole_number(f"pad[{key!r}]", one, 1, LONGEST))
            for key, one in by_name("pad", pad, "{'tokens': 192}").items()
        }
        return cls(
            names=None if features is None else texts("features", features),
            framing=Framing(_image_size(image_size, crop), crop, boxes is not None),
            sounds=SoundOptions(clip, rate),
            pad=pads,
            boxes=boxes,
            as_lists=one_of("collate", collate, "stack", "list") == "list",
            mask_errors=one_of("on_error", on_error, "raise", "mask") == "mask",
            has_transform=has_transform,
        )

    def batcher(self, sampling: Sampling, has_buckets: bool) -> Batcher:
        """Put the sources and the forms of a batch together."""
        selections, packing = sampling.selections, _common_packing(sampling.selections)
        loaded = [
            [one for one in selection.features(self.names) if not (self.boxes and one.key == BOXES)]
            for selection in selections
        ]
        features = common_features(loaded, self.sounds.rate is not None)
        sounds = self._sound_options(features, selections)
        has_label = packing is None and self._has_label(selections)
        sources = [
            Source(
                number=number,
                reader=selection.reader,
                rows=rows,
                features={feature.key: feature for feature in own},
                decoder=selection.decoder(own, self.framing, sounds),
                labeller=Labeller.of(selection.manifest) if has_label else None,
                boxes=self._box_reader(selection),
            )
            for number, (selection, rows, own) in enumerate(
                zip(selections, sampling.rows, loaded, strict=True)
            )
        ]
        boxed = self._boxed_image(features, selections) if self.boxes else None
        if packing is None:
            forms = self._forms(list(map(sounds.delivered, features)), sources)
        else:
            forms = self._packed_forms(packing, features)
        return Batcher(
            sources=sources,
            forms=forms,
            seed=sampling.seed,
            mask_errors=self.mask_errors,
            watch=PaddingWatch(self._padding_advice(forms, has_buckets), sampling.samples),
            is_mix=sampling.shares is not None,
            as_lists=self.as_lists and packing is None,
            boxed=boxed,
        )

    def _padding_advice(
        self, forms: Mapping[str, Form], has_buckets: bool
    ) -> dict[str, tuple[str, str]]:
        """Advise on each padded feature, unless all that could be advised has been done."""
        return {
            key: _advice(form)
            for key, form in forms.items()
            if form.length_key and form.feature
            if not (self.sounds.clip or (has_buckets and form.varies_by_step))
        }

    def _box_reader(self, selection: Selection) -> BoxReader | None:
        features = {feature.name: feature for feature in selection.features()}
        return BoxReader.of(self.boxes, features) if self.boxes else None

    def _sound_options(
        self, features: Sequence[Feature], selections: Sequence[Selection]
    ) -> SoundOptions:
        """Give the sounds their channels. `clip` and `sample_rate` are refused without any."""
        if len({one.decodes for one in selections}) > 1:
            raise UsageError("some of the mix's views have decode=False, and others do not")
        channels = {one.key: one.item_shape[1] for one in features if one.content == "audio"}
        if self.sounds.is_on and not (channels and selections[0].decodes):
            raise UsageError(
                "clip and sample_rate need a sound that is loaded and decoded",
                found=some([f"{one.key} ({one.describe()})" for one in features], 8),
                fix="for Ogg or MP3 bytes, convert with --feature NAME=audio",
            )
        return replace(self.sounds, channels=channels)

    def _has_label(self, selections: Sequence[Selection]) -> bool:
        """Say whether the views' labels agree. If not, the user must have gone without them."""
        kinds = [
            (one.manifest.label_kind, one.manifest.is_soft, one.manifest.named_classes)
            for one in selections
        ]
        if len(set(kinds)) > 1 and (self.names is None or LABEL in self.names):
            raise UsageError(
                "the mix's views differ in their labels or classes",
                found="; ".join(
                    f"{kind or 'none'} {classes!r:.80}" for kind, _, classes in kinds[:4]
                ),
                fix="convert them with --classes-from the first; or give features=[...] without "
                "'__label__', to go without a label",
            )
        return len(set(kinds)) == 1

    def _boxed_image(self, features: Sequence[Feature], selections: Sequence[Selection]) -> str:
        image = main_feature(
            [one for one in features if one.content == "image" and not one.list_axes]
        )
        if image is None or not selections[0].decodes:
            raise UsageError(
                "boxes need an image to follow: one for each sample, loaded and decoded",
                found=some([f"{one.key} ({one.describe()})" for one in features], 8),
            )
        return image.key

    def _forms(self, features: Sequence[Feature], sources: Sequence[Source]) -> dict[str, Form]:
        pad = {key: one for key, one in self.pad.items() if not (self.boxes and key == BOXES)}
        forms = make_forms(features, sources[0].decoder, pad, self.has_transform, self.as_lists)
        if self.boxes:
            padding, most = self.pad.get(BOXES), max(one.boxes.most for one in sources if one.boxes)
            if padding and (padding.value or len(listed_lengths(padding)) > 1):
                raise UsageError("boxes are padded with zeros, to one length or to 'batch'")
            for key, dtype, item in ((BOXES, "float32", (4,)), (VALID, "bool", ())):
                is_listed = self.as_lists and not padding
                form = Form(
                    key, None, dtype, (most, *item), 1, padding=padding, is_listed=is_listed
                )
                forms[key] = (
                    form.padded_to(max(listed_lengths(padding), default=1)) if padding else form
                )
        return forms

    def _packed_forms(self, packing: Packing, features: Sequence[Feature]) -> dict[str, Form]:
        key, padding = packing.key, self.pad.get(packing.key)
        if (
            not features
            or self.pad.keys() - {key}
            or (padding and listed_lengths(padding) != (packing.room,))
        ):
            raise UsageError(
                f"packed rows have only {key!r}, at the length {packing.room}",
                fix=f"no `features`, and at most pad={{{key!r}: Pad({packing.room}, value=...)}}",
            )
        require_fill(key, padding.value if padding else 0, features[0].dtype)
        return {key: Form(key, padding=padding)}


def lengths_at(sampling: Sampling, batcher: Batcher, option: str, key: str) -> Ints:
    """Return a loaded feature's length at each position, for an option that needs them all."""
    lists = [name for name, one in batcher.sources[0].features.items() if has_length(one)]
    if isinstance(sampling.rows[0], Packing):
        raise UsageError(f"{option} cannot go with packed rows, which all have one length")
    if key not in lists:
        raise UsageError(
            f"{option} needs all lengths beforehand, and {key!r} is no loaded list or sound",
            found=some(lists, 12) or "none",
            fix="" if option == "bucket" else "for a transform's key, one length or Pad('batch')",
        )
    pairs = zip(sampling.selections, batcher.sources, strict=True)
    return np.concatenate(
        [
            lengths_in(source.rows, one, source.features[key], source.decoder.sounds)
            for one, source in pairs
            if not isinstance(source.rows, Packing)
        ]
    )


def step_lengths(
    sampling: Sampling, batcher: Batcher, known: Mapping[str, Ints], may_cut: bool
) -> dict[str, Ints]:
    """Return all lengths of each list that is padded to one of several.

    With `may_cut`, a transform may yet shorten what is too long.
    """
    found = {}
    for key, form in batcher.forms.items():
        if form.padding and len(listed := listed_lengths(form.padding)) > 1:
            found[key] = (
                known[key]
                if key in known
                else lengths_at(sampling, batcher, "a Pad with a list", key)
            )
            if not (form.truncates or may_cut) and (over := found[key] > listed[-1]).any():
                raise UsageError(
                    f"{over.sum():,} samples' {key!r} are longer than {listed[-1]:,}",
                    fix=f"one more length, of {found[key].max()}; or truncate=True",
                )
    return found


def _common_packing(selections: Sequence[Selection]) -> Packing | None:
    kinds = {
        None if one.packing is None else (one.packing.key, one.packing.room) for one in selections
    }
    if len(kinds) > 1:
        raise UsageError(
            "the views of a mix must all be packed alike, or none",
            found=some(sorted(map(str, kinds))),
        )
    return selections[0].packing


def _advice(form: Form) -> tuple[str, str]:
    """Return the key of a form's lengths, and the options that would save its padding."""
    key = repr(form.key)
    options = f"bucket={key}" + (
        "" if form.varies_by_step else f" with pad={{{key}: Pad([...some lengths])}}"
    )
    if form.feature and form.feature.content == "audio":
        options = f"clip=Clip(seconds), or {options}"
    elif form.feature and form.feature.content == "number":
        options += f", or ds.packed({key}, length)"
    return form.length_key or "", options


def _image_size(size: Sequence[int] | None, crop: Crop | None) -> Size | None:
    if crop is not None and not (isinstance(crop, Crop) and size is not None):
        raise UsageError(
            "crop takes RandomCrop(), CenterCrop() or Letterbox(), and needs image_size"
        )
    if size is None:
        return None
    if not isinstance(size, Sequence) or isinstance(size, bytes) or len(size) != 2:
        raise UsageError(f"image_size must be (height, width), not {size!r}")
    height, width = (whole_number("image_size", side, 1) for side in size)
    if height * width > MAX_PIXELS:
        raise UsageError(
            f"image_size {height} x {width} is past the limit of {MAX_PIXELS:,} pixels"
        )
    return height, width
