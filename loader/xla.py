"""The adapter to PyTorch/XLA, and the only module that imports it."""

from collections import defaultdict
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

from tarfold.shards.arguments import refuse_option, wrong
from tarfold.shards.errors import DataError, MissingExtraError, UsageError, needs_extra

with needs_extra("xla"):
    import torch

    from tarfold.loader.batch.batcher import Batch
    from tarfold.loader.loader import OPTIONS, Loader, batches_of, share_of

try:
    import torch_xla
    import torch_xla.core.xla_model as xm
    import torch_xla.distributed.spmd as xs
    import torch_xla.runtime as xr
except (ImportError, OSError) as error:
    raise MissingExtraError(
        f"DeviceLoader needs torch_xla, which cannot be imported: {error}",
        fix="pip install '.[xla]' in a checkout of tarfold (Linux on x86-64, with libpython on "
        "the library path, and torch_xla of torch's own minor version); "
        "on a CPU or CUDA, iterate over the Loader itself",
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
    host. `device` is by default that of the replica that iterates. Under SPMD, every tensor is
    sharded on its batch axis.
    """

    def __init__(self, loader: Loader, device: torch.device | str | None = None) -> None:
        if not isinstance(loader, Loader):
            raise UsageError(f"DeviceLoader takes a tarfold Loader, not {type(loader).__name__}")
        self._loader = loader
        try:
            self._device = None if device is None else torch.device(device)
        except (RuntimeError, TypeError, ValueError):
            raise wrong("device", "a torch device, such as 'xla'", device) from None

    def __setattr__(self, name: str, value: object) -> None:
        if not (name == "batch_size" and value == share_of(self._loader)[1]):
            refuse_option(self, name, OPTIONS, "Loader")
        super().__setattr__(name, value)

    @property
    def device(self) -> torch.device:
        """Where the batches go. Asking starts XLA's runtime."""
        own: torch.device = torch_xla.device()
        return own if self._device is None or self._device == torch.device("xla") else self._device

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Batch]:
        # The device is read here: in the loader's threads, XLA would name the first replica's.
        transfer = _Transfer(self.device, _spmd_devices(self._loader) if xr.is_spmd() else 0)
        return _marking_steps(batches_of(self._loader, transfer), transfer)

    def set_epoch(self, epoch: int) -> None:
        self._loader.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        return self._loader.state_dict()

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        self._loader.load_state_dict(saved)

    def stats(self) -> dict[str, Any]:
        return self._loader.stats()


def _marking_steps(batches: Generator[Batch, None, None], transfer: "_Transfer") -> Iterator[Batch]:
    with closing(batches):
        torch_xla.sync()  # keeps the model's set-up out of the first step's graph
        for batch in batches:
            yield transfer.arrive(batch)
            torch_xla.sync()


def _spmd_devices(loader: Loader) -> int:
    """Count the devices that share each global batch, and make sure that they can."""
    hosts, devices = xr.process_count(), int(xr.global_runtime_device_count())
    ranks, batch_size = share_of(loader)
    if hosts > 1 and ranks != (xr.process_index(), hosts):
        raise UsageError(
            f"under SPMD, each of the {hosts} hosts must load its own share",
            fix="leave out rank and world_size",
        )
    if (size := batch_size * hosts) % devices:
        raise UsageError(
            f"a global batch of {size} does not divide among {devices} devices",
            fix=f"a batch_size that is a multiple of {devices // hosts}",
        )
    return devices


class _ChannelsLast(NamedTuple):
    images: torch.Tensor


@dataclass(frozen=True)
class _Transfer:
    device: torch.device
    #: How many share each batch under SPMD, or else 0.
    devices: int

    def __call__(self, batch: Batch) -> Batch:
        # Images go as they lie in memory. torch_xla would first transpose them on the host.
        turned = {key for key, value in batch.items() if _is_channels_last(value)}
        # A spec fits one number of axes, and tensors with another would silently be replicated.
        groups: dict[int, Batch] = defaultdict(dict)
        for key, value in batch.items():
            if not _is_text(value):
                axes = value.ndim if self.devices and isinstance(value, torch.Tensor) else 0
                groups[axes][key] = _signed(key, value.movedim(-3, -1) if key in turned else value)
        moved = dict(batch)
        for axes, group in groups.items():
            moved.update(xm.send_cpu_data_to_device(group, self.device, self._spec(axes)))
        return moved | {key: _ChannelsLast(moved[key]) for key in turned}

    def arrive(self, batch: Batch) -> Batch:
        """Turn the images in the caller's thread, or that would land in an earlier step's graph."""
        for key, value in batch.items():
            if isinstance(value, _ChannelsLast):
                batch[key] = images = value.images.movedim(-1, -3)
                if spec := self._spec(images.ndim):
                    xs.mark_sharding(images, spec.mesh, spec.partition_spec)
        return batch

    def _spec(self, axes: int) -> Any:
        if not (axes and self.devices):
            return None
        mesh = xs.Mesh(list(range(self.devices)), (self.devices,), ("data",))
        # With `minibatch`, a host gives only its own devices' share.
        return xs.ShardingSpec(mesh, ("data", *[None] * (axes - 1)), minibatch=True)


def _is_channels_last(value: Any) -> bool:
    if not isinstance(value, torch.Tensor) or value.ndim < 4 or value.is_contiguous():
        return False
    return value.movedim(-3, -1).is_contiguous()


def _is_text(value: Any) -> bool:
    return isinstance(value, list) and not any(isinstance(item, torch.Tensor) for item in value)


def _signed(key: str, value: Any) -> Any:
    if not isinstance(value, torch.Tensor) or value.dtype not in _WIDER:
        return value
    wider = value.to(_WIDER[value.dtype])
    if value.dtype == torch.uint64 and bool((wider < 0).any()):
        raise DataError(
            f"{key!r} has uint64 values of 2**63 or more, which XLA cannot hold",
            fix="leave it out with features=[...], or change it in a transform",
        )
    return wider
