"""Putting a pandas column whose index has the samples' ids into a view's order."""

from typing import Any

from tarfold.loader.views.view import SingleView
from tarfold.shards.errors import UsageError, some


def in_order_of(view: SingleView, name: str, values: Any) -> Any:
    """Return a row for each sample, if the index is named like the id, or has just its texts."""
    if not hasattr(values, "iloc") or (id := view.selection.manifest.id) is None:
        return values
    index = values.index
    if index.name != id and (index.inferred_type != "string" or len(index) != len(view)):
        return values
    ids = view.table([id])[0].to_pylist()
    if ids == index.tolist() or (index.name != id and set(ids) != set(index)):
        return values
    fix = "one row for each id, of the same type; or to_numpy(), to go by position"
    if not index.is_unique:
        found = some(list(map(repr, index[index.duplicated()][:9])))
        raise UsageError(f"the index of {name} repeats some {id!r}", found=found, fix=fix)
    positions = index.get_indexer(ids)
    if absent := [repr(one) for one, at in zip(ids, positions, strict=True) if at < 0]:
        what = f"the index of {name} lacks the {id!r} of {len(absent):,} samples"
        raise UsageError(what, found=some(absent), fix=fix)
    return values.iloc[positions]
