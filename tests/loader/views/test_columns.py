"""Own columns and other names: a view gives them as if they had been stored."""

import multiprocessing
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
import torch

from tarfold.beam_jobs import convert
from tarfold.loader import Boxes, Dataset, Loader, Pad, Predictions, mix
from tarfold.shards import TarfoldError, UsageError

from support import (
    assert_same,
    encode,
    in_source_order,
    indexed,
    npy,
    pixels,
    tar_bytes,
    write_records,
)

COUNT = 24
PETS = "cat", "dog", "owl"
ALL = np.arange(COUNT)


def record(n):
    return {
        "id": f"r{n}",
        "n": n,
        "pet": PETS[n % 3],
        "image": encode(pixels(8, 16, seed=n)),
        "tokens": 100 * n + np.arange(1, 20 + n),
        "grid": np.full((3, 9), n, "float32"),
        "story": f"story {n} " * 50,
    }


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    """A view whose sample n is record n."""
    out = tmp_path_factory.mktemp("columns") / "out"
    convert(list(map(record, range(COUNT))), out, label="pet", id="id", folds=2)
    return in_source_order(Dataset(out))


def whole(view, **options):
    return next(iter(Loader(view, len(view), **options)))


#: By kind: the value of sample n, or None. Each is stored, and given as an own column.
KINDS = {
    "whole": lambda n: 2**40 + n,
    "float": lambda n: np.float32(n / 4),
    "sometimes": lambda n: n if n % 3 else None,
    "text": lambda n: f"text {n}",
    "texts": lambda n: [f"w{at}" for at in range(1 + n % 3)],
    "bytes": lambda n: bytes([0, 255, n]),
    "row": lambda n: np.arange(3, dtype="float32") + n,
    "list": lambda n: np.arange(20 + n % 4) + n,
    "some lists": lambda n: np.arange(1 + n % 4) + n if n % 5 else None,
    "matrix": lambda n: np.full((2, 3), n, "int16"),
    "rows": lambda n: np.full((1 + n % 3, 4), n, "float32"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_an_own_column_is_as_the_same_values_are_when_stored(kind, tmp_path):
    values = list(map(KINDS[kind], range(COUNT)))
    convert([{"n": n, "x": one} for n, one in enumerate(values)], tmp_path / "out", folds=1)
    stored = in_source_order(Dataset(tmp_path / "out"))
    own = stored.rename({"x": "old"}).with_columns({"x": values})
    stored, own = (view.select(ALL[::-2]) for view in (stored, own))
    for at in range(3):
        assert_same(own[at].get("x"), stored[at].get("x"))
    assert own.table(["x", "x.present"]).to_pydict() == stored.table(["x", "x.present"]).to_pydict()
    for options in ({}, {"transform": dict}, {"collate": "list"}):
        ours, theirs = (whole(view, features=["x"], **options) for view in (own, stored))
        assert_same(ours, theirs)


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        (ALL % 2 == 0, ALL % 2 == 0),
        (ALL.astype(">i4"), ALL.astype("int32")),
        (range(COUNT), ALL),
        ([n / 2 for n in range(COUNT)], ALL.astype("float32") / 2),
        (torch.arange(COUNT).bfloat16().requires_grad_(), ALL.astype("float32")),
        (list(torch.arange(COUNT)), ALL),
        (pa.chunked_array([ALL[:5], ALL[5:]]), ALL),
        (pd.Series(ALL, ALL[::-1]), ALL),
        (pd.Series(ALL, dtype="Int64"), ALL),
        (pd.Series(ALL % 2).astype("category"), ALL % 2),
        (pd.Series([[n, n] for n in range(COUNT)]), np.c_[ALL, ALL]),
        (pd.DataFrame({"a": ALL, "b": ALL / 2}), np.c_[ALL, ALL / 2]),
        (pa.table({"a": ALL, "b": -ALL}), np.c_[ALL, -ALL]),
        (pa.table(pd.DataFrame({"a": ALL}, ALL**2)), ALL[:, None]),
        (scipy.sparse.csr_matrix(np.c_[ALL, 0 * ALL]), np.c_[ALL, 0 * ALL]),
        (np.array([ALL, -ALL]).T, np.c_[ALL, -ALL]),
    ],
)
def test_values_may_come_from_any_library(ds, given, wanted):
    assert_same(whole(ds.with_columns({"x": given}), features=["x"])["x"].numpy(), wanted)


def test_values_are_copied_and_the_first_view_is_unchanged(ds):
    view = ds.with_columns({"n": (values := -ALL), "new": values})
    values[:] = 7
    assert view[3]["n"] == view[3]["new"] == -3
    assert ds[3]["n"] == 3 and "new" not in ds.features


def test_columns_follow_every_further_view_also_where_a_sample_is_repeated(ds):
    twice = ds.select([5, 5, 2, 9]).with_columns({"copy": [0, 1, 2, 3]})
    later = twice.select([3, 1, 0]).with_columns({"later": ["a", "b", "c"]}).select([2, 1])
    assert later.table(["n", "copy", "later"]).to_pydict() == {
        "n": [5, 5],
        "copy": [0, 1],
        "later": ["c", "b"],
    }
    view = ds.with_columns({"minus": -ALL})
    for one in (*view.split(0), view.folds([1]), mix([view, view.select([3, 1])])):
        for batch in Loader(one, 4, shuffle=True, features=["n", "minus"]):
            assert batch["minus"].equal(-batch["n"])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"x": ALL[1:]}, "has 23 values, and the view has 24"),
        ({"x": "text"}, "a value for each sample, not one str"),
        ({"x": dict.fromkeys(ALL)}, "not one dict"),
        ({"__index__": ALL}, "reserved"),
        ({"__mask__": ALL}, "reserved"),
        ({"x": [1, "a"] * 12}, "cannot be batched"),
        ({"x": [{"a": 1}] * 24}, "cannot be batched"),
        ({"x": [object()] * 24}, "cannot be batched"),
        ({"x": [2**70] * 24}, "cannot be batched"),
        ({"x": ALL * 1j}, "cannot be batched"),
        ({"x": [None] * 24}, "all of its values are absent"),
        ({"x": [[1, None]] * 24}, "has a null"),
        ({"x": [np.ones((2, n + 1)) for n in ALL]}, "only the first axis may vary"),
        ({"__label__": ["cat", "fox"] * 12}, "'fox', which are none of the classes"),
        ({"x": pd.DataFrame({"a": ALL, "b": [1, None] * 12})}, "lacks 'b' in 12 rows"),
        ({"x": pa.table({"a": ALL, "b": [1, None] * 12})}, "lacks 'b' in 12 rows"),
        ({"x": pd.DataFrame(np.ones((24, 2)), columns=["a", "a"])}, "a name of its own"),
        ({"__label__": -ALL}, "positions among the classes"),
        ({"__label__": [[0], [0, 1]] * 12}, "a row of numbers of one length"),
    ],
)
def test_what_cannot_be_a_column_is_refused_at_once(ds, columns, message):
    with pytest.raises(UsageError, match=message):
        ds.with_columns(columns)


def test_own_lists_are_padded_and_bucketed(ds):
    view = ds.with_columns({"x": [[n] * (1 + n * 7 % 8) for n in ALL]})
    loader = Loader(view, 3, features=["n", "x"], pad={"x": Pad("batch", -1)}, bucket="x")
    for batch in loader:
        assert batch["x"].equal(batch["n"][:, None].expand(3, int(batch["x.length"][0])))
    padded = whole(view, features=["x"], pad={"x": Pad(9, -1)})["x"]
    assert padded[1].tolist() == [1] * 8 + [-1]


def test_own_boxes_follow_their_image(ds):
    boxes = [np.tile(np.float32([2, 1, 6, 3]), (n % 3, 1)) for n in ALL]
    view = ds.with_columns({"bbox": boxes})
    batch = whole(view, boxes=Boxes("bbox", "xyxy", pixels=True), image_size=(16, 64))
    assert batch["boxes.valid"].sum(1).tolist() == (ALL % 3).tolist()
    assert batch["boxes"][batch["boxes.valid"]].unique(dim=0).tolist() == [[8, 2, 24, 6]]


@pytest.mark.parametrize(
    ("label", "classes", "wanted"),
    [
        (ALL % 2, PETS, ALL % 2),
        (["owl", None] * 12, PETS, np.tile([2, -1], 12)),
        (ALL / 2, (), ALL.astype("float32") / 2),
        (np.eye(3)[ALL % 3], PETS, np.eye(3, dtype="float32")[ALL % 3]),
        (pd.DataFrame({"owl": ALL, "cat": 0, "dog": 1}), PETS, np.c_[0 * ALL, ALL**0, ALL]),
        (pd.DataFrame(np.eye(3)[ALL % 3]), PETS, np.eye(3)[ALL % 3]),
        (pd.DataFrame({"a": ALL, "b": 0}), ("a", "b"), np.c_[ALL, 0 * ALL]),
    ],
)
def test_the_label_may_be_a_class_a_value_or_a_row(ds, label, classes, wanted):
    view = ds.with_columns({"__label__": label})
    assert tuple(view.classes) == classes
    found = whole(view, features=["n", "__label__"])["__label__"], view.table()["__label__"]
    for labels in (*found, [one["__label__"] for one in view]):
        assert np.array_equal(labels.to_pylist() if labels is found[1] else labels, wanted)


def test_replacing_the_labels_feature_says_that_the_label_stays(ds):
    with pytest.warns(UserWarning, match="the label stays as it was stored"):
        assert ds.with_columns({"pet": ["fox"] * COUNT})[1]["__label__"] == 1


def test_balance_goes_by_the_own_label(ds):
    view = ds.with_columns({"__label__": (ALL == 4).astype(int)})
    batches = Loader(view, 8, balance="classes", steps=50, features=["n"])
    assert 0.4 < np.mean([batch["n"] == 4 for batch in batches]) < 0.6


def test_balance_draws_the_classes_of_an_own_multi_label(ds):
    view = ds.with_columns({"__label__": np.c_[ALL < 10, ALL < 2]})
    batches = Loader(view, 8, balance=[0, 1], steps=20, features=["n"])
    assert {n for batch in batches for n in batch["n"].tolist()} & set(range(10)) == {0, 1}
    with pytest.raises(UsageError, match="lists of positions"):
        view.with_columns({"__label__": [[0, 2]] * COUNT})


def test_a_tables_empty_rows_are_absent(ds):
    frame = pd.DataFrame({"a": [1, None] * 12, "b": [2, None] * 12})
    batch = whole(ds.with_columns({"x": frame}).select([0, 1]))
    assert batch["x"].tolist() == [[1, 2], [0, 0]]
    assert batch["x.present"].tolist() == [True, False]


def test_classes_that_gaps_have_made_floats_get_a_warning(ds):
    with pytest.warns(UserWarning, match="is a value to predict"):
        ds.with_columns({"__label__": (label := pd.Series([2, None] * 12))})
    assert ds.with_columns({"__label__": label.astype("Int64")})[1]["__label__"] == -1


def test_other_values_resume_unless_the_order_depends_on_them(ds):
    def resumed(before, after, **options):
        first, second = (
            Loader(ds.with_columns(one), 4, shuffle=True, **options) for one in (before, after)
        )
        batches = iter(first)
        next(batches)
        second.load_state_dict(first.state_dict())
        return next(batches)["n"].equal(next(iter(second))["n"])

    labels = {"__label__": ALL % 2}, {"__label__": ALL // 12}
    lists = {"x": [[0] * (1 + n) for n in ALL]}, {"x": [[0] * (24 - n) for n in ALL]}
    assert resumed(*labels) and resumed(*lists) and resumed({}, lists[0])
    assert resumed(labels[0], labels[0] | lists[0], balance="classes")
    for columns, options in ((labels, {"balance": "classes"}), (lists, {"bucket": "x"})):
        with pytest.raises(TarfoldError, match="state"):
            resumed(*columns, **options)


def minus_of(view):
    return whole(view, features=["minus"])["minus"].tolist()


@pytest.mark.slow
def test_columns_survive_pickling_and_other_processes(ds):
    view, wanted = ds.with_columns({"minus": -ALL}).select(ALL[::2]), (-ALL[::2]).tolist()
    assert minus_of(pickle.loads(pickle.dumps(view))) == wanted
    assert whole(view, processes=1, transform=dict)["minus"].tolist() == wanted
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            assert pool.apply(view.__getitem__, (2,))["minus"] == -4


def test_predictions_have_the_own_labels_classes_and_the_stored_ids(ds, tmp_path):
    view = ds.with_columns({"__label__": pd.DataFrame({"a": ALL, "b": -ALL})}).select([3, 7])
    predictions, batch = Predictions(view, tmp_path / "run"), whole(view)
    predictions.add(batch, batch["__label__"])
    (tmp_path / "like.csv").write_text("id,b,a\nr7,0,0\nr3,0,0\n")
    found = predictions.table(like=tmp_path / "like.csv").to_pydict()
    assert found == {"id": ["r7", "r3"], "b": [-7, -3], "a": [7, 3]}


def test_renamed_features_keep_their_values_and_roles(ds):
    view = ds.rename({"tokens": "input_ids", "image": "photo", "n": "id", "id": "n", "pet": "p"})
    assert view.classes == ds.classes
    assert view.table(["id", "n"]).slice(2, 1).to_pylist() == [{"id": 2, "n": "r2"}]
    ours, theirs = whole(view), whole(ds)
    for new, old in {"input_ids.length": "tokens.length", "photo": "image", "id": "n"}.items():
        assert ours[new].equal(theirs[old])
    assert ours["__label__"].equal(theirs["__label__"]) and "tokens" not in ours
    for names, message in (
        ({"none": "x"}, "no feature 'none'"),
        ({"n": "id"}, "two features would be named 'id'"),
        ({"n": "x", "id": "x"}, "two features"),
        ({"n": "__label__"}, "reserved"),
    ):
        with pytest.raises(UsageError, match=message):
            ds.rename(names)
    with pytest.raises(UsageError, match="has the stored files"):
        view.webdataset()


def test_the_table_gives_a_large_feature_by_name(ds, tmp_path):
    records = [record(n) | {"grid": record(n)["grid"].tobytes()} for n in ALL.tolist()]
    source = write_records(tmp_path / "in.tfrec", records)
    in_place = indexed(source, tmp_path / "index", features={"grid": "float32[3,9]"})
    for view in (ds, in_source_order(in_place)):
        table = view.select([7, 2]).table(["tokens", "grid", "story"]).to_pylist()
        for row, n in zip(table, [7, 2], strict=True):
            assert row == {name: np.asarray(record(n)[name]).tolist() for name in row}
    with pytest.raises(UsageError, match="no column 'image'"):
        ds.table(["image"])


def test_a_mix_has_a_named_feature_absent_where_a_view_lacks_it(ds):
    other = ds.rename({"image": "photo", "tokens": "ids"}).with_columns({"x": ALL + 1})
    both = mix([ds.select([1, 2]), other.select([3, 4])])
    with pytest.raises(UsageError, match="only one has"):
        Loader(both, 4)
    for options in ({}, {"transform": dict}):
        batch = whole(both, features=["n", "x", "image", "ids"], **options)
        is_other = batch["__dataset__"] == 1
        assert batch["x"].equal((batch["n"] + 1) * is_other)
        assert batch["x.present"].equal(is_other) and batch["image.present"].equal(~is_other)
        assert batch["image"].flatten(1).any(1).bool().equal(~is_other)
        assert batch["ids.length"].equal((batch["n"] + 19) * is_other)


@pytest.mark.parametrize("options", [{}, {"transform": dict}, {"bucket": "tokens"}])
@pytest.mark.parametrize("step", [1, -1])
def test_a_tars_arrays_mix_with_lists(ds, tmp_path, options, step):
    members = [(f"{n}.npy", npy(np.arange(1, n, dtype="int32"))) for n in (3, 50)]
    (tmp_path / "in.tar").write_bytes(tar_bytes(members))
    tars = indexed(tmp_path / "in.tar", tmp_path / "index", decode=True).rename({"npy": "tokens"})
    batch = whole(mix([ds.select([0, 1]), tars][::step]), features=["tokens"], **options)
    wanted = [np.arange(1, 3), record(0)["tokens"], record(1)["tokens"], np.arange(1, 50)]
    found = batch["tokens"][batch["tokens.length"].argsort()].numpy()
    assert_same(found, np.array([np.pad(one, (0, 49 - len(one))) for one in wanted]))


def test_a_mix_of_hard_and_soft_labels_gives_rows(ds):
    soft = ds.select([0, 1]).with_columns({"__label__": np.full((2, 3), 0.25)})
    batch = whole(mix([ds.select([2, 4]), soft]))
    rows = dict(zip(batch["n"].tolist(), batch["__label__"].tolist(), strict=True))
    assert rows == {0: [0.25] * 3, 1: [0.25] * 3, 2: [0, 0, 1], 4: [0, 1, 0]}


def test_weights_count_within_each_view_of_a_mix(ds):
    both, weights = mix([ds.select([0, 1, 2]), ds.select([3, 4])], [1, 1]), [1, 3, 0, 50, 50]
    batches = Loader(both, 8, weights=weights, steps=100, features=["n"])
    shares = np.bincount(np.concatenate([batch["n"] for batch in batches]), minlength=5) / 800
    assert np.allclose(shares, [0.125, 0.375, 0, 0.25, 0.25], atol=0.04) and not shares[2]
    with pytest.raises(UsageError, match="weights of view 1 are all 0"):
        Loader(both, 8, weights=[1, 1, 1, 0, 0])


@pytest.mark.parametrize("length", [16, 128])  # which splits every sequence, or none
def test_several_features_are_packed_alike(ds, length):
    own = ds.with_columns({"labels": [-record(n)["tokens"] for n in ALL]}).select(ALL[::-2])
    own = own.rename({"tokens": "ids"})
    view = own.packed(["ids", "labels"], length, fill={"labels": -100})
    for batch in (whole(view, pad={"labels": length}), whole(view, transform=dict)):
        alone = whole(own.packed("ids", length))
        assert_same({key: batch[key] for key in alone}, alone)
        assert batch["labels"].equal((-batch["ids"]).where(batch["ids.segment"] > 0, -100))
    assert view[0]["labels"].tolist() == batch["labels"][0].tolist()


@pytest.mark.parametrize(
    ("names", "fill", "message"),
    [
        (["tokens", "short"], None, "differ in length in 24 samples"),
        (["tokens", "tokens"], None, "a list of different ones"),
        ([], None, "name"),
        (["tokens", "n"], None, "'n' is no list of numbers"),
        (["tokens"], {"short": 1}, "fill names 'short', which is not packed"),
        (["short"], {"short": -100}, "uint8"),
    ],
)
def test_what_cannot_be_packed_alike_is_refused(ds, names, fill, message):
    view = ds.with_columns({"short": [np.ones(1 + n % 2, "uint8") for n in ALL]})
    with pytest.raises(UsageError, match=message):
        view.packed(names, 64, fill)


@pytest.mark.parametrize("index_name", ["id", None])
def test_a_frame_whose_index_has_the_ids_is_put_in_order(make, index_name):
    ds = make([{"id": f"r{n}", "n": n} for n in range(12)], id="id")
    frame = pd.DataFrame({"a": range(12), "b": 0}, pd.Index([f"r{n}" for n in range(12)]))
    frame, numbers = frame.rename_axis(index_name), ds.table()["n"].to_pylist()
    (batch,) = Loader(ds.with_columns({"row": frame, "one": frame["a"]}), 12)
    assert batch["row"][:, 0].tolist() == batch["one"].tolist() == numbers != sorted(numbers)
    assert sorted(ds.select(frame["a"] < 3).table()["n"].to_pylist()) == [0, 1, 2]


def test_an_index_of_ids_may_have_more_but_must_have_each_once(make):
    ds = make([{"id": n} for n in range(6)], id="id")
    column = pd.Series(range(9), pd.Index(range(9), name="id"))
    table = ds.with_columns({"a": column, "b": column.set_axis(column.index.astype(str))}).table()
    assert table["a"].to_pylist() == table["b"].to_pylist() == table["id"].to_pylist()
    with pytest.raises(UsageError, match="the index of 'a' lacks the 'id' of 3 samples"):
        ds.with_columns({"a": column[3:]})
    with pytest.raises(UsageError, match="the index of 'a' repeats some 'id'"):
        ds.with_columns({"a": pd.concat([column, column])})


def test_missing_targets_are_nan_however_they_are_given(make):
    ds, nan = make([{"n": n} for n in range(4)], folds=1), np.nan
    rows = np.array([[1, 0], [nan, nan], [nan, 1], [0, 1]], "float32")
    nullable = pd.DataFrame(rows).astype("boolean")
    for given in (
        rows,
        pd.DataFrame(rows, columns=["a", "b"]),
        nullable,
        [rows[0], None, *rows[2:]],
    ):
        view = ds.with_columns({"__label__": given})
        np.testing.assert_array_equal(next(iter(Loader(view, 4)))["__label__"], rows)
        drawn = next(iter(Loader(view.select([0, 2, 3]), 2, balance="classes")))
        assert drawn["__label__"].nan_to_num().sum() == 2


@pytest.mark.parametrize("transform", [None, dict])
def test_stored_and_own_numbers_mix_whatever_their_form_and_width(tmp_path, transform):
    boxes = [np.full((n, 4), n, "float32") for n in range(3)]
    convert([{"box": one, "weight": 0.25} for one in boxes], tmp_path / "out", folds=1)
    ds = in_source_order(Dataset(tmp_path / "out"))
    own = ds.with_columns({"box": boxes, "weight": [0.5] * 3})
    for views in ([ds, own], [own, ds]):
        (batch,) = Loader(mix(views), 6, transform=transform)
        assert sorted(batch["weight"].tolist()) == [0.25] * 3 + [0.5] * 3
        assert sorted(batch["box"].sum((1, 2)).tolist()) == [0, 0, 4, 4, 16, 16]
        assert batch["box.length"].tolist() == batch["box"].amax((1, 2)).tolist()


def test_an_own_label_does_not_vanish_from_a_mix_in_silence(make):
    ds = make([{"n": n, "y": "ab"[n % 2]} for n in range(4)], label="y", folds=1)
    views = [ds, ds.with_columns({"__label__": np.eye(4)})]
    with pytest.warns(UserWarning, match="batches have no __label__"):
        Loader(mix(views), 2, features=["n"])


def test_weights_go_by_their_index_too_and_an_unused_one_gets_a_warning(make):
    ds = make([{"id": n, "pet": PETS[n % 3]} for n in range(12)], id="id", label="pet")
    is_low = pd.Series(np.arange(12) < 2, pd.Index(range(12), name="id"))
    assert set(next(iter(Loader(ds, 12, weights=is_low * 1.0)))["id"].tolist()) == {0, 1}
    shares = pd.Series({"owl": 1, "dog": 0, "cat": 0})
    assert set(next(iter(Loader(ds, 12, balance=shares)))["pet"]) == {"owl"}
    for index in (is_low.index.rename("Id"), [f"{n}.jpg" for n in range(12)]):
        with pytest.warns(UserWarning, match="its rows go by position"):
            ds.with_columns({"x": is_low.set_axis(index)})
