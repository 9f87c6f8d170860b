"""Page-locked batches, which CUDA copies while it computes."""

import warnings
from dataclasses import dataclass

import torch

from tarfold.loader.batch.batcher import Batch


@dataclass(frozen=True)
class Pin:
    """Moves a batch's tensors into page-locked memory."""

    #: The caller's. A new thread would start CUDA on device 0, for every rank.
    device: int

    @classmethod
    def if_possible(cls) -> "Pin | None":
        if torch.cuda.is_available():
            return cls(torch.cuda.current_device())
        warnings.warn("pin_memory=True does nothing without CUDA", stacklevel=3)
        return None

    def __call__(self, batch: Batch) -> Batch:
        torch.cuda.set_device(self.device)
        return {k: v.pin_memory() if isinstance(v, torch.Tensor) else v for k, v in batch.items()}
