"""Predictions from any ranks come out once each, under the users' ids, in the source's order."""

import copy
import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from tarfold.loader import Dataset, Loader, Predictions, mix
from tarfold.shards import DataError, UsageError

from support import convert_quietly, in_source_order, warnings_of, write_records


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("predictions")
    records = [{"name": f"0{n * 37 % 50}", "n": n, "label": n % 2} for n in range(50)]
    write_records(folder / "in/b", records[20:])
    write_records(folder / "in/a", records[:20])
    convert_quietly(folder / "in", folder / "out", label="label", id="name")
    return Dataset(folder / "out")


def predict(view, folder, function, ranks=range(3)):
    for rank in ranks:
        for batch in Loader(view, 4, rank=rank, world_size=3):
            Predictions(view, folder).add(batch, function(batch["n"]))


@pytest.mark.parametrize("remote", [False, True])
def test_folds_ranks_and_repeats_make_one_table(ds, tmp_path, cloud, remote):
    folder = f"{cloud.url}/run" if remote else tmp_path / "run"
    for fold in range(5):
        predict(ds.split(fold)[1], folder, lambda n: torch.stack([n, -n], 1).bfloat16())
    predict(ds, folder, lambda n: torch.stack([n + 1.0, -n.float()], 1).requires_grad_())
    Predictions(ds, folder).to_csv(f"{folder}/oof.csv", ["a", "b"])
    text = cloud.tree("run")["oof.csv"].decode() if remote else (folder / "oof.csv").read_text()
    rows = [f"0{n * 37 % 50},{n + 0.5},{-float(n)}" for n in range(1, 50)]
    assert text.splitlines()[0] == "name,a,b"
    assert text.splitlines()[2:] == rows


def test_a_missing_rank_is_an_error_and_uneven_repeats_a_warning(ds, tmp_path):
    predictions = Predictions(ds, tmp_path)
    with pytest.raises(DataError, match="50 of 50 samples have no prediction"):
        predictions.table("label")
    predict(ds, tmp_path, lambda n: n % 3, ranks=[0, 1])
    with pytest.raises(DataError, match=r"16 of 50 samples have no prediction.*\n.*none for \['0"):
        predictions.to_csv(tmp_path / "out.csv", "label")
    assert not (tmp_path / "out.csv").exists()
    predict(ds, tmp_path, lambda n: n % 3, ranks=[1, 2])
    with pytest.warns(UserWarning, match="some samples have 1 predictions .* and others 2"):
        predictions.to_csv(tmp_path / "out.csv", ["Id", "label"])
    assert (tmp_path / "out.csv").read_text().startswith("Id,label\n00,0\n037,1\n024,2\n")


def test_wrong_shapes_names_and_files_are_refused(ds, tmp_path):
    predictions, batch = Predictions(ds, tmp_path), next(iter(Loader(ds, 50)))
    for values in (np.zeros(49), np.zeros((50, 2, 2)), ["a"] * 50, 1.0):
        with pytest.raises(UsageError, match="for each of the batch's 50 samples"):
            predictions.add(batch, values)
    predictions.add(batch, np.zeros((50, 2)))
    with pytest.raises(UsageError, match="1 names for 2 numbers"):
        predictions.table("a")
    predictions.add(batch, np.zeros(50))
    with pytest.raises(DataError, match="rows of 1 and of 2 numbers"):
        predictions.table("a")
    next(tmp_path.glob("*/*.npz")).write_bytes(b"PK")
    with pytest.raises(DataError, match=r"\.npz is damaged"):
        predictions.table("a")


def test_ids_stay_text_and_other_datasets_in_the_folder_stay_apart(make, tmp_path):
    hostile = make([{"id": text} for text in ("=1+1", 'a,"b', "é")], id="id", folds=1)
    nameless = make([{"n": n} for n in range(2)], folds=1)
    for one in (hostile, nameless):
        Predictions(one, tmp_path).add(next(iter(Loader(one, 4))), np.full(4, len(one)))
    with pytest.warns(UserWarning, match="1 ids would be formulas"):
        Predictions(hostile, tmp_path).to_csv(tmp_path / "a.csv", "@x")
    assert (tmp_path / "a.csv").read_text() == 'id,\'@x\n\'=1+1,3\n"a,""b",3\né,3\n'
    assert Predictions(hostile, tmp_path).table("x")["id"][0].as_py() == "=1+1"
    table = Predictions(nameless, tmp_path).table("x").to_pydict()
    assert table == {"id": ["in.tfrec:0", "in.tfrec:1"], "x": [2, 2]}


def whole(ds):
    return next(iter(Loader(ds, len(ds))))


@pytest.mark.parametrize("count", [30, 50, 70])
def test_another_datasets_batch_is_refused(ds, make, tmp_path, count):
    other = make([{"name": f"test-{n}", "n": n} for n in range(count)], id="name")
    with pytest.raises(UsageError, match="this batch is not from the dataset"):
        Predictions(ds, tmp_path).add(whole(other), np.zeros(count))


def test_a_copy_of_another_datasets_batch_is_told_by_its_ids(ds, make, tmp_path):
    batch = copy.deepcopy(whole(make([{"name": f"test-{n}"} for n in range(50)], id="name")))
    batch["__index__"] = batch["__index__"].clone()
    with pytest.warns(UserWarning, match="by its 'name', this batch is not from"):
        Predictions(ds, tmp_path).add(batch, np.zeros(50))


def test_the_same_samples_at_another_size_may_share_a_table(make, tmp_path):
    small, large = (
        make([{"id": n, "x": np.arange(size) + n} for n in range(9)], id="id") for size in (20, 40)
    )
    Predictions(small, tmp_path).add(batch := whole(large), batch["id"])
    assert Predictions(small, tmp_path).table("y")["y"].to_pylist() == list(range(9))


def test_a_file_that_was_copied_from_another_datasets_run_is_refused(ds, make, tmp_path):
    other = make([{"n": n} for n in range(50)])
    for one, name in ((ds, "ours"), (other, "theirs")):
        Predictions(one, tmp_path / name).add(whole(one), np.zeros(50))
    shutil.copy(next(tmp_path.glob("theirs/*/*.npz")), next(tmp_path.glob("ours/*")))
    with pytest.raises(DataError, match="has predictions for another dataset"):
        Predictions(ds, tmp_path / "ours").table()


def test_nan_is_reported_and_spoils_no_other_models_value(ds, tmp_path):
    predictions, batch = Predictions(ds, tmp_path), whole(ds)
    predictions.add(batch, np.full(50, 0.5))
    with pytest.warns(UserWarning, match="some of the predictions are NaN"):
        predictions.add(batch, torch.where(batch["n"] < 2, torch.nan, 1.5))
    with pytest.warns(UserWarning, match=r"2 samples .* NaN or infinite, such as \['00', '037'\]"):
        assert predictions.table()["label"].to_pylist() == [0.5] * 2 + [1] * 48


def test_an_earlier_runs_values_are_not_averaged_in_silence(ds, tmp_path):
    def run(value):
        Predictions(ds, tmp_path).add(whole(ds), np.full(50, value))
        return warnings_of(Predictions(ds, tmp_path).table)

    assert not run(1)
    assert "for 50 samples, an earlier run's predictions" in run(2)


@pytest.mark.filterwarnings("error")
def test_a_later_run_replaces_that_of_its_name_and_names_are_averaged(ds, tmp_path):
    for name, value, mean in (("a", 1, 1), ("b", 2, 1.5), ("a", 6, 4), ("../b", 7, 5)):
        Predictions(ds, tmp_path).add(whole(ds), np.full(50, value), name=name)
        assert Predictions(ds, tmp_path).table()["label"].to_pylist() == [mean] * 50
    Predictions(ds, tmp_path).add(next(iter(Loader(ds, 20))), np.zeros(20), name="a")
    with pytest.raises(UserWarning, match="replaced only a part of an earlier one: 30 samples"):
        Predictions(ds, tmp_path).table()


def test_the_first_releases_folder_opens():
    frozen = Path(__file__).parents[1] / "frozen"
    ds = Dataset(frozen / "v1/dataset")
    table = Predictions(ds, frozen / "predictions-1").table(["a", "b"])
    rows = in_source_order(ds).table()["__index__"].to_numpy()
    assert table["a"].to_pylist() == list(rows / 2) and table["b"].to_pylist() == list(-rows)


@pytest.fixture
def submit(make, tmp_path):
    """Writes the predictions for the samples 07, 8 and 9, like a sample submission."""
    pets = {"07": "dog", "8": "cat", "9": "emu"}
    ds = make([{"id": name, "pet": pet} for name, pet in pets.items()], id="id", label="pet")
    predictions, batch = Predictions(ds, tmp_path / "run"), whole(ds)
    predictions.add(batch, torch.eye(3)[batch["__label__"]] / 2)

    def submit(like=None, **options):
        if like is not None:
            (tmp_path / "like.csv").write_bytes(like if isinstance(like, bytes) else like.encode())
            options["like"] = tmp_path / "like.csv"
        submit.warnings = warnings_of(predictions.to_csv, tmp_path / "out.csv", **options)
        return (tmp_path / "out.csv").read_text()

    return submit


@pytest.mark.parametrize(
    "like",
    [
        "Image,emu,cat,dog\n9,0,0,0\n07,0,0,0\n8,0,0,0\n",
        "Image;emu;cat;dog\r\n9;0,3;0,3;0,3\r\n07;;;\r\n\r\n8;;;".encode("utf-8-sig"),
        "Image\temu\tcat\tdog\n9\t0\t0\t0\n07\t0\t0\t0\n8\t0\t0\t0\n".encode("utf-16"),
    ],
)
def test_a_sample_submission_sets_the_columns_and_the_order(submit, like):
    assert submit(like) == "Image,emu,cat,dog\n9,0.5,0.0,0.0\n07,0.0,0.0,0.5\n8,0.0,0.5,0.0\n"
    assert not submit.warnings


def test_argmax_writes_the_class(submit):
    assert submit(argmax=True) == "id,pet\n07,dog\n8,cat\n9,emu\n"
    like = "y,id\n0,9.jpg\n0,8.jpg\n0,07.jpg\n"
    assert submit(like, argmax=True) == "y,id\nemu,9.jpg\ncat,8.jpg\ndog,07.jpg\n"


def test_a_sample_submission_may_have_only_some_classes_and_name_files_by_their_paths(submit):
    assert submit("id,dog\nt/07.jpg,0\nt/8.jpg,0\n").split()[1:] == ["t/07.jpg,0.5", "t/8.jpg,0.0"]
    assert submit("id,emu,dog\n07,,\n8,,\n9,,\n").split()[1::2] == ["07,0.0,0.5", "9,0.5,0.0"]
    assert "has no column for cat" in submit.warnings
    with pytest.raises(UsageError, match="1 columns beside its id"):
        submit("id,not_dog\n07,0\n")


def test_names_are_not_written_in_silence_where_a_sample_submission_has_their_numbers(tmp_path):
    names = json.dumps({"info": {"features": {"y": {"_type": "ClassLabel", "names": ["a", "b"]}}}})
    table = pa.table({"id": [0, 1], "y": [1, 0]}, metadata={"huggingface": names})
    pq.write_table(table, tmp_path / "a.parquet")
    convert_quietly(tmp_path / "a.parquet", tmp_path / "out", id="id", label="y", folds=1)
    (like := tmp_path / "like.csv").write_text("id,y\n0,0\n1,0\n")
    ds = Dataset(tmp_path / "out")
    predictions, batch = Predictions(ds, tmp_path / "run"), whole(ds)
    predictions.add(batch, torch.eye(2)[batch["__label__"]])
    with pytest.warns(UserWarning, match=r"for their numbers, add columns=range\(2\)"):
        assert predictions.table(like=like, argmax=True)["y"].to_pylist() == ["b", "a"]
    assert predictions.table(range(2), like, argmax=True)["y"].to_pylist() == [1, 0]


def test_the_first_of_the_columns_may_name_the_windows_own_ids(numbered, tmp_path):
    windows = Dataset(numbered).select([0]).windows({"x": 0}, stride=12)
    windows = windows.with_columns({"row_id": ["a_0", "a_12"]})
    Predictions(windows, tmp_path).add(whole(windows), [0.5, 1.5])
    table = Predictions(windows, tmp_path).table(["row_id", "y"])
    assert table.to_pydict() == {"row_id": ["a_0", "a_12"], "y": [0.5, 1.5]}


def test_a_sample_submission_that_does_not_fit_is_explained(submit):
    with pytest.raises(UsageError, match=r"1 columns beside its id, for 3 .*\n.*\n.*argmax=True"):
        submit("id,y\n07,0\n8,0\n9,0\n")
    with pytest.raises(DataError, match=r"1 rows of .*\n.*0 samples for '10' on line 5"):
        submit("id,y\n07,0\n8,0\n9,0\n10,0\n", argmax=True)
    assert submit("id,y\n8,0\n", argmax=True) == "id,y\n8,cat\n"
    assert "2 records have no row" in submit.warnings
    submit("id,a,b,c\n07,0,0,0\n8,0,0,0\n9,0,0,0\n")
    assert "filled in turn: a with cat" in submit.warnings


@pytest.mark.parametrize(
    ("labels", "header", "columns", "row", "warning"),
    [
        ("ABC", "C,A,B", None, [2, 0, 1], "taken to be A, B, C"),
        ("AB", "B,A", None, [1, 0], "taken to be A, B"),  # as many as the first has classes
        ("ABC", "A,B,C", None, [0, 1, 2], ""),
        ("ABC", "C,A,B", list("CAB"), [0, 1, 2], ""),
        ("ABC", "x,A,B", None, [2, 0, 1], "filled in turn: x with C;"),
        ("ABC", "p_C,p_A,p_B", list("ABC"), [2, 0, 1], ""),
        ("", "C,A,B", None, [0, 1, 2], "filled in turn: C with number 0"),
        ("", "f_9,f_10", None, [0, 1], ""),
        ("A", "is_1,is_0", None, [1, 0], ""),
        ("", "15,2,1_5", ["1.5", "15", "2"], [1, 2, 0], "1_5 with 1.5"),
        ("", "p_1,p_-1", ["-1", "1"], [1, 0], ""),
        ("A", "1,2", None, [0, 1], ""),
        ("A", "no,yes", None, [0, 1], ""),
    ],
)
def test_no_number_goes_under_another_targets_name_in_silence(
    make, tmp_path, labels, header, columns, row, warning
):
    records = [{"id": n, "A": n, "B": n, "C": n} for n in range(2)]
    ds = make(records, id="id", label=list(labels), folds=1)
    (like := tmp_path / "like.csv").write_text(
        f"id,{header}\n0{',' * len(row)}\n1{',' * len(row)}\n"
    )
    predictions = Predictions(ds, tmp_path / "run")
    predictions.add(whole(ds), [range(len(row))] * 2)
    said = warnings_of(predictions.to_csv, tmp_path / "out.csv", columns, like)
    assert (tmp_path / "out.csv").read_text().split()[1] == ",".join(map(str, [0, *row]))
    assert warning in said and bool(warning) == bool(said)


def test_packed_rows_are_refused_also_as_a_copy_or_under_other_keys(numbered, tmp_path):
    ds = Dataset(numbered).select(range(8))
    rows = ds.packed("x", 48)
    renamed = next(iter(Loader(rows, 4, transform=lambda row: {"ids": row["x"]})))
    copied = {key: value.clone() for key, value in whole(rows).items()}
    for batch in (whole(rows), renamed, copied, whole(mix([rows.select([0, 1])] * 2))):
        with pytest.raises(UsageError, match="packed rows, whose __index__ is no sample's"):
            Predictions(ds, tmp_path).add(batch, np.zeros(4))


def test_a_mix_of_one_datasets_views_is_taken_and_a_copy_of_any_mix_is_doubted(numbered, tmp_path):
    ds = Dataset(numbered)
    predictions, batch = Predictions(ds, tmp_path), whole(mix(ds.split(0)))
    predictions.add(batch, batch["n"])
    assert predictions.table()[1].to_pylist() == list(range(1000))
    copied = {key: value.clone() for key, value in batch.items()}
    assert "is from a mix" in warnings_of(predictions.add, copied, batch["n"])


def test_the_error_after_an_append_names_that_cause(tmp_path):
    convert_quietly(write_records(tmp_path / "a", [{"n": n} for n in range(6)]), tmp_path / "out")
    predict(Dataset(tmp_path / "out"), tmp_path / "run", lambda n: n)
    convert_quietly(write_records(tmp_path / "b", [{"n": 6}]), tmp_path / "out", append=True)
    with pytest.raises(DataError, match=r"(?s)7 of 7 samples have no.*after an --append"):
        Predictions(Dataset(tmp_path / "out"), tmp_path / "run").table()
