"""Parsing the command line. Each command imports what it needs, so `--help` is instant."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from tarfold.cli.text import printable
from tarfold.shards.errors import TarfoldError, UsageError

_FEATURE_HELP = (
    "say what a feature holds, where its bytes do not: 'wave=float64[3,4096]' (one axis may be "
    "-1), or NAME=bytes, text, image, rgba, mask, audio, tensor or skip; may be repeated"
)


def main(argv: Sequence[str] | None = None) -> int:
    """Exit status: 0 done, 1 bad data or storage, 2 bad usage."""
    words = list(sys.argv[1:] if argv is None else argv)
    cut = words.index("--") if "--" in words and words[0] in ("convert", "reshard") else len(words)
    args = _parser().parse_args(words[:cut])
    args.beam_options = words[cut + 1 :]
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # a name that the terminal cannot show is no error
            stream.reconfigure(errors="backslashreplace")
    try:
        module = "convert" if args.command == "reshard" else args.command
        import_module(f"tarfold.cli.{module}").run(args)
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
            raise UsageError(f"--feature {flag} has no '='", fix="--feature 'wave=float64[3,4096]'")
        if features.setdefault(name, meaning) != meaning:
            raise UsageError(f"--feature gives {name!r} as both {features[name]} and {meaning}")
    return features


class _Version(argparse.Action):
    """Unlike argparse's own, it looks the version up only when asked, and folds no lines."""

    def __call__(self, parser: argparse.ArgumentParser, *args: object, **options: object) -> None:
        from importlib.metadata import version

        from tarfold import core

        print(f"tarfold {version('tarfold')}, with {core.describe()}")
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tarfold",
        description="Turn TFRecords into fold-stratified WebDataset shards for PyTorch and XLA.",
    )
    parser.add_argument(
        "--version",
        action=_Version,
        nargs=0,
        help="show the version, and whether the native core is built",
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
    _add_conversion_options(convert)

    reshard = command("reshard", "give a dataset, or any WebDataset tars, new folds or shards")
    reshard.epilog = "A dataset's options are the defaults; --label '' or --group '' clears one."
    _add_source_options(
        reshard, "a tarfold dataset, or tars: files, folders, globs, 'a-{0..9}.tar'"
    )
    _add_conversion_options(reshard)

    for name, summary, output in (
        ("folds", "write each sample's id and fold as CSV", "the file (default: stdout)"),
        ("report", "write one HTML page about a dataset", "the page (default: report.html)"),
    ):
        reader = command(name, summary)
        reader.add_argument("dataset", metavar="DATASET")
        reader.add_argument("-o", "--output", metavar="FILE", help=output)

    verify = command("verify", "read every byte of a dataset, and name what is wrong")
    verify.add_argument("dataset", metavar="DATASET")

    add = command("bench", "measure loading, and name the stage that limits it").add_argument
    add("dataset", metavar="DATASET")
    add("--batch-size", type=int, default=64, metavar="N", help="(default: 64)")
    add("--image-size", type=int, nargs=2, metavar=("H", "W"), help="resize images to this")
    add("--only", action="append", metavar="F", help="load just these features; may be repeated")
    add("--threads", type=int, metavar="N", help="for decoding (default: one per CPU)")
    add("--cache", metavar="DIR", help="read through this cache folder")
    add("--seconds", type=float, default=10, metavar="S", help="stop after this (default: 10)")

    command("demo", "convert handwritten digits and train a small network on XLA")
    return parser


def _add_source_options(
    parser: argparse.ArgumentParser, sources: str = "a file, folder or glob; local or a URL"
) -> None:
    add = parser.add_argument
    add("sources", nargs="+", metavar="SRC", help=sources)
    add("--feature", action="append", default=[], metavar="NAME=WHAT", help=_FEATURE_HELP)
    add("--skip-corrupt", action="store_true", help="go on past damage, and list what was lost")


def _add_conversion_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("output").add_argument
    add("-o", "--output", required=True, metavar="OUT", help="a folder, gs:// or s3:// URL")
    add("--shard-size", metavar="SIZE", help="of each tar (default: 128MB)")
    add("--only", action="append", metavar="F", help="keep just these features; may be repeated")
    add(
        "--append",
        action="store_true",
        help="add to the dataset in OUT; its samples stay as they are",
    )
    add("--overwrite", action="store_true", help="replace the dataset in OUT")
    add("--part", metavar="I/N", help="write only share I of N, for a disk that cannot hold all")

    add = parser.add_argument_group(
        "where it runs", "Options for Beam go last, after --."
    ).add_argument
    add("--work-dir", metavar="DIR", help="for unpacked records (default: inside a local OUT)")
    add("--runner", metavar="NAME", help="such as DataflowRunner (default: this machine's cores)")

    add = parser.add_argument_group("folds").add_argument
    add(
        "--label",
        action="append",
        metavar="F",
        help="stratify by this feature; may be repeated, and the first is __label__",
    )
    add(
        "--label-kind",
        action="append",
        metavar="[F=]KIND",
        help="class, multi or continuous, where the guess is wrong",
    )
    add("--id", metavar="F", help="the feature that names a record")
    add("--group", metavar="F", help="keep records with the same value in one fold")
    add(
        "--group-duplicates",
        action="store_true",
        default=None,
        help="keep records with the same content or id in one fold",
    )
    add("--folds", type=int, metavar="K", help="1 for a test set (default: 5)")
    add("--seed", type=int, metavar="N", help="for the folds and the order (default: 0)")
    add("--fold-from", metavar="F", help="take the folds from this feature or column")
    add("--classes-from", metavar="DATASET", help="number the classes as that dataset does")
    add(
        "--train-only",
        action="append",
        metavar="SRC",
        help="outside data, for training alone; may be repeated",
    )

    add = parser.add_argument_group("tables").add_argument
    add(
        "--table",
        action="append",
        metavar="FILE",
        help="add the columns of a CSV, TSV or Parquet file as features; may be repeated",
    )
    add("--table-id", metavar="COLUMN", help="its id column, if named neither like --id nor 'id'")
