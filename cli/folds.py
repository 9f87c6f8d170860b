"""`tarfold folds`: the assignment as a CSV that `--table` and `--fold-from` take back."""

import argparse
import csv
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import count, repeat
from typing import Any

from tarfold.loader import Dataset
from tarfold.loader.ids import cell, id_values, values_of
from tarfold.shards.files import replacing
from tarfold.shards.manifest import Manifest
from tarfold.shards.schema import free_name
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
    id_feature = None if manifest.id is None else ds.features[manifest.id]
    for number, shard in enumerate(manifest.shards):
        part = ds._with(ds._view.only([number]))
        ids = (cell(id_feature, value) for value in id_values(part))
        features = (ds.features[name] for name in names)
        columns = ([cell(one, value) for value in values_of(part, one)] for one in features)
        rows = count(int(ds._reader.edges[number]))
        yield from zip(rows, ids, repeat(shard.fold), *columns, strict=False)
