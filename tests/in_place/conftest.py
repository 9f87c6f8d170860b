import numpy as np
import pytest

from tarfold.beam_jobs import index

from support import Steps, convert_quietly, encode, pixels, warnings_of, write_records

OPTIONS = {"label": "y", "id": "id", "group": "patient", "features": {"wave": "float64[2,40]"}}


def record(n):
    """With a feature of each kind and storage. The last ten have no label."""
    rng = np.random.default_rng(n)
    values = {
        "id": f"r{n:03d}",
        "patient": n // 2,
        "age": [float(n), np.nan][n % 7 == 0],
        "image": encode(pixels(12, 16, seed=n), "JPEG"),
        "masks": [encode(pixels(12, 16, 1, seed=n))] * (n % 3),
        "tokens": rng.integers(1000, size=n % 40),
        "wave": rng.normal(size=(2, 40)).tobytes(),
        "story": f"once {n} " * 50 if n % 4 else None,
        "frames": Steps([np.arange(10.0) + step for step in range(n % 4)]),
        "words": Steps([["a", "b"][: step % 3] for step in range(n % 3)]),
    }
    return values | ({"y": "abc"[n % 3]} if n < 110 else {})


@pytest.fixture(scope="session")
def made(tmp_path_factory):
    """A folder with `src`, in which one file is plain, one GZIP and one ZLIB, and its datasets
    `shards` and `index`."""
    folder = tmp_path_factory.mktemp("in_place")
    for part, kind in enumerate(("none", "gzip", "zlib")):
        records = map(record, range(40 * part, 40 * part + 40))
        write_records(folder / "src/deep" / f"{part}.tfrec", records, kind)
    convert_quietly(folder / "src", folder / "shards", **OPTIONS)
    warnings_of(index, folder / "src", folder / "index", **OPTIONS)
    return folder
