"""A converted dataset in words: its features, its folds, what was lost, and how to load it."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from tarfold.cli.text import counted, printable, shorten, size_text, table
from tarfold.shards.manifest import MANIFEST, UNLABELLED, Loss, Manifest
from tarfold.shards.schema import Feature, varies

_MOST_CLASSES = 24
_MOST_LOSSES = 20


def summary(manifest: Manifest, place: str) -> str:
    size = size_text(sum(shard.tar.size for shard in manifest.shards))
    label = "" if manifest.label is None else f", stratified by {manifest.label!r}"
    head = (
        f"{printable(place)}: {counted(manifest.samples, 'sample')} in "
        f"{counted(len(manifest.shards), 'shard')} ({size}), "
        f"{counted(manifest.num_folds, 'fold')}{label}"
    )
    features = [
        [feature.name, feature.describe(), presence(feature, manifest.samples)]
        for feature in manifest.features
    ]
    parts = [
        head,
        table([["feature", "content", "present"], *features], right=[2]),
        fold_table(manifest),
        losses(manifest.lost),
        "Load it:\n\n" + "\n".join(f"    {line}".rstrip() for line in _code(manifest, place)),
    ]
    return "\n\n".join(filter(None, parts))


def presence(feature: Feature, records: int) -> str:
    """Never rounds to all or none, since that is the difference that matters."""
    if feature.present in (0, records):
        return "100%" if feature.present else "0%"
    return f"{min(max(feature.present / records, 0.001), 0.999):.1%}"


def feature_json(feature: Feature) -> dict[str, Any]:
    shown = ("content", "dtype", "present", "length", "steps", "shape", "formats", "mask")
    return {"type": feature.source_type, **{name: getattr(feature, name) for name in shown}}


def losses(lost: Sequence[Loss]) -> str:
    if not lost:
        return ""
    records = sum(loss.records or 0 for loss in lost)
    stretches = sum(loss.records is None for loss in lost)
    amounts = [counted(records, "damaged record")] if records else []
    if stretches:
        amounts.append(f"{counted(stretches, 'damaged span')} that may have held any number")
    lines = [f"  {printable(loss.describe())}" for loss in lost[:_MOST_LOSSES]]
    if len(lost) > _MOST_LOSSES:
        lines.append(f"  and {len(lost) - _MOST_LOSSES:,} more; {MANIFEST} lists them all")
    return "\n".join([f"Skipped {' and '.join(amounts)}:", *lines])


def fold_counts(manifest: Manifest) -> tuple[Counter[int], Counter[tuple[int, int]]]:
    """Samples by fold, and by (class's position, fold)."""
    sizes: Counter[int] = Counter()
    cells: Counter[tuple[int, int]] = Counter()
    for shard in manifest.shards:
        sizes[shard.fold] += shard.samples
        cells.update({(position, shard.fold): n for position, n in shard.class_counts})
    return sizes, cells


def fold_table(manifest: Manifest) -> str:
    sizes, cells = fold_counts(manifest)
    folds = range(manifest.num_folds)

    def row(name: str, counts: list[int]) -> list[str]:
        return [name, *(f"{count:,}" for count in (*counts, sum(counts)))]

    totals: Counter[int] = Counter()
    for (position, _), count in cells.items():
        totals[position] += count
    shown = sorted(totals)
    if len(shown) > _MOST_CLASSES:
        by_size = [position for position, _ in totals.most_common()]
        shown = by_size[: _MOST_CLASSES // 2] + by_size[-_MOST_CLASSES // 2 :]
    rows = [
        row(shorten(str(manifest.classes[position]), 40), [cells[position, f] for f in folds])
        for position in shown
    ]
    header = ["class" if rows else "", *(f"fold {fold}" for fold in folds), "all"]
    lines = [table([header, *rows, row("all", [sizes[f] for f in folds])], range(1, len(header)))]
    if len(shown) < len(totals):
        lines.append(
            f"(the largest and smallest of {len(totals):,} classes; inspect --json has all)"
        )
    if sizes[UNLABELLED]:
        lines.append(f"{counted(sizes[UNLABELLED], 'sample')} without a label: ds.unlabelled()")
    return "\n".join(lines)


def _code(manifest: Manifest, place: str) -> Iterator[str]:
    sizes, _ = fold_counts(manifest)
    is_split = bool(sizes[1])
    training = manifest.samples - sizes[UNLABELLED] - sizes[0] if is_split else manifest.samples
    options = [f"batch_size={min(training, 64)}", *(["shuffle=True"] if is_split else [])]
    if any(f.content == "image" and varies(f.shape) for f in manifest.features):
        options.append("image_size=(224, 224)")
    literal = json.dumps(place, ensure_ascii=False) if place.isprintable() else ascii(place)
    yield "from tarfold.loader import Dataset, Loader"
    yield ""
    yield f"ds = Dataset({literal})"
    if is_split:
        yield "train, val = ds.split(fold=0)"
    yield f"loader = Loader({'train' if is_split else 'ds'}, {', '.join(options)})"
    yield "batch = next(iter(loader))"
