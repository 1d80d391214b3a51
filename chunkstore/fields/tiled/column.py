"""Large images, each stored as a run of whole tiles in one array, with one tile per chunk."""

from collections.abc import Iterator, Sequence

import numpy as np

from chunkstore.core import DamageError, Field, Indices, Mapper, Shape, as_bytes
from chunkstore.fields.column import ColumnImages, Part, Values
from chunkstore.fields.runs import DATA, SHAPES, RunAppender, RunColumn, index_parts
from chunkstore.fields.tiled.geometry import tile_counts, tiles_of
from chunkstore.pixels import ImageSource, Pieces
from chunkstore.storage import ChunkGrid, tile_pieces


class TiledAppender(RunAppender):
    def add(self, values: Values, decoded_shapes: Sequence[Shape] | None, mapper: Mapper) -> Iterator[int]:
        for value in values:
            for tiles in tiles_of(value, self._tile):
                self.arrays[DATA].add(as_bytes(tiles))
                yield tiles.nbytes
        self.index((value.shape for value in values), decoded_shapes)

    def rows_of(self, shapes: Sequence[Shape]) -> Indices:
        return np.asarray(tile_counts(np.array(shapes, np.int64), self._tile).prod(axis=1))

    @property
    def _tile(self) -> Shape:
        return self.arrays[DATA].record.grid.shape[1:]


class TiledColumn(RunColumn):
    appender = TiledAppender

    @staticmethod
    def parts(field: Field, tile: Shape = ()) -> list[Part]:
        tiles = ChunkGrid((0, *tile), (1, *tile), np.dtype(field.dtype))
        return [Part("/tiles", tiles), *index_parts(len(field.shape))]

    def images(self, indices: Indices, check: bool | None) -> ImageSource:
        tile = self.data.grid.shape[1:]
        starts, stops = self._bounds(indices, check)
        # Always checked, since a wrong size within the last tile would agree with the offsets.
        shapes = self.arrays[SHAPES].rows(indices, True)
        counts = tile_counts(shapes, tile)
        if (shapes < 0).any() or (counts.prod(axis=1, dtype=float) != stops - starts).any():
            raise DamageError("its shapes and offsets disagree")

        def fetch(numbers: Indices, low: Indices, high: Indices) -> Iterator[Pieces]:
            return tile_pieces(self.data, tile, starts[numbers], counts[numbers], low, high, check)

        return ColumnImages(shapes, self.data.grid.dtype, fetch, is_tiled=True)

    @property
    def piece_unit(self) -> Shape:
        return self.data.grid.shape[1:]
