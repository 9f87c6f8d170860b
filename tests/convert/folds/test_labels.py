"""Kinds of label, and what `__label__` is for each."""

import json

import numpy as np
import pytest
import torch

from tarfold.loader import Dataset, Loader
from tarfold.shards import DataError, UsageError

from support import assert_same, convert_quietly, in_source_order, write_records

NO_INTS = np.empty(0, int)


@pytest.fixture
def labelled(make):
    def labelled(values, **options):
        records = [{"y": value, "n": n} for n, value in enumerate(values)]
        return in_source_order(make(records, **{"label": "y", **options}))

    return labelled


def kind(ds):
    return ds._selection.reader.manifest.label_kind


@pytest.mark.parametrize(
    ("values", "classes", "positions"),
    [
        ([3, 0, 3], [0, 1, 2, 3], [3, 0, 3]),
        ([1, -1], [-1, 1], [1, 0]),
        ([70_000, 5], [5, 70_000], [1, 0]),
        ([">50K", "<=50K", "é", ""], ["", "<=50K", ">50K", "é"], [2, 1, 3, 0]),
        (["Credit Card", "Cash", "No Charge"], ["Cash", "Credit Card", "No Charge"], [1, 0, 2]),
        ([2.0, 0.0, float("nan")], [0, 1, 2], [2, 0, -1]),
        ([1, None, NO_INTS], [0, 1], [1, -1, -1]),
        ([[0, 0, 1], [1, 0, 0], None], [0, 1, 2], [2, 0, -1]),
    ],
)
def test_a_class_becomes_its_position(labelled, values, classes, positions):
    ds = labelled(values)
    assert (kind(ds), ds.classes) == ("class", classes)
    assert_same([sample["__label__"] for sample in ds], positions)
    assert_same(next(iter(Loader(ds, len(ds))))["__label__"], torch.tensor(positions))
    assert len(ds.unlabelled()) == positions.count(-1)


@pytest.mark.parametrize(
    ("values", "classes"),
    [
        ([[2, 0, 2], [1], NO_INTS], [0, 1, 2]),
        (["0|2", "1", ""], [0, 1, 2]),
        (["0 2", "1", ""], [0, 1, 2]),
        (["[0, 2]", "[1]", "[]"], [0, 1, 2]),
        ([[1.0, 0.0, 1.0], [0.0, 1.0, 0.0], [0.0] * 3], [0, 1, 2]),
        ([["a b", "d"], ["c"], []], ["a b", "c", "d"]),
        (["a b|d", "c", ""], ["a b", "c", "d"]),
        (["['a b', 'd']", "['c']", "[]"], ["a b", "c", "d"]),
        (['["a|b","d"]', '["c"]', "[ ]"], ["a|b", "c", "d"]),
    ],
)
@pytest.mark.parametrize("transform", [None, dict])
def test_several_labels_become_a_multi_hot_row(labelled, values, classes, transform):
    ds, hot = (
        labelled([*values, None]),
        torch.tensor([[1.0, 0, 1], [0, 1, 0], [0, 0, 0], [0, 0, 0]]),
    )
    assert (kind(ds), ds.classes, len(ds.unlabelled())) == ("multi", classes, 1)
    assert_same(next(iter(Loader(ds, 4, transform=transform)))["__label__"], hot)
    assert_same(ds[0]["__label__"], hot[0].numpy())
    assert ds.table()["__label__"].to_pylist() == [[0, 2], [1], [], None]


def test_words_that_recombine_are_several_labels(labelled):
    ds = labelled(["haze", "haze road", "road", "road water", "haze road water"])
    assert (kind(ds), ds.classes) == ("multi", ["haze", "road", "water"])


def test_a_quantity_is_its_own_label(labelled):
    ds = labelled([0.5, -2.0, float("nan"), None, float("inf")])
    assert (kind(ds), ds.classes, len(ds.unlabelled())) == ("continuous", [], 2)
    expected = torch.tensor([0.5, -2, np.nan, np.nan, np.inf])
    assert_same(next(iter(Loader(ds, 5)))["__label__"], expected)
    assert kind(labelled(np.arange(200.0).tolist())) == "continuous"
    assert kind(labelled([100_000 + 7 * n for n in range(200)])) == "continuous"
    assert kind(labelled(list(range(200)))) == "class"


def test_the_user_can_override_the_kind(labelled):
    assert labelled(["0 5", "1"], label_kind="class").classes == ["0 5", "1"]
    assert labelled([0, 1], label_kind="multi")[1]["__label__"].tolist() == [0, 1]
    assert labelled(["a b", "c d"], label_kind={"y": "multi"}).classes == ["a", "b", "c", "d"]
    assert_same([one["__label__"] for one in labelled([7, 9], label_kind="continuous")], [7.0, 9.0])
    with pytest.raises(UsageError, match="class, multi or continuous"):
        labelled([1], label_kind="ordinal")


@pytest.mark.parametrize(
    ("value", "wanted", "message"),
    [
        (0.5, "class", "holds fractions"),
        ([1, 2], "class", "has 2 values in one record"),
        ([0.5, 2.0], None, "holds fractions"),
        ("cat", "continuous", "holds text"),
        (b"\xff", None, "raw bytes"),
        ("long " * 1000, None, "the limit for a text is 4,096 bytes"),
        (float("nan"), None, "has no values"),
    ],
    ids=range(7),
)
def test_what_cannot_be_the_label_is_refused(labelled, value, wanted, message):
    with pytest.raises(DataError, match=message):
        labelled([value], label_kind=wanted)


def test_classes_from_numbers_the_classes_as_another_dataset_does(tmp_path, labelled):
    convert_quietly(
        write_records(tmp_path / "in", [{"y": y} for y in "abc"]), tmp_path / "all", label="y"
    )
    ds = labelled(["c", "b"], classes_from=tmp_path / "all")
    assert (ds.classes, [one["__label__"] for one in ds]) == (["a", "b", "c"], [2, 1])
    assert labelled(["c"], label=None, classes_from=tmp_path / "all").classes == ["a", "b", "c"]
    with pytest.raises(DataError, match="that --classes-from lacks: 'd'"):
        labelled(["a", "d"], classes_from=tmp_path / "all")


def test_a_rare_class_gets_a_warning_with_its_count(tmp_path):
    source = write_records(tmp_path / "in", [{"y": y} for y in ["common"] * 9 + ["rare"] * 2])
    assert "'rare' (2)" in convert_quietly(source, tmp_path / "out", label="y")
    assert "some folds are empty: 11" in convert_quietly(source, tmp_path / "many", folds=12)
    assert len(Dataset(tmp_path / "many").split(11)[1]) == 0
    assert json.loads((tmp_path / "out/manifest.json").read_text())["label_kind"] == "class"
