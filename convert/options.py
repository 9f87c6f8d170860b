"""A conversion's options, each declared once.

The flag, the keyword, the manifest's entry, the recorded command and the manual's reference all
follow from the fields of `Options`. This module imports little, so that `--help` is instant.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from enum import Flag, auto
from functools import partial
from numbers import Real
from typing import Any, get_args

from tarfold.shards.arguments import (
    WrongTypeError,
    by_name,
    paths,
    switch,
    text,
    texts,
    whole_number,
    wrong,
)
from tarfold.shards.errors import UsageError, command_flag
from tarfold.shards.format import MAX_FOLDS, LabelKind
from tarfold.shards.records.specs import WORDS, Spec, parse_specs
from tarfold.shards.sizes import parse_size

DEFAULT_FOLDS = 5


class Trait(Flag):
    """What an option affects, beside its own value."""

    NONE = 0
    #: Changing it deals the folds anew.
    FOLDING = auto()
    #: The manifest's `options` keep it, so that a reshard or an append inherits it.
    STORED = auto()
    #: The recorded command leaves it out, since the dataset does not depend on it.
    UNRECORDED = auto()
    #: It says where the job runs, which a PTransform leaves to its pipeline.
    RUNNING = auto()
    #: It says how the samples are copied, so `index` refuses it.
    COPYING = auto()
    #: It is about datasets among the sources, which `convert` never has.
    REREADING = auto()


@dataclass(frozen=True)
class Option:
    """How users set one field of `Options`: its flag, its keyword and their check."""

    #: The flag, then its value if it takes one, then "..." if it may be repeated.
    usage: str
    help: str
    #: Turns the keyword and its value into the field's value, or refuses them.
    check: Callable[[str, Any], Any]
    traits: Trait = Trait.NONE
    #: Turns the flag's text, or its list of them, into the keyword's value.
    parse: Callable[[Any], Any] = lambda text: text
    #: The name in Python, where that is not the flag's.
    alias: str = ""

    @property
    def flag(self) -> str:
        return self.usage.split()[0]

    @property
    def keyword(self) -> str:
        return self.alias or self.flag.removeprefix("--").replace("-", "_")


def _option(default: Any, *declaration: Any, **more: Any) -> Any:
    return field(default_factory=lambda: default, metadata={"option": Option(*declaration, **more)})


def _places(name: str, value: Any) -> tuple[str, ...]:
    return tuple(map(str, paths(name, value)))


def _place(name: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise wrong(name, "a path or a URL", value)
    return os.fsdecode(value)


def _names(name: str, value: Any) -> tuple[str, ...]:
    return tuple(texts(name, value))


def _labels(name: str, value: Any) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, texts(name, value))))


def _name(name: str, value: Any) -> str | None:
    """Check a feature's name. An empty name means none, and clears that of an earlier dataset."""
    return text(name, value) or None


def _value(name: str, value: Any) -> str | None:
    if isinstance(value, Real) and not isinstance(value, bool):
        return str(value)
    return text(name, value).strip() or None


def _named_places(name: str, value: Any, may_be_empty: bool = False) -> tuple[str, ...]:
    """Check a dict from names to places, or NAME=PLACE texts, and return NAME=PLACE texts."""
    if isinstance(value, Mapping):
        given = by_name(name, value, "{'test': 'data/test'}").items()
        parts = [(key, "=", place) for key, places in given for place in _places(name, places)]
    else:
        parts = [one.partition("=") for one in texts(name, value)]
    for key, equals, place in parts:
        if not (key and equals and (place or may_be_empty)) or "=" in key:
            raise wrong(name, "NAME=PLACE, or a dict such as {'test': 'data/test'}", value)
    return tuple(map("".join, parts))


def by_their_names(named: Iterable[str]) -> dict[str, list[str]]:
    """Group the NAME=PLACE texts of --holdout or --files by their names."""
    places = defaultdict(list)
    for name, _, place in (one.partition("=") for one in named):
        if place:
            places[name].append(place)
    return dict(places)


def _storage(name: str, value: Any) -> dict[str, Any]:
    options = by_name(name, value, "{'endpoint': 'https://...'}")
    if not all(isinstance(one, str | int) for one in options.values()):
        raise wrong(name, "a dict of texts, numbers and switches", value)
    return options


def storage_of_flags(flags: list[str] | None) -> dict[str, str]:
    """Read the texts of --storage-option."""
    if odd := next((flag for flag in flags or () if "=" not in flag), None):
        fix = "--storage-option region=eu-west-1"
        raise UsageError(f"--storage-option {odd} has no '='", fix=fix)
    return dict(flag.split("=", 1) for flag in flags or ())


def _encoding(name: str, value: Any) -> str:
    try:
        "a".encode(text(name, value))
    except (LookupError, ValueError):
        raise wrong(name, "an encoding, such as cp1251 or shift_jis", value) from None
    return str(value)


def _kinds(name: str, given: Any) -> dict[str | None, str]:
    """Return the kinds by their labels. The key None stands for the first label."""
    if not isinstance(given, str | Mapping):
        raise wrong(name, "a kind, or a dict such as {'age': 'continuous'}", given)
    kinds = {None: given} if isinstance(given, str) else given
    for kind in kinds.values():
        if text(name, kind) not in get_args(LabelKind):
            raise wrong(name, "class, multi or continuous", kind)
    return dict(kinds)


def _kinds_of_flags(flags: list[str]) -> dict[str | None, str]:
    return {name or None: kind for name, _, kind in (flag.rpartition("=") for flag in flags)}


def _features_of_flags(flags: list[str]) -> dict[str, str]:
    features: dict[str, str] = {}
    for flag in flags:
        name, equals, meaning = flag.rpartition("=")
        if not equals:
            raise UsageError(f"--feature {flag} has no '='", fix="--feature 'wave=float64[3,4096]'")
        if features.setdefault(name, meaning) != meaning:
            raise UsageError(f"--feature gives {name!r} as both {features[name]} and {meaning}")
    return features


def _part(name: str, value: Any) -> tuple[int, int]:
    match = re.fullmatch(r"\s*([0-9]{1,6})\s*/\s*([0-9]{1,6})\s*", str(value))
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        fix = "I/N with I from 1 to N: 1/3, 2/3 and 3/3"
        raise UsageError(f"there is no {name} {value!r}", fix=fix)
    return int(match[1]), int(match[2])


_fold_count = partial(whole_number, least=1, most=MAX_FOLDS)
_seed = partial(whole_number, least=0)
_side = partial(whole_number, least=1, most=2**16)

_FOLDING, _INHERITED = Trait.FOLDING, Trait.FOLDING | Trait.STORED
_UNRECORDED, _RUNNING = Trait.UNRECORDED, Trait.UNRECORDED | Trait.RUNNING
_REREADING = Trait.UNRECORDED | Trait.REREADING


@dataclass(frozen=True)
class Options:
    """The checked options of one conversion."""

    labels: tuple[str, ...] = _option(
        (), "--label F ...", "stratify by this feature; the first is __label__", _labels, _INHERITED
    )
    label_kinds: Mapping[str, LabelKind] = _option(
        {},
        "--label-kind [F=]KIND ...",
        "class, multi or continuous, where the guess is wrong",
        _kinds,
        _INHERITED,
        _kinds_of_flags,
    )
    id: str | None = _option(None, "--id F", "the feature that names a record", _name, _FOLDING)
    group: str | None = _option(
        None, "--group F", "keep records with the same value in one fold", _name, _FOLDING
    )
    #: None is DEFAULT_FOLDS, or as many as `fold_from` has.
    folds: int | None = _option(
        None, "--folds N", f"1 for a test set (default: {DEFAULT_FOLDS})", _fold_count, _FOLDING
    )
    seed: int = _option(
        0, "--seed N", "for the folds and the order (default: 0)", _seed, _INHERITED
    )
    fold_from: str | None = _option(
        None, "--fold-from F", "take the folds from this feature or column", _name, _INHERITED
    )
    group_duplicates: bool = _option(
        False, "--group-duplicates", "keep equal content or ids in one fold", switch, _INHERITED
    )
    unlabelled: str | None = _option(
        None, "--unlabelled VALUE", "this label means none, as -1 often does", _value, _INHERITED
    )
    holdouts: tuple[str, ...] = _option(
        (),
        "--holdout NAME=SRC ...",
        "a given split, such as a test set: in no fold; NAME= ends a dataset's",
        partial(_named_places, may_be_empty=True),
    )
    table_id: str | None = _option(
        None, "--table-id COLUMN", "the table's id column, if not named like --id or 'id'", _name
    )
    shard_size: int = _option(
        128_000_000,
        "--shard-size SIZE",
        "about the largest tar (default: 128MB)",
        parse_size,
        Trait.STORED | Trait.COPYING,
    )
    tables: tuple[str, ...] = _option(
        (), "--table FILE ...", "add the columns of a CSV, TSV, JSON Lines or Parquet file", _places
    )
    table_encoding: str | None = _option(
        None, "--table-encoding NAME", "of tables that are no Unicode, such as cp1251", _encoding
    )
    classes_from: str | None = _option(
        None, "--classes-from DATASET", "number the classes as that dataset does", _place
    )
    train_only: tuple[str, ...] = _option(
        (), "--train-only SRC ...", "outside data, never validated on", _places
    )
    tfds: bool = _option(
        False, "--tfds", "follow a TFDS folder's description: shapes, classes and splits", switch
    )
    files: tuple[str, ...] = _option(
        (),
        "--files NAME=DIR ...",
        "one more feature for a folder's files, paired by id",
        _named_places,
    )
    resize: int | None = _option(
        None, "--resize N", "shrink images and masks to a shorter side of N", _side, Trait.COPYING
    )
    features: Mapping[str, Spec] = _option(
        {},
        "--feature NAME=WHAT ...",
        "say what a feature holds: 'wave=float64[3,4096]' (one axis may be -1), "
        "'B2=image[65,65]' for a flat picture, "
        f"or {', '.join(WORDS)}",
        lambda name, given: parse_specs(given),
        Trait.STORED,
        _features_of_flags,
        alias="features",
    )
    only: tuple[str, ...] = _option(
        (), "--only F ...", "keep just these features, with the labels, id and group", _names
    )
    skip_corrupt: bool = _option(
        False, "--skip-corrupt", "go on past damage, and list what was lost", switch
    )
    append: bool = _option(
        False, "--append", "add to the dataset in OUT, whose samples stay", switch
    )
    overwrite: bool = _option(
        False, "--overwrite", "replace the dataset in OUT; other files stay", switch, _UNRECORDED
    )
    part: tuple[int, int] | None = _option(
        None,
        "--part I/N",
        "write only share I of N, for a small disk",
        _part,
        _UNRECORDED | Trait.COPYING,
    )
    source: tuple[str, ...] = _option(
        (), "--source DIR ...", "where an indexed dataset's sources are now", _places, _REREADING
    )
    storage_options: Mapping[str, Any] = _option(
        {},
        "--storage-option KEY=VALUE ...",
        "for obstore's stores, such as endpoint=URL",
        _storage,
        _RUNNING,
        storage_of_flags,
        alias="storage_options",
    )
    work_dir: str | None = _option(
        None, "--work-dir DIR", "for unpacked records (default: inside OUT)", _place, _RUNNING
    )
    runner: str = _option(
        "", "--runner NAME", "such as DataflowRunner (default: this machine)", text, _RUNNING
    )
    beam_options: tuple[str, ...] = _option(
        (), "-- OPTIONS", "Beam's own, after all others", _names, _RUNNING, alias="beam_options"
    )

    #: The `features` of the dataset that is resharded or appended to.
    earlier_features: Mapping[str, Spec] = field(default_factory=dict)
    #: Whether a resharded dataset's samples stay in their folds.
    keeps_folds: bool = False
    #: Whether the options that decide folds are those of that dataset. Tables do not count.
    has_earlier_folds: bool = False

    @property
    def roles(self) -> tuple[str, ...]:
        """The features that decide the folds."""
        names = (*self.labels, self.id, self.group, self.fold_from)
        return tuple(dict.fromkeys(name for name in names if name is not None))

    @property
    def ended_holdouts(self) -> list[str]:
        """The holdouts of earlier datasets whose samples become train-only."""
        pairs = (one.split("=", 1) for one in self.holdouts)
        return [name for name, place in pairs if not place]

    @property
    def for_manifest(self) -> dict[str, Any]:
        """The options as the manifest stores them."""
        specs = {**self.earlier_features, **self.features}
        stored = {name: getattr(self, name) for name in declared(Trait.STORED)}
        if self.unlabelled is None:  # as format 1 has it
            del stored["unlabelled"]
        return stored | {"features": {name: str(spec) for name, spec in specs.items()}}

    def flags(self) -> Iterator[str]:
        """Yield the flags that the recorded command needs, quoted for a shell, switches last."""
        defaults, switches = Options(), []
        for name, option in declared().items():
            value = getattr(self, name)
            if Trait.UNRECORDED in option.traits or value == getattr(defaults, name):
                continue
            if isinstance(value, Mapping):
                value = tuple(f"{key}={one}" for key, one in value.items())
            if value is True:
                switches.append(option.flag)
            else:
                values = value if isinstance(value, tuple) else [str(value)]
                yield from (command_flag(option.flag, one) for one in values)
        yield from switches


def declared(trait: Trait = Trait.NONE) -> dict[str, Option]:
    """Return the options that have a trait, or else all, by the names of their fields."""
    options = {one.name: one.metadata["option"] for one in fields(Options) if one.metadata}
    return {name: option for name, option in options.items() if trait in option.traits}


def checked(given: Mapping[str, Any]) -> dict[str, Any]:
    """Check the keywords that were given, and return their values by the names of their fields."""
    return {
        name: option.check(option.keyword, value)
        for name, option in declared().items()
        if (value := given.get(option.keyword)) is not None
    }


def require_known(caller: str, keywords: Iterable[str], without: Trait = Trait.NONE) -> None:
    """Refuse a keyword that is no option, or has the trait `without`, as Python itself would."""
    known = {option.keyword for option in declared().values() if not without & option.traits}
    if unknown := set(keywords) - known:
        raise WrongTypeError(f"{caller}() got an unexpected keyword argument {min(unknown)!r}")


def keywords_of(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Turn the parsed flags that were given into the keywords of `convert`."""
    given = ((option, flags.get(option.keyword)) for option in declared().values())
    return {option.keyword: option.parse(value) for option, value in given if value is not None}


def require_function(function: object) -> None:
    """Refuse a `map` that cannot be called."""
    if function is not None and not callable(function):
        raise wrong("map", "a function from dict to dict", function)
