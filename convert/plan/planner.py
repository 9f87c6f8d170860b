"""Making the plan, and the new manifest as far as it is known before any shard is written."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from tarfold.convert.folds.keys import find_excluded, find_leaks
from tarfold.convert.folds.labels import Labels
from tarfold.convert.plan import warnings as warn
from tarfold.convert.plan.append import ExistingDataset, merge_features, result_hashes
from tarfold.convert.plan.placement import Placement
from tarfold.convert.plan.records import ScannedRecords, gather
from tarfold.convert.plan.rows import fold_rows
from tarfold.convert.plan.shards import Plan, ShardPlan, WriterContext
from tarfold.convert.rewrite import Rewrite
from tarfold.convert.scan.reread import DataFile
from tarfold.convert.scan.scanner import Scan, scan_sample
from tarfold.convert.sources.tars import dotted_names
from tarfold.convert.task import Task
from tarfold.shards.arrays import edges_of
from tarfold.shards.errors import DataError
from tarfold.shards.format import VERSION
from tarfold.shards.format.manifest import Leak, Manifest, Part, digest
from tarfold.shards.format.marks import marked_features
from tarfold.shards.machine import available_memory
from tarfold.shards.sizes import size_text

MAX_RECORDS = 100_000_000
#: The planner's memory: with groups, multi-labels and room for long ids, and the least.
BYTES_PER_RECORD, _LEAST_BYTES_PER_RECORD = 400, 200


def require_plannable(records: int) -> None:
    """Refuse more records than fit, since one process plans with all rows in memory."""
    fix = "convert the files in several lots, and join them: Dataset([first, second])"
    if records > MAX_RECORDS:
        what = f"{records:,} records are past the planner's limit of {MAX_RECORDS:,}"
        raise DataError(what, fix=fix)
    if records > 100_000 and records * _LEAST_BYTES_PER_RECORD > (free := available_memory()):
        raise DataError(
            f"planning {records:,} records takes up to "
            f"{size_text(records * BYTES_PER_RECORD)} of memory",
            found=f"{size_text(free)} free",
            fix=f"a larger machine, or {fix}",
        )


def estimate_records(task: Task) -> int:
    """Estimate how many records the plan will hold, from the sources' size."""
    count = sum(source.shard.samples for source in task.sources if source.shard)
    count += task.base.samples if task.base else 0
    if files := [source for source in task.sources if not source.shard]:
        with suppress(DataError):  # the scan will say what is wrong
            scans = scan_sample(files, task.source_options)
            share = sum(scan.bytes_read for scan in scans) / sum(file.size for file in files)
            count += int(sum(scan.records for scan in scans) / share)
    return count


def make_plan(
    scans: list[Scan], task: Task, placement: Placement, rewrites: Sequence[Rewrite] = ()
) -> Plan:
    """Plan all shards from the scans, which are in the order of the task's source files."""
    require_plannable(sum(scan.records for scan in scans))
    options, records = task.options, gather(scans, task, placement)
    base = ExistingDataset.read(task.root, task.base) if task.base else None
    labels = records.labels()
    new = fold_rows(records, labels, base, placement)

    # From here on the old samples count too.
    old, old_rows = (base.manifest.shards, base.manifest.samples) if base else ((), 0)
    edges = edges_of(np.array([*(shard.samples for shard in old), *np.diff(new.edges)]))
    keys = base.keys.followed_by(new.keys) if base else new.keys
    folds = np.append(base.folds, new.folds.of) if base else new.folds.of
    leaks = tuple(find_leaks(keys, folds, task.holdouts))
    excluded = find_excluded(keys, folds, edges)
    draft = _draft_manifest(scans, records, labels, new.folds.count, leaks)
    draft = placement.complete_manifest(draft, task)

    records.rows["origin"] += len(draft.sources) - len(task.origins)
    shards = []
    for number, (start, stop) in enumerate(pairwise(new.edges.tolist()), len(old)):
        shard = new.shard(own := slice(start, stop), number, old_rows + start)
        shard = replace(shard, excluded=excluded.get(number, ()))
        shards.append(placement.describe_shard(shard, new, own))
    plan_hash = _plan_hash(draft, shards)
    if options.part:
        shards = _share(shards, *options.part)
        samples = sum(len(shard.rows) for shard in shards)
        draft = replace(draft, part=Part(*options.part, samples, plan_hash))
    kept = (replace(shard, barred=excluded.get(number, ())) for number, shard in enumerate(old))
    draft = replace(draft, shards=tuple(kept))

    def name_row(row: int) -> str:
        value = new.id_of(row - old_rows) if row >= old_rows else None
        return f"row {row}" if value is None else f"row {row} ({value!r})"

    warnings = (
        *records.warnings,
        *warn.unlike_sources(scans),
        *dotted_names(draft.features, draft.records),
        *warn.misspellings(records),
        *new.folds.warnings,
        *warn.exclusion_warnings(excluded, edges),
        *(warning for rewrite in rewrites for warning in rewrite.warnings(records.schema)),
        *warn.idle_resize_warnings(records),
        *warn.unshrunk_warnings(records),
        *warn.gap_warnings(draft.features, draft.records),
        *(warn.leak_warning(leak, task, name_row) for leak in leaks),
    )
    context = WriterContext(draft, task.stored_options.all_specs, tuple(map(DataFile.of, scans)))
    return Plan(context, tuple(_named(shards, plan_hash, draft, task, placement)), warnings)


def _draft_manifest(
    scans: Sequence[Scan],
    records: ScannedRecords,
    labels: Sequence[Labels],
    folds: int,
    leaks: tuple[Leak, ...],
) -> Manifest:
    """Describe the dataset, with only the shards that it has already."""
    task, schema = records.task, records.schema
    base, options = task.base, task.options
    counts = np.bincount(records.rows["origin"], minlength=len(task.origins)).tolist()
    sources = [replace(one, records=n) for one, n in zip(task.origins, counts, strict=True)]
    if task.command.has_map:
        hashes = result_hashes(records.rows, len(sources))
        sources = [replace(one, mapped=own) for one, own in zip(sources, hashes, strict=True)]
    earlier = [base, *task.whole_datasets] if base else task.whole_datasets
    return Manifest(
        features=merge_features(base.features, schema) if base else schema.features,
        classes=labels[0].classes if labels else task.label_spec.classes,
        num_folds=folds,
        label=labels[0].name if labels else None,
        label_kind=labels[0].kind if labels else None,
        label_edges=labels[0].edges if labels else (),
        id=options.id,
        group=options.group,
        options=options.for_manifest | {"kinds": {one.name: one.kind for one in labels}},
        commands=(*(command for one in earlier for command in one.commands), str(task.command)),
        leaks=leaks,
        sources=(*(base.sources if base else ()), *sources),
        lost=tuple(chain(*(one.lost for one in earlier), *(scan.lost for scan in scans))),
        shards=base.shards if base else (),
        roots=base.roots if base else (),
        order=2 if base and base.version > 1 else 1,
        version=base.version if base and not task.holdouts else VERSION,
        holdouts=task.holdouts,
        is_soft=bool(labels) and labels[0].is_soft,
    )


def _named(
    shards: Sequence[ShardPlan], plan_hash: str, draft: Manifest, task: Task, placement: Placement
) -> Iterator[ShardPlan]:
    """Give the shards the paths of their files."""
    # Marks are no part of the plan's hash, on which parts and fingerprints depend.
    marks = placement.marks_origin(task) if marked_features(draft) else []
    # Parquet files name the library that wrote them.
    name = digest([plan_hash, pa.__version__, *placement.outside_files(task), *marks])[:12]
    for shard in shards:
        stem = f"{name}-{shard.number:06d}"
        indexed = replace(shard, index_path=f"index/{stem}.parquet")
        yield placement.name_files(indexed, stem, plan_hash)


def _share(shards: list[ShardPlan], number: int, parts: int) -> list[ShardPlan]:
    """Choose a part's shards. Taking turns gives every part some of each fold."""
    if len(shards) < parts:
        raise DataError(
            f"{len(shards)} shards cannot make {parts} parts",
            fix="fewer parts, or a smaller --shard-size",
        )
    return shards[number - 1 :: parts]


def _plan_hash(draft: Manifest, shards: Sequence[ShardPlan]) -> str:
    """Hash all that decides the files' bytes, so that new files never land on live ones."""
    sizes = [(shard.fold, len(shard.rows)) for shard in shards]
    head = digest([draft.version, draft.fingerprint, draft.label_kind, sizes, *draft.holdouts])
    hasher = xxhash.xxh3_64(head.encode())
    for shard in shards:
        hasher.update(digest(shard.outside).encode() if shard.outside else b"")
        for name in ("hash", "content", "origin", "record", "offset"):
            hasher.update(shard.rows[name].tobytes())
        first = shard.rows["first_hash"]
        hasher.update(first[first != shard.rows["hash"]].tobytes())
        for column in (*shard.columns.columns, *shard.added.columns):
            hasher.update(_canonical_bytes(column.combine_chunks()))
    return hasher.hexdigest()


def _canonical_bytes(values: Any) -> bytes:
    """Return an array's values as bytes. Its buffers may hold anything under a null."""
    if hasattr(values.type, "value_type"):
        sizes = values.value_lengths().fill_null(-1)
        return _canonical_bytes(sizes) + _canonical_bytes(values.flatten())
    if pa.types.is_large_binary(values.type):
        return repr(values.to_pylist()).encode()
    return bytes(values.to_numpy().tobytes())
