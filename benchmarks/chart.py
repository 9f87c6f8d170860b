"""The loading results as one picture."""

from collections.abc import Mapping
from pathlib import Path
from statistics import median

from benchmarks.figures import rounded


def draw(rates: Mapping[str, Mapping[str, list[float]]], path: Path) -> None:
    import matplotlib

    matplotlib.use("svg")
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tarfold", "font.size": 9})
    from matplotlib.figure import Figure

    names = list(dict.fromkeys(n for one in rates.values() for n in one if not n.endswith("alone")))
    figure = Figure(figsize=(2 + 1.7 * len(rates), 3.2), layout="constrained")
    panels = figure.subplots(1, len(rates), sharey=True, squeeze=False)[0]
    for axes, (workload, by_system) in zip(panels, rates.items(), strict=True):
        shown = {at: by_system[name] for at, name in enumerate(names) if name in by_system}
        for at, turns in shown.items():
            axes.barh(
                at, median(turns), color="#1565c0" if names[at].startswith("tarfold") else "#b0bec5"
            )
            axes.plot([min(turns), max(turns)], [at, at], color="#263238", linewidth=1)
            label, end = rounded(median(turns)), (max(turns), at)
            axes.annotate(label, end, (4, 0), textcoords="offset points", va="center")
        axes.set(title=workload, xticks=[], xlim=(0, 1.6 * max(map(max, shown.values()))))
        axes.spines[["top", "right", "bottom"]].set_visible(False)
        axes.tick_params(length=0)
    panels[0].set_yticks(range(len(names)), names)
    panels[0].invert_yaxis()
    figure.supxlabel("Samples per second: the median, with a line from least to most", fontsize=9)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
