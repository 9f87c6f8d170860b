"""Folders with a description that lists their files: TFDS's, Hugging Face's and the like.

Such folders also hold caches and metadata in the data's own format, so the list must decide.
"""

import json
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from tarfold.convert.sources.tfrecord.tfds import INFO, tfds_split
from tarfold.shards.errors import DataError, some
from tarfold.shards.storage.places import open_file, open_store

TFDS = "TFDS"
_TFDS_AGAIN = "build it again with file_format='tfrecord' or 'array_record'"
_MOST_LISTED = 10**6


@dataclass(frozen=True)
class Catalogue:
    """What a description says of the files in its folder."""

    #: The library that wrote it, and the description's own path.
    writer: str
    path: str
    folder: str
    #: The split of each file with samples, or "". Some may be absent.
    listed: Mapping[str, str]
    #: The files that were read to learn that, if they have no other use.
    used: Collection[str] = ()
    #: The dataset's name, and the feature whose samples are so alike that they belong in one fold.
    name: str = ""
    group: str = ""
    #: Says why the listed files cannot be read as they are meant.
    objection: str = ""

    def covers(self, path: str) -> bool:
        """Say whether a file lies in its folder."""
        return path.startswith(os.path.join(self.folder, ""))

    def warnings(self, paths: Collection[str]) -> Iterator[str]:
        """Warn of each split with files that are not among `paths`, and of any objection."""
        for split in dict.fromkeys(self.listed.values()):
            own = [path for path, its in self.listed.items() if its == split]
            if absent := [os.path.basename(path) for path in own if path not in paths]:
                whose = f" of the split {split!r}" if split else ""
                count = f"{len(absent):,} of the {len(own):,} files{whose}"
                yield f"{count} that {self.path} lists are not among the sources: {some(absent)}"
        if self.objection:
            yield f"{self.objection}; {_TFDS_AGAIN}"


def find_catalogues(paths: Collection[str]) -> list[Catalogue]:
    """Read the descriptions among these files. One that names none of them is another's."""
    found = []
    for pattern, read in _READERS.items():
        matches = filter(None, map(re.compile(pattern, re.DOTALL).fullmatch, paths))
        for folder in dict.fromkeys(match[1] or "" for match in matches):
            # Another program's file of that name is left out, and said to be.
            with suppress(AttributeError, LookupError, TypeError, ValueError, RecursionError):
                found.append(read(folder, paths))
    return [one for one in found if any(path in paths for path in one.listed)]


def raise_objection(catalogues: Iterable[Catalogue]) -> None:
    """Raise the first objection that any of the catalogues has, as an error."""
    for catalogue in catalogues:
        if catalogue.objection:
            raise DataError(catalogue.objection, fix=_TFDS_AGAIN)


def _json(path: str) -> Any:
    return json.loads(open_store(path).read(""))


def _saved_to_disk(folder: str, paths: Collection[str]) -> Catalogue:
    """Read what `save_to_disk` wrote for one Hugging Face dataset."""
    state = f"{folder}state.json"
    listed = {folder + one["filename"]: "" for one in _json(state)["_data_files"]}
    return Catalogue("Hugging Face", state, folder, listed, [state, folder + INFO])


def _saved_splits(folder: str, paths: Collection[str]) -> Catalogue:
    """Read what `save_to_disk` wrote for a `DatasetDict`: a folder for each split."""
    own, listed = f"{folder}dataset_dict.json", dict[str, str]()
    for split in _json(own)["splits"]:
        files: Collection[str] = [state := f"{folder}{split}/state.json"]
        if state in paths:
            files = _saved_to_disk(f"{folder}{split}/", paths).listed
        listed |= dict.fromkeys(files, split)
    return Catalogue("Hugging Face", own, folder, listed, [own])


def _tfds(folder: str, paths: Collection[str]) -> Catalogue:
    """Read TFDS's dataset_info.json. tensorflow_datasets/core/naming.py names the files."""
    info, listed = _json(folder + INFO), dict[str, str]()
    form = info.get("fileFormat") or "tfrecord"
    present = [path for path in paths if path.rpartition("/")[0] == folder.removesuffix("/")]
    for split in info["splits"]:
        own = [path for path in present if tfds_split(path) == split["name"]]
        # A folder may hold a split in both formats.
        own = [path for path in own if ".tfrecord" in os.path.basename(path)] or own
        count = min(len(split.get("shardLengths", ())), _MOST_LISTED)
        start = f"{folder}{info['name']}-{split['name']}.{form}"
        names = [f"{start}-{number:05d}-of-{count:05d}" for number in range(count)]
        # Files are often renamed, or named by a template of the builder's own.
        is_renamed = own and not set(own).intersection(names)
        listed |= dict.fromkeys(own if is_renamed else names or [start], split["name"])
    objection = ""
    if form not in ("tfrecord", "array_record") and not any(map(tfds_split, listed)):
        spelt = form.capitalize()
        objection = f"{folder or '.'} is a TFDS dataset in {spelt}, whose Examples are not read"
    return Catalogue(TFDS, folder + INFO, folder, listed, name=info["name"], objection=objection)


def _lerobot(folder: str, paths: Collection[str]) -> Catalogue:
    """Read LeRobot's meta/ folder. The frames are the rows of the Parquet files in data/."""
    info, data = f"{folder}meta/info.json", f"{folder}data/"
    listed = [path for path in paths if path.startswith(data) and path.endswith(".parquet")]
    used = [path for path in paths if path == info or path.startswith(f"{folder}meta/episodes/")]
    # Where the description makes no sense, all that is in data/ counts.
    with suppress(KeyError, ZeroDivisionError, OSError, pa.ArrowException):
        said = _json(info) if info in paths else {}
        if "episode_index" in said["data_path"]:  # version 2 has a file for each episode
            episodes = range(min(said["total_episodes"], _MOST_LISTED))
            chunk = said["chunks_size"]
            named = [f"chunk-{n // chunk:03d}/episode_{n:06d}.parquet" for n in episodes]
        else:
            rows = (row for path in used if path != info for row in _files_of_episodes(path))
            named = [f"chunk-{chunk:03d}/file-{file:03d}.parquet" for chunk, file in rows]
        # Episodes are often taken out of a dataset, or put in, with no change to the numbering.
        if set(listed) <= (expected := {data + name for name in named}):
            listed = sorted(expected)
    files = dict.fromkeys(listed, "")
    return Catalogue("LeRobot", f"{folder}meta", folder, files, used, group="episode_index")


def _files_of_episodes(path: str) -> Iterator[tuple[int, int]]:
    with open_file(path) as file:
        table = pq.read_table(file, columns=["data/chunk_index", "data/file_index"])
    return zip(*table.to_pydict().values(), strict=True)


def _delta(folder: str, paths: Collection[str]) -> Catalogue:
    """Read a Delta table's log, which says which of its files later ones have replaced."""
    log = f"{folder}_delta_log/"
    own = (path for path in paths if path.startswith(folder) and not path.startswith(log))
    listed = dict.fromkeys((path for path in own if path.endswith(".parquet")), "")
    used = sorted(
        path
        for path in paths
        if re.fullmatch(r"\d+\.json", path.removeprefix(log)) and path.startswith(log)
    )
    for path in used:
        for action in map(json.loads, open_store(path).read("").splitlines()):
            if "add" in action:
                listed[folder + unquote(action["add"]["path"])] = ""
            elif "remove" in action:
                listed.pop(folder + unquote(action["remove"]["path"]), None)
    return Catalogue("Delta Lake", log, folder, listed, used)


#: By the path of the description, whose group is its folder with the closing slash.
_READERS: dict[str, Callable[[str, Collection[str]], Catalogue]] = {
    r"(.*/)?state\.json": _saved_to_disk,
    r"(.*/)?dataset_dict\.json": _saved_splits,
    r"(.*/)?dataset_info\.json": _tfds,
    r"(.*/)?meta/(?:tasks\.(?:parquet|jsonl)|episodes\.jsonl|episodes/.*)": _lerobot,
    r"(.*/)?_delta_log/\d+\.json": _delta,
}
