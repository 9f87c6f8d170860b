"""Folds are balanced, and depend on nothing but the seed, the labels and the ids."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tarfold.convert.folds import deal_folds, identities, interleave
from tarfold.loader import Dataset
from tarfold.shards import DataError

from support import convert_quietly, in_source_order, numbered_records, write_records

CLASS_SIZES = st.lists(st.integers(1, 120), min_size=1, max_size=15)


def labels_of(sizes):
    return np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))


@given(CLASS_SIZES, st.integers(1, 12), st.integers(0, 2**63 - 1))
def test_every_class_and_every_folds_size_is_within_one(sizes, folds, seed):
    labels = labels_of(sizes)
    dealt = deal_folds(labels, identities(None, len(labels)), folds, seed)
    counts = np.zeros((len(sizes), folds), int)
    np.add.at(counts, (labels, dealt), 1)
    assert dealt.min() >= 0
    assert np.ptp(counts, axis=1).max() <= 1
    assert np.ptp(counts.sum(axis=0)) <= 1


@given(CLASS_SIZES, st.integers(0, 1000))
def test_any_run_of_a_fold_has_the_folds_mix_of_classes(sizes, seed):
    labels = labels_of(sizes)
    order = interleave(labels, identities(None, len(labels)), seed)
    assert sorted(order) == list(range(len(labels)))
    seen = np.cumsum(np.eye(len(sizes))[labels[order]], axis=0)
    shares = np.array(sizes) / len(labels)
    expected = np.arange(1, len(labels) + 1)[:, None] * shares
    assert (np.abs(seen - expected) <= 1 + len(sizes) * shares).all()


def folds_by(ds, key):
    return {str(row[key]): row["__fold__"] for row in ds.table().to_pylist()}


def test_with_ids_the_folds_ignore_the_payload_and_the_records_order(make):
    records = numbered_records(200)
    others = [{"n": str(one["n"]), "label": one["label"], "x": b"\xff"} for one in records[::-1]]
    folds = folds_by(make(records, label="label", id="n"), "n")
    assert folds_by(make(others, label="label", id="n"), "n") == folds
    assert folds_by(make(records, label="label", id="n", seed=1), "n") != folds


def test_without_a_label_the_folds_are_equal_and_shuffled(make):
    ds = make(numbered_records(103))
    assert [len(ds.folds([fold])) for fold in range(5)] == [21, 21, 21, 20, 20]
    assert len({n % 5 for n in ds.folds([0]).table()["n"].to_pylist()}) == 5
    assert (ds.classes, "__label__" in ds[0]) == ([], False)


@pytest.mark.parametrize(
    ("values", "classes", "positions"),
    [
        ([3, 0, 3], [0, 1, 2, 3], [3, 0, 3]),
        ([1, -1], [-1, 1], [1, 0]),
        ([70_000, 5], [5, 70_000], [1, 0]),
        ([">50K", "<=50K", "é", ""], ["", "<=50K", ">50K", "é"], [2, 1, 3, 0]),
        ([2.0, 0.0, float("nan")], [0, 1, 2], [2, 0, -1]),
        ([1, None, np.empty(0, int)], [0, 1], [1, -1, -1]),
    ],
)
def test_labels_become_positions_in_the_classes(make, values, classes, positions):
    ds = make([{"y": value, "other": 0} for value in values], label="y")
    assert ds.classes == classes
    assert [sample["__label__"] for sample in in_source_order(ds)] == positions
    assert len(ds.unlabelled()) == positions.count(-1)


@pytest.mark.parametrize(
    ("value", "message"),
    [(0.5, "is no class"), ([1, 2], "one number or short text"), (b"\xff", "raw bytes")],
)
def test_a_label_that_is_no_class_is_refused(make, value, message):
    with pytest.raises(DataError, match=message):
        make([{"y": value}], label="y")


def test_a_rare_class_gets_a_warning_with_its_count(tmp_path):
    source = write_records(tmp_path / "in", [{"y": y} for y in ["common"] * 9 + ["rare"] * 2])
    assert "'rare' (2)" in convert_quietly(source, tmp_path / "out", label="y")
    assert "some folds are empty" in convert_quietly(source, tmp_path / "many", folds=12)
    assert len(Dataset(tmp_path / "many").split(11)[1]) == 0
