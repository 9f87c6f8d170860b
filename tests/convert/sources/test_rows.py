"""Parquet and Arrow files, Hugging Face datasets, and iterables of dicts."""

import datetime
import io
import marshal
import tracemalloc
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
import torch
from PIL import Image

from tarfold.beam_jobs import convert, index, reshard
from tarfold.convert.records.arrow import ArrowReader
from tarfold.convert.records.python import DictReader, result_reader, to_record
from tarfold.convert.records.record import dump, load
from tarfold.convert.sources.discover import find_sources
from tarfold.convert.sources.ledger import Ledger
from tarfold.convert.sources.pcollection import bucketed
from tarfold.convert.sources.protocol import Reading
from tarfold.convert.sources.samples import Spooled
from tarfold.loader import Dataset, Loader
from tarfold.shards import DataError, StorageError, UsageError
from tarfold.shards.records.columns import columns_of
from tarfold.shards.storage.places import open_store

from support import (
    assert_same,
    by_feature,
    convert_quietly,
    encode,
    inspected,
    own_features,
    pasted,
    pillow_pixels,
    pixels,
    tree,
    write_files,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def table(count=6):
    numbers = range(count)
    return pa.table(
        {
            "id": pa.array(numbers, pa.int16()),
            "kind": pa.array(["ab"[n % 2] for n in numbers]).dictionary_encode(),
            "score": [n / 10 if n % 3 else None for n in numbers],
            "flag": [n % 2 == 0 for n in numbers],
            "hash": pa.array([2**64 - 1 - n for n in numbers], pa.uint64()),
            "day": [datetime.date(2020, 1, 1 + n) for n in numbers],
            "tokens": [list(range(20 * n)) if n != 4 else None for n in numbers],
            "image": [{"bytes": encode(pixels(4, 4, seed=n)), "path": "x.png"} for n in numbers],
            "meta": [{"site": {"name": f"s{n}"}} if n else None for n in numbers],
            "objects": [[{"box": [1.5, 2.0], "name": "cup"}] * (n % 3) for n in numbers],
            "cube": [[[[n, 1]] * 3] * 2 for n in numbers],
            "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(
                np.arange(count * 4.0).reshape(-1, 2, 2)
            ),
        }
    )


def write(kind, data, path):
    if kind == "parquet":
        return pq.write_table(data, path, row_group_size=4)
    with (pa.ipc.new_file if kind == "feather" else pa.ipc.new_stream)(path, data.schema) as file:
        return file.write_table(data, 4)


def listed(value):
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(map(listed, value)) if isinstance(value, list) else value


@pytest.mark.parametrize("kind", ["parquet", "feather", "arrow"])
def test_each_row_is_a_sample_with_arrows_values(tmp_path, kind):
    write(kind, data := table(), tmp_path / f"a.{kind}")
    ds, flags = pasted(tmp_path / f"a.{kind}", tmp_path / "out")
    assert flags == "--id id"
    samples = by_feature(ds)
    for row in data.to_pylist():
        objects, meta = row.pop("objects"), row.pop("meta")
        row |= {f"objects/{name}": [one[name] for one in objects] for name in ("box", "name")}
        row |= {"meta/site/name": meta and meta["site"]["name"], "day": str(row["day"])}
        row |= {
            "image": pillow_pixels(row["image"]["bytes"]),
            "tensor": np.reshape(row["tensor"], (2, 2)),
        }
        ours = own_features(samples[row["id"]])
        assert {k: listed(v) for k, v in ours.items()} == {
            k: listed(v) for k, v in row.items() if v is not None
        }
    assert next(iter(Loader(ds, 6)))["objects/box"].shape == (6, 2, 2)


def test_a_bucket_and_another_runner_give_the_same_bytes(cloud, tmp_path):
    write("parquet", table(), tmp_path / "a.parquet")
    url = cloud.upload(
        "in", {"a.parquet": (tmp_path / "a.parquet").read_bytes(), "README.md": b"x"}
    )
    convert(tmp_path / "a.parquet", tmp_path / "here", label="kind")
    convert(url, tmp_path / "there", label="kind", runner="FnApiRunner")
    assert tree(tmp_path / "here") == tree(tmp_path / "there")


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8())), "'x' holds values of map"),
        (pa.array([[[1, None]]]), "'x' has nulls inside"),
        (pa.array([[[[1], [2, 3]]]]), "'x' has lists in lists"),
        (pa.array([{"bytes": None, "path": "../secret"}]), "not below the table's folder"),
    ],
)
def test_a_column_that_cannot_be_stored_is_named_and_can_be_skipped(tmp_path, column, message):
    pq.write_table(pa.table({"n": [1], "x": column}), source := tmp_path / "a.parquet")
    with pytest.raises(DataError, match=f"a.parquet: .*{message}"):
        convert(source, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    convert(source, tmp_path / "out", features={"x": "skip"})
    assert list(Dataset(tmp_path / "out").features) == ["n"]


def test_lists_of_bytes_and_of_paths_are_two_features_and_no_image(tmp_path):
    column = [{"bytes": [b"\xff", b"\xfe"], "path": ["a", "b"]}]
    pq.write_table(pa.table({"x": column}), source := tmp_path / "a.parquet")
    convert_quietly(source, tmp_path / "out")
    sample = own_features(Dataset(tmp_path / "out")[0])
    assert sample == {"x/bytes": [b"\xff", b"\xfe"], "x/path": ["a", "b"]}


def test_a_cut_file_is_named_and_index_says_what_to_do(tmp_path):
    write("parquet", table(), source := tmp_path / "a.parquet")
    with pytest.raises(DataError, match="only `tarfold convert`"):
        index(source, tmp_path / "out")
    source.write_bytes(source.read_bytes()[:-100])
    with pytest.raises(DataError, match=r"a\.parquet is damaged"):
        convert(source, tmp_path / "out")


def test_memory_does_not_grow_with_a_row_group(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "a.parquet"
    pq.write_table(
        pa.table({"x": [rng.bytes(10**5) for _ in range(600)]}), path, write_batch_size=1
    )
    (split,), before, most = (
        find_sources(path, "convert", Ledger()).files,
        pa.total_allocated_bytes(),
        0,
    )
    tracemalloc.start()
    for _ in split.format.read(split, Reading()):
        most = max(most, pa.total_allocated_bytes() - before + tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert 0 < most < 30 * 10**6


@pytest.fixture
def hugging_face(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    import datasets

    features = {
        "id": datasets.Value("int32"),
        "image": datasets.Image(),
        "animal": datasets.ClassLabel(names=["owl", "fox", "elk"]),
        "grid": datasets.Array2D((2, 3), "float32"),
    }
    write_files(
        tmp_path / "files", {f"{n}.jpg": encode(pixels(8, 8, seed=n), "JPEG") for n in range(14)}
    )

    def split(numbers, label):
        rows = {"id": numbers, "image": [str(tmp_path / f"files/{n}.jpg") for n in numbers]}
        rows |= {"animal": list(map(label, numbers)), "grid": [np.full((2, 3), n) for n in numbers]}
        return datasets.Dataset.from_dict(rows, datasets.Features(features))

    return datasets.DatasetDict(
        train=split(range(10), lambda n: n % 2), test=split(range(10, 14), lambda n: -1)
    )


def assert_same_as(ds, theirs):
    assert (ds.classes, ds.holdouts) == (["owl", "fox", "elk"], ["test"])
    for view, rows in ((ds.folds(range(5)), theirs["train"]), (ds.holdout("test"), theirs["test"])):
        samples = by_feature(view)
        assert len(samples) == len(rows)
        for row in rows:
            ours = samples[row["id"]]
            assert (ours["__label__"], listed(ours["grid"])) == (row["animal"], row["grid"])
            assert_same(ours["image"], np.asarray(row["image"]))


@pytest.mark.slow
def test_a_hugging_face_dataset_has_its_own_values_classes_and_splits(hugging_face, tmp_path):
    import datasets

    convert(hugging_face, tmp_path / "out", label="animal")
    assert_same_as(Dataset(tmp_path / "out"), hugging_face)
    assert (
        by_feature(Dataset(tmp_path / "out", False))[3]["image"]
        == (tmp_path / "files/3.jpg").read_bytes()
    )

    streams = datasets.IterableDatasetDict(
        {k: v.to_iterable_dataset() for k, v in hugging_face.items()}
    )
    convert(streams, tmp_path / "streamed", label="animal", runner="FnApiRunner")
    assert_same_as(Dataset(tmp_path / "streamed"), hugging_face)

    hugging_face.save_to_disk(tmp_path / "saved")
    assert_same_as(pasted(tmp_path / "saved", tmp_path / "pasted")[0], hugging_face)

    convert(hugging_face["train"].select([7, 2]).with_format("torch"), tmp_path / "chosen")
    assert sorted(by_feature(Dataset(tmp_path / "chosen"))) == [2, 7]


def test_any_iterable_of_dicts_is_a_source(tmp_path, processes):
    def samples():
        for n in range(40):
            yield {
                "id": torch.tensor(n),
                "image": Image.fromarray(pixels(4, 4, seed=n)),
                "x": torch.full((2, 2), n, dtype=torch.bfloat16, requires_grad=True),
                "name": f"n{n}" if n % 2 else float("nan"),
                "weight": n / 10 if n % 2 else n,
                "meta": {"rows": [[1], [2, n]], "parts": [{"a": 1}, {"a": n}]},
            }

    convert(samples(), tmp_path / "out", label="name")
    ds = Dataset(tmp_path / "out")
    assert (len(ds.unlabelled()), [path.name for path in (tmp_path / "out").glob(".*")]) == (20, [])
    for n, sample in by_feature(ds).items():
        assert_same(
            [sample["image"], sample["x"]], [pixels(4, 4, seed=n), np.full((2, 2), n, "f4")]
        )
        assert (sample.get("name"), sample["weight"]) == ((f"n{n}", n / 10) if n % 2 else (None, n))
        assert listed([sample["meta/rows"], sample["meta/parts/a"]]) == [[[1], [2, n]], [1, n]]


def test_wrong_samples_are_named_and_leave_nothing(tmp_path):
    with pytest.raises(DataError, match=r"row 1 of the samples: 'a' is a set"):
        convert([{"a": 1}, {"a": {1}}], tmp_path / "out")
    with pytest.raises(DataError, match=r"row 1 of the samples: it is no dict"):
        convert([{"a": 1}, 2], tmp_path / "out")
    with pytest.raises(UsageError, match="only convert takes samples"):
        index([{"a": 1}], tmp_path / "out")
    with pytest.raises(UsageError, match="to_dict"):
        convert(table().select(["id"]).to_pandas(), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_every_source_of_dicts_takes_what_parquet_takes():
    row = {
        "day": datetime.date(2020, 1, 2),
        "image": {"bytes": b"file", "path": "a.png"},
        "meta": {"rows": [[1], [2, 3]], "parts": [{"a": 1}, {"a": 2}]},
        "cube": [[[1, 2]], [[3, 4]]],
        "gaps": [0.5, None],
    }
    schema = pa.RecordBatch.from_pylist([row]).schema

    def as_parquet(floats):
        typed = schema.set(4, pa.field("gaps", pa.list_(floats)))
        reader = ArrowReader(read_file=None, skips=lambda name: False)
        return reader.read(pa.RecordBatch.from_pylist([row], typed)).dumps()

    assert [dump(DictReader().record(row))] == as_parquet(pa.float64())
    assert [dump(to_record(row, result_reader({}, (), {})))] == as_parquet(pa.float32())
    assert [marshal.loads(bucketed(row)[1])[0]] == as_parquet(pa.float32())


@pytest.mark.parametrize("rows_per_run", [1, 3, 100])
def test_parquets_columns_and_bytes_are_those_of_its_records(tmp_path, monkeypatch, rows_per_run):
    def plain(columns):
        def fields(column):
            return [listed(field) for field in column]

        return {key: list(map(fields, parts)) for key, parts in columns.items()}

    monkeypatch.setattr("tarfold.convert.sources.protocol._RUN_RECORDS", rows_per_run)
    write("parquet", table(10), tmp_path / "a.parquet")
    (split,) = find_sources(tmp_path / "a.parquet", "convert", Ledger()).files
    for run in split.format.runs(split, Reading(["score"], skips="day".__eq__)):
        records = list(map(load, run.data.tolist()))
        assert list(map(dump, records)) == run.data.tolist()
        assert plain(run.columns) == plain(columns_of(records))


def test_a_source_that_is_empty_or_one_dict_is_called_that(tmp_path):
    with pytest.raises(DataError, match="the source is empty"):
        convert([], tmp_path / "out")
    with pytest.raises(UsageError, match="not one dict"):
        convert({"x": [1, 2]}, tmp_path / "out")


def test_spooled_samples_are_read_back_as_they_were_written(tmp_path):
    (source,) = Spooled().spool([{"x": 1}], "some", open_store(tmp_path), Reading())
    (parsed,) = source.format.read(source, Reading())
    assert (str(parsed.place), parsed.record["x", False].items) == ("row 0 of some", [1])


@pytest.mark.slow
def test_a_streams_files_are_read_where_datasets_reads_them(hugging_face, tmp_path):
    import datasets

    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.write(tmp_path / "files/0.jpg", "a.jpg")
    features = datasets.Features(image=datasets.Image())

    def stream(name):
        rows = {"image": [{"bytes": None, "path": f"zip://{name}::{tmp_path}/all.zip"}]}
        return datasets.Dataset(pa.table(rows, features.arrow_schema)).to_iterable_dataset()

    for number, source in enumerate([stream("a.jpg"), stream("a.jpg").decode(False).map(dict)]):
        assert "PNG" not in convert_quietly(source, out := tmp_path / str(number))
        assert Dataset(out, False)[0]["image"] == (tmp_path / "files/0.jpg").read_bytes()
    with pytest.raises(StorageError, match=r"cannot read zip://b\.jpg"):
        convert(stream("b.jpg"), tmp_path / "none")


@pytest.mark.slow
def test_what_a_streams_own_map_loses_is_named_with_a_way_that_keeps_it(hugging_face, tmp_path):
    stream = hugging_face["train"].to_iterable_dataset()
    said = convert_quietly(stream.map(dict), tmp_path / "a")
    assert "class names of 'animal' are lost, and the images 'image' are stored anew" in said
    assert not convert_quietly(stream.map(remove_columns=["image", "animal"]), tmp_path / "b")
    assert not convert_quietly(stream, tmp_path / "c", map=dict, label="animal")
    ds = Dataset(tmp_path / "c")
    assert (ds.classes[0], ds.features["image"].formats) == ("owl", ("jpeg",))


@pytest.mark.slow
def test_the_modes_and_rates_of_a_description_are_followed_or_named(hugging_face, tmp_path):
    import datasets

    soundfile.write(sound := io.BytesIO(), np.zeros((480, 2)), 48_000, format="WAV")
    grey, colour = encode(pixels(4, 4, 1)), encode(pixels(4, 4, 4))
    columns = {
        "spread": (datasets.Image(mode="RGB"), grey),
        "opaque": (datasets.Image(mode="RGB"), colour),
        "greyed": (datasets.Image(mode="L"), colour),
        "speech": (datasets.Audio(sampling_rate=16_000, num_channels=1), sound.getvalue()),
        "music": (datasets.Audio(sampling_rate=48_000), sound.getvalue()),
    }
    schema = datasets.Features({name: kind for name, (kind, _) in columns.items()}).arrow_schema
    rows = pa.table({name: [{"bytes": data}] for name, (_, data) in columns.items()}, schema)
    pq.write_table(rows, tmp_path / "a.parquet")
    said = convert_quietly(tmp_path / "a.parquet", tmp_path / "first", resize=8)
    assert {name for name in columns if f"describes {name!r}" in said} == {"greyed", "speech"}
    assert "sample_rate=16000" in said
    reshard(tmp_path / "first", tmp_path / "out")
    ours, theirs = (
        Dataset(tmp_path / "out")[0],
        datasets.Dataset(rows).remove_columns(["speech", "music"])[0],
    )
    for name in ("spread", "opaque"):
        assert_same(ours[name], np.asarray(theirs[name]))


@pytest.mark.parametrize("kind", ["dicts", "parquet"])
@pytest.mark.parametrize("size", [1234, "12 kB"])
def test_a_files_name_and_size_are_two_features_and_no_image(tmp_path, kind, size):
    source = rows = [{"file": {"path": "a.jpg", "bytes": size}}]
    if kind == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), source := tmp_path / "in.parquet")
    convert(source, tmp_path / "out", folds=1)
    assert Dataset(tmp_path / "out")[0] == {
        "file/bytes": size,
        "file/path": "a.jpg",
        "__index__": 0,
    }


def test_inspect_skips_a_column_also_while_it_guesses_at_raw_bytes(tmp_path):
    odd = pa.array([[("a", 1)]] * 9, pa.map_(pa.string(), pa.int64()))
    waves = [np.sin(np.arange(64.0) + n).tobytes() for n in range(9)]
    pq.write_table(pa.table({"wave": waves, "odd": odd}), tmp_path / "in.parquet")
    assert inspected(tmp_path / "in.parquet", "--feature", "odd=skip")["records"] == 9
