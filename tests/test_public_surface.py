"""The public names, arguments and flags. public_surface.txt may grow, and never lose any."""

import argparse
import importlib
import inspect
import re
from pathlib import Path

from tarfold.cli.main import _parser
from tarfold.convert.options import declared
from tarfold.loader import huggingface

MODULES = ("shards", "convert", "beam_jobs", "loader", "loader.xla")
SPECIAL = ("__getitem__", "__iter__", "__len__")
TESTS = Path(__file__).parent


def signature(function):
    found = inspect.signature(function)
    bare = [one.replace(annotation=one.empty) for one in found.parameters.values()]
    return str(inspect.Signature([one for one in bare if one.name != "self"]))


def python_lines():
    for module in map(importlib.import_module, (f"tarfold.{name}" for name in MODULES)):
        for name in module.__all__:
            value, full = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isclass(value) and issubclass(value, Exception):
                yield f"{full}: {', '.join(base.__name__ for base in value.__bases__)}"
                continue
            yield full + signature(value)
            for key, member in sorted(vars(value).items()):
                if key in SPECIAL or not (key.startswith("_") or key == "expand"):
                    yield f"{full}.{key}{signature(member) if callable(member) else ''}"
    names = ", ".join(huggingface.__all__)
    yield f"tarfold.loader.huggingface: {names}{signature(huggingface.prepare)}"
    yield f"options: {', '.join(sorted(one.keyword for one in declared().values()))}"


def command_lines():
    (commands,) = (one for one in _parser()._actions if isinstance(one, argparse._SubParsersAction))
    for name, parser in commands.choices.items():
        words = ("|".join(one.option_strings) or one.metavar for one in parser._actions[1:])
        yield " ".join(["tarfold", name, *sorted(words)])


def test_the_surface_is_the_pinned_one():
    pinned = (TESTS / "public_surface.txt").read_text().splitlines()
    assert [*python_lines(), *command_lines()] == pinned


def test_the_reference_names_all_of_it():
    words = re.compile(r"(?<![\w-])(?:--)?[A-Za-z][\w-]*").findall
    reference = set(words((TESTS.parent / "docs/reference.md").read_text()))
    unknown = set(words((TESTS / "public_surface.txt").read_text())) - reference
    assert unknown == {"Exception", "position"}


def test_all_of_the_first_releases_surface_is_still_there():
    def by_name(path):
        lines = (TESTS / path).read_text().splitlines()
        return dict(re.fullmatch(r"(tarfold \w+|[\w.]+)(.*)", line).groups() for line in lines)

    now = by_name("public_surface.txt")
    for name, old in by_name("frozen/first_surface.txt").items():
        if old.startswith(
            "("
        ):  # whose parameters keep their places and their defaults, and may get one
            pattern = r"(=[^,]+)?, ".join(map(re.escape, old[1:-1].split(", ")))
            assert re.fullmatch(rf"\({pattern}(=[^,]+)?(, .*)?\)", now[name]), name
        else:
            assert set(re.findall(r"[\w-]+", old)) <= set(re.findall(r"[\w-]+", now[name])), name
