"""Small operations on arrays."""

import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from chunkstore.core.schema import Array, Indices, Region


def as_bytes(array: Array) -> Array:
    """A flat view of a C-contiguous array's bytes."""
    return array.reshape(-1).view(np.uint8)


def groups(keys: Indices) -> Iterator[tuple[int, Indices]]:
    """Each distinct key, with the positions at which it stands."""
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    starts = [0, *(np.flatnonzero(ordered[1:] != ordered[:-1]) + 1).tolist()] if len(keys) else []
    for key, start, stop in zip(ordered[starts].tolist(), starts, [*starts[1:], len(keys)], strict=False):
        yield key, order[start:stop]


def ranges(starts: Indices, counts: Indices) -> Indices:
    """`count` integers from each start on, end to end."""
    return np.asarray(np.arange(counts.sum()) + np.repeat(starts - (np.cumsum(counts) - counts), counts))


part_of: Callable[[Array, Any], Array] = operator.getitem  # For `map`, which then runs no Python for each array.


def regions_between(low: Indices, high: Indices) -> list[Region]:
    """A region for each row of starts and stops."""
    return list(zip(*map(map, itertools.repeat(slice), low.T.tolist(), high.T.tolist()), strict=True))
