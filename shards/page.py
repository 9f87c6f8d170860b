"""A manifest as HTML, for the report and for notebooks. All text from the data is escaped here."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape

from tarfold.shards.manifest import TRAIN_ONLY, UNLABELLED, Manifest
from tarfold.shards.sizes import size_text

# Okabe and Ito's colours, which stay apart for the colour-blind.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#999933", "#888888")
_MOST_FOLD_COLUMNS = 10
_BAR_WIDTH, _BAR_HEIGHT = 260, 18

STYLE = """
.tarfold table { border-collapse: collapse; margin: .6em 0; }
.tarfold th, .tarfold td { padding: .2em 1em .2em 0; text-align: left; overflow-wrap: anywhere; }
.tarfold th { border-bottom: 1px solid #8888; font-weight: 600; overflow-wrap: normal; }
.tarfold .number { text-align: right; font-variant-numeric: tabular-nums; white-space: nowrap; }
.tarfold .note { opacity: .7; }
.tarfold svg { vertical-align: middle; }
"""


class Markup(str):
    """HTML that is safe as it is."""


def text(value: object) -> str:
    return value if isinstance(value, Markup) else escape(str(value))


def table(
    header: Sequence[str], rows: Iterable[Sequence[object]], numbers: Iterable[int] = ()
) -> str:
    """The columns in `numbers` are set flush right."""
    right = set(numbers)

    def line(tag: str, cells: Sequence[object]) -> str:
        classes = (' class="number"' if at in right else "" for at in range(len(cells)))
        shown = (f"{cell:,}" if isinstance(cell, int) else text(cell) for cell in cells)
        inner = "".join(f"<{tag}{c}>{cell}</{tag}>" for c, cell in zip(classes, shown, strict=True))
        return f"<tr>{inner}</tr>"

    return f"<table>{line('th', header)}{''.join(line('td', row) for row in rows)}</table>"


def note(words: str) -> str:
    return f'<p class="note">{text(words)}</p>'


def colour(fold: int) -> str:
    return _COLOURS[fold % len(_COLOURS)] if fold >= 0 else "#aaaaaa"


def fold_name(fold: int) -> str:
    return {UNLABELLED: "unlabelled", TRAIN_ONLY: "train-only"}.get(fold, f"fold {fold}")


def extremes(counts: Mapping[int, Sequence[int]], most: int) -> list[int]:
    """All classes in their order, or if there are over `most`, the largest and the smallest."""
    if len(counts) <= most:
        return list(counts)
    by_size = sorted(counts, key=lambda position: -sum(counts[position]))
    return by_size[: most // 2] + by_size[-most // 2 :]


def headline(manifest: Manifest) -> str:
    size = size_text(sum(shard.tar.size for shard in manifest.shards))
    parts = [f"{manifest.samples:,} samples, {size}, {manifest.describe_folds()}."]
    sizes = manifest.fold_sizes
    parts += [
        f"{sizes[fold]:,} {fold_name(fold)}." for fold in (TRAIN_ONLY, UNLABELLED) if sizes[fold]
    ]
    return f"<p>{text(' '.join(parts))}</p>"


def feature_table(manifest: Manifest, most: int) -> str:
    shown = manifest.features[:most]
    rows = ((one.name, one.describe(), one.presence(manifest.records)) for one in shown)
    more = len(manifest.features) - len(shown)
    return table(["feature", "content", "present"], rows, [2]) + (
        note(f"and {more:,} more") if more else ""
    )


def balance_chart(manifest: Manifest, most: int) -> str:
    """A bar per class, cut into its folds, beside the counts."""
    counts, folds = manifest.class_counts, range(manifest.num_folds)
    shown = extremes(counts, most)
    sizes = [manifest.fold_sizes[fold] for fold in folds]
    largest = max((sum(counts[position]) for position in shown), default=0)
    few = len(folds) <= _MOST_FOLD_COLUMNS

    def row(name: str, cells: Sequence[int], scale: int) -> list[object]:
        return [name, _bar(cells, scale), *(cells if few else (min(cells), max(cells))), sum(cells)]

    rows = [row(manifest.class_name(position), counts[position], largest) for position in shown]
    rows.append(row(Markup("<b>samples</b>"), sizes, sum(sizes)))
    names = [Markup(f'<span style="color:{colour(f)}">&#9632;</span>&nbsp;{f}') for f in folds]
    header = [manifest.label or "", "by fold", *(names if few else ["least", "most"]), "all"]
    chart = table(header, rows, range(2, len(header)))
    if len(shown) < len(counts):
        chart += note(f"The largest and the smallest of {len(counts):,} classes.")
    return chart


def _bar(counts: Sequence[int], scale: int) -> Markup:
    parts, x = [], 0.0
    for fold, count in enumerate(counts):
        width = _BAR_WIDTH * count / max(scale, 1)
        parts.append(
            f'<rect x="{x:.2f}" width="{width:.2f}" height="{_BAR_HEIGHT}" fill="{colour(fold)}">'
            f"<title>fold {fold}: {count:,}</title></rect>"
        )
        x += width
    return Markup(
        f'<svg width="{_BAR_WIDTH}" height="{_BAR_HEIGHT}" role="img">{"".join(parts)}</svg>'
    )


def notebook_view(manifest: Manifest, place: str, samples: int) -> str:
    view = "" if samples == manifest.samples else f"A view of {samples:,} samples of "
    leaks = "".join(note(f"{leak.describe()}.") for leak in manifest.leaks)
    return (
        f'<div class="tarfold"><style>{STYLE}</style><p>{view}<b>{text(place)}</b></p>'
        f"{headline(manifest)}"
        f"{feature_table(manifest, 12)}{balance_chart(manifest, 10)}{leaks}</div>"
    )
