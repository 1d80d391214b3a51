"""How an array is cut into chunks."""

import itertools
import math
import operator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from chunkstore.core import Region, Shape

MAX_CHUNK_BYTES = 1024 * 1024
MAX_TILE_BYTES = 64 * 1024 * 1024  # For the tiles that users choose. It holds a plane of 4096×4096 float32.
TILE_BYTES = 32 * 1024  # Large enough to compress and decode well, small enough that a crop reads little extra.
SMALL_CHUNK_BYTES = 16 * 1024  # A shuffled read of one small sample decodes this much.
PIXEL_RUN_BYTES = 64 * 1024  # Ragged and encoded images are read many chunks at a time, so theirs can be larger.
MAX_CHUNK_ROWS = 1024  # Keeps a small store of many scalar fields small.
# Large enough that a data set is few files, small enough to be one task of a cluster. An append keeps a store's own.
SHARD_BYTES = 256 * 1024 * 1024


@dataclass(frozen=True)
class ChunkGrid:
    """An array and its chunks, which are numbered in C order. A row is one step along the first axis."""

    shape: Shape
    chunks: Shape
    dtype: np.dtype[Any]

    @cached_property
    def counts(self) -> Shape:
        """The number of chunks along each axis."""
        return tuple(-(-size // chunk) for size, chunk in zip(self.shape, self.chunks, strict=True))

    @cached_property
    def tiles(self) -> int:
        """The number of chunks that one row is spread over."""
        return math.prod(self.counts[1:])

    @property
    def count(self) -> int:
        return self.counts[0] * self.tiles

    @cached_property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    @cached_property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunks) * self.dtype.itemsize

    @cached_property
    def holds_whole_rows(self) -> bool:
        return self.chunks[1:] == self.shape[1:]

    @cached_property
    def full_count(self) -> int:
        """The number of full chunks, which an append cannot change."""
        return self.shape[0] // self.chunks[0] * self.tiles

    def corner(self, chunk: int) -> Shape:
        return tuple(map(operator.mul, coordinates(chunk, self.counts), self.chunks))

    @cached_property
    def tile_regions(self) -> list[Region]:
        """The part of a row that each of its chunks holds."""
        sizes = zip(self.shape[1:], self.chunks[1:], strict=True)
        by_axis = [[slice(start, min(start + side, size)) for start in range(0, size, side)] for size, side in sizes]
        return list(itertools.product(*by_axis))


def coordinates(number: int, counts: Shape) -> Shape:
    """The coordinates of the cell with this number, in C order, in a grid that has `counts` along each axis."""
    steps = []
    for count in counts[:0:-1]:
        number, step = divmod(number, count)
        steps.append(step)
    return (number, *reversed(steps))


def row_chunks(row_shape: Shape, itemsize: int) -> Shape:
    """The chunk shape for rows that are read one by one: several small rows, one row, or a tile of a large one."""
    row_bytes = math.prod(row_shape) * itemsize
    if row_bytes <= MAX_CHUNK_BYTES:
        return (max(1, min(SMALL_CHUNK_BYTES // row_bytes, MAX_CHUNK_ROWS)), *row_shape)
    tile = list(row_shape)
    while math.prod(tile) * itemsize > TILE_BYTES:
        longest = tile.index(max(tile))
        tile[longest] = -(-tile[longest] // 2)  # Halving leaves the least padding at the edges.
    return (1, *tile)


def shard_shape(grid: ChunkGrid) -> Shape:
    """A shard is a run of whole rows. Its index takes 16 bytes a chunk, so small chunks make smaller shards."""
    chunks = min(SHARD_BYTES // grid.chunk_bytes, grid.chunk_bytes // 4)
    counts = (max(1, chunks // grid.tiles), *grid.counts[1:])
    return tuple(count * size for count, size in zip(counts, grid.chunks, strict=True))
