"""An episode as strips of evenly spaced frames. Only the frames that are shown are read."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from tarfold.cli.render.previews import Preview, fold_of
from tarfold.cli.render.text import shorten
from tarfold.convert.advice.episodes import Episodes, instruction_among
from tarfold.loader.dataset import Dataset, selection_of
from tarfold.shards.errors import DecodeError, MissingExtraError
from tarfold.shards.format.features import LABEL, Feature
from tarfold.shards.html.pictures import Thumbnail, thumbnail_of

FRAMES, MOST_CAMERAS = 8, 4
_LONGEST_INSTRUCTION = 300


class Film(NamedTuple):
    """What the report shows of an episode."""

    row: int
    fold: int
    id: str
    #: The name of its class, if it has one.
    label: str
    length: int
    #: The steps that are shown, and by camera the frames there. A broken one is None.
    steps: list[int]
    strips: dict[str, list[Thumbnail | None]]
    #: The different ones at those steps, in order.
    instructions: list[str]


def film(ds: Dataset, episodes: Episodes, row: int, frames: int = FRAMES) -> Film:
    """Load evenly spaced frames of each camera, of the episode in a whole dataset's row."""
    one, manifest = ds.select([row]), selection_of(ds).manifest
    cameras = episodes.cameras[:MOST_CAMERAS]
    length = _length(one, cameras[0])
    steps = np.unique(np.linspace(0, length - 1, min(frames, length)).round()).astype(int).tolist()
    strips = {
        camera.name: [
            thumbnail_of(pixels) if isinstance(pixels, np.ndarray) else None
            for pixels in _at_steps(one, camera, steps)
        ]
        for camera in cameras
    }
    single = [own for own in manifest.features if not own.list_axes]
    if episodes.instruction:
        texts = _at_steps(one, episodes.instruction, steps)
    else:
        texts = selection_of(one).values(said) if (said := instruction_among(single)) else []
    instructions = [shorten(text, _LONGEST_INSTRUCTION) for text in dict.fromkeys(texts) if text]
    id = selection_of(one).ids()[0] if manifest.id else None
    position = one.table([LABEL])[0][0].as_py() if manifest.label_kind == "class" else None
    label = "" if position is None or position < 0 else manifest.class_name(position)
    shown_id = "" if id is None else shorten(str(id), 60)
    return Film(row, fold_of(ds, row), shown_id, label, length, steps, strips, instructions)


def first_frame(ds: Dataset, episodes: Episodes, row: int) -> Preview:
    """Show an episode by its first camera's first frame."""
    shown = film(ds, episodes, row, frames=1)
    frames = next(iter(shown.strips.values()))
    return Preview(shown.fold, shown.id, frames == [None], next(iter(frames), None))


def _length(one: Dataset, feature: Feature) -> int:
    return int(one.table([f"{feature.key}.length"])[0][0].as_py())


def _at_steps(one: Dataset, feature: Feature, steps: Sequence[int]) -> list[Any]:
    """Load a feature of one episode at some steps. What is not there or is broken gives None."""
    values: list[Any] = [None] * len(steps)
    if not _length(one, feature):
        return values
    with warnings.catch_warnings():  # of what training on these windows would cost
        warnings.simplefilter("ignore", UserWarning)
        windows = one.windows({feature.name: 0})
    for at, step in enumerate(steps):
        with suppress(DecodeError, MissingExtraError):
            values[at] = windows[step][feature.name] if step < len(windows) else None
    return values
