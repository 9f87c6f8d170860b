"""From a command's arguments to its `Task`: find the sources, inherit options, read the tables."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tarfold.convert.folds.labels import Known
from tarfold.convert.job.command import recorded_command
from tarfold.convert.job.found import FoundSources, names_in
from tarfold.convert.job.in_place import check_sources, refuse_copying
from tarfold.convert.options import Options, Trait, checked, declared
from tarfold.convert.sources.files import FOLDER
from tarfold.convert.sources.pcollection import PIPELINE
from tarfold.convert.sources.protocol import Split
from tarfold.convert.sources.samples import SampleStreams
from tarfold.convert.tables.join import named_for_roles, numbered
from tarfold.convert.task import Task
from tarfold.convert.write.live import LiveManifest
from tarfold.shards.errors import DataError, StorageError, UsageError
from tarfold.shards.format import MANIFEST, MAX_HOLDOUTS, LabelKind
from tarfold.shards.format.manifest import Manifest, Source, read_manifest
from tarfold.shards.storage.places import Path, as_place, open_store
from tarfold.shards.tables.read import read_table


def prepare(
    verb: str,
    src: Path | Sequence[Path] | SampleStreams | None,
    root: str,
    chosen: dict[str, Any],
    is_mapped: bool,
) -> Task:
    """Make the task of "convert", "reshard" or "index", from the options that `checked` returned.

    Without `src`, the records come from a pipeline.
    """
    base, is_index = None, verb == "index"
    if is_index:
        refuse_copying(chosen, is_mapped)
    if chosen.get("append") and not (base := LiveManifest(open_store(root)).read()):
        raise StorageError(
            f"no dataset here: {root} has no {MANIFEST} to append to", fix="leave out --append"
        )
    found = FoundSources(verb, src, root, Options(**chosen))
    if base:
        found.description.add(names_in(base), root)
    splits, origins, roots = found.numbered(base)
    main = [split for split in splits if not (split.train_only or split.holdout)]
    earlier = base or (found.datasets.get(splits[0].dataset) if splits else None)
    if is_index and not base:  # a test set may be named first
        given = [found.datasets[one.dataset] for one in main if one.dataset]
        earlier = max(given, key=lambda one: one.label is not None, default=earlier)
    if not earlier and splits:
        chosen.setdefault("id", splits[0].format.id_feature)
        if found.description.label:
            chosen.setdefault("labels", (found.description.label,))
    options = _inherited(chosen, earlier, is_index)
    if len({split.dataset and found.whole(split) for split in main}) > 1:
        options = replace(options, keeps_folds=False, has_earlier_folds=False)

    id_names = [options.table_id] if options.table_id else [options.id or "id", "id"]
    id_names = list(dict.fromkeys(id_names))
    tables = [read_table(as_place(one), id_names, options.table_encoding) for one in options.tables]
    task = Task(
        options=options,
        splits=splits,
        origins=origins or (Source(PIPELINE, 0, "none", 0),),
        root=root,
        command=recorded_command(verb, splits, options) + ("  # with map=..." if is_mapped else ""),
        warnings=(*found.warnings, *(warning for table in tables for warning in table.warnings)),
        tables=tuple(
            numbered(named_for_roles(one, options.roles), found.description.names) for one in tables
        ),
        datasets={one.dataset: found.datasets[one.dataset] for one in splits if one.dataset},
        base=base,
        known=_known(options, None if is_mapped and not base else earlier, is_index, splits),
        is_mapped=is_mapped or options.resize is not None,
        holdouts=_holdouts(base, found.datasets.values(), splits),
        # A label must stay a plain number.
        described={
            name: spec
            for name, spec in found.description.specs.items()
            if name not in options.roles or spec.meaning != "array"
        },
        class_names=found.description.names,
        roots=roots,
    )
    return replace(task, warnings=(*task.warnings, *check_sources(task))) if is_index else task


def _inherited(chosen: dict[str, Any], earlier: Manifest | None, is_index: bool) -> Options:
    """Make the options. Those that were not chosen are as in the `earlier` dataset."""
    before = _options_of(earlier) if earlier else Options()
    asked_kinds = chosen.pop("label_kinds", {})
    options = replace(before, **chosen)
    # What is skipped can no longer be the label, say.
    dropped = {name for name, spec in options.features.items() if spec.meaning == "skip"}
    roles = {"id", "group", "fold_from"} - chosen.keys()
    cleared: dict[str, Any] = {role: None for role in roles if getattr(options, role) in dropped}
    if "labels" not in chosen:
        cleared["labels"] = tuple(name for name in options.labels if name not in dropped)
    options = replace(options, **cleared)
    options = replace(options, label_kinds=_label_kinds(asked_kinds, options))
    if options.append and options.overwrite:
        raise UsageError("pass --append or --overwrite, not both")
    if options.append and (options.part or (earlier and earlier.part)):
        raise UsageError("a dataset in parts cannot be appended to")
    if earlier is None:
        return options

    if options.label_kinds.items() <= earlier.options["kinds"].items():
        before = replace(before, label_kinds=options.label_kinds)
    changed = {n for n in declared(Trait.FOLDING) if getattr(options, n) != getattr(before, n)}
    if options.append:
        if name := min(changed - {"seed", "fold_from", "group_duplicates"}, default=None):
            raise UsageError(
                f"an append cannot change the dataset's {name} from {getattr(before, name)!r} "
                f"to {getattr(options, name)!r}",
                fix="leave the option out, and reshard afterwards",
            )
        return options
    if changed & {"folds", "seed", "group", "group_duplicates"} and "fold_from" not in chosen:
        options = replace(options, fold_from=None)
    if chosen.get("fold_from") and "folds" not in chosen:
        options = replace(options, folds=None)
    may_move = options.tables and (not is_index or chosen.get("fold_from"))
    return replace(options, keeps_folds=not (changed or may_move), has_earlier_folds=not changed)


def _options_of(manifest: Manifest) -> Options:
    stored = declared(Trait.STORED).items()
    values = checked({option.keyword: manifest.options.get(name) for name, option in stored})
    values["earlier_features"] = values.pop("features")
    return Options(id=manifest.id, group=manifest.group, folds=manifest.num_folds, **values)


def _label_kinds(asked: Mapping[Any, Any], options: Options) -> dict[str, LabelKind]:
    kinds = {name: kind for name, kind in options.label_kinds.items() if name in options.labels}
    for name, kind in asked.items():
        name = options.labels[0] if name is None and options.labels else name
        if name not in options.labels:
            raise UsageError(
                f"cannot make {name or 'no label'!r} a label of the kind {kind!r}",
                fix="--label NAME, beside --label-kind",
            )
        kinds[name] = kind
    return kinds


def _known(
    options: Options, earlier: Manifest | None, is_index: bool, splits: Sequence[Split]
) -> Known:
    label = options.labels[0] if options.labels else None
    kind = options.label_kinds.get(label or "")
    if label == FOLDER and any(split.files for split in splits):
        kind = kind or "class"  # "apple pie" is one, also beside "apple" and "pie"
    if options.classes_from is not None and not options.append:
        other = read_manifest(open_store(options.classes_from))
        if not other.classes:
            raise DataError(f"{options.classes_from} has no classes", fix="another --classes-from")
        names = other.named_classes if other.named_classes != other.classes else ()
        return Known(kind or other.label_kind, other.classes, is_closed=True, names=names)
    # In a reshard, a table may give the label other values altogether.
    is_same = (
        earlier and earlier.label == label and (options.append or is_index or not options.tables)
    )
    if earlier and is_same and kind in (None, earlier.label_kind):
        edges, is_soft = earlier.label_edges if options.append else None, earlier.is_soft
        return Known(earlier.label_kind, earlier.classes, edges, is_soft=is_soft)
    return Known(kind)


def _holdouts(
    base: Manifest | None, datasets: Iterable[Manifest], splits: Sequence[Split]
) -> tuple[str, ...]:
    earlier = (name for one in (base, *datasets) if one for name in one.holdouts)
    names = tuple(dict.fromkeys([*earlier, *(split.holdout for split in splits if split.holdout)]))
    if len(names) > MAX_HOLDOUTS:
        raise UsageError(f"{len(names):,} holdouts are past the limit of {MAX_HOLDOUTS:,}")
    return names
