"""The table of a view of windows: each window's place, and its record's small values."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tarfold.loader.fetch.own import LABEL_COLUMN
from tarfold.loader.fetch.table import is_large, read_columns, take_table
from tarfold.loader.views.samples import SampleView
from tarfold.loader.views.selection import Selection
from tarfold.loader.views.small import read_values
from tarfold.loader.views.windows.makers import VALID
from tarfold.loader.views.windows.reader import WindowReader
from tarfold.shards.arguments import texts
from tarfold.shards.arrow import as_lists
from tarfold.shards.errors import UsageError
from tarfold.shards.format.features import FOLD, INDEX, LABEL, RECORD, SOURCE, STEP, free_name
from tarfold.shards.format.index import feature_column


def window_table(view: Selection, cut: WindowReader, columns: Sequence[str] | None) -> pa.Table:
    """Tabulate some windows. A list, which a row for each window would repeat, comes on request."""
    reader, numbers = view.reader, view.rows.as_array()
    windows = cut.numbering.find(numbers)
    places = {INDEX: numbers, RECORD: cut.records.rows.at(windows.records), STEP: windows.steps}
    # By its name here, each column's: in the records' table, among the own columns, or a feature.
    of_records, own, windowed, valid = {FOLD: FOLD, LABEL: LABEL, SOURCE: SOURCE}, {}, {}, {}
    small = [*places, *of_records]
    if LABEL_COLUMN in reader.columns:
        own[of_records.pop(LABEL)] = LABEL_COLUMN
    for feature in view.features:
        key, original = free_name(feature.key, places), reader.originals.get(feature.name)
        if original and (cutter := cut.cutters.get(original.name)) and cutter.offsets.has_axis:
            valid[key + VALID] = cutter.offsets.steps
        if feature.content in ("image", "audio") or "complex" in (feature.dtype or ""):
            continue
        if original is None:
            own[key] = feature_column(feature) or ""
            small += [key] * (not is_large(feature))
        elif original.name in cut.cutters:
            windowed[key] = feature
        else:
            of_records[key] = original.key
            small += [key] * (original.name in cut.by_default and not feature.has_length)
            of_records.setdefault(f"{key}.present", f"{original.key}.present")

    known = [*places, *of_records, *own, *windowed, *valid]
    wanted = small if columns is None else texts("columns", columns)
    if unknown := [name for name in wanted if name not in known]:
        raise UsageError(
            f"the table of windows has no column {unknown[0]!r}",
            found=", ".join(known),
            fix="a Loader or ds[i] for images and sounds; or the table of the records",
        )
    found: dict[str, object] = dict(places)
    if names := [name for name in wanted if name in of_records]:
        table = SampleView(cut.records).table([of_records[name] for name in names])
        found.update(zip(names, take_table(table, windows.records).columns, strict=True))
    for name in valid.keys() & wanted:
        is_valid = pa.array(windows.valid(valid[name]).ravel())
        found[name] = as_lists(is_valid, np.full(len(windows), len(valid[name])))
    for name in own.keys() & wanted:
        found[name] = read_columns(reader, view.rows, [own[name]])[0]
    for name in windowed.keys() & wanted:
        found[name] = read_values(view, windowed[name])
    return pa.table([found[name] for name in wanted], names=wanted)
