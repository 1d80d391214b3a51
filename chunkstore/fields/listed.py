"""Encoded images whose shapes are listed beside them, so that no file is read until its pixels are needed."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from chunkstore.core import DamageError, Field, Indices, Mapper, Shape, as_bytes
from chunkstore.fields.column import Part
from chunkstore.fields.encoded import IndexedAppender, IndexedColumn
from chunkstore.pixels import ImageSource, Pieces
from chunkstore.storage import MemoryReader

IMAGE_SHAPES = 5  # Among the field's arrays.


class ListedAppender(IndexedAppender):
    def index(self, shapes: Iterable[Shape], pictures: Sequence[Shape] | None) -> None:
        super().index(shapes, pictures)
        self.arrays[IMAGE_SHAPES].add(as_bytes(np.array(pictures or (), np.int64)))


class ListedColumn(IndexedColumn):
    appender = ListedAppender

    @staticmethod
    def parts(field: Field) -> list[Part]:
        return [*IndexedColumn.parts(field), Part.of_rows("/image_shapes", (len(field.shape),), np.int64)]

    @staticmethod
    def row_counts(length: int) -> list[int | None]:
        return [*IndexedColumn.row_counts(length), length]

    def images(self, indices: Indices, check: bool | None) -> ImageSource:
        shapes = self.arrays[IMAGE_SHAPES].rows(indices, check)
        return _UnopenedFiles(shapes, np.dtype(self.field.dtype), partial(super().images, indices, check))

    def loaded(self, indices: Indices, check: bool | None, mapper: Mapper) -> Self:
        shapes = MemoryReader.of(self.arrays[IMAGE_SHAPES], indices, indices + 1, True, mapper)
        return replace(self, arrays=(*super().loaded(indices, check, mapper).arrays, shapes))

    def samples_in(self, part: int, rows: range) -> range:
        return rows if part == IMAGE_SHAPES else super().samples_in(part, rows)


class _UnopenedFiles(ImageSource):
    def __init__(self, shapes: Indices, dtype: np.dtype[Any], open_files: Callable[[], ImageSource]) -> None:
        self.shapes, self.dtype, self._open_files = shapes, dtype, open_files
        self._files: ImageSource | None = None

    def fetch(self, numbers: Indices, low: Indices, high: Indices) -> Iterator[Pieces]:
        files = self._files or self._open_files()
        if not np.array_equal(files.shapes, self.shapes):
            raise DamageError("its files and their listed shapes disagree")
        self._files = files
        yield from files.fetch(numbers, low, high)
