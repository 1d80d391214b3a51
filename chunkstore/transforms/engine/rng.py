"""The random numbers that transforms draw. They depend on a key and a position, and on nothing else."""

import os
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.random.bit_generator import ISeedSequence
from numpy.typing import DTypeLike

from chunkstore.core import Array, Indices, derive_key, random_bits

ATTEMPTS = 10  # How often to try for a rectangle that fits, as in torchvision.
RECTANGLE_DRAWS = 2 * ATTEMPTS


class _Key(ISeedSequence):
    """Sets Philox's key. Its own `key` argument does too, but first asks the system for entropy that it never uses."""

    def __init__(self, *words: int) -> None:
        self._words = words

    def generate_state(self, n_words: int, dtype: DTypeLike = np.uint32) -> Array:
        return np.array(self._words, np.uint64).view(dtype)[:n_words]


class BatchRng:
    """The random numbers of one batch. When a transform is called directly, they all come from the caller's `rng`."""

    def __init__(self, key: int, rng: np.random.Generator | None = None) -> None:
        self._key, self._given = key, rng
        self._streams: dict[int, np.random.Generator] = {}

    @classmethod
    def fresh(cls) -> Self:
        return cls(int.from_bytes(os.urandom(8)))  # From the system, so that forked workers never share a sequence.

    def generator(self, position: int) -> np.random.Generator:
        """The generator that users' functions get for a sample. Each continues where the previous one stopped."""
        if position not in self._streams:
            key: Any = _Key(position, self._key)
            self._streams[position] = self._given or np.random.Generator(np.random.Philox(key))
        return self._streams[position]

    def uniform(self, turn: int, positions: Indices, views: Indices, count: int) -> Array:
        """`count` numbers in [0, 1) for each row. `turn` counts the draws, so that each transform gets its own."""
        if self._given is not None:
            return self._given.random((len(positions), count))
        starts = random_bits(derive_key(self._key, turn), positions).view(np.int64) + views * count
        bits = random_bits(0, np.arange(count)[:, None] + starts) >> np.uint64(11)
        return np.asarray(bits.view(np.int64) * 2.0**-53).T


def draw_between(bounds: Sequence[float], drawn: Array) -> Array:
    return bounds[0] + drawn * (bounds[1] - bounds[0])


def draw_rectangles(
    area: Array, limits: tuple[Array, Array], scale: Sequence[float], ratio: Sequence[float], drawn: Array
) -> tuple[Array, Array, Array]:
    """For each row, two sides with `ratio` between them, and whether any attempt kept them within `limits`."""
    area = area * draw_between(scale, drawn[:ATTEMPTS])
    ratios = ratio[0] * (ratio[1] / ratio[0]) ** drawn[ATTEMPTS:RECTANGLE_DRAWS]
    one, other = np.rint(np.sqrt(area * ratios)), np.rint(np.sqrt(area / ratios))
    fits = (one > 0) & (one <= limits[0]) & (other > 0) & (other <= limits[1])
    first = fits.argmax(axis=0), np.arange(fits.shape[1])
    return one[first], other[first], fits[first]
