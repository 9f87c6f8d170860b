"""From a command's arguments to all that its steps need: files, tables and earlier datasets."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tarfold.convert.folding.labels import Known
from tarfold.convert.options import Options, command_text, make_options
from tarfold.convert.scan import ScanOptions
from tarfold.convert.sources import SourceFile, as_paths, find_sources, some
from tarfold.convert.specs import Spec
from tarfold.convert.tables.join import named_for_roles
from tarfold.convert.tables.read import Table, read_table
from tarfold.convert.tar_records import KEY
from tarfold.shards.errors import DataError, UsageError
from tarfold.shards.join import missing_parts
from tarfold.shards.manifest import MANIFEST, Manifest, Source, digest, is_dataset, read_manifest
from tarfold.shards.places import Path, open_store, resolved

#: What the user says of a `map`'s input holds for its output too, if that has bytes by the name.
_CARRIED = ("bytes", "text", "image", "rgba", "mask")
#: Stands for the source of records that come from the user's own Beam pipeline.
PIPELINE = "the pipeline"


@dataclass(frozen=True)
class Task:
    options: Options
    files: tuple[SourceFile, ...]
    #: The files that the records first came from, by `SourceFile.origin`.
    origins: tuple[Source, ...]
    root: str
    command: str
    warnings: tuple[str, ...] = ()
    tables: tuple[Table, ...] = ()
    #: The datasets among the sources, and the one that is appended to.
    datasets: tuple[Manifest, ...] = ()
    base: Manifest | None = None
    #: What is decided already of the first label.
    known: Known = Known()  # noqa: RUF009  (frozen)
    is_mapped: bool = False

    @property
    def where(self) -> str:
        return some([file.path for file in self.files], 2) or PIPELINE

    @property
    def identity(self) -> str:
        """The same for two runs of one command on the same sources."""
        files = [(resolved(file.path), file.size, file.version) for file in self.files]
        return digest([files, self.command.partition(" -o OUT")[2], self.options.part])

    def scan_name(self, number: int, is_spilled: bool) -> str:
        """A hash of all that decides a file's scan."""
        file = self.files[number]
        return digest([resolved(file.path), file, self.reading, is_spilled])

    @property
    def reading(self) -> ScanOptions:
        """For the sources. With a `map`, the roles are looked for in its results instead."""
        options = self.options
        known: dict[str, Spec] = {}
        for manifest in self.datasets:
            known |= _meanings(manifest)
        if self.base and not self.datasets:
            known = dict(options.earlier_specs)
        reading = ScanOptions(options.specs, known, skip_corrupt=options.skip_corrupt)
        if self.is_mapped:
            return replace(reading, roles=options.roles)
        return replace(self._with_roles(reading), known=self._base_meanings() | known)

    @property
    def storing(self) -> ScanOptions:
        """For the records that the shards are made of."""
        if not self.is_mapped:
            return self.reading
        said = {**self.options.earlier_specs, **self.options.specs}
        hints = {n: replace(s, is_hint=True) for n, s in said.items() if s.meaning in _CARRIED}
        return self._with_roles(ScanOptions(known=hints | self._base_meanings()))

    def _with_roles(self, scan: ScanOptions) -> ScanOptions:
        columns = (name for table in self.tables for name in table.columns)
        keep = tuple(dict.fromkeys([*self.options.roles, *columns]))
        return replace(scan, only=self.options.only, roles=self.options.roles, keep=keep)

    def _base_meanings(self) -> dict[str, Spec]:
        return _meanings(self.base) if self.base else {}


def prepare(
    verb: str,
    src: Path | Sequence[Path] | None,
    root: str,
    given: Mapping[str, Any],
    is_mapped: bool,
) -> Task:
    """`verb` is "convert" or "reshard", and `given` its other arguments. Without `src`, the
    records come from a pipeline."""
    base = read_manifest(open_store(root)) if given.get("append") else None
    found = _Found(verb, root, bool(given.get("skip_corrupt")))
    if src is not None:
        found.add(as_paths(given.get("train_only") or ()), train_only=True)
        found.add(as_paths(src), train_only=False)
    files, origins = found.numbered()
    datasets = {_whole(file): file.shard[1] for file in files if file.shard}
    earlier = base or (files[0].shard[1] if files and files[0].shard else None)
    if not earlier and files and files[0].kind == "tar" and given.get("id") is None:
        given = {**given, "id": KEY}
    options = make_options(given, earlier)
    if len({file.shard and _whole(file) for file in files if not file.train_only}) > 1:
        options = replace(options, keeps_folds=False)

    id_names = [options.table_id] if options.table_id else [options.id or "id", "id"]
    tables = [read_table(path, list(dict.fromkeys(id_names))) for path in options.tables]
    main, outside = (
        list(dict.fromkeys("DATASET" if f.shard else f.name for f in files if f.train_only == kind))
        for kind in (False, True)
    )
    return Task(
        options=options,
        files=files,
        origins=origins or (Source(PIPELINE, 0, "none", 0),),
        root=root,
        command=command_text(verb, main, outside, options) + "  # with map=..." * is_mapped,
        warnings=(*found.warnings, *(warning for table in tables for warning in table.warnings)),
        tables=tuple(named_for_roles(table, options.roles) for table in tables),
        datasets=tuple(datasets.values()),
        base=base,
        known=_known(options, None if is_mapped and not base else earlier),
        is_mapped=is_mapped,
    )


def _whole(file: SourceFile) -> str:
    """What a file's records first came with: itself, or all parts of its dataset."""
    if file.shard is None:
        return file.path
    root, manifest, _ = file.shard
    return manifest.part.plan if manifest.part else root


def _meanings(manifest: Manifest) -> dict[str, Spec]:
    """Specs under which the same values mean again what they mean in this dataset."""
    specs = {}
    for feature in manifest.features:
        if feature.content == "image":
            is_rgba = feature.item_shape[2] == 4
            specs[feature.source_name] = Spec(
                "mask" if feature.mask else "rgba" if is_rgba else "image"
            )
        elif feature.content in ("text", "bytes", "audio"):
            specs[feature.source_name] = Spec(feature.content)
    return {name: replace(spec, is_hint=True) for name, spec in specs.items()}


def _known(options: Options, earlier: Manifest | None) -> Known:
    label = options.labels[0] if options.labels else None
    kind = options.label_kinds.get(label or "")
    if options.classes_from is not None and not options.append:
        other = read_manifest(open_store(options.classes_from))
        if not other.classes:
            raise DataError(f"{options.classes_from} has no classes", fix="another --classes-from")
        return Known(kind or other.label_kind, other.classes, is_closed=True)
    # A table may give the label other values altogether.
    is_same = earlier and earlier.label == label and (options.append or not options.tables)
    if earlier and is_same and kind in (None, earlier.label_kind):
        return Known(
            earlier.label_kind, earlier.classes, earlier.label_edges if options.append else None
        )
    return Known(kind)


class _Found:
    """The files of all sources."""

    def __init__(self, verb: str, root: str, keep_damaged: bool) -> None:
        self.warnings: list[str] = []
        self._files: list[SourceFile] = []
        self._verb, self._root, self._keep_damaged = verb, root, keep_damaged

    def add(self, patterns: list[str], train_only: bool) -> None:
        places = [pattern.removesuffix(f"/{MANIFEST}") for pattern in patterns]
        others = [place for place in places if not is_dataset(place)]
        datasets = sorted({resolved(place) for place in set(places) - set(others)})
        if datasets and self._verb == "convert":
            raise UsageError(f"{datasets[0]} is converted already", fix="tarfold reshard")
        files = [file for place in datasets for file in _shards(place)]
        self.warnings += missing_parts(
            {file.shard[0]: file.shard[1] for file in files if file.shard}
        )
        if others or not (datasets or train_only):
            kind = "tfrecord" if self._verb == "convert" else "tar"
            sources = find_sources(
                others, exclude=self._root, keep_damaged=self._keep_damaged, kind=kind
            )
            files += sources.files
            self.warnings += sources.warnings
        # The outside data may lie in the folder of the main sources.
        taken = {resolved(file.path) for file in self._files}
        files = [file for file in files if resolved(file.path) not in taken]
        if not files and not train_only:
            raise UsageError("every source is also given to --train-only")
        inside = os.path.join(resolved(self._root), "")
        if self._verb == "reshard" and is_dataset(self._root):
            for file in files:
                if resolved(file.path).startswith(inside):
                    raise UsageError(
                        f"{self._root} holds the source {file.path}", fix="another folder after -o"
                    )
        self._files[:0] = [replace(file, train_only=train_only) for file in files]

    def numbered(self) -> tuple[tuple[SourceFile, ...], tuple[Source, ...]]:
        files: list[SourceFile] = []
        origins: list[Source] = []
        firsts: dict[str, int] = {}
        for file in self._files:
            place = _whole(file)
            if place not in firsts:
                firsts[place] = len(origins)
                origins += (
                    file.shard[1].sources
                    if file.shard
                    else [Source(file.name, file.size, file.compression, 0)]
                )
            files.append(replace(file, origin=firsts[place]))
        return tuple(files), tuple(origins)


def _shards(root: str) -> list[SourceFile]:
    manifest = read_manifest(open_store(root))
    # Each file travels to a worker with this, so it leaves out the list of all shards.
    bare = replace(manifest, shards=())
    return [
        SourceFile(
            os.path.join(root, shard.tar.path),
            shard.tar.path,
            shard.tar.size,
            "none",
            "shard",
            shard=(root, bare, shard),
        )
        for shard in manifest.shards
    ]
