"""Showing a survey of TFRecords, and the command that would convert them."""

import argparse
import json
import math
import os
import re
import shlex
import shutil
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict
from typing import Any

from tarfold.cli.render.progress import console_progress
from tarfold.cli.render.summary import feature_json, is_worth_indexing, losses
from tarfold.cli.render.text import counted, printable, shorten, table
from tarfold.convert.options import Options, checked, keywords_of
from tarfold.convert.scan.survey import Survey, survey
from tarfold.convert.schema.statistics import FeatureStats
from tarfold.convert.sources.discover import find_sources
from tarfold.shards.arguments import whole_number
from tarfold.shards.errors import command_flag, feature_flag, some
from tarfold.shards.format.features import Feature, span_text
from tarfold.shards.records.specs import Spec
from tarfold.shards.sizes import size_text

_SLOW_BYTES = 2 * 10**9
_TOP_VALUES = 3
_TOP_VALUES_JSON = 10


def inspect_records(args: argparse.Namespace) -> None:
    """Scan the sources, and print what they hold."""
    options = Options(**checked(keywords_of(vars(args))))
    specs, skips = dict(options.features), options.skip_corrupt
    sample = None if args.sample is None else whole_number("--sample", args.sample, 1)
    with closing(console_progress()) as progress:
        sources = find_sources(args.sources, keep_damaged=skips)
        for warning in sources.warnings:
            progress.warn(warning)
        if sample is None and sum(file.size for file in sources.files) > _SLOW_BYTES:
            print("reading every record; --sample 1000 takes a quick look", file=sys.stderr)
        found = survey(sources, specs, sample, skips, progress)
    for warning in found.schema.warnings:
        progress.warn(warning)
    command = " ".join(_command(found, args.sources, specs))
    if args.json:
        warnings = [*sources.warnings, *found.schema.warnings]
        print(json.dumps({**_as_json(found), "warnings": warnings, "command": command}, indent=2))
    else:
        parts = [
            _head(found),
            _table(found),
            losses(found.lost),
            "\n".join(_advice(found)),
            command,
        ]
        print("\n\n".join(filter(None, parts)))


def _head(found: Survey) -> str:
    kinds = Counter(file.compression for file in found.files)
    names = ["plain" if kind == "none" else kind.upper() for kind in kinds]
    if len(kinds) > 1:
        names = [f"{count} {name}" for name, count in zip(names, kinds.values(), strict=True)]
    size = size_text(sum(file.size for file in found.files))
    files = f"{counted(len(found.files), 'file')} ({size}, {', '.join(names)})"
    records = counted(found.schema.records, "record")
    if found.estimated_records is None:
        return f"{records} in {files}"
    return (
        f"A sample: {records} of about {float(f'{found.estimated_records:.2g}'):,.0f} in {files}.\n"
        "The others may have other features, sizes and values."
    )


def _table(found: Survey) -> str:
    schema = found.schema
    rows = [
        [
            feature.name,
            feature.source_type or "none",
            feature.describe(),
            feature.presence(schema.records),
            _values(feature, schema.stats[feature.name]),
        ]
        for feature in schema.features
    ]
    return table([["feature", "type", "content", "present", "values"], *rows], right=[3])


def _values(feature: Feature, stats: FeatureStats) -> str:
    if not stats.items:
        return ""
    distinct = "" if stats.tally_full else counted(len(stats.tally), "value")
    if feature.content == "number":
        if stats.range is None:
            return "NaN"
        least, most = (f"{n:.6g}" if isinstance(n, float) else str(n) for n in stats.range)
        if least == most:
            return least
        counts = distinct if feature.length[1] == stats.most_items == 1 else ""
        return f"{least} to {most}" + (f" ({counts})" if counts else "")
    if feature.content == "text" and stats.tally:
        top = stats.tally.most_common(_TOP_VALUES)
        if top[0][1] == 1 or top[0][1] < stats.items / 100:
            example = f"such as {shorten(top[0][0].decode(), 32)!r}"
            if not distinct:
                return example
            return f"{'all different' if top[0][1] == 1 else distinct}, {example}"
        shares = [f"{shorten(text.decode(), 20)!r} {n / stats.items:.0%}" for text, n in top]
        return ", ".join(shares) + (f" ({distinct})" if distinct and len(stats.tally) > 3 else "")
    assert stats.item_size is not None
    if feature.content == "bytes":
        return f"{span_text(stats.item_size)} bytes each"
    return f"{size_text(stats.size / stats.items)} on average"


def _advice(found: Survey) -> Iterator[str]:
    if found.label is not None:
        yield f"The label seems to be {found.label!r}."
    elif found.possible_labels:
        stats = found.schema.stats
        names = sorted(found.possible_labels, key=lambda name: len(stats[name].tally))
        options = some([f"{name!r} ({len(stats[name].tally)} classes)" for name in names], 5)
        yield f"For stratified folds add --label. It could be {options}."
    if found.id is not None:
        yield f"The id seems to be {found.id!r}."
    for name, guess in found.guesses.items():
        yield f"{name!r} is raw bytes, perhaps {guess.spec} ({guess.reason}). Check this guess."
    if reason := _against_a_copy(found):
        yield f"{reason}: with `index` in place of `convert`, nothing is copied."


def _against_a_copy(found: Survey) -> str:
    size, sources = found.stored_size, sum(file.size for file in found.files)
    # Records that are packed or far away are first copied as they are.
    need = size + (found.unpacked_size if any(file.needs_spill for file in found.files) else 0)
    if (disk := shutil.disk_usage(".")).total and need > disk.free:
        return f"Converting needs about {size_text(need)}, and {size_text(disk.free)} are free here"
    if is_worth_indexing(size, size / sources):
        return f"Shards would take about {size_text(size)}, {size / sources:.0f} times as much"
    return ""


def _command(found: Survey, sources: list[str], specs: dict[str, Spec]) -> Iterator[str]:
    yield "tarfold convert"
    yield from (_word(f"./{source}" if source.startswith("-") else source) for source in sources)
    yield f"-o {_output_name(found)}"
    flags = [
        command_flag(flag, name)
        for flag, name in (("--label", found.label), ("--id", found.id))
        if name is not None
    ]
    guessed = {name: guess.spec for name, guess in found.guesses.items()}
    flags += [feature_flag(name, spec) for name, spec in {**specs, **guessed}.items()]
    # A name with control characters cannot be shown as the shell needs it.
    yield from (flag for flag in flags if flag.isprintable())
    if found.lost:
        yield "--skip-corrupt"


def _word(text: str) -> str:
    if text.isprintable():
        return shlex.quote(text)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(text)) + "'"


def _output_name(found: Survey) -> str:
    folder = os.path.commonpath([os.path.dirname(os.path.abspath(f.path)) for f in found.files])
    name = re.sub(r"[^\w.-]+", "-", printable(os.path.basename(folder)), flags=re.ASCII).strip("-.")
    return f"{name}-shards" if name else "shards"


def _as_json(found: Survey) -> dict[str, Any]:
    schema = found.schema
    return {
        "records": schema.records,
        "sampled": found.estimated_records is not None,
        "estimated_records": found.estimated_records,
        "bytes": sum(file.size for file in found.files),
        "files": [
            {"path": file.path, "bytes": file.size, "compression": file.compression}
            for file in found.files
        ],
        "features": {
            feature.name: feature_json(feature) | _values_json(feature, schema.stats[feature.name])
            for feature in schema.features
        },
        "suggested": {
            "label": found.label,
            "id": found.id,
            "features": {name: str(guess.spec) for name, guess in found.guesses.items()},
        },
        "lost": [asdict(loss) for loss in found.lost],
    }


def _values_json(feature: Feature, stats: FeatureStats) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, bytes):
            return value.decode()
        return value if math.isfinite(value) else str(value)  # JSON has no infinity

    is_counted = feature.content == "text" or (
        feature.content == "number" and stats.most_items == 1
    )
    top = stats.tally.most_common(_TOP_VALUES_JSON) if is_counted else []
    return {
        "range": stats.range and [plain(value) for value in stats.range],
        "item_bytes": stats.item_size,
        "distinct": len(stats.tally) if is_counted and not stats.tally_full else None,
        "top_values": [[plain(value), count] for value, count in top],
    }
