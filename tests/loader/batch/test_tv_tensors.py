"""A transform of torchvision's own takes images, masks and boxes for what they are."""

import numpy as np
import pytest
import torch
from torchvision.transforms import v2

from tarfold.loader import Boxes, Loader
from tarfold.shards import UsageError

from support import encode, make_dataset, pixels, warnings_of

MASK = np.kron([[0, 1], [255, 0]], np.ones((10, 20))).astype("uint8")
BOXES = Boxes("bbox", pixels=True)
FLOATS = v2.ToDtype(torch.float32, scale=True)


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    records = [
        {"age": n, "image": encode(pixels(20, 40, seed=n)), "mask": encode(MASK), "y": n % 2}
        for n in range(4)
    ]
    ds = make_dataset(tmp_path_factory.mktemp("pictures"), records, label="y", folds=1)
    bbox = [[[1, 2, 9, 8], [30, 2, 38, 8]], [[1, 2, 9, 8]]] * 2
    return ds.with_columns({"bbox": bbox, "kinds": [[5, 6], [5]] * 2, "depth": [MASK] * 4})


@pytest.mark.parametrize("first", [[], [v2.ToImage()], [v2.ToPILImage(), v2.PILToTensor()]])
def test_masks_and_boxes_follow_the_image_and_other_values_stay(ds, first):
    names = ["image", "mask", "kinds", "age"]
    steps = [v2.RandomHorizontalFlip(1), v2.Resize((30, 60))]
    (expected,) = Loader(ds, 4, features=names, boxes=BOXES, augment=steps)
    transform = v2.Compose([*first, *steps])
    (batch,) = Loader(ds, 4, features=names, boxes=BOXES, transform=transform)
    assert batch["boxes"][0, 0].tolist() == [46.5, 3, 58.5, 12]
    assert (batch.pop("image") - expected.pop("image").float()).abs().mean() < 1
    for key, value in expected.items():
        assert type(batch[key]) is torch.Tensor and torch.equal(batch[key], value), key


def test_an_array_of_the_images_size_follows_it_too(ds):
    flip = v2.Compose([v2.ToImage(), v2.RandomVerticalFlip(1)])
    (batch,) = Loader(ds, 4, features=["image", "depth"], transform=flip)
    assert np.array_equal(batch["depth"][0, 0], MASK[::-1])


def test_a_box_that_is_cropped_away_is_not_valid_and_none_may_be_removed(ds):
    options = {"features": ["image"], "boxes": BOXES}
    (batch,) = Loader(ds, 4, transform=v2.RandomCrop((20, 40), (0, 0, 0, 0)), **options)
    assert batch["boxes.valid"].tolist() == [[True, True], [True, False]] * 2
    (batch,) = Loader(ds, 4, transform=v2.CenterCrop(20), **options)
    assert not batch["boxes.valid"].any()
    removing = v2.Compose([v2.CenterCrop(20), v2.SanitizeBoundingBoxes(labels_getter=None)])
    with pytest.raises(UsageError, match="has removed boxes"):
        list(Loader(ds, 4, transform=removing, **options))


@pytest.mark.parametrize("label", ["y", "labels"])
def test_mixup_mixes_the_images_as_it_does_the_labels(ds, label):
    options = {"features": ["age", "image", label], "augment": FLOATS}
    view = ds.select(np.argsort(ds.table()["age"])).rename({"y": label})
    (plain,) = Loader(view, 4, **options)
    (mixed,) = Loader(view, 4, batch_transform=v2.MixUp(alpha=9.0, num_classes=2), **options)
    share, images = mixed["__label__"][0, 0], plain["image"]
    assert 0 < share < 1 and torch.equal(mixed["age"], plain["age"])
    assert torch.allclose(mixed["image"], share * images + (1 - share) * images.roll(1, 0))
    assert torch.equal(mixed[label], plain["y"] if label == "y" else mixed["__label__"])


def test_a_batchs_boxes_are_not_left_behind_in_silence(ds):
    options = {"features": ["image"], "boxes": BOXES, "batch_transform": v2.Pad(1)}
    assert "cannot move a batch's boxes" in warnings_of(Loader, ds, 4, **options)
