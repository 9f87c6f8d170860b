"""The integer hash behind every random choice.

NumPy does not promise the same stream in every version, and folds and orders must never change.
"""

import numpy as np
from numpy.typing import NDArray

from tarfold import core
from tarfold.shards.arrays import Ints

_MASK = 2**64 - 1
# The constants of SplitMix64, whose finaliser is a bijection on 64-bit words.
_GOLDEN, _FIRST, _SECOND = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB
_ROUNDS = 12


def derive(*numbers: int) -> int:
    """Hash a tuple of integers to a 64-bit key. (0, 1) and (1, 0) give unrelated keys."""
    key = 0
    for number in numbers:
        key = ((key ^ int(number)) + _GOLDEN) & _MASK
        key = ((key ^ key >> 30) * _FIRST) & _MASK
        key = ((key ^ key >> 27) * _SECOND) & _MASK
        key ^= key >> 31
    return key


def scramble(key: int, numbers: NDArray[np.integer]) -> NDArray[np.uint64]:
    """Hash each number under `key`. Different numbers never collide, so sorting has no ties."""
    words: NDArray[np.uint64] = numbers.astype(np.uint64) * np.uint64(_GOLDEN) + np.uint64(key)
    words = (words ^ words >> np.uint64(30)) * np.uint64(_FIRST)
    words = (words ^ words >> np.uint64(27)) * np.uint64(_SECOND)
    return words ^ words >> np.uint64(31)


def uniform(key: int, numbers: NDArray[np.integer]) -> NDArray[np.float64]:
    """Hash each number to a fraction from 0 up to 1."""
    return (scramble(key, numbers) >> np.uint64(11)) / 2.0**53


def permute(key: int, numbers: Ints, size: int) -> Ints:
    """Look `numbers` up in a permutation of range(size), without building the permutation.

    A Feistel network permutes the smallest square grid that holds `size`. A number that lands
    outside the range goes through again until it is back inside.
    """
    if core.is_native:
        permuted = numbers.astype(np.int64)
        core.native.permute(key, size, permuted)
        return permuted
    side = np.uint64(int(np.ceil(np.sqrt(size))))
    keys = [derive(key, turn) for turn in range(_ROUNDS)]
    result = numbers.astype(np.uint64)
    todo = np.arange(len(result))
    while len(todo):
        left, right = np.divmod(result[todo], side)
        for round_key in keys:
            left, right = right, (left + scramble(round_key, right) % side) % side
        result[todo] = left * side + right
        todo = todo[result[todo] >= size]
    return result.astype(np.int64)
