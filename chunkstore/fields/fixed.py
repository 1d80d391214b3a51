"""Fields whose samples have one shape: a row of one array each. Other tools' arrays are read as these."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from chunkstore.core import Array, Decoding, Field, Indices, Mapper, Region, Shape, check_regions, is_oversized, varies
from chunkstore.fields.column import Column, Part
from chunkstore.fields.unread import SMALL_PICTURE_BYTES, Unread
from chunkstore.storage import MemoryReader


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
            check_regions([self.data.grid.whole_row], self.data.grid.dtype)
        rows = self.data.rows(indices, check)
        return rows.tolist() if isinstance(self.field.dtype, str) else rows

    def unread(self, indices: Indices, check: bool | None) -> Unread | None:
        grid = self.data.grid
        if grid.row_bytes <= SMALL_PICTURE_BYTES or (grid.chunks[0] > 1 and grid.holds_whole_rows):
            return None

        def regions(places: Indices, regions: Sequence[Region]) -> Iterator[Array]:
            if self._is_oversized:
                check_regions(regions, grid.dtype)
            return self.data.regions(indices[places], regions, check)

        shapes = np.full((len(indices), len(grid.shape) - 1), grid.shape[1:])
        if self._is_oversized:
            return Unread(shapes, grid.dtype, regions)
        filler = self.data.filler
        fill = filler and (lambda places, regions, targets: filler(indices[places], regions, targets))
        return Unread(shapes, grid.dtype, regions, fill, mapped=partial(self.data.mapped, indices, check))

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
