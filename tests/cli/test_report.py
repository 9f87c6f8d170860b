"""The report, as a browser shows it."""

import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

from tarfold.cli.main import main
from tarfold.loader import Dataset

from support import convert_quietly, encode, indexed, pixels, write_records
from support.pages import ATTACK, Page


@pytest.fixture
def report(tmp_path):
    def report(records, **options):
        convert_quietly(write_records(tmp_path / "<i>in", records), tmp_path / "<u>out", **options)
        assert main(["report", str(tmp_path / "<u>out"), "-o", str(tmp_path / "report.html")]) == 0
        return Page((tmp_path / "report.html").read_text())

    return report


@pytest.fixture
def hostile(report):
    red = np.full((20, 20, 3), (255, 0, 0), np.uint8)
    records = [
        {
            ATTACK: [ATTACK, "cat"][n % 2],
            "id": f"<u>{n}",
            "image": encode(red if n < 9 else pixels(seed=n)),
        }
        for n in range(40)
    ]
    return report(records, label=ATTACK, id="id")


def test_the_page_is_self_contained_and_users_text_stays_text(hostile, tmp_path):
    notebook = Page(Dataset(tmp_path / "<u>out").split(0)[1]._repr_html_())
    for page in (hostile, notebook):
        assert not {"script", "link", "i", "u"} & {tag for tag, _ in page.tags}
        assert ATTACK in page.text
        assert len(page.all("rect")) >= 15
        assert "9 samples in 1 set have identical content" in page.text
        assert re.search(r"cat (.*?fold \d: 4){5}", page.text)
    assert len(hostile.all("img")) > 8
    assert all(image["src"].startswith("data:image/") for image in hostile.all("img"))
    assert "tarfold convert '<i>in' -o OUT --label" in hostile.text
    assert "A view of 8 samples" in notebook.text


@pytest.mark.slow
def test_chromium_draws_the_chart_and_the_thumbnails(hostile, tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if not browser:
        pytest.skip("Chromium is not installed")
    flags = """--headless --disable-gpu --disable-quic --no-first-run --disable-sync
        --disable-background-networking --disable-component-update --window-size=1200,2400"""
    command = [browser, *flags.split(), *["--no-sandbox"] * (os.geteuid() == 0)]
    command += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path}/profile"]
    command += [
        f"--screenshot={tmp_path}/shot.png",
        "--dump-dom",
        (tmp_path / "report.html").as_uri(),
    ]
    shown = subprocess.run(command, check=True, capture_output=True, text=True, timeout=120).stdout
    assert "<title>&lt;u&gt;out</title>" in shown
    shot = np.asarray(Image.open(tmp_path / "shot.png").convert("RGB"))
    for colour, least in (
        ((255, 0, 0), 2 * 96 * 96),
        ((0, 0x72, 0xB2), 2000),
        ((0x56, 0xB4, 0xE9), 2000),
    ):
        assert (shot == colour).all(axis=2).sum() >= least


@pytest.mark.parametrize("label", [None, "tags", "score"])
def test_waves_are_plotted_for_any_kind_of_label(report, label):
    rng = np.random.default_rng(0)
    records = [
        {"wave": rng.normal(size=(3, 500)).tobytes(), "tags": f"{n % 2}|5", "score": n / 7}
        for n in range(30)
    ]
    page = report(records, label=label, features={"wave": "float64[3,500]"})
    assert len(page.all("polyline")) == 3 * len(page.all("figure")) > 30
    assert "No two samples share" in page.text


def test_captions_stand_beside_their_images_and_paths_and_formats_do_not(report):
    said = ["a grey square", ATTACK, "灰色の四角", "very " * 99]
    records = [
        {"image": encode(np.full((8, 8, 3), n, np.uint8)), "says": text, "alt_text": ["one", "two"]}
        | {"path": f"dir/{n}.png", "image/format": "png", "id": f"no. {n}"}
        for n, text in enumerate(said)
    ]
    page = report(records, id="id")
    figures = " ".join(page.text.partition("Samples")[2].split()).split(", fold")
    for (level, _, _), figure in zip(colours_of(page), figures, strict=False):
        assert said[level][:99] in figure and f"no. {level} row" in figure
        assert "one two" in figure and "png" not in figure and len(figure) < 250
    assert len(page.all("img")) == 4 and not page.all("script")


def test_a_broken_image_does_not_stop_the_report(report):
    page = report([{"image": data} for data in (encode(pixels()), b"404")])
    assert (len(page.all("img")), "cannot be decoded" in page.text) == (1, True)


def test_small_features_lengths_and_sizes_have_charts_and_token_ids_are_text(report):
    records = [
        {
            "tokens": np.arange(101, 141 + n),
            "age": 20 + n,
            "site": [ATTACK, "b", "b"][n % 3],
            "same": 1,
        }
        for n in range(30)
    ]
    page = report(records)
    text = " ".join(page.text.split())
    assert re.search(r"tokens: length .*from 40: 2 .* 40 69 median 55 in 30 samples", text)
    assert re.search(r"age .* 20 49 median 35 in 30 samples", text)
    assert re.search(r"site b 20 </td>.* 10 2 values in 30 samples", text)
    assert len([one for one in page.all("div") if one["class"] == "chart"]) == 3
    assert re.search(r"101 102 103 .* \(\d+ in all\)", text)
    assert not page.all("polyline") + page.all("script")


def test_holdouts_and_unlabelled_samples_stand_beside_the_folds(report, tmp_path):
    test = write_records(tmp_path / "test", [{"y": 1, "n": -n} for n in range(1, 8)])
    records = [{"n": n} | ({"y": n % 2} if n < 20 else {}) for n in range(23)]
    text = " ".join(report(records, label="y", holdout={"final": test}).text.split())
    assert re.search(
        r"all unlabelled holdout final 0 .*? 10 0 1 .*? 10 7 samples .*? 20 3 7 ", text
    )


@pytest.mark.parametrize(
    ("boxes", "said"),
    [
        (
            {"a/xmin": [0.5], "a/ymin": [0.25], "a/xmax": [0.75], "a/ymax": [0.75]},
            "'a', order='xyxy', pixels=False",
        ),
        ({"bbox": [48, 12, 24, 24]}, "'bbox', order='xywh', pixels=True"),
    ],
)
def test_boxes_and_masks_are_drawn_on_the_thumbnails(report, boxes, said):
    mask = np.zeros((48, 96), np.uint8)
    mask[:, :24] = 2
    images = [np.zeros((48 * size, 96 * size, 3), np.uint8) for size in (1, 1, 1, 2)]
    page = report(
        [
            boxes | {"image": encode(one), "mask": encode(mask), "n": n}
            for n, one in enumerate(images)
        ]
    )
    assert f"boxes=Boxes(name={said})" in page.text
    assert re.search(r"image: width x height\s+96 x 48\s+3\s+192 x 96\s+1", page.text)
    shown = page.pictures
    assert all(one[48, 20, 1] > 60 and one[48, 70].max() < 20 for one in shown)
    assert (
        sum(one[48, 96:98, 0].max() > 120 and one[24:26, 120, 0].max() > 120 for one in shown) >= 3
    )


def episode(length, instruction=ATTACK):
    """A frame's level is its step, and the wrist's frames are blue."""
    steps = [np.full((12, 16, 3), step, np.uint8) for step in range(length)]
    return {
        f"steps/{ATTACK}": [encode(one) for one in steps],
        "steps/wrist": [encode(one * np.uint8([0, 0, 1])) for one in steps],
        "steps/instruction": [instruction] * length,
        "steps/reward": np.zeros(length),
    }


def colours_of(page):
    return [tuple(one[0, 0].tolist()) for one in page.pictures]


def test_an_episode_is_a_strip_of_evenly_spaced_frames_for_each_camera(report):
    page, steps = report([episode(71)]), range(0, 71, 10)
    assert colours_of(page) == [(n, n, n) for n in steps] + [(0, 0, n) for n in steps]
    text = " ".join(page.text.split())
    assert f"{ATTACK} row 0, fold 0, 71 steps" in text
    assert "step 0 10 20 30 40 50 60 70" in text
    assert not {"script", "i", "u"} & {tag for tag, _ in page.tags}


def test_short_empty_broken_and_repeated_episodes_are_shown(report):
    broken = episode(20, "push")
    broken["steps/wrist"][0] = b"404"
    records = [episode(3, ""), episode(0), broken, episode(9), episode(9)]
    page = report([one | {"won": n % 2} for n, one in enumerate(records)], label="won")
    text = " ".join(page.text.split())
    assert len(page.all("img")) == 2 * 3 + 15 + 2 * 16 + len(page.all("figure"))
    assert len(page.all("figure")) == 2  # the leak
    assert (len(page.all("q")), text.count("cannot be decoded")) == (3, 1)
    assert re.search(r"won: 1, row \d, fold \d, 0 steps", text)
    assert "steps in an episode" in text


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_of_episodes_in_place_only_the_shown_frames_are_read(tmp_path, compression, recwarn):
    rng = np.random.default_rng(0)
    frames = [encode(rng.integers(256, size=(32, 32, 3), dtype=np.uint8)) for _ in range(71)]
    record = {"camera": frames, "action": rng.random(71), "task": "stack the cups"}
    indexed(write_records(tmp_path / "in", [record], compression), tmp_path / "out")
    if compression == "none":  # damage that a read of the whole record would meet
        data = (tmp_path / "in").read_bytes()
        (tmp_path / "in").write_bytes(data.replace(frames[35], bytes(len(frames[35]))))
    assert main(["report", str(tmp_path / "out"), "-o", str(tmp_path / "report.html")]) == 0
    page = Page((tmp_path / "report.html").read_text())
    assert (len(page.all("img")), "stack the cups" in page.text) == (8, True)
    assert not [one for one in recwarn if one.category is UserWarning]
