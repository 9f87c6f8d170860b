"""The options that the functions and the PTransforms share."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypedDict

from tarfold.shards.places import Path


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
    #: "I/N", as in "2/3".
    part: str | None


def check_names(caller: str, names: Iterable[str]) -> None:
    for name in sorted(set(names) - Arguments.__annotations__.keys()):
        raise TypeError(f"{caller}() got an unexpected keyword argument {name!r}")
