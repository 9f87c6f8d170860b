"""Writing one shard and its index from its plan."""

from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from tarfold.convert.encode import Encoder, Member
from tarfold.convert.extract import spill_offsets
from tarfold.convert.layout import Layout, ShardPlan
from tarfold.convert.output import Output
from tarfold.convert.pull import pull_records
from tarfold.core.checksum import crc32c
from tarfold.shards import tar
from tarfold.shards.index import MEMBER_COLUMNS, index_bytes, index_schema
from tarfold.shards.manifest import File, Shard
from tarfold.shards.runs import cut_runs

_PADDING = [bytes(size) for size in range(tar.BLOCK)]


def write_shard(
    plan: ShardPlan,
    layout: Layout,
    output: Output,
    *,
    spill: str | None = None,
    advance: Callable[[int], None] = lambda samples: None,
) -> None:
    """Both files appear under their names only when whole, and writing them again is harmless.

    The records come from the shard's own `spill`, or else from where they were scanned.
    """
    files, rows = layout.files, plan.rows
    if spill:
        files, rows = tuple(file._replace(path=spill) for file in files), rows.copy()
        rows["data"] = spill_offsets(plan)[:-1]
    encoder = Encoder(layout)
    schema = index_schema(layout.manifest)
    stream = _TarStream()
    batches = []
    with output.create(plan.tar_path) as file:
        for run in cut_runs(plan.sizes):
            records = pull_records(files, plan.files[run], rows[run])
            labels, added = plan.columns["label"][run].to_pylist(), plan.added[run].to_pylist()
            encoded = list(map(encoder.encode, records, labels, added or repeat({})))
            data, members = stream.add(plan.first_row + run.start, [one for one, _ in encoded])
            file.write(data)
            batches.append(_index_rows(schema, plan, run, members, [row for _, row in encoded]))
            advance(len(records))
        file.write(stream.end())
    index = index_bytes(pa.Table.from_batches(batches, schema).combine_chunks())
    with output.create(plan.index_path) as file:
        file.write(index)
    shard = Shard(
        fold=plan.fold,
        samples=sum(batch.num_rows for batch in batches),
        class_counts=plan.class_counts,
        tar=File(plan.tar_path, stream.size, stream.crc, stream.hasher.hexdigest()),
        index=File(
            plan.index_path,
            len(index),
            crc32c(index),
            xxhash.xxh3_128_hexdigest(index),
        ),
    )
    output.give_receipt(shard)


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
            self.crc = crc32c(view[start:end], self.crc)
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
        self.crc = crc32c(tar.END, self.crc)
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
        **{name: plan.columns[name][run].combine_chunks() for name in plan.columns.column_names},
        "source": rows["origin"],
        "content_hash": rows["content"],
        "record": rows["record"],
        "record_offset": rows["offset"],
        "record_hash": rows["hash"],
        **members,
    }
    for name in schema.names[len(columns) :]:
        columns[name] = [row.get(name) for row in values]
    return pa.RecordBatch.from_pydict(columns, schema)
