"""`tarfold folds`: the assignment as a CSV that `--table` and `--fold-from` take back."""

import argparse
import csv
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import repeat
from typing import Any

import numpy as np

from tarfold.cli.files import replacing
from tarfold.loader import Dataset
from tarfold.shards.index import feature_column, read_index_table
from tarfold.shards.manifest import Manifest
from tarfold.shards.schema import Feature, free_name
from tarfold.shards.spreadsheet import FOLDS_HEADER, guarded


def run(args: argparse.Namespace) -> None:
    ds = Dataset(args.dataset, decode=False)
    manifest = ds._reader.manifest
    roles = [name for name in (*manifest.options["labels"], manifest.group) if name is not None]
    names = [name for name in dict.fromkeys(roles) if name != manifest.id]
    with replacing(args.output) if args.output else nullcontext(sys.stdout) as file:
        writer = csv.writer(file)
        writer.writerow(
            [*FOLDS_HEADER, *(guarded(free_name(name, FOLDS_HEADER)) for name in names)]
        )
        writer.writerows(_rows(ds, manifest, names))


def _rows(ds: Dataset, manifest: Manifest, names: list[str]) -> Iterator[tuple[Any, ...]]:
    features = [ds.features[name] for name in (manifest.id, *names) if name is not None]
    stored = [feature_column(one) or "" for one in features if one.storage == "inline"]
    for start, shard in zip(ds._reader.edges.tolist(), manifest.shards, strict=False):
        rows = range(start, start + shard.samples)
        index = read_index_table(ds._reader.store, manifest, shard, ["source", "record", *stored])
        columns = []
        for feature in features:
            if feature.storage == "inline":
                values = index[feature_column(feature)].to_pylist()
            else:
                values = [ds[row].get(feature.name) for row in rows]
            columns.append([_cell(feature, value) for value in values])
        if manifest.id is None:
            places = zip(index["source"].to_pylist(), index["record"].to_pylist(), strict=True)
            columns.insert(0, [guarded(f"{manifest.sources[n].name}:{at}") for n, at in places])
        yield from zip(rows, columns[0], repeat(shard.fold), *columns[1:], strict=False)


def _cell(feature: Feature, value: Any) -> str:
    if value is None:
        return ""
    values = value if isinstance(value, list | np.ndarray) else [value]
    if feature.content == "number":
        text = "|".join(str(np.dtype(feature.dtype).type(number)) for number in values)
        # One negative number is no formula.
        return text if len(values) == 1 and np.isfinite(values[0]) else guarded(text)
    texts = (v.decode("utf-8", "backslashreplace") if isinstance(v, bytes) else v for v in values)
    text = "|".join(texts)
    return guarded(text.strip() if feature.source_type == "member" else text)
