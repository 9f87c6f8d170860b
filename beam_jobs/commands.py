"""The commands as functions."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from tarfold.beam_jobs.arguments import Arguments, check_names
from tarfold.beam_jobs.job import run_conversion
from tarfold.convert.mapping import MapFunction
from tarfold.convert.progress import Lines
from tarfold.shards.places import Path


class _Arguments(Arguments, total=False):
    work_dir: Path | None
    runner: str | None
    #: What follows `--` on the command line.
    beam_options: Sequence[str] | None


def convert(
    src: Path | Sequence[Path],
    out: Path,
    *,
    map: MapFunction | None = None,
    **options: Unpack[_Arguments],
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
    **options: Unpack[_Arguments],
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
    check_names(verb, options.keys() - {"work_dir", "runner", "beam_options"})
    notes = _Notes()
    manifest = run_conversion(verb, src, out, options, notes, function)
    lost = manifest.lost if manifest else ()
    for message in (*notes.messages, *(f"lost: {loss.describe()}" for loss in lost)):
        warnings.warn(message, stacklevel=3)


class _Notes(Lines):
    def __init__(self) -> None:
        super().__init__()
        self.messages: list[str] = []

    def note(self, message: str) -> None:
        logging.getLogger("tarfold").info("%s", message)

    def warn(self, message: str) -> None:
        self.messages.append(message)
