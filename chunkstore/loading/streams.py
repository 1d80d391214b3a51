"""The random numbers that a sample's transforms draw."""

import numpy as np
from numpy.random.bit_generator import ISeedSequence
from numpy.typing import DTypeLike

from chunkstore.core import Array


class _Key(ISeedSequence):
    """Sets Philox's key. Its own `key` argument does too, but first asks the system for entropy that it never uses."""

    def __init__(self, *words: int) -> None:
        self._words = words

    def generate_state(self, n_words: int, dtype: DTypeLike = np.uint32) -> Array:
        return np.array(self._words, np.uint64).view(dtype)[:n_words]


def stream(key: int, position: int) -> np.random.Generator:
    return np.random.Generator(np.random.Philox(_Key(position, key)))  # type: ignore[arg-type]
