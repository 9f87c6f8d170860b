"""The loaders that decode sample by sample in torch's worker processes, one per CPU."""

import io
import json
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from benchmarks.systems import SHUFFLE_BUFFER, Epoch
from benchmarks.systems.ceilings import decoded
from benchmarks.workloads import Workload
from tarfold.shards.machine import available_cpus

_WORKERS: dict[str, Any] = {"num_workers": available_cpus(), "persistent_workers": True}


def _epoch(workload: Workload, loader: Any) -> Epoch:
    has_ids = workload.data.name == "photos"
    return lambda: ((x, label, ids if has_ids else None) for x, label, ids in loader)


def _sample(workload: Workload, record: dict[str, Any]) -> tuple[Any, int, int]:
    label, number = (np.asarray(record.get(key, 0)).item() for key in ("label", "id"))
    return decoded(workload, record["x"]), label, number


def _tar_sample(workload: Workload, pillow: bool, members: dict[str, Any]) -> tuple[Any, int, int]:
    small = json.loads(members["json"])
    if "x.npy" in members:
        return _sample(workload, small | {"x": np.load(io.BytesIO(members["x.npy"]))})
    if not pillow:
        return _sample(workload, small | {"x": members["x.jpg"]})
    image: Image.Image = Image.open(io.BytesIO(members["x.jpg"]))
    if workload.resize:
        image.draft("RGB", (workload.resize, workload.resize))
        image = image.resize((workload.resize, workload.resize), Image.Resampling.BILINEAR)
    return np.asarray(image), small["label"], small["id"]


def webdataset(workload: Workload, root: Path, pillow: bool = False) -> Epoch:
    """On tarfold's shards. Its own decoders use Pillow."""
    import webdataset as wds

    shards = sorted(map(str, workload.data.folder(root, "shards").glob("*/*.tar")))
    data = wds.WebDataset(shards, shardshuffle=len(shards)).shuffle(SHUFFLE_BUFFER)
    data = data.map(partial(_tar_sample, workload, pillow)).batched(workload.batch_size)
    return _epoch(workload, wds.WebLoader(data, batch_size=None, **_WORKERS))


def tfrecord(workload: Workload, root: Path) -> Epoch:
    from tfrecord.torch.dataset import TFRecordDataset

    parts = [
        TFRecordDataset(
            str(path),
            str(index),
            shuffle_queue_size=SHUFFLE_BUFFER // 4,
            transform=partial(_sample, workload),
        )
        for path, index in workload.data.indexed_files(root)
    ]
    data = torch.utils.data.ChainDataset(parts)
    return _epoch(workload, torch.utils.data.DataLoader(data, workload.batch_size, **_WORKERS))


def _written(workload: Workload, root: Path, form: str, write: Callable[..., None]) -> str:
    """The records in a peer's own format, with tokens as the bytes of int32, as in tarfold's."""
    from tarfold.convert import read_tfrecords

    def records() -> Iterator[dict[str, Any]]:
        for one in read_tfrecords(workload.data.folder(root, "plain")):
            x = one["x"] if isinstance(one["x"], bytes) else one["x"].astype("<i4").tobytes()
            yield {"x": x, "label": one["label"], "id": one.get("id", 0)}

    folder = workload.data.folder(root, form)
    if not (folder / "index.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        write(str(folder), records())
    return str(folder)


def mosaic(workload: Workload, root: Path) -> Epoch:
    from streaming import MDSWriter, StreamingDataset
    from streaming.base.util import clean_stale_shared_memory

    def write(folder: str, records: Iterator[dict[str, Any]]) -> None:
        with MDSWriter(out=folder, columns={"x": "bytes", "label": "int", "id": "int"}) as writer:
            for record in records:
                writer.write(record)

    class Decoding(StreamingDataset):  # type: ignore[misc]
        def __getitem__(self, at: int) -> Any:
            return _sample(workload, super().__getitem__(at))

    clean_stale_shared_memory()
    folder = _written(workload, root, "mosaic", write)
    data = Decoding(local=folder, shuffle=True, batch_size=workload.batch_size)
    return _epoch(workload, torch.utils.data.DataLoader(data, workload.batch_size, **_WORKERS))


def litdata(workload: Workload, root: Path) -> Epoch:
    from litdata import StreamingDataLoader, StreamingDataset
    from litdata.streaming import Cache

    def write(folder: str, records: Iterator[dict[str, Any]]) -> None:
        Path(folder).mkdir()
        cache = Cache(folder, chunk_bytes="64MB")
        for at, record in enumerate(records):
            cache[at] = record
        cache.done()
        cache.merge()

    folder = _written(workload, root, "litdata", write)
    data = StreamingDataset(folder, shuffle=True, transform=partial(_sample, workload))
    return _epoch(workload, StreamingDataLoader(data, batch_size=workload.batch_size, **_WORKERS))
