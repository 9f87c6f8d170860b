"""What a notebook shows of a loader."""

import re

import numpy as np
import pytest
import torch
from IPython.core.formatters import DisplayFormatter
from torchvision.transforms import v2

from tarfold.loader import Boxes, Dataset, Loader, mix

from support import convert_quietly, encode, make_dataset, numbered_records, pixels
from support.pages import ATTACK, Page

FLOATS = [v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5, 0.4, 0.3], [0.2, 0.1, 0.3])]


def shown(loader):
    kinds, _ = DisplayFormatter().format(loader)
    page = Page(kinds["text/html"])
    page.text = " ".join(page.text.split())
    return page


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    records = [
        {"image": encode(pixels(seed=n)), "kind": [ATTACK, "cat"][n % 2], "says": f"{ATTACK} {n}"}
        for n in range(24)
    ]
    return make_dataset(tmp_path_factory.mktemp("photos"), records, label="kind")


@pytest.mark.parametrize("persistent", [False, True])
def test_it_shows_the_next_batch_and_does_not_move(photos, persistent):
    def make():
        options = {"augment": v2.RandomResizedCrop(16), "persistent": persistent}
        return Loader(photos, 4, shuffle=True, **options)

    loader, unseen = make(), make()
    for one in (loader, unseen):
        one.load_state_dict(one.state_dict() | {"epoch": 1, "step": 4})
    for epoch, step in ((1, 4), (2, 0)):
        before = loader.state_dict(), loader.stats()["samples"]
        page = shown(loader)
        assert (loader.state_dict(), loader.stats()["samples"]) == before
        assert (
            f"6 steps of 4 per epoch, from 24 samples. Its next batch is step {step}" in page.text
        )
        assert f"step {step} of epoch {epoch}:" in page.text
        assert "image uint8 [4, 3, 16, 16]" in page.text
        batches = list(zip(loader, unseen, strict=True))
        assert all(torch.equal(ours["image"], theirs["image"]) for ours, theirs in batches)
        assert np.array_equal(page.pictures, batches[0][0]["image"].permute(0, 2, 3, 1))


def test_showing_it_during_a_pass_changes_neither_that_nor_the_state(photos):
    loader, seen = Loader(photos, 4), []
    for step, batch in enumerate(loader, 1):
        shown(loader)
        assert loader.state_dict()["step"] == step % 6
        seen += batch["__index__"].tolist()
    assert seen == list(range(24))


def test_an_epoch_of_one_step_stays_too_and_padding_is_marked(photos):
    loader = Loader(photos.select([0, 1, 2]), 4)
    assert shown(loader).text.count(", masked") == 1
    assert loader.state_dict()["epoch"] == 0


def test_classes_and_captions_stand_by_their_pictures_and_stay_text(photos):
    page = shown(Loader(photos, 4))
    assert not {"script"} & {tag for tag, _ in page.tags} and len(page.all("img")) == 4
    for row in range(4):
        assert f"{photos[row]['kind']} row {row} {photos[row]['says']}" in page.text


@pytest.mark.parametrize(
    "options",
    [
        {"augment": FLOATS},
        {"augment": FLOATS, "device": "meta"},
        {"augment": v2.ToDtype(torch.bfloat16, scale=True)},
        {"collate": "list"},
        {"transform": lambda sample: {"x": sample["image"]}},
        {"batch_transform": lambda batch: {"pixel_values": batch["image"] / 255}},
    ],
    ids=["normalised", "on a device", "bfloat16", "listed", "renamed", "scaled"],
)
def test_pictures_keep_their_colours_in_any_form(photos, options):
    page = shown(Loader(photos, 2, **options))
    assert abs(np.array(page.pictures) - [photos[row]["image"] for row in range(2)]).max() <= 1
    assert "stretched" not in page.text


def test_levels_that_it_cannot_undo_are_said_to_be_stretched(photos):
    page = shown(Loader(photos, 2, batch_transform=lambda batch: {"x": batch["image"] - 99.5}))
    assert "The levels of x are stretched" in page.text
    assert [(one.min(), one.max()) for one in page.pictures] == [(0, 255)] * 2


@pytest.mark.parametrize("collate", ["stack", "list"])
def test_masks_and_boxes_are_drawn_where_the_recipe_has_put_them(tmp_path, collate):
    mask = np.zeros((48, 96), np.uint8)
    mask[:, :24] = 2
    record = {"image": encode(np.zeros((48, 96, 3), np.uint8)), "mask": encode(mask)}
    ds = make_dataset(tmp_path, [record | {"bbox": [0.5, 0.25, 0.75, 0.75]}], folds=1)
    flip = v2.RandomHorizontalFlip(1)
    page = shown(Loader(ds, 1, augment=flip, boxes=Boxes("bbox"), collate=collate))
    (picture,) = page.pictures
    assert picture[48, 170, 1] > 60 and picture[48, [20, 70, 120]].max() < 20
    assert picture[48, 48:50, 0].max() > 120 and picture[24:26, 70, 0].max() > 120
    assert "with mask , boxes drawn in" in page.text


def test_a_window_shows_its_frames_in_order(tmp_path):
    frames = [encode(np.full((8, 8, 3), 10 * step, np.uint8)) for step in range(3)]
    steps = make_dataset(tmp_path, [{"camera": frames}], folds=1).windows({"camera": [-1, 0]})
    page = shown(Loader(steps, 3))
    assert [one[0, 0, 0] for one in page.pictures] == [0, 0, 0, 10, 10, 20]


def test_without_pictures_it_has_the_keys_and_the_first_values(tmp_path):
    ds = make_dataset(tmp_path, numbered_records(20), folds=1)
    page = shown(Loader(mix([ds.packed("x", 48)] * 2), 2))
    assert re.search(r"x.position int64 \[2, 48\] 0 to 23 0 1 2 3 4 5 6 7 \.\.\.", page.text)
    assert "__mask__ bool [2] 100% true" in page.text and not page.all("figure")


def test_a_loader_without_steps_says_why(photos):
    assert "24 samples do not fill one batch of 64" in shown(Loader(photos, 64, True)).text


def test_classes_in_floats_are_drawn_in_and_gaps_in_bands_are_named(tmp_path):
    bands = np.ones((16, 16, 4), "float32")
    bands[0, 0], bands[1, 1] = np.nan, 7
    records, kinds = (
        [{"bands": bands, "y": np.eye(16, dtype="float32")}],
        {"bands": "image", "y": "mask"},
    )
    convert_quietly(records, tmp_path / "out", features=kinds)
    text = shown(Loader(Dataset(tmp_path / "out"), 1)).text
    assert "with y drawn in" in text and "1 to 7, and NaN" in text
