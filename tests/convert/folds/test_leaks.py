"""Copies, repeated ids and outside data never reach a validation fold in silence."""

import json

import numpy as np
import pytest

from tarfold.loader import Dataset, Loader
from tarfold.shards import DataError

from support import convert_quietly, encode, numbered_records, pixels, write_records


def photo(n, **changes):
    image = encode(pixels(4, 4, seed=n))
    return {"id": f"p{n}", "y": n % 2, "patient": n // 2, "image": image, "note": "a"} | changes


def leaks(folder):
    return {one["kind"]: one for one in json.loads((folder / "manifest.json").read_text())["leaks"]}


def ids(view):
    return view.table()["id"].to_pylist()


@pytest.fixture
def source(tmp_path):
    copies = [photo(n, id=f"copy{n}", y=0, note="b") for n in range(10)]
    namesakes = [photo(100 + n, id=f"p{n}") for n in range(5, 15)]
    return write_records(tmp_path / "in", [photo(n) for n in range(60)] + copies + namesakes)


def test_copies_and_repeated_ids_that_cross_folds_are_reported(source, tmp_path):
    warnings = convert_quietly(source, tmp_path / "out", label="y", id="id")
    ds, found = Dataset(tmp_path / "out", decode=False), leaks(tmp_path / "out")
    folds = ds.table()["__fold__"].to_pylist()
    for kind, feature in (("content", "image"), ("id", "id")):
        seen = {}
        for sample in ds:
            seen.setdefault(sample[feature], set()).add(folds[sample["__index__"]])
        crossing = sum(len(where) > 1 for where in seen.values())
        assert (found[kind]["sets"], found[kind]["samples"]) == (10, 20)
        assert found[kind]["crossing_sets"] == crossing > 0
        one, other = found[kind]["examples"][0]
        assert ds[one][feature] == ds[other][feature] and folds[one] != folds[other]
        assert f"{crossing} sets cross folds, such as row {one} ('" in warnings
    assert "--group-duplicates" in warnings


@pytest.mark.parametrize("group", [None, "patient"])
def test_group_duplicates_keeps_each_chain_of_copies_in_one_fold(source, tmp_path, group):
    options = {"label": "y", "id": "id", "group": group, "group_duplicates": True}
    convert_quietly(source, tmp_path / "out", **options)
    found = leaks(tmp_path / "out")
    assert {kind: (one["sets"], one["crossing_sets"]) for kind, one in found.items()} == {
        "content": (10, 0),
        "id": (10, 0),
    }
    assert np.ptp([len(Dataset(tmp_path / "out").folds([fold])) for fold in range(5)]) <= 2


def test_clean_data_has_no_leak(tmp_path):
    source = write_records(tmp_path / "in", [photo(n) for n in range(20)])
    assert not convert_quietly(source, tmp_path / "out", label="y", id="id", group="patient")


def test_given_folds_are_kept_and_their_leaks_reported(tmp_path, make):
    records = [photo(n, k=n % 3) for n in range(12)] + [photo(12, k=-2), photo(13, y=None)]
    source = write_records(tmp_path / "in", records)
    warnings = convert_quietly(source, tmp_path / "out", label="y", group="patient", fold_from="k")
    ds = Dataset(tmp_path / "out")
    assert ds.num_folds == 3
    assert all(
        row["__fold__"] == (-1 if row["k"] is None else row["k"]) for row in ds.table().to_pylist()
    )
    assert "share their group; 6 sets cross folds" in warnings
    with pytest.raises(DataError, match=r"gives 2 records no fold.*\n.*-1, nothing"):
        make([{"k": 0}, {"k": -1}, {"other": 1}], fold_from="k")
    named = make([{"k": k} for k in ("train", "val", "train")], fold_from="k")
    assert named.split(1)[1].table()["k"].to_pylist() == ["val"]


def test_outside_data_is_trained_on_unless_it_resembles_the_held_out_fold(tmp_path):
    write_records(tmp_path / "in/main", [photo(n) for n in range(40)])
    outside = [
        photo(1, id="same image", patient=900),
        photo(101, id="p7", patient=901),
        photo(102, id="same patient", patient=10),
        photo(103, id="unlabelled", y=None),
        *(photo(n) for n in range(200, 210)),
    ]
    extra = write_records(tmp_path / "in/extra", outside)
    options = {"label": "y", "id": "id", "group": "patient", "train_only": extra}
    assert "3 train-only samples share" in convert_quietly(
        tmp_path / "in", tmp_path / "out", **options
    )
    ds = Dataset(tmp_path / "out")
    assert (len(ds), ids(ds.unlabelled())) == (54, ["unlabelled"])
    everyone = {f"p{n}" for n in range(40)}
    for fold in range(5):
        train, val = ds.split(fold)
        assert set(ids(val)) < everyone and len(val) == 8
        twins = {"p1": "same image", "p7": "p7", "p20": "same patient"}
        allowed = [theirs for ours, theirs in twins.items() if ours not in ids(val)]
        expected = [*(everyone - set(ids(val))), *allowed, *(f"p{n}" for n in range(200, 210))]
        assert sorted(ids(train)) == sorted(expected)
        batches = Loader(train, 7, shuffle=True, drop_last=False)
        loaded = [
            i for b in batches for i, real in zip(b["id"], b["__mask__"], strict=True) if real
        ]
        assert sorted(loaded) == sorted(expected)
        assert set(ids(ds.split(fold, train_only=False)[0])) == everyone - set(ids(val))


def test_outside_data_is_in_every_batch(tmp_path):
    main = write_records(tmp_path / "main", numbered_records(10_000))
    extra = write_records(tmp_path / "extra", numbered_records(2000, 10_000))
    convert_quietly(main, tmp_path / "out", label="label", train_only=extra)
    train = Dataset(tmp_path / "out").split(0)[0]
    shares = np.array([(b["n"] >= 10_000).float().mean() for b in Loader(train, 64, shuffle=True)])
    # A perfect shuffle's deviation is 0.05.
    assert shares.min() > 0 and shares.std() < 0.06
    stream = [sample["__index__"] >= 10_000 for sample in train.webdataset(shuffle=True)]
    assert np.reshape(stream, (-1, 100)).any(axis=1).all() and sum(stream) == 2000
