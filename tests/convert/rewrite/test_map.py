"""A `map` that drops or splits records, `--resize`, and raw bfloat16."""

import imagecodecs
import numpy as np
import pytest
import torch

from tarfold.beam_jobs import convert, index, reshard
from tarfold.convert import read_tfrecords
from tarfold.loader import Dataset
from tarfold.shards import DataError, UsageError

from support import (
    assert_same,
    by_feature,
    convert_quietly,
    encode,
    indexed,
    numbered_records,
    pixels,
    tree,
    write_records,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def pieces(record):
    return [{"n": record["n"], "piece": at} for at in range(record["n"] % 3)]


def test_a_map_may_give_no_one_or_several_samples(tmp_path, request):
    source = write_records(tmp_path / "in", numbered_records(600))
    assert "give them a feature for --group" in convert_quietly(source, tmp_path / "a", map=pieces)
    found = (
        Dataset(tmp_path / "a")
        .table(["n", "piece"])
        .sort_by([("n", "ascending"), ("piece", "ascending")])
    )
    assert found.to_pylist() == [one for n in range(600) for one in pieces({"n": n})]
    with pytest.raises(DataError, match="no records"):
        convert(source, tmp_path / "none", map=lambda record: [])
    request.getfixturevalue("processes")
    convert(source, tmp_path / "b", map=pieces)
    assert tree(tmp_path / "a") == tree(tmp_path / "b")


def test_resize_shrinks_images_and_masks_and_nothing_else(tmp_path):
    classes = np.arange(96 * 64).reshape(64, 96, 1) // 7 % 2 * 200
    large = {
        "image": encode(pixels(64, 96), "JPEG", quality=95),
        "mask": encode(classes.astype(np.uint8)),
        "deep": imagecodecs.png_encode(pixels(96, 64).astype(np.uint16) * 257),
        "x": np.arange(30),
    }
    small = large | {"image": encode(pixels(16, 40), "JPEG")}
    source = write_records(tmp_path / "in", [large | {"id": 0}, small | {"id": 1}])
    convert(source, tmp_path / "whole", folds=2)
    convert(source, tmp_path / "a", resize=16)
    reshard(tmp_path / "whole", tmp_path / "b", resize=16)
    for folder in (tmp_path / "a", tmp_path / "b"):
        sample = by_feature(Dataset(folder))[0]
        assert np.abs(sample["image"] - pixels(16, 24).astype(int)).mean() < 6
        assert np.abs(sample["deep"] / 257 - pixels(24, 16)).mean() < 4
        assert (sample["mask"].shape, set(sample["mask"].flat)) == ((16, 24, 1), {0, 200})
        assert_same(sample["x"], large["x"])
        assert by_feature(Dataset(folder, False))[1]["image"] == small["image"]
    with pytest.raises(UsageError, match="--resize is for new shards"):
        index(source, tmp_path / "c", resize=16)


def test_resize_warns_of_boxes_in_pixels(tmp_path):
    source = write_records(tmp_path / "in", [{"image": encode(pixels()), "box/xmin": [3.0, 20.0]}])
    assert "'box/xmin' seems to count pixels" in convert_quietly(source, tmp_path / "out", resize=8)


def test_raw_bfloat16_is_float32_in_shards_and_in_place(make, tmp_path):
    values = torch.tensor([[1.5, -3e38], [1e-30, float("inf")]]).bfloat16()
    records, options = (
        [{"z": values.view(torch.uint8).numpy().tobytes()}],
        {"features": {"z": "bfloat16[2,2]"}},
    )
    ds, source = make(records, **options), tmp_path / "0/in.tfrec"
    for sample in (
        ds[0],
        indexed(source, tmp_path / "index", **options)[0],
        next(read_tfrecords(source, **options)),
    ):
        assert_same(sample["z"], values.float().numpy())
    with pytest.raises(DataError, match=r"record 0 .* has 8 bytes, but bfloat16\[3\] takes 6"):
        make(records, features={"z": "bfloat16[3]"})


def test_a_map_is_named_where_its_results_are_at_fault(tmp_path):
    rows, out = [{"id": 1, "x": 2}], tmp_path / "out"
    with pytest.raises(DataError, match=r"(?s)no records in what map returned.*return a dict"):
        convert(rows, out, map=lambda record: [])
    with pytest.raises(DataError, match=r"(?s)--id 'id' is not in what map returned.*--id ''"):
        convert(rows, out, id="id", map=lambda record: {"x": 3})
    convert(rows, out, id="", map=lambda record: {"x": 3})


def test_a_map_may_yield_its_samples(tmp_path):
    def yielding(record):
        yield from pieces(record)

    source = write_records(tmp_path / "in", numbered_records(9))
    convert(source, tmp_path / "a", map=pieces)
    convert(source, tmp_path / "b", map=yielding)
    assert Dataset(tmp_path / "a").table() == Dataset(tmp_path / "b").table()


def test_a_label_of_arrays_may_have_empty_ones(tmp_path):
    source = write_records(tmp_path / "in", numbered_records(9))
    convert(source, tmp_path / "a", map=lambda one: {"k": np.arange(one["n"] % 3)}, label="k")
    labels = Dataset(tmp_path / "a").table()["__label__"].to_pylist()
    assert sorted(labels) == [[]] * 3 + [[0]] * 3 + [[0, 1]] * 3
