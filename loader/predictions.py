"""`Predictions`: the results of any ranks, folds and passes, gathered through files."""

import csv
import io
import os
import uuid
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tarfold.loader.dataset import Dataset, selection_of
from tarfold.loader.selection import Selection
from tarfold.shards.arrays import Ints
from tarfold.shards.errors import DataError, UsageError
from tarfold.shards.format.features import INDEX, MASK
from tarfold.shards.spreadsheet import cell, guarded, unguarded
from tarfold.shards.storage.local import replacing
from tarfold.shards.storage.places import Path, as_place, is_remote, open_store


class Predictions:
    """Gathers the predictions of all ranks, so that any one process can write the table.

    >>> predictions = Predictions(test, "predictions/run-1")
    >>> for batch in Loader(test, 64):
    ...     predictions.add(batch, model(batch["image"] / 255).softmax(1)[:, 1])
    >>> predictions.to_csv("submission.csv", ["target"])

    All that was ever added to the folder for a sample is averaged, so give each experiment its own.

    Args:
        ds: The view whose samples the table must have.
        folder: Local or in a bucket, and the same for all ranks.
    """

    def __init__(self, ds: Dataset, folder: Path) -> None:
        if not isinstance(ds, Dataset):
            raise UsageError(f"Predictions takes a Dataset, not {type(ds).__name__}")
        self._selection, self._store = selection_of(ds), open_store(folder)
        #: Other datasets may use the same folder.
        self._prefix = self._selection.reader.fingerprint[:16]

    def add(self, batch: Mapping[str, Any], values: Any) -> None:
        """Keep a number, or a row of them, for each real sample of a batch."""
        rows, mask, values = (_on_host(one) for one in (batch[INDEX], batch[MASK], values))
        if values.dtype.kind not in "biuf" or values.shape[:1] != rows.shape or values.ndim > 2:
            raise UsageError(
                f"add() takes a number, or a row of numbers, for each of the batch's {len(rows)} "
                f"samples, not {values.dtype} values of shape {values.shape}"
            )
        if mask.any():
            file = io.BytesIO()
            np.savez(file, rows=rows[mask], values=values[mask].reshape(mask.sum(), -1))
            self._store.write(f"{self._prefix}/{uuid.uuid4().hex}.npz", file.getvalue())

    def table(self, columns: str | Sequence[str]) -> pa.Table:
        """Tabulate each sample's id and the mean of what was added, in the source's order.

        Args:
            columns: A name for each number. With one more, the first names the id.
        """
        ordered = self._selection.in_source_order()
        values = self._means(ordered)
        names = [columns] if isinstance(columns, str) else [str(name) for name in columns]
        if len(names) == values.shape[1]:
            names.insert(0, ordered.manifest.id or "id")
        if len(names) != values.shape[1] + 1:
            raise UsageError(f"columns has {len(names)} names for {values.shape[1]} numbers")
        return pa.table([pa.array(ordered.ids()), *map(pa.array, values.T)], names=names)

    def to_csv(self, path: Path, columns: str | Sequence[str]) -> None:
        """Write `table(columns)`, once every rank has added its share."""
        table, manifest = self.table(columns), self._selection.manifest
        feature = None if manifest.id is None else manifest.feature(manifest.id)
        ids = [cell(feature, value) for value in table.column(0).to_pylist()]
        if changed := [one for one in ids if unguarded(one) != one]:
            warnings.warn(
                f"{len(changed):,} ids would be formulas in a spreadsheet, and got a quote, as in "
                f"{changed[0]!r}; table() has them unchanged",
                stacklevel=2,
            )
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(map(guarded, table.column_names))
        writer.writerows(zip(ids, *(one.to_numpy() for one in table.columns[1:]), strict=True))
        if is_remote(place := as_place(path)):
            folder, file_name = os.path.split(place)
            open_store(folder).write(file_name, text.getvalue().encode())
        else:
            with replacing(place) as file:
                file.write(text.getvalue())

    def _means(self, ordered: Selection) -> NDArray[Any]:
        wanted = ordered.view.rows(np.arange(len(ordered.view)))
        rows, values = self._read_all()
        # Sorted, the sums do not depend on the order of the files.
        order = np.lexsort((*values.T, rows))
        found, firsts, counts = np.unique(rows[order], return_index=True, return_counts=True)
        if len(missing := np.flatnonzero(~np.isin(wanted, found))):
            raise DataError(
                f"{len(missing):,} of {len(wanted):,} samples have no prediction in "
                f"{self._store.url('')}",
                found=f"none for {replace(ordered, view=ordered.view.select(missing[:3])).ids()}",
                fix="wait for every rank and fold; load with shuffle=False, which leaves out "
                "no sample; or give Predictions only the view that was predicted",
            )
        at = np.searchsorted(found, wanted)
        if len(sizes := np.unique(counts[at])) > 1:
            warnings.warn(
                f"some samples have {sizes[0]} predictions in {self._store.url('')} and others "
                f"{sizes[-1]}: a rank may not have finished, or an earlier run may have used it",
                stacklevel=3,
            )
        values = values[order].astype(np.int64 if values.dtype == bool else values.dtype)
        first = values[firsts][at]
        if np.array_equal(values, np.repeat(values[firsts], counts, axis=0)):
            return first  # whole numbers stay whole
        means = np.add.reduceat(values, firsts, dtype=np.float64)[at] / counts[at, None]
        result: NDArray[Any] = means.astype(first.dtype if first.dtype.kind == "f" else np.float64)
        return result

    def _read_all(self) -> tuple[Ints, NDArray[Any]]:
        paths = [one.path for one in self._store.list(self._prefix) if one.path.endswith(".npz")]
        parts = self._store.map(self._read, paths) or [(np.empty(0, int), np.empty((0, 1)))]
        if len(widths := sorted({values.shape[1] for _, values in parts})) > 1:
            raise DataError(
                f"{self._store.url('')} has rows of {widths[0]} and of {widths[-1]} numbers",
                fix="a new folder for each experiment",
            )
        rows, values = map(np.concatenate, zip(*parts, strict=True))
        return rows, values

    def _read(self, path: str) -> tuple[Ints, NDArray[Any]]:
        data = self._store.read(path)
        try:
            with np.load(io.BytesIO(data)) as file:
                return file["rows"], file["values"]
        except Exception as error:  # zipfile's, NumPy's or a missing key
            raise DataError(
                f"{self._store.url(path)} is damaged: {error}",
                fix="predict again, into a new folder",
            ) from None


def _on_host(values: Any) -> NDArray[Any]:
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        if values.is_floating_point() and values.element_size() < 4:  # NumPy has no bfloat16
            values = values.float()
    return np.asarray(values)
