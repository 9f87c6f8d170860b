"""`tarfold report`: one HTML page that needs no other file, and runs no script."""

import argparse
import os
from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from tarfold.cli.previews import preview, preview_feature
from tarfold.cli.text import printable, shorten
from tarfold.loader import Dataset
from tarfold.shards import page
from tarfold.shards.errors import DecodeError, MissingExtraError
from tarfold.shards.files import replacing
from tarfold.shards.manifest import Manifest
from tarfold.shards.page import Markup, text
from tarfold.shards.schema import INDEX, LABEL
from tarfold.shards.sizes import size_text

_MOST_FEATURES, _MOST_CLASSES, _MOST_PREVIEWED, _MOST_BARS, _MOST_LOSSES = 500, 200, 40, 400, 50
_PER_CLASS, _WITHOUT_CLASSES = 4, 16
#: Examples come from the first shards alone. Each has its fold's mix of classes.
_ROWS_SEARCHED = 200_000

_STYLE = """
:root { color-scheme: light dark; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 68em; margin: 2em auto; padding: 0 1em; }
h1 { margin-bottom: 0; overflow-wrap: anywhere; }
h2 { margin: 1.6em 0 .3em; }
pre { background: #8882; padding: .8em; white-space: pre-wrap; overflow-wrap: anywhere; }
section { overflow-x: auto; }
figure { display: inline-block; margin: .2em .6em .2em 0; max-width: 200px; vertical-align: top; }
figcaption { font-size: 12px; opacity: .7; }
img { display: block; width: 96px; height: 96px; object-fit: contain; }
.pixels { image-rendering: pixelated; }
.wave { background: #8881; }
.set { display: inline-block; background: #8881; padding: .4em 0 0 .6em; margin: 0 .6em .6em 0; }
.words { font-size: 13px; }
.warning { border-left: 4px solid #d55e00; padding-left: .7em; }
"""


def run(args: argparse.Namespace) -> None:
    html = _Report(Dataset(args.dataset)).html(os.path.basename(os.path.abspath(args.dataset)))
    path = args.output or "report.html"
    with replacing(path) as file:
        file.write(html)
    print(printable(path))


class _Report:
    def __init__(self, ds: Dataset) -> None:
        self._ds = ds
        self._manifest: Manifest = ds._reader.manifest
        roles = {self._manifest.label, self._manifest.id, self._manifest.group}
        self._shown = preview_feature(ds.features, roles)

    def html(self, name: str) -> str:
        manifest = self._manifest
        lost = "".join(f"<li>{text(loss.describe())}</li>" for loss in manifest.lost[:_MOST_LOSSES])
        sections = {
            "Features": page.feature_table(manifest, _MOST_FEATURES),
            "Folds": page.balance_chart(manifest, _MOST_CLASSES),
            "Leaks": "".join(self._leaks()) or "<p>No two samples share their content or id.</p>",
            f"Damage skipped ({len(manifest.lost):,})": lost and f"<ul>{lost}</ul>",
            "Samples": self._samples(),
            "Shards": self._shards(),
            "Made by": "".join(f"<pre>{text(command)}</pre>" for command in manifest.commands)
            + page.note(f"Fingerprint {manifest.fingerprint}"),
        }
        body = "\n".join(
            f"<section><h2>{h}</h2>{part}</section>" for h, part in sections.items() if part
        )
        return (
            '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
            '<meta name="viewport" content="width=device-width, initial-scale=1">'
            '<meta http-equiv="Content-Security-Policy" '
            "content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">"
            f"<title>{text(name)}</title><style>{page.STYLE}{_STYLE}</style></head>\n"
            f'<body class="tarfold"><h1>{text(name)}</h1>{page.headline(manifest)}\n'
            f"{body}\n</body></html>\n"
        )

    def _figure(self, row: int) -> str:
        fold = self._manifest.shards[self._ds._reader.shard_of(row)].fold
        lines, picture = [f"row {row}, {page.fold_name(fold)}"], ""
        try:
            sample = self._ds[row]
        except (DecodeError, MissingExtraError):
            lines.append("cannot be decoded")
        else:
            if self._manifest.id in sample:
                lines.insert(0, shorten(str(sample[self._manifest.id]), 30))
            if self._shown and self._shown.name in sample:
                picture = preview(self._shown, sample[self._shown.name])
        return f"<figure>{picture}<figcaption>{'<br>'.join(map(text, lines))}</figcaption></figure>"

    def _leaks(self) -> Iterator[str]:
        for leak in self._manifest.leaks:
            style = ' class="warning"' if leak.crossing_sets else ""
            yield f"<p{style}>{text(leak.describe())}.</p>"
            # A part's examples are rows of the whole dataset.
            for rows in () if self._manifest.part else leak.examples[:4]:
                yield f'<div class="set">{"".join(map(self._figure, rows))}</div>'
        barred = sum(
            len({row for _, rows in s.barred for row in rows}) for s in self._manifest.shards
        )
        if barred:
            yield f"<p>{barred:,} train-only samples are left out beside a fold they resemble.</p>"

    def _samples(self) -> str:
        manifest, ds = self._manifest, self._ds
        if self._shown is None:
            return ""
        title = page.note(f"The feature {self._shown.name!r}.")
        counts = manifest.class_counts
        if not counts:
            rows = np.unique(np.arange(_WITHOUT_CLASSES) * len(ds) // _WITHOUT_CLASSES)
            return title + "".join(map(self._figure, rows.tolist()))
        table = ds.select(range(min(len(ds), _ROWS_SEARCHED))).table([INDEX, LABEL])
        rows, labels = table[INDEX].to_numpy(), table[LABEL].combine_chunks()
        if manifest.label_kind == "multi":
            rows, labels = rows[pc.list_parent_indices(labels).to_numpy()], labels.flatten()
        positions = labels.to_numpy()
        if manifest.label_kind == "continuous":
            bins = np.searchsorted(manifest.label_edges, positions, "right")
            positions = np.where(np.isnan(positions), -1, bins)
        lines = []
        for position in page.extremes(counts, _MOST_PREVIEWED):
            found = rows[positions == position]
            chosen = (
                np.unique(found[np.arange(_PER_CLASS) * len(found) // _PER_CLASS])
                if len(found)
                else found
            )
            figures = Markup("".join(map(self._figure, chosen.tolist())))
            lines.append([manifest.class_name(position), figures])
        return title + page.table([manifest.label or "", ""], lines)

    def _shards(self) -> str:
        shards = self._manifest.shards
        largest, shown = (
            max(shard.tar.size for shard in shards),
            shards[:: -(-len(shards) // _MOST_BARS)],
        )
        width = min(24, 800 / len(shown))
        bars = "".join(
            f'<rect x="{at * width:.1f}" y="{60 - (height := 60 * shard.tar.size / largest):.1f}" '
            f'width="{width * 0.85:.1f}" height="{height:.1f}" fill="{page.colour(shard.fold)}">'
            f"<title>{text(shard.tar.path)}: {size_text(shard.tar.size)}</title></rect>"
            for at, shard in enumerate(shown)
        )
        rows = []
        for fold, samples in self._manifest.fold_sizes.items():
            sizes = [shard.tar.size for shard in shards if shard.fold == fold]
            extents = (size_text(size) for size in (min(sizes), max(sizes), sum(sizes)))
            rows.append([page.fold_name(fold), samples, len(sizes), *extents])
        header = ["", "samples", "shards", "smallest", "largest", "all"]
        chart = f'<svg width="{len(shown) * width:.0f}" height="60" role="img">{bars}</svg>'
        return chart + page.table(header, rows, range(1, 6))
