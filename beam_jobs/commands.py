"""The commands as functions."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, Unpack

from tarfold.beam_jobs.job import run_conversion
from tarfold.convert.mapping import MapFunction
from tarfold.convert.progress import Progress
from tarfold.convert.sources import Path


class Arguments(TypedDict, total=False):
    """The commands' options, under the names of their flags."""

    label: str | Sequence[str] | None
    label_kind: str | Mapping[str, str] | None
    id: str | None
    group: str | None
    folds: int | None
    seed: int | None
    fold_from: str | None
    group_duplicates: bool | None
    classes_from: Path | None
    table: Path | Sequence[Path] | None
    table_id: str | None
    train_only: Path | Sequence[Path] | None
    shard_size: str | int | None
    #: `--feature`, by the feature's name.
    features: Mapping[str, str] | None
    only: str | Sequence[str] | None
    skip_corrupt: bool
    append: bool
    overwrite: bool


def convert(
    src: Path | Sequence[Path],
    out: Path,
    *,
    map: MapFunction | None = None,
    **options: Unpack[Arguments],
) -> None:
    """`tarfold convert` as a function. What the command warns of, this issues as warnings.

    >>> convert("waves/*.tfrec", "waves", label="target", features={"wave": "float64[3,4096]"})

    `map` is called once per record, from several threads, with the dict that `read_tfrecords`
    would give. What it returns is stored.
    """
    _run("convert", src, out, map, options)


def reshard(
    src: Path | Sequence[Path],
    out: Path,
    *,
    map: MapFunction | None = None,
    **options: Unpack[Arguments],
) -> None:
    """Like `convert`, from tarfold datasets or from WebDataset tars.

    >>> reshard("flowers", "flowers-10", folds=10)
    """
    _run("reshard", src, out, map, options)


def _run(
    verb: str,
    src: Path | Sequence[Path],
    out: Path,
    function: MapFunction | None,
    options: Mapping[str, Any],
) -> None:
    for name in sorted(options.keys() - Arguments.__annotations__.keys()):
        raise TypeError(f"{verb}() got an unexpected keyword argument {name!r}")
    notes = _Notes()
    manifest = run_conversion(verb, src, out, options, notes, function)
    for message in (*notes.messages, *(f"lost: {loss.describe()}" for loss in manifest.lost)):
        warnings.warn(message, stacklevel=3)


class _Notes(Progress):
    def __init__(self) -> None:
        self.messages: list[str] = []

    def warn(self, message: str) -> None:
        self.messages.append(message)
