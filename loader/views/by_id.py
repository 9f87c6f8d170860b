"""Putting a pandas column whose index has the samples' ids into a view's order."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tarfold.loader.views.view import SingleView
from tarfold.shards.errors import UsageError, some

_FIX = "one row for each id; or to_numpy(), to go by position"


@dataclass(frozen=True)
class ById:
    """Lines up values for one view, whose ids it reads at most once."""

    view: SingleView

    @cached_property
    def _ids(self) -> Any:
        import pandas  # which the caller has, since it gave one of its objects

        return pandas.Index(self.view.table([self.view.selection.manifest.id or ""])[0].to_pandas())

    def lined_up(self, name: str, values: Any) -> Any:
        """Return a row for each sample, if the index is named like the id, or has its texts."""
        if not hasattr(values, "iloc"):
            return values
        index, id = values.index, self.view.selection.manifest.id
        has_texts = index.inferred_type == "string"
        if not (has_texts or any(index.names)):
            return values
        if id is None or not (index.name == id or (has_texts and self._ids.isin(index).all())):
            what = f"the index of {name} is not taken for ids, so its rows go by position"
            other = f", or else name the index {id!r}" if id else ""
            warnings.warn(f"{what}; if that is right, give to_numpy(){other}", stacklevel=3)
            return values
        ids = self._ids
        if "string" in (ids.inferred_type, index.inferred_type):
            ids, index = ids.astype(str), index.astype(str)
        if index.equals(ids):
            return values
        if not index.is_unique:
            found = some(list(map(repr, index[index.duplicated()][:9])))
            raise UsageError(f"the index of {name} repeats some {id!r}", found=found, fix=_FIX)
        positions = index.get_indexer(ids)
        if len(absent := np.flatnonzero(positions < 0)):
            what = f"the index of {name} lacks the {id!r} of {len(absent):,} samples"
            raise UsageError(what, found=some(list(map(repr, ids[absent[:3]]))), fix=_FIX)
        return values.iloc[positions]
