"""What Hugging Face's `datasets` says about its features, and how it reaches their files."""

from collections.abc import Iterator, Mapping
from numbers import Integral
from typing import Any

from PIL import Image

from tarfold.convert.sources.description import Description
from tarfold.shards.errors import StorageError, some
from tarfold.shards.records.specs import Spec
from tarfold.shards.storage.places import open_store

_CHANNELS = {"L": 1, "LA": 2, "RGB": 3, "RGBA": 4}


def described(features: Any, name: str = "") -> Description:
    """Find the class names, sounds and images in the JSON of Hugging Face's features."""
    found, kind = Description(), features.get("_type") if isinstance(features, dict) else None
    if kind == "ClassLabel":
        found.names[name] = tuple(map(str, features.get("names", ())))
    elif kind == "Audio":
        said = features if features.get("decode", True) else {}
        rate, channels = int(said.get("sampling_rate") or 0), int(said.get("num_channels") or 0)
        found.specs[name] = Spec("audio", is_hint=True, rate=rate, channels=channels)
    elif kind == "Image" and features.get("decode", True) and features.get("mode") in _CHANNELS:
        found.specs[name] = Spec("any", is_hint=True, channels=_CHANNELS[features["mode"]])
    elif isinstance(features, list) or isinstance(kind, str):
        for inner in features if isinstance(features, list) else [features.get("feature")]:
            found.add(described(inner, name), name)
    elif isinstance(features, dict):
        for key, inner in features.items():
            found.add(described(inner, f"{name}/{key}" if name else key), name)
    return found


def read_media(dataset: Any, path: str) -> bytes:
    """Read a file that a dataset names. A streamed one names files in archives and on the Hub."""
    is_ours = "::" not in path and ("://" not in path or path.startswith(("gs://", "s3://")))
    if is_ours:
        return open_store(path).read("")
    from datasets import DownloadConfig
    from datasets.utils.file_utils import xopen

    tokens = getattr(dataset, "_token_per_repo_id", None) or {}
    token = next((tokens[repo] for repo in tokens if f"/datasets/{repo}" in path), None)
    try:
        with xopen(path, "rb", download_config=DownloadConfig(token=token)) as file:
            return bytes(file.read())
    except Exception as error:  # each of fsspec's file systems has errors of its own
        fix = "check that `datasets` itself can read this sample"
        raise StorageError.cannot("read", path, repr(error), fix=fix) from error


def lost_by_mapping(dataset: Any, sample: Mapping[str, Any]) -> Iterator[str]:
    """Warn of what a streamed dataset's `.map` has lost, given one of its results.

    `datasets` forgets the features then. Only the chain of iterables inside it still has them.
    """
    inner = getattr(dataset, "_ex_iterable", None)
    while inner is not None and not getattr(inner, "features", None):
        inner = getattr(inner, "ex_iterable", None)
    names = described(inner.features.to_dict()).names if inner is not None else {}
    classes = [repr(name) for name in names if isinstance(sample.get(name), Integral | list)]
    decoded = (name for name, value in sample.items() if isinstance(value, Image.Image))
    images = [repr(name) for name in decoded if inner is not None and name in inner.features]
    losses = [f"the class names of {some(classes)} are lost"] if classes else []
    losses += [f"the images {some(images)} are stored anew, as larger PNGs"] if images else []
    if losses:
        yield (
            f"a streamed dataset has no features after .map, so {', and '.join(losses)}; "
            "give the dataset as it was before that, and the function as convert(..., map=)"
        )
