"""Collecting the splits of all that a command names: files, and the shards of datasets."""

import os
from collections.abc import Sequence
from dataclasses import replace

from tarfold.convert.job.in_place import placed
from tarfold.convert.sources.dataset import Shards
from tarfold.convert.sources.discover import find_sources
from tarfold.convert.sources.indexes import Indexes
from tarfold.convert.sources.protocol import Split
from tarfold.convert.task import whole_name
from tarfold.shards.errors import UsageError
from tarfold.shards.format import MANIFEST
from tarfold.shards.format.concat import missing_parts
from tarfold.shards.format.manifest import Manifest, Source, is_dataset, read_manifest
from tarfold.shards.format.roots import Moved, relocated
from tarfold.shards.storage.places import open_store, resolved


class FoundSources:
    """Collects the splits of all sources."""

    def __init__(self, verb: str, root: str, keep_damaged: bool) -> None:
        self.warnings: list[str] = []
        self.datasets: dict[str, Manifest] = {}
        #: For each `add`: its files' patterns, those files, its datasets, and `train_only`.
        self._groups: list[tuple[list[str], list[Split], list[str], bool]] = []
        #: The same patterns, with all of their splits.
        self._splits: list[tuple[list[str], list[Split]]] = []
        self._verb, self._root, self._keep_damaged = verb, root, keep_damaged

    def add(self, patterns: list[str], train_only: bool) -> None:
        places = [pattern.removesuffix(f"/{MANIFEST}") for pattern in patterns]
        others = [place for place in places if not is_dataset(place)]
        roots = sorted({resolved(place) for place in set(places) - set(others)})
        if roots and self._verb == "convert":
            raise UsageError(f"{roots[0]} is converted already", fix="tarfold reshard")
        manifests = {root: read_manifest(open_store(root)) for root in roots}
        self.datasets |= manifests
        self.warnings += missing_parts(manifests)
        files: list[Split] = []
        if others or not (roots or train_only):
            sources = find_sources(others, self._verb, self._root, self._keep_damaged)
            files += sources.files
            self.warnings += sources.warnings
        self._groups.append((others, files, roots, train_only))

    def open_datasets(self, source: Moved) -> None:
        """List the datasets' shards, whose sources may have moved, beside the other files."""
        manifests = dict(
            zip(self.datasets, relocated(list(self.datasets.values()), source), strict=True)
        )
        self.datasets = {root: replace(one, shards=()) for root, one in manifests.items()}
        format = Indexes() if self._verb == "index" else Shards()
        for patterns, files, roots, train_only in self._groups:
            splits = [one for root in roots for one in format.splits(root, manifests[root])] + files
            # The outside data may lie in the folder of the main sources.
            taken = {resolved(split.path) for _, found in self._splits for split in found}
            splits = [split for split in splits if resolved(split.path) not in taken]
            if not splits and not train_only:
                raise UsageError("every source is also given to --train-only")
            self._refuse_to_hold(splits)
            self._splits.insert(
                0, (patterns, [replace(one, train_only=train_only) for one in splits])
            )

    def _refuse_to_hold(self, splits: Sequence[Split]) -> None:
        """Refuse an output whose replacement could delete a source."""
        inside = os.path.join(resolved(self._root), "")
        held = (one for one in splits if resolved(one.path).startswith(inside))
        split = next((one for one in held if one.format.kind != "tfrecord"), None)
        if split and self._verb != "convert" and is_dataset(self._root):
            raise UsageError(
                f"{self._root} holds the source {split.path}", fix="another folder after -o"
            )

    def whole(self, split: Split) -> str:
        """Name what a split's records first came with: itself, or all parts of its dataset."""
        return (
            whole_name(split.dataset, self.datasets[split.dataset]) if split.dataset else split.path
        )

    def numbered(
        self, base: Manifest | None
    ) -> tuple[tuple[Split, ...], tuple[Source, ...], tuple[str, ...]]:
        """Return the splits with their numbers, the files that their records came from, and the
        folders of those that stay in place."""
        found, roots = [split for _, own in self._splits for split in own], tuple[str, ...]()
        if self._verb == "index":
            found, roots = placed(self._splits, self.datasets, base.roots if base else ())
        splits: list[Split] = []
        origins: list[Source] = []
        firsts: dict[str, int] = {}
        for number, split in enumerate(found):
            if (whole := self.whole(split)) not in firsts:
                firsts[whole] = len(origins)
                own = [Source(split.name, split.size, split.compression, 0)]
                origins += self.datasets[split.dataset].sources if split.dataset else own
            splits.append(replace(split, number=number, origin=firsts[whole]))
        return tuple(splits), tuple(origins), roots
