"""A loader in a notebook's cell: its steps, and the keys and pictures of its next batch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from tarfold.loader.batch.batcher import Batcher
from tarfold.loader.batch.task import Batch
from tarfold.loader.notebook.pictures import BatchPictures, as_array
from tarfold.loader.order.state import Position
from tarfold.shards.errors import TarfoldError
from tarfold.shards.format.features import INDEX, LABEL, MASK
from tarfold.shards.html import render
from tarfold.shards.html.pictures import Thumbnail, captions_of

_MOST_SAMPLES, _MOST_PICTURES, _SHOWN_VALUES = 16, 24, 8


@dataclass(frozen=True)
class Glimpse:
    """A loader's next batch, with what it takes to explain it."""

    #: The rank's share of an epoch, in words.
    share: str
    position: Position
    batch: Batch
    batcher: Batcher
    classes: Sequence[int | str]


class _Key(NamedTuple):
    """A row of the table of keys."""

    name: str
    type: str
    shape: str = ""
    range: str = ""
    first: str = ""


class _Figure(NamedTuple):
    """What is shown of one sample."""

    pictures: Sequence[Thumbnail]
    label: str
    captions: Sequence[str]
    note: str


def loader_view(look: Callable[[], Glimpse]) -> str:
    """Show what `look` finds. If the loader refuses, show its reason and no traceback."""
    template = Path(__file__).with_name("loader.html")
    try:
        seen = look()
    except TarfoldError as error:
        return render(template, error=str(error))
    pictures = BatchPictures(seen.batch, seen.batcher)
    return render(
        template,
        error="",
        share=seen.share,
        position=seen.position,
        keys=[_described(str(name), entry) for name, entry in seen.batch.items()],
        figures=_figures(seen, pictures),
        pictures=pictures,
    )


def _described(name: str, entry: Any) -> _Key:
    if isinstance(entry, torch.Tensor):
        first = _values(entry[0]) if entry.ndim in (1, 2) and len(entry) else ""
        return _Key(name, _type(entry), str(list(entry.shape)), _range(entry), first)
    if not isinstance(entry, list | tuple):
        return _Key(name, type(entry).__name__)
    item = next((one for one in entry if one is not None), None)
    if isinstance(item, torch.Tensor):
        return _Key(name, f"list of {_type(item)}", f"{len(entry)}, such as {list(item.shape)}")
    first = "" if isinstance(item, bytes) else str(entry[0] if entry else "")
    return _Key(name, f"list of {type(item).__name__}", str(len(entry)), first=first)


def _type(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _range(tensor: torch.Tensor) -> str:
    if not tensor.numel() or tensor.is_complex():
        return ""
    if tensor.dtype == torch.bool:
        return f"{tensor.float().mean():.0%} true"
    numbers = as_array(tensor)  # torch does not find the extremes of unsigned types
    if not (known := numbers[~np.isnan(numbers)]).size:
        return "NaN"
    span = f"{_number(known.min().item())} to {_number(known.max().item())}"
    return f"{span}, and NaN" if known.size < numbers.size else span


def _values(tensor: torch.Tensor) -> str:
    numbers = tensor.flatten()[: _SHOWN_VALUES + 1].tolist()
    return " ".join(map(_number, numbers[:_SHOWN_VALUES])) + " ..." * (len(numbers) > _SHOWN_VALUES)


def _number(value: complex) -> str:
    return str(value) if isinstance(value, int) else f"{value:.3g}"


def _figures(seen: Glimpse, pictures: BatchPictures) -> list[_Figure]:
    """Show the batch's first samples, as many as fill a screen."""
    figures = list[_Figure]()
    for row in range(min(pictures.rows, _MOST_SAMPLES)):
        sample = pictures.sample(row)
        note = f"row {_values(torch.as_tensor(sample[INDEX]))}" if INDEX in sample else ""
        note += "" if torch.as_tensor(sample.get(MASK, True)).all() else ", masked"
        label = _label(sample.get(LABEL), seen.classes)
        captions = [text for text in captions_of(sample) if text != label]
        figures.append(_Figure(pictures.of(sample), label, captions, note))
        if sum(len(one.pictures) for one in figures) >= _MOST_PICTURES:
            break
    return figures if any(one.pictures for one in figures) else []


def _label(label: Any, classes: Sequence[int | str]) -> str:
    """Name a sample's class, or the classes that its row gives most to, or else give its value."""
    if not isinstance(label, torch.Tensor) or label.ndim > 1:
        return ""
    if label.ndim == 0 and classes and not label.is_floating_point():
        return str(classes[int(label)]) if 0 <= int(label) < len(classes) else "no class"
    if label.shape != (len(classes),):
        return _values(label)
    largest = sorted(zip(label.tolist(), classes, strict=True), key=lambda pair: -pair[0])[:3]
    return ", ".join(f"{name}{f' {part:.2g}' * (part != 1)}" for part, name in largest if part)
