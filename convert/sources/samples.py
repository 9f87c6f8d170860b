"""Hugging Face datasets and other iterables of dicts, as a source.

They exist in this process alone and may give their samples only once. So they are first written to
the work folder, as records that any worker can then read.
"""

import glob
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from typing import Any

import xxhash
from numpy.typing import NDArray

from tarfold.convert.records.arrow import ArrowReader
from tarfold.convert.records.python import DictReader
from tarfold.convert.records.record import Parsed, Run, dump, load
from tarfold.convert.sources.description import Description
from tarfold.convert.sources.hugging_face import described, lost_by_mapping, read_media
from tarfold.convert.sources.paths import as_paths
from tarfold.convert.sources.protocol import Framed, Frames, Reading, SourceFile
from tarfold.convert.sources.tfrecord.framing import HEADER, frame
from tarfold.convert.sources.tfrecord.reader import TFRecords
from tarfold.shards.arguments import wrong
from tarfold.shards.arrays import in_runs
from tarfold.shards.errors import DataError, UsageError, some
from tarfold.shards.records.columns import Columns, columns_of
from tarfold.shards.records.record import NO_OFFSET, BadValueError, Place
from tarfold.shards.records.strings import Strings
from tarfold.shards.storage.places import Folder, as_place, is_remote

_FILE_RECORDS, _FILE_BYTES, _BATCH_ROWS = 2**20, 2**26, 64


@dataclass(frozen=True)
class SampleStreams:
    """Iterables of dicts: the main one, and any holdouts."""

    main: Any
    holdouts: Mapping[str, Any] = field(default_factory=dict)


def as_source(src: Any) -> list[str] | SampleStreams:
    """Turn the `src` argument into a list of paths, or into iterables of dicts."""
    if isinstance(src, Mapping) and src and all(map(_is_hugging_face, src.values())):
        if "train" not in src:
            what = f"there is no split 'train' among {some(list(src))}"
            raise UsageError(what, fix="give one of them")
        holdouts = {str(name): one for name, one in src.items() if name != "train"}
        return SampleStreams(src["train"], holdouts)
    if _is_hugging_face(src):
        return SampleStreams(src)
    if hasattr(src, "to_dict") and hasattr(src, "columns"):  # whose iteration gives only names
        wanted = "files, or an iterable of dicts"
        raise wrong("a source", wanted, type(src), "frame.to_dict('records')")
    if isinstance(src, Mapping) and not (src and all(map(_is_place, src))):
        fix = "[sample] for one sample; a dict for each row of columns; or holdout= for splits"
        raise UsageError("a source is files or an iterable of dicts, not one dict", fix=fix)
    is_sequence = hasattr(src, "__len__") and hasattr(src, "__getitem__")
    is_single = isinstance(src, str | bytes | Mapping) or not getattr(src, "ndim", 1)
    if is_single or not (is_sequence or isinstance(src, Iterable)):
        return as_paths(src)
    items = iter(src) if isinstance(src, Iterable) else map(src.__getitem__, range(len(src)))
    first = list(islice(items, 1))
    if not first:
        raise DataError("no records: the source is empty", fix="give it files, or dicts")
    if isinstance(first[0], Mapping):
        return SampleStreams(chain(first, items))
    if not isinstance(first[0], str | os.PathLike):
        raise wrong("a source", "a path or a URL, or a list of them, or dicts", first)
    return as_paths([*first, *items])


def _is_place(key: Any) -> bool:
    """Say whether a dict's key leads to files, so that the dict serves as a list of those."""
    if not isinstance(key, str | os.PathLike):
        return False
    return is_remote(place := as_place(key)) or os.path.exists(place) or bool(glob.glob(place))


def _is_hugging_face(source: Any) -> bool:
    return hasattr(source, "with_format") and hasattr(source, "features")


def _has_features(source: Any) -> bool:
    return _is_hugging_face(source) and bool(source.features)


def describe_samples(source: Any, reading: Reading) -> Description:
    """Return what spooling has found, and what a Hugging Face dataset says about its features."""
    said = described(source.features.to_dict()) if _has_features(source) else Description()
    said.add(Description(marks=reading.marks, warnings=reading.warnings), "")
    return said


class Spooled(Framed):
    """Writes samples to the work folder and reads them back: `dump`s, framed like TFRecords."""

    name, header, is_spooled = "sample", HEADER, True

    def spool(self, source: Any, name: str, work: Folder, reading: Reading) -> Iterator[SourceFile]:
        """Write a source's samples to the work folder, and yield their source files."""
        first, frames = 0, map(frame, _dumps(source, name, reading))
        for run in in_runs(frames, bytes, _FILE_RECORDS, _FILE_BYTES):
            data = b"".join(run)
            work.write(file := f"{xxhash.xxh3_128_hexdigest(data)}-{first}.samples", data)
            yield SourceFile(work.url(file), name, len(data), "none", self, first=first)
            first += len(run)
        if not first:
            raise DataError(f"no records in {name}")

    def frames(self, source: SourceFile, reading: Reading) -> Iterator[Frames]:
        return TFRecords().frames(source, reading)

    def bytes_read(self, source: SourceFile, rows: NDArray[Any]) -> float:
        return TFRecords().bytes_read(source, rows)

    def read(self, source: SourceFile, reading: Reading) -> Iterator[Parsed]:
        for frames in self.frames(source, reading):
            yield from _parsed(source, frames)

    def parse(self, source: SourceFile, runs: Iterable[Frames], reading: Reading) -> Iterator[Run]:
        for frames in runs:
            run = Run.of(list(_parsed(source, frames)))
            run.rows["offset"] = frames.offsets  # by which the writer finds them
            yield run

    def parse_again(self, records: Strings) -> Columns:
        return columns_of(list(map(load, records.tolist())))


def _parsed(source: SourceFile, frames: Frames) -> Iterator[Parsed]:
    for number, data in enumerate(frames.records.tolist(), source.first + frames.first):
        yield Parsed(Place(source.name, number, NO_OFFSET), load(data), data, source.origin)


def _dumps(source: Any, name: str, reading: Reading) -> Iterator[bytes]:
    """Yield each sample's serialized record."""
    number, read_file = 0, partial(read_media, source) if _is_hugging_face(source) else None
    try:
        if read_file and source.features and getattr(source, "format", {}).get("type") != "custom":
            # As Arrow, media keep their bytes.
            rows = ArrowReader(read_file, reading.skips, reading.roles, reading.marks)
            tables = source.with_format("arrow").iter(_BATCH_ROWS)
            batches = (batch for table in tables for batch in table.to_batches() if len(batch))
            dumps = (data for batch in batches for data in rows.read(batch).dumps())
        else:
            reader = DictReader(
                skips=reading.skips, roles=reading.roles, read_file=read_file, marks=reading.marks
            )
            first = list(islice(samples := iter(source), 1))
            if first and read_file and not source.features:
                reading.warnings += lost_by_mapping(source, first[0])
            dumps = (dump(reader.record(sample)) for sample in chain(first, samples))
        for data in dumps:
            yield data
            number += 1
    except BadValueError as error:
        raise error.at(Place(name, number, NO_OFFSET)) from None
