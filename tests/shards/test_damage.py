"""A dataset that is not what its manifest says never yields a wrong value."""

import json
import shutil

import pytest

from tarfold.loader import Dataset, Loader
from tarfold.shards import DataError, StorageError, UsageError


@pytest.fixture
def folder(numbered, tmp_path):
    return shutil.copytree(numbered, tmp_path / "copy")


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


def read_all(folder, **options):
    return list(Loader(Dataset(folder), 50, **options))


@pytest.mark.parametrize("options", [{}, {"shuffle": True}, {"threads": 0}, {"on_error": "mask"}])
def test_a_flipped_bit_in_a_shard_is_an_error_that_names_it(folder, options):
    path = sorted(folder.glob("*/*.tar"))[3]
    flip(path, 700)
    with pytest.raises(DataError, match=f"{path.name} is damaged: bytes .* checksum"):
        read_all(folder, **options)


def test_single_samples_and_the_webdataset_pipeline_are_checked_too(folder):
    flip(min(folder.glob("*/*.tar")), 700)
    with pytest.raises(DataError, match="checksum"):
        Dataset(folder)[0]
    with pytest.raises(DataError, match="checksum"):
        list(Dataset(folder).webdataset())
    assert Dataset(folder)[1]["__index__"] == 1


def test_a_shard_cut_between_members_after_it_was_mapped_is_an_error(folder):
    ds, path = Dataset(folder), min(folder.glob("*/*.tar"))
    assert ds[0]
    with path.open("r+b") as file:
        file.truncate(2048)
    with pytest.raises(DataError, match=f"{path.name} is damaged: it has 2,048 bytes"):
        ds[40]


def test_a_damaged_index_is_an_error_that_names_it(folder):
    path = min(folder.glob("index/*"))
    flip(path, 50)
    for read in (read_all, lambda folder: Dataset(folder).table()):
        with pytest.raises(DataError, match=f"{path.name} is damaged"):
            read(folder)


def test_a_missing_shard_is_an_error_that_names_it(folder):
    path = min(folder.glob("*/*.tar"))
    path.unlink()
    with pytest.raises(StorageError, match=f"{path.name} does not exist"):
        read_all(folder)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m: m.update(version=2), "upgrade tarfold"),
        (lambda m: m.update(format="other"), "another program"),
        (lambda m: m.pop("classes"), "lacks 'classes'"),
        (lambda m: m["shards"].pop(), "shards hold"),
        (lambda m: m["shards"][0]["tar"].update(path="../x.tar"), "leaves the dataset"),
        (lambda m: m["shards"][0]["tar"].update(path="/etc/x"), "leaves the dataset"),
        (lambda m: m["shards"][0].update(tar=m["shards"][1]["tar"]), "a file twice"),
    ],
)
def test_a_wrong_manifest_is_refused(folder, edit, message):
    manifest = json.loads((folder / "manifest.json").read_text())
    edit(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(DataError, match=message):
        Dataset(folder)


def test_a_place_without_a_dataset_is_explained(tmp_path):
    with pytest.raises(StorageError, match="no dataset here"):
        Dataset(tmp_path)
    with pytest.raises(UsageError, match="a path, or gs://"):
        Dataset("ftp://127.0.0.1/data")
