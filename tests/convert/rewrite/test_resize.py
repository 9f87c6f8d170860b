"""`--resize` as a step of its own, and what it shares with a `map`."""

import io
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from tarfold.beam_jobs import convert, index, reshard
from tarfold.convert.rewrite.resize import Resize
from tarfold.loader import Boxes, Dataset, Loader
from tarfold.shards import DataError
from tarfold.shards.format.source_size import source_size

from support import (
    by_feature,
    convert_quietly,
    encode,
    make_dataset,
    pillow_pixels,
    pixels,
    warnings_of,
    write_records,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def shrink(record):
    return record | {"image": encode(pillow_pixels(record["image"])[::2, ::2])}


def photos(path, numbers):
    return write_records(
        path, [{"id": n, "image": encode(pixels(16, 16, seed=n))} for n in numbers]
    )


rewrites = pytest.mark.parametrize(
    "rewrite", [{"resize": 8}, {"map": shrink}], ids=["resize", "map"]
)


def test_only_images_that_are_too_large_get_new_bytes(tmp_path: Path) -> None:
    sample = {"large": encode(pixels(16, 32)), "small": encode(pixels(8, 40)), "text": "a"}
    features = list(make_dataset(tmp_path, [sample], folds=1).features.values())
    (result,) = Resize(8).apply(sample, features)
    assert pillow_pixels(result.pop("large")).shape == (8, 16, 3)
    assert result == {"small": sample["small"], "text": "a"}


@rewrites
def test_a_rewritten_dataset_knows_the_records_that_it_was_made_from(tmp_path, rewrite):
    source = photos(tmp_path / "in", range(4))
    convert(source, tmp_path / "plain")
    reshard(tmp_path / "plain", tmp_path / "resharded", **rewrite)
    convert(source, tmp_path / "converted", **rewrite)
    for out in (tmp_path / "resharded", tmp_path / "converted"):
        for options in ({}, rewrite):
            with pytest.raises(DataError, match="already has all the records"):
                convert(source, out, append=True, **options)
    said = convert_quietly(photos(tmp_path / "more", range(3, 6)), out, append=True, **rewrite)
    assert "1 of the 3 new records are in" in said


def test_another_map_may_append_the_same_records(tmp_path):
    source, out = photos(tmp_path / "in", range(4)), tmp_path / "out"
    convert(source, out, map=lambda record: record | {"question": "what?"})
    said = convert_quietly(source, out, append=True, map=lambda one: one | {"question": "where?"})
    assert "4 of the 4 new records are in" in said
    assert len(Dataset(out)) == 8


@rewrites
def test_the_options_for_a_tables_columns_hold_with_a_rewrite(tmp_path, rewrite):
    (table := tmp_path / "t.csv").write_text("id,note,code,age\n0,a,1.50,3\n1,b,2.50,4\n")
    out, features = tmp_path / "out", {"note": "skip", "code": "text"}
    convert(photos(tmp_path / "a", [0]), out, id="id", table=table, features=features, **rewrite)
    convert(photos(tmp_path / "b", [1]), out, append=True, table=table, **rewrite)
    assert set(Dataset(out).features) == {"id", "image", "code", "age"}
    assert [sample["code"] for sample in Dataset(out)] == ["1.50", "2.50"]
    convert(tmp_path / "a", tmp_path / "only", id="id", table=table, only="age", **rewrite)
    assert set(Dataset(tmp_path / "only").features) == {"id", "age"}


def test_only_is_about_what_a_map_returns(tmp_path):
    convert([{"x": 2}], tmp_path / "out", map=lambda one: one | {"y": one["x"] + 1}, only="y")
    assert Dataset(tmp_path / "out").table("y").to_pydict() == {"y": [3]}


def test_an_append_shrinks_as_the_dataset_was_shrunk_or_says_that_it_cannot(tmp_path):
    convert(photos(tmp_path / "a", [0]), tmp_path / "first", resize=8)
    reshard(tmp_path / "first", out := tmp_path / "out")
    assert not convert_quietly(photos(tmp_path / "b", [1]), out, append=True)
    said = warnings_of(index, photos(tmp_path / "c", [2]), out, append=True)
    assert "made with --resize 8, and the new images of 'image' keep their size" in said
    convert(photos(tmp_path / "d", [3]), out, append=True, resize=4)
    sides = {id: len(sample["image"]) for id, sample in by_feature(Dataset(out)).items()}
    assert sides == {0: 8, 1: 8, 2: 16, 3: 4}


@pytest.mark.parametrize("name", ["box2d", "faceKeyPoints", "object/x_min", "where"])
def test_places_in_pixels_get_a_warning_when_converting_and_when_loading(tmp_path, name):
    record = {"image": encode(pixels(16, 16)), name: [2.0, 2, 8, 8], "bbox/label": [7]}
    said = convert_quietly(write_records(tmp_path / "a", [record]), tmp_path / "out", resize=8)
    assert said.count("seems to count pixels") == (name != "where")
    index(tmp_path / "out", tmp_path / "again")
    for ds in map(Dataset, (tmp_path / "out", tmp_path / "again")):
        with pytest.warns(UserWarning, match=f"--resize 8 has shrunk .* not the boxes '{name}'"):
            Loader(ds, 1, boxes=Boxes(name, pixels=True))


def test_a_shrunk_file_notes_its_first_size_through_every_later_command(tmp_path):
    tifffile.imwrite(
        bands := io.BytesIO(),
        np.ones((32, 48, 300), "f4"),
        photometric="minisblack",
        planarconfig="contig",
    )
    (exif := Image.Exif())[270] = "long " * 4000
    Image.fromarray(pixels(32, 48)).save(jpeg := io.BytesIO(), "JPEG", exif=exif)
    large = {
        "jpeg": jpeg.getvalue(),
        "png": encode(pixels(32, 48), "PNG"),
        "deep": bytes(imagecodecs.png_encode(pixels(32, 48).astype("u2"))),
        "bands": bands.getvalue(),
    }
    convert([large | {"small": encode(pixels(8, 8))}], tmp_path / "a", resize=16)
    reshard(tmp_path / "a", tmp_path / "b", resize=8)
    index(tmp_path / "b", tmp_path / "c")
    files, decoded = Dataset(tmp_path / "c", decode=False)[0], Dataset(tmp_path / "c")[0]
    assert source_size(files["small"]) is None
    for name in large:
        assert source_size(memoryview(files[name])) == (32, 48)
        assert decoded[name].shape[:2] == (8, 12)
    Image.open(io.BytesIO(files["png"])).verify()
    image = Image.open(io.BytesIO(files["jpeg"]))
    assert image.getexif() == exif
    image.crop((0, 0, 4, 4)).save(cropped := io.BytesIO(), "JPEG")
    assert source_size(cropped.getvalue()) is None


def test_a_map_that_loses_the_way_back_to_the_source_is_not_silent(tmp_path):
    source = write_records(tmp_path / "in", [{"image": encode(pixels(32, 32)), "n": 1}])

    def said(function):
        return convert_quietly(source, tmp_path / "out", resize=8, map=function, overwrite=True)

    assert "image.affine ends at those" in said(lambda one: {"image": encode(pixels(8, 8))})
    for harmless in (lambda one: one | {"n": 2}, lambda one: {"n": 2}):
        assert "affine" not in said(harmless)


def test_arrays_are_not_left_at_their_size_in_silence(tmp_path):
    records = [{"bands": np.zeros((32, 32, 6), "float32")}]
    assert "--feature bands=image" in convert_quietly(records, tmp_path / "a", resize=8)
    said = convert_quietly(records, tmp_path / "b", resize=8, features={"bands": "image"})
    assert "shrinks only" not in said
