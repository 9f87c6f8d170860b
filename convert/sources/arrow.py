"""Parquet and Arrow files as a source, in which each row is a sample."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from tarfold.convert.records.arrow import ArrowReader, ColumnBatch, ColumnQueue, is_media
from tarfold.convert.records.record import Parsed, Run, load
from tarfold.convert.sources.description import Description
from tarfold.convert.sources.hugging_face import described
from tarfold.convert.sources.ledger import Reason
from tarfold.convert.sources.paths import extension, partition_values
from tarfold.convert.sources.protocol import Format, FoundFile, Reading, SourceFile, as_runs
from tarfold.shards.errors import DataError
from tarfold.shards.records.record import NO_OFFSET, BadValueError, Place
from tarfold.shards.storage.places import is_remote, open_file, open_store
from tarfold.shards.storage.store import Entry

_BATCH_BYTES, _BATCH_ROWS, _BUFFER = 2**22, 1024, 2**20
_STREAM, _STREAM_ENDINGS = b"\xff\xff\xff\xff", (".arrow", ".arrows", ".ipc")
_STRAYS = {
    r"(^|/)(cache-[0-9a-f]{16}(_\d+_of_\d+)?\.arrow|tmp\w{8})$": Reason("Hugging Face's cache"),
    r"(^|/)_(common_)?metadata$": Reason("a table's metadata"),
    r"(?i)(^|/)sample_?submission[^/]*$": Reason("sample submission"),
}


class ArrowFiles(Format):
    """Reads Parquet files, and both of Arrow's own formats, a few megabytes at a time."""

    name, fallback_name = "Parquet or Arrow", "Parquet or Arrow"
    commands = ("convert", "inspect")

    def matches_name(self, path: str) -> bool:
        return extension(path) in (".parquet", ".arrow")

    def why_stray(self, path: str) -> Reason | None:
        return next((why for name, why in _STRAYS.items() if re.search(name, path)), None)

    def make_sources(self, files: Sequence[FoundFile], patterns: Sequence[str]) -> list[SourceFile]:
        found = partition_values([file.entry.path for file in files], patterns)
        pairs = zip(super().make_sources(files, patterns), found, strict=True)
        return [replace(source, constants=tuple(own.items())) for source, own in pairs]

    def files_named_by(self, entry: Entry) -> Iterable[str]:
        # The scan will say what is wrong with a damaged file.
        with open_file(entry.path, entry) as file, suppress(pa.ArrowException, OSError):
            schema, batches = _open(file)
            if not (media := [one.name for one in schema if is_media(one.type)]):
                return ()
            file.seek(0)
            if file.read(4) == b"PAR1":  # which can give the paths without the bytes
                batches = pq.ParquetFile(file).iter_batches(columns=[f"{n}.path" for n in media])
            else:
                file.seek(0)
                _, batches = _open(file)
            columns = (pc.struct_field(batch[name], "path") for batch in batches for name in media)
            names = {name for column in columns for name in column.drop_null().to_pylist()}
            folder = entry.path.removesuffix(os.path.basename(entry.path))
            return [folder + os.path.normpath(name) for name in names]
        return ()

    def recognise(self, file: BinaryIO, path: str) -> str | None:
        head = file.read(8)
        is_stream = head.startswith(_STREAM) and path.lower().endswith(_STREAM_ENDINGS)
        return "none" if is_stream or head.startswith((b"PAR1", b"ARROW1")) else None

    def describe(self, source: SourceFile) -> Description:
        # The scan will say what is wrong with a damaged file.
        with source.open() as file, suppress(KeyError, TypeError, ValueError, OSError):
            metadata = _open(file)[0].metadata or {}
            return described(json.loads(metadata[b"huggingface"])["info"]["features"])
        return Description()

    def read(self, source: SourceFile, reading: Reading) -> Iterator[Parsed]:
        for row in _rows(source, reading, lambda batch: None):
            yield row._replace(record=load(row.data))

    def runs(self, source: SourceFile, reading: Reading) -> Iterator[Run]:
        queue = ColumnQueue()
        for run in as_runs(_rows(source, reading, queue.put), reading):
            yield run._replace(columns=queue.take(len(run.rows)))

    def bytes_read(self, source: SourceFile, rows: NDArray[Any]) -> float:
        with source.open() as file:
            if file.read(4) != b"PAR1":
                return super().bytes_read(source, rows)
            return source.size * len(rows) / int(pq.ParquetFile(file).metadata.num_rows)


def _rows(
    source: SourceFile, reading: Reading, keep: Callable[[ColumnBatch], None]
) -> Iterator[Parsed]:
    """Yield each row's place and bytes, with an empty record. `keep` gets the values first."""
    reader, number = (
        ArrowReader(partial(_beside, source.path), reading.skips, reading.roles, reading.marks),
        0,
    )
    with source.open() as file:
        try:
            batches = (_with_constants(one, source) for one in _open(file)[1] if len(one))
            for batch in map(reader.read, batches):
                reading.done = max(reading.done, file.tell()) if number else 0
                keep(batch)
                for data in batch.dumps():
                    yield Parsed(Place(source.path, number, NO_OFFSET), {}, data, source.origin)
                    number += 1
        except BadValueError as error:
            raise DataError(f"{source.path}: {error}", fix=error.fix) from None
        except (pa.ArrowException, OSError) as error:
            reading.lose_the_rest(Place(source.path, number, 0), f"row {number}", error)


def _with_constants(batch: pa.RecordBatch, source: SourceFile) -> pa.RecordBatch:
    """Add the columns that a partitioned table has in its folders' names, and not in its files."""
    for name, value in source.constants:
        if name not in batch.schema.names:
            batch = batch.append_column(name, pa.repeat(pa.scalar(value), len(batch)))
    return batch


def _open(file: BinaryIO) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    head = file.read(6)
    file.seek(0)
    if head.startswith(b"PAR1"):
        table = pq.ParquetFile(
            file, buffer_size=_BUFFER, pre_buffer=False, page_checksum_verification=True
        )
        return table.schema_arrow, _row_groups(table)
    if head == b"ARROW1":
        reader = pa.ipc.open_file(file)
        return reader.schema, _checked(map(reader.get_batch, range(reader.num_record_batches)))
    stream = pa.ipc.open_stream(file)
    return stream.schema, _checked(stream)


def _row_groups(table: pq.ParquetFile) -> Iterator[pa.RecordBatch]:
    for number in range(table.num_row_groups):
        group = table.metadata.row_group(number)
        rows = _fitting(group.num_rows, group.total_byte_size)
        yield from table.iter_batches(rows, [number], use_threads=False)


def _checked(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        batch.validate(full=True)
        rows = _fitting(len(batch), batch.nbytes)
        yield from (batch.slice(start, rows) for start in range(0, len(batch), rows))


def _fitting(rows: int, size: int) -> int:
    """Choose the rows of a batch, given that so many rows take `size` bytes."""
    return min(max(rows * _BATCH_BYTES // max(size, 1), 1), _BATCH_ROWS)


def _beside(table: str, path: str) -> bytes:
    """Read a file that a row names. It must lie below the table's folder, for safety."""
    if os.path.isabs(path) or is_remote(path) or ".." in path.split("/"):
        raise BadValueError(
            f"a row has no bytes, and names {path!r}, which is not below the table's folder",
            "load it with `datasets`, and give that dataset to tarfold.beam_jobs.convert",
        )
    return open_store(f"{os.path.dirname(table) or '.'}/{path}").read("")
