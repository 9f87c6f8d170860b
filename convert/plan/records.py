"""Merging all scans into one set of records, and joining the user's tables to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tarfold.convert.folds.labels import Labels, LabelSpec, find_labels, without_value
from tarfold.convert.folds.sorting import sort_order
from tarfold.convert.plan.members import member_values
from tarfold.convert.plan.placement import Placement
from tarfold.convert.records.record import (
    MAX_KEPT_BYTES,
    MAX_KEPT_ITEMS,
    ROW,
    is_held_out,
    join_columns,
)
from tarfold.convert.scan.scanner import Scan, check_feature_count, merge_scans
from tarfold.convert.schema.infer import ScanOptions, Schema, infer_schema
from tarfold.convert.schema.suggest import is_one_value, is_short_list
from tarfold.convert.sources.paths import TRAIN, split_of
from tarfold.convert.sources.protocol import SampleFile, SourceFile
from tarfold.convert.tables.join import KeptValues, join_tables
from tarfold.convert.tables.rows import NamedRecords, Whereabouts, named_files
from tarfold.convert.task import Task
from tarfold.shards.arrays import Ints, edges_of
from tarfold.shards.arrow import as_text, firsts, is_valid, lengths
from tarfold.shards.errors import DataError, some
from tarfold.shards.format import FIRST_HOLDOUT, TRAIN_ONLY, holdout_fold, holdout_number
from tarfold.shards.records.record import NUMBER_TYPES


@dataclass(frozen=True)
class ScannedRecords:
    """All scanned records, in the order of the files that they first came from."""

    task: Task
    rows: NDArray[Any]
    #: The number of each record's scan.
    files: NDArray[np.int32]
    columns: KeptValues
    schema: Schema
    warnings: list[str]
    #: Which records had the first label, before any table was joined.
    were_labelled: NDArray[np.bool_] | None = None

    def values(self, name: str | None, flag: str) -> pa.Array | None:
        """Return each record's single value of a feature, or null. Errors name the `flag`."""
        if name is None or self._is_absent(name):
            return None
        return firsts(self._column(name, flag))

    def labels(self) -> list[Labels]:
        """Read the labels. Of those that an append lacks, only the first is returned."""
        task, count, labels = self.task, len(self.rows), []
        for number, name in enumerate(task.options.labels):
            spec = LabelSpec(task.options.label_kinds.get(name)) if number else task.label_spec
            if not self._is_absent(name):
                column, names = self._column(name, "--label"), self.schema.feature(name).names
                column = _without_blanks(column, task, names)
                spec = replace(spec, classes=spec.classes or tuple(range(len(names))))
                if task.base and not len(column.flatten()):
                    labels.append(Labels.absent(name, count, spec))
                else:
                    labels.append(find_labels(name, column, spec))
            elif not number:
                labels.append(Labels.absent(name, count, spec))
        return labels

    def _is_absent(self, name: str) -> bool:
        """Say whether an append lacks a role of the dataset, as test files lack the label."""
        stats = self.schema.stats.get(name)
        return self.task.base is not None and not (stats and stats.items)

    def _column(self, name: str, flag: str) -> pa.Array:
        if self.task.command.has_map and name not in self.schema.stats:
            raise DataError(
                f"the {flag} {name!r} is not in {self.task.where}",
                found=some([one.name for one in self.schema.features], 20),
                fix=f"return it too, as in {{**record, ...}}; another {flag}; or {flag} ''",
            )
        feature, stats = self.schema.require(name, flag, self.task.where), self.schema.stats[name]
        if not (is_short_list if flag == "--label" else is_one_value)(feature, stats):
            many = "one number or text"
            if flag == "--label":
                many = f"up to {MAX_KEPT_ITEMS:,} numbers or texts"
            longest = f", of up to {stats.item_size[1]:,} bytes" if stats.item_size else ""
            raise DataError(
                f"{flag} takes a feature with {many} per record, and the limit for a text is "
                f"{MAX_KEPT_BYTES:,} bytes",
                found=self.schema.describe(feature) + longest,
                fix=f"another feature, or no {flag}",
            )
        return self.columns.values[name]


def gather(scans: list[Scan], task: Task, placement: Placement) -> ScannedRecords:
    """Put the scans together, join the tables to them, and infer the schema."""
    options, labels = task.stored_options, task.options.labels
    rows, files, columns = _merge(scans, task)
    warnings = [warning for scan in scans for warning in scan.warnings]
    older, unread = task.base.features if task.base else (), placement.unread_features(task)

    def infer(options: ScanOptions) -> Schema:
        inline = (*task.options.roles, *columns.added)
        return infer_schema(columns.stats, len(rows), task.where, options, inline, older, unread)

    were_labelled = _are_labelled(columns, task) if labels and task.tables else None
    if task.tables:
        # The tables' columns may be what --feature and --only name, so those are checked later.
        unjoined = infer(ScanOptions(known=options.all_specs))
        records = ScannedRecords(task, rows, files, columns, unjoined, [])
        ids = records.values(task.options.id, "--id")
        ids = _places(task, rows) if ids is None else as_text(ids)
        kinds = {name: task.options.label_kinds.get(name) for name in labels}
        if task.label_spec.kind and labels:
            kinds[labels[0]] = task.label_spec.kind
        expected = placement.expected_in_tables(task, rows["fold"], were_labelled)
        named = _named(task, ids, rows, files)
        if labels and all(labels[0] in table.columns for table in task.tables):
            in_folds = rows["fold"] >= 0 if task.datasets else None
            named = replace(named, labelled=were_labelled, in_folds=in_folds)
        join_tables(columns, task.tables, named, expected, options, kinds, warnings)
        check_feature_count(len(columns.stats), "the records and tables have")
    schema = _with_names(placement.complete_schema(infer(options), task), task.class_names)
    schema = _with_plain_keys(schema, task.options.id, task.options.group)
    for name in task.options.features:
        if any(name in scan.awaited for scan in scans) and not options.skips(name):
            schema.require(name, "--feature", task.where)
    warnings += schema.warnings
    return ScannedRecords(task, rows, files, columns, schema, warnings, were_labelled)


def _without_blanks(column: pa.Array, task: Task, names: Sequence[str]) -> pa.Array:
    """Remove the value that means no label. Wherever classes have names, that is -1."""
    blank = task.options.unlabelled or ("-1" if names else None)
    return without_value(column, blank) if blank and len(column.flatten()) else column


def _are_labelled(columns: KeptValues, task: Task) -> NDArray[np.bool_]:
    label = task.options.labels[0]
    column = _without_blanks(columns.values[label], task, task.class_names.get(label, ()))
    is_nan = pc.is_null(first := firsts(column), nan_is_null=True).to_numpy(False) & is_valid(first)
    return np.asarray(is_valid(column) & ~is_nan)


def _merge(scans: list[Scan], task: Task) -> tuple[NDArray[Any], NDArray[np.int32], KeptValues]:
    """Return the rows of all scans, the number of each row's scan, and the kept values.

    The scans in the list lose their rows and values, so that memory never holds those twice.
    """
    options, counts = task.stored_options, np.array([scan.records for scan in scans])
    values = {name: join_columns([scan.kept[name] for scan in scans]) for name in options.keep}
    scans[:] = (replace(scan, kept={}) for scan in scans)
    pa.default_memory_pool().release_unused()
    rows, edges = np.empty(counts.sum(), ROW), edges_of(counts)
    for at in range(len(scans)):
        part = rows[edges[at] : edges[at + 1]]
        part.view(np.uint8)[:] = scans[at].rows.view(np.uint8)  # or NumPy goes field by field
        part["fold"] = _given_folds(part["fold"], scans[at].source, task)
        scans[at] = replace(scans[at], rows=np.empty(0, ROW))
    files = np.repeat(np.arange(len(scans), dtype=np.int32), counts)
    stats, _ = merge_scans(scans)
    for name, column in values.items():
        if (one := stats.get((name, False))) and one.type in NUMBER_TYPES:
            values[name] = column.cast(pa.large_list(pa.from_numpy_dtype(NUMBER_TYPES[one.type])))
    if task.datasets:  # whose samples are shuffled
        order = sort_order(rows["origin"].copy(), rows["record"].copy())
        rows, files = rows.take(order), files[order]
        values = {name: _reordered(column, order) for name, column in values.items()}
    for name in options.roles:
        one = stats.get((name, False))
        if one and one.type == "member" and (one.item_size or (0, 0))[1] <= MAX_KEPT_BYTES:
            values[name] = member_values(name, values[name])
    return rows, files, KeptValues(values, stats, {})


def _reordered(column: pa.Array, order: Ints) -> pa.Array:
    """Reorder a kept column. Most have one item per record, and those alone move far sooner."""
    if not (lengths(column) == 1).all():
        return column.take(order)
    return type(column).from_arrays(np.arange(len(order) + 1), column.flatten().take(order))


def _given_folds(folds: NDArray[Any], source: SourceFile, task: Task) -> Any:
    """Apply --train-only and --holdout, and number a dataset's holdouts as the new one does."""
    if source.holdout:
        return holdout_fold(task.holdouts.index(source.holdout))
    if source.train_only:
        return TRAIN_ONLY
    if source.dataset and (is_held := is_held_out(folds)).any():
        names = task.datasets[source.dataset].holdouts
        kept = {name: holdout_fold(at) for at, name in enumerate(task.holdouts)}
        kept |= dict.fromkeys(task.options.ended_holdouts, TRAIN_ONLY)
        new_folds = np.array([kept[name] for name in names])
        folds[is_held] = new_folds[FIRST_HOLDOUT - folds[is_held]]
    return folds


def _with_names(schema: Schema, names: Mapping[str, tuple[str, ...]]) -> Schema:
    """Give the features of whole numbers the names that their sources have for those."""
    features = (
        replace(one, names=names.get(one.source_name, ()))
        if (one.content, one.dtype) == ("number", "int64")
        else one
        for one in schema.features
    )
    return replace(schema, features=tuple(features))


def _with_plain_keys(schema: Schema, *keys: str | None) -> Schema:
    """Make the id and the group single values, also where their source has lists of one."""
    features = (replace(one, is_list=False) if one.name in keys else one for one in schema.features)
    return replace(schema, features=tuple(features))


def _named(task: Task, ids: pa.Array, rows: NDArray[Any], files: NDArray[np.int32]) -> NamedRecords:
    """Say where each record is, so that tables can tell those with one id apart."""
    sources, folds = task.sources, np.minimum(rows["fold"], 0)

    def split(at: int) -> str:
        if is_held_out(folds[at]):
            return task.holdouts[holdout_number(int(folds[at]))]
        named = split_of(task.origins[rows["origin"][at]].name) or TRAIN
        was_a_holdout = named != TRAIN and sources and sources[files[at]].dataset
        return "train-only" if folds[at] == TRAIN_ONLY and not was_a_holdout else named

    if sources and all(source.files for source in sources):
        own = sample_files(task, rows, files)
        if [file.id for file in own] == ids.to_pylist():  # unless a map has changed them
            splits = {file: split(at) for file, at in zip(*np.unique(files, True), strict=True)}
            return named_files([splits[file] for file in files.tolist()], own)
    keys = rows["origin"].astype(np.int64) << 16 | -folds.astype(np.int64) % 2**16
    _, firsts, place_of = np.unique(keys, return_index=True, return_inverse=True)
    paths = (sources[files[at]].path if sources else task.root for at in firsts)
    ended = (folds[firsts] == TRAIN_ONLY) & bool(task.options.ended_holdouts)
    places = map(Whereabouts, map(split, firsts), paths, ended.tolist())
    return NamedRecords(ids, list(places), place_of)


def sample_files(task: Task, rows: NDArray[Any], files: NDArray[np.int32]) -> list[SampleFile]:
    """Return each record's own file, where the sources are folders of files."""
    numbers = zip(files.tolist(), rows["record"].tolist(), strict=True)
    return [task.sources[file].files[record - task.sources[file].first] for file, record in numbers]


def _places(task: Task, rows: NDArray[Any]) -> pa.Array:
    """Name records as FILE:RECORD, as `tarfold folds` does for those that have no id."""
    names = pa.array([origin.name for origin in task.origins], pa.large_string())
    parts = names.take(np.array(rows["origin"])), as_text(pa.array(np.array(rows["record"])))
    return pc.binary_join_element_wise(*parts, pa.scalar(":", pa.large_string()))
