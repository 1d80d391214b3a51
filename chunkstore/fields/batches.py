"""One field of a batch that was read in parts."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from chunkstore.core import Indices
from chunkstore.pixels import LazyImages


def interleave(parts: Sequence[tuple[Indices, Any]]) -> Any:
    """Merge parts into batch order. Each has its rows in the batch, and an array, a list or `LazyImages`."""
    values, rows = [each for _, each in parts], np.concatenate([rows for rows, _ in parts])
    order = np.empty_like(rows)
    order[rows] = np.arange(len(order))
    if isinstance(values[0], list):
        return list(map(list(itertools.chain(*values)).__getitem__, order.tolist()))
    if isinstance(values[0], LazyImages):
        return LazyImages.concatenate(values)[order]
    joined = np.empty((len(rows), *values[0].shape[1:]), values[0].dtype)
    for own, each in parts:
        joined[own] = each
    return joined
