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


@pytest.mark.parametrize("last", [[], [v2.ToImage(), v2.ToPureTensor()]])
def test_masks_and_boxes_follow_the_image_and_other_values_stay(ds, last):
    names = ["image", "mask", "kinds", "age"]
    steps = [v2.RandomHorizontalFlip(1), v2.Resize((30, 60))]
    (expected,) = Loader(ds, 4, features=names, boxes=BOXES, augment=steps)
    transform = v2.Compose([*steps, *last])
    (batch,) = Loader(ds, 4, features=names, boxes=BOXES, transform=transform)
    assert batch["boxes"][0, 0].tolist() == [46.5, 3, 58.5, 12]
    assert (batch.pop("image") - expected.pop("image").float()).abs().mean() < 1
    for key, value in expected.items():
        assert type(batch[key]) is torch.Tensor and torch.equal(batch[key], value), key


def test_a_leading_to_image_takes_every_array_for_an_image_and_gets_a_warning_for_masks(ds):
    flip = v2.Compose([v2.ToImage(), v2.RandomVerticalFlip(1), FLOATS])
    with pytest.warns(UserWarning, match="ToImage makes images of 'mask' too"):
        (batch,) = Loader(ds, 4, features=["image", "mask", "depth"], transform=flip)
    assert np.allclose(batch["depth"][0, 0], MASK[::-1] / 255)
    assert torch.equal(batch["mask"], batch["depth"])


def test_a_box_that_is_cropped_away_is_not_valid_and_none_may_be_removed(ds):
    options = {"features": ["image"], "boxes": BOXES}
    (batch,) = Loader(ds, 4, transform=v2.ConvertBoundingBoxFormat("CXCYWH"), **options)
    assert batch["boxes"][0, 1].tolist() == [34, 5, 8, 6]
    assert batch["boxes.valid"].tolist() == [[True, True], [True, False]] * 2
    (batch,) = Loader(ds, 4, transform=v2.CenterCrop(20), **options)
    assert not batch["boxes.valid"].any()
    removing = v2.Compose([v2.CenterCrop(20), v2.SanitizeBoundingBoxes()])
    with pytest.raises(UsageError, match="would part boxes from their labels"):
        Loader(ds, 4, transform=removing, **options)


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


def test_what_does_not_move_with_the_pixels_gets_a_warning(ds):
    def said(**options):
        return warnings_of(Loader, ds, 4, features=["image", "depth"], boxes=BOXES, **options)

    assert "and not 'depth', 'boxes'." in said(batch_transform=v2.Pad(1))
    assert "and not 'depth'." in said(transform=v2.Pad(1))
    assert not said(batch_transform=FLOATS, transform=v2.ColorJitter(0.5))


def test_a_row_that_is_blended_with_a_masked_one_is_masked(ds):
    def hide(sample):
        return sample | {"__mask__": sample["__index__"] != 1}

    mixing = v2.Compose([FLOATS, v2.MixUp(num_classes=2)])
    (batch,) = Loader(ds, 4, features=["image"], transform=hide, batch_transform=mixing)
    assert batch["__mask__"].tolist() == [True, False, False, True]


def test_a_batchs_images_are_found_in_a_sequential_and_beside_the_users_steps(ds):
    flip, (plain,) = v2.RandomHorizontalFlip(1), Loader(ds, 4, features=["image"])
    for steps in (torch.nn.Sequential(flip), v2.Compose([flip, dict])):
        (batch,) = Loader(ds, 4, features=["image"], batch_transform=steps)
        assert torch.equal(batch["image"], plain["image"].flip(-1))
