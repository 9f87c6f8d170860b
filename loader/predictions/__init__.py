"""`Predictions`: the results of any ranks, folds and passes, gathered through files."""

import csv
import io
import os
import re
import time
import uuid
import warnings
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tarfold.loader.dataset import Dataset, view_of
from tarfold.loader.predictions.columns import (
    classes_of,
    default_names,
    numbers_caution,
    order_for,
    samples_for,
)
from tarfold.loader.predictions.files import Added, PredictionFiles
from tarfold.loader.predictions.means import Averager
from tarfold.loader.predictions.subjects import Listing, Subjects, on_host
from tarfold.shards.arguments import several, switch, wrong
from tarfold.shards.arrow import as_text
from tarfold.shards.errors import UsageError
from tarfold.shards.format.features import INDEX, MASK
from tarfold.shards.spreadsheet import cell, guarded, unguarded
from tarfold.shards.storage.local import replacing
from tarfold.shards.storage.places import Path, as_place, is_remote, open_store
from tarfold.shards.tables.read import read_table

_Columns = str | Sequence[str] | None
_NEGATIVE = re.compile(r"-\d+(\.\d+)?")
#: An experiment begins with its program, or in a notebook after the last table of its folder.
_STARTED = time.time_ns()
_tabulated: dict[str, int] = {}


class Predictions:
    """Gathers the predictions of all ranks, so that any one process can write the table.

    >>> predictions = Predictions(test, "predictions/run-1")
    >>> for batch in Loader(test, 64):
    ...     predictions.add(batch, model(batch["image"] / 255).softmax(1), name="fold-0")
    >>> predictions.to_csv("submission.csv", like="sample_submission.csv", argmax=True)

    Args:
        ds: The view whose samples, or windows, the table must have.
        folder: Local or in a bucket, and the same for all ranks.
    """

    def __init__(self, ds: Dataset, folder: Path) -> None:
        if not isinstance(ds, Dataset):
            raise UsageError(f"Predictions takes a Dataset, not {type(ds).__name__}")
        self._subjects = Subjects.of(view_of(ds).components[0])
        self._files = PredictionFiles(open_store(folder), self._subjects.fingerprint)
        self._writer = uuid.uuid4().hex

    def add(self, batch: Mapping[str, Any], values: Any, name: str | None = None) -> None:
        """Keep a number, or a row of them, for each real sample of a batch.

        Args:
            name: Of the model, fold or augmentation. A sample's later values under one name replace
                its earlier ones. The names' values, and all that have none, are averaged.
        """
        if not (isinstance(batch, Mapping) and INDEX in batch and MASK in batch):
            raise wrong("batch", f"a loader's dict, with {INDEX} and {MASK}", batch)
        if name is not None and not (isinstance(name, str) and name):
            raise wrong("name", "a str that is not empty", name)
        rows, mask, values = (on_host(one) for one in (batch[INDEX], batch[MASK], values))
        if (
            rows.dtype.kind not in "iu"
            or mask.dtype.kind not in "biuf"
            or mask.shape != (rows.size,)
        ):
            raise UsageError(f"the batch's {INDEX} and {MASK} are not as the loader gave them")
        is_table = values.ndim == 1 or (values.ndim == 2 and values.shape[1])
        if values.dtype.kind not in "biuf" or values.shape[:1] != rows.shape or not is_table:
            raise UsageError(
                f"add() takes a number, or a row of numbers, for each of the batch's {len(rows)} "
                f"samples, not {values.dtype} values of shape {values.shape}"
            )
        rows = self._subjects.keys(batch, rows)
        if not (mask := mask.astype(bool)).any():
            return
        if np.isnan(values[mask]).any():
            warnings.warn("some of the predictions are NaN", stacklevel=2)
        began = _tabulated.get(self._files.url, _STARTED)
        notes = {"name": name or "", "writer": self._writer, "began": began, "time": time.time_ns()}
        self._files.write(Added(rows[mask], values[mask].reshape(mask.sum(), -1), **notes))  # type: ignore[arg-type]

    def table(
        self, columns: _Columns = None, like: Path | None = None, argmax: bool = False
    ) -> pa.Table:
        """Tabulate each sample's id and the mean of what was added, in the source's order.

        Args:
            columns: A name for each number; by default the label's, or the classes. With one more,
                the first names the id.
            like: A sample submission, whose columns, ids and order of rows the table gets.
            argmax: One column, with the class of the largest mean.
        """
        return self._table(columns, like, argmax)[0]

    def to_csv(
        self, path: Path, columns: _Columns = None, like: Path | None = None, argmax: bool = False
    ) -> None:
        """Write `table(columns, like, argmax)`, once every rank has added its share."""
        place, manifest = as_place(path), self._subjects.records.manifest
        table, id_position = self._table(columns, like, argmax)
        cells = [_cells(column) for column in table.columns]
        if like is None and manifest.id is not None:
            feature = manifest.feature(manifest.id)
            cells[0] = [cell(feature, value) for value in table.column(0).to_pylist()]
        if changed := [one for one in map(str, cells[id_position]) if unguarded(one) != one]:
            warnings.warn(
                f"{len(changed):,} ids would be formulas in a spreadsheet, and got a quote, as in "
                f"{changed[0]!r}; table(...).to_pandas().to_csv(path, index=False) has none",
                stacklevel=2,
            )
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(map(guarded, table.column_names))
        writer.writerows(zip(*cells, strict=True))
        if is_remote(place):
            folder, file_name = os.path.split(place)
            open_store(folder).write(file_name, text.getvalue().encode())
        else:
            with replacing(place) as file:
                file.write(text.getvalue())

    def _table(self, columns: _Columns, like: Path | None, argmax: bool) -> tuple[pa.Table, int]:
        """Make the table, and say which of its columns is the id."""
        manifest, cautions, sample = self._subjects.records.manifest, list[str](), None
        names = None if columns is None else _names(columns)
        argmax = switch("argmax", argmax)
        if like is None:
            listing = self._subjects.listing(None)
        else:
            sample = read_table(as_place(like), [manifest.id or "id", "id"], first_is_id=True)
            listing = self._subjects.listing(sample.id_column)
            listing = listing.only(samples_for(sample, listing.ids, cautions))

        values = self._means(listing, cautions)
        arrays = list(map(pa.array, values.T))
        if argmax:
            are_classes = names is not None and len(names) == len(arrays) and sample is not None
            arrays = [classes_of(values, names if are_classes else None, manifest, cautions)]
            if sample and pa.types.is_string(arrays[0].type):
                cautions += numbers_caution(sample, manifest)
            names = None if are_classes else names
        if names is not None and len(names) - len(arrays) not in (0, 1):
            raise UsageError(f"columns has {len(names)} names for {len(arrays)} numbers")

        if sample is None:
            names = names or default_names(len(arrays), manifest)
            if len(names) > len(arrays) and self._subjects.has_ids(names[0]):
                listing = self._subjects.listing(names[0])
            names = [manifest.id or "id", *names][-len(arrays) - 1 :]
            names[1:1] = listing.beside
            table = pa.table([listing.ids, *listing.beside.values(), *arrays], names=names)
        else:
            given = names[-len(arrays) :] if names else None
            arrays = [
                arrays[at] for at in order_for(sample, len(arrays), given, manifest, cautions)
            ]
            table = pa.table(arrays, names=list(sample.columns))
            table = table.add_column(sample.id_position, sample.id_column, sample.ids)
        for caution in cautions:
            warnings.warn(caution, stacklevel=3)
        _tabulated[self._files.url] = time.time_ns()
        return table, sample.id_position if sample else 0

    def _means(self, listing: Listing, cautions: list[str]) -> NDArray[Any]:
        files, url = self._files.read_all(), self._files.url
        if any((one.rows >= self._subjects.end).any() for one in files):
            cautions.append(
                f"{url} has rows past the dataset's end, so another's batches were added"
            )
        return Averager(url, listing.keys, listing.examples, cautions).means(files)


def _names(columns: Any) -> list[str]:
    return list(map(str, several("columns", columns, str | Real, "a name")))


def _cells(column: pa.ChunkedArray) -> Iterable[Any]:
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return list(column.to_numpy())
    texts = (text or "" for text in as_text(column.combine_chunks()).to_pylist())
    return [text if _NEGATIVE.fullmatch(text) else guarded(text) for text in texts]
