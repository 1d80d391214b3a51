"""Rows of an array, held in RAM."""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from chunkstore.core import Array, Indices, Mapper, Region, as_bytes, part_of, ranges
from chunkstore.io import MappedRanges
from chunkstore.storage.grid import Grid
from chunkstore.storage.reader import ArrayReader
from chunkstore.storage.regions import SLAB_BYTES


class MemoryReader(ArrayReader):
    """Its rows are numbered from 0, whichever of the array's they are. `grid` remains the whole array's."""

    def __init__(self, grid: Grid, values: Array) -> None:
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
            return cls(grid, slab(0, total))
        values = np.empty((total, *grid.shape[1:]), grid.dtype)

        def fill(low: int) -> None:
            values[low : low + step] = slab(low, min(low + step, total))

        list(mapper(fill, range(0, total, step)))
        return cls(grid, values)

    def rows(self, indices: Indices, check: bool | None = None) -> Array:
        return self._values.take(indices, axis=0)

    def regions(self, indices: Indices, regions: Sequence[Region], check: bool | None = None) -> Iterator[Array]:
        return map(part_of, map(self._values.__getitem__, indices.tolist()), regions)

    def mapped(self, indices: Indices, check: bool | None = None) -> list[MappedRanges] | None:
        return [MappedRanges(as_bytes(self._values), indices * self.grid.row_bytes)]

    def _views(self, starts: Indices, stops: Indices) -> list[Array]:
        return [self._values[start:stop] for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)]

    def runs(self, starts: Indices, stops: Indices, check: bool | None = None) -> Array:
        return np.concatenate([self._values[:0], *self._views(starts, stops)])

    def checked_runs(self, starts: Indices, stops: Indices) -> list[bytes]:
        return [view.tobytes() for view in self._views(starts, stops)]
