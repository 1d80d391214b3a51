"""The base of ragged, text, tiled and encoded fields, whose every sample is a run of rows in one array."""

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from chunkstore.core import MAX_SAMPLE_BYTES, Array, DamageError, Indices, Mapper, Shape, as_bytes, varies
from chunkstore.fields.column import Column, FieldAppender, Part
from chunkstore.storage import ArrayAppender, ArrayReader, ChunkGrid, FieldRecord, MemoryReader

DATA, OFFSETS, SHAPES = range(3)


def run_parts(dtype: DTypeLike, chunk_bytes: int, dimensions: int, is_compressed: bool = True) -> list[Part]:
    data = ChunkGrid((0,), (chunk_bytes // np.dtype(dtype).itemsize,), np.dtype(dtype))
    return [Part("/data", data, is_compressed), *index_parts(dimensions)]


def index_parts(dimensions: int) -> list[Part]:
    return [Part.of_rows("/offsets", (), np.int64), Part.of_rows("/shapes", (dimensions,), np.int64)]


def read_bounds(data: ArrayReader, offsets: ArrayReader, indices: Indices, check: bool | None) -> Indices:
    """Each sample's start and stop in `data`, as an array of shape (2, samples)."""
    starts, stops = bounds = offsets.rows(np.concatenate([indices, indices + 1]), check).reshape(2, -1)
    sound = (starts >= 0) & (starts <= stops) & (stops <= data.grid.shape[0])
    if not (sound & (stops - starts <= MAX_SAMPLE_BYTES)).all():
        raise DamageError("its offsets are out of order")
    return bounds


def load_runs(
    data: ArrayReader, offsets: ArrayReader, indices: Indices, check: bool | None, mapper: Mapper
) -> tuple[MemoryReader, MemoryReader]:
    """Load these samples' runs into RAM, and return readers for the values and their new offsets."""
    starts, stops = read_bounds(data, offsets, indices, True)
    held = MemoryReader.of(data, starts, stops, check, mapper)
    return held, MemoryReader(offsets.grid, np.append(0, np.cumsum(stops - starts)))


class RunAppender(FieldAppender):
    def __init__(self, record: FieldRecord, arrays: Sequence[ArrayAppender]) -> None:
        super().__init__(record, arrays)
        if not arrays[OFFSETS].rows:
            arrays[OFFSETS].add(bytes(8))  # Offsets begin with 0.

    def rows_of(self, shapes: Sequence[Shape]) -> Indices:
        return np.array([math.prod(shape) for shape in shapes], np.int64)

    def index(self, shapes: Iterable[Shape], decoded_shapes: Sequence[Shape] | None) -> None:
        if not (shapes := list(shapes)):
            return
        ends = np.cumsum(self.rows_of(shapes))
        self.arrays[OFFSETS].add(as_bytes(ends + (self.arrays[DATA].rows - ends[-1])))
        self.arrays[SHAPES].add(as_bytes(np.array(shapes, np.int64)))
        if varies(self._record.field):
            by_axis = list(zip(*(decoded_shapes or shapes), *(self._record.shape_range or ()), strict=True))
            self._record = replace(self._record, shape_range=(tuple(map(min, by_axis)), tuple(map(max, by_axis))))


class RunColumn(Column):
    appender = RunAppender

    @staticmethod
    def row_counts(length: int) -> list[int | None]:
        return [None, length + 1, length]

    def _bounds(self, indices: Indices, check: bool | None) -> Indices:
        return read_bounds(self.data, self.arrays[OFFSETS], indices, check)

    def _runs(self, starts: Indices, stops: Indices, check: bool | None) -> tuple[Array, Iterator[tuple[int, int]]]:
        """The samples end to end, and the bounds of each."""
        return self.data.runs(starts, stops, check), itertools.pairwise([0, *np.cumsum(stops - starts).tolist()])

    def sizes(self, indices: Indices) -> Indices:
        starts, stops = self._bounds(indices, True)
        return np.asarray((stops - starts) * self.data.grid.row_bytes)

    def load(self, indices: Indices, check: bool | None, mapper: Mapper) -> Self:
        shapes = MemoryReader.of(self.arrays[SHAPES], indices, indices + 1, check, mapper)
        return replace(self, arrays=(*load_runs(self.data, self.arrays[OFFSETS], indices, check, mapper), shapes))

    def samples_in(self, part: int, rows: range) -> range:
        offsets = self.arrays[OFFSETS]
        samples = range(offsets.grid.shape[0])
        if part == SHAPES:
            return rows
        if part == OFFSETS:  # Each ends one sample and begins the next.
            return range(max(0, rows.start - 1), min(rows.stop, len(samples) - 1))

        def offset(sample: int) -> int:
            return int(offsets.rows(np.array([sample]), check=True)[0])

        first = bisect.bisect_right(samples, rows.start, key=offset) - 1
        return range(first, bisect.bisect_left(samples, rows.stop, key=offset))
