"""A folder of images, sounds, arrays or texts as a source, in which each file is a sample."""

import io
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from tarfold.convert.records.record import MAX_RECORD, Parsed, dump
from tarfold.convert.sources.description import Description
from tarfold.convert.sources.kinds import is_litter
from tarfold.convert.sources.ledger import Reason
from tarfold.convert.sources.paths import absolute, below_their_folder, escaped, split_folders
from tarfold.convert.sources.protocol import (
    Format,
    FoundFile,
    Reading,
    SampleFile,
    SourceFile,
    changed,
)
from tarfold.shards.arrays import cut_runs
from tarfold.shards.errors import DataError, StorageError
from tarfold.shards.format.manifest import Loss
from tarfold.shards.format.media import AUDIO_FORMATS, IMAGE_FORMATS, lossy_format, media_format
from tarfold.shards.format.members import npy_numbers
from tarfold.shards.records.record import WHOLE_FILE, Place, Record, Value
from tarfold.shards.records.specs import Spec
from tarfold.shards.storage.places import is_remote, open_store, without_query
from tarfold.shards.storage.remote.bucket import RemoteStore
from tarfold.shards.storage.store import Entry, UnreachableError
from tarfold.shards.storage.waiting import request_pool
from tarfold.shards.tables.read import decoded

ID, FOLDER = "id", "folder"
_SUFFIXES = {
    "image": "jpg jpeg jpe jfif png webp gif bmp tif tiff",
    "audio": "wav flac ogg oga opus mp3",
    "array": "npy",
    "text": "txt",
}
_KINDS = {f".{suffix}": kind for kind, listed in _SUFFIXES.items() for suffix in listed.split()}
_NOTES = re.compile(
    r"(notice|changelog|authors|classes|requirements|(readme|licen[cs]e)[-._][\w.-]+)\.txt", re.I
)
#: The limits of one `SourceFile`.
_SOURCE_FILES, _SOURCE_BYTES = 1024, 2**25


def file_kind(path: str) -> str | None:
    """Name the feature that a file would become, by its name alone."""
    name = os.path.basename(without_query(path))
    kind = _KINDS.get(os.path.splitext(name)[1].lower())
    return None if not kind or is_litter(name) or _NOTES.fullmatch(name) else kind


def main_kind(entries: Iterable[Entry]) -> str | None:
    """Choose the most common kind of file. Texts count less, since they are often captions."""
    counts = Counter(filter(None, (file_kind(entry.path) for entry in entries)))
    weights = {kind: counts[kind] / (3 if kind == "text" else 1) for kind in _SUFFIXES}
    return max(weights, key=weights.__getitem__) if counts else None


def file_ids(names: Sequence[str]) -> list[str]:
    """Give files the shortest ids that differ: their stems, or else their paths in the folder."""
    paths = [os.path.splitext(name)[0] for name in names]
    if len(set(stems := list(map(os.path.basename, paths)))) == len(names):
        return stems
    counts = Counter(paths)
    return [path if counts[path] == 1 else name for path, name in zip(paths, names, strict=True)]


def folder_name(path: str) -> str:
    """Return the name of the folder that holds a file."""
    return os.path.basename(os.path.dirname(absolute(path)))


class MediaFiles(Format):
    """Reads files that are one sample each. Many of them make one `SourceFile`."""

    name, fallback_name, id_feature = "image, sound, array or text", "media files", ID
    commands, is_found_by_name = ("convert", "inspect"), True

    def matches_name(self, path: str) -> bool:
        return file_kind(path) is not None

    def make_sources(self, files: Sequence[FoundFile], patterns: Sequence[str]) -> list[SourceFile]:
        kind = main_kind(file.entry for file in files) or ""
        entries = [file.entry for file in files if file_kind(file.entry.path) == kind]
        root, names = below_their_folder([entry.path for entry in entries], patterns)
        # Folders named like a test set are sources of their own, so that a warning can name them.
        groups: dict[str, list[SampleFile]] = defaultdict(list)
        for entry, folder, id in zip(entries, split_folders(names), file_ids(names), strict=True):
            file = SampleFile(entry, id, kind, escaped(folder_name(entry.path)))
            groups[folder or os.path.basename(root)].append(file)
        sources = []
        for name, group in groups.items():
            sizes = np.array([file.entry.size for file in group])
            for run in cut_runs(sizes, _SOURCE_FILES, _SOURCE_BYTES):
                own, size = tuple(group[run]), max(int(sizes[run].sum()), 1)
                source = SourceFile(root, name, size, "none", self, files=own, first=run.start)
                sources.append(source)
        return sources

    def why_left_out(self, path: str) -> Reason | None:
        if kind := file_kind(path):
            return Reason(kind, f"--files {kind}=DIR would pair it with the samples")
        is_note = _NOTES.fullmatch(os.path.basename(path))
        return Reason("named like a note", "rename it if it is a sample") if is_note else None

    def describe(self, source: SourceFile) -> Description:
        kinds = [(file.feature, file.feature) for file in source.files[:1]]
        others = (other for file in source.files for other in file.others)
        kinds += ((name, file_kind(entry.path) or "") for name, entry in others)
        said = {name: kind for name, kind in kinds if kind in ("audio", "text")}
        said |= {ID: "text", FOLDER: "text"}
        return Description({name: Spec(kind, is_hint=True) for name, kind in said.items()})

    def read(self, source: SourceFile, reading: Reading) -> Iterator[Parsed]:
        with request_pool(RemoteStore.concurrency) as pool:
            contents = (pool.map if is_remote(source.path) else map)(_contents, source.files)
            for number, file in enumerate(source.files, source.first):
                reading.done += file.size
                if record := _record(file, next(contents), number, reading):
                    place = Place(file.entry.path, number, WHOLE_FILE)
                    yield Parsed(place, record, dump(record), source.origin)


def _contents(file: SampleFile) -> list[bytes | StorageError]:
    return [_read(file.entry), *(_read(entry) for _, entry in file.others)]


def _read(entry: Entry) -> bytes | StorageError:
    """Read a file. An error that --skip-corrupt may skip is returned, not raised."""
    if entry.size > MAX_RECORD:
        what = f"{entry.path} is past the limit of {MAX_RECORD:,} bytes"
        raise DataError(what, fix="leave it out")
    try:
        data = open_store(entry.path).read("") if entry.size else b""
    except UnreachableError:
        raise
    except StorageError as error:
        return error
    if len(data) != entry.size:
        raise changed(entry.path)
    return data


def _record(
    file: SampleFile, contents: list[bytes | StorageError], number: int, reading: Reading
) -> Record | None:
    """Make a sample's record from its files' contents, or note its loss and return None."""
    record: Record = {
        (ID, False): Value("bytes", [file.id.encode()]),
        (FOLDER, False): Value("bytes", [file.folder.encode()]),
    }
    entries = [(file.feature, file.entry), *file.others]
    for (name, entry), data in zip(entries, contents, strict=True):
        try:
            if isinstance(data, StorageError):
                raise ValueError(data.reason or data.what)
            record[name, False] = _value(entry.path, data, reading.warnings)
        except ValueError as error:
            if reading.lost is None:
                fix = "mend or remove it, or convert with --skip-corrupt to go on without it"
                raise DataError(f"cannot read {entry.path}: {error}", fix=fix) from None
            reason = f"{escaped(os.path.basename(entry.path))}: {error}"
            reading.lost.append(Loss(entry.path, number, 0, entry.size, 1, reason))
            return None
    return record


def _value(path: str, data: bytes, warnings: list[str]) -> Value:
    if (kind := file_kind(path)) == "text":
        text = io.StringIO(decoded(path, data, None, warnings), newline=None).read()
        return Value("bytes", [text.encode()])
    if kind == "array":
        if (array := npy_numbers(data)) is None:
            raise ValueError("it is no whole array of numbers")
        return Value("array", [array])
    found = media_format(data) or (lossy_format(data) if kind == "audio" else None)
    if found not in (IMAGE_FORMATS if kind == "image" else AUDIO_FORMATS):
        why = f"it is no {kind} file, and begins with {data[:16]!r}" if data else "it is empty"
        raise ValueError(why)
    return Value("bytes", [data])
