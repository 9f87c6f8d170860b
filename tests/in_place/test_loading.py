"""All that works on shards works on data in place, and every byte is checked."""

import json
import pickle
import shutil

import numpy as np
import pytest

from tarfold.beam_jobs import index, reshard
from tarfold.cli.main import main
from tarfold.loader import Cache, Dataset, Loader, Predictions, RandomCrop
from tarfold.shards import DataError, StorageError, UsageError

from support import (
    assert_same,
    assert_same_data,
    in_source_order,
    indexed,
    numbered_records,
    tfrecord_bytes,
    tree,
    write_records,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def without_rows(entries):
    return [
        {k: v for k, v in one.items() if k not in ("__index__", "__key__", "__url__")}
        for one in entries
    ]


@pytest.fixture
def copied(made, tmp_path):
    """The dataset's folder, whose sources are a copy in `src` beside it."""
    shutil.copytree(made / "src", tmp_path / "src")
    shutil.copytree(made / "index", tmp_path / "index")
    edit(tmp_path / "index", lambda manifest: manifest.update(roots=[str(tmp_path / "src")]))
    return tmp_path / "index"


def edit(folder, change):
    change(manifest := json.loads((folder / "manifest.json").read_text()))
    (folder / "manifest.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"shuffle": "full", "image_size": (8, 8), "crop": RandomCrop(), "threads": 0},
        {"features": ["tokens", "age"], "pad": {"tokens": 50}},
        {"features": ["id"], "balance": "classes", "rank": 1, "world_size": 2},
        {"transform": lambda sample: {"peak": sample["wave"].max()}, "persistent": True},
        {"batch_transform": lambda batch: {"sum": batch["wave"].sum()}, "on_error": "mask"},
    ],
)
def test_batches_are_those_of_shards(made, options, either_code):
    views = (in_source_order(Dataset(made / name).split(1)[0]) for name in ("index", "shards"))
    assert_same(*(without_rows(Loader(view, 16, **options)) for view in views))


def test_views_tables_and_webdataset_are_those_of_shards(made):
    def facts(ds):
        views = [*ds.split(0), ds.folds([1, 3]), ds.unlabelled(), ds.select([]).folds([0])]
        ds = in_source_order(ds)
        columns = [
            "id",
            "__fold__",
            "__label__",
            "story.present",
            "masks.present",
            "tokens.present",
        ]
        return (
            [sorted(view.table("id")[0].to_pylist()) for view in views],
            ds.table(columns).to_pydict(),
            without_rows(ds.webdataset()),
            without_rows([pickle.loads(pickle.dumps(ds))[77]]),
        )

    assert_same(*(list(facts(Dataset(made / name))) for name in ("index", "shards")))


def test_shards_and_data_in_place_join(made, tmp_path):
    ds = Dataset([made / "index", made / "shards"])
    mixed = np.arange(240).reshape(2, -1).T.ravel()
    expected = [Dataset(made / name)[at] for at in range(120) for name in ("index", "shards")]
    batches = Loader(ds.select(mixed), 60, transform=lambda sample: {"sample": sample})
    found = [sample for batch in batches for sample in batch["sample"]]
    assert_same(without_rows(found), without_rows(expected))


def test_reshard_makes_the_shards_that_convert_would(made, tmp_path):
    reshard(made / "index", tmp_path / "out")
    assert_same_data(Dataset(tmp_path / "out"), Dataset(made / "shards"))
    assert "roots" not in json.loads((tmp_path / "out/manifest.json").read_text())


def test_a_state_resumes_on_other_ranks_and_from_moved_sources(made, copied, tmp_path):
    def loader(ds, rank, ranks):
        return Loader(
            ds.split(0)[0], 8 // ranks, True, rank=rank, world_size=ranks, features="wave"
        )

    first = loader(Dataset(made / "index"), 0, 1)
    batches = iter(first)
    next(batches), next(batches)
    state, rest = first.state_dict(), [batch["wave"] for batch in batches]
    (tmp_path / "src").rename(tmp_path / "moved")
    others = [loader(Dataset(copied, source=tmp_path / "moved"), rank, 4) for rank in range(4)]
    for other in others:
        other.load_state_dict(state)
    steps = [np.concatenate([one["wave"] for one in step]) for step in zip(*others, strict=True)]
    assert (state["order"], len(steps)) == (2, len(rest))
    assert np.array_equal(steps, np.stack(rest))


def test_predictions_are_by_id(made, tmp_path):
    ds = Dataset(made / "index")
    predictions = Predictions(ds, tmp_path)
    for batch in Loader(ds, 32, features="patient"):
        predictions.add(batch, batch["patient"].float())
    table = predictions.table()
    assert table["id"].to_pylist() == [f"r{n:03d}" for n in range(120)]
    assert table.columns[-1].to_pylist() == [n // 2 for n in range(120)]


@pytest.mark.parametrize("decoded", [False, True])
def test_a_cache_spares_the_bucket_a_second_epoch(made, cloud, tmp_path, decoded):
    def epoch(ds):
        options = {"features": "image", "image_size": (8, 8), "crop": RandomCrop()}
        return list(Loader(ds, 16, True, **options))

    url, cache = cloud.upload("moved", tree(made / "src")), Cache(tmp_path, decoded=decoded)
    for is_cached in (False, True):
        cloud.log.clear()
        found = epoch(Dataset(made / "index", cache=cache, source=url))
        assert_same(found, epoch(Dataset(made / "index")))
        assert bool(cloud.log) != is_cached


@pytest.mark.parametrize("part", range(3))
@pytest.mark.parametrize("change", ["flipped", "grown", "gone"])
def test_a_source_that_has_changed_or_gone_is_named(copied, part, change, capsys, either_code):
    source = copied.parent / f"src/deep/{part}.tfrec"
    data = bytearray(source.read_bytes())
    data[len(data) // 2] ^= change == "flipped"
    source.write_bytes(data + b"\0" * (change == "grown"))
    if change == "gone":
        source.unlink()
    what = f"the source {source} {'does not exist' if change == 'gone' else 'has changed'}"
    with pytest.raises((DataError, StorageError), match=f"(?s){what}.*source="):
        list(Loader(Dataset(copied), 8, features="wave"))
    assert main(["verify", str(copied)]) == 1
    assert what in capsys.readouterr().out


def test_commands_follow_moved_sources(made, copied, tmp_path):
    (tmp_path / "src").rename(tmp_path / "moved")
    moved = [str(copied), "--source", str(tmp_path / "moved")]
    assert main(["verify", *moved]) == main(["report", *moved, "-o", str(tmp_path / "page")]) == 0
    assert "data:image" in (tmp_path / "page").read_text()
    assert main(["folds", str(copied), "-o", str(tmp_path / "folds.csv")]) == 0
    assert (tmp_path / "folds.csv").read_text().splitlines()[-1].startswith("119,r119,-1,")
    for command in ("index", "reshard"):
        assert main([command, *moved, "-o", str(tmp_path / "out"), "--overwrite"]) == 0
        assert_same_data(Dataset(tmp_path / "out"), Dataset(made / "shards"))


def test_source_takes_a_folder_for_each_root(made, tmp_path):
    extra = write_records(tmp_path / "extra/a", numbered_records(5, 20))
    index(
        write_records(tmp_path / "main/a", numbered_records(20)), tmp_path / "out", train_only=extra
    )
    extra.parent.rename(tmp_path / "moved")
    with pytest.raises(UsageError, match=r"(?s)one folder for each.*main, .*extra"):
        Dataset(tmp_path / "out", source=tmp_path / "moved")
    ds = Dataset(tmp_path / "out", source=[tmp_path / "main", tmp_path / "moved"])
    assert [sample["x"][0] for sample in ds] == list(range(25))
    with pytest.raises(UsageError, match="holds its own samples"):
        Dataset(made / "shards", source=tmp_path)


def test_odd_names_on_a_web_server_are_found(cloud, tmp_path):
    cloud.upload("a b", {"é 100%.tfrec": tfrecord_bytes(numbered_records(5))})
    url = f"{cloud.endpoint}/{cloud.bucket}/a%20b/%C3%A9%20100%25.tfrec"
    assert indexed(url, tmp_path / "out")[4]["x"][0] == 4


@pytest.mark.parametrize(
    "path",
    [
        "0/../secret",
        "0//etc/passwd",
        "0/a/%2e%2e/%2E%2E/x",
        "1/a",
        "/etc/passwd",
        "index/a.tar",
        "0/",
        "0",
    ],
)
def test_a_manifest_cannot_lead_outside_the_folder_that_it_names(copied, path):
    edit(copied, lambda manifest: manifest["shards"][0]["file"].update(path=path))
    with pytest.raises(DataError, match="leaves the folder"):
        Dataset(copied)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.update(roots=["../x"]), "no full path"),
        (lambda m: m["shards"][0]["outside"].update(folds="AAAA"), "no valid folds"),
        (
            lambda m: m["shards"][0]["outside"].update(folds=m["shards"][2]["outside"]["folds"]),
            "their counts",
        ),
        (lambda m: m["shards"][1]["outside"].pop("restarts"), "not described as a source"),
        (lambda m: m["shards"][0]["index"].update(path="0/deep/1.parquet"), "leaves the dataset"),
    ],
)
def test_a_wrong_manifest_is_refused(copied, change, message):
    edit(copied, change)
    with pytest.raises(DataError, match=message):
        Dataset(copied)


def test_damaged_restarts_are_named_and_not_the_source(copied):
    for path in copied.glob("index/*.restarts"):
        path.write_bytes(b"\1" + path.read_bytes()[1:])
    with pytest.raises(DataError, match=r"restarts is damaged"):
        Dataset(copied)[50]
