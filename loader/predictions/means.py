"""From all that was added to one row of numbers per sample, with a word on whatever is doubtful."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarfold.loader.predictions.files import Added
from tarfold.shards.arrays import Ints
from tarfold.shards.errors import DataError


@dataclass(frozen=True)
class Averager:
    """Averages a folder's predictions for some samples."""

    folder: str
    #: The samples' rows, each once.
    wanted: Ints
    #: Names a few of those samples, by their positions in `wanted`.
    examples: Callable[[Ints], str]
    #: Gets the warnings.
    cautions: list[str]

    def means(self, files: Sequence[Added]) -> NDArray[Any]:
        """Return a row for each wanted sample. `files` are in the order of their writing."""
        files = self._current([_only(one, self._is_wanted(one.rows)) for one in files])
        if len(widths := sorted({one.values.shape[1] for one in files})) > 1:
            raise DataError(
                f"{self.folder} has rows of {widths[0]} and of {widths[-1]} numbers",
                fix="a new folder for each experiment",
            )
        rows = np.concatenate([np.empty(0, np.int64), *(one.rows for one in files)])
        if len(missing := np.flatnonzero(~np.isin(self.wanted, rows))):
            raise DataError(
                f"{len(missing):,} of {len(self.wanted):,} samples have no prediction in "
                f"{self.folder}",
                found=f"none for {self.examples(missing)}",
                fix="wait for every rank and fold; load with shuffle=False, which leaves out "
                "no sample; give Predictions only the view that was predicted; add a value for "
                "samples that were masked, with __mask__ set true; or after an "
                "--append, which makes it another dataset, predict all its samples again",
            )
        if not files:
            return np.empty((0, 1))
        self.cautions.extend(self._earlier_runs(files))
        return self._average(rows, np.concatenate([one.values for one in files]))

    def _is_wanted(self, rows: Ints) -> NDArray[np.bool_]:
        at = np.searchsorted(self._sorted, rows).clip(max=len(self._sorted) - 1)
        is_wanted: NDArray[np.bool_] = self._sorted[at] == rows
        return is_wanted

    @cached_property
    def _sorted(self) -> Ints:
        return np.append(-1, np.sort(self.wanted))

    def _current(self, files: list[Added]) -> list[Added]:
        """Drop what a later value under the same name replaces."""
        current = [one for one in files if not one.name]
        for name in sorted({one.name for one in files} - {""}):
            own = [one for one in files if one.name == name][::-1]
            rows, writers = _by_row(own, [one.writer for one in own])
            _, newest, which = np.unique(rows, return_index=True, return_inverse=True)
            is_kept = np.arange(len(rows)) == newest[which]
            replaced = np.unique(writers[writers != writers[newest[which]]])
            if left := int((is_kept & np.isin(writers, replaced)).sum()):
                self.cautions.append(
                    f"the last run named {name!r} in {self.folder} has replaced only a part of an "
                    f"earlier one: {left:,} samples keep that one's values"
                )
            edges = np.cumsum([len(one.rows) for one in own])[:-1]
            current += map(_only, own, np.split(is_kept, edges))
        return [one for one in current if len(one.rows)]

    def _earlier_runs(self, files: list[Added]) -> Iterator[str]:
        """Warn where a run without a name began after another had predicted the same sample."""
        if not (unnamed := [one for one in files if not one.name]):
            return
        rows, began = _by_row(files, [one.began for one in files])
        last_start = np.zeros(len(self._sorted), np.int64)
        np.maximum.at(last_start, np.searchsorted(self._sorted, rows), began)
        rows, times = _by_row(unnamed, [one.time for one in unnamed])
        if count := len(np.unique(rows[times < last_start[np.searchsorted(self._sorted, rows)]])):
            yield (
                f"for {count:,} samples, an earlier run's predictions in {self.folder} are "
                "averaged in; use a new folder, and give each model a name, as in "
                "add(batch, values, name='fold-0'), so that its next run replaces it"
            )

    def _average(self, rows: Ints, values: NDArray[Any]) -> NDArray[Any]:
        # Sorted, the sums do not depend on the order of the files.
        order = np.lexsort((*values.T, rows))
        found, firsts, counts = np.unique(rows[order], return_index=True, return_counts=True)
        at = np.searchsorted(found, self.wanted)
        if counts.min() < counts.max():
            self.cautions.append(
                f"some samples have {counts.min()} predictions in {self.folder} and others "
                f"{counts.max()}: a rank may not have finished, or an earlier run may have used it"
            )
        values = values[order].astype(np.int64 if values.dtype == bool else values.dtype)
        is_odd = np.logical_or.reduceat(~np.isfinite(values).all(axis=1), firsts)[at]
        if is_odd.any():
            self.cautions.append(
                f"{is_odd.sum():,} samples have predictions that are NaN or infinite, such as "
                f"{self.examples(np.flatnonzero(is_odd))}; a NaN is left out of the mean, unless "
                "there is no other value"
            )
        if np.array_equal(values, np.repeat(values[firsts], counts, axis=0)):
            first: NDArray[Any] = values[firsts][at]
            return first  # whole numbers stay whole

        is_number = ~np.isnan(values)
        with np.errstate(invalid="ignore"):
            sums = np.add.reduceat(np.where(is_number, values, 0), firsts, dtype=np.float64)
            means: NDArray[Any] = sums / np.add.reduceat(is_number, firsts, dtype=np.int64)
        return means[at].astype(values.dtype if values.dtype.kind == "f" else np.float64)


def _only(added: Added, chosen: NDArray[np.bool_]) -> Added:
    return added._replace(rows=added.rows[chosen], values=added.values[chosen])


def _by_row(files: Sequence[Added], notes: Sequence[Any]) -> tuple[Ints, NDArray[Any]]:
    """Return the files' rows, and beside each the note of its file."""
    sizes = [len(one.rows) for one in files]
    return np.concatenate([one.rows for one in files]), np.repeat(notes, sizes)
