"""Which fold each record goes to, and in which order a fold is written.

Both depend on the seed, the labels and the ids (or places) alone, never on the payload.
"""

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from tarfold.shards.hashing import Ints, derive, scramble
from tarfold.shards.manifest import UNLABELLED

Words = NDArray[np.uint64]

_DEAL, _WRITE, _JITTER = range(3)


def identities(ids: pa.Array | None, count: int) -> Words:
    """A number that stands for each record: the hash of its id, or else its place."""
    if ids is None:
        return np.arange(count, dtype=np.uint64)
    # Numbers are hashed as text, so that 17 and "17" are the same id.
    texts = ids if pa.types.is_large_binary(ids.type) else ids.cast(pa.large_string())
    hashes = (
        start + at if text is None else xxhash.xxh3_64_intdigest(text)
        for start in range(0, count, 65536)
        for at, text in enumerate(texts.slice(start, 65536).cast(pa.large_binary()).to_pylist())
    )
    return np.fromiter(hashes, np.uint64, count)


def deal_folds(labels: Ints, identity: Words, folds: int, seed: int) -> Ints:
    """Deal the classes round-robin, one after the other, without starting again at fold 0.

    So every class, and every fold's size, is within 1. Unlabelled records get no fold.
    """
    order = np.lexsort((scramble(derive(seed, _DEAL), identity), labels))
    order = order[labels[order] != UNLABELLED]
    result = np.full(len(labels), UNLABELLED)
    result[order] = np.arange(len(order)) % folds
    return result


def interleave(labels: Ints, identity: Words, seed: int) -> Ints:
    """A shuffled order in which every run of records has about the mix of classes of the whole."""
    order = np.lexsort((scramble(derive(seed, _WRITE), identity), labels))
    _, starts, counts = np.unique(labels[order], return_index=True, return_counts=True)
    rank = np.arange(len(order)) - np.repeat(starts, counts)
    # The k-th of a class's n records falls anywhere in the k-th n-th of the fold. Without the
    # jitter, equal classes would repeat in one fixed cycle.
    jitter = (scramble(derive(seed, _JITTER), np.arange(len(order))) >> np.uint64(11)) / 2.0**53
    return order[np.argsort((rank + jitter) / np.repeat(counts, counts), kind="stable")]
