"""Finding the files of each format among the user's files, folders and globs."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from tarfold.convert.sources.arrow import Tables
from tarfold.convert.sources.dataset import Shards
from tarfold.convert.sources.files import Files, file_kind, main_kind
from tarfold.convert.sources.indexes import Indexes
from tarfold.convert.sources.listing import Listing, absolute, as_paths, below_their_folder
from tarfold.convert.sources.pcollection import Buckets
from tarfold.convert.sources.protocol import Format, Split
from tarfold.convert.sources.samples import Spooled
from tarfold.convert.sources.tars.reader import Tars
from tarfold.convert.sources.tfrecord.reader import TFRecords
from tarfold.convert.sources.tfrecord.tfds import is_description
from tarfold.shards.errors import DataError, StorageError, UsageError, some
from tarfold.shards.storage.places import Path, is_remote, open_file, resolved
from tarfold.shards.storage.store import Entry, UnreachableError
from tarfold.shards.storage.waiting import request_pool

#: Each command tries its formats in this order, and the first explains a file that is of none.
#: `index` takes all that have a `kind`. `convert` takes tables or files where it finds no others.
FORMATS: tuple[Format, ...] = (
    *(TFRecords(), Tars(), Shards(), Indexes(), Buckets()),
    *(Tables(), Files(), Spooled()),
)

# What commonly lies beside TFRecords. The name counts only where the bytes are no TFRecord's.
_COMPANION = re.compile(
    r"_(success|temporary|committed.*|started.*)|\.(_.*|ds_store|git.*|keep)|thumbs\.db|desktop\.ini"
    r"|(readme|licen[cs]e|notice|copying|(md5|sha\d+)sums)|.*:zone\.identifier"
    r"|.*\.(crc|md5|sha\d+|pb|pbtxt|idx|index|tfindex|json|jsonl|ya?ml|toml|xml|html?|md|txt|log"
    r"|pdf|py|sh|ipynb|[ct]sv(\.gz|\.zip)?|xlsx?|bed|jpe?g|png|gif|bmp|webp|tiff?|dcm|wav|flac|mp3)",
    re.IGNORECASE,
)
_READS_AT_ONCE = 16
#: Of more files that are named like media, only so many are looked into for records.
_MOST_SNIFFED = 64
_PART = re.compile(r"(.*?)(\d+)-of-(\d{1,6})(\D.*)?", re.DOTALL)


@dataclass(frozen=True)
class Sources:
    """The source files in a fixed order, and what the search noticed."""

    files: tuple[Split, ...]
    #: What was passed over, and what seems to be missing.
    warnings: tuple[str, ...]


def find_sources(
    patterns: Path | Sequence[Path],
    command: str = "convert",
    exclude: str | None = None,
    keep_damaged: bool = False,
    taken: Collection[str] = (),
    tfds: bool = False,
) -> Sources:
    """List the files that `command` can read, less those under `exclude` and the `taken` ones.

    A file that may be data but is of another kind is an error. With `keep_damaged` it is listed
    instead, so that the scan can save what is intact in it and record the rest as lost. With
    `tfds`, the description is read later, and so is not reported as skipped.
    """
    texts, listing = as_paths(patterns), Listing(exclude)
    entries = distinct_files(listing, texts, taken)
    formats, skipped = _formats_of(command), listing.skipped
    media = [entry for entry in entries if file_kind(entry.path)]
    unseen = {entry.path for entry in media[_MOST_SNIFFED:]}
    candidates = [entry for entry in entries if entry.size and entry.path not in unseen]
    takes_any = command in ("convert", "inspect")
    with request_pool(_READS_AT_ONCE) as pool:
        tried = [*formats, *[Tables()] * takes_any]
        seen = dict(zip(candidates, pool.map(partial(_recognised, tried), candidates), strict=True))
        found = [split for split in seen.values() if split and split.format in formats]
        tables = [split for split in seen.values() if split and split.format not in formats]
        strangers = [one for one in candidates if not (seen[one] or _is_companion(one.path))]
        sizes = (sum(one.size for one in own) for own in (media, tables, strangers))
        media_size, tables_size, strangers_size = sizes
        if takes_any and not found and media and media_size >= max(tables_size, strangers_size):
            return _file_sources(entries, texts, skipped)
        found = found or tables
        judged = pool.map(partial(_judged, formats, keep_damaged), strangers)
        found = sorted([*found, *filter(None, judged)], key=lambda split: _order(split.path))
    noun = "Parquet or Arrow file" if found == tables != [] else formats[0].name
    used = {split.path for split in found}
    for entry in entries:
        if entry.path not in used and not (tfds and is_description(entry.path)):
            skipped[f"not {noun}s" if entry.size else "empty"].append(entry.path)
    if not found:
        raise DataError(
            f"no records in {some(texts)}: there is no {noun} file with any",
            found="; ".join(_notes(skipped)) or "no files",
            fix=f"give the {noun} files, their folder or a glob"
            + ("" if takes_any else _for_convert(entries)),
        )
    _, names = below_their_folder([split.path for split in found])
    files = tuple(replace(split, name=name) for split, name in zip(found, names, strict=True))
    notes = _notes(skipped)
    return Sources(files, (*notes, *_absent_parts([*used, *skipped["empty"]])))


def distinct_files(
    listing: Listing, texts: Sequence[str], taken: Collection[str] = ()
) -> list[Entry]:
    """List the files that some patterns lead to, each once and in a fixed order."""
    entries = {entry.path: entry for text in texts for entry in listing.files(text)}
    found, seen = [], set()
    for path in sorted(entries, key=_order):
        # A link to a sample elsewhere is a sample, as it is to any reader of such folders.
        if (real := identity_of(path)) in seen:
            listing.skipped["listed twice, read once"].append(path)
        elif real not in taken:
            found.append(entries[path])
        seen.add(real)
    if entries and not found:
        raise UsageError(
            f"every source in {some(texts)} is also given to --train-only, --holdout or --files"
        )
    return found


def identity_of(path: str) -> str:
    """Return a name that is the same for all names of one file."""
    return (
        (path if is_remote(path) else os.path.abspath(path)) if file_kind(path) else resolved(path)
    )


def _order(path: str) -> tuple[str, str]:
    return absolute(path), path


def _formats_of(command: str) -> list[Format]:
    if command == "index":
        return [one for one in FORMATS if one.kind]
    if command == "inspect":
        return [one for one in FORMATS if one.command]
    return [one for one in FORMATS if one.command == ("convert" if command == "read" else command)]


def _for_convert(entries: Sequence[Entry]) -> str:
    if any(entry.path.endswith(".parquet") for entry in entries):
        return "; only `tarfold convert` takes Parquet"
    return "; only `tarfold convert` takes media files" if main_kind(entries) else ""


def _notes(skipped: Mapping[str, list[str]]) -> list[str]:
    return [f"skipped {len(names):,} ({why}): {some(names)}" for why, names in skipped.items()]


def _file_sources(entries: list[Entry], texts: list[str], skipped: dict[str, list[str]]) -> Sources:
    kind, own = main_kind(entries), []
    for entry in entries:
        if (found := file_kind(entry.path)) == kind:
            own.append(entry)
        elif found:
            skipped[f"{found} files, which --files {found}=DIR would pair with the samples"].append(
                entry.path
            )
        elif not (_is_companion(entry.path) or os.path.basename(entry.path).startswith(".")):
            skipped[f"no {kind} files by their names"].append(entry.path)
    root, names = below_their_folder([entry.path for entry in own], texts)
    return Sources(tuple(Files().splits(root, own, names)), tuple(_notes(skipped)))


def _is_companion(path: str) -> bool:
    return bool(_COMPANION.fullmatch(os.path.basename(path)) or file_kind(path))


def _recognised(formats: Sequence[Format], entry: Entry) -> Split | None:
    """Tell a file's format from its first bytes."""
    path, size, version = entry
    try:
        with open_file(path, entry) as file:
            for format in formats:
                file.seek(0)
                if compression := format.recognise(file, path):
                    return Split(path, path, size, compression, format, version)
    except StorageError as error:
        if not _is_companion(path) or isinstance(error, UnreachableError):
            raise
    return None


def _judged(formats: Sequence[Format], keep_damaged: bool, entry: Entry) -> Split | None:
    """Refuse a file of no format, or take it for a damaged one. Returns None if it is no data."""
    path, size, version = entry
    judge = next((one for one in formats if path.endswith(one.endings)), formats[0])
    with open_file(path, entry) as file:
        compression = judge.judge_stranger(file, path, keep_damaged)
    return Split(path, path, size, compression, judge, version) if compression else None


def _absent_parts(files: Iterable[str]) -> Iterator[str]:
    sets: dict[tuple[str, int], set[int]] = defaultdict(set)
    for path in files:
        folder, name = os.path.split(path)
        if match := _PART.fullmatch(name):
            pattern = os.path.join(folder, f"{match[1]}*-of-{match[3]}{match[4] or ''}")
            sets[pattern, int(match[3])].add(int(match[2]))
    for (pattern, total), numbers in sets.items():
        first = 1 if total in numbers and 0 not in numbers else 0
        absent = [str(n) for n in range(first, first + total) if n not in numbers]
        if absent:
            yield f"{len(absent)} of the {total} parts of {pattern} are missing: {some(absent, 8)}"
