"""Narrowing members: to a slice of their values, and their checks to the marks around that."""

import numpy as np
from numpy.typing import NDArray

from tarfold.shards.arrays import Ints
from tarfold.shards.format.features import Feature
from tarfold.shards.format.marks import SPACING, count_marks
from tarfold.shards.format.tar import NPY_HEADER
from tarfold.shards.reading.indexes import Located
from tarfold.shards.reading.ragged import RaggedColumn, take, take_rows


def slice_members(table: NDArray[np.void], feature: Feature, slices: Ints) -> None:
    """Make each member of a sliceable feature want only the values of its (start, length).

    A slice ends with its member at the latest.
    """
    head = NPY_HEADER if feature.storage == "members" else 0
    starts, sizes = slices.T * np.dtype(feature.stored_dtype).itemsize
    starts = np.minimum(head + starts, table["size"])
    table["skip"], table["size"] = table["skip"] + starts, np.minimum(sizes, table["size"] - starts)


def narrow_checks(column: RaggedColumn, name: str, found: Located) -> None:
    """Make a feature's members read and check only from mark to mark around their wanted bytes.

    `column` has the members of the rows that were `found`. Those without marks stay as they are.
    """
    has_marks = [name in lookup.first_marks for lookup in found.lookups]
    if not any(has_marks):
        return
    rows, (lookups, which, at) = found.within(has_marks)
    firsts = take([lookup.first_marks[name] for lookup in lookups], which, at)
    is_marked = firsts.items >= 0
    chosen = np.flatnonzero(rows.repeat(column.counts))[is_marked]
    which, first = which.repeat(firsts.counts)[is_marked], firsts.items[is_marked]

    table, marks = column.items[chosen], [lookup.marks for lookup in lookups]
    start, wanted = table["start"].copy(), table["start"] + table["skip"]
    stop = start + table["length"]
    below = np.minimum(wanted, stop - 1) // SPACING * SPACING  # an empty slice may lie at the stop
    above = np.maximum(wanted + table["size"] - 1, below) // SPACING * SPACING + SPACING
    for field, edge in (("crc_before", below), ("crc_after", above)):
        inside = (start < edge) & (edge < stop)
        table[field][inside] = take_rows(
            marks, which[inside], (first + count_marks(start, edge))[inside]
        )
    table["start"] = start = np.maximum(below, start)
    table["length"], table["skip"] = np.minimum(above, stop) - start, wanted - start
    column.items[chosen] = table


def marked_blocks(member: NDArray[np.void], name: str, found: Located) -> NDArray[np.void]:
    """Cut the one member of the one row that was `found` at its marks, if it has any."""
    lookup, row = found.lookups[found.which[0]], found.at[0]
    firsts = lookup.first_marks.get(name)
    if not (firsts and len(member)) or (first := firsts.items[firsts.first[row]]) < 0:
        return member
    start, _, length, skip, size, before, after = member[0].item()
    count = count_marks(start, start + length)
    edges = np.r_[start, (start // SPACING + 1 + np.arange(count)) * SPACING, start + length]
    crcs = np.r_[before, lookup.marks[first : first + count], after]
    wanted, blocks = edges.clip(start + skip, start + skip + size), member.repeat(count + 1)
    blocks["start"], blocks["length"], blocks["size"] = edges[:-1], np.diff(edges), np.diff(wanted)
    blocks["skip"], blocks["crc_before"], blocks["crc_after"] = (
        wanted[:-1] - edges[:-1],
        crcs[:-1],
        crcs[1:],
    )
    return blocks[blocks["size"] > 0]
