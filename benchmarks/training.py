"""What a training run feels: waiting, a slow store, the first batch, memory and the GIL."""

import multiprocessing
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from benchmarks.figures import print_table, rounded, spread
from benchmarks.store import slow_store
from benchmarks.systems.ours import make_loader
from benchmarks.workloads import WORKLOADS

_STEP_SECONDS = 0.02
_PROFILE_RATE = 200


def in_new_process(function: Callable[..., Any], *args: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def report(root: Path, rounds: int) -> None:
    print_table(["Measure", "Result", "Aim"], _rows(root, rounds))
    print_table(
        ["Workload", "GIL microseconds per sample", "Most samples per second and process"],
        (
            [name, rounded(1e6 * (held := _gil(name, root))), rounded(1 / held)]
            for name in WORKLOADS
        ),
    )


def _rows(root: Path, rounds: int) -> Iterator[list[str]]:
    for persistent in (False, True):
        shares = in_new_process(_waiting, root, rounds, persistent)
        what = f"% of time that a 20 ms Python step waits, waves, `persistent={persistent}`"
        yield [what, spread(shares), "under 3"]
    folder = WORKLOADS["photos"].data.folder(root, "shards")
    with slow_store(folder) as url:
        pairs = [[in_new_process(_epoch_rate, p) for p in (folder, url)] for _ in range(rounds)]
        local, remote = zip(*pairs, strict=True)
        yield ["photos per second from the disk", spread(local), ""]
        share = f"{spread(remote)}: {median(remote) / median(local):.0%}"
        yield ["photos per second from the slow store", share, "90%"]
        for what, step in (("first batch", 0), ("first batch after a resume", 50)):
            seconds = [in_new_process(_first_batch, url, step) for _ in range(rounds)]
            yield [f"seconds from opening that store to the {what}", spread(seconds), "under 1"]
    for name in ("photos", "waves", "tokens"):
        data = WORKLOADS[name].data
        forms = (data.folder(root, form) for form in ("shards", "shards-10x"))
        one, ten = (in_new_process(_private_memory, name, place) / 1e6 for place in forms)
        result = f"{one:.0f}, {ten:.0f}: {ten / one - 1:+.0%}"
        yield [f"MB of private memory, {name} and 10x as many", result, "within 10%"]


def _waiting(root: Path, rounds: int, persistent: bool) -> list[float]:
    workload, shares = WORKLOADS["waves"], []
    loader = make_loader(workload, workload.data.folder(root, "shards"), persistent=persistent)
    for _ in range(rounds + 1):
        for _ in loader:
            end = time.perf_counter() + _STEP_SECONDS
            while time.perf_counter() < end:
                pass
        shares.append(100 * loader.stats()["waited_share"])
    return shares[1:]


def _epoch_rate(place: Path | str) -> float:
    loader = make_loader(WORKLOADS["photos"], place, persistent=True)
    for _ in range(2):
        for _ in loader:
            pass
    return float(loader.stats()["samples_per_second"])


def _first_batch(url: str, step: int) -> float:
    start = time.perf_counter()
    loader = make_loader(WORKLOADS["photos"], url)
    loader.load_state_dict(loader.state_dict() | {"step": step})
    batches = iter(loader)
    next(batches)
    return time.perf_counter() - start


def _private_memory(name: str, place: Path) -> int:
    """The peak over as many samples as the larger dataset has. Mapped shards are shared pages."""
    loader, process, peak = make_loader(WORKLOADS[name], place), psutil.Process(), 0
    for _ in range(1 if place.name.endswith("10x") else 10 if name != "photos" else 2):
        for step, _batch in enumerate(loader):
            if step % 8 == 0:
                memory = process.memory_info()
                peak = max(peak, memory.rss - memory.shared)
    return peak


def _gil(name: str, root: Path) -> float:
    """Seconds per sample: py-spy's share of samples in which any thread holds it."""
    code = f"from benchmarks.training import _load_for_ever as f; f({name!r}, {str(root)!r})"
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) as child:
        assert child.stdout is not None
        child.stdout.readline()
        command = [
            str(Path(sys.executable).with_name("py-spy")),
            "record",
            "--gil",
            "--nonblocking",
        ]
        command += [f"--pid={child.pid}", f"--rate={_PROFILE_RATE}", "--duration=10"]
        command += ["--format=raw", f"--output={root}/{name}-gil.txt"]
        said = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        child.kill()
        rate = median(map(float, child.stdout))
    held = sum(map(int, re.findall(r"(?:Samples|Errors): (\d+)", said)))
    return held / (10 * _PROFILE_RATE) / rate


def _load_for_ever(name: str, root: str) -> None:
    loader = make_loader(WORKLOADS[name], WORKLOADS[name].data.folder(Path(root), "shards"))
    while True:
        for _ in loader:
            pass
        print(loader.stats()["samples_per_second"], flush=True)
