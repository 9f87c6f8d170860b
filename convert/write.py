"""Writing one shard and its index from its plan."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import google_crc32c
import numpy as np
import pyarrow as pa
import xxhash

from tarfold.convert.encode import Encoder, Member
from tarfold.convert.output import Output
from tarfold.convert.plan import Layout, ShardPlan
from tarfold.shards import tar
from tarfold.shards.errors import DataError, explain, os_errors
from tarfold.shards.index import MEMBER_COLUMNS, index_bytes, index_schema
from tarfold.shards.manifest import UNLABELLED, File, Shard

# Records are read, encoded and written a run at a time, which bounds a writer's memory.
_RUN_RECORDS = 4096
_RUN_BYTES = 4 * 2**20
_PADDING = [bytes(size) for size in range(tar.BLOCK)]


def write_shard(
    plan: ShardPlan,
    layout: Layout,
    output: Output,
    advance: Callable[[int], None] = lambda samples: None,
) -> Shard:
    """Both files appear under their names only when whole, and writing them again is harmless."""
    encoder = Encoder(layout)
    schema = index_schema(layout.features)
    stream = _TarStream()
    batches = []
    with output.create(plan.tar_path) as file:
        for run in _runs(plan.sizes):
            records = _pull(layout, plan.sources[run], plan.rows[run])
            encoded = list(map(encoder.encode, records, plan.labels[run].tolist()))
            data, members = stream.add(plan.first_row + run.start, [one for one, _ in encoded])
            file.write(data)
            batches.append(_index_rows(schema, plan, run, members, [row for _, row in encoded]))
            advance(len(records))
        file.write(stream.end())
    index = index_bytes(pa.Table.from_batches(batches, schema).combine_chunks())
    with output.create(plan.index_path) as file:
        file.write(index)
    classes, counts = np.unique(plan.labels[plan.labels != UNLABELLED], return_counts=True)
    return Shard(
        fold=plan.fold,
        samples=sum(batch.num_rows for batch in batches),
        class_counts=tuple(zip(classes.tolist(), counts.tolist(), strict=True)),
        tar=File(plan.tar_path, stream.size, stream.crc, stream.hasher.hexdigest()),
        index=File(
            plan.index_path,
            len(index),
            google_crc32c.value(index),
            xxhash.xxh3_128_hexdigest(index),
        ),
    )


def _runs(sizes: np.ndarray[Any, Any]) -> Iterator[slice]:
    ends = np.cumsum(sizes, dtype=np.float64)
    start = 0
    while start < len(sizes):
        stop = min(int(np.searchsorted(ends, ends[start] + _RUN_BYTES)) + 1, start + _RUN_RECORDS)
        yield slice(start, stop)
        start = stop


def _pull(layout: Layout, sources: np.ndarray[Any, Any], rows: np.ndarray[Any, Any]) -> list[bytes]:
    """Read records by offset, one file at a time, and make sure that they are those scanned."""
    records = [b""] * len(rows)
    for source in np.unique(sources).tolist():
        path = layout.data_paths[source]
        wanted = np.flatnonzero(sources == source)
        wanted = wanted[np.argsort(rows["data"][wanted])]
        with os_errors("read", path), open(path, "rb", buffering=0) as file:
            for at, (number, _, start, size, digest) in zip(
                wanted.tolist(), rows[wanted].tolist(), strict=True
            ):
                records[at] = os.pread(file.fileno(), size, start)
                if xxhash.xxh3_64_intdigest(records[at]) != digest:
                    raise DataError(
                        explain(
                            f"record {number} of {layout.source_paths[source]} changed while it "
                            "was being converted",
                            fix="convert again once nothing writes to the file",
                        )
                    )
    return records


class _TarStream:
    """Turns samples into tar bytes, and keeps the size and the checksums of all so far."""

    def __init__(self) -> None:
        self.size = 0
        self.crc = 0
        self.hasher = xxhash.xxh3_128()

    def add(
        self, first_row: int, samples: Sequence[Sequence[Member]]
    ) -> tuple[bytes, dict[str, pa.Array]]:
        """The samples' bytes, and their member columns for the index."""
        pieces: list[bytes] = []
        for row, members in enumerate(samples, first_row):
            key = tar.sample_key(row).encode("ascii")
            for _, suffix, content in members:
                size = len(content)
                pieces += tar.member_header(key, suffix, size), content, _PADDING[-size % tar.BLOCK]
        data = b"".join(pieces)
        flat = [member for members in samples for member in members]
        sizes = np.array([len(member.data) for member in flat], np.int64)
        ends = np.cumsum(tar.BLOCK + tar.padded(sizes))
        view, start, crcs = memoryview(data), 0, []
        for end in ends.tolist():
            self.crc = google_crc32c.extend(self.crc, view[start:end])
            crcs.append(self.crc)
            start = end
        offsets = self.size + ends - tar.padded(sizes)
        self.size += len(data)
        self.hasher.update(data)
        first = pa.array(np.cumsum([0, *map(len, samples)]), pa.int32())
        columns = ([member.feature for member in flat], offsets, sizes, crcs)
        return data, {
            name: pa.ListArray.from_arrays(first, pa.array(values, kind.value_type))
            for (name, kind), values in zip(MEMBER_COLUMNS.items(), columns, strict=True)
        }

    def end(self) -> bytes:
        self.size += len(tar.END)
        self.crc = google_crc32c.extend(self.crc, tar.END)
        self.hasher.update(tar.END)
        return tar.END


def _index_rows(
    schema: pa.Schema,
    plan: ShardPlan,
    run: slice,
    members: dict[str, pa.Array],
    values: Sequence[dict[str, Any]],
) -> pa.RecordBatch:
    rows = plan.rows[run]
    columns = {
        "label": plan.labels[run],
        "source": plan.sources[run],
        "record": rows["record"],
        "record_offset": rows["offset"],
        "record_hash": rows["hash"],
        **members,
    }
    for name in schema.names[len(columns) :]:
        columns[name] = [row.get(name) for row in values]
    return pa.RecordBatch.from_pydict(columns, schema)
