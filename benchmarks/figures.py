"""Figures and tables as Markdown."""

from collections.abc import Iterable, Sequence
from statistics import median


def rounded(value: float) -> str:
    """To three digits."""
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 99.95 else f"{value:#.3g}"


def spread(values: Sequence[float]) -> str:
    return f"{rounded(median(values))} ({rounded(min(values))}-{rounded(max(values))})"


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
    print()
