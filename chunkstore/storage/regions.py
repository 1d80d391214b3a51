"""Reading regions of many pictures in few calls."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from chunkstore.core import Array, Indices, Region, Shape, groups, part_of, ranges, regions_between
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

    The tiles of a slab of regions are read in one call, and those of neighbours of one size put in place in another.
    """
    bounds = np.array([[(part.start, part.stop) for part in region] for region in regions], np.int64)
    low, high = bounds.reshape(len(regions), len(tile), 2).transpose(2, 0, 1)
    spans = -(-high // tile) - low // tile
    nbytes = spans.prod(axis=1) * math.prod(tile) * dtype.itemsize
    is_banded = (nbytes > SLAB_BYTES) & (spans[:, 0] > 1)
    # A region larger than a slab begins one by its size, and is made to end it.
    for _, rows in groups((np.cumsum(nbytes) - 1) // SLAB_BYTES + np.cumsum(is_banded) - is_banded):
        if not is_banded[at := rows[0]]:
            yield from _from_slab(read_tiles, tile, origins[rows], counts[rows], low[rows], high[rows])
            continue
        pixels = np.empty(high[at] - low[at], dtype)
        step = max(1, SLAB_BYTES * spans[at, 0] // nbytes[at]) * tile[0]
        for top in range(low[at, 0] // tile[0] * tile[0], high[at, 0], step):
            start, stop = low[rows], high[rows]
            start[0, 0], stop[0, 0] = max(top, low[at, 0]), min(top + step, high[at, 0])
            band = slice(start[0, 0] - low[at, 0], stop[0, 0] - low[at, 0])
            [pixels[band]] = _from_slab(read_tiles, tile, origins[rows], counts[rows], start, stop)
        yield pixels


def _from_slab(
    read_tiles: Callable[[Indices], Array], tile: Shape, origins: Indices, counts: Indices, low: Indices, high: Indices
) -> Iterator[Array]:
    first, spans = low // tile, -(-high // tile) - low // tile
    totals = spans.prod(axis=1)
    owners = np.repeat(np.arange(len(spans)), totals)
    within, ids, stride = ranges(np.zeros_like(origins), totals), origins[owners], np.ones_like(owners)
    for axis in reversed(range(len(tile))):
        within, step = np.divmod(within, spans[owners, axis])
        ids += (first[owners, axis] + step) * stride
        stride *= counts[owners, axis]
    # A line is what lies together both in a tile and in a picture: from the last axis that is cut, on.
    cut = max(np.flatnonzero((spans > 1).any(axis=0)).tolist(), default=0)
    lines = read_tiles(ids).reshape(-1, *tile[cut:])
    if not len(lines):
        yield from (np.empty(size, lines.dtype) for size in high - low)
        return
    starts, sizes, places, stop = low % tile, high - low, np.cumsum(totals) - totals, 0
    for size, alike in itertools.groupby(sizes.tolist()):
        rows = slice(stop, stop := stop + len(list(alike)))
        numbers = _line_numbers(tile[:cut], size[:cut], places[rows], spans[rows], starts[rows])
        # A region that spans fewer tiles than its neighbours gets lines that are then cut off.
        canvas = lines.take(numbers, axis=0, mode="clip")
        canvas = canvas.reshape(*numbers.shape[:-1], numbers.shape[-1] * tile[cut], *tile[cut + 1 :])
        starts[rows, :cut] = 0
        yield from map(part_of, canvas, regions_between(starts[rows], starts[rows] + size))


def _line_numbers(tile: Shape, size: list[int], places: Indices, spans: Indices, starts: Indices) -> Indices:
    """By region, by each axis before the lines', and by tile along that one. `places` are the regions' first tiles."""
    lines_a_tile = math.prod(tile)
    numbers = (places[:, None] + np.arange(spans[:, len(tile)].max())) * lines_a_tile
    for axis in reversed(range(len(tile))):
        step, within = np.divmod(starts[:, axis, None] + np.arange(size[axis]), tile[axis])
        ahead = step * spans[:, axis + 1 :].prod(axis=1)[:, None] * lines_a_tile + within * math.prod(tile[axis + 1 :])
        numbers = numbers[:, None] + ahead.reshape(*ahead.shape, *[1] * (numbers.ndim - 1))
    return np.asarray(numbers)
