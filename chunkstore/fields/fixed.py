"""Fields whose samples have one shape: a row of one array each. Other tools' arrays are read as these."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from chunkstore.core import Decoding, Field, Indices, Mapper, Shape, check_read_size, is_oversized, varies
from chunkstore.fields.column import Column, Part
from chunkstore.pixels import ImageSource, Pieces
from chunkstore.storage import ArrayReader, MemoryReader, row_pieces


class FixedColumn(Column):
    @staticmethod
    def suits(field: Field, decoding: Decoding | None) -> bool:
        return not varies(field)

    @staticmethod
    def parts(field: Field) -> list[Part]:
        return [Part.of_rows("", tuple(size or 0 for size in field.shape), field.dtype)]

    @staticmethod
    def row_counts(length: int) -> list[int | None]:
        return [length]

    def read(self, indices: Indices, check: bool | None) -> Any:
        if self._is_oversized:
            check_read_size(np.array([self.data.grid.shape[1:]]), self.data.grid.dtype)
        rows = self.data.rows(indices, check)
        return rows.tolist() if isinstance(self.field.dtype, str) else rows

    def images(self, indices: Indices, check: bool | None) -> ImageSource:
        return _Rows(self.data, indices, check)

    def loaded(self, indices: Indices, check: bool | None, mapper: Mapper) -> Self:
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


class _Rows(ImageSource):
    def __init__(self, reader: ArrayReader, indices: Indices, check: bool | None) -> None:
        self._reader, self._indices, self._check, grid = reader, indices, check, reader.grid
        self.shapes, self.dtype = np.full((len(indices), len(grid.shape) - 1), grid.shape[1:], order="F"), grid.dtype
        self.is_tiled = not (grid.holds_whole_rows or reader.is_in_memory)

    def fetch(self, numbers: Indices, low: Indices, high: Indices) -> Iterator[Pieces]:
        return row_pieces(self._reader, self._indices[numbers], low, high, self._check)
