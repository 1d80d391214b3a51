"""Arrays whose shapes differ between samples."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from chunkstore.core import (
    MAX_SAMPLE_BYTES,
    PICTURE_ROLES,
    Array,
    DamageError,
    Decoding,
    Field,
    Indices,
    Region,
    varies,
)
from chunkstore.fields.column import Part
from chunkstore.fields.runs import SHAPES, RunColumn, run_parts
from chunkstore.fields.unread import Unread
from chunkstore.storage import PIXEL_RUN_BYTES, SMALL_CHUNK_BYTES, flat_regions


class RaggedColumn(RunColumn):
    @staticmethod
    def suits(field: Field, decoding: Decoding | None) -> bool:
        return varies(field)

    @staticmethod
    def parts(field: Field) -> list[Part]:
        is_large = field.role in PICTURE_ROLES or field.shape.count(None) > 1
        return run_parts(field.dtype, PIXEL_RUN_BYTES if is_large else SMALL_CHUNK_BYTES, len(field.shape))

    def _places(self, indices: Indices, check: bool | None) -> tuple[Indices, Indices, Indices]:
        starts, stops = self._bounds(indices, check)
        shapes = self.arrays[SHAPES].rows(indices, check)
        is_absurd = ((shapes < 0) | (shapes > MAX_SAMPLE_BYTES)).any()
        if is_absurd or (shapes.prod(axis=1, dtype=float) != stops - starts).any():
            raise DamageError("its shapes and offsets disagree")
        return starts, stops, shapes

    def read(self, indices: Indices, check: bool | None) -> Any:
        starts, stops, shapes = self._places(indices, check)
        flat, bounds = self._runs(starts, stops, check)
        return [flat[start:stop].reshape(shape) for (start, stop), shape in zip(bounds, shapes.tolist(), strict=True)]

    def unread(self, indices: Indices, check: bool | None) -> Unread:
        starts, _, shapes = self._places(indices, check)
        dtype, read_runs = self.data.grid.dtype, partial(self.data.runs, check=check)

        def regions(places: Indices, regions: Sequence[Region]) -> Iterator[Array]:
            return flat_regions(read_runs, dtype.itemsize, starts[places], shapes[places].tolist(), regions)

        return Unread(shapes, dtype, regions)
