"""Large pictures, each a run of whole tiles in one array that has a tile to a chunk."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from chunkstore.core import (
    Array,
    DamageError,
    Decoding,
    Field,
    Indices,
    Region,
    Shape,
    as_bytes,
    check_regions,
    is_oversized,
)
from chunkstore.fields.column import Part, Values
from chunkstore.fields.runs import DATA, SHAPES, RunAppender, RunColumn, index_parts
from chunkstore.fields.tiled.geometry import tile_counts, tiles_of
from chunkstore.fields.unread import Unread
from chunkstore.storage import Grid, tiled_regions


class TiledAppender(RunAppender):
    def add(self, values: Values, pictures: Sequence[Shape] | None = None) -> Iterator[int]:
        for value in values:
            for tiles in tiles_of(value, self._tile):
                self.arrays[DATA].add(as_bytes(tiles))
                yield tiles.nbytes
        self.index((value.shape for value in values), pictures)

    def rows_of(self, shapes: Sequence[Shape]) -> Indices:
        return np.asarray(tile_counts(np.array(shapes, np.int64), self._tile).prod(axis=1))

    @property
    def _tile(self) -> Shape:
        return self.arrays[DATA].record.grid.shape[1:]


class TiledColumn(RunColumn):
    appender = TiledAppender

    @staticmethod
    def suits(field: Field, decoding: Decoding | None) -> bool:
        return False  # The sizes of the samples decide, and the field's record keeps the answer.

    @staticmethod
    def parts(field: Field, tile: Shape = ()) -> list[Part]:
        return [Part("/tiles", Grid((0, *tile), (1, *tile), np.dtype(field.dtype))), *index_parts(len(field.shape))]

    def read(self, indices: Indices, check: bool | None) -> Any:
        return self.unread(indices, check).column(self.field)

    def unread(self, indices: Indices, check: bool | None) -> Unread:
        tile, dtype = self.data.grid.shape[1:], self.data.grid.dtype
        starts, stops = self._bounds(indices, check)
        # Always checked, since a wrong size within the last tile would agree with the offsets.
        shapes = self.arrays[SHAPES].rows(indices, True)
        counts = tile_counts(shapes, tile)
        if (shapes < 0).any() or (counts.prod(axis=1, dtype=float) != stops - starts).any():
            raise DamageError("its shapes and offsets disagree")
        largest = tuple(shapes.max(axis=0, initial=0).tolist())

        def regions(
            places: Indices, regions: Sequence[Region], targets: Sequence[Array] | None = None
        ) -> Iterator[Array]:
            if is_oversized(largest, dtype):
                check_regions(regions, dtype)
            read_runs = partial(self.data.row_runs, check=check)
            return tiled_regions(read_runs, tile, dtype, starts[places], counts[places], regions, targets)

        return Unread(shapes, dtype, regions, regions)

    @property
    def piece_unit(self) -> Shape:
        return self.data.grid.shape[1:]
