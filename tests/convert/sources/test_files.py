"""Folders in which each file is a sample."""

import io

import numpy as np
import pytest
import soundfile

from tarfold.beam_jobs import convert, index
from tarfold.loader import Dataset, Loader
from tarfold.shards import DataError, StorageError, UsageError

from support import (
    assert_same,
    by_feature,
    convert_quietly,
    encode,
    npy,
    pasted,
    pillow_pixels,
    pixels,
    tree,
    write_files,
    write_records,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
LITTER = dict.fromkeys(
    [".DS_Store", "Thumbs.db", "README.txt", "__MACOSX/a.jpg", "cat/._0.jpg"], b"x"
)


def photo(n, format="JPEG"):
    return encode(pixels(8, 8, seed=n), format)


def sound(n, format, subtype=None):
    wave = np.sin(np.arange(4000 + 100 * n) / (5 + n)) / 2
    soundfile.write(file := io.BytesIO(), wave, 16_000, subtype, format=format)
    return file.getvalue()


@pytest.mark.parametrize("is_remote", [False, True])
def test_class_folders_with_given_splits_keep_their_bytes(tmp_path, is_remote, request):
    endings = {"jpg": "JPEG", "JPEG": "JPEG", "v1.2.PNG": "PNG", "webp": "WEBP"}
    files = {
        f"{folder}/{folder[0]}{at}-{n}.{ending}": photo(n, format)
        for at, folder in enumerate(
            ["train/apple", "train/apple pie", "train/pie", "val/pie", "test"]
        )
        for n, (ending, format) in enumerate(endings.items())
    }
    source = write_files(tmp_path / "in", files | LITTER)
    if is_remote:
        source = request.getfixturevalue("cloud").upload("in", tree(source))
    ds, flags = pasted(source, tmp_path / "out")
    assert (
        flags == f"--label folder --holdout test={source}/test "
        f"--holdout val={source}/val --unlabelled test"
    )
    assert (ds.classes, len(ds.folds(range(5))), len(ds.holdout("val"))) == (
        ["apple", "apple pie", "pie"],
        12,
        4,
    )
    samples = by_feature(Dataset(tmp_path / "out", decode=False))
    for path, data in files.items():
        *_, folder, name = path.split("/")
        sample = samples.pop(name.rpartition(".")[0])
        assert (sample["image"], sample["folder"]) == (data, folder)
    assert not samples
    batch = next(iter(Loader(ds.holdout("test"), 4)))
    at = batch["id"].index("t4-0")
    assert_same(batch["image"][at].permute(1, 2, 0).numpy(), pillow_pixels(photo(0)))


def test_a_table_and_masks_beside_the_images_are_found(tmp_path):
    files = {f"train_images/{n}.jpg": photo(n) for n in range(12)}
    files |= {
        f"train_masks/{n}_mask.png": encode(np.full((8, 8, 1), n, np.uint8)) for n in range(11)
    }
    rows = "".join(f"p{n // 2},{n}.jpg,{'ab'[n % 2]},{30 + n % 2}\n" for n in range(12))
    files["train.csv"] = f"patient_id,file,diagnosis,width\n{rows}"
    ds, flags = pasted(source := write_files(tmp_path / "in", files), tmp_path / "out")
    assert flags == (
        f"--label diagnosis --group patient_id --files mask={source}/train_masks "
        f"--table {source}/train.csv --table-id file"
    )
    assert ds.features["mask"].mask
    for id, sample in by_feature(ds).items():
        assert sample["__label__"] == int(id) % 2
        assert sample["mask"].max() == int(id) if id != "11" else "mask" not in sample


def test_repeated_names_have_their_paths_as_ids(tmp_path):
    names = ["a/1.jpg", "b/1.jpg", "b/2.jpg", "b/2.png"]
    convert(write_files(tmp_path / "in", dict.fromkeys(names, photo(0))), tmp_path / "out")
    assert sorted(by_feature(Dataset(tmp_path / "out"))) == ["a/1", "b/1", "b/2.jpg", "b/2.png"]


def test_sounds_of_every_format_are_what_soundfile_reads(tmp_path):
    kinds = {
        "wav": ["WAV"],
        "flac": ["FLAC"],
        "ogg": ["OGG"],
        "opus": ["OGG", "OPUS"],
        "mp3": ["MP3"],
    }
    files = {f"{n}.{ending}": sound(n, *kind) for n, (ending, kind) in enumerate(kinds.items())}
    ds, _ = pasted(write_files(tmp_path / "in", files), tmp_path / "out")
    batch = next(iter(Loader(ds, 5)))
    for id, ours, length in zip(batch["id"], batch["audio"], batch["audio.length"], strict=True):
        theirs, _ = soundfile.read(
            next(tmp_path.glob(f"in/{id}.*")), dtype="float32", always_2d=True
        )
        np.testing.assert_allclose(ours[:length], theirs, atol=1e-6)


def test_ogg_and_mp3_in_records_are_sounds_on_request(tmp_path):
    source = write_records(tmp_path / "in", [{"x": sound(1, "MP3")}, {"x": sound(2, "OGG")}])
    assert "--feature x=audio decodes" in convert_quietly(source, tmp_path / "plain")
    assert isinstance(Dataset(tmp_path / "plain")[0]["x"], bytes)
    ds, flags = pasted(source, tmp_path / "out")
    assert (flags, ds[0]["x"].shape[1:]) == ("--feature x=audio", (1,))


def test_texts_however_saved_and_arrays_are_their_values(tmp_path):
    text = "é\nb" * 9
    saved = [
        text.encode(),
        text.replace("\n", "\r\n").encode("utf-8-sig"),
        text.encode("utf-16"),
        b"",
    ]
    convert(
        write_files(tmp_path / "a", {f"{n}.txt": one for n, one in enumerate(saved)}),
        tmp_path / "texts",
    )
    assert sorted(sample["text"] for sample in Dataset(tmp_path / "texts")) == [
        "",
        text,
        text,
        text,
    ]
    arrays = {str(n): np.arange(6, dtype=">i2").reshape(2, 3).T * n for n in range(3)}
    convert(
        write_files(tmp_path / "b", {f"{n}.npy": npy(one) for n, one in arrays.items()}),
        tmp_path / "arrays",
    )
    for id, sample in by_feature(Dataset(tmp_path / "arrays")).items():
        assert_same(sample["array"], arrays[id].astype("i2"))


def test_captions_beside_their_images_pair_on_request(tmp_path):
    files = {
        f"{n}.{ending}": data
        for n in range(3)
        for ending, data in (("jpg", photo(n)), ("txt", f"no. {n}"))
    }
    source = write_files(tmp_path / "in", files)
    assert "--files text=DIR would pair" in convert_quietly(source, tmp_path / "plain")
    convert(source, tmp_path / "out", files={"text": source})
    assert all(sample["text"] == f"no. {sample['id']}" for sample in Dataset(tmp_path / "out"))


def test_two_features_from_one_folder_each_take_their_own_kind_of_file(tmp_path):
    source = write_files(tmp_path / "in", {f"{n}.jpg": photo(n) for n in range(3)})
    more = write_files(tmp_path / "more", {f"{n}.txt": f"no. {n}" for n in range(3)})
    write_files(more, {f"{n}.png": encode(pixels(8, 8, 1)) for n in range(3)})
    convert(source, tmp_path / "out", files={"mask": more, "caption": more})
    sample = Dataset(tmp_path / "out")[0]
    assert (sample["mask"].shape, sample["caption"]) == ((8, 8, 1), f"no. {sample['id']}")


@pytest.mark.parametrize(
    ("data", "reason"), [(b"", "it is empty"), (b"<html>", "it is no image file")]
)
def test_an_unreadable_file_is_named_or_listed_as_lost(tmp_path, data, reason):
    source = write_files(tmp_path / "in", {"a.jpg": photo(0), "b.jpg": data})
    with pytest.raises(DataError, match=f"cannot read {source}/b.jpg: {reason}"):
        convert(source, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    assert f"b.jpg: {reason}" in convert_quietly(source, tmp_path / "out", skip_corrupt=True)
    assert len(Dataset(tmp_path / "out")) == 1


def test_what_cannot_be_done_with_files_is_refused(tmp_path):
    source = write_files(tmp_path / "in", {"a.jpg": photo(0)})
    other = write_files(tmp_path / "other", {"z.png": photo(0, "PNG")})
    with pytest.raises(DataError, match="no file of --files mask has the id"):
        convert(source, tmp_path / "out", files={"mask": other})
    with pytest.raises(UsageError, match="pairs files with those of a folder"):
        convert(write_records(tmp_path / "r", [{"a": 1}]), tmp_path / "out", files={"mask": other})
    with pytest.raises(DataError, match="media files; only `tarfold convert` takes"):
        index(source, tmp_path / "out")


@pytest.mark.slow
@pytest.mark.beam
def test_processes_and_other_runners_write_the_same_bytes(tmp_path, monkeypatch, request):
    monkeypatch.setattr("tarfold.convert.sources.files._SOURCE_FILES", 4)
    source = write_files(tmp_path / "in", {f"{'ab'[n % 2]}/{n}.jpg": photo(n) for n in range(10)})
    convert(source, tmp_path / "here", label="folder")
    convert(source, tmp_path / "there", label="folder", runner="FnApiRunner")
    request.getfixturevalue("processes")
    convert(source, tmp_path / "apart", label="folder")
    assert tree(tmp_path / "here") == tree(tmp_path / "there") == tree(tmp_path / "apart")
    assert "--holdout" in convert_quietly(
        write_files(
            tmp_path / "mixed", {f"{split}/a/{split}.jpg": photo(0) for split in ("train", "val")}
        ),
        tmp_path / "out",
        label="folder",
    )


@pytest.mark.parametrize("pattern", ["", "/*", "/*/*.jpg", "/**/*.jpg"])
def test_a_link_beside_a_class_and_a_servers_thumbnails_add_nothing(tmp_path, pattern):
    names = ["cat/0.jpg", "dog/1.jpg", "dog/@eaDir/1.jpg/thumb.jpg"]
    source = write_files(tmp_path / "in", dict.fromkeys(names, photo(0)))
    (source / "best").symlink_to("dog")
    said = convert_quietly(f"{source}{pattern}", tmp_path / "out", label="folder")
    assert f"read already): {source}/best" in said
    assert (len(ds := Dataset(tmp_path / "out")), ds.classes) == (2, ["cat", "dog"])


def test_a_broken_link_to_a_sample_is_an_error_or_on_request_left_out(tmp_path):
    source = write_files(tmp_path / "in", {"a.jpg": photo(0)})
    (source / "b.jpg").symlink_to("gone")
    with pytest.raises(StorageError, match=r"b\.jpg: it is a link to gone(.|\n)*--skip-corrupt"):
        convert(source, tmp_path / "out")
    assert f"{source}/b.jpg" in convert_quietly(source, tmp_path / "out", skip_corrupt=True)
    assert len(Dataset(tmp_path / "out")) == 1
