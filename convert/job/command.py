"""The command that a manifest records."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import replace

from tarfold.convert.options import Options, by_their_names
from tarfold.convert.sources.protocol import Split
from tarfold.shards.storage.places import without_query


def recorded_command(verb: str, splits: Sequence[Split], options: Options) -> str:
    """Spell the command with files by their names alone, since a dataset may have moved."""

    def names(train_only: bool = False, holdout: str = "") -> tuple[str, ...]:
        own = (one for one in splits if (one.train_only, one.holdout) == (train_only, holdout))
        found = ("DATASET" if split.dataset else split.name for split in own)
        if len(distinct := list(dict.fromkeys(found))) <= 3:
            return tuple(distinct)
        start = os.path.commonprefix(distinct)  # noqa: RUF071
        end = os.path.commonprefix([name[len(start) :][::-1] for name in distinct])  # noqa: RUF071
        return (f"{start}*{end[::-1]}",)

    tables = map(without_query, options.tables)
    shown = replace(
        options,
        tables=tuple(map(os.path.basename, tables)),
        classes_from=options.classes_from and "DATASET",
        train_only=names(train_only=True),
        holdouts=tuple(
            f"{name}={one}"
            for name in by_their_names(options.holdouts)
            for one in names(holdout=name)
        ),
        files=tuple(f"{name}=DIR" for name in by_their_names(options.files)),
    )
    sources = map(shlex.quote, names())
    return " ".join(["tarfold", verb, *sources, "-o OUT", *shown.flags()])
