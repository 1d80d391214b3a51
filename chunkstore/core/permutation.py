"""Random orders as integer arithmetic, so that they are the same on every machine and numpy version.

Saved loader states and splits depend on these exact numbers. Changing any of them breaks users' checkpoints.
"""

import hashlib

import numpy as np
from numpy.typing import NDArray

from chunkstore.core.schema import Indices

SORTED_LIMIT = 1 << 16  # A Feistel network over few bits is visibly biased, so small orders are sorted instead.
ROUNDS = 6  # Four make a strong pseudo-random permutation; two more cover halves as short as eight bits.


def derive_key(*parts: int | str) -> int:
    """A 64-bit key. Unlike a sum, it differs for (seed, epoch) and (seed + 1, epoch - 1)."""
    return int.from_bytes(hashlib.blake2b(",".join(map(str, parts)).encode(), digest_size=8).digest(), "little")


def random_bits(key: int, counters: Indices | NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's output at each counter. Different counters never give the same bits."""
    bits: NDArray[np.uint64] = counters.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    bits += np.uint64(key)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(multiplier)
    bits ^= bits >> np.uint64(31)
    return bits


class Permutation:
    """A random order of range(size), any part of which can be computed without the rest."""

    def __init__(self, size: int, key: int) -> None:
        self._size = size
        self._table = None
        if size <= SORTED_LIMIT:
            # Put each number below 48 random bits and sort, which is several times faster than argsort.
            numbers = np.arange(size)
            keyed = random_bits(key, numbers).view(np.int64) & -SORTED_LIMIT | numbers
            self._table = np.sort(keyed) & (SORTED_LIMIT - 1)
        self._keys = [derive_key(key, number) for number in range(ROUNDS)]

    def __call__(self, positions: Indices) -> Indices:
        if self._table is not None:
            return self._table[positions]
        values = self._encipher(positions.view(np.uint64))
        # Cycle walking: the network permutes a power of two, so apply it again to values that are out of range.
        outside = np.flatnonzero(values >= self._size)
        while len(outside):
            values[outside] = self._encipher(values[outside])
            outside = outside[values[outside] >= self._size]
        return values.view(np.int64)

    def _encipher(self, values: NDArray[np.uint64]) -> NDArray[np.uint64]:
        width = (self._size - 1).bit_length()
        left_bits, right_bits = width - width // 2, width // 2
        left, right = values >> np.uint64(right_bits), values & np.uint64((1 << right_bits) - 1)
        for key in self._keys:
            left, right = right, left ^ (random_bits(key, right) >> np.uint64(64 - left_bits))
            left_bits, right_bits = right_bits, left_bits
        return np.asarray((left << np.uint64(right_bits)) | right)
