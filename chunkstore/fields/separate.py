"""Pictures that another tool keeps as an array each."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from chunkstore.core import Array, Indices, Mapper, Region, Shape, check_regions, groups
from chunkstore.fields.fixed import FixedColumn
from chunkstore.fields.unread import Unread
from chunkstore.storage import ArrayReader, MemoryReader


class SeparateColumn(FixedColumn):
    """Has a reader for each sample, of which the picture is the only row. It is never written."""

    def read(self, indices: Indices, check: bool | None) -> Any:
        return self.unread(indices, check).column(self.field)

    def unread(self, indices: Indices, check: bool | None) -> Unread:
        dtype = np.dtype(self.field.dtype)

        def regions(places: Indices, regions: Sequence[Region]) -> Iterator[Array]:
            check_regions(regions, dtype)
            samples = indices[places]
            readers = {
                sample: self.arrays[sample].regions(np.zeros_like(at), [regions[each] for each in at], check)
                for sample, at in groups(samples)
            }
            return (next(readers[sample]) for sample in samples.tolist())

        shapes = np.array([self.arrays[index].grid.shape[1:] for index in indices.tolist()], np.int64)
        return Unread(shapes.reshape(-1, len(self.field.shape)), dtype, regions)

    def loaded(self, indices: Indices, check: bool | None, mapper: Mapper) -> Self:
        def held(index: int) -> ArrayReader:
            return MemoryReader.of(self.arrays[index], np.array([0]), np.array([1]), check, map)

        return replace(self, arrays=tuple(mapper(held, indices.tolist())))

    @property
    def piece_unit(self) -> Shape:
        return self.data.grid.chunks[1:]
