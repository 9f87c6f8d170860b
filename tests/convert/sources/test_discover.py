"""Which files are read, and what is said of the others."""

import gzip
import io
import os
import tarfile

import pytest

from tarfold.convert import read_tfrecords
from tarfold.convert.sources.discover import find_sources
from tarfold.shards import DataError, StorageError, UsageError

from support import convert_quietly, tfrecord_bytes, write_records

ONE = [{"n": 1}]


def names(*args, **options):
    return [file.name for file in find_sources(*args, **options).files]


def test_files_folders_and_globs_give_one_sorted_list(tmp_path):
    for name in ("b/noext", "a[1].json", "b/c/.hidden", "b/é.tfrec"):
        write_records(tmp_path / name, ONE)
    everything = ["a[1].json", "b/c/.hidden", "b/noext", "b/é.tfrec"]
    assert names(tmp_path) == names([tmp_path / "b", tmp_path / "a[1].json"]) == everything
    assert names([f"{tmp_path}/**", tmp_path / "b/noext"]) == everything
    assert names(f"{tmp_path}/**/*.tfrec") == ["é.tfrec"]


def test_a_file_reached_by_two_paths_is_read_once(tmp_path):
    write_records(tmp_path / "data/a", ONE)
    (tmp_path / "data/b").symlink_to("a")
    (tmp_path / "data/loop").symlink_to(tmp_path)
    sources = find_sources(tmp_path / "data")
    assert [file.name for file in sources.files] == ["a"]
    assert "listed twice" in sources.warnings[0]


def test_litter_is_skipped_and_named(tmp_path):
    write_records(tmp_path / "data", ONE)
    write_records(tmp_path / "beam-temp-1234/half-done", ONE)
    litter = {
        "_SUCCESS": b"",
        ".data.crc": b"crc\0",
        "_stats.pb": b"\n\3abc",
        "dataset_info.json": b"{}",
    }
    for name, data in litter.items():
        (tmp_path / name).write_bytes(data)
    sources = find_sources(tmp_path)
    assert [file.name for file in sources.files] == ["data"]
    for name in (*litter, "beam-temp-1234"):
        assert name in "\n".join(sources.warnings)


def tar_bytes():
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w:gz") as tar:
        tar.addfile(tarfile.TarInfo("a"))
    return file.getvalue()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"\x01" + tfrecord_bytes(ONE), "record 0 at byte 0 is damaged"),
        (tfrecord_bytes(ONE)[:5], "truncated"),
        (gzip.compress(b"a,b\n1,2\n" * 9), "not a TFRecord"),
        (tar_bytes(), "tar archive"),
        (b"PK\x03\x04" + bytes(30), "ZIP"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
    ],
)
def test_a_file_that_may_be_data_is_never_skipped(tmp_path, data, message):
    write_records(tmp_path / "a.tfrec", ONE)
    (tmp_path / "b.tfrec").write_bytes(data)
    with pytest.raises(DataError, match=f"b.tfrec(.|\n)*{message}"):
        find_sources(tmp_path)


@pytest.mark.parametrize(
    ("present", "warning"),
    [
        (["00000-of-00004", "00002-of-00004"], "2 of the 4 parts of .* are missing: 1, 3"),
        (["1-of-3.gz", "3-of-3.gz"], "1 of the 3 parts of .* are missing: 2"),
        (["1-of-2", "2-of-2", "0-of-1"], None),
    ],
)
def test_absent_numbered_parts_get_a_warning(tmp_path, present, warning):
    for name in present:
        write_records(tmp_path / f"train-{name}", ONE)
    if warning:
        with pytest.warns(UserWarning, match=warning):
            read_tfrecords(tmp_path)
    else:
        assert not find_sources(tmp_path).warnings


def test_empty_parts_are_no_error_and_not_missing(tmp_path):
    for number, (records, kind) in enumerate(
        [(ONE, "none"), ([], "none"), ([], "gzip"), ([], "zlib")]
    ):
        write_records(tmp_path / f"in/part-{number}-of-4", records, kind)
    warnings = convert_quietly(tmp_path / "in", tmp_path / "out", folds=1)
    assert warnings == f"skipped 1 (empty): {tmp_path}/in/part-1-of-4"


def test_a_dataset_inside_the_source_folder_is_no_source(tmp_path):
    write_records(tmp_path / "data", ONE)
    convert_quietly(tmp_path, tmp_path / "first")
    assert "converted datasets" in convert_quietly(tmp_path, tmp_path / "second")


def test_a_name_that_is_no_utf8_converts(tmp_path):
    write_records(tmp_path / "in" / os.fsdecode(b"caf\xe9"), ONE)
    assert names(tmp_path / "in") == ["caf\\xe9"]
    assert not convert_quietly(tmp_path / "in", tmp_path / "out", folds=1)


def test_what_cannot_be_read_is_explained(tmp_path):
    with pytest.raises(StorageError, match="no file or folder matches"):
        find_sources(tmp_path / "*.tfrec")
    with pytest.raises(UsageError, match="cannot use ftp://"):
        find_sources("ftp://127.0.0.1/data")
    (tmp_path / "link").symlink_to("gone")
    with pytest.raises(StorageError, match=r"cannot read .*link"):
        find_sources(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(StorageError, match="no regular file"):
        find_sources(tmp_path / "pipe")
