"""From the user's files, folders and globs to a sorted list of TFRecord files."""

import glob
import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import BinaryIO

from braceexpand import braceexpand

from tarfold.convert.compression import Inflater, tar_compression
from tarfold.convert.tfrecord import HEADER, detect_compression, record_length
from tarfold.shards.errors import DataError, StorageError, UsageError, explain, os_errors
from tarfold.shards.manifest import Manifest, Shard, is_dataset

WORK_FOLDER = ".tarfold-work"

Path = str | os.PathLike[str]

# What commonly lies beside TFRecords. The name counts only where the bytes are no TFRecord's.
_COMPANION = re.compile(
    r"_(success|temporary|committed.*|started.*)|\.(_.*|ds_store|git.*|keep)|thumbs\.db|desktop\.ini"
    r"|(readme|licen[cs]e|notice|copying|(md5|sha\d+)sums)|.*:zone\.identifier"
    r"|.*\.(crc|md5|sha\d+|pb|pbtxt|idx|index|tfindex|json|jsonl|ya?ml|toml|xml|html?|md|txt|log"
    r"|pdf|py|sh|ipynb|[ct]sv(\.gz|\.zip)?|xlsx?|bed|jpe?g|png|gif|bmp|webp|tiff?|dcm|wav|flac|mp3)",
    re.IGNORECASE,
)
# Folders of tools, and of jobs that did not finish: records in them would be repeats.
_TOOL_FOLDER = re.compile(
    r"\.git|\.ipynb_checkpoints|__MACOSX|__pycache__|_temporary|\.tarfold-work|beam-temp-.*"
    r"|.*\.incomplete\w*"
)
_MOST_FILES = 10**7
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
    skipped: dict[str, list[str]] = defaultdict(list)
    paths = {path for text in texts for path in _expand(text, exclude, skipped)}
    found, seen = [], set()
    for path in sorted(paths, key=lambda path: (os.path.abspath(path), path)):
        with os_errors("read", path):
            status = os.stat(path)
            if not stat.S_ISREG(status.st_mode):
                raise StorageError(explain(f"{path} is no regular file", fix="save it to one"))
            if os.path.realpath(path) in seen:
                skipped["listed twice, read once"].append(path)
            elif not status.st_size:
                skipped["empty"].append(path)
            elif compression := (
                _compression(path, keep_damaged) if kind == "tfrecord" else _tar_compression(path)
            ):
                found.append((path, status.st_size, compression))
            else:
                skipped[f"not {noun}s"].append(path)
            seen.add(os.path.realpath(path))
    notes = [f"skipped {len(names)} ({why}): {some(names)}" for why, names in skipped.items()]
    if not found:
        raise DataError(
            explain(
                f"no records in {some(texts)}: there is no {noun} file with any",
                found="; ".join(notes) or "no files",
                fix=f"give the {noun} files, their folder or a glob",
            )
        )
    root = os.path.commonpath([os.path.dirname(os.path.abspath(path)) for path, _, _ in found])
    files = (
        SourceFile(path, _name(path, root), size, compression, kind)
        for path, size, compression in found
    )
    parts = [path for path, _, _ in found] + skipped["empty"]
    return Sources(tuple(files), (*notes, *_absent_parts(parts)))


def as_paths(patterns: Path | Sequence[Path]) -> list[str]:
    given = [patterns] if isinstance(patterns, str | os.PathLike) else patterns
    return [os.path.expanduser(pattern) for pattern in given]


def some(names: Sequence[str], most: int = 4) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def _name(path: str, root: str) -> str:
    return os.fsencode(os.path.relpath(path, root)).decode("utf-8", "backslashreplace")


def _expand(pattern: str, exclude: str | None, skipped: dict[str, list[str]]) -> Iterator[str]:
    if "://" in pattern:
        raise UsageError(
            explain(f"cannot read {pattern}: sources must be local", fix="copy the files first")
        )
    # A name that exists is never a glob, whatever brackets it has.
    literal = os.path.lexists(pattern)
    if not literal and (options := _braces(pattern)) != [pattern]:
        for option in options:
            yield from _expand(option, exclude, skipped)
        return
    matches = [pattern] if literal else sorted(glob.glob(pattern, recursive=True))
    if not matches:
        raise StorageError(explain(f"no file or folder matches {pattern}", fix="check the path"))
    visited = {os.path.realpath(f"{exclude}{end}") for end in ("", f"/{WORK_FOLDER}") if exclude}
    for match in matches:
        if not os.path.isdir(match):
            yield os.path.normpath(match)
        elif literal or not _passed_over(match, skipped):
            yield from _walk(os.path.normpath(match), visited, skipped)


def _braces(pattern: str) -> Iterable[str]:
    """shard-{000..011}.tar, as WebDataset's users write it."""
    try:
        return list(islice(braceexpand(pattern, escape=False), _MOST_FILES))
    except ValueError:  # braces that do not pair
        return [pattern]


def _walk(folder: str, visited: set[str], skipped: dict[str, list[str]]) -> Iterator[str]:
    visited.add(os.path.realpath(folder))
    with os_errors("list", folder):
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    for entry in entries:
        path = os.path.normpath(entry.path)
        if not entry.is_dir():
            yield path
        elif os.path.realpath(path) not in visited and not _passed_over(path, skipped):
            yield from _walk(path, visited, skipped)


def _passed_over(folder: str, skipped: dict[str, list[str]]) -> bool:
    if _TOOL_FOLDER.fullmatch(os.path.basename(os.path.normpath(folder))):
        skipped["folders of other tools"].append(folder)
    elif is_dataset(folder):
        skipped["converted datasets"].append(folder)
    else:
        return False
    return True


def _compression(path: str, keep_damaged: bool) -> str | None:
    """How the TFRecord file is compressed; None for a known companion that is none."""
    with open(path, "rb") as file:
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
        explain(
            f"{path} is not a TFRecord file"
            + ("" if guess else ", or record 0 at byte 0 is damaged or truncated"),
            found=guess,
            fix="name the TFRecord files alone, as in 'data/*.tfrec'"
            + ("" if guess else ", or convert with --skip-corrupt to keep what is intact"),
        )
    )


def _tar_compression(path: str) -> str | None:
    compression = tar_compression(path)
    if compression or _COMPANION.fullmatch(os.path.basename(path)) or path.endswith(".parquet"):
        return compression
    raise DataError(
        explain(
            f"{path} is not a tar file, or its start is damaged",
            fix="name the tars alone, as in 'data/*.tar'; for TFRecords use `tarfold convert`",
        )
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
