"""Predictions from any ranks come out once each, under the users' ids, in the source's order."""

import numpy as np
import pytest
import torch

from tarfold.loader import Dataset, Loader, Predictions
from tarfold.shards import DataError, UsageError

from support import convert_quietly, write_records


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
