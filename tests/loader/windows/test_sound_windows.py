"""Windows of a sound's frames."""

import io

import numpy as np
import pytest
import soundfile
import torch

from tarfold.loader import Clip, Dataset, Loader, TarfoldError, mix

from support import assert_same, convert_quietly, indexed, tree, warnings_of, write_records
from support.sounds import encode_sound, noise
from support.windows import cut_by_hand

RATE = 16_000


def stored(folder, storage, files, **others):
    records = [{"n": n, "sound": file} | others for n, file in enumerate(files)]
    source = write_records(folder / "source" / "in.tfrec", records)
    write = convert_quietly if storage == "shards" else indexed
    write(source, folder / "out", features={"sound": "audio"}, folds=1)
    return Dataset(folder / "out"), next((folder / "out").glob("*/*.tar"), source)


def decoded(file):
    return soundfile.read(io.BytesIO(file), dtype="float32", always_2d=True)[0]


@pytest.mark.parametrize("storage", ["shards", "index"])
@pytest.mark.parametrize("format", ["WAV", "FLAC", "OGG", "MP3"])
def test_windows_are_the_frames_of_a_whole_decode(tmp_path, storage, format):
    seconds = (40, 0.3, 7) if format in ("WAV", "FLAC") else (9, 0.3)
    ds, _ = stored(tmp_path, storage, [encode_sound(noise(one), format=format) for one in seconds])
    whole, stride = [{"sound": sample["sound"]} for sample in ds], 2 * RATE
    for offsets, edge in [(range(-100, 3000), "zero"), ([0, 9000, -7], "repeat"), (3, "drop")]:
        expected = cut_by_hand(whole, {"sound": offsets}, edge, stride)
        (batch,) = Loader(ds.windows({"sound": offsets}, edge, stride), len(expected))
        for key in expected[0]:
            np.testing.assert_allclose(
                batch[key], np.array([one[key] for one in expected]), atol=1e-5
            )


@pytest.mark.parametrize("storage", ["shards", "index"])
@pytest.mark.parametrize("format", ["WAV", "FLAC"])
def test_only_a_part_of_a_long_sound_is_read(tmp_path, cloud, storage, format):
    sound = encode_sound(np.random.default_rng(0).uniform(-1, 1, 120 * RATE), format=format)
    _, file = stored(tmp_path, storage, [sound])
    source = cloud.upload("source", {file.name: file.read_bytes()}) if storage == "index" else None
    ds = Dataset(cloud.upload("out", tree(tmp_path / "out")), source=source)
    window = ds.windows({"sound": range(RATE)}, stride=RATE)[70]
    assert_same(window["sound"], decoded(sound)[70 * RATE : 71 * RATE])
    assert sum(one.sent for one in cloud.log if one.method == "GET") < len(sound) / 4


@pytest.mark.parametrize("storage", ["shards", "index"])
def test_damage_in_a_sound_is_an_error_and_never_masked(tmp_path, storage):
    sound = encode_sound(np.random.default_rng(0).uniform(-1, 1, 60 * RATE), format="WAV")
    ds, file = stored(tmp_path, storage, [sound])
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)
    view = ds.windows({"sound": range(RATE)}, stride=RATE)
    assert view[2]["sound"].shape == (RATE, 1)
    with pytest.raises(TarfoldError, match="a part of 'sound' in its record 0"):
        list(Loader(view, 4, on_error="mask"))


def test_labels_for_each_frame_are_cut_with_their_sound(tmp_path):
    ds, _ = stored(tmp_path, "index", [encode_sound(noise(1), format="WAV")], at=np.arange(RATE))
    (batch,) = Loader(ds.windows({"sound": range(5000), "at": [0, 4999]}, "drop", 5000), 3)
    assert batch["at"].tolist() == [[0, 4999], [5000, 9999], [10_000, 14_999]]
    assert_same(batch["sound"].reshape(-1, 1).numpy(), ds[0]["sound"][:15_000])


def test_sounds_of_two_rates_are_cut_apart_and_mixed_as_the_error_says(tmp_path):
    tone = [np.sin(np.arange(rate * 5 // 2) * 200 / rate) / 2 for rate in (8000, RATE)]
    files = [
        encode_sound(wave, rate, format="WAV")
        for wave, rate in zip(tone, (8000, RATE), strict=True)
    ]
    ds, _ = stored(tmp_path, "shards", files)
    with pytest.raises(TarfoldError, match=r"(?s)differ in rate.*8000, 16000 Hz.*sound\.rate"):
        ds.windows({"sound": range(RATE)})
    rates = ds.table("sound.rate")[0].to_numpy()
    views = [
        ds.select(rates == rate).windows({"sound": range(rate)}, "zero", rate)
        for rate in (8000, RATE)
    ]
    (batch,) = Loader(mix(views), 6, sample_rate=RATE)
    assert batch["sound"].shape == (6, RATE, 1)
    slow, quick = (batch["__dataset__"] == number for number in range(2))
    assert batch["sound.valid"].sum(1)[slow].tolist() == [RATE, RATE, RATE // 2]
    assert torch.equal(batch["sound.valid"][slow], batch["sound.valid"][quick])
    assert (batch["sound"][slow] - batch["sound"][quick])[:, 50:7900].abs().max() < 0.01


def test_what_cannot_go_with_windows_of_frames_is_refused(tmp_path):
    ds, _ = stored(tmp_path, "shards", [encode_sound(noise(1), format="WAV")])
    with pytest.raises(TarfoldError, match="clip cannot go with windows of 'sound'"):
        Loader(ds.windows({"sound": range(99)}), 2, clip=Clip(1))
    with pytest.raises(TarfoldError, match="sample_rate needs consecutive offsets"):
        Loader(ds.windows({"sound": range(0, 99, 2)}), 2, sample_rate=8000)
    with pytest.raises(TarfoldError, match="need decode=True"):
        Dataset(tmp_path / "out", decode=False).windows({"sound": range(99)})


def test_a_long_lossy_sound_says_that_it_is_read_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("tarfold.loader.views.windows.costs._WORTH_A_WORD", 5000)
    ds, _ = stored(tmp_path, "shards", [encode_sound(noise(5), format="OGG")])
    assert "Ogg and MP3 files are read whole" in warnings_of(ds.windows, {"sound": range(99)})


@pytest.mark.parametrize("offsets", [0, range(100)])
def test_a_sound_that_is_cut_short_is_named(tmp_path, offsets):
    sound = encode_sound(noise(1), format="FLAC")
    ds, _ = stored(tmp_path, "shards", [sound[: len(sound) // 2]])
    with pytest.raises(TarfoldError, match=r"cannot decode 'sound' of .*sample 0 in"):
        ds.windows({"sound": offsets}, stride=1000)[15]


def test_a_mono_window_among_stereo_ones_is_on_both_channels(tmp_path):
    mono, stereo = noise(0.1), np.c_[noise(0.1), -noise(0.1)]
    ds, _ = stored(tmp_path, "shards", [encode_sound(one, format="WAV") for one in (mono, stereo)])
    for offsets in (range(800), 9):
        windows = ds.windows({"sound": offsets}, stride=RATE)
        for options in ({}, {"sample_rate": RATE}) if offsets != 9 else ({},):
            (batch,) = Loader(windows, 2, **options)
            left, right = batch["sound"][batch["n"].argsort()].movedim(-1, 0)
            assert left.any() and torch.equal(right[0], left[0])
            assert torch.allclose(right[1], -left[1], atol=1e-4)


@pytest.mark.parametrize("subtype", ["VORBIS", "OPUS"])
@pytest.mark.parametrize("size", [1, 3000])
def test_an_ogg_file_with_a_hole_gives_no_windows_from_the_wrong_time(tmp_path, subtype, size):
    sound = bytearray(encode_sound(noise(9), format="OGG", subtype=subtype))
    stored(tmp_path / "a", "shards", [bytes(sound) + b"TAG"])[0].windows({"sound": 0})
    pages = sound.split(b"OggS")
    stored(tmp_path / "late", "shards", [b"OggS".join(pages[:3] + pages[4:])])[0].windows(
        {"sound": 0}
    )
    at = len(sound) // 2
    sound[at : at + size] = (255 - byte for byte in sound[at : at + size])
    with pytest.raises(TarfoldError, match="pages are damaged or missing"):
        stored(tmp_path / "b", "shards", [bytes(sound)])[0].windows({"sound": 0})
