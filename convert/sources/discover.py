"""Finding the files of each format among the user's files, folders and globs."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from tarfold.convert.sources.dataset import Shards
from tarfold.convert.sources.indexes import Indexes
from tarfold.convert.sources.listing import Listing
from tarfold.convert.sources.pcollection import Buckets
from tarfold.convert.sources.protocol import Format, Split
from tarfold.convert.sources.tars.reader import Tars
from tarfold.convert.sources.tfrecord.reader import TFRecords
from tarfold.shards.arguments import paths
from tarfold.shards.errors import DataError, StorageError, some
from tarfold.shards.storage.places import Path, as_place, is_remote, open_file, resolved
from tarfold.shards.storage.store import Entry, UnreachableError
from tarfold.shards.storage.waiting import request_pool

#: Each command tries its formats in this order, and the first explains a file that is of none.
#: `index` takes all that have a `kind`.
FORMATS: tuple[Format, ...] = (TFRecords(), Tars(), Shards(), Indexes(), Buckets())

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
) -> Sources:
    """List the files that `command` can read, apart from those under the folder `exclude`.

    A file that may be data but is of another kind is an error. With `keep_damaged` it is listed
    instead, so that the scan can save what is intact in it and record the rest as lost.
    """
    texts = as_paths(patterns)
    formats = [
        one for one in FORMATS if (one.kind if command == "index" else one.command == command)
    ]
    noun = " or ".join(format.name for format in formats) if command == "index" else formats[0].name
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
    found = []
    with request_pool(_READS_AT_ONCE) as pool:
        splits = pool.map(partial(_as_split, formats, keep_damaged), candidates)
        for entry, split in zip(candidates, splits, strict=True):
            if split:
                found.append(split)
            else:
                skipped[f"not {noun}s"].append(entry.path)
    notes = [f"skipped {len(names)} ({why}): {some(names)}" for why, names in skipped.items()]
    if not found:
        raise DataError(
            f"no records in {some(texts)}: there is no {noun} file with any",
            found="; ".join(notes) or "no files",
            fix=f"give the {noun} files, their folder or a glob",
        )
    root = os.path.commonpath([os.path.dirname(_absolute(split.path)) for split in found])
    files = tuple(replace(split, name=_name(split.path, root)) for split in found)
    parts = [split.path for split in found] + skipped["empty"]
    return Sources(files, (*notes, *_absent_parts(parts)))


def _as_split(formats: Sequence[Format], keep_damaged: bool, entry: Entry) -> Split | None:
    """Tell a file's format from its first bytes. Returns None for a file that is no data."""
    path, size, version = entry
    is_companion = _COMPANION.fullmatch(os.path.basename(path))
    try:
        for format in formats:
            with open_file(path, entry) as file:
                if compression := format.recognise(file, path):
                    return Split(path, path, size, compression, format, version)
    except StorageError as error:
        if not is_companion or isinstance(error, UnreachableError):
            raise
    if is_companion:
        return None
    judge = next((one for one in formats if path.endswith(one.endings)), formats[0])
    with open_file(path, entry) as file:
        compression = judge.judge_stranger(file, path, keep_damaged)
    return Split(path, path, size, compression, judge, version) if compression else None


def as_paths(patterns: Path | Sequence[Path]) -> list[str]:
    """Return one path or URL, or several, as a list."""
    return [as_place(pattern) for pattern in paths("a source", patterns)]


def _absolute(path: str) -> str:
    if not is_remote(path):
        return os.path.abspath(path)
    # A web address's query may hold a signature.
    return "/" + (path.partition("?")[0] if path.startswith("http") else path).partition("://")[2]


def _name(path: str, root: str) -> str:
    return os.fsencode(os.path.relpath(_absolute(path), root)).decode("utf-8", "backslashreplace")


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
