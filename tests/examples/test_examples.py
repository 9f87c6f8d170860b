"""Each example runs as its docstring says, on a little generated data that it can learn."""

import csv
import itertools
import os
import re
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import nbformat
import numpy as np
import pytest
import torch

from support import assert_same, encode, make_dataset, tfrecord_bytes, under_quota
from support.notebook import run_notebook

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"


def tinted(channels, seed, format="JPEG"):
    image = np.random.default_rng(seed).integers(0, 90, (20, 24, 3), np.uint8)
    image[..., channels] += 150
    return encode(image, format)


def command(name, *args):
    return [sys.executable, EXAMPLES / name, *map(str, args)]


def run(arguments, **env):
    done = subprocess.run(arguments, capture_output=True, text=True, env=os.environ | env)
    assert done.returncode == 0, done.stderr
    return done.stdout, done.stderr


def read_csv(path):
    with open(path, newline="") as file:
        return list(csv.reader(file))


def test_flowers_learns_and_when_killed_resumes_to_the_same_weights(tmp_path):
    records = [{"image": tinted([n % 3], n), "class": n % 3} for n in range(125)]
    make_dataset(tmp_path, records, label="class")
    flags = [tmp_path / "out", "--size=12", "--batch-size=4", "--epochs=4", "--save-every=7"]
    unbroken, broken = tmp_path / "unbroken.pt", tmp_path / "broken.pt"
    said, _ = run(command("flowers.py", *flags, "--checkpoint", unbroken))
    assert said.splitlines()[-1] == "epoch 3: 100.0% of 25 right"

    with subprocess.Popen(
        command("flowers.py", *flags, "--checkpoint", broken), start_new_session=True
    ) as process:
        while True:
            assert process.poll() is None
            if broken.exists():
                os.killpg(process.pid, signal.SIGSTOP)
                if torch.load(broken)["loader"]["step"]:
                    break
                os.killpg(process.pid, signal.SIGCONT)
            time.sleep(0.002)
        os.killpg(process.pid, signal.SIGKILL)
    assert torch.load(broken)["loader"]["step"] in (7, 14, 21)
    run(command("flowers.py", *flags, "--checkpoint", broken))
    assert_same(dict(torch.load(broken)["model"]), dict(torch.load(unbroken)["model"]))


def test_waves_learns_in_place_from_a_failing_bucket_and_its_transform_is_nnaudios(cloud, tmp_path):
    rng, times = np.random.default_rng(0), np.arange(4096) / 2048
    chirp = 3 * np.sin(2 * np.pi * (30 + 40 * times) * times)
    waves = [(rng.normal(size=(3, 4096)) + n % 2 * chirp) * 1e-20 for n in range(50)]
    records = [{"wave": wave.tobytes(), "target": n % 2} for n, wave in enumerate(waves)]
    url = cloud.upload("waves", {"0.tfrec": (data := tfrecord_bytes(records, "gzip"))})
    faults = itertools.cycle([None, None, None, 503, None, None, None, "reset"])
    cloud.fault = lambda request: next(faults)
    code = """
        import argparse, runpy, subprocess, sys, torch, torch_xla
        import torch_xla.debug.metrics as metrics
        from nnAudio.features import CQT1992v2

        words = ["--label=target", "--feature=wave=float64[3,4096]", "-o", sys.argv[2]]
        subprocess.check_call([sys.executable, "-m", "tarfold.cli", "index", sys.argv[3], *words])
        example = runpy.run_path(sys.argv[1])
        torch.manual_seed(0)
        args = argparse.Namespace(dataset=sys.argv[2], epochs=4, batch_size=8)
        say, compiled = example["xm"].master_print, []
        example["xm"].master_print = lambda *args, **options: (
            compiled.append(metrics.metric_data("CompileTime")[0]) or say(*args, **options)
        )
        example["train"](0, args, example["make_model"]())
        assert compiled[0] == compiled[-1] <= 6, compiled
        waves, device = torch.randn(2, 3, 4096), torch_xla.device()
        ours = example["ConstantQ"]().to(device)(waves.to(device)).cpu()
        reference = CQT1992v2(2048, 64, 20, n_bins=56, pad_mode="constant", verbose=False)
        theirs = reference(waves.flatten(0, 1))
        torch.testing.assert_close(ours.flatten(0, 1), theirs, atol=1e-4, rtol=0)
        print(metrics.executed_fallback_ops(), [n for n in metrics.counter_names() if "aten" in n])
    """
    (disk := tmp_path / "disk").mkdir()
    arguments = sys.executable, textwrap.dedent(code), EXAMPLES / "waves.py", disk, url
    script = 'TMPDIR="$4" "$1" -c "$2" "$3" "$4/out" "$5"'
    done = under_quota({disk: len(data) // 10}, script, *arguments)
    assert done.returncode == 0, done.stderr
    assert sum(request.fault is not None for request in cloud.log) >= 3
    assert done.stdout.splitlines()[-2:] == ["epoch 3: 100.0% of 10 right", "[] []"]


def test_cells_trains_four_folds_at_once_and_predicts_each_sample_in_order(tmp_path):
    labels = [[[0], [1], [2], [0, 1], [1, 2]][n % 5] for n in range(90)]
    records = [
        {"image": tinted(own, n, "PNG"), "image_name": f"{n * 7 % 90:03d}"}
        | ({"target": "|".join(map(str, own))} if n < 80 else {})
        for n, own in enumerate(labels)
    ]
    make_dataset(tmp_path, records, label="target", id="image_name", folds=4)
    flags = ["--size=8", "--batch-size=6", "--epochs=6"]
    arguments = command("cells.py", tmp_path / "out", tmp_path / "run", *flags)
    _, log = run(arguments, CPU_NUM_DEVICES="4")
    assert len(re.findall("rank 0 of 1 takes 10 steps of 6 per epoch, from 60 samples", log)) == 4
    (header, *oof), (_, *test) = (read_csv(tmp_path / f"run/{n}.csv") for n in ("oof", "test"))
    assert header == ["image_name", "0", "1", "2"]
    assert [row[0] for row in oof + test] == [record["image_name"] for record in records]
    guesses = [[n for n in range(3) if float(row[1 + n]) > 0.5] for row in oof + test]
    assert sum(map(list.__eq__, guesses, labels)) >= 80


def test_the_notebook_goes_from_a_bucket_to_a_submission(cloud, tmp_path):
    train = [{"image": tinted([n % 3], n), "class": n % 3} for n in range(96)]
    test = [{"image": tinted([n % 3], n), "id": f"{n * 11:x}"} for n in range(100, 113)]
    url = cloud.upload(
        "in", {"train/0.tfrec": tfrecord_bytes(train), "test/0.tfrec": tfrecord_bytes(test)}
    )
    notebook = nbformat.read(EXAMPLES / "submission.ipynb", 4)
    settings, *cells = (cell.source for cell in notebook.cells if cell.cell_type == "code")
    mine = f"SOURCE, SIZE, BATCH_SIZE = {url!r}, 8, 8"
    run_notebook([settings, mine, *cells], tmp_path)
    wanted = [[f"{n * 11:x}", str(n % 3)] for n in range(100, 113)]
    assert read_csv(tmp_path / "submission.csv") == [["id", "label"], *wanted]
