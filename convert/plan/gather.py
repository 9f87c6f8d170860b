"""All scans as one set of records, joined with the user's tables, and the values of its roles."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tarfold.convert.folds.labels import Known, Labels, find_labels
from tarfold.convert.records.columns import as_text, composed, firsts, join_columns, wrap
from tarfold.convert.scan.scanner import Scan, merge_scans
from tarfold.convert.schema.infer import ScanOptions, Schema, infer_schema
from tarfold.convert.schema.suggest import is_one_value, is_short_list
from tarfold.convert.tables.join import Columns, join_table
from tarfold.convert.task import Task
from tarfold.shards.errors import DataError
from tarfold.shards.format import TRAIN_ONLY
from tarfold.shards.format.media import NUMBER_SUFFIXES, member_format


@dataclass(frozen=True)
class Gathered:
    """All scanned records, in the order of their first sources whatever they were read from."""

    task: Task
    rows: NDArray[Any]
    #: The number of each record's scan.
    files: NDArray[np.int32]
    columns: Columns
    schema: Schema
    warnings: list[str]

    def values(self, name: str | None, flag: str) -> pa.Array | None:
        """Return each record's one value of the feature that `flag` names, or null."""
        if name is None or self._is_absent(name):
            return None
        return firsts(self._column(name, flag))

    def labels(self) -> list[Labels]:
        labels = []
        for number, name in enumerate(self.task.options.labels):
            known = Known(self.task.options.label_kinds.get(name)) if number else self.task.known
            if not self._is_absent(name):
                labels.append(find_labels(name, self._column(name, "--label"), known))
            elif not number:
                labels.append(Labels.absent(name, len(self.rows), known))
        return labels

    def misspellings(self) -> Iterator[str]:
        """Warn of classes and groups that are spelt in several ways, and so stay apart."""
        for name in filter(None, (*self.task.options.labels, self.task.options.group)):
            items = self.columns.values[name].flatten()
            if not pa.types.is_large_binary(items.type):
                continue
            spellings = as_text(pc.unique(items))
            plain = pc.utf8_trim(pc.utf8_lower(composed(spellings)), " \t\r\n.")
            counts = pc.value_counts(plain)
            if len(twins := counts.field(0).filter(pc.greater(counts.field(1), 1))):
                first, second = spellings.filter(pc.equal(plain, twins[0]))[:2].to_pylist()
                yield (
                    f"{len(twins):,} values of {name!r} are spelt in several ways, which count as "
                    f"different, such as {first!a} and {second!a}"
                )

    def _is_absent(self, name: str) -> bool:
        """Say whether an append lacks a role of the dataset, as test files lack the label."""
        stats = self.schema.stats.get(name)
        return self.task.base is not None and not (stats and stats.items)

    def _column(self, name: str, flag: str) -> pa.Array:
        feature, stats = self.schema.require(name, flag, self.task.where), self.schema.stats[name]
        if not (is_short_list if flag == "--label" else is_one_value)(feature, stats):
            how_many = (
                "a few numbers or short texts" if flag == "--label" else "one number or short text"
            )
            raise DataError(
                f"{flag} takes a feature with {how_many} per record",
                found=self.schema.describe(feature),
                fix=f"another feature, or no {flag}",
            )
        return self.columns.values[name]


def gather(scans: Sequence[Scan], task: Task) -> Gathered:
    """Put the scans together, join the tables to them, and infer the schema."""
    options = task.stored_options
    rows = np.concatenate([scan.rows for scan in scans])
    files = np.repeat(np.arange(len(scans), dtype=np.int32), [scan.records for scan in scans])
    stats, count = merge_scans(scans)
    values = {name: join_columns([scan.kept[name] for scan in scans]) for name in options.keep}
    if task.datasets:
        order = np.lexsort((rows["record"], rows["origin"]))
        rows, files = rows[order], files[order]
        values = {name: column.take(order) for name, column in values.items()}
    for name in options.roles:
        if (one := stats.get((name, False))) and one.type == "member":
            values[name] = _member_values(name, values[name])

    columns, warnings = Columns(values, stats, {}), [w for scan in scans for w in scan.warnings]
    older = task.base.features if task.base else ()

    def infer(named: bool) -> Schema:
        known = options if named else ScanOptions(known=options.all_specs)
        inline = (*options.roles, *columns.added)
        return infer_schema(columns.stats, count, task.where, known, inline, older)

    if task.tables:
        # The tables' columns may be what --feature and --only name, so those are checked later.
        unjoined = Gathered(task, rows, files, columns, infer(named=False), [])
        ids = unjoined.values(task.options.id, "--id")
        ids = _places(task, rows) if ids is None else as_text(ids)
        texts = [name for name, kind in task.options.label_kinds.items() if kind == "multi"]
        texts += task.options.labels[:1] if task.known.kind == "multi" else ()
        for table in task.tables:
            join_table(columns, table, ids, rows["fold"] != TRAIN_ONLY, options, texts, warnings)
    schema = infer(named=True)
    return Gathered(task, rows, files, columns, schema, [*warnings, *schema.warnings])


def _places(task: Task, rows: NDArray[Any]) -> pa.Array:
    """Name records as FILE:RECORD, as `tarfold folds` does for those that have no id."""
    names = pa.array([origin.name for origin in task.origins], pa.large_string())
    parts = names.take(np.array(rows["origin"])), as_text(pa.array(np.array(rows["record"])))
    return pc.binary_join_element_wise(*parts, pa.scalar(":", pa.large_string()))


def _member_values(name: str, column: pa.Array) -> pa.Array:
    """Read a tar's small files as values: without their line breaks, and .cls as a number."""
    texts = pc.utf8_trim_whitespace(as_text(firsts(column)))
    try:
        if member_format(name) in NUMBER_SUFFIXES:
            return wrap(texts.cast(pa.int64()))
    except pa.ArrowInvalid:
        pass
    return wrap(texts.cast(pa.large_binary()))
