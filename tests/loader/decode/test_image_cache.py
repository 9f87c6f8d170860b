"""`Cache(decoded=True)`: the same batches, and nothing decoded twice."""

import pickle

import numpy as np
import pytest

from tarfold import core
from tarfold.loader import Cache, CenterCrop, Dataset, Loader, RandomCrop
from tarfold.loader.decode import images as image_decoder
from tarfold.shards import DecodeError, UsageError

from support import assert_same, encode, in_source_order, make_dataset, pixels, run_python, tree

COUNT = 60
#: Of each photo, decoded.
PHOTO_BYTES = 128 * 128 * 3
FRAMINGS = {
    "whole": {},
    "resized": {"image_size": (20, 24)},
    "centre": {"image_size": (20, 24), "crop": CenterCrop()},
    "random": {"image_size": (20, 24), "crop": RandomCrop()},
}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    records = [{"image": encode(pixels(128, 128, seed=n), "JPEG")} for n in range(COUNT)]
    make_dataset(folder, records, folds=2)
    return folder / "out"


@pytest.fixture
def decodes(monkeypatch):
    """Call it for the number of times that any image was decoded since the last call."""
    counts, decode_image = [], image_decoder.decode_image
    monkeypatch.setattr(
        image_decoder, "decode_image", lambda *a: counts.append(1) or decode_image(*a)
    )
    if core.is_native:
        jpegs = core.native.decode_jpegs
        monkeypatch.setattr(
            core.native, "decode_jpegs", lambda *a: counts.append(len(a[2])) or jpegs(*a)
        )

    def take():
        total = sum(counts)
        counts.clear()
        return total

    return take


def epochs(place, cache=None, count=1, **options):
    loader = Loader(Dataset(place, cache=cache), 8, shuffle=True, **options)
    return [list(loader) for _ in range(count)]


def logs_of(folder):
    """The files of pixels and of entries."""
    (entries,) = folder.glob("*/*/1")
    return entries.with_name("0"), entries


@pytest.mark.parametrize("framing", FRAMINGS)
@pytest.mark.parametrize("kind", ["memory", "disk"])
def test_later_epochs_decode_nothing_and_no_pixel_differs(
    either_code, photos, tmp_path, decodes, framing, kind
):
    """Four samples sit out of each epoch."""
    options = FRAMINGS[framing]
    expected, _ = epochs(photos, count=3, **options), decodes()
    cache = Cache(tmp_path if kind == "disk" else None, decoded=True)
    loader = Loader(Dataset(photos, cache=cache), 8, shuffle=True, **options)
    for epoch, wanted in enumerate(expected):
        assert_same(list(loader), wanted)
        assert (decodes() > 0) == (epoch == 0)


@pytest.mark.parametrize("framing", ["resized", "random"])
@pytest.mark.parametrize("transform", [None, dict])
def test_all_kinds_of_image_are_kept(either_code, make, tmp_path, decodes, framing, transform):
    def record(n):
        image = pixels(30 + 9 * n, 150 - 7 * n, seed=n)
        file = [("JPEG", "RGB"), ("JPEG", "CMYK"), ("PNG", "P"), ("JPEG", "L")][n % 4]
        return {
            "image": encode(image, *file),
            "mask": encode(image[..., :1] // 64),
            "depth": encode(image[..., 0] * np.uint16(200)),
            "frames": [encode(image, "JPEG")] * (n % 3),
        } | ({"extra": encode(image)} if n % 2 else {})

    make(list(map(record, range(16))))
    place, options = tmp_path / "0/out", FRAMINGS[framing] | {"transform": transform}
    expected = epochs(place, count=2, **options)
    loader = Loader(Dataset(place, cache=Cache(decoded=True)), 8, shuffle=True, **options)
    assert_same(list(loader), expected[0])
    decodes()
    assert_same(list(loader), expected[1])
    assert decodes() == 0


def test_single_samples_of_any_size_are_kept_and_stay_the_callers_to_change(
    make, tmp_path, decodes
):
    plain = list(make([{"image": encode(pixels(9 + n, 30), "JPEG")} for n in range(5)]))
    ds = Dataset(tmp_path / "0/out", cache=Cache(decoded=True))
    for sample in ds:
        sample["image"][...] = 0
    decodes()
    assert_same(list(ds), plain)
    assert_same(list(pickle.loads(pickle.dumps(ds))), plain)
    assert decodes() == 0


@pytest.mark.parametrize("kind", ["memory", "disk", "both"])
def test_what_does_not_fit_the_budget_is_decoded_each_time(photos, tmp_path, decodes, kind):
    half = COUNT // 2 * PHOTO_BYTES
    cache = {
        "memory": Cache(memory=half, decoded=True),
        "disk": Cache(tmp_path, disk=half, decoded=True),
        "both": Cache(tmp_path, disk=half // 2, memory=half // 2, decoded=True),
    }[kind]
    expected = list(Loader(Dataset(photos), 6))
    loader = Loader(Dataset(photos, cache=cache), 6)
    list(loader), decodes()
    assert_same(list(loader), expected)
    assert COUNT / 2 <= decodes() < 0.67 * COUNT
    assert sum(map(len, tree(tmp_path).values())) <= (cache.disk or 0)


def test_training_and_validation_share_a_cache_but_never_each_others_pixels(photos, decodes):
    def loaders(cache):
        ds = Dataset(photos, cache=cache)
        return [Loader(ds, 6, **options) for options in FRAMINGS.values()]

    plain, cached = loaders(None), loaders(Cache(decoded=True))
    for epoch in range(2):
        expected, _ = list(map(list, plain)), decodes()
        assert_same(list(map(list, cached)), expected)
        assert (decodes() > 0) == (epoch == 0)


@pytest.mark.parametrize("kind", ["memory", "disk"])
def test_another_process_finds_the_images(photos, tmp_path, decodes, kind):
    folder = str(tmp_path) if kind == "disk" else ""
    ds = Dataset(photos, cache=Cache(folder or None, decoded=True))
    code = """
        from tarfold.loader import Cache, Dataset
        list(Dataset(sys.argv[1], cache=Cache(sys.argv[2] or None, decoded=True)))
    """
    run_python(code, photos, folder)
    expected, _ = list(Dataset(photos)), decodes()
    assert_same(list(ds), expected)
    assert decodes() == 0


@pytest.mark.parametrize("damage", ["pixels", "entries", "cut", "cut entry", "removed"])
@pytest.mark.parametrize("is_reopened", [False, True])
def test_a_damaged_cache_only_costs_time(
    either_code, photos, tmp_path, decodes, damage, is_reopened
):
    def open_loader():
        return Loader(Dataset(photos, cache=Cache(tmp_path, decoded=True)), 6)

    expected = list(Loader(Dataset(photos), 6))
    list(loader := open_loader())
    held, entries = logs_of(tmp_path)
    if damage == "removed":
        held.unlink(), entries.unlink()
    else:
        path = entries if damage in ("entries", "cut entry") else held
        data = bytearray(path.read_bytes())
        data[1100::2000] = bytes(255 - byte for byte in data[1100::2000])
        path.write_bytes(data[:-100] if damage.startswith("cut") else data)
    loader = open_loader() if is_reopened else loader
    for _ in range(2):
        assert_same(list(loader), expected)
    decodes()
    assert_same(list(loader), expected)
    assert decodes() == 0


def test_a_broken_image_is_never_kept(either_code, make, tmp_path):
    good = encode(pixels(64, 64), "JPEG", quality=100)
    make([{"image": data} for data in (good, good[:-900], good)])
    ds = in_source_order(Dataset(tmp_path / "0/out", cache=Cache(decoded=True)))
    for options in [*FRAMINGS.values()] * 2:
        (batch,) = loader = Loader(ds, 3, on_error="mask", **options)
        assert (batch["__mask__"].tolist(), loader.masked) == ([True, False, True], 1)
        with pytest.raises(DecodeError):
            list(Loader(ds, 3, **options))


@pytest.mark.parametrize("fits", [True, False])
def test_a_bucket_is_read_once_whether_or_not_the_pixels_fit(
    cloud, photos, tmp_path, decodes, fits
):
    url, size = cloud.upload("data", tree(photos)), sum(map(len, tree(photos).values()))
    budget = 2 * COUNT * PHOTO_BYTES if fits else size + 20 * PHOTO_BYTES
    loader = Loader(Dataset(url, cache=Cache(tmp_path, disk=budget, decoded=True)), 8, True)
    expected = epochs(photos, count=2)
    assert_same(list(loader), expected[0])
    cloud.shard_bytes(), decodes()
    assert_same(list(loader), expected[1])
    assert cloud.shard_bytes() == 0
    assert decodes() == 0 if fits else 30 < decodes() < 50


def test_decoded_is_a_flag():
    with pytest.raises(UsageError, match="True or False"):
        Cache(decoded="yes")
