"""What a source's own metadata say about its features, such as TFDS's or Hugging Face's."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from tarfold.convert.records.marks import Marks, add_marks
from tarfold.shards.errors import DataError, feature_flag, some
from tarfold.shards.records.layouts import PNG
from tarfold.shards.records.specs import Spec


@dataclass
class Description:
    """What a source's metadata say about its features: types, class names and the label."""

    specs: dict[str, Spec] = field(default_factory=dict)
    #: The class names of each feature that has them.
    names: dict[str, tuple[str, ...]] = field(default_factory=dict)
    marks: Marks = field(default_factory=dict)
    #: How to read the features that hold a sound's numbers, if `--feature` asks for `audio`.
    sounds: dict[str, Spec] = field(default_factory=dict)
    label: str | None = None
    warnings: list[str] = field(default_factory=list)

    def add(self, other: "Description", where: str) -> None:
        """Merge in another source's description. Both must give a feature the same classes."""
        for feature, names in other.names.items():
            if (known := self.names.setdefault(feature, names)) != names:
                raise DataError(
                    f"the classes of {feature!r} have other names in {where}",
                    found=f"{some(names)} there, and {some(known)} before",
                    fix="convert them apart, or give both a label of text with a map",
                )
        self.specs |= other.specs
        self.sounds |= other.sounds
        add_marks(self.marks, other.marks)
        self.label = self.label or other.label
        self.warnings += (one for one in other.warnings if one not in self.warnings)

    def completed(self, asked: Mapping[str, Spec]) -> dict[str, Spec]:
        """Return the user's specs, with what the description adds to them."""
        sounds = (name for name in self.sounds if asked.get(name) == Spec("audio"))
        pictures = {
            name: replace(asked[name], dtype=own.dtype, shape=own.shape, layout=own.layout)
            for name, own in self.specs.items()
            if name in asked and asked[name].is_picture and (own.shape[1:] or asked[name].picture)
        }
        return {**asked, **pictures, **{name: self.sounds[name] for name in sounds}}

    def overridden(self, completed: Mapping[str, Spec]) -> Iterator[str]:
        """Warn of float images that `--feature` takes for the PNG files that hold their bytes."""
        for name, spec in completed.items():
            own = self.specs.get(name, spec)
            if spec.is_picture and PNG in own.layout and not spec.layout:
                flag = feature_flag(name, f"{spec.meaning}[H,W]")
                yield f"{name!r} loads as the four bytes of each float; {flag} gives the floats"
