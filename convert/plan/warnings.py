"""The planner's warnings: of odd labels, uneven folds, leaks, and samples that lack their input."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tarfold.convert.folds.labels import Labels
from tarfold.convert.plan.records import ScannedRecords, sample_files
from tarfold.convert.records.record import is_held_out
from tarfold.convert.scan.scanner import Scan, features_of, unlike_files
from tarfold.convert.schema.splits import MOST_SPLITS, split_advice, tells_splits
from tarfold.convert.sources.files import FOLDER, ID
from tarfold.convert.sources.paths import (
    TRAIN,
    below_their_folder,
    fold_doubt,
    split_word,
    twin_doubt,
    with_split_folder,
)
from tarfold.convert.tables.rows import table_split
from tarfold.convert.task import Task
from tarfold.shards.arrays import Ints
from tarfold.shards.arrow import as_text, composed
from tarfold.shards.errors import command_flag, feature_flag, some
from tarfold.shards.format import UNLABELLED, holdout_number
from tarfold.shards.format.features import Feature, gap_advice, main_feature
from tarfold.shards.format.manifest import Leak
from tarfold.shards.format.shard import ExcludedRows
from tarfold.shards.history import resized_to


def unlike_sources(scans: Sequence[Scan]) -> Iterator[str]:
    """Warn of files that have little in common, such as the rows of a table and its metadata."""
    if len(sets := unlike_files(features_of(scans))) > 1:
        each = [f"{some(paths, 1)} with {some(sorted(names))}" for names, paths in sets.items()]
        yield f"the files hold different things, and all become samples: {'; '.join(each[:3])}"


def misspellings(records: ScannedRecords) -> Iterator[str]:
    """Warn of classes and groups that are spelt in several ways, and so stay apart."""
    for name in filter(None, (*records.task.options.labels, records.task.options.group)):
        items = records.columns.values[name].flatten()
        if not pa.types.is_large_binary(items.type):
            continue
        spellings = as_text(pc.unique(items))
        plain = pc.utf8_trim(pc.utf8_lower(composed(spellings)), " \t\r\n.")
        counts = pc.value_counts(plain)
        if len(twins := counts.field(0).filter(pc.greater(counts.field(1), 1))):
            first, second = spellings.filter(pc.equal(plain, twins[0]))[:2].to_pylist()
            yield (
                f"{len(twins):,} values of {name!r} are spelt in several ways, which count as "
                f"different, such as {first!a} and {second!a}"
            )


def label_warnings(labels: Sequence[Labels], folds: Ints, count: int, task: Task) -> Iterator[str]:
    """Warn of a class -1, of unlabelled records, and of folds or classes that are too small."""
    for one in labels:
        if one.classes[:2] == (-1, 0) and one.name not in task.options.label_kinds:
            yield (
                f"-1 is a class of {one.name!r}, so the class 0 has the __label__ 1, and so on. If "
                "it means no label, give --unlabelled -1; if not, --label-kind class says so"
            )
    if absent := int((folds == UNLABELLED).sum()):
        have = "record has" if absent == 1 else "records have"
        yield f"{absent:,} {have} no {labels[0].name!r}: kept apart from the folds, as unlabelled"
    if task.base:  # the old samples may fill the gaps
        return
    if len(empty := np.flatnonzero(np.bincount(folds[folds >= 0], minlength=count) == 0)):
        yield f"some folds are empty: {some(list(map(str, empty)), 8)}"
    for one in labels:
        totals = one.class_counts(folds >= 0)
        held = one.positions_of(np.flatnonzero(is_held_out(folds)))[1]
        if one.classes and len(alone := np.setdiff1d(held, np.flatnonzero(totals))):
            names = some([repr(one.classes[position]) for position in alone], 8)
            yield f"only holdouts have these classes of {one.name!r}: {names}; see --unlabelled"
        rare = np.flatnonzero((totals > 0) & (totals < count))
        if len(rare) and one.kind != "continuous":
            names = some([f"{one.classes[at]!r} ({totals[at]})" for at in rare], 8)
            classes = np.count_nonzero(totals)
            is_most = one.kind == "class" and classes > 20 and len(rare) > classes / 2
            hint = "; for a quantity, pass --label-kind continuous" if is_most else ""
            yield f"classes of {one.name!r} with fewer samples than folds: {names}{hint}"


def pseudo_label_warnings(records: ScannedRecords, label: Labels) -> Iterator[str]:
    """Warn of samples that a table gives their first label, and that stay in their holdouts.

    They may be pseudo-labels or a test set's answers, and only the user knows which.
    """
    task, folds = records.task, records.rows["fold"]
    if records.were_labelled is None or not records.were_labelled.any():  # or the label is new
        return
    is_earlier = np.array([bool(one.dataset and not one.holdout) for one in task.sources])
    gained = is_held_out(folds) & label.labelled & ~records.were_labelled
    for fold, count in zip(*np.unique(folds[gained], return_counts=True), strict=True):
        if is_earlier[records.files[gained & (folds == fold)]].any():
            name = task.holdouts[holdout_number(fold)]
            yield (
                f"{count:,} samples of the holdout {name!r} have their first label from a table. "
                "They stay held out, and are not trained on; for pseudo-labels, add "
                f"{command_flag('--holdout', f'{name}=')}, which makes them train-only"
            )


def new_class_warnings(records: ScannedRecords, label: Labels) -> Iterator[str]:
    """Warn of classes that may be other spellings of those there are, such as their positions."""
    task = records.task
    earlier = [one for one in (task.base, *task.whole_datasets) if one and one.label == label.name]
    tables = [one for one in task.tables if label.name in one.columns]
    names = list(map(str, label.classes))
    known = {str(name) for one in earlier for name in one.classes}
    new = [name for name in names if name not in known]
    if not (tables and task.datasets):  # new classes are usual, but not numbers among names
        numbers = [int(name) for name in names if name.isdecimal()]
        has_own = records.were_labelled is not None and records.were_labelled.any()
        is_mixed = bool(task.base) or has_own + len(tables) > 1
        are_positions = is_mixed and max(numbers, default=0) <= len(names) - len(numbers)
        new = [name for name in new if name.isdecimal() and are_positions]
    if new and (others := sorted(set(names).difference(new))):
        yield (
            f"{label.name!r} gets the new classes {some(new)}, beside {some(others)}. If those "
            "are positions, as argmax and __label__ give them, write ds.classes[position] instead"
        )


def mixing_warnings(records: ScannedRecords, folds: Ints) -> Iterator[str]:
    """Warn of samples that are dealt into the folds, and that may not belong there."""
    task, rows, options = records.task, records.rows, records.task.options
    if options.fold_from or options.keeps_folds:
        return
    is_dealt = folds >= 0
    meant = _named_like_holdouts(records, is_dealt)
    earlier = task.base.sources if task.base else ()
    trained = sum(one.records for one in earlier if split_word(one.name) in (None, TRAIN))
    named = list(_dealt_names(records, folds))
    if 0 < (mixed := sum(count for _, count in meant)) < is_dealt.sum() + trained:
        yield (
            f"{mixed:,} records of files named like validation "
            f"or test data are dealt into the folds, and so trained on: "
            f"{some([name for name, _ in meant])}; --holdout NAME=FILES keeps them apart"
        )
    elif doubt := next(filter(None, map(twin_doubt, named)), None):
        yield f"{doubt}; --holdout NAME=FILES keeps files apart, and --fold-from records"
    elif folds.max() > 0 and not task.holdouts:
        yield from map(split_advice, _split_columns(records))
    if folds.max() > 0 and not task.datasets and options.group != FOLDER:
        yield from islice(filter(None, map(fold_doubt, named)), 1)
    if task.is_rewritten and not (options.group or options.group_duplicates) and folds.max() > 0:
        is_alike = rows["record"][1:] == rows["record"][:-1]
        is_alike &= rows["origin"][1:] == rows["origin"][:-1]
        if crossing := int((is_alike & (folds[1:] != folds[:-1])).sum()):
            yield (
                f"{crossing:,} samples are in another fold than one that map made of the same "
                "record; to keep them together, give them a feature for --group"
            )


def _named_like_holdouts(
    records: ScannedRecords, is_dealt: NDArray[np.bool_]
) -> list[tuple[str, int]]:
    """List the files named like validation or test data, each with its count of dealt records.

    Where there are none, the tables' names may tell the splits.
    """
    task = records.task
    dealt = np.bincount(records.rows["origin"][is_dealt], minlength=len(task.origins))
    # An append's own folder may be the split, and is no part of its files' names.
    appended = [one for one in task.sources if task.base and not one.dataset]
    full = {one.origin: with_split_folder(one.path, one.name) for one in appended}
    names = [(full.get(at, task.origins[at].name), int(n)) for at, n in enumerate(dealt) if n]
    if files := [(name, n) for name, n in names if split_word(name) not in (None, TRAIN)]:
        return files
    tables = ((path, int((own & is_dealt).sum())) for path, own in records.columns.joined.items())
    return [(path, n) for path, n in tables if n and table_split(path) not in (None, TRAIN)]


def _split_columns(records: ScannedRecords) -> list[str]:
    """Name the features that tell splits and have no role. A dataset's own were told of before."""
    task, stats = records.task, records.schema.stats
    if any(source.train_only for source in task.sources):  # which may be the other split
        return []
    values = {name: list(one.tally) for name, one in stats.items() if not task.datasets}
    for name in records.columns.added:
        values[name] = pc.unique(records.columns.values[name].flatten())[
            : MOST_SPLITS + 1
        ].to_pylist()
    free = (name for name in values if name not in task.options.roles)
    return [name for name in free if tells_splits(name, values[name])]


def _dealt_names(records: ScannedRecords, folds: Ints) -> Iterator[pa.Array]:
    """Yield the names of the files whose records are in the folds, and then those records' ids."""
    task, is_dealt = records.task, folds >= 0
    origins = np.flatnonzero(np.bincount(records.rows["origin"][is_dealt]))
    yield pa.array([task.origins[at].name for at in origins], pa.string())
    if is_dealt.any() and task.sources and all(source.files for source in task.sources):
        files = [file.entry.path for file in sample_files(task, records.rows, records.files)]
        yield pa.array(below_their_folder(files)[1], pa.large_string()).filter(is_dealt)
    ids = records.values(task.options.id, "--id")
    if ids is not None and pa.types.is_large_binary(ids.type):
        yield as_text(ids.filter(is_dealt))


def exclusion_warnings(excluded: Mapping[int, ExcludedRows], edges: Ints) -> Iterator[str]:
    """Warn of train-only samples that resemble those of a fold."""
    rows = {edges[shard] + row for shard in excluded for _, own in excluded[shard] for row in own}
    if rows:
        yield (
            f"{len(rows):,} train-only samples share their content, id or group with a fold's "
            "sample, and stay out of training when that fold is held out"
        )


def leak_warning(leak: Leak, task: Task, name_row: Callable[[int], str]) -> str:
    """Describe a leak, with an example and any option that mends it."""
    example = " and ".join(map(name_row, leak.examples[0][:2]))
    is_dealt = not (task.options.fold_from or leak.holdout)
    can_join = leak.crossing_sets and leak.kind != "group" and is_dealt
    advice = "; --group-duplicates keeps each set in one fold" if can_join else ""
    are_names = task.options.id == ID and all(source.files for source in task.sources)
    if leak.holdout and leak.kind == "id" and are_names:
        advice = (
            "; these ids are only files' names, so that is no leak if each split names its files "
            "anew. Identical content gets a warning of its own"
        )
    return f"{leak.describe()}, such as {example}{advice}"


def idle_resize_warnings(records: ScannedRecords) -> Iterator[str]:
    """Warn of arrays where `--resize` has met no image. After a `map`, it may have met some."""
    if not records.task.options.resize or records.task.command.has_map:
        return
    shaped = (one for one in records.schema.features if len(one.shape) in (2, 3))
    arrays = [one for one in shaped if one.content != "audio"]
    if arrays and not any(one.content == "image" for one in arrays):
        flag = feature_flag(arrays[0].source_name, "image")
        yield f"--resize shrinks only images, and no array is one; {flag} would make it so"


def unshrunk_warnings(records: ScannedRecords) -> Iterator[str]:
    """Warn of large images in an append that cannot shrink them as the dataset's were."""
    task = records.task
    if not task.base or task.options.resize or not (side := resized_to(task.base.commands)):
        return
    for feature in records.schema.features:
        if feature.content == "image" and min(feature.item_shape[:2]) > side:
            yield (
                f"the dataset was made with --resize {side}, and the new images of "
                f"{feature.name!r} keep their size; `tarfold reshard --resize {side}` shrinks them"
            )


def gap_warnings(features: Sequence[Feature], samples: int) -> Iterator[str]:
    """Warn of samples that lack the main feature. In a tar, they may have it by another suffix."""
    main = main_feature(features)
    if main is None or not main.optional:
        return
    kind = "member", main.content, main.mask
    alike = [one for one in features if (one.source_type, one.content, one.mask) == kind]
    if len(alike) > 1 and main.content in ("image", "audio"):
        names, held = tuple(one.name for one in alike), sum(one.present for one in alike)
        if held <= samples:
            merge = f"{{({main.content!r} if k in {names!r} else k): v for k, v in sample.items()}}"
            yield (
                f"{some(list(map(repr, names)))} are separate features, and each has empty rows "
                f"where a sample has another; to make them one: "
                f"reshard(..., map=lambda sample: {merge})"
            )
            return
    yield gap_advice(main, samples - main.present, samples)
