"""Compare tarfold's loader with tf.data and stock webdataset, and print the table.

All systems of a workload take turns in one run, after a check that they deliver the same tensors.
"""

import argparse
import sys
from contextlib import ExitStack, closing
from importlib.metadata import version
from pathlib import Path
from statistics import median

from benchmarks.measure import Contender
from benchmarks.systems import systems
from benchmarks.workloads import WEBDATASET_TARGET, WORKLOADS, Data
from tarfold.shards.machine import available_cpus

_PACKAGES = ("torch", "webdataset", "numpy", "pyarrow", "simplejpeg", "apache-beam")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument(
        "--data", type=Path, default=Path("build/bench"), help="for the data (5 GB)"
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=3, help="the least time of a measurement")
    parser.add_argument("--scale", type=float, default=1, help="a factor on the number of records")
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(WORKLOADS):
        parser.error(f"no workload named {', '.join(unknown)}")
    root = args.data / f"scale-{args.scale:g}"

    print(
        f"{available_cpus()} CPUs; {', '.join(f'{name} {version(name)}' for name in _PACKAGES)}\n"
    )
    print("| Converting | Source | Seconds | Peak memory |\n|---|---|---|---|", flush=True)
    for data in dict.fromkeys(WORKLOADS[name].data for name in args.workloads):
        data.write(root, args.scale)
        print(_conversion_row(data, root, min(args.rounds, 3)), flush=True)
    print("\n| Loading | tarfold | tf.data | webdataset | To tf.data | To webdataset |")
    print("|---|---|---|---|---|---|", flush=True)
    for name in args.workloads:
        print(_loading_row(name, _measure(name, root, args.rounds, args.seconds)), flush=True)


def _conversion_row(data: Data, root: Path, rounds: int) -> str:
    seconds, peaks = zip(*(data.convert(root) for _ in range(rounds)), strict=True)
    size = sum(file.stat().st_size for file in data.source(root).iterdir())
    spread = f"{median(seconds):.1f} ({min(seconds):.1f}-{max(seconds):.1f})"
    return f"| {data.name} | {size / 1e6:.0f} MB | {spread} | {max(peaks) / 1e6:.0f} MB |"


def _measure(name: str, root: Path, rounds: int, seconds: float) -> dict[str, list[float]]:
    with ExitStack() as stack:
        contenders = {
            system: stack.enter_context(closing(Contender(name, system, root)))
            for system in systems(WORKLOADS[name])
        }
        for system, contender in contenders.items():
            if not contender.delivery.agrees_with(contenders["tarfold"].delivery):
                raise SystemExit(f"{name}: {system} and tarfold deliver different tensors")
        rates: dict[str, list[float]] = {system: [] for system in contenders}
        for _ in range(rounds):
            for system, contender in contenders.items():
                rates[system].append(contender.rate(seconds))
    for system, measured in rates.items():
        print(f"{name}: {system}: {_spread(measured)}", file=sys.stderr)
    return rates


def _loading_row(name: str, rates: dict[str, list[float]]) -> str:
    ours, stock = rates["tarfold"], rates["webdataset"]
    best = max((rates[system] for system in rates if system.startswith("tf.data")), key=median)

    def ratio(peer: list[float], target: float) -> str:
        value = median(ours) / median(peer)
        return f"{value:.2f}x" + (f", short of {target:g}x" if value < target else "")

    ratios = ratio(best, WORKLOADS[name].target), ratio(stock, WEBDATASET_TARGET)
    return f"| {' | '.join([name, *map(_spread, (ours, best, stock)), *ratios])} |"


def _spread(rates: list[float]) -> str:
    middle, least, most = (f"{float(f'{f(rates):.3g}'):,.0f}" for f in (median, min, max))
    return f"{middle} ({least}-{most})"


if __name__ == "__main__":
    main()
