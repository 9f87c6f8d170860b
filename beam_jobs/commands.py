"""The commands as functions."""

import logging
import warnings
from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import Any

from tarfold.beam_jobs.runners import run_conversion
from tarfold.convert.options import Trait, require_function, require_known
from tarfold.shards.copying import MapFunction
from tarfold.shards.progress import Progress
from tarfold.shards.storage.places import Path


def convert(
    src: Path | Iterable[Any], out: Path, *, map: MapFunction | None = None, **options: Any
) -> None:
    """Run `tarfold convert`, with its flags as keywords. Its warnings become Python's.

    >>> convert("waves/*.tfrec", "waves", label="target", features={"wave": "float64[3,4096]"})

    `src` may also be a Hugging Face dataset, or any iterable of dicts.

    `map` is called on each record, on all cores, with the dict that `read_tfrecords` would give.
    What it returns is stored: a dict, or a list of any number of them.
    """
    _run("convert", src, out, map, options)


def reshard(
    src: Path | Sequence[Path], out: Path, *, map: MapFunction | None = None, **options: Any
) -> None:
    """Run `tarfold reshard`, which is `convert` for tarfold datasets and WebDataset tars.

    >>> reshard("flowers", "flowers-10", folds=10)
    """
    _run("reshard", src, out, map, options)


def index(
    src: Path | Sequence[Path], out: Path, *, map: MapFunction | None = None, **options: Any
) -> None:
    """Run `tarfold index`, which is `convert` without the copy: the samples stay where they lie.

    >>> index("gs://bucket/waves", "waves", label="target", features={"wave": "float64[3,4096]"})
    >>> index("lesions-shards", "round-2", table="pseudo.csv")

    The sources are TFRecords, uncompressed WebDataset tars or tarfold datasets. `map` is refused.
    """
    _run("index", src, out, map, options)


def _run(verb: str, src: Any, out: Path, function: MapFunction | None, options: Any) -> None:
    require_known(verb, options, Trait.REREADING if verb == "convert" else Trait.NONE)
    require_function(function)
    messages: list[str] = []
    progress = Progress("lines", logging.getLogger("tarfold").info, messages.append)
    with closing(progress):
        manifest = run_conversion(verb, src, out, options, progress, function)
    lost = manifest.lost if manifest else ()
    for message in (*messages, *(f"lost: {loss.describe()}" for loss in lost)):
        warnings.warn(message, stacklevel=3)
