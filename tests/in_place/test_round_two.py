"""New folds, labels, columns and merges, from the indexes alone."""

import shutil

import numpy as np
import pytest

from tarfold.beam_jobs import convert, index, reshard
from tarfold.cli.main import main
from tarfold.loader import Dataset
from tarfold.shards import DataError, UsageError

from support import (
    assert_same,
    assert_same_data,
    indexed,
    numbered_records,
    tar_bytes,
    warnings_of,
    write_records,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def by_id(folder, column="__fold__", id="id"):
    table = Dataset(folder).table([id, column]).to_pydict()
    return dict(zip(table[id], table[column], strict=True))


def write_table(path, header, rows):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return path


@pytest.fixture(params=["index", "shards"])
def first(request, made):
    return made / request.param


@pytest.fixture
def pseudo(tmp_path):
    return write_table(tmp_path / "pseudo.csv", "id,y", ((f"r{n}", "b") for n in range(110, 116)))


@pytest.mark.parametrize("options", [{}, {"seed": 1, "folds": 3}, {"label": "age", "group": ""}])
def test_folds_are_those_of_reshard(first, tmp_path, options):
    reshard(first, tmp_path / "shards", **options)
    ours = indexed(first, tmp_path / "index", True, **options)
    assert_same_data(ours, Dataset(tmp_path / "shards"))
    assert (by_id(tmp_path / "index") == by_id(first)) == (not options)
    assert main(["verify", str(tmp_path / "index")]) == 0


def test_no_sample_is_read(made, tmp_path, pseudo):
    shutil.copytree(made / "shards", tmp_path / "first", ignore=shutil.ignore_patterns("*.tar"))
    index(tmp_path / "first", tmp_path / "second", seed=1, table=pseudo)
    index(
        tmp_path / "second",
        tmp_path / "second",
        overwrite=True,
        folds=2,
        features={"story": "skip"},
    )
    ds = Dataset(tmp_path / "second", source=made / "shards")
    assert (ds.num_folds, "story" in ds.features) == (2, False)
    assert_same(ds[7]["wave"], Dataset(made / "shards")[7]["wave"])


def test_pseudo_labels_leave_the_folds_and_are_train_only(first, tmp_path, pseudo):
    said = warnings_of(index, first, tmp_path / "out", table=pseudo)
    assert "6 samples have their first label from a table" in said
    assert "4 records have no row" in said
    assert by_id(tmp_path / "out") == by_id(first) | {f"r{n}": -2 for n in range(110, 116)}
    ds = Dataset(tmp_path / "out")
    assert ds.classes == Dataset(first).classes
    train, val = ds.split(0)
    assert (len(train), len(val)) == (116 - len(val), len(Dataset(first).folds([0])))
    row = ds.table("id")[0].to_pylist().index("r112")
    assert (ds[row]["y"], ds[row]["__label__"]) == ("b", 1)
    assert b'"y":"b"' in next(iter(ds.select([row]).webdataset()))["json"]


def test_reshard_says_that_a_table_moves_folds(first, tmp_path, pseudo):
    said = warnings_of(reshard, first, tmp_path / "out", table=pseudo)
    before, after = by_id(first), by_id(tmp_path / "out")
    moved = sum(before[id] != after[id] for id in before)
    assert f"{moved} samples are in another one now; `tarfold index" in said


def test_a_new_label_and_given_folds_come_from_a_table(first, tmp_path):
    rows = ((f"r{n:03d}", n % 2, n // 60) for n in range(120))
    table = write_table(tmp_path / "t.csv", "id,odd,half", rows)
    index(first, tmp_path / "out", table=table, label="odd", fold_from="half")
    assert by_id(tmp_path / "out") == {f"r{n:03d}": n // 60 for n in range(120)}
    assert by_id(tmp_path / "out", "__label__") == {f"r{n:03d}": n % 2 for n in range(120)}


def test_a_merge_with_a_test_set_and_its_pseudo_labels(tmp_path):
    tests = [{"n": n, "x": np.arange(24) + n} for n in range(40, 50)]
    convert(
        write_records(tmp_path / "b", numbered_records(40)),
        tmp_path / "train",
        label="label",
        id="n",
    )
    index(write_records(tmp_path / "a", tests, "gzip"), tmp_path / "test", folds=1)
    table = write_table(tmp_path / "t.csv", "n,label", ((n, 3) for n in range(40, 45)))
    ds = indexed([tmp_path / "test", tmp_path / "train"], tmp_path / "out", table=table)
    folds = by_id(tmp_path / "out", id="n")
    assert [folds[n] for n in range(40, 50)] == [-2] * 5 + [-1] * 5
    assert np.bincount([folds[n] for n in range(40)]).tolist() == [8] * 5
    assert not ds.features["x"].optional
    assert all(sample["x"][0] == sample["n"] for sample in ds)


def test_files_can_join_a_dataset(tmp_path):
    old, new = numbered_records(30), [{"n": 99, "label": 1, "y": b"\xff" * 999}]
    files = write_records(tmp_path / "a", old), write_records(tmp_path / "b", new)
    convert(files[0], tmp_path / "first", label="label")
    convert(files[0], tmp_path / "whole", label="label", train_only=files[1])
    ours = indexed(tmp_path / "first", tmp_path / "out", train_only=files[1])
    assert_same_data(ours, Dataset(tmp_path / "whole"))


def test_a_tars_class_files_are_not_read_again(tmp_path):
    files = [{"cls": b"%d\n" % (n % 2), "json": b'{"site": %d}' % (n // 5)} for n in range(20)]
    members = [(f"k{n}.{end}", data) for n, own in enumerate(files) for end, data in own.items()]
    (tmp_path / "a.tar").write_bytes(tar_bytes([*members, ("k20.json", b"{}")]))
    index(tmp_path / "a.tar", tmp_path / "first", label="cls")
    said = warnings_of(index, tmp_path / "first", tmp_path / "sites", group="json.site", folds=2)
    assert "does not hold json.site, so its samples are read too" in said
    assert (
        len(
            set(
                zip(
                    *Dataset(tmp_path / "sites")
                    .table(["json.site", "__fold__"])
                    .to_pydict()
                    .values(),
                    strict=True,
                )
            )
        )
        == 5
    )
    (tmp_path / "a.tar").rename(tmp_path / "away")
    table = write_table(tmp_path / "t.csv", "id,cls", [("k20", 1)])
    index(tmp_path / "first", tmp_path / "seed", seed=1)
    index(tmp_path / "first", tmp_path / "pseudo", table=table)
    (tmp_path / "away").rename(tmp_path / "a.tar")
    labels = [n % 2 for n in range(20)]
    assert [one.get("cls") for one in Dataset(tmp_path / "seed")] == [*labels, None]
    assert [one["cls"] for one in Dataset(tmp_path / "pseudo")] == [*labels, 1]


def test_what_needs_the_samples_is_refused(made, tmp_path):
    with pytest.raises(UsageError, match="needs the samples"):
        index(made / "index", tmp_path / "out", features={"wave": "float32[160]"})
    with pytest.raises(UsageError, match="'image' holds JPEG"):
        index(made / "index", tmp_path / "out", label="image")
    index(made / "index", tmp_path / "again")
    with pytest.raises(UsageError, match="twice"):
        index([made / "index", tmp_path / "again"], tmp_path / "out")
    for name, size in (("short", 3), ("long", 30)):
        index(write_records(tmp_path / f"{name}.tfrec", [{"x": np.arange(size)}]), tmp_path / name)
    with pytest.raises(DataError, match=r"(?s)store 'x' in different ways.*reshard"):
        index([tmp_path / "short", tmp_path / "long"], tmp_path / "out")


@pytest.mark.parametrize("command", [index, reshard])
@pytest.mark.parametrize("blank", [{}, {"y": -1}])
def test_a_holdouts_pseudo_labels_are_trained_on_once_the_user_says_so(tmp_path, command, blank):
    train = write_records(tmp_path / "a", [{"id": n, "y": n % 2} for n in range(10)])
    test = write_records(tmp_path / "b", [{"id": n} | blank for n in range(10, 14)])
    convert(train, first := tmp_path / "1", id="id", label="y", unlabelled=-1, holdout={"t": test})
    table = write_table(tmp_path / "t.csv", "id,y", [(10, 0), (11, 1), (12, 1)])
    said = warnings_of(command, first, tmp_path / "kept", table=table)
    assert "3 samples of the holdout 't' have their first label" in said
    assert "have no row" not in said
    assert ("add --holdout t=," in said, by_id(tmp_path / "kept")) == (True, by_id(first))
    said = warnings_of(command, first, tmp_path / "2", table=table, holdout="t=")
    assert by_id(tmp_path / "2") == by_id(first) | {10: -2, 11: -2, 12: -2, 13: -1}
    assert ("held out" in said, Dataset(tmp_path / "2").holdouts) == (False, [])
    with pytest.raises(UsageError, match="no holdout of a source"):
        command(first, tmp_path / "3", holdout={"typo": ""})


@pytest.mark.parametrize(("blank", "options"), [(-1.0, {"unlabelled": -1}), (np.nan, {})])
def test_a_merged_test_set_whose_labels_are_blanks_is_never_validated_on(tmp_path, blank, options):
    train = write_records(tmp_path / "a", [{"id": n, "y": n % 2 * 1.0} for n in range(10)])
    index(train, tmp_path / "train", id="id", label="y", **options)
    index(write_records(tmp_path / "b", [{"id": 10, "y": blank}]), tmp_path / "test", folds=1)
    table = write_table(tmp_path / "t.csv", "id,y", [(10, 1)])
    index([tmp_path / "train", tmp_path / "test"], tmp_path / "out", table=table)
    assert by_id(tmp_path / "out")[10] == -2


@pytest.mark.parametrize("classes", [["cat", "dog"], [-1, 1]])
def test_positions_in_place_of_classes_are_noticed(tmp_path, classes):
    records = [{"id": n} | ({"y": classes[n % 2]} if n < 10 else {}) for n in range(12)]
    convert(write_records(tmp_path / "a", records), first := tmp_path / "1", id="id", label="y")
    wrong = write_table(tmp_path / "wrong.csv", "id,y", [(10, 0), (11, 1)])
    right = write_table(tmp_path / "right.csv", "id,y", zip((10, 11), classes, strict=True))
    for command in (index, reshard):
        options = {"out": tmp_path / command.__name__, "overwrite": True}
        assert "'y' gets the new classes 0" in warnings_of(command, first, table=wrong, **options)
        assert "new classes" not in warnings_of(command, first, table=right, **options)


def test_positions_among_names_are_noticed_in_a_first_conversion_and_an_append(tmp_path):
    names = write_table(tmp_path / "names.csv", "id,y", [(0, "cat"), (1, "dog")])
    numbers = write_table(tmp_path / "numbers.csv", "id,y", [(2, 0), (3, "x")])
    rows, options = [{"id": n} for n in range(4)], {"id": "id", "label": "y", "folds": 1}
    said = warnings_of(convert, rows, tmp_path / "a", table=[names, numbers], **options)
    assert "gets the new classes 0, beside cat, dog, x" in said
    assert "new classes" not in warnings_of(convert, rows, tmp_path / "b", table=numbers, **options)
    convert(rows[:2], out := tmp_path / "c", table=names, **options)
    assert "new classes" not in warnings_of(convert, [{"id": 4, "y": "owl"}], out, append=True)
    assert "new classes 1," in warnings_of(convert, [{"id": 5, "y": "1"}], out, append=True)


@pytest.fixture(params=["test", "other"])
def counted_anew(request, tmp_path):
    """A dataset whose holdout counts its ids from 0 too. One training record has no label."""
    train = [{"id": n, "x": n} | ({"y": n % 2} if n else {}) for n in range(20)]
    test = [{"id": n, "x": 100 + n} for n in range(8)]
    holdout = {"test": write_records(tmp_path / f"{request.param}.tfrec", test)}
    source = write_records(tmp_path / "a.tfrec", train)
    convert(source, tmp_path / "1", id="id", label="y", holdout=holdout)
    return tmp_path / "1"


def labels_by_x(folder):
    return by_id(folder, "__label__", "x")


@pytest.mark.parametrize("command", [index, reshard])
@pytest.mark.parametrize("name", ["guesses.csv", "test.csv"])
def test_an_ended_holdout_gets_the_table_though_the_folds_have_its_ids(counted_anew, command, name):
    table = write_table(counted_anew.parent / name, "id,y", ((n, 1) for n in range(6)))
    command(counted_anew, out := counted_anew.parent / "2", table=table, holdout="test=")
    assert labels_by_x(out) == labels_by_x(counted_anew) | dict.fromkeys(range(100, 106), 1)


def test_a_table_that_may_be_another_splits_changes_no_label_in_the_folds(counted_anew, tmp_path):
    guesses = write_table(tmp_path / "guesses.csv", "id,y", ((n, 1) for n in range(6)))
    with pytest.raises(DataError, match="would change the labels of 5 samples in the folds"):
        index(counted_anew, tmp_path / "2", table=guesses)
    with pytest.warns(UserWarning, match="5 samples in the folds, which are validated on"):
        index(counted_anew, tmp_path / "2", table=shutil.copy(guesses, tmp_path / "train.csv"))
    assert labels_by_x(tmp_path / "2") == labels_by_x(counted_anew) | dict.fromkeys(range(6), 1)


@pytest.mark.parametrize("name", ["later.csv", "test.csv"])
def test_a_third_round_relabels_the_old_holdout_or_is_refused(counted_anew, tmp_path, name):
    first = write_table(tmp_path / "guesses.csv", "id,y", ((n, 1) for n in range(6)))
    index(counted_anew, tmp_path / "2", table=first, holdout="test=")
    later = write_table(tmp_path / name, "id,y", ((n, 0) for n in range(8)))
    if name == "test.csv" and (tmp_path / "test.tfrec").exists():
        index(tmp_path / "2", out := tmp_path / "3", table=later)
        assert labels_by_x(out) == labels_by_x(counted_anew) | dict.fromkeys(range(100, 108), 0)
    else:
        with pytest.raises(DataError, match="the dataset that has that holdout"):
            index(tmp_path / "2", tmp_path / "3", table=later)
