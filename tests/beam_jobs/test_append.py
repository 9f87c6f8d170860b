"""An append adds samples, and changes nothing that is there."""

import numpy as np
import pytest

from tarfold.beam_jobs import reshard
from tarfold.loader import Dataset, Loader
from tarfold.shards import DataError, StorageError, UsageError

from support import (
    assert_same,
    convert_quietly,
    encode,
    numbered_records,
    pixels,
    tree,
    write_records,
)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def add(tmp_path, out):
    """The first call converts; later ones append."""
    numbers = iter(range(100))

    def add(records, **options):
        source = write_records(tmp_path / f"in{next(numbers)}", records)
        add.warnings = convert_quietly(source, out, **{"append": out.exists(), **options})
        return Dataset(out)

    return add


def counts(ds, name="__label__"):
    table = np.zeros((max(ds.table()[name].to_pylist()) + 1, ds.num_folds), int)
    np.add.at(table, (ds.table()[name].to_numpy(), ds.table()["__fold__"].to_numpy()), 1)
    return table


def test_old_shards_rows_and_folds_stay_as_they_were(add, out):
    old = add(numbered_records(1000), label="label", id="n")
    files, table = tree(out), old.table()
    del files["manifest.json"]
    with pytest.raises(DataError, match="already holds a dataset"):
        add(numbered_records(200, 1000), append=False)
    ds = add(numbered_records(200, 1000))
    assert len(ds) == 1200 and not add.warnings
    assert files.items() <= tree(out).items()
    assert ds.select(range(1000)).table() == table
    assert_same(ds[999], old[999])
    assert sorted(n for b in Loader(ds, 100, shuffle=True) for n in b["x"][:, 0].tolist()) == [
        *range(1200)
    ]
    assert ds.table()["__source__"][1100].as_py() == "in2"
    assert (counts(ds) == 24).all()
    with pytest.raises(DataError, match="already has all the records"):
        add(numbered_records(200, 1000))


def test_new_samples_even_out_the_classes(add):
    rng, first = np.random.default_rng(0), 0
    for count in (37, 3, 11, 1, 58, 2):
        ds = add([{"n": first + n, "y": int(rng.integers(6))} for n in range(count)], label="y")
        first += count
        assert np.ptp(counts(ds), axis=1).max() <= 1
        assert np.ptp(counts(ds).sum(axis=0)) <= 3


def test_new_samples_fill_up_folds_that_were_uneven(add):
    add([{"n": n, "y": 0, "k": int(n >= 2)} for n in range(12)], label="y", fold_from="k")
    assert counts(add([{"n": n, "y": 0} for n in range(20, 30)])).tolist() == [[11, 11]]


def test_a_known_group_goes_to_its_fold(add):
    add([{"n": n, "y": n % 2, "g": f"p{n % 20}"} for n in range(100)], label="y", group="g")
    ds = add([{"n": 100 + n, "y": n % 2, "g": f"p{n % 30}"} for n in range(90)])
    assert len({(row["g"], row["__fold__"]) for row in ds.table().to_pylist()}) == 30
    assert np.ptp(counts(ds).sum(axis=0)) <= 3


def test_new_classes_go_to_the_end(add):
    add([{"y": y} for y in "bd"], label="y")
    ds = add([{"y": y} for y in "ad"])
    assert ds.classes == ["b", "d", "a"]
    assert all(ds.classes[sample["__label__"]] == sample["y"] for sample in ds)


@pytest.mark.parametrize(("old", "new"), [(["0|1", "1"], "2"), ([0.5, 1.5], 7.0)])
def test_the_kind_of_label_stays(add, old, new):
    add([{"y": y} for y in old], label="y")
    add([{"y": new}])
    ds = add([{"other": 1}])
    assert_same(ds[2]["__label__"], new if new == 7 else np.float32([0, 0, 1]))
    assert len(ds.unlabelled()) == len(next(iter(Loader(ds.unlabelled(), 1)))["__label__"]) == 1


def test_features_may_come_go_and_grow(add, out, tmp_path):
    old = {
        "gone": 1,
        "v": [1, 2],
        "late": None,
        "image": encode(pixels(4, 4)),
        "raw": b"\xff",
        "w": bytes(8),
    }
    new = {
        "Gone": "x",
        "v": [3] * 30,
        "late": 0.5,
        "image": encode(pixels(4, 4, 1)),
        "raw": "a",
        "w": bytes(8),
    }
    add([old], folds=1, features={"w": "int32[2]"})
    ds = add([new])
    reshard(out, tmp_path / "again")
    for one in (ds, Dataset(tmp_path / "again")):
        batch = next(iter(Loader(one.select(np.argsort(one.table()["__source__"].to_pylist())), 2)))
        assert (batch["gone"].tolist(), batch["gone.present"].tolist()) == ([1, 0], [True, False])
        assert (batch["Gone"], batch["late"].tolist(), batch["raw"]) == (
            [None, "x"],
            [0, 0.5],
            [b"\xff", b"a"],
        )
        assert (batch["v.length"].tolist(), batch["image"].shape) == ([2, 30], (2, 3, 4, 4))
        assert batch["w"].shape == (2, 2)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (1, "a"),
        (1, 0.5),
        (1, [1, 2]),
        ([1] * 20, [2**40] * 20),
        (encode(pixels(4, 4, 1)), encode(pixels(4, 4))),
    ],
    ids=range(5),
)
def test_what_does_not_fit_is_refused_and_changes_nothing(add, out, old, new):
    add([{"v": old}])
    before = tree(out)
    with pytest.raises(DataError, match="the new records' 'v' does not fit"):
        add([{"v": new}])
    assert tree(out) == before


def test_an_append_needs_a_dataset_and_keeps_its_options(add):
    with pytest.raises(StorageError, match="no dataset here"):
        add([{"y": 1}], append=True)
    add([{"y": 1, "z": 1}], label="y")
    for options in ({"folds": 3}, {"label": "z"}, {"overwrite": True}):
        with pytest.raises(UsageError):
            add([{"y": 0, "z": 0}], **options)


def test_old_outside_data_is_barred_by_a_new_sample(add, tmp_path):
    extra = write_records(tmp_path / "extra", [{"n": 50, "g": "shared"}])
    add([{"n": n, "g": f"p{n}"} for n in range(10)], group="g", train_only=extra)
    ds = add([{"n": 60, "g": "shared"}])
    for fold in range(5):
        train, val = (view.table()["g"].to_pylist() for view in ds.split(fold))
        assert (train.count("shared"), val.count("shared")) in ((2, 0), (0, 1))


def test_resharding_keeps_the_folds_of_an_appended_dataset(add, out, tmp_path):
    add(numbered_records(23), label="label")
    ds = add(numbered_records(31, 23))
    reshard(out, tmp_path / "again", shard_size="1MB")
    again = Dataset(tmp_path / "again").table(["n", "__fold__"]).sort_by("n")
    assert again == ds.table(["n", "__fold__"]).sort_by("n")


@pytest.mark.parametrize("options", [{}, {"folds": 3}, {"only": "x"}])
def test_records_that_a_dataset_holds_are_known_after_a_reshard(add, out, tmp_path, options):
    add(numbered_records(50), label="label")
    reshard(out, new := tmp_path / "new", **options)
    with pytest.raises(DataError, match="already has all the records"):
        convert_quietly(tmp_path / "in0", new, append=True)
    some = write_records(tmp_path / "some", numbered_records(20, 45))
    assert "5 of the 20 new records are in" in convert_quietly(some, new, append=True)
