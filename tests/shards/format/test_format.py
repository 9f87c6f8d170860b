"""Nothing in a shard needs tarfold to read it."""

import io
import json
import subprocess
import tarfile

import google_crc32c
import numpy as np
import pyarrow.parquet as pq
import pytest
import webdataset as wds
import xxhash

from tarfold.loader import Dataset
from tarfold.shards.format import tar

from support import Steps, assert_same, encode, make_dataset, pixels, run_python


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    records = [
        {
            "n": n,
            "Image/Encoded.v2": encode(pixels(seed=n), "JPEG"),
            "masks": [encode(pixels(channels=1, seed=n))] * 2,
            "tokens": np.arange(20) + n,
            "wide": np.arange(20) + 2**40,
            "story": "once upon a time " * 30,
            "frames": Steps([np.ones(10), np.zeros(10)]),
            "raw": b"\xff\0",
        }
        for n in range(30)
    ]
    root = tmp_path_factory.mktemp("format")
    make_dataset(root, records, label="n", folds=2, shard_size="50kB")
    return root / "out"


def shards(folder):
    return json.loads((folder / "manifest.json").read_text())["shards"]


def test_stock_webdataset_reads_every_sample_of_every_shard(folder):
    paths = [str(folder / shard["tar"]["path"]) for shard in shards(folder)]
    samples = list(wds.WebDataset(paths, shardshuffle=False).decode("rgb8"))
    ds = Dataset(folder)
    assert len(paths) > 4
    assert [int(sample["__key__"]) for sample in samples] == list(range(30))
    for theirs, ours in zip(samples, ds, strict=True):
        n = ours["n"]
        steps = {"frames": [10, 10], "masks": [2]}
        assert theirs["json"] == {"__label__": n, "n": n, "raw": "/wA=", "__steps__": steps}
        assert_same(theirs["image_encoded_v2.jpg"], ours["Image/Encoded.v2"])
        assert_same(theirs["masks.1.png"][..., :1], ours["masks"][1])
        assert_same(theirs["tokens.npy"], ours["tokens"].astype(np.int32))
        assert_same(theirs["wide.npy"], ours["wide"])
        assert_same(theirs["frames.npy"], np.stack(ours["frames"]))
        assert theirs["story.txt"] == ours["story"]


def test_gnu_tar_extracts_the_bytes_that_the_index_points_to(folder, tmp_path):
    for shard in shards(folder):
        path = folder / shard["tar"]["path"]
        done = subprocess.run(["tar", "-xvmf", path], cwd=tmp_path, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        index, data = pq.read_table(folder / shard["index"]["path"]).to_pydict(), path.read_bytes()
        columns = (
            [n for row in index[f"member_{c}"] for n in row] for c in ("offset", "size", "crc")
        )
        for name, offset, size, crc in zip(done.stdout.split(), *columns, strict=True):
            assert (tmp_path / name).read_bytes() == data[offset : offset + size]
            assert crc == google_crc32c.value(data[: offset + tar.padded(size)])


def test_the_manifest_has_each_files_size_and_checksums(folder):
    for file in (shard[part] for shard in shards(folder) for part in ("tar", "index")):
        data = (folder / file["path"]).read_bytes()
        sums = {"crc32c": google_crc32c.value(data), "xxh128": xxhash.xxh3_128_hexdigest(data)}
        assert file == {"path": file["path"], "size": len(data), **sums}


@pytest.mark.parametrize("size", [0, 1, 512, 2**31 - 1])
def test_a_header_is_the_ustar_header_of_pythons_tarfile(size):
    ours = bytearray(tar.unnumbered_header("a.jpg", size))
    tar.number_headers(ours, np.array([0]), np.array([42]))
    info = tarfile.TarInfo.frombuf(ours, "ascii", "strict")
    assert (info.name, info.size, info.mtime, info.isfile()) == ("0000000042.a.jpg", size, 0, True)
    assert ours[257:265] == tarfile.POSIX_MAGIC


def test_the_longest_shape_fits_the_npy_header():
    array = np.empty((0, 10, *[10] * 6, 200), np.complex128)
    data = tar.npy_bytes(array)
    assert len(data) == tar.NPY_HEADER
    assert np.load(io.BytesIO(data)).shape == array.shape


def test_ids_are_data_and_never_part_of_a_name(make, tmp_path):
    ids = ["scan.v2.001", "a/b c", "x" * 200]
    ds = make([{"id": one, "image": encode(pixels())} for one in ids], id="id", folds=1)
    samples = list(wds.WebDataset([str(p) for p in tmp_path.rglob("*.tar")], shardshuffle=False))
    fields = [sorted(key for key in sample if not key.startswith("__")) for sample in samples]
    assert fields == [["image.png", "json"]] * 3
    assert sorted(sample["id"] for sample in ds) == sorted(ids)
    assert sorted(ds.table()["id"].to_pylist()) == sorted(ids)


def test_hugging_face_datasets_reads_the_shards(make, tmp_path):
    records = [{"image": encode(pixels(seed=n)), "n": n, "x": np.arange(30) + n} for n in range(10)]
    make(records, label="n", folds=2)
    said = run_python(
        """
        import datasets

        data = datasets.load_dataset("webdataset", data_files=sys.argv[1], split="train")
        print(sorted((one["json"]["n"], one["x.npy"][1], one["image.png"].size) for one in data))
        """,
        tmp_path / "0/out/fold-*/*.tar",
        without=["tensorflow"],
        env={"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "hf")},
    )
    assert said == f"{[(n, n + 1, (32, 32)) for n in range(10)]}\n"
