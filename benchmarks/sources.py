"""Other sources than TFRecords: what `--resize` gains, and how folders and Parquet files scale."""

import shutil
import time
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from benchmarks.converting import Run, tarfold
from benchmarks.figures import print_table, rounded, spread
from benchmarks.workloads import photographs

_PHOTOS, _TILES, _TILE = 400, (6, 4), 500
_SIDES = (None, 512, 256)
_FILES, _ROWS = 10_000, 2_000


def report(root: Path, rounds: int, seconds: float, scale: float) -> None:
    shutil.rmtree(folder := root / "sources", ignore_errors=True)
    _resizing(folder, rounds, seconds, int(_PHOTOS * scale))
    rows = []
    for name, write, count in (("small files", _small_files, _FILES), ("rows", _parquet, _ROWS)):
        for times in (1, 10):
            write(source := folder / f"{name}-{times}", own := int(count * times * scale))
            size = sum(path.stat().st_size for path in source.rglob("*.*"))
            runs = [_convert(source, folder / "shards") for _ in range(rounds)]
            peak = max(run.memory for run in runs)
            what = f"{own:,} {name}, {size / 1e6:,.0f} MB"
            rows.append([what, spread([run.seconds for run in runs]), f"{peak:.0f}"])
            shutil.rmtree(source)
    print_table(["Source", "Seconds", "MB"], rows)


def _convert(source: Path, out: Path, *flags: str) -> Run:
    shutil.rmtree(out, ignore_errors=True)
    return tarfold("convert", source, "-o", out, *flags)


def _resizing(folder: Path, rounds: int, seconds: float, count: int) -> None:
    _large_photos(source := folder / "photos", count)
    outs = [folder / f"photos-{side}" for side in _SIDES]
    runs = [
        _convert(source, out, *[f"--resize={side}"] * bool(side))
        for side, out in zip(_SIDES, outs, strict=True)
    ]
    turns = [[_crops_per_second(out, seconds) for out in outs] for _ in range(rounds)]
    rates = list(zip(*turns, strict=True))
    rows = (
        [
            f"`--resize {side}`" if side else "as they are",
            f"{run.seconds:.1f}",
            f"{sum(tar.stat().st_size for tar in out.glob('*/*.tar')) / 1e6:.0f}",
            *(spread(own), f"{rounded(median(own) / median(rates[0]))}x"),
        ]
        for side, run, out, own in zip(_SIDES, runs, outs, rates, strict=True)
    )
    header = ["Seconds to convert", "MB of shards", "Crops per second", "Gain"]
    print_table([f"{count} JPEGs of 3000x2000", *header], rows)


def _crops_per_second(shards: Path, seconds: float) -> float:
    from tarfold.loader import Dataset, Loader, RandomCrop

    loader = Loader(Dataset(shards), 16, shuffle=True, image_size=(224, 224), crop=RandomCrop())
    start, count = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        count += sum(len(batch["image"]) for batch in loader)
    return count / (time.perf_counter() - start)


def _large_photos(folder: Path, count: int) -> None:
    """Mosaics, since an enlarged photograph would have too little detail to be slow."""
    rng, tiles = np.random.default_rng(0), [one.resize((_TILE, _TILE)) for one in photographs()]
    folder.mkdir(parents=True)
    for number in range(count):
        photo = Image.new("RGB", (_TILES[0] * _TILE, _TILES[1] * _TILE))
        for column, row in np.ndindex(_TILES):
            photo.paste(tiles[rng.integers(len(tiles))], (column * _TILE, row * _TILE))
        photo.save(folder / f"{number}.jpg", quality=90)


def _small_files(folder: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    folder.mkdir(parents=True)
    for number in range(count):
        Image.fromarray(rng.integers(256, size=(28, 28), dtype="u1")).save(folder / f"{number}.png")


def _parquet(folder: Path, count: int) -> None:
    rng, schema = np.random.default_rng(0), pa.schema({"x": pa.binary()})
    folder.mkdir(parents=True)
    with pq.ParquetWriter(folder / "0.parquet", schema) as writer:
        for _ in range(0, count, 100):
            writer.write_table(pa.table({"x": [rng.bytes(100_000) for _ in range(100)]}))
