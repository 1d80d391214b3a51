"""The random numbers that transforms draw. They depend on a key and a position, and on nothing else."""

import os
from typing import Self

import numpy as np
from numpy.random.bit_generator import ISeedSequence
from numpy.typing import DTypeLike

from chunkstore.core import Array, Indices, derive_key, random_bits


class _Key(ISeedSequence):
    """Sets Philox's key. Its own `key` argument does too, but first asks the system for entropy that it never uses."""

    def __init__(self, *words: int) -> None:
        self._words = words

    def generate_state(self, n_words: int, dtype: DTypeLike = np.uint32) -> Array:
        return np.array(self._words, np.uint64).view(dtype)[:n_words]


def stream(key: int, position: int) -> np.random.Generator:
    return np.random.Generator(np.random.Philox(_Key(position, key)))  # type: ignore[arg-type]


class BatchRng:
    """`rng` is that of a direct call, which its functions then share."""

    def __init__(self, key: int, rng: np.random.Generator | None = None) -> None:
        self._key, self._given = key, rng
        self._streams: dict[int, np.random.Generator] = {}

    @classmethod
    def fresh(cls) -> Self:
        return cls(int.from_bytes(os.urandom(8)))  # From the system, so that forked workers never share a sequence.

    def generator(self, position: int) -> np.random.Generator:
        """For users' functions. Each carries on where the one before it stopped."""
        if position not in self._streams:
            self._streams[position] = self._given or stream(self._key, position)
        return self._streams[position]

    def uniform(self, turn: int, positions: Indices, views: Indices, count: int) -> Array:
        """`count` numbers in [0, 1) for each view of a position, for the built-in transform whose turn it is."""
        if self._given is not None:
            return self._given.random((len(positions), count))
        starts = random_bits(derive_key(self._key, turn), positions).view(np.int64) + views * count
        return np.asarray(
            (random_bits(0, np.arange(count)[:, None] + starts) >> np.uint64(11)).view(np.int64) * 2.0**-53
        ).T
