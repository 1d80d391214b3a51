"""Reading regions of many pictures in few calls."""

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from chunkstore.core import Array, Indices, Region, Shape, groups, ranges
from chunkstore.storage.grid import PIXEL_RUN_BYTES

SLAB_BYTES = 8 * 1024 * 1024  # What one thread loads at a time.


def shape_of(region: Region) -> Shape:
    return tuple([part.stop - part.start for part in region])


def slabs(regions: Sequence[Region], itemsize: int) -> Iterator[slice]:
    """Runs of regions to read in one call."""
    start = total = 0
    for stop, region in enumerate(regions, start=1):
        total += math.prod(shape_of(region)) * itemsize
        if total >= SLAB_BYTES or stop == len(regions):
            yield slice(start, stop)
            start, total = stop, 0


class _Bands(NamedTuple):
    """A region widened to whole steps along the first axis whose steps are short, so that it is a few runs."""

    widened: Region
    wanted: Region  # Within the widened region.
    starts: list[int]
    length: int


def _bands(origin: int, shape: Shape, region: Region, itemsize: int) -> _Bands:
    steps = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    axis = next(axis for axis, step in enumerate(steps) if step * itemsize <= PIXEL_RUN_BYTES)
    starts = [origin + region[axis].start * steps[axis]]
    for part, step in zip(region[:axis], steps, strict=False):
        starts = [start + at * step for start in starts for at in range(part.start, part.stop)]
    widened = (*region[: axis + 1], *(slice(0, size) for size in shape[axis + 1 :]))
    wanted = (slice(None),) * (axis + 1) + region[axis + 1 :]
    return _Bands(widened, wanted, starts, math.prod(shape_of(widened)[axis:]))


def flat_regions(
    read_runs: Callable[[Indices, Indices], Array],
    itemsize: int,
    origins: Indices,
    shapes: Sequence[Shape],
    regions: Sequence[Region],
) -> Iterator[Array]:
    """Regions of pictures that lie in C order among flat values, each from its origin on."""
    bands = [_bands(*picture, itemsize) for picture in zip(origins.tolist(), shapes, regions, strict=True)]
    for slab in slabs([each.widened for each in bands], itemsize):
        runs = np.array([(start, start + each.length) for each in bands[slab] for start in each.starts], np.int64)
        flat, stop = read_runs(*runs.T), 0
        for each in bands[slab]:
            start, stop = stop, stop + each.length * len(each.starts)
            yield flat[start:stop].reshape(shape_of(each.widened))[each.wanted]


def tiled_regions(
    read_tiles: Callable[[Indices], Array],
    tile: Shape,
    dtype: np.dtype[Any],
    origins: Indices,
    counts: Indices,
    regions: Sequence[Region],
) -> Iterator[Array]:
    """Regions of pictures whose tiles are numbered in C order, each from its origin on, with `counts` along each axis.

    The tiles of many regions are read in one call. They are put in place a layer at a time: all of a region's tiles
    at one step along the first axis.
    """
    bounds = np.array([[(part.start, part.stop) for part in region] for region in regions], np.int64)
    low, high = bounds.reshape(len(regions), len(tile), 2).transpose(2, 0, 1)
    first, spans = low // tile, -(-high // tile) - low // tile
    owners = np.repeat(np.arange(len(spans)), spans.prod(axis=1))
    within, ids, stride = ranges(np.zeros_like(origins), spans.prod(axis=1)), origins[owners], np.ones_like(owners)
    for axis in reversed(range(len(tile))):
        within, step = np.divmod(within, spans[owners, axis])
        ids += (first[owners, axis] + step) * stride
        stride *= counts[owners, axis]
    layers = _layers(
        read_tiles, ids, np.repeat(spans[:, 1:].prod(axis=1), spans[:, 0]), math.prod(tile) * dtype.itemsize
    )
    # From (steps, ..., rows, sizes, ...) to (rows, step, size, step, size, ...).
    order = [len(tile) - 1, *itertools.chain(*((at, at + len(tile)) for at in range(len(tile) - 1)))]
    for (depth, *steps), starts, sizes in zip(
        spans.tolist(), (low % tile).tolist(), (high - low).tolist(), strict=True
    ):
        canvas = np.empty((sizes[0], *itertools.chain(*zip(steps, tile[1:], strict=True))), dtype)
        for top in range(-starts[0], depth * tile[0] - starts[0], tile[0]):
            layer = next(layers).reshape(*steps, *tile).transpose(order)
            canvas[max(top, 0) : top + tile[0]] = layer[max(-top, 0) : sizes[0] - top]
        wanted = (slice(start, start + size) for start, size in zip(starts[1:], sizes[1:], strict=True))
        yield canvas.reshape(sizes[0], *map(operator.mul, steps, tile[1:]))[(slice(None), *wanted)]


def _layers(read_tiles: Callable[[Indices], Array], ids: Indices, sizes: Indices, tile_bytes: int) -> Iterator[Array]:
    ends = np.cumsum(sizes)
    for _, slab in groups((ends - 1) * tile_bytes // SLAB_BYTES):
        start = ends[slab[0]] - sizes[slab[0]]
        tiles = read_tiles(ids[start : ends[slab[-1]]])
        yield from (tiles[low:high] for low, high in itertools.pairwise([0, *(ends[slab] - start).tolist()]))
