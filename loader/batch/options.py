"""The checked options that decide a batch's keys and shapes, and the data that they apply to."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from tarfold.loader.batch.padding import Pad
from tarfold.loader.decode.boxes import BOXES, VALID, Boxes, BoxReader
from tarfold.loader.decode.decoder import Decoder
from tarfold.loader.decode.framing import Framing
from tarfold.loader.decode.sounds import SoundOptions
from tarfold.shards.errors import UsageError
from tarfold.shards.format.features import INDEX, LABEL, Feature, free_name, main_feature

#: After an image's key, this names the matrix that leads back to its source.
AFFINE = ".affine"


@dataclass(frozen=True)
class BatchOptions:
    """A loader's options that decide what its batches hold."""

    #: The features to load, or None for all.
    names: Sequence[str] | None = None
    framing: Framing = field(default_factory=Framing)
    sounds: SoundOptions = field(default_factory=SoundOptions)
    pad: Mapping[str, Pad] = field(default_factory=dict)
    boxes: Boxes | None = None
    #: Whether what varies in shape stays a list.
    as_lists: bool = False
    masks_errors: bool = False
    #: Whether samples are made one by one, as for a transform, which may change their shapes.
    by_sample: bool = False

    def chosen(self, features: Sequence[Feature], own_keys: Collection[str]) -> list[Feature]:
        """Choose the features that get keys in a batch. One that no sample has gets none.

        A feature whose key is one of the view's `own_keys`, or of the boxes, gets another.
        """
        made = {*own_keys, *((BOXES, VALID) if self.boxes else ())}
        taken = made | {one.key for one in features}
        is_replaced = self.boxes and self.boxes.name == BOXES
        features = [
            replace(one, key=free_name(one.key, taken))
            if one.key in made and not (is_replaced and one.key == BOXES)
            else one
            for one in features
        ]
        if (names := self.names) is not None:
            known = {
                LABEL,
                INDEX,
                *own_keys,
                *(name for one in features for name in (one.name, one.key)),
            }
            affines = self.affines(features)
            names = [affines.get(name, name) for name in names]
            if unknown := [name for name in names if name not in known]:
                found = ", ".join(feature.name for feature in features)
                raise UsageError(f"no feature named {unknown[0]!r}", found=found)
            features = [one for one in features if one.name in names or one.key in names]
        features = [one for one in features if one.present and one.key not in made]
        return list(map(self.framing.recipe.as_decoded, features))

    def affines(self, features: Sequence[Feature]) -> dict[str, str]:
        """Return the key of an image, by each name that asks for its matrix and is no feature's."""
        by_key = {one.key: one for one in features}
        asked = (name for name in self.names or () if name.endswith(AFFINE) and name not in by_key)
        found = {name: key for name in asked if (key := name.removesuffix(AFFINE)) in by_key}
        for name, key in found.items():
            if by_key[key].content != "image" or by_key[key].list_axes:
                what = f"{name!r} needs one image for each sample"
                fix = f"{key!r} alone in features=[...], or the matrix of a single image"
                raise UsageError(what, found=by_key[key].describe(), fix=fix)
        return found


@dataclass(frozen=True)
class BatchInputs:
    """All that the makers of a loader's keys are built from."""

    options: BatchOptions
    #: The chosen features, described so that the samples of all of the view's components fit.
    features: Sequence[Feature]
    #: For each component: its decoder, and with `boxes=` the reader of its boxes.
    decoders: Sequence[Decoder]
    box_readers: Sequence[BoxReader]

    @cached_property
    def keys(self) -> set[str]:
        return {feature.key for feature in self.features}

    @property
    def renamed(self) -> dict[str, str]:
        """By its new key, the stored key of each feature that has made way for tarfold's."""
        stored = {
            one.name: one.key for own in self.decoders for one in own.reader.manifest.features
        }
        keys = {one.key: stored[one.name] for one in self.features}
        return {key: own for key, own in keys.items() if key != own}

    def pitfalls(self) -> Iterator[str]:
        """Yield a warning for each feature that a batch does not have under the expected key."""
        for key, stored in self.renamed.items():
            if key not in (self.options.names or ()):
                yield f"tarfold uses the key {stored!r}, so batches have that feature as {key!r}"

    @property
    def decodes(self) -> bool:
        """Whether images, sounds and other files are decoded, or left as their bytes."""
        return self.decoders[0].decodes

    @cached_property
    def boxed_image(self) -> str | None:
        """The key of the image that boxes follow, if there is one."""
        images = [one for one in self.features if one.content == "image" and not one.list_axes]
        image = main_feature(images) if self.options.boxes and self.decodes else None
        return image.key if image else None
