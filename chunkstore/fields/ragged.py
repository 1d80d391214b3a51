"""Arrays whose shapes differ between samples."""

from collections.abc import Iterator
from typing import Any

from chunkstore.core import (
    MAX_SAMPLE_BYTES,
    PICTURE_ROLES,
    DamageError,
    Field,
    Indices,
)
from chunkstore.fields.column import Part
from chunkstore.fields.runs import SHAPES, RunColumn, run_parts
from chunkstore.pixels import ImageSource, Pieces
from chunkstore.storage import PIXEL_RUN_BYTES, SMALL_CHUNK_BYTES, ArrayReader, flat_pieces


class RaggedColumn(RunColumn):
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

    def images(self, indices: Indices, check: bool | None) -> ImageSource:
        starts, _, shapes = self._places(indices, check)
        return _Runs(self.data, starts, shapes, check)


class _Runs(ImageSource):
    def __init__(self, reader: ArrayReader, starts: Indices, shapes: Indices, check: bool | None) -> None:
        self._reader, self._starts, self._check = reader, starts, check
        self.shapes, self.dtype = shapes, reader.grid.dtype

    def fetch(self, numbers: Indices, low: Indices, high: Indices) -> Iterator[Pieces]:
        return flat_pieces(self._reader, self._starts[numbers], self.shapes[numbers], low, high, self._check)
