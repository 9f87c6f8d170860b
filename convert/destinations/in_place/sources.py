"""Checking that sources can stay where they are, and finding the folders that hold them."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from urllib.parse import unquote

from tarfold.convert.destinations.base import SourceGroup
from tarfold.convert.destinations.in_place.datasets import unindexed
from tarfold.convert.task import Task
from tarfold.shards.errors import DataError, UsageError, feature_flag, some
from tarfold.shards.format.manifest import Manifest
from tarfold.shards.storage.places import is_remote, is_web, without_query


def locate_sources(task: Task, groups: Sequence[SourceGroup]) -> Task:
    """Set the task's `roots`, and give each source file its path below one of them."""
    roots, paths = list(task.base.roots if task.base else ()), []
    for patterns, found, *_ in groups:
        folders = _common_folders(patterns, [one.path for one in found if not one.dataset])
        for source in found:
            if source.shard and source.shard.outside:
                number, _, below = source.shard.data.path.partition("/")
                root = task.datasets[source.dataset].roots[int(number)]
            elif source.shard:
                root, below = source.dataset, source.shard.data.path
            else:
                origin, path = _parts(source.path)
                root = (origin + folders[origin]).removesuffix("/") or "/"
                below = os.path.relpath(path, folders[origin])
                below = unquote(below) if is_web(origin) else below
            if (root := without_query(root)) not in roots:
                roots.append(root)
            paths.append(f"{roots.index(root)}/{below}")
    sources = (replace(one, in_place=path) for one, path in zip(task.sources, paths, strict=True))
    return replace(task, sources=tuple(sources), roots=tuple(roots))


def check_sources(task: Task) -> Iterator[str]:
    """Refuse sources that cannot stay where they are, and yield warnings about the others."""
    files = [source for source in task.sources if not source.dataset]
    if packed := [one for one in files if one.format.kind == "tar" and one.compression != "none"]:
        raise DataError(
            f"{packed[0].path} is compressed with {packed[0].compression}, and index reads only "
            "uncompressed tars",
            fix="`tarfold reshard`, which copies the samples; or decompress it",
        )
    if len(examples := {source.format.name: source.path for source in files}) > 1:
        found = " and ".join(examples.values())
        raise UsageError(
            "the sources mix TFRecords and tars", found=found, fix="name those of one kind"
        )
    specs = task.source_options.all_specs.values()
    arrays = [one for one in specs if one.meaning == "array" or one.picture]
    if arrays and files and files[0].format.kind == "tar":
        raise UsageError(
            f"index reads a tar's members as they are, so not as {arrays[0]}",
            fix="`tarfold reshard`, which stores the arrays",
        )
    if task.base and task.datasets:
        raise UsageError(
            "index appends files, not datasets", fix="give both datasets as sources, to merge them"
        )
    held = [shard.data.path for shard in task.base.shards] if task.base else []
    counts = Counter([*held, *(source.in_place for source in task.sources)])
    if twice := next((one for one in task.sources if counts[one.in_place] > 1), None):
        raise UsageError(
            f"the dataset would hold the samples of {twice.path} twice", fix="give it once"
        )
    if any(is_web(one.path) and "?" in one.path for one in task.sources):
        yield "the index does not keep a web address's query: to load, give it with source="
    for place, manifest in task.datasets.items():
        _check_features(task, manifest)
        if names := sorted(name for name, _ in unindexed(manifest, task.source_options.kept)):
            yield f"the index of {place} does not hold {some(names)}, so its samples are read too"


def _check_features(task: Task, manifest: Manifest) -> None:
    """Refuse the options that would need a dataset's samples, and not just its indexes."""
    for feature in manifest.features:
        spec, name = task.options.features.get(feature.source_name), feature.source_name
        allowed = ("skip", "text", "bytes") if feature.storage == "inline" else ("skip",)
        if (
            spec
            and spec.meaning not in allowed
            and str(spec) != manifest.options["features"].get(name)
        ):
            raise UsageError(
                f"{feature_flag(name, spec)} needs the samples, and a dataset's are not read again",
                fix="index its sources, or reshard it",
            )
        if name in task.source_options.kept and feature.content in ("image", "audio", "array"):
            raise UsageError(
                f"{name!r} holds {feature.describe()}, so it can be no label, id, group or column",
                fix="another feature, or another name for the table's column",
            )


def _common_folders(patterns: Sequence[str], files: Sequence[str]) -> dict[str, str]:
    """Find, for this machine and each bucket, the folder that holds all that the user named."""
    paths = defaultdict(list)
    for origin, path in map(_parts, files):
        paths[origin].append(os.path.dirname(path))
    for origin, path in map(_parts, patterns):
        if origin in paths:
            paths[origin].append(path)
    return {origin: os.path.commonpath(own) for origin, own in paths.items()}


def _parts(place: str) -> tuple[str, str]:
    """Split a place into its bucket or server, if it has one, and a full path."""
    if not is_remote(place):
        return "", os.path.abspath(place)
    scheme, _, rest = without_query(place).partition("://")
    host, _, path = rest.partition("/")
    return f"{scheme}://{host}", f"/{path}"
