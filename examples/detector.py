"""Train one of torchvision's detectors on records of the Object Detection API.

tarfold convert pets/ -o pets-shards
python examples/detector.py pets-shards
"""

import argparse

import torch
from torch import nn
from torchvision.models.detection import FCOS
from torchvision.models.detection.anchor_utils import AnchorGenerator

from tarfold.loader import Boxes, Dataset, Loader, RandomCrop

IMAGE, LABELS = "image/encoded", "image/object/class/label"

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("dataset")
    parser.add_argument("--classes", type=int, default=91)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--size", type=int, default=512)
    args = parser.parse_args()

    train, _ = Dataset(args.dataset).split(fold=0)
    loader = Loader(
        train,
        batch_size=8,
        shuffle=True,
        features=[IMAGE, LABELS],
        image_size=(args.size, args.size),
        crop=RandomCrop(scale=(0.5, 1)),
        boxes=Boxes("image/object/bbox"),
        collate="list",
        device="cuda" if torch.cuda.is_available() else "cpu",
    )
    torch.manual_seed(0)
    backbone = nn.Sequential(nn.Conv2d(3, 32, 8, 8), nn.ReLU())  # or any of torchvision's
    backbone.out_channels = 32
    anchors = AnchorGenerator(sizes=((8,),), aspect_ratios=((1.0,),))
    model = FCOS(backbone, args.classes, args.size, args.size, anchor_generator=anchors)
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.003)

    for epoch in range(args.epochs):
        total = 0
        for batch in loader:
            rows = zip(batch["boxes"], batch[LABELS], batch["boxes.valid"], strict=True)
            targets = [
                {"boxes": boxes[kept], "labels": labels[kept]} for boxes, labels, kept in rows
            ]
            loss = sum(model(list(batch[IMAGE] / 255), targets).values())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.detach()
        print(f"epoch {epoch}: loss {total / len(loader):.2f}")
