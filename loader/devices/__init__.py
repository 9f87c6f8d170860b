"""The last stage: putting batches on a device, ahead of the step."""

from typing import Any

import torch

from tarfold.loader.devices.cuda import Pin, ToCuda
from tarfold.loader.devices.transfer import Batches, Copy, Transfer
from tarfold.loader.order.ranks import Ranks
from tarfold.shards.errors import UsageError

__all__ = ["Batches", "Pin", "Transfer", "as_device", "transfer_to"]


def as_device(device: Any) -> torch.device | None:
    """Check the user's `device`, and start no runtime."""
    try:
        return None if device is None else torch.device(device)
    except (RuntimeError, TypeError, ValueError):
        is_tpu = isinstance(device, str) and device.startswith("tpu")
        raise UsageError(
            f"device must be one that torch knows, such as 'cuda' or 'xla', not {device!r}",
            fix="install and import torch_tpu; or with torch_xla, device='xla'" if is_tpu else "",
        ) from None


def transfer_to(device: torch.device, ranks: Ranks, batch_size: int) -> Transfer:
    """Choose the way to a device. This is for the caller's thread, whose current device counts."""
    if device.type == "xla":
        from tarfold.loader.devices.xla import ToXla

        return ToXla.of(device, ranks, batch_size)
    try:
        device = torch.empty(0, device=device).device
    except (AssertionError, ImportError, RuntimeError) as error:
        raise UsageError(
            f"the device {str(device)!r} cannot be used",
            found=str(error).partition("\n")[0],
            fix="a device that this machine has, or none",
        ) from None
    return ToCuda(device) if device.type == "cuda" else Copy(device)
