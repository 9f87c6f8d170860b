"""A record's larger features, such as a goal image, which its windows get whole on request."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tarfold.loader.views.found import FoundRecords
from tarfold.loader.views.selection import Selection
from tarfold.loader.views.windows.cutters import Adder, WindowValues
from tarfold.loader.views.windows.offsets import Windows
from tarfold.shards.format.features import Feature, varies
from tarfold.shards.format.index import feature_column
from tarfold.shards.reading.members import Members
from tarfold.shards.reading.ragged import make_column, take
from tarfold.shards.reading.reader import KeptImages
from tarfold.shards.reading.stretches.stored import Stretches


@dataclass(frozen=True)
class Extra:
    """Gives each window its record's one file, or numbers of one shape. Nothing else is read."""

    source: Feature
    records: Selection

    @staticmethod
    def suits(feature: Feature) -> bool:
        if feature.storage == "packed":
            return feature.is_flat and not varies([feature.length])
        is_one_file = feature.storage == "members" and not feature.list_axes
        return is_one_file and feature.content not in ("array", "audio")

    @cached_property
    def feature(self) -> Feature:
        """Describes a window's value."""
        own = replace(self.source, stem=f"window of {self.source.stem}")
        return replace(own, storage="inline", stored_dtype=own.dtype) if own.is_flat else own

    def fetch(self, records: FoundRecords, windows: Windows, kept: KeptImages | None) -> Adder:
        """Fetch the value of each record that has one."""
        source, present = self.source, self._presence[records.positions]
        size = source.length[1] * math.prod(source.item_shape) if source.is_flat else 1
        reader, wanted = records.reader_of(source, present * size), Stretches.whole(present * size)
        if source.is_flat:
            column = make_column(reader.values(wanted), wanted.counts, present)

            def add_numbers(cut: WindowValues, some: slice) -> None:
                owners = windows.records[some]
                cut.numbers[feature_column(self.feature) or ""] = take([column], 0 * owners, owners)

            return add_numbers
        members, firsts = Members.blank(records.no_sources, 0), np.zeros(len(present), np.int64)
        if present.any():
            members, firsts[present] = reader.members(wanted.only(present), kept)

        def add_file(cut: WindowValues, some: slice) -> None:
            owners = windows.records[some]
            picks = firsts[owners[present[owners]]]
            cut.members[source.name] = members[picks], wanted.counts[owners]

        return add_file

    @cached_property
    def _presence(self) -> NDArray[np.bool_]:
        return self.records.presence(self.source)
