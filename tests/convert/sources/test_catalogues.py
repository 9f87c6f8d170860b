"""Folders whose description lists their files, and Parquet with more to it than its rows."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tarfold.beam_jobs import convert
from tarfold.loader import Dataset

from support import (
    by_feature,
    convert_quietly,
    encode,
    inspected,
    pasted,
    pixels,
    tree,
    write_files,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def write_rows(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def numbers(ds):
    return sorted(ds.table("n")["n"].to_pylist())


@pytest.mark.slow
@pytest.mark.parametrize("is_remote", [False, True])
def test_a_saved_dataset_gives_its_own_rows_and_splits(tmp_path, is_remote, request):
    import datasets

    ranges = {"train": range(10), "unsupervised": range(10, 14), "test": range(14, 16)}
    splits = {name: datasets.Dataset.from_dict({"n": own}) for name, own in ranges.items()}
    datasets.DatasetDict(splits).save_to_disk(source := tmp_path / "in", num_shards={"train": 2})
    datasets.load_from_disk(source)["train"].map(lambda row: {"n": row["n"] + 100})
    convert(f"{source}/train/*.arrow", tmp_path / "globbed")
    assert numbers(Dataset(tmp_path / "globbed")) == list(range(10))

    (source / "train/data-00001-of-00002.arrow").rename(source / "train/copy.arrow")
    (source / "test/state.json").unlink()
    if is_remote:
        source = request.getfixturevalue("cloud").upload("in", tree(source))
    said = "\n".join(inspected(source)["warnings"])
    assert "1 of the 2 files of the split 'train' that" in said
    assert "1 of the 1 files of the split 'test' that" in said
    assert "skipped 3 (not listed as Hugging Face's data" in said
    ds, _ = pasted(source, tmp_path / "out")
    assert numbers(ds.folds(range(5))) == list(range(5))
    assert numbers(ds.holdout("unsupervised")) == [10, 11, 12, 13]


@pytest.mark.parametrize("version", [2, 3])
def test_a_lerobot_folder_gives_its_frames_and_names_those_that_are_absent(tmp_path, version):
    root = tmp_path / "push"
    name = {2: "episode_{episode_index:06d}", 3: "file-{file_index:03d}"}[version] + ".parquet"
    for n in range(5):
        path = root / "data/chunk-000" / name.format(episode_index=n, file_index=n)
        write_rows(path, n=range(4 * n, 4 * n + 4), episode_index=[n] * 4)
    info = {"data_path": f"data/chunk/{name}", "total_episodes": 6, "chunks_size": 1000}
    frames = {f"images/top/{n}.png": encode(pixels(64, 64, seed=n)) for n in range(20)}
    write_files(root, {"meta/info.json": json.dumps(info), "meta/tasks.jsonl": "{}", **frames})
    if version == 3:
        places = {"data/chunk_index": [0] * 6, "data/file_index": range(6)}
        write_rows(
            root / "meta/episodes/chunk-000/file-000.parquet", episode_index=range(6), **places
        )
    found = inspected(root)
    assert "-o push-shards" in found["command"]
    assert name.format(episode_index=5, file_index=5) in found["warnings"][-1]
    ds, flags = pasted(root, tmp_path / "out")
    assert (numbers(ds), flags) == (list(range(20)), "--group episode_index")


def test_files_that_a_delta_table_has_replaced_are_left_out(tmp_path):
    write_rows(tmp_path / "in/a b.parquet", n=[0, 1])
    write_rows(tmp_path / "in/c.parquet", n=[0, 1, 2])
    write_rows(tmp_path / "in/_delta_log/1.checkpoint.parquet", n=[9])
    actions = [[("add", "a%20b.parquet")], [("remove", "a%20b.parquet"), ("add", "c.parquet")]]
    for number, own in enumerate(actions):
        lines = (json.dumps({action: {"path": path}}) for action, path in own)
        write_files(tmp_path, {f"in/_delta_log/{number:020}.json": "\n".join(lines)})
    assert "a b.parquet" in convert_quietly(tmp_path / "in", tmp_path / "out")
    assert numbers(Dataset(tmp_path / "out")) == [0, 1, 2]


def test_a_partitioned_table_has_the_columns_that_pyarrow_gives(tmp_path):
    table = pa.table({"n": range(6), "year": [-3, 2020] * 3, "site": ["a/b", "é=1", None] * 2})
    pq.write_to_dataset(table, tmp_path / "in", partition_cols=["year", "site"])
    pq.write_metadata(table.schema, tmp_path / "in/_common_metadata")
    convert(tmp_path / "in", tmp_path / "out", label="year", folds=2)
    ours = Dataset(tmp_path / "out").table(["n", "year", "site"]).sort_by("n")
    assert ours.to_pylist() == table.to_pylist()


def test_files_that_rows_stand_for_are_parts_of_those_samples(tmp_path):
    images = {f"images/{n}.png": encode(pixels(64, 64, seed=n)) for n in range(6)}
    root = write_files(tmp_path / "in", images | {"images/spare.png": images["images/0.png"]})
    kind = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
    column = pa.array([{"path": f"./{name}"} for name in images], kind)
    write_rows(root / "rows.parquet", n=range(6), image=column)
    accounts = inspected(root)["accounts"]
    assert (accounts["samples"], accounts["left_out"]) == (
        7,
        {".png": [f"{root}/images/spare.png"]},
    )
    pasted(root, tmp_path / "out")
    stored = by_feature(Dataset(tmp_path / "out", decode=False), "n")
    assert [stored[n]["image"] for n in range(6)] == list(images.values())


def test_a_table_among_the_sources_rows_is_no_source_and_unlike_files_get_a_warning(tmp_path):
    write_rows(tmp_path / "in/rows.parquet", id=range(6), n=range(6))
    write_rows(tmp_path / "in/sample_submission.parquet", id=range(6), n=range(6))
    write_rows(labels := tmp_path / "in/labels.parquet", id=range(6), y=[0, 1] * 3)
    assert "the files hold different things" in convert_quietly(tmp_path / "in", tmp_path / "all")
    convert(tmp_path / "in", tmp_path / "out", table=labels, id="id", label="y", folds=3)
    assert numbers(Dataset(tmp_path / "out")) == list(range(6))


def test_a_lerobot_folder_with_chunks_of_no_size_gives_all_its_frames(tmp_path):
    write_rows(
        tmp_path / "in/data/chunk-000/episode_000000.parquet", n=[0, 1], episode_index=[0, 0]
    )
    info = {"data_path": "data/{episode_index}", "total_episodes": 1, "chunks_size": 0}
    write_files(tmp_path / "in", {"meta/info.json": json.dumps(info), "meta/episodes.jsonl": "{}"})
    assert inspected(tmp_path / "in")["records"] == 2
