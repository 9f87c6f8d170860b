"""Millions of tiny records: the cost of converting and indexing each, and of loading from many."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import psutil

from benchmarks.converting import convert, tarfold
from benchmarks.figures import print_table, rounded, spread
from benchmarks.workloads import WORKLOADS, Data
from tarfold.shards.format import MANIFEST
from tarfold.shards.format.manifest import read_manifest
from tarfold.shards.storage.places import open_store

_COPIES = 200
_STEPS = 1500


def _tiny(rng: np.random.Generator, count: int) -> Iterator[dict[str, Any]]:
    for number in range(count):
        yield {
            "id": b"%d" % number,
            "x": rng.integers(30_000, size=20).tolist(),
            "label": [number % 10],
        }


_TINY = Data("tiny", _tiny, 2_000_000, flags=("--id=id",))


def report(root: Path, rounds: int, scale: float) -> None:
    _TINY.write(root, scale)
    count, source, rows = int(_TINY.count * scale), _TINY.source(root), []
    shards, in_place, second = (_TINY.folder(root, one) for one in ("shards", "in-place", "second"))
    jobs = {
        "convert": lambda: convert(_TINY, source, shards),
        "index": lambda: convert(_TINY, source, in_place, "index"),
        "new folds, by index": lambda: tarfold(
            "index", shards, "-o", second, "--seed=1", "--overwrite"
        ),
    }
    for name, job in jobs.items():
        runs = [job() for _ in range(rounds)]
        cpu = [1e6 * run.cpu_seconds / count for run in runs]
        peak = max(run.memory for run in runs)
        rows.append([name, spread([run.seconds for run in runs]), spread(cpu), f"{peak:.0f}"])
    print_table([f"{count:,} tiny records", "Seconds", "CPU microseconds per record", "MB"], rows)
    _loading(root, rounds)


def _loading(root: Path, rounds: int) -> None:
    small = WORKLOADS["tokens"].data.folder(root, "shards")
    folders = small, _repeated(small, small.with_name("repeated"))
    turns = [[_in_a_process(folder) for folder in folders] for _ in range(rounds)]
    rows = []
    for own in zip(*turns, strict=True):
        samples, rates, memory = zip(*own, strict=True)
        times = median(rates) / median(turn[0][1] for turn in turns)
        rows.append(
            [f"{samples[0]:,.0f}", spread(rates), f"{rounded(times)}x", f"{max(memory):.0f}"]
        )
    print_table(["Samples of tokens", "Per second", "To the smaller", "MB"], rows)


def _repeated(model: Path, folder: Path) -> Path:
    """A dataset of many links to the model's files, so that its data fit the page cache too."""
    manifest, shards = read_manifest(open_store(model)), []
    shutil.rmtree(folder, ignore_errors=True)
    for copy in range(_COPIES):
        for shard in manifest.shards:
            files: dict[str, Any] = {}
            for name in ("data", "index", "pages"):
                file = getattr(shard, name)
                files[name] = replace(file, path=file.path.replace("/", f"/{copy}-"))
                (link := folder / files[name].path).parent.mkdir(parents=True, exist_ok=True)
                os.link(model / file.path, link)
            shards.append(replace(shard, **files))
    sources = (replace(manifest.sources[0], records=manifest.samples * _COPIES),)
    repeated = replace(manifest, shards=tuple(shards), sources=sources)
    (folder / MANIFEST).write_bytes(repeated.to_json())
    return folder


def _in_a_process(folder: Path) -> list[float]:
    code = f"from benchmarks.scale import load; load({str(folder)!r})"
    done = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
    return list(json.loads(done.stdout))


def load(folder: str) -> None:
    from benchmarks.systems.ours import make_loader

    loader = make_loader(WORKLOADS["tokens"], folder, persistent=True)
    batches = (batch for _ in range(10**9) for batch in loader)
    for steps in (_STEPS, 4 * _STEPS):  # the first ones warm up
        start = time.perf_counter()
        count = sum(len(batch["x"]) for batch in islice(batches, steps))
    rate, memory = count / (time.perf_counter() - start), psutil.Process().memory_info()
    print(json.dumps([loader._sampling.samples, rate, (memory.rss - memory.shared) / 1e6]))
