"""Choosing the options of the command that `inspect` suggests. A doubtful one becomes a remark."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np
import pyarrow as pa

from tarfold.convert.advice.choices import Choice, Flag, as_given
from tarfold.convert.advice.episodes import Episodes
from tarfold.convert.advice.layout import Layout, find_layout, unlike_choices
from tarfold.convert.advice.pictures import picture_remarks
from tarfold.convert.advice.survey import Survey, survey
from tarfold.convert.advice.tables import FoundTable, find_tables
from tarfold.convert.options import Options
from tarfold.convert.schema.infer import ScanOptions
from tarfold.convert.schema.names import name_words
from tarfold.convert.schema.splits import split_advice, tells_splits
from tarfold.convert.schema.statistics import FeatureStats
from tarfold.convert.schema.suggest import (
    OBJECT_LABELS,
    PERSON_WORDS,
    is_named_like_a_role,
    possible_labels,
    suggest_group,
    suggest_id,
    suggest_label,
)
from tarfold.convert.sources.files import FOLDER, file_kind
from tarfold.convert.sources.folders import class_doubt, class_folders
from tarfold.convert.sources.ledger import Ledger, Use
from tarfold.convert.sources.paths import (
    TRAIN,
    absolute,
    below_their_folder,
    extension,
    fold_doubt,
    split_of,
    split_word,
    twin_doubt,
    without_splits,
)
from tarfold.convert.sources.protocol import Reading, ScatteredError, SourceFile, sample_paths
from tarfold.convert.sources.tars import KEY, dotted_names
from tarfold.convert.tables.rows import (
    NamedRecords,
    Whereabouts,
    named_files,
    split_doubt,
    table_split,
)
from tarfold.shards.arrow import as_text
from tarfold.shards.errors import TarfoldError, command_flag, some
from tarfold.shards.progress import Progress
from tarfold.shards.records.specs import Spec

#: Such folders only keep the number of files in each down.
_LOT = re.compile(
    r"(?i)(images?|imgs?|part|batch|shard|chunk|fold|folder|set|disk)[-_ ]?\d+|0{3,}\d+"
)
_JSON_SAMPLES = 8


@dataclass
class Advice:
    """A survey of some sources, with a command for them and the reasons for it."""

    survey: Survey
    ledger: Ledger
    warnings: list[str]
    verb: str
    #: The dataset's name, if a description gives one.
    name: str = ""
    label: str | None = None
    id: str | None = None
    group: str | None = None
    features: dict[str, Spec] = field(default_factory=dict)
    #: All other flags.
    flags: list[Flag] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    #: Where there are any, the layout is unclear, and the command is not to be shown.
    choices: list[Choice] = field(default_factory=list)

    @property
    def episodes(self) -> Episodes | None:
        return self.survey.episodes


def advise(
    patterns: Sequence[str], options: Options, sample: int | None, progress: Progress
) -> Advice:
    """Survey the sources, or about `sample` records of them, and choose a command for them."""
    layout = find_layout(patterns, options)
    found, roles = layout.found, _json_fields(layout.found.sources[0])
    scan = ScanOptions(
        found.description.completed(options.features), found.description.specs, roles=roles
    )
    scan = replace(scan, skip_corrupt=options.skip_corrupt, datasets=found.datasets)
    try:
        surveyed = survey(tuple(found.sources), scan, sample, progress)
        advice = Advice(surveyed, found.ledger, [], layout.verb, features=dict(options.features))
        if outermost := min(found.catalogues, key=lambda one: len(one.folder), default=None):
            advice.name = outermost.name or os.path.basename(absolute(outermost.folder))
        advice.flags, advice.remarks = list(layout.flags), list(layout.remarks)
        _add_episodes(advice)
        _add_roles(advice, layout)
        found.warnings += dotted_names(surveyed.schema.features, surveyed.schema.records)
    finally:  # what is left out may explain an error, and only now are the tables known
        warnings = [*found.ledger.warnings(), *found.warnings]
        for warning in warnings:
            progress.warn(warning)
    advice.warnings = warnings
    advice.choices = layout.choices or unlike_choices(surveyed, layout)
    _remark_on_lists(advice)
    _remark_on_packed_folders(advice)
    _add_raw_bytes(advice)
    # An array with a row for each step has two axes, as a picture has.
    features, episodes = surveyed.schema.features, surveyed.episodes
    stills = [one for one in features if not (episodes and episodes.has_steps(one.name))]
    advice.remarks += picture_remarks(stills, options.features)
    advice.flags += [("--skip-corrupt", None)] * bool(surveyed.lost or options.skip_corrupt)
    return advice


def _json_fields(source: SourceFile) -> tuple[str, ...]:
    """Name the plain fields of a tar's first JSON members, so that they are surveyed too."""
    if source.format.kind != "tar":
        return ()
    names: dict[str, bool] = {}
    with suppress(TarfoldError, ScatteredError, ValueError, AttributeError, RecursionError):
        for sample in islice(source.format.read(source, Reading(lost=[])), _JSON_SAMPLES):
            if value := sample.record.get(("json", False)):
                for key, one in json.loads(value.items[0]).items():
                    is_plain = isinstance(one, int | str) and "." not in key
                    names[key] = names.get(key, True) and is_plain
    return tuple(f"json.{key}" for key in names if names[key] and is_named_like_a_role(key))


def _add_episodes(advice: Advice) -> None:
    """Give the flat lists of episodes their steps, and leave episodes in place if they can stay."""
    if episodes := advice.episodes:
        advice.features |= {one.source_name: spec for one, spec in episodes.flat.items()}
        advice.remarks += episodes.remarks(is_shaped=True)
        if all(source.format.kind == "tfrecord" for source in advice.survey.files):
            advice.verb = "index"
            advice.remarks.append("Episodes are large, so `index` leaves them where they lie.")


def _add_roles(advice: Advice, layout: Layout) -> None:
    """Choose the id, the tables with rows for the ids, the label and the group."""
    schema, description = advice.survey.schema, layout.found.description
    main = [source for source in layout.found.sources if not source.holdout]
    own_id = main[0].format.id_feature
    features, stats = [one for one in schema.features if one.name != own_id], dict(schema.stats)
    if main[0].files:
        features = [feature for feature in features if feature.name != FOLDER]
    # Each split may count its ids from 0.
    id = own_id or suggest_id(features, stats | advice.survey.by_split[""])
    advice.id, tables = None if own_id else id, _add_tables(advice, id) if id else []
    for table in reversed(tables):
        features = [one for one in features if one.name not in table.schema.stats]
        features, stats = [*features, *table.schema.features], stats | table.schema.stats

    of_splits = [name for name in stats if name != id and tells_splits(name, stats[name].tally)]
    labels, label = features, description.label
    if episodes := advice.episodes:
        labels = [one for one in labels if episodes.can_be_label(one.name, stats[one.name].tally)]
        label = None if label and episodes.has_steps(label) else label
    named = [one.name for one in labels if one.name in description.names and one.steps is None]
    label = label or (named[0] if len(named) == 1 else suggest_label(labels, stats))
    if not label and tables and len(tables[0].schema.features) == 1:
        lone = possible_labels(tables[0].schema.features, stats)
        label = next((name for name in lone if name not in of_splits), None)
    advice.label = label or _folder_label(advice, main)
    if advice.label:
        advice.remarks.append(f"The label seems to be {advice.label!r}.")
        _add_label_flags(advice, stats[advice.label], advice.label in description.names)
    elif names := sorted(possible_labels(labels, stats), key=lambda name: len(stats[name].tally)):
        choices = some([f"{name!r} ({len(stats[name].tally)} classes)" for name in names], 5)
        advice.remarks.append(f"For stratified folds add --label. It could be {choices}.")
    if advice.id:
        advice.remarks.append(f"The id seems to be {advice.id!r}.")

    group = suggest_group([one for one in features if one.name not in (label, id)], stats)
    said = [one.group for one in layout.found.catalogues if one.group in stats]
    if said or (group and set(PERSON_WORDS).intersection(name_words(group))):
        advice.group = said[0] if said else group
        advice.remarks.append(f"Records with the same {advice.group!r} should stay in one fold.")
    elif group:
        flag = command_flag("--group", group)
        advice.remarks.append(f"If records with the same {group!r} are alike, add {flag}.")
    for name in of_splits if len(main) == len(advice.survey.files) else ():
        advice.remarks.append(f"{split_advice(name)}.")
    _remark_on_twins(advice, main, id)


def _remark_on_twins(advice: Advice, main: list[SourceFile], id: str | None) -> None:
    """Say so where the names of files, of folders or of records tell splits that no flag keeps."""
    names = [source.name for source in main]
    if paths := sample_paths(main):
        names = list(map(os.path.dirname, below_their_folder(paths)[1]))
    elif ids := advice.survey.by_split[""].get(id or ""):
        names += (one.decode(errors="replace") for one in ids.tally if isinstance(one, bytes))
    texts = pa.array(names, pa.large_string())
    for doubt in filter(None, (twin_doubt(texts), fold_doubt(texts))):
        advice.remarks.append(f"As it is, {doubt}.")


def _add_tables(advice: Advice, id: str) -> list[FoundTable]:
    """Add a table for each part of the records, and remark on any others that would join."""
    surveyed, chosen = advice.survey, list[FoundTable]()
    left_out = advice.ledger.left_out_paths()
    records = _named_records(surveyed, id)
    is_dealt = np.array([place.split == TRAIN for place in records.places])[records.place_of]
    for table in find_tables(surveyed.files, left_out, id, records):
        # Without its rows, test data among the training data have no label, and so no fold.
        is_mixed = table_split(table.path) not in (None, TRAIN) and (table.joins & is_dealt).any()
        is_mixed = is_mixed and any((one.joins & is_dealt).any() for one in chosen)
        is_new = not any((one.joins & table.joins).any() for one in chosen)
        has_same_id = all(one.id_column == table.id_column for one in chosen)
        if doubt := split_doubt(table.path, records, table.joins):
            advice.remarks.append(f"{doubt}, so it is not joined.")
        elif table.is_named_for_it and is_new and has_same_id and not is_mixed:
            chosen.append(table)
        elif table.joins.sum() > 2:
            flags = [command_flag("--table", table.path)]
            flags += [command_flag("--table-id", table.id_column)] if table.id_column else []
            advice.remarks.append(f"If this table is to be joined, add {' '.join(flags)}")
    advice.flags += (("--table", table.path) for table in chosen)
    advice.flags += [("--table-id", one.id_column) for one in chosen[:1] if one.id_column]
    for table in chosen:
        advice.remarks.append(f"{table.path} has rows for these ids.")
        if both := [repr(name) for name in table.schema.stats if name in surveyed.schema.stats]:
            advice.remarks.append(f"It replaces the records' own {some(both)}, so check that.")
    advice.ledger.use((table.path for table in chosen), Use.METADATA)
    return chosen


def _remark_on_lists(advice: Advice) -> None:
    """Say so where only a list or a table, such as test.txt, tells which samples are a split's."""
    left_out = advice.ledger.left_out_paths()
    lists = [path for path in left_out if extension(path) in (".txt", ".csv", ".tsv")]
    names = [source.holdout or source.name for source in advice.survey.files]
    known = {None, TRAIN, *map(split_of, names)}
    if lists := [path for path in lists if split_of(os.path.basename(path)) not in known]:
        advice.remarks.append(
            f"{some(lists, 3)} may list given splits. The folds mix those, unless they lack the "
            "--label, or a --table has each sample's split for --fold-from."
        )


def _remark_on_packed_folders(advice: Advice) -> None:
    """Say so where a tar has lone files in several folders, which may be classes or masks."""
    schema = advice.survey.schema
    if sum(one.present for one in schema.features if one.source_type == "member") != schema.records:
        return
    keys = schema.stats[KEY].tally if KEY in schema.stats else ()
    folders = {os.path.dirname(key).decode(errors="replace") for key in keys} - {""}
    if len(folders) > 1:
        advice.remarks.append(
            f"Each file in {some(sorted(folders))} becomes a sample. If those folders are classes, "
            "masks or splits, unpack the tar, and inspect that folder."
        )


def _named_records(surveyed: Survey, id: str) -> NamedRecords:
    """List the records' ids for a table's rows: of all files, or else those that were counted."""
    if all(source.files for source in surveyed.files):
        splits = (one.holdout or TRAIN for one in surveyed.files for _ in one.files)
        return named_files(list(splits), [file for one in surveyed.files for file in one.files])
    paths = {source.holdout: source.path for source in surveyed.files}
    tallies = {split: own[id].tally for split, own in surveyed.by_split.items() if id in own}
    ids = as_text(pa.array([value for tally in tallies.values() for value in tally]))
    places = [Whereabouts(split or TRAIN, paths[split]) for split in tallies]
    return NamedRecords(ids, places, np.arange(len(places)).repeat([*map(len, tallies.values())]))


def _folder_label(advice: Advice, main: list[SourceFile]) -> str | None:
    """Choose the folder's name as the label, if the folders are surely classes."""
    folders = class_folders(sample_paths(main))
    names = set(map(os.path.basename, folders))
    if not 1 < len(names) <= len(folders) / 2:
        return None
    held = _classes_of_holdouts(advice.survey.files)
    doubt = class_doubt(folders, main[0].path) or _other_meaning(set(folders), main)
    if doubt := doubt or _holdout_doubt(names, held):
        advice.remarks.append(f"If the folders are classes, add --label folder; but {doubt}.")
        return None
    # A test set's files often lie in no class's folder.
    if len(flat := {min(one) for one in held if len(one) == 1} - names) == 1:
        advice.flags.append(("--unlabelled", min(flat)))
        advice.remarks.append(f"The folder {min(flat)!r} is no class, so its files get no label.")
    return FOLDER


def _classes_of_holdouts(sources: Sequence[SourceFile]) -> list[set[str]]:
    """Return for each holdout the names of the folders that would be its classes."""
    held = defaultdict[str, list[SourceFile]](list)
    for source in sources:
        if source.holdout:
            held[source.holdout].append(source)
    return [set(map(os.path.basename, class_folders(sample_paths(own)))) for own in held.values()]


def _holdout_doubt(names: set[str], held: list[set[str]]) -> str:
    """Say why the holdouts' folders make it doubtful that `names` are classes, or return ""."""
    if any(len(one) > 1 and names.isdisjoint(one) for one in held):
        return "a given split has other folders than the training data"
    rests = {without_splits(name.lower()) for name in names if split_word(name)} - {""}
    if any(without_splits(name.lower()) in rests for one in held for name in one - names):
        return "one of them is named like a given split's folder, and may be the training split"
    return ""


def _other_meaning(folders: set[str], main: list[SourceFile]) -> str:
    """Say what else than classes these folders may well be, or return ""."""
    if all(_LOT.fullmatch(os.path.basename(folder)) for folder in folders):
        return "they are numbered like lots"
    files = (file for source in main for file in source.files)
    if any(file_kind(entry.path) == "image" for file in files for _, entry in file.others):
        return "beside masks they are often videos or places, for --group folder"
    root, below = below_their_folder(sorted(folders))
    if len({os.path.dirname(one) for one in below}) > 1 and not all(map(split_of, below)):
        return f"they lie in different places below {as_given(root)}"
    return ""


def _add_label_flags(advice: Advice, stats: FeatureStats, has_names: bool) -> None:
    if stats.name in OBJECT_LABELS:
        advice.flags.append(("--label-kind", "multi"))
    if has_names or not (stats.tally.keys() >= {-1, 0} and stats.range and stats.range[0] == -1):
        return
    ranges = [own[stats.name] for own in advice.survey.ranges if stats.name in own]
    if all(least > -1 or most == -1 for least, most in ranges):
        advice.flags.append(("--unlabelled", "-1"))
        advice.remarks.append("Whole files have the label -1, so it means none.")
    else:
        advice.remarks.append("If the label -1 means none, add --unlabelled -1.")


def _add_raw_bytes(advice: Advice) -> None:
    """Add a --feature, or a remark, for bytes that seem to be sounds or arrays."""
    schema = advice.survey.schema
    for feature in schema.features:
        if schema.stats[feature.name].looks_like_sounds:
            advice.features[feature.source_name] = Spec("audio")
    for name, guess in advice.survey.guesses.items():
        remark = f"{name!r} is raw bytes, perhaps {guess.spec} ({guess.reason})."
        if guess.is_sure:
            advice.features[name] = guess.spec
        then = "Check this guess." if guess.is_sure else "If so, say it with --feature."
        advice.remarks.append(f"{remark} {then}")
