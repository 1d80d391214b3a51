"""Arrays whose shapes differ between samples."""

from typing import Any

from chunkstore.core import IMAGE_ROLES, MAX_SAMPLE_BYTES, DamageError, Field, Indices
from chunkstore.fields.column import ColumnImages, Part
from chunkstore.fields.runs import SHAPES, RunColumn, run_parts
from chunkstore.pixels import ImageSource
from chunkstore.storage import PIXEL_RUN_BYTES, SMALL_CHUNK_BYTES, flat_pieces


class RaggedColumn(RunColumn):
    @staticmethod
    def parts(field: Field) -> list[Part]:
        is_large = field.role in IMAGE_ROLES or field.shape.count(None) > 1
        return run_parts(field.dtype, PIXEL_RUN_BYTES if is_large else SMALL_CHUNK_BYTES, len(field.shape))

    def _locate(self, indices: Indices, check: bool | None) -> tuple[Indices, Indices, Indices]:
        starts, stops = self._bounds(indices, check)
        shapes = self.arrays[SHAPES].rows(indices, check)
        is_absurd = ((shapes < 0) | (shapes > MAX_SAMPLE_BYTES)).any()
        if is_absurd or (shapes.prod(axis=1, dtype=float) != stops - starts).any():
            raise DamageError("its shapes and offsets disagree")
        return starts, stops, shapes

    def read(self, indices: Indices, check: bool | None) -> Any:
        starts, stops, shapes = self._locate(indices, check)
        flat, bounds = self._runs(starts, stops, check)
        return [flat[start:stop].reshape(shape) for (start, stop), shape in zip(bounds, shapes.tolist(), strict=True)]

    def images(self, indices: Indices, check: bool | None) -> ImageSource:
        starts, _, shapes = self._locate(indices, check)
        return ColumnImages(
            shapes,
            self.data.grid.dtype,
            lambda numbers, low, high: flat_pieces(self.data, starts[numbers], shapes[numbers], low, high, check),
        )
