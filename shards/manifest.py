"""manifest.json: the one file that says what a dataset is, and whose arrival commits it."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

import xxhash

from tarfold.shards.errors import DataError, StorageError, explain
from tarfold.shards.schema import Feature
from tarfold.shards.storage import MissingFileError, Store

MANIFEST = "manifest.json"
FORMAT = "tarfold"
VERSION = 1
#: The fold of shards, and the label of samples, that have no label.
UNLABELLED = -1

_PATH = re.compile(r"\w[\w.-]*(/\w[\w.-]*)+", re.ASCII)


@dataclass(frozen=True)
class File:
    """A file of the dataset, by its path below the manifest."""

    path: str
    size: int
    crc32c: int
    xxh128: str


@dataclass(frozen=True)
class Shard:
    fold: int
    samples: int
    #: (position in the classes, count) for each class that occurs.
    class_counts: tuple[tuple[int, int], ...]
    tar: File
    index: File


@dataclass(frozen=True)
class Source:
    """A TFRecord file, by its path below the folder that all sources share."""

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
class Manifest:
    features: tuple[Feature, ...]
    #: The label's values by position; empty without a label.
    classes: tuple[int | str, ...]
    num_folds: int
    label: str | None
    id: str | None
    #: The other options of the conversion, for the record.
    options: dict[str, Any] = field(hash=False)
    sources: tuple[Source, ...]
    lost: tuple[Loss, ...]
    shards: tuple[Shard, ...]

    @property
    def samples(self) -> int:
        return sum(shard.samples for shard in self.shards)

    @property
    def paths(self) -> set[str]:
        return {file.path for shard in self.shards for file in (shard.tar, shard.index)}

    @property
    def fingerprint(self) -> str:
        """A hash of the data alone: the same wherever and however often it was converted."""
        return digest([[shard.tar.xxh128 for shard in self.shards], self.features, self.classes])

    def to_json(self) -> bytes:
        """One line per feature, source and shard: short to read, and quick to search."""
        head = {"format": FORMAT, "version": VERSION, "fingerprint": self.fingerprint}
        lines = []
        for name, value in {**head, **vars(self)}.items():
            if name in ("features", "sources", "lost", "shards") and value:
                rows = ",\n".join(f"  {json.dumps(row, default=vars)}" for row in value)
                lines.append(f' "{name}": [\n{rows}\n ]')
            else:
                lines.append(f' "{name}": {json.dumps(value)}')
        return ("{\n" + ",\n".join(lines) + "\n}\n").encode("ascii")


def digest(value: object) -> str:
    """Hash anything made of JSON values and dataclasses."""
    return xxhash.xxh3_128_hexdigest(json.dumps(value, default=vars).encode("ascii"))


def read_manifest(store: Store) -> Manifest:
    url = store.url(MANIFEST)
    try:
        data = store.read(MANIFEST)
    except MissingFileError:
        raise StorageError(
            explain(
                f"no dataset here: {url} does not exist",
                fix="give the folder that `tarfold convert -o` wrote, once it has finished",
            )
        ) from None
    try:
        document = json.loads(data)
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise ValueError("another program wrote it")
        if document["version"] > VERSION:
            raise DataError(
                explain(
                    f"{url} has format version {document['version']}; this tarfold reads {VERSION}",
                    fix="upgrade tarfold",
                )
            )
        return _parse(document)
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise DataError(
            explain(
                f"{url} is not a valid tarfold manifest: {reason}",
                fix="copy the dataset again, or convert it again",
            )
        ) from None


def _parse(document: dict[str, Any]) -> Manifest:
    manifest = Manifest(
        features=tuple(Feature(**_frozen(row)) for row in document["features"]),
        classes=tuple(document["classes"]),
        num_folds=int(document["num_folds"]),
        label=document["label"],
        id=document["id"],
        options=dict(document["options"]),
        sources=tuple(Source(**row) for row in document["sources"]),
        lost=tuple(Loss(**row) for row in document["lost"]),
        shards=tuple(
            Shard(
                fold=int(row["fold"]),
                samples=int(row["samples"]),
                class_counts=tuple(map(tuple, row["class_counts"])),
                tar=File(**row["tar"]),
                index=File(**row["index"]),
            )
            for row in document["shards"]
        ),
    )
    for path in manifest.paths:
        if not _PATH.fullmatch(path):
            raise ValueError(f"the path {path!r} leaves the dataset")
    if len(manifest.paths) != 2 * len(manifest.shards):
        raise ValueError("it lists a file twice")
    records = sum(source.records for source in manifest.sources)
    if manifest.samples != records:
        raise ValueError(f"its shards hold {manifest.samples:,} samples, of {records:,} records")
    return manifest


def _frozen(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _frozen(item) for name, item in value.items()}
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
