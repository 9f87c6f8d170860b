"""What a way to a device does, and the one that any torch device has."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any

import torch

from tarfold.loader.batch.task import Batch

Batches = Generator[Batch, None, None]


class Transfer:
    """Sends batches from the loader's threads, and hands them over in the caller's."""

    def __call__(self, batch: Batch) -> Batch:
        raise NotImplementedError

    def deliver(self, batches: Batches) -> Batches:
        """Do what the caller's thread must, to batches that were sent."""
        return batches


@dataclass(frozen=True)
class Copy(Transfer):
    """Copies with `Tensor.to`."""

    device: torch.device

    def __call__(self, batch: Batch) -> Batch:
        return with_tensors(batch, lambda tensor: tensor.to(self.device))


def with_tensors(batch: Batch, change: Callable[[torch.Tensor], Any]) -> Batch:
    """Change each tensor of a batch, also those in lists and dicts."""

    def each(value: Any) -> Any:
        if type(value) is dict:
            return {key: each(one) for key, one in value.items()}
        if type(value) in (list, tuple):
            return type(value)(map(each, value))
        return change(value) if isinstance(value, torch.Tensor) else value

    return {key: each(value) for key, value in batch.items()}
