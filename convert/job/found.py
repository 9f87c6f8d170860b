"""Finding all sources that a command names: files, iterables of samples, and datasets."""

import os
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from typing import Any

from tarfold.convert.destinations.base import SourceGroup
from tarfold.convert.options import Options, by_their_names
from tarfold.convert.records.marks import Mark
from tarfold.convert.schema.infer import ScanOptions
from tarfold.convert.schema.looks import mask_warnings
from tarfold.convert.sources.catalogues import Catalogue, raise_objection
from tarfold.convert.sources.dataset import Shards
from tarfold.convert.sources.description import Description
from tarfold.convert.sources.discover import find_sources, identity_of, leave_out_the_rest
from tarfold.convert.sources.files import MediaFiles
from tarfold.convert.sources.folders import stray_warnings, with_classes
from tarfold.convert.sources.ledger import Ledger, Use
from tarfold.convert.sources.listing import WORK_FOLDER, Listing
from tarfold.convert.sources.pairing import files_for, paired
from tarfold.convert.sources.paths import as_paths
from tarfold.convert.sources.protocol import Reading, SourceFile, sample_paths
from tarfold.convert.sources.samples import SampleStreams, Spooled, describe_samples
from tarfold.convert.sources.tfrecord.tfds import is_tfds_file, read_description, tfds_split
from tarfold.convert.task import whole_name
from tarfold.shards.errors import DataError, UsageError, some
from tarfold.shards.format import MANIFEST
from tarfold.shards.format.concat import missing_parts
from tarfold.shards.format.manifest import Manifest, Source, is_dataset, read_manifest
from tarfold.shards.format.roots import relocated
from tarfold.shards.storage.places import open_store, resolved
from tarfold.shards.storage.remote.bucket import RemoteStore
from tarfold.shards.storage.store import Entry
from tarfold.shards.storage.waiting import request_pool


class FoundSources:
    """Finds all sources of a command, and reads their metadata."""

    def __init__(
        self, verb: str, src: Any, root: str | None, asked: Options, dataset_format: Shards
    ) -> None:
        """Without `src`, the records come from a pipeline. `root` is the output, if any."""
        self.warnings: list[str] = []
        self.ledger = Ledger()
        self.catalogues: list[Catalogue] = []
        self.datasets: dict[str, Manifest] = {}
        self.description = Description()
        self._verb, self._root, self._asked = verb, root, asked
        #: The main sources first, then the train-only ones, then the holdouts.
        self.groups: list[SourceGroup] = []
        main = src if isinstance(src, list) else []
        #: The files that have a use already, since the main folder may hold those of other groups.
        self._taken = set(map(identity_of, as_paths(asked.tables))) - set(map(identity_of, main))
        named = by_their_names(asked.files).items()
        listings = {name: Listing(as_paths(places), root) for name, places in named}
        others = {name: self._paired_files(name, one, main) for name, one in listings.items()}
        for name, places in reversed(by_their_names(asked.holdouts).items()):
            self._add(as_paths(places), holdout=name)
        if asked.train_only:
            self._add(as_paths(asked.train_only), train_only=True)
        if isinstance(src, SampleStreams):
            self._add_samples(src)
        elif src is not None:
            self._add(as_paths(src))
        self._open_datasets(dataset_format)
        if root and verb != "convert":
            self._refuse_sources_in_output(root)
        for name, files in others.items():
            self._replace(paired(self.sources, name, files, self.ledger, self.warnings))
        for listing in listings.values():
            leave_out_the_rest(listing, self.ledger)
        self.ledger.use(as_paths(asked.tables), Use.METADATA)
        for group in self.groups:
            self.warnings += stray_warnings(group.sources)
        self.warnings += mask_warnings(sample_paths(self.sources))
        self._describe()

    @property
    def sources(self) -> list[SourceFile]:
        """The source files of all groups."""
        return [source for group in self.groups for source in group.sources]

    def take_folders_as_classes(self, are_new: bool) -> None:
        """Name the files' folders as a label needs them. Warn of odd classes that `are_new`."""
        for group in self.groups:
            # A test set's files often lie in no class's folder.
            warnings = self.warnings if are_new and not group.marks else []
            group.sources[:] = with_classes(group.sources, warnings, self._asked.unlabelled)

    def _replace(self, sources: Iterable[SourceFile]) -> None:
        """Put another source file in the place of each."""
        sources = iter(sources)
        for group in self.groups:
            group.sources[:] = islice(sources, len(group.sources))

    def whole(self, source: SourceFile) -> str:
        """Name the whole that it belongs to: a file, a folder, or a dataset in parts."""
        if source.dataset:
            return whole_name(source.dataset, self.datasets[source.dataset])
        return f"{source.shown} {source.name} {source.holdout} {source.train_only}"

    def numbered(self) -> tuple[tuple[SourceFile, ...], tuple[Source, ...]]:
        """Return the source files, numbered, and the files that their records first came from."""
        sources: list[SourceFile] = []
        origins: list[Source] = []
        firsts: dict[str, int] = {}
        for number, source in enumerate(self.sources):
            if (whole := self.whole(source)) not in firsts:
                firsts[whole] = len(origins)
                own = [Source(source.name, 0, source.compression, 0)]
                origins += self.datasets[source.dataset].sources if source.dataset else own
            if not source.dataset:
                origin = origins[firsts[whole]]
                origins[firsts[whole]] = replace(origin, size=origin.size + source.size)
            sources.append(replace(source, number=number, origin=firsts[whole]))
        return tuple(sources), tuple(origins)

    def _paired_files(self, name: str, listing: Listing, main: list[str]) -> list[Entry]:
        """Choose the files of one --files. `main` are the places of the main sources."""
        holds_samples = not {*map(resolved, main)}.isdisjoint(map(resolved, listing.patterns))
        if not (entries := files_for(name, sorted(listing.entries.values()), holds_samples)):
            what = f"{some(listing.patterns)} has no {MediaFiles.name} file"
            raise DataError(what, fix="another folder in --files")
        self._taken.update(identity_of(entry.path) for entry in entries)
        return entries

    def _add(self, patterns: list[str], **marks: Any) -> None:
        """Add a group before the others. `marks` are the fields to set in each of its files."""
        places = [pattern.removesuffix(f"/{MANIFEST}") for pattern in patterns]
        others = [place for place in places if not is_dataset(place)]
        roots = sorted({resolved(place) for place in set(places) - set(others)})
        if roots and self._verb == "convert":
            raise UsageError(f"{roots[0]} is converted already", fix="tarfold reshard")
        if roots and set(roots) <= self.datasets.keys():
            raise UsageError(
                f"every source in {roots[0]} is also given to --train-only or --holdout"
            )
        manifests = {root: read_manifest(open_store(root)) for root in roots}
        self.warnings += missing_parts(manifests)
        roots = [root for root in roots if root not in self.datasets]
        self.datasets |= manifests
        sources: list[SourceFile] = []
        tfds = self._asked.tfds and not marks
        if others or not roots:
            found = find_sources(
                others, self._verb, self.ledger, self._root, self._asked.skip_corrupt, self._taken
            )
            self.catalogues += found.catalogues
            sources = [replace(source, **marks) for source in found.files]
            self.warnings += found.warnings
            paths = [*sample_paths(sources), *(source.path for source in sources)]
            self._taken.update(map(identity_of, paths))
        if tfds:
            sources = self._follow_tfds(sources)
        self.groups.insert(0, SourceGroup(others, sources, roots, marks))

    def _add_samples(self, streams: SampleStreams) -> None:
        """Write iterables of dicts to the work folder, and add those files as the main group."""
        if self._verb != "convert" or self._asked.tfds:
            raise UsageError("only convert takes samples in place of files, and not with tfds")
        asked, sources = self._asked, list[SourceFile]()
        skips = ScanOptions(asked.features, only=asked.only, roles=asked.roles).skips
        work = open_store(f"{self._root}/{WORK_FOLDER}")
        for holdout, samples in {"": streams.main, **streams.holdouts}.items():
            name = f"the {holdout} split" if holdout else "the samples"
            spooled = Spooled().spool(
                samples, name, work, reading := Reading(asked.roles, skips=skips)
            )
            sources += (replace(source, holdout=holdout) for source in spooled)
            self.description.add(describe_samples(samples, reading), name)
        self.groups.insert(0, SourceGroup([], sources, [], {}))

    def _follow_tfds(self, sources: list[SourceFile]) -> list[SourceFile]:
        """Read a TFDS folder's description, and make a holdout of each split except "train"."""
        raise_objection(self.catalogues)
        paths = (source.path for source in sources if source.format.holds_examples)
        folders = sorted({os.path.dirname(path) or "." for path in paths})
        if len(folders) != 1:
            found = some(folders) or "no TFRecords, and no ArrayRecord"
            raise UsageError("--tfds takes the folder of one version of a dataset", found=found)
        self.description.add(read_description(folders[0]), folders[0])
        left_out = self.ledger.left_out_paths()
        beside = (path for path in left_out if (os.path.dirname(path) or ".") == folders[0])
        self.ledger.use(list(filter(is_tfds_file, beside)), Use.METADATA)
        names = [tfds_split(source.path) or "train" for source in sources]
        if len(set(names)) > 1 and "train" not in names:
            raise UsageError(
                f"there is no split 'train' among {some(sorted(set(names)), 12)}",
                fix="the files for the folds as the sources, and --holdout NAME=FILES for others",
            )
        pairs = zip(sources, names, strict=True)
        if "train" not in names:
            return sources
        held = [one if name == "train" else replace(one, holdout=name) for one, name in pairs]
        return sorted(held, key=lambda source: bool(source.holdout))

    def _open_datasets(self, format: Shards) -> None:
        """Add a source file for each shard of the datasets, whose own sources may have moved."""
        moved = relocated(list(self.datasets.values()), self._asked.source or None)
        manifests = dict(zip(self.datasets, moved, strict=True))
        self.datasets = {root: replace(one, shards=()) for root, one in manifests.items()}
        for _, sources, places, marks in self.groups:
            shards = (one for root in places for one in format.sources(root, manifests[root]))
            sources[:0] = [replace(source, **marks) for source in shards]

    def _refuse_sources_in_output(self, root: str) -> None:
        """Refuse tars inside the output's dataset, since replacing that would delete them."""
        inside = os.path.join(resolved(root), "")
        tars = (one for one in self.sources if one.format.kind != "tfrecord")
        held = next((one for one in tars if resolved(one.path).startswith(inside)), None)
        if held and is_dataset(root):
            raise UsageError(f"{root} holds the source {held.path}", fix="another folder after -o")

    def _describe(self) -> None:
        """Read what the files' metadata and the datasets say of their features."""
        sources = self.sources
        with request_pool(RemoteStore.concurrency) as pool:
            descriptions = pool.map(lambda one: one.format.describe(one), sources)
            for source, own in zip(sources, descriptions, strict=True):
                self.description.add(own, source.path)
        for place, manifest in self.datasets.items():
            self.description.add(names_in(manifest), place)
        self.warnings += self.description.warnings


def names_in(manifest: Manifest) -> Description:
    """Return the names that a dataset has for its features' classes, and which are lists."""
    names = {one.source_name: one.names for one in manifest.features if one.names}
    lists = (one for one in manifest.features if one.present and not one.single)
    marks = {one.source: Mark.GAPS if one.has_gaps else Mark.LIST for one in lists}
    return Description(names=names, marks=marks)
