"""The four workloads, generated from a seed, as TFRecords and as tarfold shards."""

import gzip
import io
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tarfold.convert.protos import SequenceExample
from tarfold.convert.tfrecord import frame

FILES = 8
#: An even number of shards, so that webdataset's two workers get equal shares.
FOLDS = 4
# In scikit-image's own wheel, so nothing is downloaded.
_PHOTOGRAPHS = (
    "astronaut.png",
    "chelsea.png",
    "coffee.png",
    "ihc.png",
    "motorcycle_left.png",
    "rocket.jpg",
)

Records = Callable[[np.random.Generator, int], Iterator[dict[str, Any]]]


def _photos(rng: np.random.Generator, count: int) -> Iterator[dict[str, Any]]:
    import skimage

    folder = Path(skimage.__file__).parent / "data"
    originals = [Image.open(folder / name).convert("RGB") for name in _PHOTOGRAPHS]
    for number in range(count):
        original = originals[rng.integers(len(originals))]
        side = int(min(original.size) * rng.uniform(0.8, 1))
        left, top = (int(rng.integers(size - side + 1)) for size in original.size)
        photo = original.resize((512, 512), box=(left, top, left + side, top + side))
        jpeg = io.BytesIO()
        photo.save(jpeg, "JPEG", quality=95)
        yield {"x": jpeg.getvalue(), "label": [rng.integers(104)], "id": [number]}


def _waves(rng: np.random.Generator, count: int) -> Iterator[dict[str, Any]]:
    for _ in range(count):
        yield {"x": (rng.normal(size=(3, 4096)) * 1e-20).tobytes(), "label": [rng.integers(2)]}


def _tokens(rng: np.random.Generator, count: int) -> Iterator[dict[str, Any]]:
    for _ in range(count):
        yield {"x": rng.integers(30_000, size=192).tolist(), "label": [rng.integers(2)]}


@dataclass(frozen=True)
class Data:
    name: str
    records: Records
    count: int
    #: Whether tarfold converts a GZIP copy. tf.data always gets the plain files.
    gzip: bool = False
    flags: tuple[str, ...] = ()

    def folder(self, root: Path, form: str) -> Path:
        return root / self.name / form

    def source(self, root: Path) -> Path:
        return self.folder(root, "gzip" if self.gzip else "plain")

    def write(self, root: Path, scale: float) -> None:
        done = self.folder(root, "written")
        if done.exists():
            return
        with ExitStack() as stack:
            forms: dict[str, Any] = {"plain": open, **({"gzip": gzip.open} if self.gzip else {})}
            for form in forms:
                self.folder(root, form).mkdir(parents=True, exist_ok=True)
            files = [
                [
                    stack.enter_context(opener(self.folder(root, form) / f"{part}.tfrec", "wb"))
                    for form, opener in forms.items()
                ]
                for part in range(FILES)
            ]
            records = self.records(np.random.default_rng(0), int(self.count * scale))
            for number, record in enumerate(records):
                for file in files[number % FILES]:
                    file.write(frame(_example(record)))
        done.touch()

    def convert(self, root: Path) -> tuple[float, int]:
        """Run the command. Returns its seconds, and its peak resident bytes."""
        source = self.source(root)
        command = [sys.executable, "-m", "tarfold.cli", "convert", str(source), "--overwrite"]
        command += ["-o", str(self.folder(root, "shards")), "--label=label", f"--folds={FOLDS}"]
        start = time.perf_counter()
        with subprocess.Popen([*command, *self.flags], stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"converting {self.name} failed")
        return time.perf_counter() - start, usage.ru_maxrss * 1024


def _example(record: dict[str, Any]) -> bytes:
    example = SequenceExample()
    for name, value in record.items():
        if isinstance(value, bytes):
            example.context.feature[name].bytes_list.value.append(value)
        else:
            example.context.feature[name].int64_list.value.extend(value)
    return bytes(example.SerializeToString(deterministic=True))


@dataclass(frozen=True)
class Workload:
    data: Data
    batch_size: int
    #: The least ratio to tf.data that tarfold aims for.
    target: float
    resize: int | None = None


_PHOTOS = Data("photos", _photos, 6000)
WORKLOADS = {
    "photos": Workload(_PHOTOS, 64, 1.1),
    "photos224": Workload(_PHOTOS, 64, 1.2, resize=224),
    "waves": Workload(Data("waves", _waves, 8000, True, ("--feature=x=float64[3,4096]",)), 64, 3),
    "tokens": Workload(Data("tokens", _tokens, 100_000), 256, 3),
}
WEBDATASET_TARGET = 1.5
