"""A recipe that would go wrong gets a warning or a refusal, and their advice works."""

import numpy as np
import pytest
import torch
from torchvision import models, tv_tensors
from torchvision.transforms import v2

from tarfold.loader import Dataset, Letterbox, Loader
from tarfold.shards import DecodeError, UsageError

from support import convert_quietly, encode, pixels, warnings_of

IMAGE = pixels(32, 32)
FLOATS = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guards") / "out"
    record = {
        "image": encode(IMAGE),
        "small": encode(pixels(8, 8)),
        "grey": encode(IMAGE[..., 0]),
        "mask": encode(np.ones((32, 32), "uint8")),
        "small_mask": encode(np.ones((8, 8), "uint8")),
        "frames": [encode(IMAGE)] * 2,
    }
    convert_quietly([record], folder, features={"grey": "image"})
    return Dataset(folder)


def refusal(ds, features="image", **options):
    with pytest.raises(UsageError) as caught:
        Loader(ds, 1, features=features.split(), **options)
    return caught.value


def said(ds, features="image", **options):
    return warnings_of(Loader, ds, 1, features=features.split(), **options)


def test_a_refused_step_runs_where_the_advice_puts_it(ds):
    first, later = v2.CenterCrop(9), [v2.RandomInvert(1), *FLOATS, v2.Normalize([0.5], [0.2])]
    fix = refusal(ds, augment=[first, *later]).fix
    assert "all later ones" in fix and "transform=v2.Compose([...])" in fix
    options = {"augment": first, "transform": v2.Compose(later)}
    assert not said(ds, **options)
    (batch,) = Loader(ds, 1, features=["image"], **options)
    assert torch.equal(batch["image"][0], v2.Compose([v2.ToImage(), first, *later])(IMAGE))


@pytest.mark.parametrize(
    ("recipe", "words"),
    [
        (v2.RandomChoice([v2.CutMix(), v2.MixUp()]), "batch_transform="),
        (v2.SanitizeBoundingBoxes(), "'boxes.valid'"),
        (Letterbox(), "crop="),
        ({"image": v2.CenterCrop(9)}, "one recipe"),
        (models.ResNet50_Weights.DEFAULT.transforms, "weights.transforms()"),
    ],
)
def test_what_suits_no_transform_either_has_advice_of_its_own(ds, recipe, words):
    assert words in refusal(ds, augment=recipe).fix


def test_a_transform_that_would_pass_over_the_arrays_gets_one_warning(ds):
    transform = v2.Compose([v2.Pad(4), *FLOATS, dict])
    assert said(ds, transform=transform).count("torchvision's Pad leaves as they are") == 1


def test_a_transform_that_takes_arrays_gets_no_warning(ds):
    class OwnPad(v2.Pad):
        _transformed_types = (np.ndarray,)

    for first in (v2.ToPILImage(), v2.Compose(FLOATS), v2.Lambda(abs), OwnPad(1), dict):
        assert not said(ds, transform=v2.Compose([first, v2.Pad(4)]))
    assert not said(ds, batch_transform=v2.Pad(4))


@pytest.mark.parametrize("other", ["small", "small_mask"])
@pytest.mark.parametrize(
    "step",
    [v2.RandomCrop(8), v2.RandomApply([v2.CenterCrop(8)]), v2.RandomRotation(9, center=(1, 1))],
)
def test_pictures_of_two_sizes_that_would_show_other_parts_get_a_warning(ds, other, step):
    recipe = [v2.RandomHorizontalFlip(), step, v2.Resize((8, 8))]
    assert said(ds, f"image {other}", augment=recipe).count(f"{other!r} differs in size") == 1


def test_pictures_that_stay_aligned_get_no_warning(ds):
    crop = v2.RandomCrop(8)
    assert not said(ds, "image grey mask frames", augment=crop)
    assert not said(ds, "image small", augment=[v2.RandomHorizontalFlip(), v2.RandomRotation(9)])
    assert not said(ds, "image small", augment=[v2.ColorJitter(1), v2.Resize(16), crop])
    assert not said(ds, "image small", augment=crop, image_size=(16, 16))


def test_a_crop_that_is_too_large_advises_padding_or_a_resize(ds, make):
    advice = "pad_if_needed=True, or a Resize before it"
    assert refusal(ds, augment=v2.RandomCrop(33)).fix == advice
    varied = make([{"image": encode(pixels(side, side), "JPEG")} for side in (8, 32)])
    with pytest.raises(DecodeError, match=r"^augment does not fit 'image' .* 8 x 8") as caught:
        list(Loader(varied, 2, augment=v2.RandomCrop(16)))
    assert advice in caught.value.fix


def test_results_of_differing_sizes_are_traced_to_their_step(ds):
    turning = [v2.Resize(10), v2.RandomRotation((45, 45), expand=True), v2.Pad(1)]
    found = refusal(ds, augment=turning).found
    assert found == "RandomRotation with expand=True gives sizes such as 18 x 18"
    found = refusal(ds, augment=v2.RandomApply([v2.CenterCrop(9)])).found
    assert found.startswith("RandomApply gives") and "9 x 9" in found and "32 x 32" in found


def test_a_fill_that_a_mask_of_bytes_cannot_hold_advises_255(ds):
    padding = {"augment": v2.Pad(1, fill={tv_tensors.Image: 0, tv_tensors.Mask: -100})}
    for options in (padding, {"image_size": (8, 8), "crop": Letterbox(mask_fill=-100)}):
        assert "ignore_index=255" in refusal(ds, "image mask", **options).fix


def test_the_matrix_of_a_list_of_frames_is_refused_with_advice(ds):
    assert "'frames' alone" in refusal(ds, "frames.affine").fix


@pytest.mark.parametrize(
    "target", [IMAGE[..., :1].astype("uint16") * 200, IMAGE[..., :1] / np.float32(-7), IMAGE]
)
def test_a_target_that_is_converted_as_a_mask_follows_only_the_geometry(tmp_path, target):
    record = {"image": encode(IMAGE), "target": target}
    convert_quietly([record], tmp_path / "out", features={"target": "mask"})
    moves = [v2.CenterCrop(16), v2.RandomHorizontalFlip(1), v2.Resize(32)]
    recipe = [*moves, v2.ColorJitter(1), v2.GaussianBlur(3), *FLOATS, v2.Normalize([1], [2])]
    (batch,) = Loader(Dataset(tmp_path / "out"), 1, augment=recipe)
    expected = target[8:24, 23:7:-1].repeat(2, 0).repeat(2, 1)
    np.testing.assert_array_equal(
        batch["target"][0].permute(1, 2, 0).numpy(), expected, strict=True
    )
