"""What a release stored opens in every later one. The files beside this one are never made again.

v1/dataset was converted from `record(n)`: 0 to 29, then 40 to 43 as train-only, with 30 to 33
appended. v1/states.json has states, and what the rest of their epoch and the next one gave.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import xxhash

from tarfold.cli.main import main
from tarfold.loader import Dataset, Loader, RandomCrop
from tarfold.loader.order import Order, Tape

from support import Steps, assert_same, own_features

V1 = Path(__file__).parent / "v1"
ORDERS = {
    "plain": {},
    "shuffled": {"shuffle": True, "seed": 7},
    "full": {"shuffle": "full", "drop_last": False},
    "balanced": {"balance": [1, 2, 3]},
}


def record(n):
    """As a sample gives it, but for the feature list's mark."""
    values = {
        "name": f"é {n:03d}",
        "number": n - 2**40,
        "tokens": np.arange(n % 5 * 8) * n,
        "floats": np.array([n / 4, np.nan, -0.0], np.float32),
        "image": (np.arange(48).reshape(4, 4, 3) * 4 + n).astype(np.uint8),
        "wave": np.arange(6.0).reshape(2, 3) * n * 1e-20,
        "blob": bytes([255, n, 0]),
        "frames": Steps([np.arange(step + n % 2) for step in range(3)]),
    }
    return values | ({"kind": "abc"[n % 3]} if n % 10 != 9 else {})


def trace(loader, epochs=2):
    keys = ("__index__", "__mask__", "seed")
    return [[batch[key].tolist() for key in keys] for _ in range(epochs) for batch in loader]


def traced_loader(ds, order):
    def note_seed(sample, rng):
        return {"seed": rng.bit_generator.seed_seq.entropy % 1000}

    return Loader(ds.split(1)[0], 4, transform=note_seed, **ORDERS[order])


def test_version_1_opens_with_the_same_samples_and_folds():
    ds, wanted = Dataset(V1 / "dataset"), json.loads((V1 / "rows.json").read_text())
    assert (ds.classes, ds.num_folds) == (["a", "b", "c"], 2)
    assert ds.table(["name", "__fold__", "__label__", "__source__"]).to_pydict() == wanted
    assert sorted(int(name[2:]) for name in wanted["name"]) == [*range(34), *range(40, 44)]
    for row, name in enumerate(wanted["name"]):
        values = record(int(name[2:]))
        assert_same(own_features(ds[row]), values | {"frames": values["frames"].steps})
    assert main(["verify", str(V1 / "dataset")]) == 0


@pytest.mark.parametrize("order", ORDERS)
def test_a_version_1_state_resumes_with_the_same_order_and_seeds(order):
    saved = json.loads((V1 / "states.json").read_text())[order]
    loader = traced_loader(Dataset(V1 / "dataset"), order)
    loader.load_state_dict(saved["state"])
    assert trace(loader) == saved["rest"]


@pytest.mark.parametrize(
    ("samples", "sample_bytes", "shuffle", "wanted"),
    [
        (12_753, 90_000, True, "1b35faa684e5f102"),
        (560_000, 100_352, True, "84f925ded6393e29"),
        (10**9, 2560, True, "2bbeef99ffd569de"),
        (5000, 10**7, True, "01ce40535e9fd931"),
        (10**9, 2560, "full", "dd76b42e83bee1e7"),
    ],
)
def test_the_order_of_large_datasets_never_changes(samples, sample_bytes, shuffle, wanted):
    order = Order(Tape(samples, sample_bytes, 3), 128, shuffle, False)
    first, *_, last = order.windows()
    positions = [order.positions(5, window, range(32, 64)) for window in (first, last)]
    assert xxhash.xxh64_hexdigest(np.concatenate(positions).astype("<i8").tobytes()) == wanted


def test_the_crops_never_change():
    assert [tuple(RandomCrop()._box(seed, (8, 8), 300, 500)) for seed in range(3)] == [
        (33, 221, 218, 219, False),
        (37, 185, 218, 217, True),
        (118, 221, 140, 170, False),
    ]
