"""A run's values as the files of WebDataset samples, which docs/format.md describes."""

import base64
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tarfold.shards.arrays import Ints, cut, edges_of
from tarfold.shards.format.features import LABEL, STEPS, Feature
from tarfold.shards.format.index import JSON_MEMBER, feature_column
from tarfold.shards.format.manifest import Manifest
from tarfold.shards.format.media import media_suffix
from tarfold.shards.format.tar import JSON_SUFFIX, npy_header
from tarfold.shards.records.values import Values

_SAFE_SUFFIX = re.compile(r"[a-z0-9][a-z0-9_.-]{0,79}")
_ENDING = re.compile(r"(?:^|\.)([a-z0-9]{1,10}(?:\.gz)?)$")
# Line breaks stand in for commas, so that many samples can be encoded at once and then cut apart.
_JSON = json.JSONEncoder(
    separators=("\n", ":"),
    check_circular=False,
    default=lambda data: base64.b64encode(data).decode("ascii"),
)


class SampleFiles(NamedTuple):
    """The files of some samples, one sample after the other."""

    #: How many each sample has.
    counts: Ints
    #: For each file: the number of its feature, its suffix, and two parts that make its bytes.
    features: Ints
    suffixes: list[str]
    heads: list[bytes]
    contents: list[bytes | memoryview]


def files_of(manifest: Manifest, labels: list[Any], run: Iterable[Values]) -> SampleFiles:
    """List the files of a run's samples. `labels` are as the index has them."""
    numbers = {feature.name: number for number, feature in enumerate(manifest.features)}
    small = [{} if manifest.label is None else {LABEL: label} for label in labels]
    owners, features, names, contents = [], [], list[tuple[str, bytes]](), list[Any]()
    for values in run:
        feature, column = values.feature, values.column
        records = column.records.tolist()
        if feature.storage == "inline":
            for at, value in zip(records, _plain(values), strict=True):
                small[at][feature.key] = value
            continue
        if feature_column(feature):
            listed = zip(records, column.counts.tolist(), column.step_lengths(), strict=True)
            for at, count, steps in listed:
                small[at].setdefault(STEPS, {})[feature.key] = [count] if steps is None else steps
        own, strings = values.members()
        owners.append(own)
        features.append(np.full(len(own), numbers[feature.name]))
        contents += (data := strings.buffers())
        names += _packed_names(values) if feature.storage == "packed" else _names(values, data)
    texts = _JSON.encode(small).encode("ascii")[1:-1].replace(b"}\n{", b"}\0{")
    contents += texts.replace(b"\n", b",").split(b"\0")
    names += [(JSON_SUFFIX, b"")] * len(small)
    of_file = np.concatenate([*owners, np.arange(len(small))])
    order = of_file.argsort(kind="stable")
    picks = order.tolist()
    suffixes, heads = map(list, zip(*map(names.__getitem__, picks), strict=True))
    numbered = np.concatenate([*features, np.full(len(small), JSON_MEMBER)])[order]
    contents = [contents[at] for at in picks]
    return SampleFiles(np.bincount(of_file), numbered, suffixes, heads, contents)


def _plain(values: Values) -> list[Any]:
    """Return an inline feature's values with lists in place of arrays."""
    feature, column = values.feature, values.column
    items, steps = column.items.tolist(), column.steps
    if feature.content == "text":
        items = list(map(bytes.decode, items))
    if not feature.single:
        items = cut(items, column.counts if column.lengths is None else column.lengths)
    return list(items) if steps is None else cut(items, steps)


def _packed_names(values: Values) -> Iterator[tuple[str, bytes]]:
    """Yield each member's suffix and .npy header.

    The axes serve other readers; tarfold takes them from the schema and the index.
    """
    feature, column = values.feature, values.column
    suffix = f"{feature.stem}.npy"
    descr = np.dtype(feature.stored_dtype).str
    single = feature.single
    item = feature.item_shape
    for count, steps in zip(column.counts.tolist(), column.step_lengths(), strict=True):
        axes: Sequence[int] = () if single and steps is None else (count,)
        if steps is not None and not single and len(set(steps)) == 1:
            axes = len(steps), steps[0]
        yield suffix, npy_header(descr, (*axes, *item))


def _names(values: Values, contents: Sequence[bytes | memoryview]) -> Iterator[tuple[str, bytes]]:
    feature, counts = values.feature, values.column.counts
    numbers = np.arange(len(contents)) - edges_of(counts)[:-1].repeat(counts)
    is_kept = feature.source_type == "member" and feature.single and feature.content != "array"
    ending = {"array": "npy", "text": "txt", "bytes": "bin"}.get(feature.content)
    for number, data in zip(numbers.tolist(), contents, strict=True):
        stem = f"{feature.stem}.{number}" if feature.list_axes else feature.stem
        suffix = ending or media_suffix(data, feature.content == "image")
        yield _kept_suffix(feature) if is_kept else f"{stem}.{suffix}", b""


def _kept_suffix(feature: Feature) -> str:
    """Keep a tar member's suffix, so that pipelines written for that tar still find it."""
    if _SAFE_SUFFIX.fullmatch(feature.name) and feature.name != JSON_SUFFIX:
        return feature.name
    ending = _ENDING.search(feature.name)
    return f"{feature.stem}.{ending[1] if ending else 'bin'}"
