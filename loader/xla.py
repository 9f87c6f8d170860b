"""`DeviceLoader`: a loader on PyTorch/XLA's devices."""

from collections.abc import Iterator, Mapping
from typing import Any

from tarfold.shards.arguments import refuse_option
from tarfold.shards.errors import UsageError, needs_extra

with needs_extra("xla"):
    import torch

    from tarfold.loader.batch.task import Batch
    from tarfold.loader.devices import as_device
    from tarfold.loader.devices.xla import ToXla, own_device
    from tarfold.loader.loader import LATER_OPTIONS, OPTIONS, Loader
    from tarfold.loader.trainers import TrainerHooks

__all__ = ["DeviceLoader"]


class DeviceLoader(TrainerHooks):
    """A `Loader` whose tensors are on the XLA device before the step needs them.

    >>> for batch in DeviceLoader(loader):
    ...     criterion(model(batch["image"] / 255), batch["__label__"]).backward()
    ...     optimizer.step()

    It ends XLA's step after each batch, so the loop needs no `torch_xla.sync()`. Text stays on the
    host. `device` is by default that of the replica that iterates. Under SPMD, every tensor is
    sharded on its batch axis.
    """

    def __init__(self, loader: Loader, device: torch.device | str | None = None) -> None:
        if not isinstance(loader, Loader):
            raise UsageError(f"DeviceLoader takes a tarfold Loader, not {type(loader).__name__}")
        self._loader, self._batch_size = loader, loader._batch_size
        self._device = as_device(device)

    def __setattr__(self, name: str, value: object) -> None:
        if not (name == "batch_size" and value == self._loader._batch_size):
            refuse_option(self, name, OPTIONS, "Loader", LATER_OPTIONS)
        super().__setattr__(name, value)

    @property
    def device(self) -> torch.device:
        """Where the batches go. Asking starts XLA's runtime."""
        return own_device(self._device)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Batch]:
        loader = self._loader
        return loader._iterate(ToXla.of(self._device, loader._own_ranks(), loader._batch_size))

    def _repr_html_(self) -> str:
        return self._loader._repr_html_()

    def set_epoch(self, epoch: int) -> None:
        self._loader.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        return self._loader.state_dict()

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        self._loader.load_state_dict(saved)

    def stats(self) -> dict[str, Any]:
        return self._loader.stats()

    def _steer(self, epoch: int, step: int | None) -> None:
        self._loader._steer(epoch, step)

    def _found_ranks(self) -> tuple[int, int] | None:
        return self._loader._found_ranks()

    def _move_to_xla(self) -> None:
        """It is there already."""
