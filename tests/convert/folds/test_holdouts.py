"""Given splits, labels that mean none, soft labels, and classes that have names."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tarfold.beam_jobs import convert, index, reshard
from tarfold.cli.main import main
from tarfold.loader import Dataset, Loader, Predictions
from tarfold.shards import DataError, UsageError

from support import (
    assert_same,
    by_feature,
    convert_quietly,
    indexed,
    numbered_records,
    warnings_of,
    write_records,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def source(tmp_path):
    for name, (count, first) in {"train": (40, 0), "val": (10, 40), "test": (10, 50)}.items():
        write_records(tmp_path / f"in/{name}.tfrec", numbered_records(count, first))
    return tmp_path / "in"


def numbers(view):
    return sorted(view.table("n")[0].to_pylist())


@pytest.mark.parametrize("command", [convert, index])
def test_a_holdout_is_in_no_fold_whatever_is_done_later(source, tmp_path, command):
    held = {name: source / f"{name}.tfrec" for name in ("val", "test")}
    assert "named like" not in warnings_of(
        command, source, tmp_path / "a", label="label", holdout=held
    )
    reshard(tmp_path / "a", tmp_path / "b", seed=1)
    index(tmp_path / "b", tmp_path / "c", folds=2)
    for name in "abc":
        ds = Dataset(tmp_path / name)
        assert (ds.holdouts, len(ds.unlabelled())) == (["val", "test"], 0)
        assert sorted(n for view in ds.split(0) for n in numbers(view)) == list(range(40))
        assert [numbers(ds.holdout(one)) for one in held] == [[*range(40, 50)], [*range(50, 60)]]
        assert main(["verify", str(tmp_path / name)]) == 0
    assert main(["report", str(tmp_path / "a"), "-o", str(tmp_path / "page")]) == 0
    assert "10 holdout test" in (tmp_path / "page").read_text()
    with pytest.raises(UsageError, match=r"(?s)no holdout 'dev'.*val, test"):
        ds.holdout("dev")


def test_merges_and_appends_keep_holdouts_by_their_names(source, tmp_path):
    extra = [
        write_records(tmp_path / f"x{n}", numbered_records(10, 100 + 10 * n)) for n in range(3)
    ]
    convert(source / "train.tfrec", tmp_path / "a", holdout={"test": source / "test.tfrec"})
    convert(extra[0], tmp_path / "b", holdout={"val": source / "val.tfrec"})
    with pytest.raises(DataError, match="holdouts differ"):
        Dataset([tmp_path / "a", tmp_path / "b"])
    reshard([tmp_path / "a", tmp_path / "b"], tmp_path / "c")
    convert(extra[1], tmp_path / "c", append=True, holdout={"val": extra[2]})
    ds = Dataset(tmp_path / "c")
    assert numbers(ds.holdout("val")) == [*range(40, 50), *range(120, 130)]
    assert numbers(ds.holdout("test")) == list(range(50, 60))


def test_holdouts_are_checked_for_leaks(source, tmp_path):
    again = write_records(tmp_path / "again", numbered_records(5, 38))
    options = {"id": "n", "holdout": {"test": again}, "train_only": source / "val.tfrec"}
    said = convert_quietly(source / "train.tfrec", tmp_path / "out", **options)
    assert "5 samples of the holdout 'test' share their id with training data" in said
    rows = [
        row for batch in Loader(Dataset(tmp_path / "out"), 55, True) for row in batch["__index__"]
    ]
    assert sorted(rows) == list(range(55))


def test_dealing_files_that_are_named_like_test_data_warns(source, tmp_path):
    said = convert_quietly(source, tmp_path / "out", label="label")
    assert "20 records of files named like validation or test data" in said
    assert "named like" not in convert_quietly(
        source / "test.tfrec", tmp_path / "alone", label="label"
    )


def test_minus_one_warns_unless_it_is_explained(tmp_path):
    source = write_records(tmp_path / "in", [{"n": n, "y": n % 3 - 1} for n in range(30)])
    assert "give --unlabelled -1" in convert_quietly(source, tmp_path / "plain", label="y")
    assert not convert_quietly(source, tmp_path / "meant", label="y", label_kind="class")
    assert (
        main(["convert", str(source), "-o", str(tmp_path / "a"), "--label=y", "--unlabelled", "-1"])
        == 0
    )
    convert(write_records(tmp_path / "more", [{"n": 30, "y": -1}]), tmp_path / "a", append=True)
    reshard(tmp_path / "a", tmp_path / "b", seed=1)
    for ds in map(Dataset, (tmp_path / "a", tmp_path / "b")):
        assert (ds.classes, numbers(ds.unlabelled())) == ([0, 1], list(range(0, 31, 3)))
        assert all(sample["__label__"] == sample["y"] for sample in ds)


@pytest.mark.parametrize("kind", [None, "class"])
def test_soft_labels_are_stratified_by_their_largest_and_delivered_whole(make, tmp_path, kind):
    rows = (np.eye(20) * 0.8 + 0.01).astype(np.float32)
    records = [{"n": n, "y": rows[n % 20]} for n in range(100)]
    ds = make([*records, {"n": 100}], label="y", label_kind=kind)
    for fold in range(5):
        assert sorted(n % 20 for n in numbers(ds.folds([fold]))) == list(range(20))
    for opened in (ds, indexed(tmp_path / "0/out", tmp_path / "again")):
        batch = next(iter(Loader(opened, 101, features="n")))
        expected = rows[batch["n"] % 20] * (batch["n"] < 100).numpy()[:, None]
        assert_same(batch["__label__"].numpy(), expected)
        assert_same(opened[0]["__label__"], opened[0]["y"])


def test_class_names_serve_predictions_pseudo_labels_and_other_datasets(tmp_path):
    def write(name, labels, names=("owl", "fox")):
        info = {"info": {"features": {"y": {"_type": "ClassLabel", "names": names}}}}
        data = pa.table(
            {"id": range(len(labels)), "y": labels}, metadata={"huggingface": json.dumps(info)}
        )
        pq.write_table(data, tmp_path / name)
        return tmp_path / name

    convert(write("a", [0, 1] * 5 + [-1]), tmp_path / "out", label="y", id="id")
    ds = Dataset(tmp_path / "out").unlabelled()
    predictions = Predictions(ds, tmp_path / "run")
    predictions.add(next(iter(Loader(ds, 1))), np.array([[0.1, 0.9]]))
    predictions.to_csv(tmp_path / "pseudo.csv", ["id", "y"], argmax=True)
    assert (tmp_path / "pseudo.csv").read_text().split() == ["id,y", "10,fox"]
    second = indexed(tmp_path / "out", tmp_path / "second", table=tmp_path / "pseudo.csv")
    assert (second.classes, by_feature(second)[10]["__label__"]) == (["owl", "fox"], 1)

    convert([{"y": "fox"}], tmp_path / "texts", label="y", classes_from=tmp_path / "out")
    assert Dataset(tmp_path / "texts")[0]["__label__"] == 1
    with pytest.raises(DataError, match="the classes of 'y' have other names"):
        convert(write("b", [0], ("fox", "owl")), tmp_path / "out", append=True)


def test_a_holdout_is_not_trained_on_with_the_folds_in_silence(tmp_path):
    held = {"test": write_records(tmp_path / "b", numbered_records(5, 20))}
    convert_quietly(
        write_records(tmp_path / "a", numbered_records(20)), tmp_path / "out", holdout=held
    )
    ds = Dataset(tmp_path / "out")
    windows = ds.windows({"x": 0})
    for view in (ds, windows, ds.packed("x", 48)):
        assert "has the holdout 'test'" in warnings_of(Loader, view, 2, shuffle=True)
    for view in (ds.split(0)[0], ds.holdout("test"), windows.split(0)[0]):
        assert "holdout" not in warnings_of(Loader, view, 2, shuffle=True)
    assert not warnings_of(Loader, ds, 2)
