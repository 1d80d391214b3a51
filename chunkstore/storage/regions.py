"""Reading regions of many pictures in few calls."""

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from chunkstore.core import Array, Indices, Region, Shape, groups, ranges, regions_between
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

    The tiles of many regions are read in one call. A layer is all of a region's tiles at one step along the first
    axis. Neighbouring regions whose layers are alike are stacked on one canvas, so that one call puts them in place.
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
    tile_bytes = math.prod(tile) * dtype.itemsize
    canvases = list(_canvases(spans, tile_bytes))
    sizes = [depth * math.prod(canvas.steps) for canvas in canvases for depth in canvas.depths]
    stacks = _read_ahead(read_tiles, ids, np.array(sizes, np.int64), tile_bytes)
    # From (layers, steps, ..., sizes, ...) to (layers, size, step, size, ...).
    order = list(itertools.chain(*((at, at + len(tile)) for at in range(len(tile)))))
    for rows, steps, depths in canvases:
        canvas = np.empty((sum(depths), tile[0], *itertools.chain(*zip(steps, tile[1:], strict=True))), dtype)
        for top, bottom in itertools.pairwise([0, *itertools.accumulate(depths)]):
            canvas[top:bottom] = next(stacks).reshape(-1, *steps, *tile).transpose(order)
        starts = low[rows] % tile
        starts[:, 0] += (np.cumsum(spans[rows, 0]) - spans[rows, 0]) * tile[0]
        pixels = canvas.reshape(len(canvas) * tile[0], *map(operator.mul, steps, tile[1:]))
        yield from map(pixels.__getitem__, regions_between(starts, starts + high[rows] - low[rows]))


class _Canvas(NamedTuple):
    rows: slice  # Its regions.
    steps: list[int]  # The tiles of a layer, along each further axis.
    depths: list[int]  # Its layers, as many at a time as fill a slab.


def _canvases(spans: Indices, tile_bytes: int) -> Iterator[_Canvas]:
    slab_numbers = (np.cumsum(spans.prod(axis=1)) - 1) * tile_bytes // SLAB_BYTES
    stop = 0
    for (_, *steps), alike in itertools.groupby(np.column_stack([slab_numbers, spans[:, 1:]]).tolist()):
        start, stop = stop, stop + len(list(alike))
        depth, most = int(spans[start:stop, 0].sum()), max(1, SLAB_BYTES // (math.prod(steps) * tile_bytes))
        yield _Canvas(slice(start, stop), steps, [min(most, depth - top) for top in range(0, depth, most)])


def _read_ahead(
    read_tiles: Callable[[Indices], Array], ids: Indices, sizes: Indices, tile_bytes: int
) -> Iterator[Array]:
    """Stacks of tiles, of these sizes."""
    ends = np.cumsum(sizes)
    for _, slab in groups((ends - 1) * tile_bytes // SLAB_BYTES):
        start = ends[slab[0]] - sizes[slab[0]]
        tiles = read_tiles(ids[start : ends[slab[-1]]])
        yield from (tiles[low:high] for low, high in itertools.pairwise([0, *(ends[slab] - start).tolist()]))
