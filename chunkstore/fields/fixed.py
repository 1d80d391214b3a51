"""Fields whose samples have one shape: a row of one array each. Other tools' arrays are read as these."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from chunkstore.core import Field, Indices, Mapper, Shape, check_read_size, groups, is_oversized
from chunkstore.fields.column import Column, ColumnImages, Part
from chunkstore.fields.tiled import requested_tile
from chunkstore.pixels import ImageSource, Pieces
from chunkstore.storage import ArrayReader, ChunkGrid, MemoryReader, row_pieces


class FixedColumn(Column):
    @staticmethod
    def parts(field: Field) -> list[Part]:
        row = tuple(size or 0 for size in field.shape)
        if tile := requested_tile(field):
            return [Part("", ChunkGrid((0, *row), (1, *tile), np.dtype(field.dtype)))]
        return [Part.of_rows("", row, field.dtype)]

    @staticmethod
    def row_counts(length: int) -> list[int | None]:
        return [length]

    def read(self, indices: Indices, check: bool | None) -> Any:
        if self._is_oversized:
            check_read_size(np.array([self.data.grid.shape[1:]]), self.data.grid.dtype)
        rows = self.data.rows(indices, check)
        return rows.tolist() if isinstance(self.field.dtype, str) else rows

    def images(self, indices: Indices, check: bool | None) -> ImageSource:
        reader, grid = self.data, self.data.grid
        return ColumnImages(
            np.full((len(indices), len(grid.shape) - 1), grid.shape[1:], order="F"),
            grid.dtype,
            lambda numbers, low, high: row_pieces(reader, indices[numbers], low, high, check),
            is_tiled=not (grid.holds_whole_rows or reader.is_in_memory),
        )

    def load(self, indices: Indices, check: bool | None, mapper: Mapper) -> Self:
        return replace(self, arrays=(MemoryReader.of(self.data, indices, indices + 1, check, mapper),))

    @property
    def piece_unit(self) -> Shape | None:
        grid = self.data.grid
        if not self._is_oversized:
            return None
        return (1,) * len(self.field.shape) if grid.holds_whole_rows else grid.chunks[1:]

    @cached_property
    def _is_oversized(self) -> bool:
        return is_oversized(self.data.grid.shape[1:], self.data.grid.dtype)

    @property
    def samples_per_chunk(self) -> int:
        return self.data.grid.chunks[0]


class SeparateColumn(FixedColumn):
    """Images that another tool stores as one array each. It has a reader per sample, and is never written."""

    read = Column.read

    def images(self, indices: Indices, check: bool | None) -> ImageSource:
        readers = [self.arrays[index] for index in indices.tolist()]
        shapes = np.array([each.grid.shape[1:] for each in readers], np.int64).reshape(-1, len(self.field.shape))

        def fetch(numbers: Indices, low: Indices, high: Indices) -> Iterator[Pieces]:
            for number, rows in groups(numbers):
                for pieces in row_pieces(readers[number], np.zeros_like(rows), low[rows], high[rows], check):
                    yield pieces.for_rows(rows)

        return ColumnImages(shapes, np.dtype(self.field.dtype), fetch, is_tiled=True)

    def load(self, indices: Indices, check: bool | None, mapper: Mapper) -> Self:
        def load(index: int) -> ArrayReader:
            return MemoryReader.of(self.arrays[index], np.array([0]), np.array([1]), check, map)

        return replace(self, arrays=tuple(mapper(load, indices.tolist())))

    @property
    def piece_unit(self) -> Shape:
        return self.data.grid.chunks[1:]
