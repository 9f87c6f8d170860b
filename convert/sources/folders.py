"""What the folders of sample files tell: their classes, and which files are strays."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath

from tarfold.convert.sources.files import folder_name
from tarfold.convert.sources.paths import TRAIN, absolute, below_their_folder, escaped, split_word
from tarfold.convert.sources.protocol import SourceFile, sample_paths
from tarfold.shards.errors import command_flag, some


def stray_warnings(sources: Sequence[SourceFile]) -> Iterator[str]:
    """Warn of a few samples that lie above the folders of all others, as lists and notes do."""
    paths = sample_paths(sources)
    folders = set(map(os.path.dirname, paths))
    outer = {str(one) for folder in folders for one in PurePosixPath(folder).parents}
    above = {folder for folder in folders if str(PurePosixPath(folder)) in outer}
    strays = [path for path in paths if os.path.dirname(path) in above]
    if 0 < len(strays) < len(paths) / 4:
        yield (
            f"{len(strays):,} files lie above the other samples' folders, and become samples too: "
            f"{some(strays, 3)}; to leave them out, name the others with a glob"
        )


def with_classes(
    sources: Sequence[SourceFile], warnings: list[str], unlabelled: str | None
) -> list[SourceFile]:
    """Prepare the folders' names to be classes, and warn where they may be something else."""
    paths = sample_paths(sources)
    if not paths:
        return list(sources)
    folders = class_folders(paths)
    labelled = (one for one in folders if os.path.basename(one) != unlabelled)
    if doubt := class_doubt(labelled, below_their_folder(paths)[0]):
        warnings.append(f"{doubt}; for other classes, give a --table of paths and labels")
    if folders[0] != os.path.dirname(absolute(paths[0])):
        own = folder_name(paths[0])
        warnings.append(
            f"every file is in a folder {own!r}, so the folders above those are classes"
        )
    names = (escaped(os.path.basename(folder)) for folder in folders)
    return [
        replace(source, files=tuple(replace(file, folder=next(names)) for file in source.files))
        for source in sources
    ]


def class_folders(paths: Sequence[str]) -> list[str]:
    """Return each file's folder, or the one above where all have one name, as in cat/images."""
    folders = [os.path.dirname(absolute(path)) for path in paths]
    distinct = {one: one for one in folders}
    while len(set(distinct.values())) > 1 == len(set(map(os.path.basename, distinct.values()))):
        above = {own: os.path.dirname(one) for own, one in distinct.items()}
        if any(split_word(os.path.basename(one)) for one in above.values()):
            break
        distinct = above
    return [distinct[folder] for folder in folders]


def class_doubt(folders: Iterable[str], root: str) -> str:
    """Say why these folders' names may not be the files' classes, or return ""."""
    distinct, by_name = set(folders), defaultdict(list)
    shown = partial(os.path.relpath, start=os.path.dirname(absolute(root)))
    for folder in sorted(distinct):
        if outer := next(
            (one for one in map(str, PurePosixPath(folder).parents) if one in distinct), ""
        ):
            return f"{shown(folder)} lies in {shown(outer)}, and each would be a class"
        by_name[os.path.basename(folder)].append(folder)
    for own in by_name.values():
        parents = {os.path.dirname(one) for one in own}
        if len([one for one in parents if not split_word(shown(one).partition("/")[2])]) > 1:
            return f"{some(list(map(shown, own)), 3)} would be one class"
    if 2 * len(splits := list(filter(split_word, by_name))) >= len(by_name) > 1:
        return f"{some(splits, 3)} would be among the classes, and may be named for a split"
    if 0 < len(odd := [name for name in by_name if name.startswith("_")]) < len(by_name) / 2:
        flag = command_flag("--unlabelled", odd[0])
        return f"{some(odd, 3)} would be a class, though named unlike the rest ({flag} prevents it)"
    below = {one: shown(one).partition("/")[2] for one in sorted(distinct)}
    trained = {
        os.path.basename(one) for one in below if split_word(os.path.dirname(below[one])) == TRAIN
    }
    for folder in below if trained else ():
        if (name := os.path.basename(folder)) not in trained and not split_word(below[folder]):
            return (
                f"{shown(folder)} would be a class, though it lies outside the training split "
                f"({command_flag('--unlabelled', name)} gives its files no label)"
            )
    return f"the only class would be {min(by_name)!r}" if len(by_name) == 1 else ""
