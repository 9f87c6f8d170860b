"""Windows of every kind of feature, however it is stored, against NumPy's indexing."""

import gzip

import numpy as np
import pytest
import torch

from tarfold.beam_jobs import convert
from tarfold.loader import Boxes, Dataset, Loader, TarfoldError

from support import (
    Steps,
    assert_same,
    convert_quietly,
    encode,
    indexed,
    npy,
    pixels,
    tar_bytes,
    warnings_of,
    write_files,
    write_records,
)
from support.windows import cut_by_hand, without_steps

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:.*(are read for any window|are compressed)"),
]

LENGTHS = (9, 1, 70, 0, 3, 24, 5)
SPECS = {
    "action": "float32[-1,3]",
    "counts": "int16[-1,2]",
    "raw": "float64[-1,2]",
    "depth": "uint16[2,3]",
    "cloud": "float32[-1,2]",
    "map": "image",
}


def tensor(array):
    import tensorflow as tf

    return tf.io.serialize_tensor(array).numpy()


def episode(number, length):
    """Return a record, and each feature's steps as a user should get them."""
    rng = np.random.default_rng(number)
    each = range(length)
    steps = {
        "image": [pixels(8, 10, seed=100 * number + at) for at in each],
        "text": [f"say {number} é {at // 2}" for at in each],
        "story": [f"{number} {at} " * 90 for at in each],
        "blob": [b"\xff\xfe" + rng.bytes(at % 3) for at in each],
        "reward": rng.random(length, np.float32),
        "token": rng.integers(-(2**20), 2**20, length),
        "action": rng.random((length, 3), np.float32),
        "counts": rng.integers(-900, 900, (length, 2)).astype(np.int16),
        "raw": rng.random((length, 2)),
        "whole": rng.random((length, 2, 2), np.float32),
        "depth": rng.integers(0, 9000, (length, 2, 3)).astype(np.uint16),
        "tensors": rng.random((length, 5), np.float32),
        "cloud": [rng.random((1 + at % 3, 2), np.float32) for at in each],
        "map": list(rng.random((length, 4, 5, 1), np.float32)),
        "pose": rng.random((length, 4), np.float32),
        "flag": rng.integers(0, 2, length),
        "boxes": [rng.integers(0, 999, at % 4) for at in each],
        "words": [["a", "bc"][: at % 3] for at in each],
        "frames": [pixels(6, 6, seed=7 * number + at) for at in each],
    }
    record = steps | {name: steps[name].ravel() for name in ("action", "counts")}
    record |= {name: [one.tobytes() for one in steps[name]] for name in ("depth", "cloud")}
    record |= {name: Steps(list(steps[name])) for name in ("pose", "boxes", "words")}
    record |= {
        "image": list(map(encode, steps["image"])),
        "frames": Steps(list(map(encode, steps["frames"]))),
        "flag": Steps(steps["flag"].tolist()),
        "raw": steps["raw"].tobytes(),
        "whole": tensor(steps["whole"]),
        "tensors": list(map(tensor, steps["tensors"])),
        "map": [tensor(one[..., 0]) for one in steps["map"]],
    }
    return record | {"n": number, "label": number % 2}, steps


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    records, steps = zip(*(episode(*pair) for pair in enumerate(LENGTHS)), strict=True)
    options = {"features": SPECS, "label": "label", "folds": 2}
    for name, compression in (("plain", "none"), ("gzip", "gzip")):
        write_records(folder / name / "0.tfrec", records[:2], compression)
        write_records(folder / name / "1.tfrec", records[2:], compression)
        indexed(folder / name, folder / f"{name} index", **options)
    convert_quietly(folder / "plain", folder / "shards", shard_size="200kB", **options)
    indexed(folder / "plain index", folder / "index of an index", folds=3)
    indexed(folder / "shards", folder / "index of shards", folds=3)
    without_steps(folder / "plain index", folder / "earlier index")
    without_steps(folder / "shards", folder / "earlier shards")
    return folder, steps


STORAGES = (
    *("shards", "plain index", "gzip index", "index of an index", "index of shards"),
    *("earlier index", "earlier shards"),
)
CUTS = [(0, "repeat", 1), ([-2, 0, 0, 5, 1], "zero", 2), (range(-1, 2), "drop", 3), (-1, "zero", 1)]


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize(("offsets", "edge", "stride"), [*CUTS, ([1], "repeat", 4)])
def test_each_kind_of_feature_gives_the_steps_at_its_offsets(made, storage, offsets, edge, stride):
    folder, steps = made
    ds = Dataset(folder / storage)
    given = dict.fromkeys(steps[0], offsets)
    view = ds.windows(given, edge, stride)
    numbers = ds.table("n")[0].to_pylist()
    expected = cut_by_hand([steps[n] for n in numbers], given, edge, stride)
    assert len(view) == len(expected)
    loader = Loader(view, 16, "full", drop_last=False, transform=lambda one: {"is": one})
    seen = {one["__index__"]: one for batch in loader for one in batch["is"]}
    for at, window in enumerate(expected):
        n = numbers[window["__record__"]]
        along = {"n": n, "label": n % 2, "__label__": n % 2, "__index__": at}
        assert_same(seen[at], window | along)
    assert_same(view[-1], seen[len(view) - 1])


@pytest.mark.parametrize("storage", ["shards", "plain index"])
@pytest.mark.parametrize(("offsets", "edge", "stride"), CUTS)
def test_a_batch_is_its_windows_stacked(made, storage, offsets, edge, stride):
    folder, steps = made
    view = Dataset(folder / storage).windows(dict.fromkeys(steps[0], offsets), edge, stride)
    stacked = Loader(view, 8, True, transform=lambda sample: sample)
    for quick, plain in zip(Loader(view, 8, True), stacked, strict=True):
        assert quick.keys() == plain.keys()
        for key, value in quick.items():
            is_same = (
                torch.equal(value, plain[key]) if torch.is_tensor(value) else value == plain[key]
            )
            assert is_same, key
    width = np.shape(offsets)
    assert quick["image"].shape == (8, *width, 3, 8, 10)
    assert quick["action"].shape == (8, *width, 3)
    assert ("action.valid" in quick) == bool(width)


def test_new_folds_keep_the_places_of_the_steps(made):
    folder, _ = made
    for storage in ("index of an index", "index of shards"):
        assert list((folder / storage / "index").glob("*.steps"))
    assert not warnings_of(Dataset(folder / "index of an index").windows, {"image": 0})


@pytest.mark.parametrize("edge", ["repeat", "zero", "drop"])
@pytest.mark.parametrize("storage", ["shards", "index"])
@pytest.mark.parametrize("offsets", [range(-70, 130), range(-9100, -9000), [9000, -5000, 3]])
def test_long_sequences_are_cut_across_their_blocks(tmp_path, storage, edge, offsets):
    rng, lengths = np.random.default_rng(0), (30_000, 50, 17_001)
    steps = [
        {
            "tokens": rng.integers(0, 2**40, length) >> rng.integers(0, 40, length),
            "series": rng.random((length, 3), np.float32),
            "raw": rng.random((length, 5)),
        }
        for length in lengths
    ]
    records = [
        {
            "n": n,
            "tokens": one["tokens"],
            "series": one["series"].ravel(),
            "raw": one["raw"].tobytes(),
        }
        for n, one in enumerate(steps)
    ]
    source = write_records(tmp_path / "in.tfrec", records)
    options = {"features": {"series": "float32[-1,3]", "raw": "float64[-1,5]"}, "folds": 1}
    (indexed if storage == "index" else convert_quietly)(source, tmp_path / "out", **options)
    ds, given = Dataset(tmp_path / "out"), dict.fromkeys(steps[0], offsets)
    expected = cut_by_hand([steps[n] for n in ds.table("n")[0].to_pylist()], given, edge, 331)
    (batch,) = Loader(ds.windows(given, edge, 331), len(expected))
    for key in expected[0]:
        assert_same(batch[key].numpy(), np.array([one[key] for one in expected]), key)


def test_the_arrays_of_someones_tar_are_cut(tmp_path):
    arrays = [np.arange(2 * n, dtype=np.float32).reshape(n, 2) + n for n in (4, 2, 6)]
    members = [
        pair
        for n, array in enumerate(arrays)
        for pair in ((f"{n}.npy", npy(np.asfortranarray(array))), (f"{n}.txt", b"take %d" % n))
    ]
    (tmp_path / "in.tar").write_bytes(tar_bytes(members))
    ds = indexed(tmp_path / "in.tar", tmp_path / "out", decode=True, folds=1)
    (batch,) = Loader(ds.windows({"npy": [0, 1]}), 12)
    expected = cut_by_hand([{"npy": one} for one in arrays], {"npy": [0, 1]})
    assert_same(batch["npy"].numpy(), np.array([one["npy"] for one in expected]))
    assert batch["txt"] == [f"take {one['__record__']}" for one in expected]


def test_images_stay_bytes_without_decoding(made):
    folder, steps = made
    view = Dataset(folder / "plain index", decode=False).windows({"image": [-1, 0]}, "zero")
    assert view[0]["image"] == [b"", encode(steps[0]["image"][0])]


def test_texts_with_gaps_keep_their_nones(tmp_path):
    convert([{"said": ["a", None, "c"]}, {"said": [None, "e"]}], tmp_path / "out", folds=1)
    ds = Dataset(tmp_path / "out")
    ds = ds.select(np.argsort(ds.table("said.length")[0])[::-1])
    assert [one["said"] for one in ds.windows({"said": [0, 1]})][:3] == [
        ["a", None],
        [None, "c"],
        ["c", "c"],
    ]
    assert [one.get("said") for one in ds.windows({"said": 0})] == ["a", None, "c", None, "e"]


def test_steps_of_several_images_are_refused_by_name(tmp_path):
    pair = [encode(pixels(4, 4))] * 2
    ds = indexed(
        write_records(tmp_path / "in.tfrec", [{"eyes": Steps([pair] * 3)}]),
        tmp_path / "out",
        folds=1,
    )
    with pytest.raises(TarfoldError, match=r"'eyes' is 3 steps of 2 of PNG.*cannot cut"):
        ds.windows({"eyes": 0})


@pytest.mark.parametrize("storage", ["plain index", "gzip index", "index of an index"])
def test_a_table_of_large_features_is_the_same_from_their_parts(made, storage):
    names = [name for name in made[1][0] if name not in ("image", "frames", "map")]
    ours, whole = (Dataset(made[0] / one) for one in (storage, "earlier index"))
    assert ours.table(names).equals(whole.table(names))
    lengths = [f"{name}.length" for name in made[1][0]]
    assert ours.table(lengths).equals(whole.table(lengths))


def test_a_table_has_the_zeros_that_a_window_has(made):
    names = ["story", "cloud", "boxes", "text"]
    view = Dataset(made[0] / "plain index").select([0]).windows(dict.fromkeys(names, 1), "zero")
    assert view.table(names).to_pylist()[-1] == {"story": "", "cloud": [], "boxes": [], "text": ""}


def test_a_zeroed_frame_has_no_boxes(tmp_path):
    boxes = [np.tile(np.float32([0.1, 0.1, 0.5, 0.5]), 1 + at % 2).tobytes() for at in range(4)]
    source = write_records(tmp_path / "in.tfrec", [{"im": [encode(pixels())] * 4, "bx": boxes}])
    ds = indexed(source, tmp_path / "out", decode=True, features={"bx": "float32[-1,4]"}, folds=1)
    (batch,) = Loader(ds.windows({"im": 1, "bx": 1}, "zero"), 4, boxes=Boxes("bx"))
    assert batch["boxes.valid"].sum(1).tolist() == [2, 1, 2, 0]
    assert not warnings_of(ds.windows, {"bx": 0})


def of_arrays(folder, files, suffix="npy"):
    members = [(f"{folder.name}{n}.{suffix}", file) for n, file in enumerate(files)]
    write_files(folder, {"in.tar": tar_bytes(members)})
    return indexed(folder / "in.tar", folder / "out", decode=True, folds=1)


def test_joined_tars_of_whole_numbers_and_fractions_keep_both(tmp_path):
    of_arrays(tmp_path / "a", [npy(np.arange(2))])
    of_arrays(tmp_path / "b", [npy(np.arange(3) + 0.5)])
    ds = Dataset([tmp_path / "a/out", tmp_path / "b/out"])
    assert ds.windows({"npy": 0}).table(["npy"])[0].to_pylist() == [0, 1, 0.5, 1.5, 2.5]


def test_a_zipped_array_is_cut_and_a_broken_one_is_named(tmp_path):
    whole = npy(np.arange(8.0).reshape(4, 2))
    ds = of_arrays(tmp_path / "a", [gzip.compress(whole)], "npy.gz")
    assert ds.windows({"npy.gz": 0})[3]["npy.gz"].tolist() == [6, 7]
    with pytest.raises(TarfoldError, match=r"'npy' of sample 1 in .* is no whole \.npy file"):
        of_arrays(tmp_path / "b", [whole, whole[:-8]]).windows({"npy": 0})[4]
    ds = of_arrays(tmp_path / "c", [whole, whole[:-8], npy(np.ones((5, 2)))])
    assert "1 of 3 records have no 'npy' to read" in warnings_of(ds.windows, {"npy": 0})
