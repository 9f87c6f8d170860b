"""Finding the files that belong to a folder's samples and are none: masks, captions, targets."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from tarfold.convert.advice.choices import Choice, Flag, as_given
from tarfold.convert.advice.splits import globs_of
from tarfold.convert.schema.looks import masks_among_photos, value_counts
from tarfold.convert.schema.meaning import MASK_VALUES
from tarfold.convert.schema.names import is_named_like_a_mask, is_named_like_a_picture, name_words
from tarfold.convert.schema.probe import MANY_COLOURS
from tarfold.convert.sources.files import FOLDER, ID, file_kind
from tarfold.convert.sources.pairing import find_pairs
from tarfold.convert.sources.paths import (
    TRAIN,
    absolute,
    below_their_folder,
    split_folders,
    split_word,
    without_splits,
)
from tarfold.shards.errors import some
from tarfold.shards.format.features import free_name

_ENDING = re.compile(r".+?([-_. ]([a-z]+(?:[-_]\d)?))\.\w+", re.IGNORECASE)
_BEGINNING = re.compile(r"(([a-z]+)[-_. ]).+", re.IGNORECASE)
#: Folders with such names are more often the two sides of a sample than classes.
_SIDES = re.compile(
    r"(input|target|output|source|truth|gt|noisy|clean|mix|mixture|low|high|lr|hr|blur|sharp|rgb"
    r"|depth|left|right|before|after|image|img|original)s?"
)
_IMAGES = re.compile(r"(?i)images?|imgs?")
_MOST_SIDES = 6


@dataclass
class Companions:
    """The flags that pair other files with the samples, or else the choices."""

    flags: list[Flag] = field(default_factory=list)
    choices: list[Choice] = field(default_factory=list)


@dataclass
class _FileSet:
    """Files that are named alike, and the folders or globs that lead to just them."""

    paths: list[str] = field(default_factory=list)
    places: dict[str, None] = field(default_factory=dict)

    def add(self, path: str, place: str) -> None:
        self.paths.append(path)
        self.places[as_given(place)] = None

    def flags(self, name: str) -> list[Flag]:
        return [("--files", f"{name}={place}") for place in self.places]


def find_companions(
    samples: Sequence[str], left_out: Iterable[str], patterns: Sequence[str]
) -> Companions:
    """Look among the paths that would be `samples`, and among the files of other kinds."""
    found, files = Companions(), samples
    if file_kind(samples[0]) == "image":
        samples = _take_masks(samples, found)
    if not found.choices:
        found.choices += (
            _sides(samples) or _beside_images(samples, files) or _by_looks(samples, files)
        )
    by_kind = defaultdict(list)
    for path in left_out:
        by_kind[file_kind(path)].append(path)
    for kind, paths in by_kind.items():
        if kind not in (None, file_kind(samples[0])) and _are_paired(samples, paths):
            found.flags += (("--files", f"{kind}={pattern}") for pattern in patterns)
    found.choices = [
        one._replace(flags=(*one.flags, *found.flags)) if one.sources else one
        for one in found.choices
    ]
    return found


def _beside_images(samples: Sequence[str], among: Sequence[str]) -> list[Choice]:
    """Give choices where other folders lie beside images/, since they often hold its targets."""
    if not (beside := _folders_beside_images(samples)):
        return []
    which, own = some(beside, 2), [path for path in samples if os.path.dirname(path) not in beside]
    apart = _alone(own, among, f"{which} has no samples")
    return [apart, Choice(f"{which} has samples like the others")] if apart else []


def _by_looks(samples: Sequence[str], among: Sequence[str]) -> list[Choice]:
    """Give choices where some images look like masks, though no name says so."""
    if not (masks := masks_among_photos(samples)):
        return []
    photos, globs = sorted(set(samples).difference(masks)), globs_of(masks, among)
    which = f"the images with few values, such as {masks[0]},"
    if globs and _are_paired(photos, masks):
        flags = tuple(("--files", f"mask={one}") for one in globs)
        apart: Choice | None = Choice(f"{which} are masks", flags)
    else:
        apart = _alone(photos, among, f"{which} are no samples")
    plain = Choice(f"{which} are samples like the others")
    classes = [Choice("the folders are classes", (("--label", FOLDER),))] * bool(globs)
    return [apart, plain, *classes] if apart else [plain, *classes]


def _folders_beside_images(paths: Sequence[str]) -> list[str]:
    folders = {one: os.path.split(one) for one in sorted(set(map(os.path.dirname, paths)))}
    parents = {parent for parent, name in folders.values() if _IMAGES.fullmatch(name)}
    return [
        folder
        for folder, (parent, name) in folders.items()
        if parent in parents and not (_IMAGES.fullmatch(name) or split_word(name))
    ]


def _take_masks(images: Sequence[str], found: Companions) -> Sequence[str]:
    """Add the flags or the choices for images that are named like masks. Return the others."""
    root, names = below_their_folder(images)
    sets, others = defaultdict[str, _FileSet](_FileSet), list[str]()
    for path, name in zip(images, names, strict=True):
        if named := _mask_place(root, name):
            sets[named[0]].add(path, named[1])
        else:
            others.append(path)
    if not others:
        return images
    beside = _folders_beside_images(others)  # which may be targets too, and spoil the pairs
    sure = [path for path in others if os.path.dirname(path) not in beside]
    for name, masks in list(sets.items()):
        kinds = _kinds(masks, others) or {"mask" if len(sets) == 1 else name: masks}
        values = min(_values(one.paths) for one in kinds.values())
        are_paired = all(_are_paired(others, one.paths) for one in kinds.values())
        is_sure = values <= MASK_VALUES or _pictures(others) - _pictures(masks.paths)
        flags = [flag for kind, one in kinds.items() for flag in one.flags(kind)]
        if are_paired and is_sure:
            found.flags += flags
        elif values < (MANY_COLOURS if are_paired else MASK_VALUES + 1):
            which, unless = some(list(masks.places), 2), ""
            if are_paired:
                found.choices.append(Choice(f"{which} has masks", tuple(flags)))
            elif apart := _alone(sure, images, f"{which} has masks, which pair with no images"):
                if _are_paired(sure, masks.paths):
                    condition = f"{which} has masks, and {some(beside, 2)} has no samples"
                    apart = Choice(condition, (*apart.flags, *flags), apart.sources)
                found.choices.append(apart)
            else:
                unless = " (masks that pair with no images must be moved away)"
            found.choices.append(Choice(f"{which} has samples like the others{unless}"))
        else:
            others += masks.paths
    return others


def _kinds(masks: _FileSet, samples: Sequence[str]) -> dict[str, _FileSet]:
    """Part folders of masks by the names' last words, if each sample has a file of each kind."""
    ends = [_ENDING.fullmatch(os.path.basename(path)) for path in masks.paths]
    if not 1 < len({end and end[1] for end in ends}) < _MOST_SIDES:
        return {}
    kinds = defaultdict[str, _FileSet](_FileSet)
    folders = {f"{absolute(place)}/": place for place in masks.places}
    for path, end in zip(masks.paths, ends, strict=True):
        folder = next((folders[one] for one in folders if absolute(path).startswith(one)), None)
        if not (end and folder):
            return {}
        name = free_name(_feature_name(end[2]) or "mask", (ID, FOLDER, "image"))
        kinds[name].add(path, f"{glob.escape(folder)}/**/*{end[1]}.*")
    return kinds if all(_are_paired(samples, one.paths) for one in kinds.values()) else {}


def _alone(samples: Sequence[str], among: Sequence[str], condition: str) -> Choice | None:
    """Make the choice of just these files, each in its split, if globs can tell them apart."""
    splits = defaultdict[str, list[str]](list)
    for path, folder in zip(samples, split_folders(below_their_folder(samples)[1]), strict=True):
        splits[split_word(folder or "") or TRAIN].append(path)
    if TRAIN not in splits:
        splits = defaultdict(list, {TRAIN: list(samples)})
    globs = {name: globs_of(own, among) for name, own in splits.items()}
    if not all(globs.values()):
        return None
    sources = tuple(globs.pop(TRAIN))
    flags = (("--holdout", f"{name}={one}") for name, own in globs.items() for one in own)
    return Choice(condition, tuple(flags), sources)


def _mask_place(root: str, name: str) -> tuple[str, str] | None:
    """Return a feature's name and a folder or glob, if a path below `root` is like a mask's."""
    *folders, file = name.split("/")
    for depth in reversed(range(len(folders))):
        if is_named_like_a_mask(_feature_name(folders[depth])):
            return _feature_name(folders[depth]), "/".join([root, *folders[: depth + 1]])
        if is_named_like_a_picture(_feature_name(folders[depth])):
            break
    anywhere = f"{glob.escape(root)}/**"
    if (end := _ENDING.fullmatch(file)) and is_named_like_a_mask(end[2]):
        return _feature_name(end[2]), f"{anywhere}/*{end[1]}.*"
    if (start := _BEGINNING.fullmatch(file)) and is_named_like_a_mask(start[2]):
        return _feature_name(start[2]), f"{anywhere}/{start[1]}*"
    return None


def _feature_name(text: str) -> str:
    return "_".join(filter(None, map(without_splits, name_words(text))))


def _pictures(paths: Iterable[str]) -> set[str]:
    """Return the names like "images" among the folders above some files."""
    folders = set(map(os.path.dirname, paths))
    return {name for one in folders for name in one.split("/") if is_named_like_a_picture(name)}


def _values(paths: Sequence[str]) -> int:
    """Count the values or colours of the most colourful among a few images."""
    return max(value_counts(paths), default=0)


def _are_paired(samples: Sequence[str], others: Sequence[str], share: float = 0.5) -> bool:
    return find_pairs(samples, others).count > share * len(others)


def _sides(paths: Sequence[str]) -> list[Choice]:
    """Give choices where a few folders have the same names, as noisy/ and clean/ do."""
    root, names = below_their_folder(paths)
    sides = defaultdict[str, _FileSet](_FileSet)
    for path, name in zip(paths, names, strict=True):
        folders = name.split("/")[:-1]
        depth = next((at for at, one in enumerate(folders) if _feature_name(one)), None)
        if not folders:
            return []
        if depth is None:  # as in train/ beside train_depth/
            sides["plain"].add(path, "/".join([root, *folders]))
        else:
            sides[_feature_name(folders[depth])].add(path, "/".join([root, *folders[: depth + 1]]))
    first, *rest = sides.values()
    if not 0 < len(rest) < _MOST_SIDES:
        return []
    if not all(_are_paired(first.paths, one.paths, 0.9) for one in rest):
        return []
    # The files of classes are often numbered from 0 or 1 in each.
    numbers = [
        re.findall(r"\d+", os.path.basename(path).rpartition(".")[0]) for path in first.paths
    ]
    are_counted = all(len(own) == 1 and int(own[0][:18]) <= len(numbers) for own in numbers)
    if are_counted and not any(_SIDES.fullmatch(word) for one in sides for word in one.split("_")):
        return []
    taken = ID, FOLDER, file_kind(paths[0]) or ""
    choices = [Choice("the folders are classes", (("--label", FOLDER),))]
    for name, side in sides.items():
        own = {free_name(other, taken): one for other, one in sides.items() if other != name}
        flags = (flag for other, one in own.items() for flag in one.flags(other))
        which = some(list(side.places), 2)
        choices.append(
            Choice(f"the samples are in {which}, and the others go with them", tuple(flags))
        )
    return [*choices, Choice("all files are samples, and the folders are no classes")]
