"""The plan: from the scans' rows alone, each record's fold, shard and position."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from tarfold.convert.folds import deal_folds, identities, interleave
from tarfold.convert.infer import Schema, infer_schema
from tarfold.convert.labels import Labels, find_classes
from tarfold.convert.options import Options
from tarfold.convert.roles import is_one_value
from tarfold.convert.scan import Scan, merge_stats
from tarfold.convert.sources import some
from tarfold.convert.specs import Spec
from tarfold.shards import tar
from tarfold.shards.errors import DataError, explain
from tarfold.shards.hashing import Ints
from tarfold.shards.manifest import UNLABELLED, VERSION, Manifest, Source, digest
from tarfold.shards.schema import Feature

#: More files than this make every listing and the manifest slow; it is a slip in the size's unit.
MAX_SHARDS = 1_000_000


@dataclass(frozen=True)
class Layout:
    """What the writer of any shard needs to know."""

    features: tuple[Feature, ...]
    specs: dict[str, Spec]
    has_label: bool
    #: By source number: the file that the user gave, and the one that holds its bytes.
    source_paths: tuple[str, ...]
    data_paths: tuple[str, ...]


@dataclass(frozen=True)
class ShardPlan:
    number: int
    fold: int
    tar_path: str
    index_path: str
    #: The dataset row of its first sample.
    first_row: int
    #: Per sample, in the shard's order: the scan's row, the source's number and the label.
    rows: NDArray[Any]
    sources: NDArray[np.int32]
    labels: NDArray[np.int32]
    #: An estimate of each sample's bytes in the tar.
    sizes: NDArray[np.float32]


@dataclass(frozen=True)
class Plan:
    layout: Layout
    shards: tuple[ShardPlan, ...]
    #: The manifest, all but its shards.
    draft: Manifest
    warnings: tuple[str, ...]


def make_plan(scans: Sequence[Scan], options: Options) -> Plan:
    """`scans` are in the sources' order."""
    rows = np.concatenate([scan.rows for scan in scans])
    counts = [len(scan.rows) for scan in scans]
    sources = np.repeat(np.arange(len(scans), dtype=np.int32), counts)
    where = some([scan.source.path for scan in scans], 2)
    stats = merge_stats(scan.stats for scan in scans)
    schema = infer_schema(stats, len(rows), where, options.specs, options.for_scan.keep)

    ids = None if options.id is None else _column(scans, schema, options.id, "--id", where)
    identity = identities(ids, len(rows))
    if options.label is None:
        labels = Labels((), np.full(len(rows), UNLABELLED))
        strata = np.zeros(len(rows), np.int64)
    else:
        labels = find_classes(
            options.label, _column(scans, schema, options.label, "--label", where)
        )
        strata = labels.positions
    folds = deal_folds(strata, identity, options.folds, options.seed)

    sizes = _stored_sizes(schema, rows["size"])
    groups = list(_cut(folds, strata, identity, sizes, options))
    name = _plan_name(schema, labels, rows, sources, groups)
    shards, first_row = [], 0
    for number, (fold, members) in enumerate(groups):
        folder = "unlabelled" if fold == UNLABELLED else f"fold-{fold:02d}"
        shards.append(
            ShardPlan(
                number=number,
                fold=fold,
                tar_path=f"{folder}/{name}-{number:06d}.tar",
                index_path=f"index/{name}-{number:06d}.parquet",
                first_row=first_row,
                rows=rows[members],
                sources=sources[members],
                labels=labels.positions[members].astype(np.int32),
                sizes=sizes[members].astype(np.float32),
            )
        )
        first_row += len(members)
    layout = Layout(
        features=schema.features,
        specs=dict(options.specs),
        has_label=options.label is not None,
        source_paths=tuple(scan.source.path for scan in scans),
        data_paths=tuple(scan.data_path for scan in scans),
    )
    warnings = (*schema.warnings, *_fold_warnings(labels, strata, options))
    return Plan(layout, tuple(shards), _draft(scans, schema, labels, options), warnings)


def _column(scans: Sequence[Scan], schema: Schema, name: str, flag: str, where: str) -> pa.Array:
    feature = schema.require(name, flag, where)
    if not is_one_value(feature, schema.stats[name]):
        raise DataError(
            explain(
                f"{flag} takes a feature with one number or short text per record",
                found=schema.describe(feature),
                fix=f"another feature, or no {flag}",
            )
        )
    kind = next(scan.kept[name].type for scan in scans if name in scan.kept)
    return pa.concat_arrays([scan.kept.get(name, pa.nulls(len(scan.rows), kind)) for scan in scans])


def _stored_sizes(schema: Schema, record_sizes: Ints) -> NDArray[np.float64]:
    """Estimate each sample's bytes in the tar: a share of the payload, and the mean overhead."""
    payload, overhead, json_size = 0.0, 0.0, 16.0
    for feature in schema.features:
        stats = schema.stats[feature.name]
        if feature.storage == "inline":
            text = stats.size + 4 * stats.items if stats.type == "bytes" else 8 * stats.items
            json_size += (text + (len(feature.key) + 4) * stats.present) / schema.records
            continue
        members = stats.present if feature.storage == "packed" else stats.items
        size = stats.size // 2 if feature.stored_dtype == "int32" != feature.dtype else stats.size
        mean = size // max(members, 1)
        header = tar.NPY_HEADER if feature.stored_dtype else 0
        payload += size
        overhead += members * (tar.BLOCK + tar.padded(mean + header) - mean) / schema.records
    overhead += tar.BLOCK + tar.padded(int(json_size))
    return record_sizes * (payload / max(int(record_sizes.sum()), 1)) + overhead


def _cut(
    folds: Ints, strata: Ints, identity: Any, sizes: NDArray[np.float64], options: Options
) -> Iterator[tuple[int, Ints]]:
    """Each shard's fold and records: as few shards as fit the size, near-equal and never empty."""
    if min(sizes.sum() / options.shard_size, len(sizes)) > MAX_SHARDS:
        raise DataError(
            explain(
                f"shards of {options.shard_size:,} bytes would make over {MAX_SHARDS:,} files",
                fix="--shard-size 128MB",
            )
        )
    for fold in [*range(options.folds), UNLABELLED]:
        members = np.flatnonzero(folds == fold)
        if not len(members):
            continue
        members = members[interleave(strata[members], identity[members], options.seed)]
        ends = np.cumsum(sizes[members])
        count = min(int(np.ceil(ends[-1] / options.shard_size)), len(members))
        # A sample goes to the shard that holds its middle.
        shard = ((ends - sizes[members] / 2) * (count / ends[-1])).astype(np.int64)
        for part in np.split(members, np.flatnonzero(np.diff(shard)) + 1):
            yield fold, part


def _plan_name(
    schema: Schema,
    labels: Labels,
    rows: NDArray[Any],
    sources: NDArray[np.int32],
    groups: Sequence[tuple[int, Ints]],
) -> str:
    """A hash of all that decides the files' bytes, so that new files never land on live ones."""
    sizes = [(fold, len(members)) for fold, members in groups]
    # Parquet files name the library that wrote them.
    head = digest([VERSION, pa.__version__, schema.features, labels.classes, sizes])
    hasher = xxhash.xxh3_64(head.encode())
    for _, members in groups:
        for column in (rows["hash"], rows["record"], rows["offset"], sources, labels.positions):
            hasher.update(column[members].tobytes())
    return hasher.hexdigest()[:12]


def _draft(scans: Sequence[Scan], schema: Schema, labels: Labels, options: Options) -> Manifest:
    return Manifest(
        features=schema.features,
        classes=labels.classes,
        num_folds=options.folds,
        label=options.label,
        id=options.id,
        options=options.for_manifest,
        sources=tuple(
            Source(scan.source.name, scan.source.size, scan.source.compression, len(scan.rows))
            for scan in scans
        ),
        lost=tuple(loss for scan in scans for loss in scan.lost),
        shards=(),
    )


def _fold_warnings(labels: Labels, strata: Ints, options: Options) -> Iterator[str]:
    counts = np.bincount(strata[strata != UNLABELLED])
    if absent := len(strata) - int(counts.sum()):
        have = "record has" if absent == 1 else "records have"
        yield f"{absent:,} {have} no {options.label!r}: kept apart from the folds, as unlabelled"
    if counts.sum() < options.folds:
        yield f"only {counts.sum()} samples for {options.folds} folds, so some folds are empty"
    elif len(rare := np.flatnonzero((counts > 0) & (counts < options.folds))):
        names = [f"{labels.classes[position]!r} ({counts[position]})" for position in rare]
        yield f"classes with fewer samples than folds are absent from some: {some(names, 8)}"
