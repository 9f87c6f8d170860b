"""Classify bird song from clips of long recordings, one folder for each species.

tarfold convert train_audio/ -o birds-shards --label folder
python examples/birds.py birds-shards
"""

import argparse

import torch
from torch import nn

from tarfold.loader import Clip, Dataset, Loader


def spectrum(batch: dict) -> torch.Tensor:
    """The loudest level of each frequency, from audio of [N, frames, channels]."""
    short_time = torch.stft(
        batch["audio"].mean(-1), 512, window=torch.hann_window(512), return_complex=True
    )
    return short_time.abs().amax(-1).log1p()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("dataset")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--seconds", type=float, default=5)
    args = parser.parse_args()

    ds = Dataset(args.dataset)
    train, val = ds.split(fold=0)
    training = Loader(train, 16, balance="classes", clip=Clip(args.seconds), sample_rate=32_000)
    held_out = Loader(val, 16, clip=Clip(args.seconds, random=False), sample_rate=32_000)
    torch.manual_seed(0)
    model = nn.Linear(257, len(ds.classes))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)

    for epoch in range(args.epochs):
        for batch in training:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(spectrum(batch)), batch["__label__"]).backward()
            optimizer.step()
        right = sum(
            ((model(spectrum(batch)).argmax(1) == batch["__label__"]) & batch["__mask__"]).sum()
            for batch in held_out
        )
        print(f"epoch {epoch}: {right / len(val):.1%} of {len(val)} right")
