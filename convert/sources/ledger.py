"""Accounting for every file under a command's sources.

A file is part of a sample, is used as a description or a table, is litter, or is left out. Each
listed file is entered as one of the last two unless something claims it, so none vanishes unseen.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from enum import Enum
from typing import NamedTuple

from tarfold.convert.sources.paths import absolute
from tarfold.shards.errors import some


class Use(Enum):
    """What becomes of a file that is not left out."""

    SAMPLE = "samples"
    #: A description of the samples, or a table.
    METADATA = "used"
    LITTER = "litter"


class Reason(NamedTuple):
    """Why some files are left out: what they are, and any way to take them in."""

    kind: str
    advice: str = ""

    def __str__(self) -> str:
        return "; ".join(filter(None, self))


class Ledger:
    """Keeps the fate of each file, and of each folder that was not entered."""

    def __init__(self) -> None:
        #: By the full path: the path as the user would spell it, and its fate.
        self._fates: dict[str, tuple[str, Use | Reason]] = {}

    def use(self, paths: Iterable[str], use: Use) -> None:
        """Claim files, whatever was said of them before."""
        self._fates.update((absolute(path), (path, use)) for path in paths)

    def enter(self, path: str, fate: Use | Reason) -> None:
        """Say what becomes of a file, unless that is settled already."""
        self._fates.setdefault(absolute(path), (path, fate))

    def counts(self) -> dict[Use, int]:
        """Count the files of each use."""
        found = Counter(fate for _, fate in self._fates.values())
        return {use: found[use] for use in Use}

    def left_out(self) -> dict[Reason, list[str]]:
        """List the paths that are left out, by the reason."""
        paths = defaultdict(list)
        for path, fate in self._fates.values():
            if isinstance(fate, Reason):
                paths[fate].append(path)
        return dict(paths)

    def left_out_paths(self) -> list[str]:
        """List the paths that are left out, for whatever reason."""
        return [path for paths in self.left_out().values() for path in paths]

    def warnings(self) -> Iterator[str]:
        """Yield a line for each kind of file that is left out, with its count and examples."""
        for reason, paths in self.left_out().items():
            yield f"skipped {len(paths):,} ({reason}): {some(paths)}"

    def summary(self) -> str:
        """Count what is left out in one sentence, which is empty if nothing is."""
        counts = [f"{len(paths):,} ({reason.kind})" for reason, paths in self.left_out().items()]
        return f"Left out of the sources: {', '.join(counts)}." if counts else ""
