"""Parsing the command line. Each command imports what it needs, so `--help` is instant."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from tarfold.cli.text import printable
from tarfold.shards.errors import TarfoldError, UsageError, explain

_FEATURE_HELP = (
    "say what a feature holds, where its bytes do not: 'wave=float64[3,4096]' (one axis may be "
    "-1), or NAME=bytes, text, image, rgba, mask, audio, tensor or skip; may be repeated"
)


def main(argv: Sequence[str] | None = None) -> int:
    """Exit status: 0 done, 1 bad data or storage, 2 bad usage."""
    args = _parser().parse_args(argv)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # a name that the terminal cannot show is no error
            stream.reconfigure(errors="backslashreplace")
    try:
        import_module(f"tarfold.cli.{args.command}").run(args)
        sys.stdout.flush()
    except TarfoldError as error:
        print("error:", "\n".join(map(printable, str(error).split("\n"))), file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 128 + signal.SIGINT
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    return 0


def feature_options(flags: Sequence[str]) -> dict[str, str]:
    features: dict[str, str] = {}
    for flag in flags:
        name, equals, meaning = flag.rpartition("=")
        if not equals:
            raise UsageError(
                explain(f"--feature {flag} has no '='", fix="--feature 'wave=float64[3,4096]'")
            )
        if features.setdefault(name, meaning) != meaning:
            raise UsageError(f"--feature gives {name!r} as both {features[name]} and {meaning}")
    return features


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tarfold",
        description="Turn TFRecords into fold-stratified WebDataset shards for PyTorch and XLA.",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        description = f"{summary[0].upper()}{summary[1:]}."
        # An abbreviation that works today would break with the next new option.
        return commands.add_parser(name, help=summary, description=description, allow_abbrev=False)

    inspect = command("inspect", "show what TFRecords or a converted dataset hold")
    _add_source_options(inspect)
    inspect.add_argument("--json", action="store_true", help="print one JSON object")
    inspect.add_argument(
        "--sample",
        type=int,
        metavar="N",
        help="take a quick look at about N records, from files across the source",
    )

    convert = command("convert", "rewrite TFRecords as shards, dealt into stratified folds")
    _add_source_options(convert)
    add = convert.add_argument
    add("-o", "--output", required=True, metavar="OUT", help="the folder to write the dataset to")
    add("--label", metavar="F", help="the feature with the class; without it, plain shuffled folds")
    add("--id", metavar="F", help="the feature that names a record, and then decides its fold")
    add("--folds", type=int, default=5, metavar="K", help="1 for a test set (default: 5)")
    add("--seed", type=int, default=0, metavar="N", help="for the folds and order (default: 0)")
    add("--shard-size", default="128MB", metavar="SIZE", help="of each tar (default: 128MB)")
    add("--overwrite", action="store_true", help="replace the dataset in OUT")

    command("demo", "convert handwritten digits and train a small network on XLA")
    return parser


def _add_source_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", nargs="+", metavar="SRC", help="a file, folder or glob; plain, GZIP or ZLIB")
    add("--feature", action="append", default=[], metavar="NAME=WHAT", help=_FEATURE_HELP)
    add("--skip-corrupt", action="store_true", help="go on past damage, and list what was lost")
