"""Pictures that another tool keeps as an array each."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np

from chunkstore.core import Field, Indices, Mapper, Shape, check_read_size, groups
from chunkstore.fields.fixed import FixedColumn
from chunkstore.pixels import ImageSource, LazyImages, Pieces, read_images
from chunkstore.storage import ArrayReader, MemoryReader, row_pieces


class SeparateColumn(FixedColumn):
    """Has a reader for each sample, of which the picture is the only row. It is never written."""

    def read(self, indices: Indices, check: bool | None) -> Any:
        images = LazyImages.of(self.images(indices, check))
        check_read_size(images.shapes, images.dtype)
        return read_images(images, self.field.shape)

    def images(self, indices: Indices, check: bool | None) -> ImageSource:
        return _Arrays([self.arrays[index] for index in indices.tolist()], self.field, check)

    def loaded(self, indices: Indices, check: bool | None, mapper: Mapper) -> Self:
        def held(index: int) -> ArrayReader:
            return MemoryReader.of(self.arrays[index], np.array([0]), np.array([1]), check, map)

        return replace(self, arrays=tuple(mapper(held, indices.tolist())))

    @property
    def piece_unit(self) -> Shape:
        return self.data.grid.chunks[1:]


class _Arrays(ImageSource):
    is_tiled = True

    def __init__(self, readers: list[ArrayReader], field: Field, check: bool | None) -> None:
        self._readers, self._check, self.dtype = readers, check, np.dtype(field.dtype)
        self.shapes = np.array([each.grid.shape[1:] for each in readers], np.int64).reshape(-1, len(field.shape))

    def fetch(self, numbers: Indices, low: Indices, high: Indices) -> Iterator[Pieces]:
        for number, rows in groups(numbers):
            for pieces in row_pieces(self._readers[number], np.zeros_like(rows), low[rows], high[rows], self._check):
                yield pieces.for_rows(rows)
