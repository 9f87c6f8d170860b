"""The adapter to PyTorch/XLA, and the only module that imports it."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from tarfold.shards.errors import DataError, MissingExtraError, UsageError, explain, needs_extra

with needs_extra("xla"):
    import torch

    from tarfold.loader.batch import Batch
    from tarfold.loader.loader import Loader

try:
    import torch_xla
    import torch_xla.core.xla_model as xm
    import torch_xla.runtime as xr
except (ImportError, OSError) as error:
    raise MissingExtraError(
        explain(
            f"DeviceLoader needs torch_xla, which cannot be imported: {error}",
            fix="pip install '.[xla]' in a checkout of tarfold (Linux on x86-64, with libpython on "
            "the library path); on a CPU or CUDA, iterate over the Loader itself",
        )
    ) from error

__all__ = ["DeviceLoader"]

# XLA would read these as the signed type of the same width, and turn large values negative.
_WIDER = {torch.uint16: torch.int32, torch.uint32: torch.int64, torch.uint64: torch.int64}


class DeviceLoader:
    """A `Loader` whose tensors are on the XLA device before the step needs them.

    >>> for batch in DeviceLoader(loader):
    ...     criterion(model(batch["image"] / 255), batch["__label__"]).backward()
    ...     optimizer.step()

    It ends XLA's step after each batch, so the loop needs no `torch_xla.sync()`. Text stays on the
    host. `device` is by default that of the replica that iterates.
    """

    def __init__(self, loader: Loader, device: torch.device | str | None = None) -> None:
        if not isinstance(loader, Loader):
            raise UsageError(f"DeviceLoader takes a tarfold Loader, not {type(loader).__name__}")
        self._loader = loader
        self._device = None if device is None else torch.device(device)

    @property
    def device(self) -> torch.device:
        """Where the batches go. Asking starts XLA's runtime."""
        own: torch.device = torch_xla.device()
        return own if self._device in (None, torch.device("xla")) else self._device or own

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Batch]:
        # The device is read here: in the loader's threads, XLA would name the first replica's.
        transfer = _Transfer(self.device)
        if xr.is_spmd() and xr.process_count() > 1:
            raise UsageError(
                explain(
                    "DeviceLoader does not shard batches, so SPMD would use one host's alone",
                    fix="start one process per device with torch_xla.launch",
                )
            )
        return _marking_steps(self._loader._iterate(transfer))

    def set_epoch(self, epoch: int) -> None:
        self._loader.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        return self._loader.state_dict()

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        self._loader.load_state_dict(saved)


def _marking_steps(batches: Generator[Batch, None, None]) -> Iterator[Batch]:
    with closing(batches):
        torch_xla.sync()  # keeps the model's set-up out of the first step's graph
        for batch in batches:
            yield batch
            torch_xla.sync()


@dataclass(frozen=True)
class _Transfer:
    device: torch.device

    def __call__(self, batch: Batch) -> Batch:
        moved: Batch = xm.send_cpu_data_to_device(
            {key: _signed(key, value) for key, value in batch.items() if not _is_text(value)},
            self.device,
        )
        return {key: moved.get(key, value) for key, value in batch.items()}


def _is_text(value: Any) -> bool:
    return isinstance(value, list) and not any(isinstance(item, torch.Tensor) for item in value)


def _signed(key: str, value: Any) -> Any:
    if not isinstance(value, torch.Tensor) or value.dtype not in _WIDER:
        return value
    wider = value.to(_WIDER[value.dtype])
    if value.dtype == torch.uint64 and bool((wider < 0).any()):
        raise DataError(
            explain(
                f"{key!r} has uint64 values of 2**63 or more, which XLA cannot hold",
                fix="leave it out with features=[...], or change it in a transform",
            )
        )
    return wider
