"""Other people's tars give whole samples, however they were made."""

import gzip
import json
import random
import re
import tarfile

import numpy as np
import pytest

from tarfold.beam_jobs import reshard
from tarfold.loader import Dataset, Loader
from tarfold.shards import DataError

from support import encode, in_source_order, npy, own_features, pixels, tar_bytes, warnings_of


@pytest.fixture
def load(tmp_path):
    numbers = iter(range(100))

    def load(members, pack=bytes, **options):
        path = tmp_path / f"{next(numbers)}.tar"
        path.write_bytes(pack(tar_bytes(members)))
        load.warnings = warnings_of(reshard, path, f"{path}-out", folds=1, **options)
        return in_source_order(Dataset(f"{path}-out"))

    return load


def whole(ds, **options):
    return next(iter(Loader(ds, len(ds), **options)))


def by_key(ds):
    return {one.pop("__key__"): one for one in map(own_features, ds)}


MEMBERS = [(f"{n}.{suffix}", b"%d" % n) for n in range(30) for suffix in ("txt", "cls", "json")]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "members",
    [
        sorted(MEMBERS, key=lambda member: member[0].partition(".")[2]),
        random.Random(0).sample(MEMBERS, len(MEMBERS)),
        [*MEMBERS[1:], MEMBERS[0]],
    ],
    ids=["by suffix", "shuffled", "one straggler"],
)
def test_members_in_any_order_make_whole_samples(load, members, pack):
    expected = {str(n): {"txt": str(n), "cls": n, "json": n} for n in range(30)}
    assert by_key(load(members, pack, label="cls")) == expected


def test_tars_that_were_joined_and_repeat_their_keys_lose_no_sample(load):
    assert len(load(MEMBERS, lambda data: data * 2)) == 60


def test_a_link_has_its_files_bytes(load):
    members = [
        ("a/0.txt", (tarfile.SYMTYPE, "../b/2.txt")),
        ("a/1.txt", b"one"),
        ("b/2.txt", (tarfile.LNKTYPE, "a/1.txt")),
        ("b/3.txt", (tarfile.FIFOTYPE, "")),
    ]
    assert by_key(load(members)) == {key: {"txt": "one"} for key in ("a/0", "a/1", "b/2")}
    assert "b/3.txt" in load.warnings


@pytest.mark.parametrize("target", ["/etc/passwd", "0.txt"])
def test_a_link_that_leads_to_no_file_of_the_tar_is_named(load, target):
    with pytest.raises(DataError, match=r"'0.txt' is a link to .*\n.*--dereference"):
        load([("0.txt", (tarfile.SYMTYPE, target)), ("1.txt", b"one")])


def test_images_under_several_suffixes_get_a_warning_whose_advice_works(load):
    kinds = [("jpg", "JPEG"), ("png", "PNG"), ("jpeg", "JPEG")] * 2
    members = [(f"{n}.{suffix}", encode(pixels(), kind)) for n, (suffix, kind) in enumerate(kinds)]
    ds = load(members)
    assert "4 of 6 samples have no" in warnings_of(Loader, ds, 2)
    merged = load(members, map=eval(re.search(r"map=(lambda .*)\)", load.warnings)[1]))
    assert whole(merged)["image"].flatten(1).any(1).all()


@pytest.mark.parametrize(
    ("suffix", "data"),
    [
        ("npy", lambda n: npy(n)),
        ("npy", lambda n: npy(np.array([n], ">u2"))),
        ("npy", lambda n: npy(np.eye(3, dtype=np.float32)[n])),
        ("y.npy.gz", lambda n: gzip.compress(npy(n))),
        ("cls.gz", lambda n: gzip.compress(b"%d\n" % n)),
    ],
)
def test_a_label_in_a_member_is_its_value(load, suffix, data):
    ds = load([(f"{n}.{suffix}", data(n % 3)) for n in range(6)], label=suffix)
    assert (ds.classes, whole(ds)["__label__"].tolist()) == ([0, 1, 2], [0, 1, 2, 0, 1, 2])


@pytest.mark.parametrize(
    ("suffix", "data"), [("npy", npy(np.eye(2))), ("npy", b"no array"), ("pkl", b"K\x01.")]
)
def test_a_member_that_holds_no_plain_value_is_no_label(load, suffix, data):
    with pytest.raises(DataError, match="cannot be a label, id or group"):
        load([(f"0.{suffix}", data)], label=suffix)


@pytest.mark.parametrize("transform", [None, dict])
def test_arrays_of_varying_length_are_padded(load, transform):
    ds = load([(f"{n}.npy", npy(np.ones((n, 2), np.float32))) for n in (1, 3, 2)])
    batch = whole(ds, transform=transform)
    assert batch["npy"].sum(2).tolist() == [[2, 0, 0], [2, 2, 2], [2, 2, 0]]
    assert batch["npy.length"].tolist() == [1, 3, 2]
    assert whole(ds, pad={"npy": 5}, transform=transform)["npy"].shape == (3, 5, 2)


def test_whole_numbers_and_fractions_in_json_are_one_label(load):
    members = [(f"{n}.json", json.dumps({"y": y}).encode()) for n, y in enumerate([0, 0.5, 1])]
    assert whole(load(members, label="json.y"))["__label__"].tolist() == [0, 0.5, 1]


def test_json_that_is_nested_too_deep_is_refused(load):
    with pytest.raises(DataError, match=r"record 0 .* nested past the limit"):
        load([("0.json", b"[" * 100_000)], label="json.y")


def test_a_batch_may_lack_all_of_an_optional_npy_of_varying_shape(tmp_path):
    members = [("a.npy", npy(np.ones(2))), ("b.npy", npy(np.ones(3))), ("c.txt", b"c")]
    (tmp_path / "in.tar").write_bytes(tar_bytes(members))
    warnings_of(reshard, tmp_path / "in.tar", tmp_path / "out", folds=1)
    ds = in_source_order(Dataset(tmp_path / "out")).select([2])
    with pytest.warns(UserWarning, match="have no 'npy'"):
        (batch,) = Loader(ds, 1, transform=dict)
    assert (batch["npy"].tolist(), batch["npy.present"].tolist()) == ([[0, 0, 0]], [False])
