"""The plan: from the scans' rows alone, each record's fold, shard and position."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from tarfold.convert.folds.keys import Keys, find_barred, find_leaks, hashes
from tarfold.convert.folds.labels import Labels
from tarfold.convert.plan.append import Base, merge_features
from tarfold.convert.plan.assign import assign_folds
from tarfold.convert.plan.gaps import gap_warnings
from tarfold.convert.plan.gather import Gathered, gather
from tarfold.convert.plan.shards import Layout, Plan, ShardPlan, as_they_lie, cut_shards
from tarfold.convert.scan.reread import DataFile
from tarfold.convert.scan.scanner import Scan
from tarfold.convert.schema.sizes import stored_sizes
from tarfold.convert.task import Task
from tarfold.shards.arrays import Ints, edges_of
from tarfold.shards.errors import DataError
from tarfold.shards.format import UNLABELLED, VERSION
from tarfold.shards.format.manifest import Leak, Manifest, Part, digest
from tarfold.shards.format.shard import Barred, ClassCounts, Outside, Share, fold_folder, pack_folds
from tarfold.shards.machine import available_memory
from tarfold.shards.sizes import size_text

MAX_RECORDS = 100_000_000
#: The most that the planner was seen to need, with groups and multi-labels, and the least.
BYTES_PER_RECORD, _LEAST_BYTES_PER_RECORD = 700, 400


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


def make_plan(scans: Sequence[Scan], task: Task) -> Plan:
    """Plan all shards from the scans, which are in the order of the task's splits."""
    require_plannable(sum(scan.records for scan in scans))
    options, records = task.options, gather(scans, task)
    rows, count = records.rows, len(records.rows)
    base = Base.read(task.root, task.base) if task.base else None
    labels = records.labels()
    ids, groups = records.values(options.id, "--id"), records.values(options.group, "--group")
    keys = Keys(rows["content"], hashes(ids, count), hashes(groups, count))
    if (repeats := base.count_held(rows, keys) if base else 0) == count:
        raise DataError(
            f"{task.root} already has all the records of {task.where}", fix="other sources"
        )
    identity = np.where(keys.id != 0, keys.id, np.arange(count, dtype=np.uint64))
    given = records.values(options.fold_from, "--fold-from")
    earlier, gained = records.earlier_folds(labels[0] if labels else None)
    folds = assign_folds(labels, keys, identity, earlier, given, options, base)

    cuts: Sequence[tuple[int | None, Ints]]
    if task.roots:
        sizes, cuts = np.zeros(count), list(as_they_lie(records.files, rows["data"]))
    else:
        strata = labels[0].strata() if labels else np.zeros(count, np.int64)
        sizes = stored_sizes(records.schema, rows["size"])
        cuts = list(cut_shards(folds.of, strata, identity, sizes, options))
    order = np.concatenate([members for _, members in cuts])

    # From here on the old samples count too, and everything is by dataset row.
    old = base.manifest.shards if base else ()
    edges = edges_of(np.array([*(s.samples for s in old), *(len(members) for _, members in cuts)]))
    all_keys = base.keys.then(keys.take(order)) if base else keys.take(order)
    all_folds = np.append(base.folds if base else np.empty(0, np.int64), folds.of[order])
    leaks, barred = tuple(find_leaks(all_keys, all_folds)), find_barred(all_keys, all_folds, edges)
    draft = _draft(scans, task, records, labels, folds.count, leaks)

    planner = _Planner(records, labels[0] if labels else None, keys, sizes, folds.of, draft)
    shards = [
        planner.shard(number, fold, members, int(edges[number]))
        for number, (fold, members) in enumerate(cuts, len(old))
    ]
    plan = _plan_hash(draft, shards)
    # Parquet files name the library that wrote them.
    places = [(one.in_place, one.size) for one in task.splits if one.in_place]
    name = digest([plan, pa.__version__, *places])[:12]
    if options.part:
        shards = _share(shards, *options.part)
        draft = replace(draft, part=Part(*options.part, sum(len(s.rows) for s in shards), plan))
    kept = (replace(shard, barred=barred.get(number, ())) for number, shard in enumerate(old))
    draft = replace(draft, shards=tuple(kept))
    layout = Layout(draft, task.stored_options.all_specs, tuple(map(DataFile.of, scans)))

    def sample_name(row: int) -> str:
        at = row - int(edges[len(old)])
        value = ids[order[at]].as_py() if ids is not None and at >= 0 else None
        value = value.decode("utf-8", "replace") if isinstance(value, bytes) else value
        return f"row {row}" + ("" if value is None else f" ({value!r})")

    warnings = [*records.warnings, *records.misspellings(), *folds.warnings]
    warnings += _fold_warnings(task, earlier, folds.of, gained)
    warnings += _barred_warning(barred, edges)
    warnings += gap_warnings(draft.features, draft.records)
    if repeats:
        warnings.append(f"{repeats:,} of the {count:,} new records are in {task.root} already")
    for leak in leaks:
        example = " and ".join(map(sample_name, leak.examples[0][:2]))
        can_join = leak.crossing_sets and leak.kind != "group" and not options.fold_from
        advice = "; --group-duplicates keeps each set in one fold" if can_join else ""
        warnings.append(f"{leak.describe()}, such as {example}{advice}")
    shards = [_named(replace(one, barred=barred.get(one.number, ())), name, plan) for one in shards]
    return Plan(layout, tuple(shards), tuple(warnings))


@dataclass(frozen=True)
class _Planner:
    records: Gathered
    label: Labels | None
    keys: Keys
    sizes: NDArray[np.float64]
    folds: Ints
    draft: Manifest

    def shard(self, number: int, fold: int | None, members: Ints, first_row: int) -> ShardPlan:
        rows, columns = self.records.rows[members], self.records.columns
        rows["origin"] += len(self.draft.sources) - len(self.records.task.origins)
        none = np.full(len(members), UNLABELLED, np.int32)
        labels = self.label.column(members) if self.label else none
        keys = self.keys.take(members)
        return ShardPlan(
            number=number,
            fold=fold,
            first_row=first_row,
            class_counts=() if fold is None else self._class_counts(members),
            rows=rows,
            files=self.records.files[members],
            sizes=self.sizes[members].astype(np.float32),
            columns=pa.table({"label": labels, "id_hash": keys.id, "group_hash": keys.group}),
            added=pa.table({name: columns.values[name].take(members) for name in columns.added}),
            outside=self._outside(members) if fold is None else None,
        )

    def _class_counts(self, members: Ints) -> ClassCounts:
        counts = np.bincount(self.label.of(members)[1]) if self.label else np.empty(0, np.int64)
        return tuple((int(at), int(counts[at])) for at in np.flatnonzero(counts))

    def _outside(self, members: Ints) -> Outside:
        task, folds = self.records.task, self.folds[members]
        split, shares = task.splits[self.records.files[members[0]]], []
        for fold in np.unique(folds).tolist():
            own = members[folds == fold]
            shares.append(Share(fold, len(own), self._class_counts(own)))
        dealt: dict[str, Any] = {"shares": tuple(shares), "folds": pack_folds(folds)}
        if split.shard:
            whole = Outside("shard", "none", split.shard.end, (), "")
            return replace(split.shard.outside or whole, **dealt, plan="", restarts=None)
        assert split.format.kind is not None
        specs = task.stored_options.all_specs.items()
        arrays = tuple((name, str(spec)) for name, spec in specs if spec.meaning == "array")
        return Outside(split.format.kind, split.compression, 0, **dealt, arrays=arrays)


def _named(shard: ShardPlan, name: str, plan: str) -> ShardPlan:
    stem = f"{name}-{shard.number:06d}"
    shard = replace(shard, index_path=f"index/{stem}.parquet")
    if shard.outside:
        return replace(shard, outside=replace(shard.outside, plan=plan))
    assert shard.fold is not None
    return replace(shard, tar_path=f"{fold_folder(shard.fold)}/{stem}.tar")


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
    head = digest([draft.version, draft.fingerprint, draft.label_kind, sizes])
    hasher = xxhash.xxh3_64(head.encode())
    for shard in shards:
        if shard.outside:
            hasher.update(digest(shard.outside).encode())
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


def _draft(
    scans: Sequence[Scan],
    task: Task,
    records: Gathered,
    labels: Sequence[Labels],
    folds: int,
    leaks: tuple[Leak, ...],
) -> Manifest:
    base, options, schema = task.base, task.options, records.schema
    counts = np.bincount(records.rows["origin"], minlength=len(task.origins)).tolist()
    sources = (replace(one, records=n) for one, n in zip(task.origins, counts, strict=True))
    earlier = [base, *task.whole_datasets] if base else task.whole_datasets
    return Manifest(
        features=merge_features(base.features, schema) if base else schema.features,
        classes=labels[0].classes if labels else task.known.classes,
        num_folds=folds,
        label=labels[0].name if labels else None,
        label_kind=labels[0].kind if labels else None,
        label_edges=labels[0].edges if labels else (),
        id=options.id,
        group=options.group,
        options=options.for_manifest | {"kinds": {one.name: one.kind for one in labels}},
        commands=(*(command for one in earlier for command in one.commands), task.command),
        leaks=leaks,
        sources=(*(base.sources if base else ()), *sources),
        lost=tuple(chain(*(one.lost for one in earlier), *(scan.lost for scan in scans))),
        shards=base.shards if base else (),
        roots=task.roots or (base.roots if base else ()),
        order=2 if task.roots or (base and base.version > 1) else 1,
        version=base.version if base and not task.roots else VERSION,
    )


def _fold_warnings(task: Task, earlier: Ints, now: Ints, gained: int) -> Iterator[str]:
    if gained:
        yield f"{gained:,} samples have their first label from a table, so they are train-only"
    moved = int(((earlier != now) & (earlier >= UNLABELLED) & (now >= 0)).sum())
    if (
        moved
        and task.options.has_earlier_folds
        and task.tables
        and not (task.roots or task.options.fold_from)
    ):
        yield (
            f"with --table, reshard deals the folds anew, and {moved:,} samples are in another "
            "one now; `tarfold index DATASET --table FILE` keeps the folds, and makes newly "
            "labelled samples train-only"
        )


def _barred_warning(barred: dict[int, Barred], edges: Ints) -> Iterator[str]:
    rows = {edges[shard] + row for shard in barred for _, local in barred[shard] for row in local}
    if rows:
        yield (
            f"{len(rows):,} train-only samples share their content, id or group with a fold's "
            "sample, and stay out of training when that fold is held out"
        )
