"""Multi-label cell images: each XLA device trains a fold of its own, all at the same time.

tarfold convert cells/train cells/test -o cells-shards --label target --id image_name --folds 4
python examples/cells.py cells-shards run-1
"""

import argparse
import os

import torch
import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.runtime as xr
from torch import nn

from tarfold.loader import Dataset, Loader, Predictions
from tarfold.loader.xla import DeviceLoader


def train_fold(ds: Dataset, fold: int, args: argparse.Namespace) -> None:
    def batches(view: Dataset, shuffle: bool) -> DeviceLoader:
        # With world_size=1, this replica takes the whole view and not a rank's share of it.
        size = args.size, args.size
        return DeviceLoader(Loader(view, args.batch_size, shuffle, image_size=size, world_size=1))

    train_set, val_set = ds.split(fold)
    model = nn.Sequential(
        *(nn.Conv2d(3, 32, 3, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        *(nn.LayerNorm(32), nn.Linear(32, len(ds.classes))),
    ).to(torch_xla.device())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2, momentum=0.9)
    training = batches(train_set, shuffle=True)
    for _ in range(args.epochs):
        for batch in training:
            optimizer.zero_grad()
            logits = model(batch["image"] / 255)
            nn.functional.binary_cross_entropy_with_logits(logits, batch["__label__"]).backward()
            optimizer.step()  # not xm.optimizer_step, which would mix the folds' gradients
    with torch.no_grad():
        for view in filter(len, (val_set, ds.unlabelled())):
            predictions = Predictions(view, args.run)
            for batch in batches(view, shuffle=False):
                predictions.add(batch, model(batch["image"] / 255).sigmoid(), name=f"fold-{fold}")


def replica(rank: int, ds: Dataset, args: argparse.Namespace) -> None:
    folds = range(rank, ds.num_folds, xr.world_size())
    xm.set_replication(torch_xla.device(), [])  # the folds' steps need not keep in time
    for fold in folds:
        train_fold(ds, fold, args)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("dataset")
    parser.add_argument("run", help="a new folder for the predictions")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--size", type=int, default=256)
    args = parser.parse_args()
    ds = Dataset(args.dataset)
    for name in ("TPU_PROCESS_ADDRESSES", "CLOUD_TPU_TASK_ID"):  # Kaggle's would stop the launch
        os.environ.pop(name, None)
    torch_xla.launch(replica, args=(ds, args))
    # A labelled sample has the prediction of the fold that held it out, a test sample their mean.
    for name, view in (("oof", ds.folds(range(ds.num_folds))), ("test", ds.unlabelled())):
        if len(view):
            Predictions(view, args.run).to_csv(f"{args.run}/{name}.csv")
