"""What the layout of the sources says: their splits, their companions, or that it is unclear."""

import glob
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tarfold.convert.advice.choices import Choice, Flag
from tarfold.convert.advice.companions import find_companions
from tarfold.convert.advice.splits import (
    folders_with_training_data,
    given_splits,
    patterns_of,
    stray_remarks,
)
from tarfold.convert.advice.survey import Survey
from tarfold.convert.job.found import FoundSources
from tarfold.convert.options import Options
from tarfold.convert.scan.scanner import unlike_files
from tarfold.convert.sources.arrow import ArrowFiles
from tarfold.convert.sources.catalogues import TFDS, raise_objection
from tarfold.convert.sources.dataset import Shards
from tarfold.convert.sources.files import file_kind
from tarfold.convert.sources.paths import TRAIN, split_of
from tarfold.convert.sources.protocol import sample_paths
from tarfold.convert.sources.tfrecord.tfds import has_description, tfds_split
from tarfold.shards.errors import some
from tarfold.shards.tables.json_lines import json_extension

_MOST_NOTES = 3
_MOST_CHOICES = 8


@dataclass
class Layout:
    """The sources as a command with these flags would find them."""

    found: FoundSources
    verb: str
    flags: list[Flag]
    remarks: list[str]
    #: Empty unless the layout is unclear.
    choices: list[Choice]


def find_layout(patterns: Sequence[str], options: Options) -> Layout:
    """Choose the flags that follow from the files' names, and find the sources with those."""

    def find(verb: str, asked: Options) -> FoundSources:
        return FoundSources(verb, list(patterns), None, asked, Shards())

    found = find("inspect", replace(options, tfds=False))
    raise_objection(found.catalogues)
    verbs = {one.format.name: (*one.format.commands, "reshard")[0] for one in found.sources}
    layout = Layout(found, min(verbs.values()), [], [], [])
    if len(set(verbs.values())) > 1:
        layout.choices += (Choice(f"the {name}s are meant", verb=verbs[name]) for name in verbs)
        layout.found = find(layout.verb, replace(options, tfds=False))

    if paths := sample_paths(layout.found.sources):
        companions = find_companions(paths, layout.found.ledger.left_out_paths(), patterns)
        layout.flags += companions.flags
        layout.choices += companions.choices
        if {TRAIN} < {split_of(os.path.basename(path)) for path in paths} - {None}:
            then = "--holdout NAME=GLOB keeps them out of the folds"
            layout.remarks.append(f"Some files are named like validation or test data; {then}.")
        if companions.flags:  # whose folders are no splits
            files = _values(layout.flags, "--files")
            layout.found = find(layout.verb, replace(options, files=files))
    _add_splits(layout, options.tfds)

    asked = replace(
        options,
        tfds=("--tfds", None) in layout.flags,
        holdouts=_values(layout.flags, "--holdout"),
        files=_values(layout.flags, "--files"),
    )
    if asked.tfds or asked.holdouts:
        layout.found = find(layout.verb, asked)
    return layout


def _values(flags: Sequence[Flag], wanted: str) -> tuple[str, ...]:
    return tuple(value or "" for flag, value in flags if flag == wanted)


def _add_splits(layout: Layout, is_tfds: bool) -> None:
    """Add the flags that keep validation and test files out of the folds."""
    sources, catalogues = layout.found.sources, layout.found.catalogues
    folders = {os.path.dirname(one.path) or "." for one in sources if one.format.holds_examples}
    described = {path: split for one in catalogues for path, split in one.listed.items() if split}
    if len(folders) > 1:
        for folder in (one.folder for one in catalogues if one.writer == TFDS):
            flags = (("--tfds", None),) * any(
                described[p] == TRAIN for p in described if p.startswith(folder)
            )
            layout.choices.append(
                Choice(f"the TFDS dataset in {folder} is meant", flags, (folder,))
            )
    elif is_tfds or (folders and has_description(min(folders))):
        splits = {tfds_split(source.path) or TRAIN for source in sources}
        if TRAIN in splits or len(splits) == 1:
            layout.flags.append(("--tfds", None))
            remark = "TFDS describes these records: --tfds takes its shapes, classes and splits."
            layout.remarks.append(remark)
            if TRAIN not in splits and TRAIN in described.values():
                layout.flags.append(("--folds", "1"))
                layout.remarks.append(
                    f"The split 'train' is absent, and {min(splits)!r} gets no folds."
                )
            return
    if len(wholes := folders_with_training_data(sources)) > 1 and not layout.choices:
        layout.choices.append(Choice(f"{some(wholes)} have different samples of one dataset"))
        layout.choices += (
            Choice(f"{one} alone is meant", sources=(one,), verb="inspect")
            for one in wholes[:_MOST_CHOICES]
        )
    layout.remarks += stray_remarks(sources)
    holdouts = given_splits(sources, described)
    for name, patterns in holdouts.items():
        layout.flags += (("--holdout", f"{name}={pattern}") for pattern in patterns)
    if holdouts:
        layout.remarks.append(
            f"By their names, some files are given splits: {some(list(holdouts))}."
        )
        return
    splits = {described.get(one.path) or split_of(one.name) or "" for one in sources}
    if len(splits) > 1 and TRAIN not in splits:
        names = some(sorted(filter(None, splits)))
        layout.remarks.append(f"There is no training split, and the folds would mix {names}.")


def _lines_beside_files(surveyed: Survey, layout: Layout) -> list[Choice]:
    """Give choices where a few notes or figures would be the samples, in place of JSON Lines."""
    files = sample_paths(surveyed.files)
    left_out = layout.found.ledger.left_out_paths()
    lines = [path for path in left_out if json_extension(path) == "jsonl"]
    if not (lines and 0 < len(files) <= _MOST_NOTES):
        return []
    return [
        Choice(
            "the lines are the samples",
            sources=tuple(patterns_of(lines, {*left_out, *files})),
        ),
        Choice(f"the samples are {some(files)}", sources=tuple(files)),
    ]


def unlike_choices(surveyed: Survey, layout: Layout) -> list[Choice]:
    """Give choices if the files hold different things, or if others could be the samples."""
    paths = {source.path for source in surveyed.files}
    if len(sets := unlike_files(surveyed.features)) > 1:
        return [
            Choice(
                f"those with {some(sorted(names))} are meant",
                sources=tuple(patterns_of(own, paths)),
            )
            for names, own in list(sets.items())[:_MOST_CHOICES]
        ]
    if choices := _lines_beside_files(surveyed, layout):
        return choices
    others = [path for path in layout.found.ledger.left_out_paths() if file_kind(path)]
    records = surveyed.estimated_records or surveyed.schema.records
    is_table = isinstance(surveyed.files[0].format, ArrowFiles) and not layout.found.catalogues
    if not is_table or len(others) < max(records / 2, 2):
        return []
    folders = tuple(dict.fromkeys(os.path.dirname(path) or "." for path in others))
    ending = os.path.splitext(others[0])[1]
    return [
        Choice("the table's rows are the samples", sources=tuple(sorted(paths))),
        Choice(
            f"the {ending} files are the samples",
            sources=tuple(f"{glob.escape(one)}/*{ending}" for one in folders),
        ),
    ]
