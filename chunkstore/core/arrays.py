"""Small operations on arrays."""

import itertools
from collections.abc import Iterator

import numpy as np

from chunkstore.core.schema import Array, Indices


def as_bytes(array: Array) -> Array:
    """A flat view of a C-contiguous array's bytes."""
    return array.reshape(-1).view(np.uint8)


def groups(keys: Indices) -> Iterator[tuple[int, Indices]]:
    """Yield each distinct key, in rising order, with the positions where it occurs."""
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    starts = [0, *(np.flatnonzero(ordered[1:] != ordered[:-1]) + 1).tolist()] if len(keys) else []
    for key, start, stop in zip(ordered[starts].tolist(), starts, [*starts[1:], len(keys)], strict=False):
        yield key, order[start:stop]


def ranges(starts: Indices, counts: Indices) -> Indices:
    """Concatenate `range(start, start + count)` for each start and count."""
    return np.asarray(np.arange(counts.sum()) + np.repeat(starts - (np.cumsum(counts) - counts), counts))


def cells(counts: Indices) -> tuple[Indices, Indices]:
    """List the cells of several grids in C order, as grid numbers and coordinates. `counts` has a row per grid."""
    totals = counts.prod(axis=1)
    owners, within = np.repeat(np.arange(len(counts)), totals), ranges(np.zeros_like(totals), totals)
    coordinates, counts = np.empty((len(owners), counts.shape[1]), np.int64), counts[owners]
    for axis in reversed(range(counts.shape[1])):
        within, coordinates[:, axis] = np.divmod(within, counts[:, axis])
    return owners, coordinates


def runs_within(sizes: Indices, most: int) -> list[slice]:
    """Split `sizes` into consecutive slices that each add up to at most `most`, or hold a single item."""
    stops, edges = sizes.cumsum(), [0]
    while (start := edges[-1]) < len(sizes):
        edges.append(max(start + 1, int(stops.searchsorted(stops[start] - sizes[start] + most, "right"))))
    return list(itertools.starmap(slice, itertools.pairwise(edges)))
