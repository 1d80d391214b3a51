"""Reading regions of many pictures in few calls."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from chunkstore.core import Array, Indices, Region, Shape
from chunkstore.storage.grid import PIXEL_RUN_BYTES

SLAB_BYTES = 8 * 1024 * 1024  # What one thread loads at a time.


def shape_of(region: Region) -> Shape:
    return tuple([part.stop - part.start for part in region])


def packed(sizes: list[int], most: int) -> list[int]:
    """The edges of runs of the sizes. No run adds up to more than `most`, unless one size does."""
    edges, total = [0], 0
    for at, size in enumerate(sizes):
        if total and size and total + size > most:
            edges.append(at)
            total = 0
        total += size
    return [*edges, len(sizes)]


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
