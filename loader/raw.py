"""Samples that have been found and fetched, but not yet checked or decoded."""

from dataclasses import dataclass

import pyarrow as pa

from tarfold.loader.members import Members, Sources
from tarfold.loader.ragged import Column
from tarfold.shards.hashing import Ints

#: Stands for every member of a sample, whatever its feature, with its tar header.
ALL_MEMBERS = None


@dataclass(frozen=True)
class RawSamples:
    #: Each sample's row in the whole dataset.
    rows: Ints
    #: The index's columns of numbers and of plain lists of them, by their names there.
    numbers: dict[str, Column]
    #: Its other columns: text, bytes and feature lists.
    others: dict[str, pa.Array]
    #: Columns of `MEMBER`, by feature name or under ALL_MEMBERS.
    stored: dict[str | None, Column]
    sources: Sources

    def members(self, name: str | None, start: int, stop: int) -> Members:
        """Return a feature's members in these samples, one sample after the other."""
        return Members(self.sources, self.stored[name].between(start, stop))
