"""Loading indexed records where they lie, against shards and against tf.data on the same files."""

import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from benchmarks.converting import convert
from benchmarks.figures import print_table, rounded, spread
from benchmarks.loading import measure
from benchmarks.systems import TF_DATA, System, tf_data
from benchmarks.workloads import WORKLOADS

_FORMS = {"photos": "plain", "waves": "gzip", "tokens": "plain"}
_IN_PLACE, _SHARDS = "in place", "shards"


def report(names: Sequence[str], root: Path, rounds: int, seconds: float) -> None:
    header = ["Records", "In place", "Shards", TF_DATA, "To shards", f"To {TF_DATA}"]
    rows = (_row(name, root, rounds, seconds) for name in names if name in _FORMS)
    print_table([*header, "Index, % of the records", "Seconds to index"], rows)


def _row(name: str, root: Path, rounds: int, seconds: float) -> list[str]:
    workload, form = WORKLOADS[name], _FORMS[name]
    source, out = (workload.data.folder(root, one) for one in (form, "in-place"))
    runs = [convert(workload.data, source, out, "index") for _ in range(rounds)]
    entrants = [
        System(_IN_PLACE, "ours.loader", {"form": "in-place"}),
        System(_SHARDS, "ours.loader"),
        *tf_data(form),
    ]
    turns = measure(workload, entrants, root, Path(sys.executable), rounds, seconds)
    ours, *others = ([turn.rate for turn in turns[one]] for one in (_IN_PLACE, _SHARDS, TF_DATA))
    return [
        f"{name}, {'GZIP' if form == 'gzip' else form}",
        *map(spread, (ours, *others)),
        *(f"{rounded(median(ours) / median(other))}x" for other in others),
        rounded(100 * _size(out) / _size(source)),
        spread([run.seconds for run in runs]),
    ]


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
