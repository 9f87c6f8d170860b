"""What every format of source offers. A new one implements `Format`, and joins `FORMATS`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from typing import Any, BinaryIO, Protocol, runtime_checkable

from numpy.typing import NDArray

from tarfold.convert.records.record import Parsed, Record
from tarfold.shards.errors import DataError
from tarfold.shards.format.manifest import Loss, Manifest, Shard
from tarfold.shards.storage.places import is_remote, open_file, open_store
from tarfold.shards.storage.store import Entry, MissingFileError

#: Records between two updates of `Reading.done`, since asking a file costs a system call.
TOLD_EVERY = 16


@dataclass(frozen=True)
class Split:
    """One file of a source: the unit that a worker scans, and that a rerun need not scan again."""

    path: str
    #: The path below the folder that all sources share, which stays the same when they move.
    name: str
    size: int
    compression: str
    format: "Format"
    #: As in `Entry`. A dataset's shard has none, since its checksums tell.
    version: str = ""
    #: Its position among the splits of a conversion.
    number: int = 0
    #: The position, among the manifest's sources, of the file that its records first came from.
    #: A shard's records add their own source's position to it.
    origin: int = 0
    train_only: bool = False
    #: For a shard of a tarfold dataset: that dataset's place, and the shard's entry in it.
    dataset: str = ""
    shard: Shard | None = None
    #: Set once a reader has raised `ScatteredError`.
    is_scattered: bool = False

    @property
    def needs_spill(self) -> bool:
        """Whether its records must be copied before they can be read again by their offsets."""
        is_plain = self.compression == "none" and not is_remote(self.path)
        return not (is_plain and isinstance(self.format, Framed))

    def open(self) -> AbstractContextManager[BinaryIO]:
        return open_file(self.path, Entry(self.path, self.size, self.version))

    def require_unchanged(self) -> None:
        """Refuse a local file that has changed. An object's every read is of one version."""
        is_checked = self.version and not is_remote(self.path)
        if is_checked and open_store(self.path).entry("").version != self.version:
            raise changed(self.path)

    def require_unwritten(self) -> None:
        """Refuse a file that was written to after its records were read. It may have gone."""
        with suppress(MissingFileError):
            if self.version and (now := open_store(self.path).entry("")).version != self.version:
                # Of a local file's two times, a new owner or link changes the second alone.
                times = {version.partition("-")[0] for version in (now.version, self.version)}
                if now.size != self.size or len(times) > 1:
                    raise changed(self.path)


@dataclass
class Reading:
    """One pass over a split: what its reader is told, and what it reports."""

    #: Features that a role names, which a reader may have to dig out of others.
    roles: Sequence[str] = ()
    #: The manifests of the tarfold datasets among the sources, by their places.
    datasets: Mapping[str, Manifest] = field(default_factory=dict)
    #: Takes the damage that is passed over. With None, damage is an error.
    lost: list[Loss] | None = None
    warnings: list[str] = field(default_factory=list)
    #: How many of the split's bytes have been read.
    done: int = 0


@runtime_checkable
class Format(Protocol):
    """Recognises the files of one kind of source, and reads their records."""

    #: As messages call it.
    name: str
    #: The command or PTransform that takes it, such as "convert".
    command: str
    #: The feature that serves as --id unless another is given.
    id_feature: str | None = None

    def read(self, split: Split, reading: Reading) -> Iterator[Parsed]:
        """Yield the split's records. Every pass must give the same, in the same order."""

    def recognise(self, file: BinaryIO, path: str) -> str | None:
        """Return the file's compression, or None if it is not of this format."""
        return None

    def judge_stranger(self, file: BinaryIO, path: str, keep_damaged: bool) -> str | None:
        """Refuse a file of no known format, or return a compression to try, or None to skip it."""
        raise DataError(f"{path} is not a {self.name} file", fix="name the data files alone")


#: A record's number and offset in its file, and its bytes.
Frame = tuple[int, int, bytes]


@runtime_checkable
class Framed(Format, Protocol):
    """A format whose records are byte strings that can be parsed one by one.

    Writers read such records where they lie, and several cores can share one file.
    """

    #: The bytes from a record's offset to its data.
    header: int

    def frames(self, split: Split, reading: Reading) -> Iterator[Frame]:
        """Find the records, which is quick, without parsing them."""

    def parse(self, split: Split, frames: Iterable[Frame], reading: Reading) -> Iterator[Parsed]:
        """Parse and check any run of the split's frames."""

    def parse_again(self, data: bytes) -> Record:
        """Parse a record that has passed `parse` before."""

    def bytes_read(self, split: Split, sizes: NDArray[Any]) -> float:
        """Estimate how much of the file its first records take, from their sizes."""

    def read(self, split: Split, reading: Reading) -> Iterator[Parsed]:
        return self.parse(split, self.frames(split, reading), reading)


class ChangedError(DataError):
    """Says that a source changed after its scan, so that no work of this run can be trusted."""


def changed(what: str) -> ChangedError:
    """Make the error for a source that changed after its scan."""
    return ChangedError(
        f"{what} changed while it was being converted",
        fix="convert again once nothing writes to the file",
    )


class ScatteredError(Exception):
    """Says that records which were yielded may lack parts, so the pass must begin again."""


class StrayError(DataError):
    """Says that a record is not of its file's format. What follows depends on all before it."""
