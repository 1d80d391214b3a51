"""Picking a random class of a mask, and then a random voxel of it, without reading the whole mask each time."""

import math
from collections.abc import Hashable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from chunkstore.core import Array, Indices, Shape, piece_regions
from chunkstore.io import Cache
from chunkstore.pixels import LazyImages, PixelPlan, read_region, read_windows
from chunkstore.transforms.engine.batch import Batch

BLOCK_BITS = 14  # Blocks of 128² or 16³ voxels: each is cheap to read again, and a scan has only thousands of them.
KEPT_BYTES = 256 * 1024 * 1024
SLAB_VOXELS = 16 * 1024 * 1024  # How much of a mask is read at a time.


class _VoxelCounts(NamedTuple):
    """How many voxels of each class lie in each block of a mask. There is an entry for each pair, sorted by class."""

    values: Array  # The value of each class.
    firsts: Indices  # The first entry of each class, and then the number of entries.
    blocks: Indices  # The block of each entry, numbered in C order.
    before: Indices  # How many voxels the earlier entries hold, and then the total.

    def draw(self, for_class: float, for_voxel: float) -> tuple[int, float, int]:
        """Pick a voxel from two random numbers. Returns its block, its value, and its rank among that value there."""
        chosen = int(for_class * len(self.values))
        first, stop = self.before[self.firsts[chosen : chosen + 2]].tolist()
        voxel = first + int(for_voxel * (stop - first))
        entry = self.before.searchsorted(voxel, "right") - 1
        return self.blocks[entry], self.values[chosen], voxel - self.before[entry]


# The counts of stored masks, so that a later draw reads only one block.
_known: Cache[Hashable, _VoxelCounts] = Cache(KEPT_BYTES, lambda counts: sum(each.nbytes + 256 for each in counts))


def draw_foreground(
    batch: Batch, name: str, ignored: Sequence[int], rows: Indices, drawn: Array
) -> tuple[Array, dict[str, Indices]]:
    """Pick a foreground voxel in each of `rows`. Returns, for every row, whether one was found and where.

    `drawn` has two random numbers for each row of the batch.
    """
    plan = batch.columns[name]
    if len(rows) and not plan.is_empty:
        plan = batch.columns[name] = PixelPlan.of(batch.materialize(name), plan.final_axes, plan.nodata)
    masks, axes = plan.source, plan.axes
    side = 1 << BLOCK_BITS // sum(axis in "ZYX" for axis in axes)
    block = tuple(side if axis in "ZYX" else 1 for axis in axes)
    ignore = (0, *ignored, *([] if plan.nodata is None else [plan.nodata]))
    found, coordinates, draws = np.zeros(len(batch), bool), np.zeros((len(batch), len(axes)), np.int64), []
    for row in rows.tolist():
        count, key = partial(_count_voxels, masks, row, axes, block, ignore), masks.key(row)
        counts = count() if key is None else _known.load((key, axes, ignore), count)
        if len(counts.values):
            number, value, rank = counts.draw(*drawn[row])
            found[row], coordinates[row] = True, np.unravel_index(number, -(-masks.shapes[row] // block))
            draws.append((row, value, rank))
    if draws:
        coordinates *= block
        low = coordinates[found]
        windows = read_windows(masks[found], low, np.minimum(low + block, masks.shapes[found]))
        for window, (row, value, rank) in zip(windows, draws, strict=True):
            voxel = np.flatnonzero(_to_classes(window, ignore) == value)[rank]
            coordinates[row] += np.unravel_index(voxel, window.shape)
    return found, dict(zip(axes, coordinates.T, strict=True))


def _to_classes(mask: Array, ignore: Sequence[float]) -> Array:
    """A mask's values as classes. Fractions round away from zero, so a soft mask is one class. NaN is background."""
    if mask.dtype.kind != "f":
        return mask
    return np.where(np.isin(mask, ignore) | np.isnan(mask), 0, np.copysign(np.ceil(np.abs(mask)), mask))


def _count_voxels(masks: LazyImages, row: int, axes: str, block: Shape, ignore: Sequence[float]) -> _VoxelCounts:
    shape = tuple(masks.shapes[row].tolist())
    grid, entries = tuple(-(-masks.shapes[row] // block)), [(np.zeros(0, masks.dtype), *np.zeros((2, 0), np.int64))]
    for region in piece_regions(shape, block, SLAB_VOXELS):
        values, coordinates, counts = _count_in_blocks(_to_classes(read_region(masks, row, region), ignore), block)
        corner = np.array([part.start for part in region]) // block
        kept = ~np.isin(values, ignore)
        entries.append((values[kept], np.ravel_multi_index(tuple((coordinates[kept] + corner).T), grid), counts[kept]))
    values, blocks, counts = map(np.concatenate, zip(*entries, strict=True))
    # Where a mask has a plane for each class or object, equal values in different planes are different classes.
    planes = np.zeros_like(blocks)
    for axis, size, index in zip(axes, grid, np.unravel_index(blocks, [max(1, size) for size in grid]), strict=True):
        planes = planes * size + index if axis in "CN" else planes
    order = np.lexsort((blocks, values, planes))
    values, planes, is_first = values[order], planes[order], np.ones(len(order) + 1, bool)
    is_first[1:-1] = (values[1:] != values[:-1]) | (planes[1:] != planes[:-1])
    firsts = np.flatnonzero(is_first)
    return _VoxelCounts(values[firsts[:-1]], firsts, blocks[order], np.concatenate([[0], counts[order].cumsum()]))


def _count_in_blocks(slab: Array, block: Shape) -> tuple[Array, Indices, Indices]:
    """For each value in each block that is not all zero: the value, the block's coordinates, and the count."""
    slab = np.pad(slab, [(0, -size % side) for size, side in zip(slab.shape, block, strict=True)])
    split = slab.reshape([each for size, side in zip(slab.shape, block, strict=True) for each in (size // side, side)])
    by_block = split.transpose(*range(0, split.ndim, 2), *range(1, split.ndim, 2))
    lines = by_block.reshape(-1, math.prod(block))
    occupied = np.flatnonzero(lines.any(axis=1))
    lines = np.sort(lines[occupied], axis=1, kind="stable" if slab.itemsize == 1 else None)  # Bytes sort by radix.
    is_first = np.ones(lines.shape, bool)
    is_first[:, 1:] = lines[:, 1:] != lines[:, :-1]
    starts = np.flatnonzero(is_first)
    coordinates = np.column_stack(np.unravel_index(occupied[starts // lines.shape[1]], by_block.shape[: slab.ndim]))
    return lines.ravel()[starts], coordinates, np.diff(starts, append=lines.size)
