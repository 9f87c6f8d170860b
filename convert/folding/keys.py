"""Ids, groups and content as 64-bit keys, where 0 is none, and the sets that share one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from tarfold.convert.kept import as_text
from tarfold.shards.hashing import Ints

Words = NDArray[np.uint64]

_CHUNK = 65536


class Keys(NamedTuple):
    content: Words
    id: Words
    group: Words

    def take(self, records: Ints) -> "Keys":
        return Keys(*(key[records] for key in self))

    def then(self, other: "Keys") -> "Keys":
        return Keys(*(np.concatenate(pair) for pair in zip(self, other, strict=True)))


def hashes(values: pa.Array | None, count: int) -> Words:
    if values is None:
        return np.zeros(count, np.uint64)
    encoded = values.dictionary_encode()
    texts = as_text(encoded.dictionary).cast(pa.large_binary())
    chunks = (texts.slice(start, _CHUNK).to_pylist() for start in range(0, len(texts), _CHUNK))
    digests = (xxhash.xxh3_64_intdigest(text) if text else 0 for chunk in chunks for text in chunk)
    known = np.append(np.fromiter(digests, np.uint64, len(texts)), np.uint64(0))
    words: Words = known[encoded.indices.fill_null(-1).to_numpy()]
    return words


def linked_sets(keys: Sequence[Words]) -> Ints:
    """A number from 0 for each record, equal for those that a chain of shared keys links."""
    leader = np.arange(len(keys[0]))
    sets = []
    for key in keys:
        members = np.flatnonzero(key)
        members = members[np.argsort(key[members], kind="stable")]
        if len(members):
            starts = np.flatnonzero(np.append(True, key[members[1:]] != key[members[:-1]]))
            sets.append((members, starts, np.diff(starts, append=len(members))))
    changed = True
    while changed:
        changed = False
        for members, starts, sizes in sets:
            current = leader[members]
            lowest = np.repeat(np.minimum.reduceat(current, starts), sizes)
            if (moved := lowest < current).any():
                np.minimum.at(leader, current[moved], lowest[moved])
                while not np.array_equal(leader[leader], leader):
                    leader = leader[leader]
                changed = len(sets) > 1
    numbers: Ints = np.cumsum(leader == np.arange(len(leader))) - 1
    return numbers[leader]
