"""Telling from the stack which trainer is calling, where it says so in no other way.

Each name here is of a trainer's private code. tests/loader/trainers fails when one has changed.
"""

import re
import sys
import traceback
from enum import Enum, auto
from types import FrameType
from typing import Any

from tarfold.shards.errors import UsageError

_FABRIC = r"lightning[._]fabric"
_SPLITTERS = "(DataLoaderDispatcher|IterableDatasetShard)"
_TRAINER = r"(lightning\.pytorch|pytorch_lightning)"


class Caller(Enum):
    """Code that takes a loader for something that it is not."""

    #: Refuses all but torch's DataLoader, though it only iterates.
    #: https://github.com/Lightning-AI/pytorch-lightning/blob/master/src/lightning/fabric/fabric.py
    FABRIC_SETUP = auto()
    #: Counts a loader's epochs from 0, also after a resume.
    FABRIC_PASS = auto()
    #: Wraps all but an MpDeviceLoader in one, which hides the state, the errors and the rank.
    XLA_STRATEGY = auto()
    FIT_LOOP = auto()
    #: Passes over all but torch's DataLoader in silence.
    ACCELERATE_SETUP = auto()
    #: Splits an iterable dataset between the ranks.
    #: https://github.com/huggingface/accelerate/blob/main/src/accelerate/data_loader.py
    ACCELERATE_SPLIT = auto()


_NAMES = {
    Caller.FABRIC_SETUP: rf"{_FABRIC}\.fabric:Fabric\._validate_setup_dataloaders.*",
    Caller.FABRIC_PASS: rf"{_FABRIC}\.wrappers:_FabricDataLoader\.__iter__",
    Caller.XLA_STRATEGY: rf"({_FABRIC}|{_TRAINER})\.strategies\.xla\w*:\w+\.process_dataloader",
    Caller.FIT_LOOP: rf"{_TRAINER}\.loops\.fit_loop:_FitLoop\.on_advance_start",
    Caller.ACCELERATE_SETUP: r"accelerate\.accelerator:Accelerator\._prepare_one",
    Caller.ACCELERATE_SPLIT: rf"accelerate\.data_loader:{_SPLITTERS}\..*",
}


def caller_at(frame: FrameType | None) -> Caller | None:
    """Name the code that a frame runs, if it is any of these."""
    name = f"{frame.f_globals.get('__name__')}:{frame.f_code.co_qualname}" if frame else ""
    return next((one for one, pattern in _NAMES.items() if re.fullmatch(pattern, name)), None)


def lightning_trainer(frame: FrameType | None) -> Any:
    """Return the trainer whose training epoch begins in this frame, or None."""
    return frame.f_locals["self"].trainer if frame and caller_at(frame) is Caller.FIT_LOOP else None


def refuse_second_split(world_size: int) -> None:
    """Refuse to give one rank's share to Accelerate, which would split it again."""
    if world_size == 1 or "accelerate" not in sys.modules:
        return
    stack = traceback.walk_stack(sys._getframe(1))
    if any(caller_at(frame) is Caller.ACCELERATE_SPLIT for frame, _ in stack):
        raise UsageError(
            f"tarfold has split the data between {world_size} ranks, and Accelerate would split "
            "this rank's share again, and so lose samples",
            fix="tarfold.loader.huggingface.prepare(accelerator, Loader(...)); or give tarfold "
            "world_size=1, and leave the split to Accelerate",
        )
