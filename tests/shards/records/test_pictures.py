"""`--feature NAME=image` or `mask` on arrays, from every source to a cropped batch."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import webdataset
from PIL import Image

from tarfold import core
from tarfold.beam_jobs import convert, index, reshard
from tarfold.loader import CenterCrop, Dataset, Letterbox, Loader, RandomCrop
from tarfold.shards import DataError, UsageError
from tarfold.shards.format.source_size import source_size

from support import (
    Steps,
    assert_same,
    convert_quietly,
    encode,
    in_source_order,
    indexed,
    inspected,
    npy,
    pixels,
    tar_bytes,
    write_files,
    write_records,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
BANDS = np.random.default_rng(0).random((3, 16, 24, 5), np.float32)
CLASSES = (BANDS[..., 0] * 9).astype(np.int64) * 2**40
SAID = {"x": "image", "y": "mask"}
PAIRS = [{"x": x, "y": y} for x, y in zip(BANDS, CLASSES, strict=True)]


@pytest.fixture(params=["native", "plain"])
def either_core(request, monkeypatch):
    monkeypatch.setattr(core, "is_native", core.is_native and request.param == "native")


def loaded(out, name="x"):
    return [sample.get(name) for sample in in_source_order(Dataset(out))]


def assert_pictures(out, x=BANDS, y=CLASSES, names="xy"):
    kinds = [(one.content, one.mask) for one in map(Dataset(out).features.get, names)]
    assert kinds == [("image", False), ("image", True)]
    assert_same(loaded(out, names[0]), list(map(np.atleast_3d, x)))
    assert_same(loaded(out, names[1]), list(map(np.atleast_3d, y)))


@pytest.mark.usefixtures("either_core")
@pytest.mark.parametrize("command", [convert, index])
def test_flat_lists_raw_bytes_and_steps_become_pictures_also_in_an_append(tmp_path, command):
    records = [
        {
            "x": x.ravel(),
            "y": y.ravel(),
            "raw": pixels(4, 6, seed=n).tobytes(),
            "file": npy(x),
            "untouched": npy(x),
            "frames": Steps([y.ravel()] * (n + 1)),
        }
        for n, (x, y) in enumerate(zip(BANDS, CLASSES, strict=True))
    ]
    said = {"x": "image[16,24,5]", "y": "mask[16,24]", "raw": "image[4,6,3]", "file": "image"}
    said["frames"] = "mask[16,24]"
    command(write_records(tmp_path / "a", records[:2]), out := tmp_path / "out", features=said)
    command(write_records(tmp_path / "b", records[2:], "gzip"), out, append=True)
    assert_pictures(out)
    assert_same(loaded(out, "raw"), [pixels(4, 6, seed=n) for n in range(3)])
    assert_same(loaded(out, "file"), list(BANDS))
    assert loaded(out, "untouched") == list(map(npy, BANDS))
    assert_same(loaded(out, "frames")[2], [CLASSES[2, ..., None]] * 3)
    reshard(out, tmp_path / "again")
    assert_pictures(tmp_path / "again")


@pytest.mark.slow
def test_tensorflows_tensors_become_pictures(tmp_path):
    import tensorflow as tf

    records = [{k: tf.io.serialize_tensor(v).numpy() for k, v in one.items()} for one in PAIRS]
    indexed(write_records(tmp_path / "a", records), tmp_path / "out", features=SAID)
    assert_pictures(tmp_path / "out")


def test_any_real_type_keeps_its_values(tmp_path):
    odd = np.where(BANDS[0] < 0.1, np.nan, BANDS[0])
    arrays = {name: (BANDS[0] * 99).astype(name) for name in ("uint8", "uint16", "int8", "uint64")}
    arrays |= {"bool": BANDS[0] > 0.5, "half": odd.astype("f2"), "double": odd.astype("f8")}
    arrays["strided"] = np.asfortranarray(BANDS[0])[::-1]
    convert([arrays], tmp_path / "out", features=dict.fromkeys(arrays, "image"))
    sample = (ds := Dataset(tmp_path / "out"))[0]
    batch = next(iter(Loader(ds, 1, image_size=(8, 12))))
    for name, array in arrays.items():
        assert_same(sample[name], array)
        assert batch[name].numpy().dtype == array.dtype
    mixed = [{"x": arrays["uint8"]}, {"x": arrays["uint16"]}]
    convert(mixed, tmp_path / "mixed", features={"x": "image"})
    assert_same(loaded(tmp_path / "mixed"), [arrays["uint16"]] * 2)


@pytest.mark.parametrize("source", ["dicts", "parquet"])
def test_nested_and_flat_lists_become_pictures_and_may_be_absent(tmp_path, source):
    rows = [
        {"x": x.tolist(), "y": y.tolist(), "flat": y.ravel().tolist()}
        for x, y in zip(BANDS, CLASSES, strict=True)
    ]
    rows = [one | {"rare": None if n else one["y"]} for n, one in enumerate(rows)]
    if source == "parquet":
        table, rows = pa.Table.from_pylist(rows), write_files(tmp_path / "in", {})
        rows.mkdir()
        for n in range(3):
            pq.write_table(table[n : n + 1], rows / f"{n}.parquet")
    convert(rows, out := tmp_path / "out", features=SAID | {"flat": "mask[16,24]", "rare": "mask"})
    assert_pictures(out, BANDS.astype("f8"))
    assert_same(loaded(out, "flat"), list(CLASSES[..., None]))
    assert_same(loaded(out, "rare"), [CLASSES[0, ..., None], None, None])
    assert not any("steps" in name for name in Dataset(out).features)


def test_lists_and_stacks_of_arrays_are_frames(tmp_path):
    said = {"list": "image", "stack": "image[16,24,5]"}
    convert([{"list": list(BANDS), "stack": BANDS}], tmp_path / "out", features=said)
    for name in said:
        assert_same(loaded(tmp_path / "out", name), [list(BANDS)])


def test_npy_files_in_folders_and_tars_become_pictures_that_webdataset_reads(tmp_path):
    files = {f"{k}/{n}.npy": npy(v) for n, one in enumerate(PAIRS) for k, v in one.items()}
    root, out = write_files(tmp_path / "in", files), tmp_path / "out"
    said = {"array": "image", "y": "mask"}
    convert(root / "x", out, files=f"y={root / 'y'}", features=said, folds=1)
    assert_pictures(out, names=list(said))
    for one in webdataset.WebDataset(list(map(str, out.rglob("*.tar"))), shardshuffle=0).decode():
        assert_same(one["y.npy"], CLASSES[int(one["json"]["id"].removesuffix(".npy"))])

    members = [(f"{n}.{k}.npy", npy(v)) for n, one in enumerate(PAIRS) for k, v in one.items()]
    (tar := tmp_path / "a.tar").write_bytes(tar_bytes(members))
    said = {"x.npy": "image", "y.npy": "mask"}
    for command in (reshard, index):
        command(tar, out := tmp_path / command.__name__, features=said)
        assert_pictures(out, names=list(said))
    with pytest.raises(UsageError, match="members as they are"):
        index(tar, tmp_path / "no", features={"y.npy": "mask[16,24]"})


def test_reshard_marks_the_arrays_of_a_dataset_and_index_says_that_it_cannot(tmp_path):
    convert(PAIRS, tmp_path / "arrays")
    reshard(tmp_path / "arrays", tmp_path / "out", features=SAID)
    assert_pictures(tmp_path / "out")
    with pytest.raises(UsageError, match="reshard it"):
        index(tmp_path / "arrays", tmp_path / "no", features=SAID)
    with pytest.raises(DataError, match="does not fit the dataset's"):
        convert([{"x": BANDS[0, ..., :1]}], tmp_path / "out", append=True)


def test_a_map_makes_pictures_and_changes_them(tmp_path):
    def made(record):
        return {"x": np.moveaxis(record["first"], 0, -1), "y": record["y"]}

    def flipped(record):
        return record | {"y": np.load(io.BytesIO(record["y"]))[::-1]}

    records = [{"first": np.moveaxis(one["x"], -1, 0), "y": one["y"]} for one in PAIRS]
    convert(records, tmp_path / "out", map=made, features=SAID)
    assert_pictures(tmp_path / "out")
    reshard(tmp_path / "out", tmp_path / "flipped", map=flipped)
    assert_pictures(tmp_path / "flipped", y=CLASSES[:, ::-1])
    with pytest.raises(DataError, match="no feature named 'z'"):
        convert(records, tmp_path / "no", map=made, features={"z": "image"})


def test_the_array_that_a_map_makes_of_an_image_file_stays_an_array(tmp_path):
    options = {"map": lambda record: {"x": BANDS[0]}, "features": {"x": "image"}}
    convert([{"x": encode(pixels())}], tmp_path / "out", **options)
    assert Dataset(tmp_path / "out").features["x"].content == "array"


def bilinear(array, size):
    batch = torch.from_numpy(array.copy()).permute(2, 0, 1)[None]
    small = torch.nn.functional.interpolate(batch, size, mode="bilinear", antialias=True)
    return small[0].permute(1, 2, 0).numpy()


def test_resize_shrinks_pictures_and_notes_their_size(tmp_path):
    convert(PAIRS[:1], tmp_path / "out", features=SAID | {"y": "mask[16,24]"}, resize=8)
    files = Dataset(tmp_path / "out", decode=False)[0]
    assert source_size(files["x"]) == source_size(files["y"]) == (16, 24)
    assert_same(np.load(io.BytesIO(files["y"])), CLASSES[0, 1::2, 1::2])
    np.testing.assert_allclose(loaded(tmp_path / "out")[0], bilinear(BANDS[0], (8, 12)), atol=1e-5)


@pytest.mark.usefixtures("either_core")
def test_pictures_follow_every_crop(tmp_path):
    x, places = BANDS[0], np.arange(16 * 24).reshape(16, 24)
    convert(
        [{"x": x, "y": places, "at": places.astype("f4")}],
        tmp_path / "out",
        features=SAID | {"at": "image"},
    )

    def batch(**options):
        found = next(iter(Loader(Dataset(tmp_path / "out"), 1, **options)))
        return [found[name][0].permute(1, 2, 0).numpy() for name in ("x", "y", "at")]

    bands, mask, _ = batch(image_size=(8, 12))
    np.testing.assert_allclose(bands, bilinear(x, (8, 12)), atol=1e-6)
    assert_same(mask[..., 0], places[1::2, 1::2])
    bands, mask, _ = batch(image_size=(16, 16), crop=CenterCrop(1))
    assert_same([bands, mask[..., 0]], [x[:, 4:20], places[:, 4:20]])
    bands, mask, _ = batch(image_size=(24, 24), crop=Letterbox())
    assert_same(bands[bands.any(axis=(1, 2))], x)
    assert_same(mask[bands.any(axis=(1, 2)), :, 0], places)
    for seed in range(4):  # enlarged, so that the mask shows which pixels the crop has
        bands, mask, _ = batch(image_size=(32, 32), crop=RandomCrop(), seed=seed)
        rows, columns = (
            list(dict.fromkeys(one)) for one in (mask[:, 0, 0] // 24, mask[0, :, 0] % 24)
        )
        np.testing.assert_allclose(bands, bilinear(x[rows][:, columns], (32, 32)), atol=1e-5)


@pytest.mark.parametrize(
    ("value", "said", "error"),
    [
        (np.zeros(81), "image", r"float64\[81\], and a picture is(?s:.*)x=image\[9,9\]"),
        (np.zeros(80), "mask[9,9]", r"does not fit mask\[9,9\], of 81 values"),
        (BANDS, "image", r"x=image\[16,24,5\]' for a list of frames"),
        (BANDS[0], "image[24,16,5]", "does not fit"),
        (BANDS[0].astype("c8"), "image", "real numbers"),
        ([[1, 2], [3]], "image", "rows of 1 to 2 values"),
        (bytes(80), "image[4,5]", "has 80 bytes, but .* takes 20, as uint8"),
        (encode(pixels()), "image[32,32]", "is a PNG file"),
    ],
    ids=range(8),
)
def test_what_is_no_such_picture_is_an_error_that_names_the_record(tmp_path, value, said, error):
    with pytest.raises(DataError, match=f"row 1 of .*{error}|row 1 of (?s:.*){error}"):
        convert([{"n": 0}, {"n": 1, "x": value}], tmp_path / "out", features={"x": said})


def test_axes_that_seem_to_be_others_are_never_read_in_silence(tmp_path):
    shapes = {"first": (3, 32, 40), "many": (99, 32, 32), "rows": (2, 81), "fine": (9, 9, 200)}
    record = {name: np.zeros(shape, "u1") for name, shape in shapes.items()}
    said = convert_quietly([record], tmp_path / "out", features=dict.fromkeys(shapes, "image"))
    assert said.count("If its channels come first") == 2
    assert "'rows=image[9,9]'" in said
    assert "'fine'" not in said
    varying = [{"x": np.zeros((3, n, n))} for n in (8, 9)]
    with pytest.raises(DataError, match="its channels vary"):
        convert(varying, tmp_path / "no", features={"x": "image"})
    for shape in ("[65]", "[-1,4]", "[1,2,3,4]"):
        with pytest.raises(UsageError, match="cannot read"):
            convert(varying, tmp_path / "no", features={"x": f"image{shape}"})


def test_inspect_remarks_on_pictures_and_pastes_none(tmp_path):
    flat = {name: np.ones(17 * 17) for name in ("B2", "label", "input_ids")}
    said = inspected(write_records(tmp_path / "a", [flat | {"alone": np.ones(1024)}]))
    assert "add: --feature 'B2=image[17,17]' --feature 'label=mask[17,17]'\"" in f"{said}".replace(
        "\\", ""
    )
    assert "--feature" not in said["command"]
    arrays = {"0.x.npy": npy(BANDS[0]), "0.first.npy": npy(np.ones((3, 32, 32)))}
    (tar := tmp_path / "a.tar").write_bytes(tar_bytes(arrays.items()))
    said = str(inspected(tar))
    assert "add: --feature x.npy=image" in said
    assert "'first.npy' may be pictures with their channels first" in said


def test_class_numbers_in_floats_are_not_blended_in_silence(tmp_path):
    tiff = encode(Image.fromarray(np.eye(8, dtype="float32")), "TIFF")
    source = write_records(tmp_path / "in", [{"mask": tiff, "depth": tiff}])
    said = convert_quietly(source, tmp_path / "a")
    assert "--feature mask=mask" in said and "depth" not in said
    assert "blended" not in convert_quietly(source, tmp_path / "b", features={"mask": "mask"})
