"""Small disks: parts, --work-dir, and joining datasets again."""

import json
import sys
import textwrap

import numpy as np
import pytest

from tarfold.beam_jobs import convert, reshard
from tarfold.cli.main import main
from tarfold.convert.plan import planner
from tarfold.loader import Dataset, Loader
from tarfold.shards import DataError, UsageError

from support import assert_same, convert_quietly, numbered_records, tree, under_quota, write_records

OPTIONS = {"label": "label", "id": "n", "shard_size": "20kB"}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    for part, compression in enumerate(["gzip", "none", "zlib"]):
        write_records(folder / f"in/{part}", numbered_records(60, 60 * part), compression)
    outside = write_records(folder / "outside", numbered_records(20, 170), "gzip")
    for part in (None, "1/3", "2/3", "3/3"):
        convert_quietly(
            folder / "in", folder / (part or "whole")[:1], part=part, train_only=outside, **OPTIONS
        )
    return folder


def test_the_parts_together_are_the_whole_dataset(made, cloud):
    files = [tree(made / name) for name in "w123"]
    for one in files:
        del one["manifest.json"]
    assert files[0] == files[1] | files[2] | files[3]
    assert len(files[0]) == sum(map(len, files[1:]))
    whole, joined = (
        Dataset(made / "w"),
        Dataset([made / "3", cloud.upload("p", tree(made / "1")), made / "2"]),
    )
    assert joined.table() == whole.table()
    first, second = (Loader(ds.split(2)[0], 8, shuffle=True) for ds in (whole, joined))
    assert_same(list(first), list(second))
    assert first.state_dict() == second.state_dict()


def test_a_part_is_a_dataset_of_its_own(made, tmp_path, capsys):
    ds = Dataset(made / "2")
    assert all(len(ds.folds([fold])) for fold in range(5))
    assert [ds[row]["__index__"] for row in range(len(ds))] == list(range(len(ds)))
    for command in (["inspect"], ["verify"], ["folds"], ["report", "-o", str(tmp_path / "r.html")]):
        assert main([*command, str(made / "2")]) == 0
    assert "part 2 of 3" in capsys.readouterr().out
    with pytest.raises(UsageError, match="in parts cannot be appended to"):
        convert(made / "in", made / "2", append=True)


def test_a_part_that_is_missing_repeated_or_foreign_is_named(made, tmp_path):
    with pytest.raises(DataError, match=r"part 2/3 of the dataset in .*1 is missing"):
        Dataset([made / "1", made / "3"])
    with pytest.raises(UsageError, match="hold the same samples"):
        Dataset([made / name for name in "1231"])
    convert(made / "in", tmp_path / "2", part="2/3", seed=1, **OPTIONS)
    with pytest.raises(DataError, match=r"part 2/3 .* is missing, and parts made with other"):
        Dataset([made / "1", tmp_path / "2", made / "3"])


def test_resharding_the_parts_is_resharding_the_whole(made, tmp_path):
    with pytest.warns(UserWarning, match="share their content"):
        reshard([made / name for name in "123"], tmp_path / "a", shard_size="1MB")
        reshard(made / "w", tmp_path / "b", shard_size="1MB")
    assert tree(tmp_path / "a") == tree(tmp_path / "b")
    with pytest.warns(UserWarning, match="part 2/3, 3/3 of .* are missing"):
        reshard(made / "1", tmp_path / "c")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["dataset", "tars", "map"])
def test_any_source_can_be_written_in_parts(made, tmp_path, kind):
    source = made / "w" if kind != "tars" else f"{made}/w/fold-*/*.tar"
    options = {"map": lambda record: record | {"y": record["n"] * 2}} if kind == "map" else {}
    with pytest.warns() if kind != "tars" else pytest.MonkeyPatch.context():
        for part in (None, "1/2", "2/2"):
            reshard(source, tmp_path / (part or "w")[0], part=part, **options)
    joined = Dataset([tmp_path / "1", tmp_path / "2"])
    assert (
        joined._selection.reader.fingerprint
        == Dataset(tmp_path / "w")._selection.reader.fingerprint
    )


@pytest.mark.parametrize("part", ["0/3", "4/3", "2", "a/b"])
def test_a_part_that_cannot_be_is_refused(made, tmp_path, part):
    with pytest.raises(UsageError, match="1/3, 2/3 and 3/3"):
        convert(made / "in", tmp_path / "out", part=part)


def test_more_parts_than_shards_are_refused(made, tmp_path):
    with pytest.raises(DataError, match="5 shards cannot make 6 parts"):
        convert(made / "in", tmp_path / "out", part="1/6")


@pytest.mark.slow
def test_under_a_quota_the_whole_is_refused_at_once_and_each_part_fits(tmp_path):
    rng = np.random.default_rng(0)
    for file in range(3):
        records = [
            {"x": bytes(rng.integers(0, 4, 40_000, np.uint8)), "n": 100 * file + n}
            for n in range(100)
        ]
        write_records(tmp_path / f"in/{file}", records, "gzip")
    for name in ("small", "other", "published"):
        (tmp_path / name).mkdir()
    code = """if True:
        import shutil, sys
        from tarfold.cli.main import main
        root = sys.argv[1]
        def run(name, *flags):
            places = [f"{root}/in", "-o", f"{root}/small/out"]
            status = main(["convert", *places, "--shard-size=300kB", *flags])
            print("status", status, file=sys.stderr)
            if not status:
                shutil.move(f"{root}/small/out", f"{root}/published/{name}")
        run("whole")
        for part in (1, 2, 3):
            run(part, f"--part={part}/3")
        run("spilled", "--part=1/2", f"--work-dir={root}/other")
    """
    disks = {tmp_path / "small": "6800k", tmp_path / "other": "6800k"}
    done = under_quota(disks, '"$@"', sys.executable, "-c", code, tmp_path)
    lines = done.stderr.splitlines()
    assert lines[0].startswith("error: the conversion needs about 2"), done.stderr
    assert "--part 1/" in lines[1]
    assert [line[-1] for line in lines if line.startswith("status")] == list("10000"), done.stderr
    ds = Dataset([tmp_path / f"published/{part}" for part in (1, 2, 3)])
    assert sorted(n for batch in Loader(ds, 50) for n in batch["n"].tolist()) == list(range(300))


def test_the_planner_refuses_what_is_past_its_limit(made, tmp_path, monkeypatch):
    with pytest.raises(DataError, match="100,000,001 records are past the planner's limit"):
        planner.require_plannable(100_000_001)
    monkeypatch.setattr(planner, "available_memory", lambda: 10**9)
    with pytest.raises(DataError, match="planning 10,000,000 records takes up to 4 GB"):
        planner.require_plannable(10**7)
    monkeypatch.setattr(planner, "MAX_RECORDS", 179)
    with pytest.raises(DataError, match="180 records are past"):
        convert(made / "in", tmp_path / "out")


def test_datasets_that_agree_join_fold_by_fold(make):
    first = make([{"n": n, "label": n % 2, "x": np.arange(20)} for n in range(20)], label="label")
    second = make(
        [{"n": n, "label": n % 3, "x": np.arange(30)} for n in range(20, 50)], label="label"
    )
    urls = [ds._selection.reader.store.url("") for ds in (first, second)]
    ds = Dataset(urls)
    assert (len(ds), ds.classes, ds.features["x"].length) == (50, [0, 1, 2], (20, 30))
    for fold in range(5):
        wanted = [n for one in (first, second) for n in one.folds([fold]).table()["n"].to_pylist()]
        [batch] = Loader(ds.folds([fold]), 10)
        assert batch["n"].tolist() == wanted
        assert batch["x.length"].tolist() == [20 if n < 20 else 30 for n in wanted]
    path = f"{urls[1]}/manifest.json"
    with open(path) as file:
        manifest = json.load(file)
    manifest["sources"][0]["name"] = "second.tfrec"
    with open(path, "w") as file:
        json.dump(manifest, file)
    assert (
        Dataset(urls).table()["__source__"].to_pylist() == ["in.tfrec"] * 20 + ["second.tfrec"] * 30
    )


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"folds": 2}, "numbers of folds differ"),
        ({"label": "dog"}, {}, "classes differ"),
        ({"more": 1}, {}, "features differ"),
        ({"n": 0.5}, {}, "features 'n' differ"),
        ({"n": [1, 2]}, {}, "features 'n' differ"),
    ],
)
def test_datasets_that_differ_are_refused_with_the_difference(make, change, options, message):
    records = [{"n": n, "label": "cat"} for n in range(5)]
    pair = (
        make(records, label="label"),
        make([r | change for r in records], label="label", **options),
    )
    with pytest.raises(DataError, match=f"cannot join .*{message}\n  found: .*\n.*reshard"):
        Dataset([ds._selection.reader.store.url("") for ds in pair])


def test_each_parts_summary_has_code_that_runs_though_it_lacks_some_folds(tmp_path, capsys):
    train, test = (write_records(tmp_path / str(n), numbered_records(n, n)) for n in (30, 4))
    for number in (1, 2, 3):
        flags = ["--folds", "3", "--holdout", f"test={test}", "--part", f"{number}/3"]
        assert main(["convert", str(train), "-o", str(tmp_path / f"p{number}"), *flags]) == 0
        code = capsys.readouterr().out.partition("Load it")[2].partition("\n")[2]
        exec(textwrap.dedent(code), names := {})
        assert len(names["batch"]["n"]) == 10 and names["batch"]["n"].min() >= 30
