"""Boxes and instance masks follow their images, as in torchvision's v2 transforms."""

import numpy as np
import pytest
import torch
from torchvision import tv_tensors
from torchvision.ops import masks_to_boxes
from torchvision.transforms.v2 import functional as v2

from tarfold.loader import Boxes, Cache, CenterCrop, Dataset, Letterbox, Loader, RandomCrop, mix
from tarfold.loader.decode.crops import Seeds
from tarfold.shards import DecodeError, UsageError

from support import Steps, assert_same, encode, in_source_order, make_dataset, warnings_of

SIZE, COUNT, SIDES = (24, 32), 12, ("xmin", "ymin", "xmax", "ymax")
CROPS = {"none": None, "random": RandomCrop(), "centre": CenterCrop(0.6), "letterbox": Letterbox()}
FEATURES = ["image", "masks", "kinds"]


def scene(n):
    """Return an image's height and width, and its 0 to 3 boxes in pixels."""
    rng, (height, width) = np.random.default_rng(n), [(40, 64), (200, 150), (48, 48)][n % 3]
    corners = rng.integers(0, [width // 2, height // 2], (n % 4, 2))
    return height, width, np.hstack([corners, corners + rng.integers(10, 20, (n % 4, 2))])


def record(n):
    height, width, boxes = scene(n)
    masks = np.zeros((len(boxes), height, width), np.uint8)
    for mask, (left, top, right, bottom) in zip(masks, boxes, strict=True):
        mask[top:bottom, left:right] = 1
    image = np.full((height, width, 3), 60, np.uint8) + 190 * masks.any(0)[..., None].astype(
        np.uint8
    )
    fractions = (boxes / [width, height, width, height]).astype(np.float32)
    sizes = boxes[:, 2:] - boxes[:, :2]
    return {
        "image": encode(image, "JPEG" if n % 2 else "PNG"),
        "masks": [encode(mask) for mask in masks],
        "kinds": np.arange(len(boxes)) + 1,
        **{f"object/{side}": fractions[:, at] for at, side in enumerate(SIDES)},
        "yxyx": fractions[:, [1, 0, 3, 2]].ravel(),
        "coco": np.hstack([boxes[:, :2], sizes]).ravel(),
        "centres": Steps(list(np.hstack([boxes[:, :2] + sizes / 2, sizes]).astype(np.float32))),
    }


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    make_dataset(folder, list(map(record, range(COUNT))), features={"coco": "int64[-1,4]"})
    return folder / "out"


@pytest.fixture
def ds(folder):
    return in_source_order(Dataset(folder))


def batch_of(ds, crop="random", boxes=None, **options):
    options = {"image_size": SIZE, "features": FEATURES, "crop": CROPS[crop]} | options
    return next(iter(Loader(ds, COUNT, boxes=boxes or Boxes("object"), **options)))


def by_torchvision(n, crop):
    height, width, boxes = scene(n)
    boxes = tv_tensors.BoundingBoxes(
        boxes, format="XYXY", canvas_size=(height, width), dtype=torch.float
    )
    if crop == "letterbox":
        scale = min(SIZE[0] / height, SIZE[1] / width)
        inner = [round(height * scale), round(width * scale)]
        return v2.pad(
            v2.resize(boxes, inner), [(SIZE[1] - inner[1]) // 2, (SIZE[0] - inner[0]) // 2]
        )
    if crop == "none":
        return v2.resize(boxes, SIZE)
    *box, flip = CROPS[crop]._box(Seeds((0, 0, 102), np.array([n])).at(0), SIZE, height, width)
    boxes = v2.clamp_bounding_boxes(v2.resized_crop(boxes, *box, size=SIZE), clamping_mode="hard")
    return v2.horizontal_flip(boxes) if flip else boxes


@pytest.mark.parametrize("crop", CROPS)
def test_boxes_are_torchvisions_and_frame_their_masks_and_pixels(ds, either_code, crop):
    batch, kept = batch_of(ds, crop), 0
    assert batch["boxes"].shape == (COUNT, 3, 4)
    for n in range(COUNT):
        wanted, count = by_torchvision(n, crop), n % 4
        boxes, valid = batch["boxes"][n, :count], batch["boxes.valid"][n]
        torch.testing.assert_close(boxes, wanted.as_subclass(torch.Tensor), atol=1, rtol=0)
        assert valid.tolist() == (boxes[:, 2:] - boxes[:, :2] > 0.01).all(1).tolist() + [False] * (
            3 - count
        )
        for box, mask in zip(boxes, batch["masks"][n, :count], strict=True):
            if (box[2:] - box[:2]).min() > 3:
                framed = masks_to_boxes(mask)[0] + torch.tensor([0, 0, 1, 1])
                torch.testing.assert_close(framed, box, atol=1.1, rtol=0)
                x, y = ((box[:2] + box[2:]) / 2).int()
                assert batch["image"][n, 0, y, x] > 180
                kept += 1
    assert kept >= 5
    assert (batch["boxes.valid"].sum() < batch["kinds.length"].sum()) == (
        crop in ("random", "centre")
    )


def test_every_way_to_store_or_load_them_gives_the_same(ds, folder):
    spellings = [
        Boxes("yxyx", "yxyx"),
        Boxes("coco", "xywh", True),
        Boxes("centres", "cxcywh", True),
    ]
    for crop in CROPS:
        wanted = batch_of(ds, crop)
        for boxes in spellings:
            torch.testing.assert_close(batch_of(ds, crop, boxes), wanted, atol=1e-3, rtol=0)
        assert_same(batch_of(ds, crop, transform=dict), wanted)
        cached = in_source_order(Dataset(folder, cache=Cache(decoded=True)))
        for _ in range(2):
            assert_same(batch_of(cached, crop), wanted)
    halves = mix([ds.select(range(0, COUNT, 2)), ds.select(range(1, COUNT, 2))])
    assert torch.equal(batch_of(halves, "letterbox")["boxes"], wanted["boxes"])


def test_a_letterbox_has_zeros_around_the_whole_image_also_from_a_cache(ds, folder, either_code):
    cached = in_source_order(Dataset(folder, cache=Cache(decoded=True)))
    for view in (ds, cached, cached):
        images = next(iter(Loader(view, 6, image_size=SIZE, crop=Letterbox(), features=["image"])))[
            "image"
        ]
        spans = masks_to_boxes(images.amin(1) > 0).tolist()
        assert spans == [[0, 2, 31, 21], [7, 0, 24, 23], [4, 0, 27, 23]] * 2
        assert (images > 0).sum() == 2 * 3 * (32 * 20 + 18 * 24 + 24 * 24)


@pytest.mark.parametrize("transform", [None, dict])
def test_with_collate_list_what_varies_stays_a_list_of_tensors(ds, transform):
    batch = batch_of(ds, "none", image_size=None, collate="list", transform=transform)
    assert batch.keys() == {*FEATURES, "boxes", "boxes.valid", "__index__", "__mask__"}
    for n in range(COUNT):
        height, width, boxes = scene(n)
        assert torch.equal(batch["image"][n].permute(1, 2, 0), torch.from_numpy(ds[n]["image"]))
        np.testing.assert_allclose(batch["boxes"][n], boxes, atol=1e-3)
        assert batch["kinds"][n].tolist() == [1, 2, 3][: n % 4]
        assert batch["boxes.valid"][n].tolist() == [True] * (n % 4)
        assert batch["masks"][n].shape[:2] == (n % 4, 1)
        assert not n % 4 or batch["masks"][n].shape[2:] == (height, width)
    assert batch_of(ds, collate="list")["image"].shape == (COUNT, 3, *SIZE)


def test_a_crop_that_would_leave_boxes_behind_warns_with_the_option(ds):
    def said(features, **options):
        return warnings_of(
            Loader, ds, 4, image_size=SIZE, crop=RandomCrop(), features=features, **options
        )

    assert "give boxes=Boxes('object')" in said(None)
    assert not said(None, boxes=Boxes("object"))
    assert not said(["image"])


def test_a_wrong_order_or_unit_is_noticed(ds, make):
    slips = {
        "is `order` right": Boxes("coco", pixels=True),
        "say pixels=True": Boxes("coco", "xywh"),
        "say pixels=False": Boxes("object", pixels=True),
        "make no whole boxes": Boxes("kinds"),
    }
    for reason, boxes in slips.items():
        with pytest.raises(DecodeError, match=reason):
            batch_of(ds, boxes=boxes)
    masked = batch_of(ds, boxes=Boxes("kinds"), on_error="mask")
    assert masked["__mask__"].tolist() == [n % 4 == 0 for n in range(COUNT)]
    for reason, options in {
        r"(?s)no feature 'bbox'.*Boxes\('object'\)": {"boxes": Boxes("bbox")},
        "no list of boxes": {"boxes": Boxes("image")},
        "need an image to follow": {"features": ["kinds"]},
    }.items():
        with pytest.raises(UsageError, match=reason):
            batch_of(ds, **options)


def test_collate_list_leaves_the_axes_of_what_a_transform_has_rearranged(ds):
    def rearrange(sample):
        masks = [torch.from_numpy(one).permute(2, 0, 1) for one in sample["masks"]]
        return {"image": sample["image"].transpose(2, 0, 1), "masks": masks}

    wanted, found = (
        batch_of(ds, "none", image_size=None, collate="list", transform=one)
        for one in (None, rearrange)
    )
    torch.testing.assert_close([found["image"], found["masks"]], [wanted["image"], wanted["masks"]])


def test_steps_with_differing_numbers_of_boxes_are_refused(make):
    sides = {f"region/{side}": Steps([[0.5], [0.5, 0.5]]) for side in SIDES}
    with pytest.raises(UsageError, match="no list of boxes"):
        Loader(make([sides | {"image": record(0)["image"]}]), 1, boxes=Boxes("region"))
