"""What Lightning and Fabric look for on a loader."""

import sys
import warnings
from typing import TYPE_CHECKING, Any

from torch.utils.data import DataLoader, DistributedSampler, SequentialSampler

from tarfold.loader.trainers.callers import Caller, caller_at, lightning_trainer
from tarfold.loader.trainers.progress import place_in_fit

_PREPARE = "tarfold.loader.huggingface.prepare(accelerator, loader)"
_FORWARDED = ("set_epoch", "state_dict", "load_state_dict", "stats", "sampler")


class TrainerHooks:
    """Makes a loader at home in a trainer that was written for torch's `DataLoader`.

    It is no subclass of that, or trainers would build it anew around samplers of their own.
    """

    def __len__(self) -> int:
        raise NotImplementedError

    def _steer(self, epoch: int, step: int | None) -> None:
        """Begin the next pass here, as `Cursor.steer` does."""
        raise NotImplementedError

    def _move_to_xla(self) -> None:
        """Deliver on the XLA device from now on."""
        raise NotImplementedError

    if not TYPE_CHECKING:

        @property
        def __class__(self) -> type:
            """Answer `isinstance`, which asks this once the real type has not matched."""
            match caller_at(sys._getframe().f_back):
                case Caller.FABRIC_SETUP:
                    # Fabric's wrapper copies these, and forwards nothing.
                    vars(self).update({name: getattr(self, name) for name in _FORWARDED})
                    return DataLoader
                case Caller.XLA_STRATEGY:
                    self._move_to_xla()
                    return sys.modules["torch_xla.distributed.parallel_loader"].MpDeviceLoader
                case Caller.ACCELERATE_SETUP:
                    warnings.warn(
                        "accelerator.prepare does nothing to a tarfold loader, so metrics would "
                        f"count its padding, and schedulers step too often. Use {_PREPARE}",
                        stacklevel=2,
                    )
            return type(self)

        def __getattr__(self, name: str) -> Any:
            if name == "sampler":  # no property, so that a program may still set its own
                return EpochSetter(self)
            if name == "batch_sampler":
                return None
            hint = f". For Accelerate, use {_PREPARE}" if name == "dataset" else ""
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}{hint}")


class EpochSetter(DistributedSampler[int], SequentialSampler):
    """A loader's `sampler`. By its bases, trainers neither split the data again nor reorder it."""

    def __init__(self, loader: TrainerHooks) -> None:
        self._loader = loader

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. Lightning says it after it has opened that pass."""
        frame = sys._getframe(1).f_back
        if trainer := lightning_trainer(frame):
            self._loader._steer(*place_in_fit(trainer, epoch, len(self._loader)))
        elif caller_at(frame) is not Caller.FABRIC_PASS:
            self._loader._steer(epoch, None)
