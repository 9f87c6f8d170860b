"""The manual's commands and code run on generated data, and its links lead somewhere."""

import io
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
import webdataset

from support import convert_quietly, encode, pixels, run_python, tree, write_records
from support.manual import (
    write_base_model,
    write_chats,
    write_coco,
    write_robots,
    write_soundscapes,
)
from support.ranks import on_ranks

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

# Imports once, and forks for each page, since XLA's runtime can start only once.
READER = r"""
    import contextlib, io, json, os, re, shlex, traceback
    import albumentations, apache_beam.io.gcp.gcsio, torch, torch_xla, torchvision
    from tarfold.cli.main import main

    apache_beam.io.gcp.gcsio.GcsIO = None  # Beam's own look at the temporary bucket

    def command(line):
        words = shlex.split(line, comments=True)
        words += ["--no_auth", "--dry_run=true"] * ("DataflowRunner" in words)
        with contextlib.redirect_stdout(io.StringIO()) as said:
            try:
                sys.exit(main(words[1:]))
            except SystemExit as end:  # which is how argparse ends after --version
                assert end.code == 0, line
        return said.getvalue()

    def model(images):
        return images.mean((1, 2, 3))[:, None] * torch.arange(4)

    def train_step(batch):
        assert batch["image"].sum().item() > 0

    for folder, blocks in json.loads(open(sys.argv[1]).read()):
        if os.fork():
            print(os.path.basename(folder), os.wait()[1], flush=True)
            continue
        os.chdir(folder)
        os.dup2(2, 1)
        try:
            for language, code in blocks:
                if language == "python":
                    exec(code)
                elif code.startswith("$ "):
                    line, shown = code[2:].split("\n", 1)
                    said = command(line)
                    assert re.sub(r"[\d.]+", "", said) == re.sub(r"[\d.]+", "", shown), said
                else:
                    for line in code.replace("\\\n", "").splitlines():
                        if not line.startswith(("make ", "pip ")):
                            command(line)
        except BaseException:
            traceback.print_exc(file=open(f"{folder}.error", "w", buffering=1))
            os._exit(1)
        os._exit(0)
"""


def write_data(folder):
    def image(n):
        return encode(pixels(16, 16, seed=n), "JPEG")

    flowers = [{"image": image(n), "class": n % 4, "id": f"f-{n:03d}"} for n in range(110)]
    write_records(folder / "flowers/0.tfrec", flowers[:50])
    write_records(folder / "flowers/1.tfrec", flowers[50:100])
    write_records(folder / "more-flowers/0.tfrec", flowers[100:])
    convert_quietly(folder / "flowers", folder / "flowers-shards", label="class", id="id")
    named = [{"image": image(n), "image_name": f"n{n}"} for n in range(40)]
    lesions = [one | {"target": n % 2, "patient_id": n // 3} for n, one in enumerate(named)]
    for name, records in {"cells": named, "lesions": lesions, "lesions-512": lesions}.items():
        write_records(folder / name / "0.tfrec", records)
    write_records(folder / "more-lesions/0.tfrec", [{"image": image(99), "target": 1}])
    write_sequences_boxes_and_sounds(folder, image)
    write_other_sources(folder, [one["image"] for one in named])
    rows = (f"n{n},{n % 3}|{3 + n % 2}\n" for n in range(40))
    (folder / "train.csv").write_text("image_name,target\n" + "".join(rows))
    rows = (f"n{n},{n % 2}\n" for n in range(30))
    (folder / "cells.csv").write_text("image_name,target\n" + "".join(rows))
    labelled = lesions[:30] + [one | {"patient_id": 99} for one in named[30:]]
    source = write_records(folder / "round-1.tfrec", labelled)
    convert_quietly(source, folder / "round-1", label="target", id="image_name")
    (folder / "pseudo.csv").write_text("image_name,target\nn30,1\nn31,0\n")
    waves = np.random.default_rng(0).normal(size=(12, 3, 4096))
    records = [{"wave": wave.tobytes(), "target": n % 2} for n, wave in enumerate(waves)]
    write_records(folder / "waves/0.tfrec", records, "gzip")
    for part in range(4):
        with webdataset.TarWriter(str(folder / f"laion-{part:02d}.tar")) as writer:
            for n in range(5 * part, 5 * part + 5):
                writer.write({"__key__": str(n), "jpg": image(n), "json": {"label": n % 2}})


def write_sequences_boxes_and_sounds(folder, image):
    sides = {"xmin": 0.25, "ymin": 0.25, "xmax": 0.5, "ymax": 0.5}
    soundfile.write(sound := io.BytesIO(), np.zeros(800), 8000, format="WAV")
    for n in range(10):
        (folder / f"train_audio/{n % 2}").mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / f"train_audio/{n % 2}/{n}.ogg", np.sin(np.arange(800) * n), 8000)

    def pet(n):
        boxes = {f"image/object/bbox/{key}": [at] * (1 + n % 2) for key, at in sides.items()}
        return boxes | {"image/encoded": image(n), "image/object/class/label": [1] * (1 + n % 2)}

    for name, records in {
        "books": [{"tokens": np.arange(20 + 7 * n)} for n in range(60)],
        "web": [{"tokens": np.arange(300 + n)} for n in range(60)],
        "pets": list(map(pet, range(10))),
        "birds": [{"audio": sound.getvalue()}] * 10,
    }.items():
        convert_quietly(write_records(folder / f"{name}.tfrec", records), folder / f"{name}-shards")


def write_other_sources(folder, images):
    for n, image in enumerate(images):
        for path in (folder / f"photos/{'ab'[n % 2]}/{n}.jpg", folder / f"masks/{n}.jpg"):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(image)
    (folder / "photos.csv").write_text("id,target\n" + "".join(f"{n},{n % 2}\n" for n in range(40)))
    (folder / "test-photos").mkdir()
    for n in range(3):
        (folder / f"test-photos/t{n}.png").write_bytes(encode(pixels(seed=n)))
    (folder / "sample_submission.csv").write_text("id,target\nt2,0\nt0,0\nt1,0\n")
    (folder / "reviews").mkdir()
    reviews = pa.table({"text": [f"review {n}" for n in range(20)], "label": [0, 1] * 10})
    pq.write_table(reviews, folder / "reviews/train.parquet")
    scans = [f"{n},{'xyz'[n % 3]},{n + 20},{n % 2},{n % 4 // 3}" for n in range(40)]
    scans = ["id,site,age,fracture,effusion", *scans, *(f"t{n},x,30,," for n in range(3))]
    (folder / "scans.csv").write_text("\n".join(scans))
    (folder / "scans-sample.csv").write_text("id,effusion,fracture\nt2,0,0\nt0,0,0\nt1,0,0\n")
    write_chats(folder)
    write_coco(folder)
    write_robots(folder)
    write_soundscapes(folder)
    shapes = folder / "tensorflow_datasets/shapes/1.0.0"
    records = [{"image": image, "label": n % 2} for n, image in enumerate(images)]
    write_records(shapes / "shapes-train.tfrecord-00000-of-00001", records)
    write_records(
        shapes / "shapes-test.tfrecord-00000-of-00001", [{"image": encode(pixels()), "label": 1}]
    )
    (shapes / "dataset_info.json").write_text('{"supervisedKeys": {"output": "label"}}')
    (shapes / "label.labels.txt").write_text("round\nsquare\n")


@pytest.mark.slow
def test_every_command_and_program_runs(tmp_path, cloud):
    write_data(tmp_path / "data")
    on_ranks(1, write_base_model, tmp_path / "data")
    for name in ("flowers", "bridge", "droid"):
        cloud.upload(name, tree(tmp_path / "data" / name))
    for name in ("waves", "next-week/waves"):
        cloud.upload(name, tree(tmp_path / "data/waves"))
    work = []
    for page in PAGES:
        text = page.read_text().replace("gs://my-bucket", cloud.url)
        if blocks := re.findall(r"^```(python|console)\n(.*?)^```", text, re.M | re.S):
            folder = shutil.copytree(tmp_path / "data", tmp_path / page.stem)
            if "convert flowers/ -o flowers-shards" in text:
                shutil.rmtree(folder / "flowers-shards")
            work.append((str(folder), blocks))
    (tmp_path / "work.json").write_text(json.dumps(work))
    said = run_python(
        READER, tmp_path / "work.json", env={"USE_TORCH_XLA": "0"}
    )  # for transformers
    assert not [f"{path.stem}: {path.read_text()}" for path in tmp_path.glob("*.error")]
    assert said.splitlines() == [f"{Path(folder).name} 0" for folder, _ in work]
    assert len(work) >= 10


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for link in re.findall(r"\]\(([^)]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / (path or page.name)
        assert target.exists(), link
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-").lower() for t in titles]
    assert page.name == "README.md" or f"({page.relative_to(ROOT)})" in PAGES[0].read_text()
