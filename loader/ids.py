"""Samples' ids and other small values, as the cells of a CSV file."""

from typing import Any

import numpy as np

from tarfold.loader.dataset import Dataset
from tarfold.loader.table import read_columns
from tarfold.shards.index import feature_column
from tarfold.shards.schema import SOURCE, Feature
from tarfold.shards.spreadsheet import guarded


def id_values(ds: Dataset) -> list[Any]:
    """Without an id feature, the record's file and its number there."""
    if (name := ds._reader.manifest.id) is not None:
        return values_of(ds, ds.features[name])
    records = read_columns(ds._reader, ds._view, ["record"])["record"].to_pylist()
    files = ds.table(SOURCE)[SOURCE].to_pylist()
    return [f"{file}:{record}" for file, record in zip(files, records, strict=True)]


def values_of(ds: Dataset, feature: Feature) -> list[Any]:
    if feature.storage == "inline" and (column := feature_column(feature)):
        values: list[Any] = read_columns(ds._reader, ds._view, [column])[column].to_pylist()
        return values
    return [ds[at].get(feature.name) for at in range(len(ds))]


def cell(feature: Feature | None, value: Any) -> str:
    """Never a spreadsheet's formula."""
    if value is None:
        return ""
    values = value if isinstance(value, list | np.ndarray) else [value]
    if feature and feature.content == "number":
        text = "|".join(str(np.dtype(feature.dtype).type(number)) for number in values)
        # One negative number is no formula.
        return text if len(values) == 1 and np.isfinite(values[0]) else guarded(text)
    texts = (v.decode("utf-8", "backslashreplace") if isinstance(v, bytes) else v for v in values)
    text = "|".join(texts)
    return guarded(text.strip() if feature and feature.source_type == "member" else text)
