"""From the user's files, folders and globs to a sorted list of TFRecord files."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import BinaryIO

from tarfold.convert.compression import Inflater, tar_compression
from tarfold.convert.listing import Listing
from tarfold.convert.tfrecord import HEADER, detect_compression, record_length
from tarfold.shards.errors import DataError
from tarfold.shards.manifest import Manifest, Shard
from tarfold.shards.places import Path, as_place, is_remote, open_file, open_store, resolved
from tarfold.shards.storage import Entry

# What commonly lies beside TFRecords. The name counts only where the bytes are no TFRecord's.
_COMPANION = re.compile(
    r"_(success|temporary|committed.*|started.*)|\.(_.*|ds_store|git.*|keep)|thumbs\.db|desktop\.ini"
    r"|(readme|licen[cs]e|notice|copying|(md5|sha\d+)sums)|.*:zone\.identifier"
    r"|.*\.(crc|md5|sha\d+|pb|pbtxt|idx|index|tfindex|json|jsonl|ya?ml|toml|xml|html?|md|txt|log"
    r"|pdf|py|sh|ipynb|[ct]sv(\.gz|\.zip)?|xlsx?|bed|jpe?g|png|gif|bmp|webp|tiff?|dcm|wav|flac|mp3)",
    re.IGNORECASE,
)
_READS_AT_ONCE = 16
_PART = re.compile(r"(.*?)(\d+)-of-(\d{1,6})(\D.*)?", re.DOTALL)
_OTHER_FORMATS = {
    b"PK\x03\x04": "a ZIP archive: unpack it first",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard: decompress it first",
    b"BZh": "compressed with bzip2: decompress it first",
    b"\xfd7zXZ": "compressed with xz: decompress it first",
    b"PAR1": "a Parquet table",
    b"\x93NUMPY": "a NumPy array",
    b"\x89HDF": "an HDF5 file",
    b"version https://git-lfs": "a Git LFS pointer: run `git lfs pull` first",
    b"<!DOCTYPE html": "a web page, perhaps from a download that failed",
}


class ChangedError(DataError):
    """What was scanned is no longer there, so no work of this run can be trusted."""


def changed(what: str) -> ChangedError:
    return ChangedError(
        f"{what} changed while it was being converted",
        fix="convert again once nothing writes to the file",
    )


@dataclass(frozen=True)
class SourceFile:
    path: str
    #: The path below the folder that all sources share, which stays the same when they move.
    name: str
    size: int
    compression: str
    #: "tfrecord", "tar", or "shard" for one of a tarfold dataset.
    kind: str = "tfrecord"
    #: The number, among the manifest's sources, of the file that its records first came from.
    #: A shard's records add their own source's number to it.
    origin: int = 0
    train_only: bool = False
    #: For a shard: its dataset's place and manifest, and its entry there.
    shard: tuple[str, Manifest, Shard] | None = None
    #: As in `Entry`. A shard has none, since its checksums tell.
    version: str = ""

    @property
    def needs_spill(self) -> bool:
        """Whether its records cannot be read again by their offsets, quickly and as they are."""
        return self.kind != "tfrecord" or self.compression != "none" or is_remote(self.path)

    def open(self) -> AbstractContextManager[BinaryIO]:
        return open_file(self.path, Entry(self.path, self.size, self.version))

    def require_unchanged(self) -> None:
        """An object's every read is of one version, so only a local file needs this."""
        is_checked = self.version and not is_remote(self.path)
        if is_checked and open_store(self.path).entry("").version != self.version:
            raise changed(self.path)


@dataclass(frozen=True)
class Sources:
    files: tuple[SourceFile, ...]
    #: What was passed over, and what seems to be missing.
    warnings: tuple[str, ...]


def find_sources(
    patterns: Path | Sequence[Path],
    *,
    exclude: str | None = None,
    keep_damaged: bool = False,
    kind: str = "tfrecord",
) -> Sources:
    """List the TFRecord files, or the tars, apart from those under the folder `exclude`.

    A file that may be data but is of another kind is an error. With `keep_damaged` it is listed
    instead, so that the scan can save what is intact in it and record the rest as lost.
    """
    texts = as_paths(patterns)
    noun = "TFRecord" if kind == "tfrecord" else "tar"
    listing = Listing(exclude)
    entries = {entry.path: entry for text in texts for entry in listing.files(text)}
    skipped, candidates, seen = listing.skipped, [], set()
    for path in sorted(entries, key=lambda path: (_absolute(path), path)):
        if resolved(path) in seen:
            skipped["listed twice, read once"].append(path)
        elif not entries[path].size:
            skipped["empty"].append(path)
        else:
            candidates.append(entries[path])
        seen.add(resolved(path))
    look = partial(_compression, keep_damaged) if kind == "tfrecord" else _tar_compression
    found = []
    with ThreadPoolExecutor(_READS_AT_ONCE) as pool:
        for entry, compression in zip(candidates, pool.map(look, candidates), strict=True):
            if compression:
                found.append((entry, compression))
            else:
                skipped[f"not {noun}s"].append(entry.path)
    notes = [f"skipped {len(names)} ({why}): {some(names)}" for why, names in skipped.items()]
    if not found:
        raise DataError(
            f"no records in {some(texts)}: there is no {noun} file with any",
            found="; ".join(notes) or "no files",
            fix=f"give the {noun} files, their folder or a glob",
        )
    root = os.path.commonpath([os.path.dirname(_absolute(entry.path)) for entry, _ in found])
    files = (
        SourceFile(path, _name(path, root), size, compression, kind, version=version)
        for (path, size, version), compression in found
    )
    parts = [entry.path for entry, _ in found] + skipped["empty"]
    return Sources(tuple(files), (*notes, *_absent_parts(parts)))


def as_paths(patterns: Path | Sequence[Path]) -> list[str]:
    given = [patterns] if isinstance(patterns, str | os.PathLike) else patterns
    return [as_place(pattern) for pattern in given]


def some(names: Sequence[str], most: int = 4) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def _absolute(path: str) -> str:
    if not is_remote(path):
        return os.path.abspath(path)
    # A web address's query may hold a signature.
    return "/" + (path.partition("?")[0] if path.startswith("http") else path).partition("://")[2]


def _name(path: str, root: str) -> str:
    return os.fsencode(os.path.relpath(_absolute(path), root)).decode("utf-8", "backslashreplace")


def _compression(keep_damaged: bool, entry: Entry) -> str | None:
    """How the TFRecord file is compressed; None for a known companion that is none."""
    path = entry.path
    with open_file(path, entry) as file:
        compression = detect_compression(file.read(HEADER))
        file.seek(0)
        head, whole = _head(file, compression, path)
    if record_length(head) is not None or (whole and not head):
        return compression
    if _COMPANION.fullmatch(os.path.basename(path)):
        return None
    guess = next((text for magic, text in _OTHER_FORMATS.items() if head.startswith(magic)), "")
    if head[257:262] == b"ustar":
        guess = "a tar archive: unpack it, or if it is a WebDataset shard use `tarfold reshard`"
    if keep_damaged and not guess:
        return compression
    raise DataError(
        f"{path} is not a TFRecord file"
        + ("" if guess else ", or record 0 at byte 0 is damaged or truncated"),
        found=guess,
        fix="name the TFRecord files alone, as in 'data/*.tfrec'"
        + ("" if guess else ", or convert with --skip-corrupt to keep what is intact"),
    )


def _tar_compression(entry: Entry) -> str | None:
    path = entry.path
    with open_file(path, entry) as file:
        compression = tar_compression(file)
    if compression or _COMPANION.fullmatch(os.path.basename(path)) or path.endswith(".parquet"):
        return compression
    raise DataError(
        f"{path} is not a tar file, or its start is damaged",
        fix="name the tars alone, as in 'data/*.tar'; for TFRecords use `tarfold convert`",
    )


def _head(file: BinaryIO, compression: str, path: str) -> tuple[bytes, bool]:
    """The first bytes after decompression, and whether they came without a fault."""
    if compression == "none":
        return file.read(512), True
    inflater = Inflater(file, compression, path)
    head = b""
    while len(head) < 512 and (piece := inflater.read()):
        head += piece
    return head, inflater.fault is None


def _absent_parts(paths: Iterable[str]) -> Iterator[str]:
    sets: dict[tuple[str, int], set[int]] = defaultdict(set)
    for path in paths:
        folder, name = os.path.split(path)
        if match := _PART.fullmatch(name):
            pattern = os.path.join(folder, f"{match[1]}*-of-{match[3]}{match[4] or ''}")
            sets[pattern, int(match[3])].add(int(match[2]))
    for (pattern, total), numbers in sets.items():
        first = 1 if total in numbers and 0 not in numbers else 0
        absent = [str(n) for n in range(first, first + total) if n not in numbers]
        if absent:
            yield f"{len(absent)} of the {total} parts of {pattern} are missing: {some(absent, 8)}"
