"""manifest.json: the one file that says what a dataset is, and whose arrival commits it."""

import json
import os
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Annotated, Any, TypedDict

import msgspec
import xxhash

from tarfold.shards.errors import DataError, StorageError
from tarfold.shards.format import (
    FORMAT,
    MANIFEST,
    MAX_FOLDS,
    TRAIN_ONLY,
    UNLABELLED,
    VERSION,
    LabelKind,
)
from tarfold.shards.format.features import Feature
from tarfold.shards.storage.places import is_remote, open_store
from tarfold.shards.storage.remote.faults import expiry_advice
from tarfold.shards.storage.store import MissingFileError, Store, UnreachableError

#: (fold, rows of a shard): its train-only samples that resemble one of that fold's.
Barred = tuple[tuple[int, tuple[int, ...]], ...]
_Positive = Annotated[int, msgspec.Meta(ge=1, lt=2**62)]

_HASH = re.compile(r"[0-9a-f]{32}")
DATASET_PATH = re.compile(r"\w[\w-]*/\w[\w.-]*\.(tar|parquet)", re.ASCII)


@dataclass(frozen=True)
class File:
    """A file of the dataset, by its path below the manifest."""

    path: str
    size: _Positive
    crc32c: int
    xxh128: str


@dataclass(frozen=True)
class Shard:
    """A tar of one fold's samples, and its index."""

    fold: int
    samples: _Positive
    #: (position, count) for each class that occurs, or for each bin of a continuous label.
    class_counts: tuple[tuple[int, int], ...]
    tar: File
    index: File
    barred: Barred = ()


@dataclass(frozen=True)
class Source:
    """A file of records, by its path below the folder that all sources share."""

    name: str
    size: int
    compression: str
    records: int


@dataclass(frozen=True)
class Loss:
    """A damaged stretch of a source. Offsets in a compressed file count decompressed bytes."""

    source: str
    #: The number, from 0, of the first record lost.
    record: int
    offset: int
    #: None where the stretch runs to the end of a stream that cannot be decompressed.
    size: int | None
    #: None where the damage hides how many records the stretch held.
    records: int | None
    reason: str

    def describe(self) -> str:
        if self.records == 1:
            extent = f"record {self.record} at byte {self.offset}"
        else:
            amount = "everything" if self.size is None else f"{self.size:,} bytes"
            extent = f"{amount} from record {self.record} at byte {self.offset} on"
        return f"{self.source}: {extent}: {self.reason}"


@dataclass(frozen=True)
class Leak:
    """Sets of samples that share their content, their id or their group."""

    kind: str
    sets: int
    samples: int
    #: Of those, the ones that lie in more than one fold.
    crossing_sets: int
    crossing_samples: int
    #: Rows of a few sets, the crossing ones first.
    examples: tuple[tuple[int, ...], ...]

    def describe(self) -> str:
        shared = "have identical content" if self.kind == "content" else f"share their {self.kind}"
        sets = f"{self.sets:,} set{'s' if self.sets > 1 else ''}"
        crossing = {0: "no set crosses", 1: "1 set crosses"}.get(self.crossing_sets)
        crossing = crossing or f"{self.crossing_sets:,} sets cross"
        return f"{self.samples:,} samples in {sets} {shared}; {crossing} folds"


@dataclass(frozen=True)
class Part:
    """One share of a dataset: of all its shards, counted from 1, `number` and every `of`th on."""

    number: int
    of: int
    samples: int
    #: The same for all parts of one dataset.
    plan: str


class _Options(TypedDict):
    """What readers take from a manifest's `options`."""

    labels: list[str]
    kinds: dict[str, LabelKind]
    label_kinds: dict[str, LabelKind]
    seed: int
    fold_from: str | None
    group_duplicates: bool
    shard_size: int
    features: dict[str, str]


@dataclass(frozen=True)
class Manifest:
    """The description of a whole dataset: its features, folds, sources and shards."""

    features: tuple[Feature, ...]
    #: The label's values by position; empty without a label.
    classes: tuple[int | str, ...]
    num_folds: Annotated[int, msgspec.Meta(ge=1, le=MAX_FOLDS)]
    label: str | None
    label_kind: LabelKind | None
    #: For a continuous label, the values between its bins.
    label_edges: tuple[float, ...]
    id: str | None
    group: str | None
    #: The other options of the conversion, for the record.
    options: dict[str, Any] = field(hash=False)
    #: What made the dataset, oldest first, with sources by their names here and not by their paths.
    commands: tuple[str, ...]
    leaks: tuple[Leak, ...]
    sources: tuple[Source, ...]
    lost: tuple[Loss, ...]
    shards: tuple[Shard, ...]
    #: In a part, all but the shards describes the whole dataset.
    part: Part | None = None

    @property
    def samples(self) -> int:
        return sum(shard.samples for shard in self.shards)

    @property
    def records(self) -> int:
        return sum(source.records for source in self.sources)

    @property
    def paths(self) -> set[str]:
        return {file.path for shard in self.shards for file in (shard.tar, shard.index)}

    @property
    def fingerprint(self) -> str:
        """A hash of the data alone: the same wherever and however often it was converted."""
        return digest([[shard.tar.xxh128 for shard in self.shards], self.features, self.classes])

    @property
    def fold_sizes(self) -> Counter[int]:
        sizes: Counter[int] = Counter()
        for shard in self.shards:
            sizes[shard.fold] += shard.samples
        return sizes

    @property
    def samples_by_fold(self) -> list[int]:
        """The sizes of the folds from 0 on."""
        sizes = self.fold_sizes
        return [sizes[fold] for fold in range(self.num_folds)]

    @property
    def class_counts(self) -> dict[int, list[int]]:
        """For each class or bin that the folds have, by its position: its count in each fold."""
        counts: dict[int, list[int]] = defaultdict(lambda: [0] * self.num_folds)
        for shard in (shard for shard in self.shards if shard.fold >= 0):
            for position, count in shard.class_counts:
                counts[position][shard.fold] += count
        return dict(sorted(counts.items()))

    def feature(self, name: str) -> Feature:
        return next(feature for feature in self.features if feature.name == name)

    def class_name(self, position: int) -> str:
        if self.label_kind != "continuous":
            return str(self.classes[position])
        edges = [f"{edge:.4g}" for edge in self.label_edges]
        if position == len(edges):
            return f"from {edges[-1]}" if edges else "any"
        return f"{edges[position - 1]} to {edges[position]}" if position else f"below {edges[0]}"

    def describe_folds(self) -> str:
        folds = f"{self.num_folds} fold{'s' if self.num_folds > 1 else ''}"
        kinds = {"class": "classes", "multi": "multi-label", "continuous": "continuous"}
        parts = [f"part {self.part.number} of {self.part.of}", folds] if self.part else [folds]
        if self.options["fold_from"]:
            parts.append(f"taken from {self.options['fold_from']!r}")
        if self.label_kind:
            labels = (f"{name!r} ({kinds[kind]})" for name, kind in self.options["kinds"].items())
            how = "labelled" if self.options["fold_from"] else "stratified"
            parts.append(f"{how} by {' and '.join(labels)}")
        if self.group is not None:
            parts.append(f"grouped by {self.group!r}")
        return ", ".join(parts)

    def to_json(self) -> bytes:
        """Write it with a line per feature, source and shard, which is quick to search."""
        head = {"format": FORMAT, "version": VERSION, "fingerprint": self.fingerprint}
        lines = []
        for name, value in {**head, **vars(self)}.items():
            if name in ("features", "leaks", "sources", "lost", "shards") and value:
                rows = ",\n".join(f"  {json.dumps(row, default=vars)}" for row in value)
                lines.append(f' "{name}": [\n{rows}\n ]')
            else:
                lines.append(f' "{name}": {json.dumps(value, default=vars)}')
        return ("{\n" + ",\n".join(lines) + "\n}\n").encode("ascii")


def fold_folder(fold: int) -> str:
    """Name the folder of a fold's tars."""
    return {UNLABELLED: "unlabelled", TRAIN_ONLY: "train-only"}.get(fold, f"fold-{fold:02d}")


def digest(value: object) -> str:
    """Hash anything made of JSON values and dataclasses."""
    return xxhash.xxh3_128_hexdigest(json.dumps(value, default=vars).encode("ascii"))


def is_dataset(place: str) -> bool:
    """Say whether a place holds a tarfold dataset, and not just another program's manifest."""
    if not is_remote(place):
        return os.path.isfile(f"{place}/{MANIFEST}") and os.path.isdir(f"{place}/index")
    try:
        return f'"{FORMAT}"'.encode() in open_store(place).read(MANIFEST)[:100]
    except UnreachableError:
        raise
    except StorageError:  # reading it as a source will say what is wrong
        return False


def read_manifest(store: Store) -> Manifest:
    """Read a dataset's manifest, and check that it is valid."""
    url = store.url(MANIFEST)
    try:
        data = store.read(MANIFEST)
    except MissingFileError:
        raise StorageError(
            f"no dataset here: {url} does not exist",
            fix=expiry_advice(url)
            or "give the folder that `tarfold convert -o` wrote, once it has finished",
        ) from None
    return parse_manifest(data, url)


def parse_manifest(data: bytes, url: str) -> Manifest:
    """Parse and check the manifest that was read from `url`."""
    try:
        document = json.loads(data)
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise ValueError("another program wrote it")
        if msgspec.convert(document["version"], _Positive) > VERSION:
            raise DataError(
                f"{url} has format version {document['version']}; this tarfold reads {VERSION}",
                fix="upgrade tarfold",
            )
        return _parse(document)
    except (KeyError, ValueError, RecursionError, msgspec.ValidationError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise DataError(
            f"{url} is not a valid tarfold manifest: {reason}",
            fix="copy the dataset again, or convert it again",
        ) from None


def _parse(document: dict[str, Any]) -> Manifest:
    manifest = msgspec.convert(document, Manifest)
    options = msgspec.convert(manifest.options, _Options)
    for path in manifest.paths:
        if not DATASET_PATH.fullmatch(path):
            raise ValueError(f"the path {path!r} leaves the dataset")
    for shard in manifest.shards:
        in_place = shard.tar.path.startswith(f"{fold_folder(shard.fold)}/")
        if not (in_place and TRAIN_ONLY <= shard.fold < manifest.num_folds):
            raise ValueError(f"{shard.tar.path} cannot be in fold {shard.fold}")
        bins = len(manifest.classes) or len(manifest.label_edges) + 1
        if any(not 0 <= position < bins for position, _ in shard.class_counts):
            raise ValueError(f"{shard.tar.path} counts a class that there is not")
        # They name folders of the cache.
        if not (_HASH.fullmatch(shard.tar.xxh128) and _HASH.fullmatch(shard.index.xxh128)):
            raise ValueError(f"{shard.tar.path} has no valid hash")
    if len(manifest.paths) != 2 * len(manifest.shards):
        raise ValueError("it lists a file twice")
    records = manifest.part.samples if manifest.part else manifest.records
    if manifest.samples != records:
        raise ValueError(f"its shards hold {manifest.samples:,} samples, of {records:,} records")
    if document["fingerprint"] != manifest.fingerprint:
        raise ValueError("it was changed, and does not match its fingerprint")
    names = {None, *(feature.name for feature in manifest.features)}
    if not names >= {manifest.id, manifest.group, *options["labels"]}:
        raise ValueError("its label, id or group is no feature")
    if next(iter(options["kinds"].items()), (None, None)) != (manifest.label, manifest.label_kind):
        raise ValueError("its label is not that of its options")
    return manifest
