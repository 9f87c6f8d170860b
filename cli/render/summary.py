"""A converted dataset in words: its features, its folds, what was lost, and how to load it."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from tarfold.cli.render.episodes import windows_call
from tarfold.cli.render.text import code_block, counted, literal, printable, shorten, table
from tarfold.convert.advice.episodes import Episodes, find_episodes
from tarfold.shards.errors import some
from tarfold.shards.format import MANIFEST, TRAIN_ONLY, UNLABELLED, holdout_fold
from tarfold.shards.format.features import Feature, varies
from tarfold.shards.format.manifest import Loss, Manifest
from tarfold.shards.html import extremes
from tarfold.shards.sizes import size_text

_MOST_CLASSES = 24
_MOST_LOSSES = 20


def summary(manifest: Manifest, place: str, remarks: Sequence[str] = ()) -> str:
    """Describe a dataset for the terminal, with any `remarks` on the job that made it."""
    size = sum(shard.data.size for shard in manifest.shards)
    files = counted(len(manifest.shards), "file" if manifest.roots else "shard")
    head = (
        f"{printable(place)}: {counted(manifest.samples, 'sample')} in {files} "
        f"({size_text(size)}), {printable(manifest.describe_folds())}"
    )
    rows = [[one.name, one.describe(), one.presence(manifest.records)] for one in manifest.features]
    episodes = find_episodes(manifest.features)
    parts = [
        head,
        table([["feature", "content", "present"], *rows], right=[2]),
        fold_table(manifest) + _kind_hint(manifest),
        "\n".join(f"{leak.describe()}." for leak in manifest.leaks),
        losses(manifest.lost),
        *map(printable, remarks),
        _where(manifest),
        "\n".join(map(printable, episodes.remarks(is_shaped=False))) if episodes else "",
        code_block("Load it", _code(manifest, place, episodes)),
    ]
    return "\n\n".join(filter(None, parts))


def feature_json(feature: Feature) -> dict[str, Any]:
    """Describe a feature for `inspect --json`."""
    shown = ("content", "dtype", "present", "length", "steps", "shape", "formats", "mask")
    return {"type": feature.source_type, **{name: getattr(feature, name) for name in shown}}


def losses(lost: Sequence[Loss]) -> str:
    """List the damage that was skipped."""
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


def fold_table(manifest: Manifest) -> str:
    """Tabulate the samples by class and fold."""
    sizes, counts, folds = manifest.fold_sizes, manifest.class_counts, range(manifest.num_folds)

    def row(name: str, cells: list[int]) -> list[str]:
        return [name, *(f"{count:,}" for count in (*cells, sum(cells)))]

    shown = extremes(counts, _MOST_CLASSES)
    rows = [row(shorten(manifest.class_name(position), 40), counts[position]) for position in shown]
    first = "value" if manifest.label_kind == "continuous" else "class"
    header = [first if rows else "", *(f"fold {fold}" for fold in folds), "all"]
    total = row("samples" if manifest.label_kind == "multi" else "all", manifest.samples_by_fold)
    lines = [table([header, *rows, total], range(1, len(header)))]
    if len(shown) < len(counts):
        classes = f"{len(counts):,} classes"
        lines.append(f"(the largest and smallest of {classes}; inspect --json has all)")
    if sizes[TRAIN_ONLY]:
        lines.append(f"{counted(sizes[TRAIN_ONLY], 'train-only sample')}, in no fold")
    if sizes[UNLABELLED]:
        lines.append(f"{counted(sizes[UNLABELLED], 'sample')} without a label: ds.unlabelled()")
    for number, name in enumerate(manifest.holdouts):
        count = counted(sizes[holdout_fold(number)], "sample")
        lines.append(f"{count} held out: ds.holdout({printable(json.dumps(name))})")
    return "\n".join(lines)


def _where(manifest: Manifest) -> str:
    if not manifest.roots:
        return ""
    own = sum(file.size for shard in manifest.shards for file in shard.own_files)
    return (
        f"The samples stay in {printable(some(manifest.roots))}; the index takes "
        f"{size_text(own)}.\nIf they move, pass their new folder as source=."
    )


def _kind_hint(manifest: Manifest) -> str:
    if manifest.label_kind in (None, "class") or manifest.label in manifest.options["label_kinds"]:
        return ""
    return "\nThe label's kind is a guess from its values; --label-kind overrides it."


def _code(manifest: Manifest, place: str, episodes: Episodes | None) -> Iterator[str]:
    """Yield the lines of Python that load a first batch."""
    sizes = manifest.fold_sizes
    is_split = bool(sizes[0] and sizes[1])  # a part may lack any fold
    folds = [fold for fold in range(manifest.num_folds) if sizes[fold] and manifest.holdouts]
    unsplit = sum(sizes[fold] for fold in folds) or manifest.samples
    training = sum(n for fold, n in sizes.items() if fold > 0) if is_split else unsplit
    if episodes:
        training *= max(episodes.steps[0], 1)
    options = [f"batch_size={min(training, 64)}", *(["shuffle=True"] if is_split else [])]
    if any(f.content == "image" and varies(f.shape) for f in manifest.features):
        options.append("image_size=(224, 224)")
    names, features = ["Dataset", "Loader"], {one.name: one for one in manifest.features}
    has_image = any(one.content == "image" and not one.list_axes for one in manifest.features)
    if has_image and not episodes and any(name.endswith("/xmin") for name in features):
        # Importing the loader takes a fifth of a second, which other conversions are spared.
        from tarfold.loader.decode.boxes import likely_boxes

        if f"{(boxes := likely_boxes(features))}/xmin" in features:
            names.insert(0, "Boxes")
            options.append(f"boxes=Boxes({literal(boxes or '')})")
    yield f"from tarfold.loader import {', '.join(names)}"
    yield ""
    part = manifest.part
    remark = f"  # this part; a list of all {part.of} is the whole" if part else ""
    yield f"ds = Dataset({literal(place)}){remark}"
    if is_split:
        yield "train, val = ds.split(fold=0)"
    elif folds:
        yield f"ds = ds.folds({folds})  # without the holdouts"
    view = "train" if is_split else "ds"
    if episodes:
        yield from windows_call(episodes, view, is_shaped=False)
    yield f"loader = Loader({'steps' if episodes else view}, {', '.join(options)})"
    yield "batch = next(iter(loader))"
