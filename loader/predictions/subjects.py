"""What predictions are about: a view's stored samples, or its windows."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tarfold.loader.fetch.own import ViewReader
from tarfold.loader.order.rows import RowRuns
from tarfold.loader.predictions.origin import origin_of
from tarfold.loader.views.selection import Selection
from tarfold.loader.views.view import NO_SAMPLES, SingleView
from tarfold.loader.views.windows import WINDOWS_OF, WindowView
from tarfold.shards.arrays import Ints
from tarfold.shards.errors import UsageError
from tarfold.shards.format.features import DATASET, RECORD, STEP
from tarfold.shards.format.manifest import digest

_ONE_FOR_EACH = "a Predictions for each dataset, made with the one that the Loader reads"
#: A window's key has its step in so many bits, below its record's row.
_STEP_BITS = 32


class Listing(NamedTuple):
    """The rows of a table: what the folder knows each by, its id, and any columns after that."""

    keys: Ints
    ids: pa.Array
    beside: Mapping[str, pa.Array]

    def only(self, chosen: Ints) -> "Listing":
        beside = {name: column.take(chosen) for name, column in self.beside.items()}
        return Listing(self.keys[chosen], self.ids.take(chosen), beside)

    def examples(self, positions: Ints) -> str:
        """Name a few of these rows."""
        _, ids, beside = self.only(positions[:3])
        columns = [column.to_pylist() for column in (ids, *beside.values())]
        return str(list(zip(*columns, strict=True)) if beside else columns[0])


@dataclass(frozen=True)
class Subjects(ABC):
    """Gives each sample of a view a key that is the same in all views of its dataset."""

    records: Selection

    @staticmethod
    def of(view: SingleView) -> "Subjects":
        if isinstance(view, WindowView):
            return _Windows(view.records, view)
        return _Samples(view.as_selection())

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """Names the keys' meaning in a folder."""

    @property
    @abstractmethod
    def end(self) -> int:
        """All keys of the dataset are less."""

    @abstractmethod
    def keys(self, batch: Mapping[str, Any], index: Ints) -> Ints:
        """Return the keys of a batch's samples, or refuse a batch of something else."""

    @abstractmethod
    def listing(self, id_column: str | None) -> Listing:
        """List each once, in the source's order. A sample submission names its `id_column`."""

    def has_ids(self, name: str) -> bool:
        """Say whether this column has ids of the user's own for the `listing`."""
        return False

    def _require_rows(self, rows: Ints) -> None:
        if ((rows < 0) | (rows >= self.records.reader.edges[-1])).any():
            raise UsageError(self._not_ours, found=f"rows up to {rows.max():,}", fix=_ONE_FOR_EACH)

    def _require_ids(self, batch: Mapping[str, Any], rows: Ints, origin: str | None) -> None:
        """Refuse another dataset's batch, unless its rows have the same ids here."""
        self._require_rows(rows)
        manifest, what = self.records.manifest, self._not_ours
        name, keys = manifest.id, {feature.key for feature in manifest.features}
        theirs = batch.get(manifest.feature(name).key) if name else None
        agrees = theirs is not None and on_host(theirs).tolist() == [self._ids[n] for n in rows]
        if origin and not agrees:
            raise UsageError(what, fix=_ONE_FOR_EACH)
        if theirs is not None and not agrees:  # or a transform has changed them
            warnings.warn(f"by its {name!r}, {what}; try {_ONE_FOR_EACH}", stacklevel=4)
        elif (
            not (origin or agrees)
            and DATASET in batch.keys() - keys
            and np.ptp(on_host(batch[DATASET]))
        ):
            what = "this batch is from a mix, and all its rows are taken for this dataset's"
            warnings.warn(f"{what}; try {_ONE_FOR_EACH}", stacklevel=4)

    @property
    def _not_ours(self) -> str:
        return f"this batch is not from the dataset in {self.records.reader.store.url('')}"

    @cached_property
    def _ids(self) -> list[Any]:
        """Those of the whole dataset, by row."""
        reader = ViewReader.of(self.records.reader.stored)
        return replace(self.records, reader=reader, rows=RowRuns.whole(reader.edges)).ids()


class _Samples(Subjects):
    """A stored sample's key is its row."""

    @property
    def fingerprint(self) -> str:
        return self.records.reader.fingerprint

    @property
    def end(self) -> int:
        return int(self.records.reader.edges[-1])

    def keys(self, batch: Mapping[str, Any], index: Ints) -> Ints:
        if (origin := origin_of(batch)) == self.fingerprint:
            return index
        keys = {feature.key for feature in self.records.manifest.features}
        added = batch.keys() - keys  # which tell what a copy without an origin is
        is_packed = any({f"{key}.segment", f"{key}.position"} <= added for key in keys)
        if origin == NO_SAMPLES or (is_packed and not origin):
            raise UsageError(
                "this batch has packed rows, whose __index__ is no sample's",
                fix="predict on the view before packed(), with pad= and bucket= to pad less",
            )
        if origin.startswith(WINDOWS_OF) if origin else {RECORD, STEP} <= added:
            raise UsageError(
                "this batch has windows, and these predictions are for whole records",
                fix="make the Predictions with the view that windows() returned",
            )
        self._require_ids(batch, index, origin)
        return index

    def listing(self, id_column: str | None) -> Listing:
        ordered = self.records.in_source_order()
        return Listing(ordered.rows.as_array(), pa.array(ordered.ids()), {})


@dataclass(frozen=True)
class _Windows(Subjects):
    """A window's key is made of its record's row and its step, whatever its offsets."""

    view: WindowView

    @property
    def fingerprint(self) -> str:
        return digest(self.view.origin)

    @property
    def end(self) -> int:
        return int(self.records.reader.edges[-1]) << _STEP_BITS

    def keys(self, batch: Mapping[str, Any], index: Ints) -> Ints:
        rows, steps = (on_host(batch.get(key)) for key in (RECORD, STEP))
        if any(one.dtype.kind not in "iu" or one.shape != index.shape for one in (rows, steps)):
            raise UsageError(
                f"these predictions are for windows, and the batch lacks their {RECORD} and {STEP}",
                fix="add the loader's whole batch",
            )
        if (origin := origin_of(batch)) != self.view.origin:
            self._require_ids(batch, rows, origin)
        return np.asarray(rows.astype(np.int64) << _STEP_BITS | steps)

    def has_ids(self, name: str) -> bool:
        reader = self.view.selection.reader
        return name in {one.name for one in reader.manifest.features} - reader.originals.keys()

    def listing(self, id_column: str | None) -> Listing:
        records, rows = self.records, self.view.selection.rows
        windows = self.view.reader.numbering.find(rows.as_array())
        keys = records.rows.at(windows.records) << _STEP_BITS | windows.steps
        ordered = records.in_source_order()
        in_order = ordered.rows.as_array()
        sorter = in_order.argsort()
        ranks = sorter[in_order.searchsorted(keys >> _STEP_BITS, sorter=sorter)]
        once = np.unique(ranks << _STEP_BITS | windows.steps, return_index=True)[1]
        if id_column is None:
            ids = pa.array(ordered.ids()).take(ranks[once])
            return Listing(keys[once], ids, {STEP: pa.array(windows.steps[once])})
        if not self.has_ids(id_column):
            raise UsageError(
                f"the sample submission knows its rows by {id_column!r}, which the windows lack",
                fix=f"windows.with_columns({{{id_column!r}: an id for each window}})",
            )
        return Listing(keys[once], self.view.table([id_column])[0].combine_chunks().take(once), {})


def on_host(values: Any) -> NDArray[Any]:
    """Return an array. What is none has the type `object`."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        if values.is_floating_point() and values.element_size() < 4:  # NumPy has no bfloat16
            values = values.float()
    try:
        return np.asarray(values)
    except (TypeError, ValueError, RuntimeError):
        return np.empty((), object)
