"""Rows of an array, held in RAM."""

from typing import Self

import numpy as np

from chunkstore.core import Array, Indices, Mapper, ranges
from chunkstore.pixels import Spans, allocate
from chunkstore.storage.grid import ChunkGrid
from chunkstore.storage.reader import SLAB_BYTES, ArrayReader, Fetched


class MemoryReader(ArrayReader):
    """Its rows are numbered from 0, whichever of the array's they are. `grid` remains the whole array's."""

    is_in_memory = True

    def __init__(self, grid: ChunkGrid, values: Array) -> None:
        self.grid, self._values = grid, values

    @classmethod
    def of(cls, reader: ArrayReader, starts: Indices, stops: Indices, check: bool | None, mapper: Mapper) -> Self:
        """Runs of rows, end to end."""
        grid = reader.grid
        if not (total := int((stops - starts).sum())):
            return cls(grid, np.empty((0, *grid.shape[1:]), grid.dtype))
        apart = starts[1:] != stops[:-1]
        starts, stops = starts[np.append(True, apart)], stops[np.append(apart, True)]
        ends = np.cumsum(stops - starts)

        def slab(low: int, high: int) -> Array:
            first, last = np.searchsorted(ends, [low, high - 1], side="right").tolist()
            lows, highs = starts[first : last + 1].copy(), stops[first : last + 1].copy()
            lows[0] = stops[first] - (ends[first] - low)
            highs[-1] -= ends[last] - high
            if len(grid.shape) == 1 and not grid.dtype.hasobject:
                return reader.runs(lows, highs, check)
            return reader.rows(ranges(lows, highs - lows), check)

        step = max(1, SLAB_BYTES // (grid.row_bytes * grid.chunks[0])) * grid.chunks[0]
        if total <= step:
            return cls(grid, slab(0, total).copy())  # Out of the pool, which is for what is soon done with.
        values = np.empty((total, *grid.shape[1:]), grid.dtype)

        def fill(low: int) -> None:
            values[low : low + step] = slab(low, min(low + step, total))

        list(mapper(fill, range(0, total, step)))
        return cls(grid, values)

    def rows(self, indices: Indices, check: bool | None = None) -> Array:
        if self.grid.dtype.hasobject:
            return self._values.take(indices, axis=0)
        out, size = allocate((len(indices), *self.grid.shape[1:]), self.grid.dtype), self.grid.row_bytes
        spans = Spans.within(self._values, indices * size, np.full(len(indices), size))
        spans.copy_into(out, np.arange(len(indices)) * size)
        return out

    def runs(self, starts: Indices, stops: Indices, check: bool | None = None) -> Array:
        return self._spans(starts, stops).join().view(self.grid.dtype)

    def spans(self, starts: Indices, stops: Indices, check: bool | None = None) -> Fetched:
        yield slice(None), self._spans(starts, stops)

    def _spans(self, starts: Indices, stops: Indices) -> Spans:
        itemsize = self._values.itemsize
        return Spans.within(self._values, starts * itemsize, (stops - starts) * itemsize)
