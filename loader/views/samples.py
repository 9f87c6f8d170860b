"""The usual view, whose samples are stored ones, whole."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from tarfold.loader.decode.sounds import SoundOptions
from tarfold.loader.fetch.pieces import Pieces
from tarfold.loader.fetch.table import read_table
from tarfold.loader.order.rows import blend
from tarfold.loader.order.tape import Tape
from tarfold.loader.views.selection import Selection
from tarfold.loader.views.sizes import lengths_of, size_columns
from tarfold.loader.views.small import small_columns, with_small_members
from tarfold.loader.views.view import SingleView
from tarfold.shards.arrays import Ints, edges_of
from tarfold.shards.arrow import firsts
from tarfold.shards.format import TRAIN_ONLY
from tarfold.shards.format.features import LABEL
from tarfold.shards.format.manifest import Manifest

#: Fewer samples may be in order by chance.
_LEAST_JUDGED = 64


class SampleView(SingleView):
    """The samples of a selection, in its order."""

    noun = "stored samples"

    def __len__(self) -> int:
        return len(self.selection)

    @property
    def digest(self) -> str:
        return self.selection.rows.digest

    def rows(self, positions: Ints) -> Ints:
        """Return the dataset's rows at these positions."""
        return self.selection.rows.at(positions)

    def entries(self, positions: Ints) -> Ints:
        """Return the entries that these positions have in the own columns."""
        return self.selection.rows.entries_at(positions)

    def pieces(self, positions: Ints) -> list[Pieces]:
        rows = self.rows(positions)
        return [Pieces(positions, rows, rows, self.entries(positions))]

    def lengths(self, key: str, sounds: SoundOptions) -> Ints:
        feature = next(one for one in self.features if one.key == key)
        return lengths_of(self.selection, feature, sounds)

    def labels(self) -> pa.ChunkedArray:
        labels = read_table(self.selection.reader, self.selection.rows, [LABEL])[LABEL]
        return as_classes(labels, self.selection.manifest)

    def is_sorted_by_label(self, tape: Tape) -> bool:
        rows, manifest = self.selection.rows, self.selection.manifest
        # A conversion has shuffled the rows, so only another order of them needs a look.
        if (
            not manifest.label_kind
            or len(self) < _LEAST_JUDGED
            or (np.diff(rows.starts) >= 0).all()
        ):
            return False
        labels = self.labels().combine_chunks()
        if manifest.label_kind == "multi":
            labels = firsts(labels).fill_null(-1)
        classes = labels.to_numpy(zero_copy_only=False)
        if manifest.label_kind == "continuous":
            classes = np.searchsorted(manifest.label_edges, classes)
        by_chance = np.square(np.unique(classes, return_counts=True)[1] / len(self)).sum()
        apart = min(tape.chunk_steps // 4, len(self) // _LEAST_JUDGED)
        return bool((classes[apart:] == classes[:-apart]).mean() > (1 + by_chance) / 2)

    def for_shuffling(self) -> "SampleView":
        selection = self.selection
        if not len(train_only := selection.in_folds({TRAIN_ONLY})):
            return self
        others = selection.in_folds(set(selection.manifest.all_folds) - {TRAIN_ONLY})
        return _BlendedView(selection, SampleView(others), SampleView(train_only))

    def select(self, which: Any) -> "SampleView":
        return SampleView(self.selection.select(which))

    def as_selection(self) -> Selection:
        return self.selection

    def keeping(self, records: Selection) -> "SampleView":
        return SampleView(records)

    def edited(self, edit: Callable[[Selection], Selection]) -> "SampleView":
        return SampleView(edit(self.selection))

    def table(self, columns: Sequence[str] | None) -> pa.Table:
        selection = self.selection
        on_request = size_columns(selection), small_columns(selection)
        table = read_table(selection.reader, selection.rows, columns, *on_request)
        return table if columns is not None else with_small_members(table, selection)

    def sample(self, position: int) -> dict[str, Any]:
        """Load a sample by its features' names. Those come first, even one named `__index__`."""
        sample, names = super().sample(position), self._names
        taken = names.values()
        return {names.get(key, key): sample[key] for key in sample if key not in taken}

    @cached_property
    def _names(self) -> dict[str, str]:
        """By key, the names of the features whose own are reserved in a batch."""
        return {one.key: one.name for one in self.features if one.present and one.key != one.name}


@dataclass(frozen=True)
class _BlendedView(SampleView):
    """Has the train-only samples at even intervals among the others.

    They lie in shards of their own, and a shuffled batch draws on a few blocks of neighbours.
    Blended, every block has both kinds in proportion.
    """

    others: SampleView
    train_only: SampleView

    def rows(self, positions: Ints) -> Ints:
        sizes = len(self.others), len(self.train_only)
        return blend(positions, sizes, self.others.rows, self.train_only.rows)

    def entries(self, positions: Ints) -> Ints:
        sizes = len(self.others), len(self.train_only)
        return blend(positions, sizes, self.others.entries, self.train_only.entries)

    def lengths(self, key: str, sounds: SoundOptions) -> Ints:
        first, second = (one.lengths(key, sounds) for one in (self.others, self.train_only))
        return blend(np.arange(len(self)), (len(first), len(second)), first.take, second.take)


def as_classes(labels: pa.ChunkedArray, manifest: Manifest) -> pa.ChunkedArray:
    """Return a table's labels as `balance` takes them."""
    if not (manifest.is_soft and pa.types.is_nested(labels.type)):
        return labels
    return pa.chunked_array([_classes_of(labels.combine_chunks(), manifest)])


def _classes_of(rows: pa.Array, manifest: Manifest) -> pa.Array:
    """Turn a view's own rows into labels: the largest class, or all classes of a half or more."""
    numbers = rows.flatten().to_numpy().reshape(-1, len(manifest.classes))
    has_row, numbers = ~np.isnan(numbers).all(1), np.nan_to_num(numbers, nan=-np.inf)
    if manifest.label_kind != "multi":
        return pa.array(np.where(has_row, numbers.argmax(1), -1))
    edges = edges_of((numbers >= 0.5).sum(1)).astype(np.int32)
    return pa.ListArray.from_arrays(edges, (numbers >= 0.5).nonzero()[1], mask=pa.array(~has_row))
