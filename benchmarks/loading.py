"""All loaders of a workload take turns in one run, after a check that their tensors agree."""

import json
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from itertools import starmap
from pathlib import Path
from statistics import median

from benchmarks.chart import draw
from benchmarks.figures import print_table, rounded, spread
from benchmarks.measure import Contender, Turn
from benchmarks.systems import CACHED, CEILING, TF_DATA, WEBDATASET, System, systems
from benchmarks.workloads import WORKLOADS, Workload

Results = dict[str, dict[str, list[Turn]]]


def install_peers(folder: Path) -> Path:
    """Returns their Python."""
    uv, python = Path(sys.executable).with_name("uv"), folder / "bin/python"
    if not (folder / "installed").exists():
        subprocess.run(
            [uv, "venv", "--quiet", "--clear", "--python", sys.executable, folder], check=True
        )
        install = ["pip", "install", "--quiet", "--compile-bytecode", "--python", str(python)]
        # DALI's source package would fetch a wheel from elsewhere.
        install += ["--only-binary=nvidia-dali-cuda120", "-r", "benchmarks/peers.txt"]
        subprocess.run([uv, *install, "--editable", ".[torch]"], check=True)
        (folder / "installed").touch()
    return python


def compare(names: Sequence[str], root: Path, peers: Path, rounds: int, seconds: float) -> None:
    for name in names:
        turns = measure(WORKLOADS[name], systems(WORKLOADS[name]), root, peers, rounds, seconds)
        (root / f"{name}.json").write_text(json.dumps(turns))
    results = {
        name: {one: [Turn(*turn) for turn in turns] for one, turns in saved.items()}
        for name in WORKLOADS
        if (root / f"{name}.json").exists()
        for saved in [json.loads((root / f"{name}.json").read_text())]
    }
    _print_tables(results)
    rates = {
        name: {one: [turn.rate for turn in turns] for one, turns in by_system.items()}
        for name, by_system in results.items()
    }
    draw(rates, root / "speed.svg")


def measure(
    workload: Workload,
    entrants: Sequence[System],
    root: Path,
    peers: Path,
    rounds: int,
    seconds: float,
) -> dict[str, list[Turn]]:
    with ExitStack() as stack:
        contenders = []
        for system in entrants:
            contender = Contender(
                peers if system.is_peer else sys.executable, workload, system, root
            )
            contenders.append(stack.enter_context(closing(contender)))
            if not (system.is_ceiling or contender.delivery.agrees_with(contenders[0].delivery)):
                raise SystemExit(f"{system.name} and tarfold deliver different tensors")
        turns: list[list[Turn]] = [[] for _ in contenders]
        for _ in range(rounds):
            for contender, own in zip(contenders, turns, strict=True):
                own.append(contender.turn(seconds))
    best: dict[str, list[Turn]] = {}
    for contender, own in zip(contenders, turns, strict=True):
        system = contender.system
        print(system.name, system.options, spread([turn.rate for turn in own]), file=sys.stderr)
        if system.name not in best or _rate(own) > _rate(best[system.name]):
            best[system.name] = own
    return best


def _rate(turns: Sequence[Turn]) -> float:
    return median(turn.rate for turn in turns)


def _print_tables(results: Results) -> None:
    names = dict.fromkeys(name for by_system in results.values() for name in by_system)
    ordered = sorted(names, key=lambda name: name.endswith("alone"))
    columns = list(results.values())
    print_table(
        ["Samples per second", *results],
        (
            [name, *(spread([t.rate for t in one[name]]) if name in one else "" for one in columns)]
            for name in ordered
        ),
    )

    def ratios(ours: str, peer: str) -> list[str]:
        cells = (
            f"{rounded(_rate(one[ours]) / _rate(one[peer]))}x" if {ours, peer} <= set(one) else ""
            for one in columns
        )
        return [f"{ours} to {peer}", *cells]

    pairs = [("tarfold", peer) for peer in (TF_DATA, WEBDATASET, CEILING)] + [(CACHED, TF_DATA)]
    print_table(["Ratio of the medians", *results], starmap(ratios, pairs))

    def cpu(turns: list[Turn] | None) -> str:
        return rounded(1e6 * median(turn.cpu_seconds for turn in turns)) if turns else ""

    print_table(
        ["CPU microseconds per sample", *results],
        ([name, *(cpu(one.get(name)) for one in columns)] for name in ordered),
    )
