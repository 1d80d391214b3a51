"""Rows of an array, held in RAM."""

import contextlib
import contextvars
import os
import re
from collections.abc import Iterator
from typing import Self

import numpy as np

from chunkstore.core import Array, Indices, Mapper, StoreError, byte_size, digest, ranges
from chunkstore.io import share_bytes, system
from chunkstore.pixels import Spans, allocate
from chunkstore.storage.grid import ChunkGrid
from chunkstore.storage.reader import SLAB_BYTES, ArrayReader, Fetched

SHARED_FROM_BYTES = 256 * 1024  # Linux has 4,096 segments for all programs, so labels and the like are not worth one.
# How torchrun, Open MPI, MPICH and Slurm tell the ranks on this machine. Slurm's may read "8(x2),4".
LOCAL_RANKS_VARIABLES = (
    "LOCAL_WORLD_SIZE",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "SLURM_STEP_TASKS_PER_NODE",
)

_is_preloading = contextvars.ContextVar("is_preloading", default=False)


@contextlib.contextmanager
def preloading() -> Iterator[None]:
    """Within the block, loads are preloads: large arrays are checked to fit, and shared between processes."""
    token = _is_preloading.set(True)
    try:
        with system.explain_shortages():
            yield
    finally:
        _is_preloading.reset(token)


def check_fits(name: str, needed: int, is_shared: bool, loaded: int = 0) -> None:
    """Raise if a preload would not fit in memory. Other processes may have loaded up to `loaded` bytes of it."""
    stated = (re.match(r"\d+", os.environ.get(variable, "")) for variable in LOCAL_RANKS_VARIABLES)
    copies = 1 if is_shared else next((int(found[0]) for found in stated if found), 1)
    if (available := system.available_memory()) is not None and needed * copies - loaded > available:
        each = f" in each of {copies} ranks, which cannot share it here" if copies > 1 else ""
        raise StoreError(
            f"{name} needs {byte_size(needed)} of memory to preload{each}, and {byte_size(available)} is free; "
            "read it lazily, or choose fewer fields"
        )


class MemoryReader(ArrayReader):
    """Chosen rows of an array in RAM, renumbered from 0. `grid` still describes the whole array."""

    is_in_memory = True

    def __init__(self, grid: ChunkGrid, values: Array) -> None:
        self.grid, self.values = grid, values

    @classmethod
    def of(cls, reader: ArrayReader, starts: Indices, stops: Indices, check: bool | None, mapper: Mapper) -> Self:
        """Load the rows from each start to its stop, concatenated."""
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
        shape, size = (total, *grid.shape[1:]), total * grid.row_bytes

        def fill(values: Array) -> Array:
            list(mapper(lambda low: np.copyto(values[low : low + step], slab(low, min(low + step, total))), firsts))
            return values

        def fill_shared(memory: Array) -> None:
            check_fits("it", size, is_shared=True)
            fill(memory.view(grid.dtype).reshape(shape))

        firsts = range(0, total, step)
        if _is_preloading.get() and reader.identify and size >= SHARED_FROM_BYTES and not grid.dtype.hasobject:
            key = f"{reader.identify()} {grid} {digest(starts)} {digest(stops)}"
            if (memory := share_bytes(key, size, fill_shared)) is not None:
                return cls(grid, memory.view(grid.dtype).reshape(shape))
            check_fits("it", size, is_shared=False)
        if total <= step:
            return cls(grid, slab(0, total).copy())  # Copy out of the pool, which is for short-lived arrays.
        return cls(grid, fill(np.empty(shape, grid.dtype)))

    def rows(self, indices: Indices, check: bool | None = None) -> Array:
        if self.grid.dtype.hasobject:
            return self.values.take(indices, axis=0)
        out, size = allocate((len(indices), *self.grid.shape[1:]), self.grid.dtype), self.grid.row_bytes
        spans = Spans.within(self.values, indices * size, np.full(len(indices), size))
        spans.copy_into(out, np.arange(len(indices)) * size)
        return out

    def runs(self, starts: Indices, stops: Indices, check: bool | None = None) -> Array:
        return self._spans(starts, stops).join().view(self.grid.dtype)

    def spans(self, starts: Indices, stops: Indices, check: bool | None = None) -> Fetched:
        yield slice(None), self._spans(starts, stops)

    def _spans(self, starts: Indices, stops: Indices) -> Spans:
        itemsize = self.values.itemsize
        return Spans.within(self.values, starts * itemsize, (stops - starts) * itemsize)
