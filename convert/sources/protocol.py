"""The interface of a source format. A new one implements `Format`, and is added to `FORMATS`."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from itertools import islice
from operator import attrgetter
from typing import Any, BinaryIO, NamedTuple, Protocol, cast, runtime_checkable

from numpy.typing import NDArray

from tarfold.convert.records.marks import Marks
from tarfold.convert.records.record import Parsed, Run
from tarfold.convert.sources.description import Description
from tarfold.convert.sources.inflate import RestartFinder
from tarfold.convert.sources.ledger import Reason
from tarfold.convert.sources.paths import below_their_folder
from tarfold.shards.arrays import Ints, in_runs
from tarfold.shards.errors import DataError
from tarfold.shards.format.manifest import Loss, Manifest
from tarfold.shards.format.shard import FileKind, Shard
from tarfold.shards.records.columns import Columns
from tarfold.shards.records.record import Place
from tarfold.shards.records.strings import Strings
from tarfold.shards.storage.places import is_remote, open_file, open_store, resolved
from tarfold.shards.storage.store import Entry, MissingFileError
from tarfold.shards.tables.compression import STREAM_ERRORS, UNPACKERS

#: Far more than a decompressor reads ahead.
_UNPACKED_FOR_RATIO = 2**24
#: The limits of one run. Records that are parsed one by one take far more memory than their bytes.
_RUN_RECORDS, _PARSED_RECORDS, _PARSED_BYTES = 2**14, 1024, 2**22


@dataclass(frozen=True)
class SampleFile:
    """A file that is one sample, such as an image in a folder of images."""

    entry: Entry
    id: str
    #: The feature that it becomes.
    feature: str
    #: The name of the folder that holds it.
    folder: str
    #: The sample's other files, such as a mask, each after the name of its feature.
    others: tuple[tuple[str, Entry], ...] = ()

    @property
    def size(self) -> int:
        return self.entry.size + sum(entry.size for _, entry in self.others)


@dataclass(frozen=True)
class SourceFile:
    """What one worker scans, and a rerun need not scan again: a file, or many small ones."""

    path: str
    #: The path below the folder that all sources share, which stays the same when they move.
    name: str
    size: int
    compression: str
    format: "Format"
    #: As in `Entry`. A dataset's shard has none, since its checksums tell.
    version: str = ""
    #: Its position among the source files of a conversion.
    number: int = 0
    #: The position, among the manifest's sources, of the file that its records first came from.
    #: A shard's records add their own source's position to it.
    origin: int = 0
    train_only: bool = False
    holdout: str = ""
    #: If `path` is a folder: those of its files that are the samples of this one.
    files: tuple[SampleFile, ...] = ()
    #: The number of its first record, if others of the same `name` have the earlier ones.
    first: int = 0
    #: For a shard of a tarfold dataset: that dataset's place, and the shard's entry in it.
    dataset: str = ""
    shard: Shard | None = None
    #: Set once a reader has raised `ScatteredError`.
    is_scattered: bool = False
    #: If its records are to stay where they are: its path as the new manifest has it.
    in_place: str = ""
    #: Values that all of its records have, and that stand in its path, as in label=3/.
    constants: tuple[tuple[str, int | str | None], ...] = ()

    @property
    def shown(self) -> str:
        """Its name in messages."""
        return self.name if self.format.is_spooled else self.path

    @property
    def identity(self) -> tuple[Any, ...]:
        """What tells it from all others. Datasets keep its hash to know a rerun, so it is fixed."""
        names = "entry", "id", "feature", "others"
        files = [{name: getattr(file, name) for name in names} for file in self.files]
        size = max(sum(file.entry.size for file in self.files), 1) if files else self.size
        return resolved(self.path), size, self.version, files

    @property
    def given_split(self) -> str:
        """The name of its holdout, or "train-only", or else ""."""
        return self.holdout or "train-only" * self.train_only

    @property
    def framed(self) -> "Framed | None":
        """Its format if that is `Framed`, or else None. `isinstance` is slow for a protocol."""
        return cast("Framed", self.format) if Framed in type(self.format).__mro__ else None

    @property
    def needs_spill(self) -> bool:
        """Whether its records must be copied before they can be read again by their offsets."""
        is_plain = self.compression == "none" and not is_remote(self.path)
        return not (is_plain and self.framed)

    @property
    def paths(self) -> list[str]:
        """The files that it reads its records from."""
        return [file.entry.path for file in self.files] or [self.path]

    def open(self) -> AbstractContextManager[BinaryIO]:
        return open_file(self.path, Entry(self.path, self.size, self.version))

    def require_unchanged(self) -> None:
        """Fail if a local file has changed. A remote one's version is checked by each read."""
        is_checked = self.version and not is_remote(self.path)
        if is_checked and open_store(self.path).entry("").version != self.version:
            raise changed(self.path)

    def require_unwritten(self) -> None:
        """Fail if the file was written to after it was found. A deleted file is no error."""
        with suppress(MissingFileError):
            if self.version and (now := open_store(self.path).entry("")).version != self.version:
                # Of a local file's two times, a new owner or link changes the second alone.
                times = {version.partition("-")[0] for version in (now.version, self.version)}
                if now.size != self.size or len(times) > 1:
                    raise changed(self.path)


@dataclass
class Reading:
    """The settings of one pass over a source file, and what the reader reports back."""

    #: The label, id and group. A reader may have to take them out of other features, such as JSON.
    roles: Sequence[str] = ()
    #: The manifests of the tarfold datasets among the sources, by their places.
    datasets: Mapping[str, Manifest] = field(default_factory=dict)
    #: The reader adds the damage that it skips to this list. With None, damage is an error.
    lost: list[Loss] | None = None
    warnings: list[str] = field(default_factory=list)
    marks: Marks = field(default_factory=dict)
    #: How many of the source file's bytes have been read.
    done: int = 0
    #: How many more records the caller takes, unless it takes all.
    wanted: int | None = None
    #: How many more bytes of records it takes. The run that passes this is its last.
    room: float = math.inf
    #: A reader may raise `LongRecordError` for a record of more bytes, in place of reading it.
    longest: float = math.inf
    #: Says which features are not wanted, so that a reader need not refuse them.
    skips: Callable[[str], bool] = field(default=lambda name: False)
    #: Collects the points at which a loader can begin to decompress the file, if those are wanted.
    restarts: RestartFinder | None = None

    @property
    def run_records(self) -> int:
        """The most records in the next run."""
        return _RUN_RECORDS if self.wanted is None else min(max(self.wanted, 1), _RUN_RECORDS)

    def lose_the_rest(self, start: Place, where: str, error: Exception) -> None:
        """Note that damage hides a file from `start` on, or raise it if none may be skipped.

        `where` names that place for the user, as "row 7" does.
        """
        if self.lost is None:
            raise DataError(
                f"{start.file} is damaged in or after {where}: {error}",
                fix="copy the file again, or pass --skip-corrupt to lose the rest of it",
            ) from None
        self.lost.append(Loss(*start, None, None, str(error)))


class FoundFile(NamedTuple):
    """A file whose format is known."""

    entry: Entry
    format: "Format"
    compression: str = "none"


@runtime_checkable
class Format(Protocol):
    """One kind of source: how to find its files, and how to read their records.

    Most formats need only `name`, `commands`, `recognise` and `read`.
    """

    #: What messages call it. Checkpoints know a format by it too.
    name: str
    #: The commands that look for its files, and "read" for `read_tfrecords`. `inspect` suggests the
    #: first. With none, its source files are made in another way.
    commands: tuple[str, ...] = ()
    #: Set if its files often lie beside other data, as tables and images do. They are then the
    #: source only where no other format has files. The text is what a hint calls them.
    fallback_name: str = ""
    #: Whether its files are looked for only once a search without them has found no source.
    is_last_resort: bool = False
    #: Whether `matches_name` finds its files, in place of `recognise`.
    is_found_by_name: bool = False
    #: Whether its files are the conversion's own copies, whose paths tell a user nothing.
    is_spooled: bool = False
    #: What an index calls such a file, if it can point into one.
    kind: FileKind | None = None
    #: Whether its records may be Examples, which a TFDS folder describes.
    holds_examples: bool = False
    #: The feature that serves as --id unless another is given.
    id_feature: str | None = None
    #: Whether whole numbers and floats may be one feature, as they are in Python and JSON.
    mixes_numbers: bool = True

    def recognise(self, file: BinaryIO, path: str) -> str | None:
        """Return the file's compression, or None if it is not of this format."""
        return None

    def matches_name(self, path: str) -> bool:
        """Say whether a file is named like those of this format."""
        return False

    def begins_like(self, file: BinaryIO, path: str) -> str | None:
        """Return the compression of a file that was not recognised, if it seems to be damaged."""
        return None

    def why_stray(self, path: str) -> Reason | None:
        """Say why a file of this format holds no samples, from its path below the sources.

        It is read all the same if there is no other.
        """
        return None

    def files_named_by(self, entry: Entry) -> Iterable[str]:
        """List the other files that a file's records stand for."""
        return ()

    def make_sources(self, files: Sequence[FoundFile], patterns: Sequence[str]) -> list[SourceFile]:
        """Turn the files that were found under the user's patterns into source files."""
        _, names = below_their_folder([file.entry.path for file in files])
        return [
            SourceFile(entry.path, name, entry.size, compression, format, entry.version)
            for (entry, format, compression), name in zip(files, names, strict=True)
        ]

    def why_left_out(self, path: str) -> Reason | None:
        """Say why a file is left out beside this format's, if its kind does not say all."""
        return None

    def describe(self, source: SourceFile) -> Description:
        """Return what a file's metadata say about its features."""
        return Description()

    def read(self, source: SourceFile, reading: Reading) -> Iterator[Parsed]:
        """Yield the source file's records. Every pass must give the same, in the same order."""

    def runs(self, source: SourceFile, reading: Reading) -> Iterator[Run]:
        """Yield the same records as columns."""
        return as_runs(self.read(source, reading), reading)

    def bytes_read(self, source: SourceFile, rows: NDArray[Any]) -> float:
        """Estimate how much of the file, as it is stored, the records of some first `rows` take."""
        return packed_size(source, float(rows["size"].sum()))


def packed_size(source: SourceFile, size: float) -> float:
    """Estimate what a file's first `size` bytes take compressed, by unpacking a few megabytes."""
    if source.compression == "none":
        return size
    with source.open() as file, suppress(*STREAM_ERRORS):
        stream = UNPACKERS[source.compression](file)
        unpacked = len(stream.read(_UNPACKED_FOR_RATIO))
        return size * file.tell() / max(unpacked, 1)
    return size


def as_runs(records: Iterator[Parsed], reading: Reading) -> Iterator[Run]:
    """Group records into runs that are small enough to hold in memory."""
    while True:
        following = islice(records, min(reading.run_records, _PARSED_RECORDS))
        if not (run := next(in_runs(following, attrgetter("data"), 0, _PARSED_BYTES), None)):
            return
        yield Run.of(run)


class Frames(NamedTuple):
    """Consecutive records that have passed their checksums, and are not yet parsed."""

    records: Strings
    #: The first one's number in its file, and each one's offset there.
    first: int
    offsets: Ints
    crcs: Ints

    def place(self, source: SourceFile, at: int) -> Place:
        return Place(source.path, self.first + int(at), int(self.offsets[at]))


@runtime_checkable
class Framed(Format, Protocol):
    """A format whose records are byte strings that can be parsed one by one.

    Writers read such records where they lie, and several cores can share one file.
    """

    #: The bytes from a record's offset to its data.
    header: int

    def frames(self, source: SourceFile, reading: Reading) -> Iterator[Frames]:
        """Find the records, which is quick, without parsing them."""

    def parse(self, source: SourceFile, runs: Iterable[Frames], reading: Reading) -> Iterator[Run]:
        """Parse and check any stretch of the source file's frames."""

    def parse_again(self, records: Strings) -> Columns:
        """Parse records that have passed `parse` before."""

    def runs(self, source: SourceFile, reading: Reading) -> Iterator[Run]:
        return self.parse(source, self.frames(source, reading), reading)


def sample_paths(sources: Iterable[SourceFile]) -> list[str]:
    """List the files that are one sample each, as in a folder of images. Other sources add none."""
    return [file.entry.path for source in sources for file in source.files]


def can_stay_in_place(source: SourceFile) -> bool:
    """Say whether `index` can point into this file, so that it need not be copied."""
    is_plain_tar = source.format.kind == "tar" and source.compression == "none"
    return is_plain_tar or source.format.kind == "tfrecord" or source.shard is not None


class ChangedError(DataError):
    """A source changed after its scan, so no work of this run can be trusted."""


def changed(what: str) -> ChangedError:
    """Make the error for a source that changed after its scan."""
    fix = "convert again once nothing writes to the file"
    return ChangedError(f"{what} changed while it was being converted", fix=fix)


class ScatteredError(Exception):
    """A tar's samples are not in one piece each. The pass must begin again, and gather them."""


class LongRecordError(Exception):
    """A record is longer than the pass wants to hold. Another pass must read the file."""


class StrayError(DataError):
    """A record is not of its file's format. Only a pass over the whole file can deal with it."""
