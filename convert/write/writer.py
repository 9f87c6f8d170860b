"""Writing one shard and its index from its plan."""

import base64
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from tarfold.convert.plan.shards import Layout, ShardPlan
from tarfold.convert.records.record import ABSENT, Record, Value
from tarfold.convert.scan.reread import pull_records
from tarfold.convert.schema.interpret import Interpreter
from tarfold.convert.write.output import Output, Receipt
from tarfold.convert.write.routes import spill_offsets
from tarfold.core.checksum import crc32c
from tarfold.shards.arrays import cut_runs
from tarfold.shards.format import tar
from tarfold.shards.format.features import LABEL, STEPS, Feature
from tarfold.shards.format.index import (
    JSON_MEMBER,
    MEMBER_COLUMNS,
    feature_column,
    index_bytes,
    index_schema,
)
from tarfold.shards.format.manifest import File
from tarfold.shards.format.media import media_suffix
from tarfold.shards.format.tar import JSON_SUFFIX, npy_bytes

_PADDING = [bytes(size) for size in range(tar.BLOCK)]


class Member(NamedTuple):
    """A file of a sample, with the number of its feature."""

    feature: int
    suffix: str
    data: bytes


def write_shard(
    plan: ShardPlan,
    layout: Layout,
    output: Output,
    *,
    spill: str | None = None,
    advance: Callable[[int], None] = lambda samples: None,
) -> Receipt:
    """Write a shard and its index. They appear only when whole, and doing it again is harmless.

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
    receipt = Receipt(
        fold=plan.fold,
        samples=sum(batch.num_rows for batch in batches),
        class_counts=plan.class_counts,
        tar=File(plan.tar_path, stream.size, stream.crc, stream.hasher.hexdigest()),
        index=File(plan.index_path, len(index), crc32c(index), xxhash.xxh3_128_hexdigest(index)),
        barred=plan.barred,
    )
    output.keep_receipt(receipt)
    return receipt


class _TarStream:
    """Turns samples into tar bytes, and keeps the size and the checksums of all so far."""

    def __init__(self) -> None:
        self.size = 0
        self.crc = 0
        self.hasher = xxhash.xxh3_128()

    def add(
        self, first_row: int, samples: Sequence[Sequence[Member]]
    ) -> tuple[bytes, dict[str, pa.Array]]:
        """Return the samples' bytes, and their member columns for the index."""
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
        "record_hash": rows["first_hash"],
        **members,
    }
    for name in schema.names[len(columns) :]:
        columns[name] = [row.get(name) for row in values]
    return pa.RecordBatch.from_pydict(columns, schema)


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode("ascii")


_SAFE_SUFFIX = re.compile(r"[a-z0-9][a-z0-9_.-]{0,79}")
_ENDING = re.compile(r"(?:^|\.)([a-z0-9]{1,10}(?:\.gz)?)$")
_JSON = json.JSONEncoder(separators=(",", ":"), check_circular=False, default=_base64)


class Encoder:
    """Turns records into the members of samples, and the values that their index rows repeat."""

    def __init__(self, layout: Layout) -> None:
        features = layout.manifest.features
        self._interpreter = Interpreter(features, layout.specs)
        self._columns = [feature_column(feature) or "" for feature in features]
        self._has_label = layout.manifest.label is not None
        self._added_types = layout.added_types

    def encode(
        self, record: Record, label: Any, added: Mapping[str, list[Any] | None]
    ) -> tuple[list[Member], dict[str, Any]]:
        """Encode one record. The tables' values in `added` replace its own."""
        for name, values in added.items():
            record[name, False] = (
                ABSENT if values is None else Value(self._added_types[name], values)
            )
        members: list[Member] = []
        small: dict[str, Any] = {LABEL: label} if self._has_label else {}
        row = {}
        for number, feature, items, steps in self._interpreter.values(record):
            column = self._columns[number]
            if feature.storage == "inline":
                row[column] = small[feature.key] = _plain(feature.nest(items, steps))
                continue
            if column:
                lengths = [len(items)] if steps is None else steps
                row[column] = small.setdefault(STEPS, {})[feature.key] = lengths
            members += (Member(number, *member) for member in _members(feature, items, steps))
        members.append(Member(JSON_MEMBER, JSON_SUFFIX, _JSON.encode(small).encode("ascii")))
        return members, row


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray) else value


def _members(feature: Feature, items: Any, steps: list[int] | None) -> Iterator[tuple[str, bytes]]:
    if feature.storage == "packed":
        array = items.astype(feature.stored_dtype, copy=False)
        # The axes serve other readers; tarfold takes them from the schema and the index.
        if steps is None:
            array = array[0, ...] if feature.single else array
        elif not feature.single and len(set(steps)) == 1:
            array = array.reshape(len(steps), steps[0], *feature.item_shape)
        yield f"{feature.stem}.npy", npy_bytes(array)
        return
    for number, item in enumerate(items):
        stem = f"{feature.stem}.{number}" if feature.list_axes else feature.stem
        if feature.content == "array":
            yield f"{stem}.npy", npy_bytes(item)
        elif feature.source_type == "member" and feature.single:
            yield _kept_suffix(feature), item.encode() if isinstance(item, str) else item
        elif feature.content == "text":
            yield f"{stem}.txt", item.encode()
        else:
            yield f"{stem}.{'bin' if feature.content == 'bytes' else media_suffix(item)}", item


def _kept_suffix(feature: Feature) -> str:
    """Keep a tar member's suffix, so that pipelines written for that tar still find it."""
    if _SAFE_SUFFIX.fullmatch(feature.name) and feature.name != JSON_SUFFIX:
        return feature.name
    ending = _ENDING.search(feature.name)
    return f"{feature.stem}.{ending[1] if ending else 'bin'}"
