"""The commands as a user runs them: what they print, where, and their exit status."""

import json
import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

from tarfold.cli.main import main
from tarfold.loader import Dataset

from support import encode, numbered_records, pixels, run_python, tfrecord_bytes, write_records

pytestmark = pytest.mark.beam

TARFOLD = Path(sys.executable).with_name("tarfold")


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*args):
        status = main(list(map(str, args)))
        return status, *capsys.readouterr()

    return run


@pytest.mark.slow
def test_convert_prints_the_folds_and_python_that_loads_them(tmp_path, monkeypatch):
    records = [
        {"kind": ["cat", "dog", "dog"][n % 3], "image": encode(pixels(8 + n, 8), "JPEG")}
        for n in range(30)
    ]
    write_records(tmp_path / "pets.tfrec", records)
    command = [TARFOLD, "convert", "pets.tfrec", "-o", 'my "pets\\', "--label", "kind"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0
    assert re.fullmatch(r"scan: [\d.]+ kB\nwrite: 30 samples\n", done.stderr)
    assert re.search(
        r"\ncat +2 +2 +2 +2 +2 +10\ndog +4 +4 +4 +4 +4 +20\nall +6 .* 30\n", done.stdout
    )
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(textwrap.dedent(done.stdout.partition("Load it:")[2]), names)
    assert names["batch"]["image"].shape == (24, 3, 224, 224)


GOOD = tfrecord_bytes([{"class": n % 2, "id": f"a{n}"} for n in range(10)])


@pytest.mark.parametrize(
    ("data", "flags", "status", "message"),
    [
        (
            GOOD,
            ["--label", "label"],
            1,
            r"named 'label'.*\n.*class \(int64, 2 values\).*\n.*--label class",
        ),
        (GOOD, ["--id", "ID"], 1, r"named 'ID'.*\n.*\n.*--id id"),
        (b"", [], 1, "no records in in.tfrec"),
        (tfrecord_bytes([], "gzip"), [], 1, "no records in in.tfrec"),
        (tfrecord_bytes([{}, {"a": None}]), [], 1, "no feature with a value"),
        (GOOD[:-9] + b"?" + GOOD[-8:], [], 1, r"in.tfrec: record 9 at byte \d+ is damaged"),
        (GOOD, ["-o", "in.tfrec/out"], 1, "cannot create the folder"),
        (GOOD, ["-o", "https://127.0.0.1/out"], 2, "cannot write to"),
        (GOOD, ["--folds", "0"], 2, "folds must be"),
        (GOOD, ["--shard-size", "big"], 2, "as a size"),
        (GOOD, ["--feature", "id"], 2, "has no '='"),
        (GOOD, ["--feature", "id=text", "--feature", "id=bytes"], 2, "both text and bytes"),
    ],
    ids=range(12),
)
def test_bad_input_gets_a_clear_error_and_leaves_nothing(run, data, flags, status, message):
    Path("in.tfrec").write_bytes(data)
    result, out, err = run("convert", "in.tfrec", "-o", "out", *flags)
    assert (result, out) == (status, "")
    assert re.search(f"^error: .*{message}", err, re.MULTILINE)
    assert "Traceback" not in err
    assert not Path("out").exists()


def test_a_folder_that_holds_a_dataset_is_refused(run):
    Path("in").write_bytes(GOOD)
    assert run("convert", "in", "-o", "out")[0] == 0
    status, _, err = run("convert", "in", "-o", "out", "--folds", "2")
    assert (status, "already holds a dataset" in err, Dataset("out").num_folds) == (1, True, 5)


def test_the_summary_says_what_skip_corrupt_lost(run):
    Path("in").write_bytes(GOOD[:-9] + b"?" + GOOD[-8:])
    status, out, _ = run("convert", "in", "-o", "out", "--skip-corrupt")
    assert (status, out.startswith("out: 9 samples")) == (0, True)
    assert "Skipped 1 damaged record:\n  in: record 9 at byte" in out
    assert run("inspect", "out")[1] == out
    assert json.loads(run("inspect", "out", "--json")[1])["lost"][0]["record"] == 9


def test_inspect_describes_each_feature(run):
    records = [
        {"image": encode(pixels(8 + n % 2, 8)), "target": n % 3, "image_name": f"i{n}"}
        | ({"tags": ["a", "b"][: n // 4], "score": float("inf")} if n % 4 == 0 else {})
        for n in range(12)
    ]
    write_records(Path("data/a"), records[:6], "gzip")
    write_records(Path("data/b"), records[6:])
    status, out, _ = run("inspect", "data")
    assert status == 0
    for line in (
        r"12 records in 2 files \(.*, 1 GZIP, 1 plain\)",
        r"image +bytes +PNG 8-9 x 8 x 3 +100% .* on average",
        r"tags +bytes +0-2 of text +25.0% +'a' 67%, 'b' 33%",
        r"target +int64 +int64 +100% +0 to 2 \(3 values\)",
        r"tarfold convert data -o data-shards --label target --id image_name",
    ):
        assert re.search(f"^{line}$", out, re.MULTILINE), line
    found = json.loads(run("inspect", "data", "--json")[1], parse_constant=pytest.fail)
    assert (found["records"], found["sampled"]) == (12, False)
    assert list(found["features"]) == ["image", "image_name", "score", "tags", "target"]
    assert found["features"]["target"]["top_values"] == [[0, 4], [1, 4], [2, 4]]


def test_inspect_describes_a_dataset_as_json(run, numbered):
    found = json.loads(run("inspect", numbered, "--json")[1])
    assert (found["records"], list(found["features"])) == (1000, ["label", "n", "x"])
    assert found["folds"] == [{"samples": 200, "class_counts": [20] * 10}] * 5


@pytest.mark.slow
def test_the_suggested_command_survives_a_shell_whatever_the_names(run):
    label, raw = "-it's $(touch hacked) label", "a=b; `touch hacked`"
    waves = np.random.default_rng(0).normal(size=(40, 64)).astype(np.float32)
    records = [{label: n % 2, raw: wave.tobytes(), "\x1b[2J": 1} for n, wave in enumerate(waves)]
    write_records(Path("my data/$HOME\n.tfrec"), records)
    out = run("inspect", "my data/$HOME\n.tfrec")[1]
    assert "\x1b" not in out
    command = out.splitlines()[-1].replace("tarfold", shlex.quote(str(TARFOLD)), 1)
    subprocess.run(["bash", "-c", command], check=True, capture_output=True)
    ds = Dataset("my-data-shards")
    assert (ds.classes, ds.features[raw].content, Path("hacked").exists()) == (
        [0, 1],
        "array",
        False,
    )


RNG = np.random.default_rng(0)
SPARSE = np.where(RNG.random(20_000) < 0.04, RNG.uniform(0.1, 2, 20_000), 0)


@pytest.mark.parametrize(
    ("array", "siblings", "guess"),
    [
        (RNG.normal(size=(3, 4096)) * 1e-20, {}, "float64[12288]"),
        (RNG.normal(size=2000).astype("f4"), {}, "float32[2000]"),
        (RNG.normal(size=2000).astype("f4").astype("f8"), {}, "float64[2000]"),
        (SPARSE.astype("f2"), {}, "float16[20000]"),
        (RNG.integers(0, 30_000, 500), {}, "int64[500]"),
        (RNG.integers(-5, 30_000, 500, "i4"), {}, "int32[500]"),
        (RNG.normal(0, 900, 4000).astype("i2"), {}, "int16[4000]"),
        (pixels(40, 50), {}, "uint8[6000]"),
        (pixels(40, 50), {"height": 40, "width": 50}, "uint8[40,50,3]"),
        (pixels(40, 50, 4), {"img/h": 40, "img/w": 50, "depth": 4}, "uint8[40,50,4]"),
        (pixels(40, 50, 1) / np.float32(255), {"height": 40, "width": 50}, "float32[40,50]"),
        (
            RNG.normal(size=(5, 7)).astype("f4"),
            {"raw/shape": [5, 7], "other/shape": 35},
            "float32[5,7]",
        ),
        (RNG.integers(0, 2**32, 9, "u4"), {"dtype": "uint32"}, "uint32[9]"),
    ],
    ids=range(13),
)
def test_inspect_suggests_a_type_and_shape_for_raw_bytes(run, array, siblings, guess):
    write_records(Path("in"), [{"raw": array.tobytes(), **siblings}])
    assert json.loads(run("inspect", "in", "--json")[1])["suggested"]["features"] == {"raw": guess}


def test_a_suggestion_fits_every_record_where_sizes_differ(run):
    shapes = [(40, 50), (31, 17)]
    write_records(
        Path("in"), [{"raw": pixels(h, w).tobytes(), "height": h, "width": w} for h, w in shapes]
    )
    assert run(*shlex.split(run("inspect", "in")[1].splitlines()[-1])[1:])[0] == 0


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_a_sample_is_marked_and_estimates_the_count(run, compression):
    for part in range(20):
        write_records(Path(f"in/{part}"), numbered_records(100, 1000 + 100 * part), compression)
    assert run("inspect", "in", "--sample", 64)[1].startswith("A sample: 64 records of about 2,")
    found = json.loads(run("inspect", "in", "--sample", 64, "--json")[1])
    assert (found["records"], found["sampled"]) == (64, True)
    assert found["estimated_records"] == pytest.approx(2000, rel=0.05)
    assert run("inspect", "in/0", "--sample", 100)[1].startswith("100 records in")


COMMAND = """
        from tarfold.cli.main import main
        sys.stderr = sys.stdout
        print("status", main(sys.argv[1:]))
"""


def test_help_imports_nothing_heavy():
    heavy = ["numpy", "pyarrow", "torch", "apache_beam"]
    assert "convert" in run_python(COMMAND, "--help", without=heavy)


def test_inspect_needs_no_beam_and_convert_says_what_to_install(tmp_path):
    source = write_records(tmp_path / "in", numbered_records(3))
    assert "status 0" in run_python(COMMAND, "inspect", source, without=["apache_beam", "torch"])
    output = run_python(COMMAND, "convert", source, "-o", tmp_path / "out", without=["apache_beam"])
    assert output.endswith("pip install '.[convert]' in a checkout of tarfold\nstatus 1\n")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("absent", "place"), [([], r"on XLA \(CPU\)"), (["torch_xla"], "torch_xla is not available")]
)
def test_the_demo_learns_with_no_tensorflow(absent, place):
    output = run_python(COMMAND, "demo", without=["tensorflow", *absent])
    assert re.search(place, output)
    assert float(re.search(r"held-out fold: ([\d.]+)%\nstatus 0", output)[1]) > 90
