"""What a conversion was asked to do: the command that it records, and all that its steps need."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from tarfold.convert.folds.labels import LabelSpec
from tarfold.convert.options import Options, by_their_names
from tarfold.convert.records.marks import Mark
from tarfold.convert.scan.scanner import name_sources
from tarfold.convert.schema.infer import ScanOptions
from tarfold.convert.sources.pcollection import PIPELINE
from tarfold.convert.sources.protocol import SourceFile
from tarfold.shards.format.manifest import Manifest, Source, digest
from tarfold.shards.history import MAP_REMARK
from tarfold.shards.records.record import FeatureId
from tarfold.shards.records.specs import Spec
from tarfold.shards.storage.places import resolved, without_query
from tarfold.shards.tables.read import Table

#: These meanings of a feature also hold after the rewrites, if it is still there as bytes.
_CARRIED = ("bytes", "text", "image", "rgba", "mask", "audio", "any")
_FOR_COLUMNS = ("bytes", "text", "skip")


@dataclass(frozen=True)
class RecordedCommand:
    """A command whose files are given by their names alone, since a dataset may move."""

    verb: str
    sources: tuple[str, ...] = ()
    #: Each with its value, quoted for a shell.
    flags: tuple[str, ...] = ()
    has_map: bool = False

    @classmethod
    def of(
        cls, verb: str, sources: Sequence[SourceFile], options: Options, has_map: bool
    ) -> "RecordedCommand":
        holdouts = by_their_names(options.holdouts)
        held = [f"{name}={one}" for name in holdouts for one in _names(sources, name)]
        shown = replace(
            options,
            tables=tuple(os.path.basename(without_query(table)) for table in options.tables),
            classes_from=options.classes_from and "DATASET",
            train_only=_names(sources, train_only=True),
            holdouts=(*(f"{name}=" for name in options.ended_holdouts), *held),
            files=tuple(f"{name}=DIR" for name in by_their_names(options.files)),
        )
        return cls(verb, _names(sources), tuple(shown.flags()), has_map)

    @property
    def settings(self) -> str:
        """The text that follows the output: the flags, and a remark on any `map`."""
        remark = MAP_REMARK if self.has_map else ""
        return "".join(f" {flag}" for flag in self.flags) + remark

    def __str__(self) -> str:
        return f"{shlex.join(['tarfold', self.verb, *self.sources])} -o OUT{self.settings}"


def _names(
    sources: Sequence[SourceFile], holdout: str = "", train_only: bool = False
) -> tuple[str, ...]:
    """Name the main sources, a holdout's or the train-only ones. Many become one glob."""
    own = (one for one in sources if (one.holdout, one.train_only) == (holdout, train_only))
    names = list(dict.fromkeys("DATASET" if source.dataset else source.name for source in own))
    if len(names) <= 3:
        return tuple(names)
    start = os.path.commonprefix(names)  # noqa: RUF071
    end = os.path.commonprefix([name[len(start) :][::-1] for name in names])  # noqa: RUF071
    return (f"{start}*{end[::-1]}",)


@dataclass(frozen=True)
class Task:
    """A conversion's options, and the files, tables and earlier datasets that they name."""

    options: Options
    sources: tuple[SourceFile, ...]
    #: The files that the records first came from, by `SourceFile.origin`.
    origins: tuple[Source, ...]
    #: The output's path or URL.
    root: str
    command: RecordedCommand
    warnings: tuple[str, ...] = ()
    #: A sentence on the files under the sources that are not read, for the summary.
    left_out: str = ""
    tables: tuple[Table, ...] = ()
    #: The datasets among the sources by their places, without their lists of shards.
    datasets: Mapping[str, Manifest] = field(default_factory=dict)
    #: The dataset that is appended to.
    base: Manifest | None = None
    #: What is decided about the first label before the scan.
    label_spec: LabelSpec = LabelSpec()  # noqa: RUF009  (frozen)
    #: Whether any `Rewrite` changes the records, and whether one keeps the features' meanings.
    is_rewritten: bool = False
    keeps_meanings: bool = False
    holdouts: tuple[str, ...] = ()
    #: What the sources' metadata say of their features, and of the names of their classes.
    described: Mapping[str, Spec] = field(default_factory=dict)
    class_names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    #: What those metadata say of lists and gaps, which no reader will note.
    marks: tuple[tuple[FeatureId, Mark], ...] = ()

    # The destination sets the rest.
    #: The `--feature`s of an earlier dataset, as far as they hold for the sources too.
    inherited_specs: Mapping[str, Spec] = field(default_factory=dict)
    #: The features that go in the index whatever their size.
    inline: tuple[str, ...] = ()
    #: The folders outside the output that the new indexes point into.
    roots: tuple[str, ...] = ()

    @property
    def where(self) -> str:
        """Where the records that get stored come from, for a message."""
        names = name_sources(self.sources) or PIPELINE
        return f"what map returned for {names}" if self.command.has_map else names

    @property
    def identity(self) -> str:
        """A hash that is the same for two runs of one command on the same sources."""
        files = [source.identity for source in self.sources]
        return digest([files, self.command.settings, self.options.part, self.roots])

    @cached_property
    def size(self) -> int:
        return sum(source.size for source in self.sources)

    @cached_property
    def largest_first(self) -> list[SourceFile]:
        """The files in the order to scan them in, so that no core ends alone with a large one."""
        return sorted(self.sources, key=lambda source: -source.size)

    @property
    def whole_datasets(self) -> list[Manifest]:
        """The datasets among the sources, with all parts of one counted once."""
        return list({whole_name(*pair): pair[1] for pair in self.datasets.items()}.values())

    @cached_property
    def source_options(self) -> ScanOptions:
        """How the sources are scanned. With rewrites, the roles are looked for in the results."""
        options, known = self.options, {**self.inherited_specs, **self.described}
        for manifest in self.datasets.values():
            known |= _meanings(manifest, has_its_files=True)
        scan = ScanOptions(
            options.features,
            known,
            marks=self.marks,
            skip_corrupt=options.skip_corrupt,
            datasets=self.datasets,
            inline=self.inline,
        )
        if not self.command.has_map:
            scan = replace(self._with_roles(scan), known=_meanings(self.base) | known)
        if not self.is_rewritten:
            return scan
        # The sources need not have the tables' columns, which are joined to the results, nor the
        # pictures that a map makes.
        pictures = {n: spec for n, spec in scan.specs.items() if spec.is_picture}
        later = self._column_specs | (pictures if self.command.has_map else {})
        return replace(
            scan,
            specs={n: spec for n, spec in scan.specs.items() if n not in later},
            known={**scan.known, **later},
            only=tuple(name for name in scan.only if name not in self._columns),
            roles=(*options.roles, *(name for name in scan.only if name in self._columns)),
            keep=(),
        )

    @cached_property
    def stored_options(self) -> ScanOptions:
        """How the records that get stored are scanned: the sources', or the rewrites' results."""
        if not self.is_rewritten:
            return self.source_options
        said = {**self.options.earlier_features, **self.described, **self.options.features}
        if self.keeps_meanings:
            said = {**self.source_options.known, **said}
        hints = {name: self._hint(spec) for name, spec in said.items() if spec.meaning in _CARRIED}
        skipped = (name for name, spec in self._column_specs.items() if spec.meaning == "skip")
        known = hints | _meanings(self.base)
        known |= {name: Spec("skip") for name in skipped if name not in self.options.roles}
        scan = ScanOptions(known=known, is_from_python=True, is_mapped=self.command.has_map)
        return self._with_roles(scan)

    def scan_name(self, source: SourceFile, is_spilled: bool) -> str:
        """Name the checkpoint of a source file's scan, by a hash of all that decides that scan."""
        return f"{digest([resolved(source.path), source, self.source_options, is_spilled])}.scan"

    def _hint(self, spec: Spec) -> Spec:
        if self.command.has_map:  # which may change the rate or the channels
            return Spec(spec.meaning, is_hint=True)
        return replace(spec, shape=(), layout=(), picture=(), is_hint=True)

    @cached_property
    def _columns(self) -> list[str]:
        return [name for table in self.tables for name in table.columns]

    @cached_property
    def _column_specs(self) -> dict[str, Spec]:
        """What `--feature` says of the tables' columns."""
        said = {**self.inherited_specs, **self.options.features}.items()
        return {n: spec for n, spec in said if n in self._columns and spec.meaning in _FOR_COLUMNS}

    def _with_roles(self, scan: ScanOptions) -> ScanOptions:
        keep = tuple(dict.fromkeys([*self.options.roles, *self._columns]))
        return replace(scan, only=self.options.only, roles=self.options.roles, keep=keep)


def whole_name(place: str, manifest: Manifest) -> str:
    """Return a name for a dataset that all of its parts share."""
    return manifest.part.plan if manifest.part else place


def _meanings(manifest: Manifest | None, has_its_files: bool = False) -> dict[str, Spec]:
    """Return the specs that give each feature the meaning that it has in this dataset."""
    specs = {}
    for feature in manifest.features if manifest else ():
        if feature.mask:
            specs[feature.source_name] = Spec("mask")
        elif feature.content == "image":
            channels = feature.item_shape[2]
            specs[feature.source_name] = Spec("rgba" if channels == 4 else "image")
            if channels == 3 and has_its_files:  # which may all be grey
                specs[feature.source_name] = Spec("image", channels=3)
        elif feature.content in ("text", "bytes", "audio"):
            specs[feature.source_name] = Spec(feature.content)
    return {name: replace(spec, is_hint=True) for name, spec in specs.items()}
