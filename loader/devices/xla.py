"""The way to an XLA device, and the only module that imports torch_xla."""

import warnings
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from tarfold.loader.batch.task import Batch
from tarfold.loader.devices.nested import tensors_in, with_tensors
from tarfold.loader.devices.transfer import Batches, Transfer
from tarfold.loader.order.ranks import Ranks
from tarfold.shards.errors import DataError, MissingExtraError, UsageError

try:
    import torch_xla
    import torch_xla.core.xla_model as xm
    import torch_xla.distributed.spmd as xs
    import torch_xla.runtime as xr
    from torch_xla._internal import tpu
except (ImportError, OSError) as error:
    raise MissingExtraError(
        f"an XLA device needs torch_xla, which cannot be imported: {error}",
        fix="pip install '.[xla]' in a checkout of tarfold (Linux on x86-64, with libpython on "
        "the library path, and torch_xla of torch's own minor version); "
        "on a CPU or CUDA, iterate over the Loader itself, without device='xla'",
    ) from error

# XLA would read these as the signed type of the same width, and turn large values negative.
_WIDER = {torch.uint16: torch.int32, torch.uint32: torch.int64, torch.uint64: torch.int64}
_ON_THE_CPU = (
    "XLA found no TPU, and runs on the CPU. This host has one, but lacks libtpu: "
    "pip install '.[tpu]' in a checkout of tarfold"
)


def own_device(device: torch.device | None) -> torch.device:
    """Return the caller's replica's device, unless another is named. This starts XLA's runtime."""
    own: torch.device = torch_xla.device()
    return own if device is None or device == torch.device("xla") else device


class _ChannelsLast(NamedTuple):
    images: torch.Tensor


@dataclass(frozen=True)
class ToXla(Transfer):
    """Sends batches to an XLA device, and ends XLA's step after each."""

    device: torch.device
    #: How many share each batch under SPMD, or else 0.
    devices: int
    batch_size: int

    @classmethod
    def of(cls, device: torch.device | None, ranks: Ranks, batch_size: int) -> "ToXla":
        """Read the device now: in the loader's threads, XLA would name the first replica's."""
        if _misses_its_tpu():
            warnings.warn(_ON_THE_CPU, stacklevel=5)
        devices = _spmd_devices(ranks, batch_size) if xr.is_spmd() else 0
        return cls(own_device(device), devices, batch_size)

    def deliver(self, batches: Batches) -> Batches:
        with closing(batches):
            torch_xla.sync()  # keeps the model's set-up out of the first step's graph
            for batch in batches:
                yield self._arrive(batch)
                torch_xla.sync()

    def __call__(self, batch: Batch) -> Batch:
        # Images go as they lie in memory. torch_xla would first transpose them on the host.
        turned = {key for key, value in batch.items() if _is_channels_last(value)}
        batch = batch | {key: batch[key].movedim(-3, -1) for key in turned}
        # A spec fits one number of axes, and tensors with another would silently be replicated.
        groups: dict[int, dict[int, torch.Tensor]] = defaultdict(dict)
        for key, value in batch.items():
            for tensor in tensors_in(value):
                groups[self._sharded_axes(tensor, value)][id(tensor)] = _signed(key, tensor)
        sent: dict[int, torch.Tensor] = {}
        for axes, group in groups.items():
            arrived = xm.send_cpu_data_to_device([*group.values()], self.device, self._spec(axes))
            sent.update(zip(group, arrived, strict=True))
        moved = with_tensors(batch, lambda tensor: sent[id(tensor)])
        return moved | {key: _ChannelsLast(moved[key]) for key in turned}

    def _sharded_axes(self, tensor: torch.Tensor, entry: Any) -> int:
        """Count the axes of a tensor in a batch's entry, or give 0 if it is not to be sharded."""
        has_rows = not isinstance(entry, list) and tensor.shape[:1] == (self.batch_size,)
        return tensor.ndim if self.devices and (tensor is entry or has_rows) else 0

    def _arrive(self, batch: Batch) -> Batch:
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


def _misses_its_tpu() -> bool:
    """Say whether the host has a TPU that torch_xla lacks the library for."""
    is_on_cpu = xr.device_type() == "CPU"
    return is_on_cpu and not torch_xla._found_libtpu and tpu.num_available_chips() > 0


def _spmd_devices(ranks: Ranks, batch_size: int) -> int:
    """Count the devices that share each global batch, and make sure that they can."""
    hosts, devices = xr.process_count(), int(xr.global_runtime_device_count())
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


def _is_channels_last(value: Any) -> bool:
    if not isinstance(value, torch.Tensor) or value.ndim < 4 or value.is_contiguous():
        return False
    return value.movedim(-3, -1).is_contiguous()


def _signed(key: str, value: torch.Tensor) -> torch.Tensor:
    if value.dtype not in _WIDER:
        return value
    wider = value.to(_WIDER[value.dtype])
    if value.dtype == torch.uint64 and bool((wider < 0).any()):
        raise DataError(
            f"{key!r} has uint64 values of 2**63 or more, which XLA cannot hold",
            fix="leave it out with features=[...], or change it in a transform",
        )
    return wider
