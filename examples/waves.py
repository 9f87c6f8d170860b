"""Find gravitational waves, with a constant-Q transform that runs on the XLA device.

tarfold convert waves/ -o waves-shards --label target --feature 'wave=float64[3,4096]'
python examples/waves.py waves-shards

With `index` in place of `convert`, it trains from the records where they lie.
"""

import argparse
import copy
import math
import os
from typing import Any

import torch
import torch_xla
import torch_xla.core.xla_model as xm
from torch import nn

from tarfold.loader import Dataset, Loader
from tarfold.loader.xla import DeviceLoader


class ConstantQ(nn.Module):
    """From [batch, channel, time] to magnitudes in [batch, channel, bin, frame].

    Each bin is a windowed sinusoid of the same number of cycles (Brown, 1991). As one convolution
    over real numbers, it needs no FFT and no complex type, which XLA would leave to the CPU.
    """

    def __init__(
        self, rate: int = 2048, lowest: float = 20, bins: int = 56, hop: int = 64, octave: int = 12
    ) -> None:
        super().__init__()
        frequencies = [lowest * 2 ** (n / octave) for n in range(bins)]
        lengths = [math.ceil(rate / f / (2 ** (1 / octave) - 1)) for f in frequencies]
        self.hop, self.half = hop, lengths[0] // 2 + 1
        kernels = torch.zeros(2, bins, 2 * self.half, dtype=torch.float64)
        for n, (frequency, length) in enumerate(zip(frequencies, lengths, strict=True)):
            times = torch.arange(length) - (length + 1) // 2
            phases = 2 * math.pi * frequency / rate * times.double()
            window = torch.hann_window(length, dtype=torch.float64)
            scaled = window / window.sum() * math.sqrt(length)
            kernels[:, n, self.half + times] = torch.stack([phases.cos(), phases.sin()]) * scaled
        self.register_buffer("kernels", kernels.reshape(2 * bins, 1, -1).float())

    def forward(self, waves: torch.Tensor) -> torch.Tensor:
        flat = waves.reshape(-1, 1, waves.shape[-1])
        parts = nn.functional.conv1d(flat, self.kernels, stride=self.hop, padding=self.half)
        return parts.reshape(*waves.shape[:2], 2, -1, parts.shape[-1]).square().sum(2).sqrt()


def normalise(batch: dict[str, Any]) -> dict[str, Any]:
    """On the host: strains of 1e-20 would vanish when squared in float32."""
    waves = batch["wave"]
    return {"wave": (waves / waves.abs().amax(-1, keepdim=True)).float()}


def train(rank: int, args: argparse.Namespace, initial: nn.Module) -> None:
    train_set, val_set = Dataset(args.dataset, cache="memory").split(fold=0)
    options = {"batch_size": args.batch_size, "features": ["wave"], "batch_transform": normalise}
    batches = DeviceLoader(Loader(train_set, shuffle=True, persistent=True, **options))
    held_out = DeviceLoader(Loader(val_set, **options))
    model = copy.deepcopy(initial).to(batches.device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    for epoch in range(args.epochs):
        for batch in batches:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(batch["wave"]), batch["__label__"]).backward()
            xm.optimizer_step(optimizer)
        counts = torch.zeros(2, device=batches.device)
        with torch.no_grad():
            for batch in held_out:
                is_right = model(batch["wave"]).argmax(1) == batch["__label__"]
                counts += torch.stack([is_right & batch["__mask__"], batch["__mask__"]]).sum(1)
        right, total = xm.all_reduce(xm.REDUCE_SUM, counts).tolist()
        xm.master_print(f"epoch {epoch}: {right / total:.1%} of {total:.0f} right", flush=True)


def make_model() -> nn.Module:
    return nn.Sequential(
        *(ConstantQ(), nn.Conv2d(3, 16, 3, 2), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.LayerNorm(32), nn.Linear(32, 2)),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("dataset")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=64, help="per device")
    for name in ("TPU_PROCESS_ADDRESSES", "CLOUD_TPU_TASK_ID"):  # Kaggle's would stop the launch
        os.environ.pop(name, None)
    torch_xla.launch(train, args=(parser.parse_args(), make_model()))
