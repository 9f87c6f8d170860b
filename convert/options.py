"""A conversion's options, checked before any work starts."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, get_args

from tarfold.convert.specs import Spec, parse_specs
from tarfold.shards.errors import UsageError, command_flag, feature_flag, whole_number
from tarfold.shards.manifest import MAX_FOLDS, LabelKind, Manifest
from tarfold.shards.places import as_place
from tarfold.shards.sizes import parse_size

DEFAULT_FOLDS = 5
#: The options that decide the folds.
_FOLDING = (
    "labels",
    "label_kinds",
    "id",
    "group",
    "folds",
    "seed",
    "fold_from",
    "group_duplicates",
)


@dataclass(frozen=True)
class Options:
    labels: tuple[str, ...] = ()
    label_kinds: Mapping[str, LabelKind] = field(default_factory=dict)
    id: str | None = None
    group: str | None = None
    #: None is DEFAULT_FOLDS, or as many as `fold_from` has.
    folds: int | None = None
    seed: int = 0
    fold_from: str | None = None
    group_duplicates: bool = False
    classes_from: str | None = None
    tables: tuple[str, ...] = ()
    table_id: str | None = None
    train_only: tuple[str, ...] = ()
    shard_size: int = 128_000_000
    specs: Mapping[str, Spec] = field(default_factory=dict)
    only: tuple[str, ...] = ()
    skip_corrupt: bool = False
    append: bool = False
    overwrite: bool = False
    #: (I, N) of --part.
    part: tuple[int, int] | None = None
    #: The specs of the dataset that is resharded or appended to.
    earlier_specs: Mapping[str, Spec] = field(default_factory=dict)
    #: Whether a resharded dataset's samples stay in their folds.
    keeps_folds: bool = False

    @property
    def roles(self) -> tuple[str, ...]:
        names = (*self.labels, self.id, self.group, self.fold_from)
        return tuple(dict.fromkeys(name for name in names if name is not None))

    @property
    def for_manifest(self) -> dict[str, Any]:
        return {
            "labels": list(self.labels),
            "label_kinds": dict(self.label_kinds),
            "seed": self.seed,
            "fold_from": self.fold_from,
            "group_duplicates": self.group_duplicates,
            "shard_size": self.shard_size,
            "features": {n: str(spec) for n, spec in {**self.earlier_specs, **self.specs}.items()},
        }


def make_options(given: Mapping[str, Any], earlier: Manifest | None = None) -> Options:
    """From the arguments of `convert` or `reshard`. What is not given is as in `earlier`."""
    chosen = _chosen(given)
    options = replace(_options_of(earlier), **chosen) if earlier else Options(**chosen)
    # What is skipped can no longer be the label, say.
    dropped = {name for name, spec in options.specs.items() if spec.meaning == "skip"}
    inherited = {"id", "group", "fold_from"} - chosen.keys()
    cleared: dict[str, Any] = {
        role: None for role in inherited if getattr(options, role) in dropped
    }
    options = replace(options, **cleared)
    if "labels" not in chosen:
        options = replace(options, labels=tuple(n for n in options.labels if n not in dropped))
    options = replace(options, label_kinds=_label_kinds(given.get("label_kind"), options))
    if options.append and options.overwrite:
        raise UsageError("pass --append or --overwrite, not both")
    if options.append and (options.part or (earlier and earlier.part)):
        raise UsageError("a dataset in parts cannot be appended to")
    if earlier is None:
        return options
    before = _options_of(earlier)
    if options.label_kinds.items() <= earlier.options["kinds"].items():
        before = replace(before, label_kinds=options.label_kinds)
    changed = [name for name in _FOLDING if getattr(options, name) != getattr(before, name)]
    if options.append and (fixed := set(changed) - {"seed", "fold_from", "group_duplicates"}):
        name = min(fixed)
        raise UsageError(
            f"an append cannot change the dataset's {name} from {getattr(before, name)!r} "
            f"to {getattr(options, name)!r}",
            fix="leave the option out, and reshard afterwards",
        )
    asks_to_deal = {"folds", "seed", "group", "group_duplicates"}.intersection(changed)
    if asks_to_deal and "fold_from" not in chosen and not options.append:
        options = replace(options, fold_from=None)
    if chosen.get("fold_from") and "folds" not in chosen and not options.append:
        options = replace(options, folds=None)
    return replace(options, keeps_folds=not (changed or options.append or options.tables))


def _parse_part(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*([0-9]{1,6})\s*/\s*([0-9]{1,6})\s*", str(text))
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError(
            f"there is no part {text!r}", fix="I/N with I from 1 to N: 1/3, 2/3 and 3/3"
        )
    return int(match[1]), int(match[2])


def command_text(
    verb: str, sources: Sequence[str], outside: Sequence[str], options: Options
) -> str:
    """The command, with files by their names alone: a dataset must not depend on where it was."""
    words = ["tarfold", verb, *_file_words(sources), "-o OUT"]
    words += (command_flag("--label", name) for name in options.labels)
    words += (
        command_flag("--label-kind", f"{n}={kind}") for n, kind in options.label_kinds.items()
    )
    for name in ("id", "group", "folds", "seed", "fold_from", "table_id", "shard_size"):
        if (value := getattr(options, name)) != getattr(Options, name):
            words.append(command_flag(f"--{name.replace('_', '-')}", str(value)))
    words += (command_flag("--table", _base_name(path)) for path in options.tables)
    words += ["--classes-from DATASET"] * (options.classes_from is not None)
    words += (f"--train-only {word}" for word in _file_words(outside))
    words += (feature_flag(name, spec) for name, spec in options.specs.items())
    words += (command_flag("--only", name) for name in options.only)
    flags = ("group_duplicates", "skip_corrupt", "append")
    return " ".join(words + [f"--{n.replace('_', '-')}" for n in flags if getattr(options, n)])


def _base_name(place: str) -> str:
    return os.path.basename(place.partition("?")[0] if place.startswith("http") else place)


def _file_words(names: Sequence[str]) -> Iterator[str]:
    if len(names) > 3:
        start = os.path.commonprefix(list(names))  # noqa: RUF071
        tails = [name[len(start) :][::-1] for name in names]
        end = os.path.commonprefix(tails)[::-1]  # noqa: RUF071
        names = [f"{start}*{end}"]
    return map(shlex.quote, names)


def _several(value: Any) -> tuple[str, ...]:
    return tuple(map(str, [value] if isinstance(value, str | os.PathLike) else value))


def _chosen(given: Mapping[str, Any]) -> dict[str, Any]:
    """The fields that the arguments set. An empty name clears what an earlier dataset had."""
    readers: dict[str, tuple[str, Any]] = {
        "label": ("labels", lambda names: tuple(dict.fromkeys(filter(None, _several(names))))),
        "folds": ("folds", lambda count: whole_number("folds", count, 1, MAX_FOLDS)),
        "seed": ("seed", lambda seed: whole_number("seed", seed, 0)),
        "shard_size": ("shard_size", lambda size: parse_size("shard_size", size)),
        "features": ("specs", parse_specs),
        "table": ("tables", lambda paths: tuple(map(as_place, _several(paths)))),
        "part": ("part", _parse_part),
        "train_only": ("train_only", _several),
        "only": ("only", _several),
        "classes_from": ("classes_from", os.fspath),
        **{
            name: (name, lambda text: text or None)
            for name in ("id", "group", "fold_from", "table_id")
        },
        **{one.name: (one.name, bool) for one in fields(Options) if one.default is False},
    }
    return {
        field: read(given[name])
        for name, (field, read) in readers.items()
        if given.get(name) is not None
    }


def _label_kinds(given: Any, options: Options) -> dict[str, LabelKind]:
    kinds = {name: kind for name, kind in options.label_kinds.items() if name in options.labels}
    named: Any = {None: given} if isinstance(given, str) else given or {}
    for name, kind in named.items():
        name = options.labels[0] if name is None and options.labels else name
        if name not in options.labels or kind not in get_args(LabelKind):
            raise UsageError(
                f"cannot make {name or 'no label'!r} a label of the kind {kind!r}",
                fix="--label NAME, with --label-kind class, multi or continuous",
            )
        kinds[name] = kind
    return kinds


def _options_of(manifest: Manifest) -> Options:
    options = manifest.options
    return Options(
        labels=tuple(options["labels"]),
        label_kinds=options["label_kinds"],
        id=manifest.id,
        group=manifest.group,
        folds=manifest.num_folds,
        seed=options["seed"],
        fold_from=options["fold_from"],
        group_duplicates=options["group_duplicates"],
        shard_size=options["shard_size"],
        earlier_specs=parse_specs(options["features"]),
    )
