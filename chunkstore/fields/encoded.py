"""Images kept as their files' bytes, and decoded when they are read: a JPEG that has an index, only where needed."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from chunkstore.core import (
    Array,
    DamageError,
    DataError,
    Decoding,
    Field,
    Indices,
    Mapper,
    Shape,
    as_bytes,
    groups,
    shape_text,
)
from chunkstore.fields.column import Part, Values
from chunkstore.fields.runs import RunAppender, RunColumn, load_runs, read_bounds, run_parts
from chunkstore.formats import IndexedJpegs, Picture, index_jpeg
from chunkstore.pixels import ImageSource, LazyImages, Pieces
from chunkstore.storage import PIXEL_RUN_BYTES, SMALL_CHUNK_BYTES, ArrayAppender, ChunkGrid, FieldRecord, MemoryReader

INDEX, INDEX_OFFSETS, IMAGE_SHAPES = 3, 4, 5  # Among the field's arrays.


def open_file(field: Field, decoding: Decoding, file: bytes) -> Picture:
    """A stored file, which was decoded once when it was stored."""
    # Version 1 missed orientation tags in XMP and after a PNG's pixels, and recorded the shape without them.
    for each in (decoding, replace(decoding, upright=False)):
        image = Picture.of_bytes(file, each, field.dtype)
        if all(size in (None, found) for size, found in zip(field.shape, image.shape, strict=False)):
            return image
    raise DataError(f"a file decodes to {shape_text(image.shape)}, not {shape_text(field.shape)}")


def index_file(field: Field, decoding: Decoding, file: Array) -> bytes:
    """The file's entry in the index. Empty for one that is decoded whole."""
    data = file.tobytes()
    return index_jpeg(data, open_file(field, decoding, data), decoding) if data.startswith(b"\xff\xd8") else b""


class EncodedColumn(RunColumn):
    """As versions 1 and 2 store it, with no index. Files are always checked, since damaged ones may still decode."""

    @staticmethod
    def parts(field: Field) -> list[Part]:
        return run_parts(np.uint8, PIXEL_RUN_BYTES, 1, is_compressed=False)

    def files(self, indices: Indices) -> list[bytes]:
        starts, stops = self._bounds(indices, True)
        flat, bounds = self._runs(starts, stops, True)
        return [flat[start:stop].tobytes() for start, stop in bounds]

    def images(self, indices: Indices, check: bool | None) -> ImageSource:
        assert self.decoding is not None
        return WholeFiles(self.field, self.decoding, self.files(indices))

    def loaded(self, indices: Indices, check: bool | None, mapper: Mapper) -> Self:
        return super().loaded(indices, True, mapper)


class IndexedAppender(RunAppender):
    def __init__(self, record: FieldRecord, arrays: Sequence[ArrayAppender]) -> None:
        super().__init__(record, arrays)
        if not arrays[INDEX_OFFSETS].rows:
            arrays[INDEX_OFFSETS].add(bytes(8))

    def add(self, values: Values, decoded_shapes: Sequence[Shape] | None, mapper: Mapper) -> Iterator[int]:
        assert self._record.encoded is not None
        self.add_entries(list(mapper(partial(index_file, self._record.field, self._record.encoded), values)))
        return super().add(values, decoded_shapes, mapper)

    def add_entries(self, entries: Sequence[bytes]) -> None:
        stops = self.arrays[INDEX].rows + np.cumsum(list(map(len, entries)), dtype=np.int64)
        self.arrays[INDEX].add(b"".join(entries))
        self.arrays[INDEX_OFFSETS].add(as_bytes(stops))


class IndexedColumn(EncodedColumn):
    """It also has the JPEG index."""

    appender = IndexedAppender

    @staticmethod
    def parts(field: Field) -> list[Part]:
        index = Part("/index", ChunkGrid((0,), (SMALL_CHUNK_BYTES,), np.dtype(np.uint8)), is_compressed=False)
        return [*EncodedColumn.parts(field), index, Part.of_rows("/index_offsets", (), np.int64)]

    @staticmethod
    def row_counts(length: int) -> list[int | None]:
        return [*RunColumn.row_counts(length), None, length + 1]

    def images(self, indices: Indices, check: bool | None) -> ImageSource:
        index, dtype = self.arrays[INDEX], np.dtype(self.field.dtype)
        entries = read_bounds(index, self.arrays[INDEX_OFFSETS], indices, True)
        is_indexed = entries[1] > entries[0]
        if not is_indexed.any():
            return super().images(indices, check)
        jpegs = IndexedJpegs(
            partial(index.runs, check=True),
            entries[:, is_indexed],
            partial(self.data.runs, check=True),
            self._bounds(indices[is_indexed], True),
            self.field.shape[2:],
            dtype,
        )
        return jpegs if is_indexed.all() else _Mixed(is_indexed, super().images(indices[~is_indexed], check), jpegs)

    def loaded(self, indices: Indices, check: bool | None, mapper: Mapper) -> Self:
        index = load_runs(self.arrays[INDEX], self.arrays[INDEX_OFFSETS], indices, True, mapper)
        return replace(self, arrays=(*super().loaded(indices, check, mapper).arrays, *index))

    def samples_in(self, part: int, rows: range) -> range:
        if part < INDEX:
            return super().samples_in(part, rows)
        return RunColumn.samples_in(replace(self, arrays=self.arrays[INDEX:]), part - INDEX, rows)


class ListedAppender(IndexedAppender):
    def index(self, shapes: Iterable[Shape], decoded_shapes: Sequence[Shape] | None) -> None:
        super().index(shapes, decoded_shapes)
        self.arrays[IMAGE_SHAPES].add(as_bytes(np.array(decoded_shapes or (), np.int64)))


class ListedColumn(IndexedColumn):
    """It also lists the decoded shapes, so that no file is read until its pixels are needed."""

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


class WholeFiles(ImageSource):
    def __init__(self, field: Field, decoding: Decoding, files: Sequence[bytes]) -> None:
        try:
            self._images = [open_file(field, decoding, file) for file in files]
        except DataError as error:
            raise DamageError(str(error)) from None
        self.shapes = np.array([each.shape for each in self._images], np.int64).reshape(-1, len(field.shape))
        self.dtype = np.dtype(field.dtype)

    def fetch(self, numbers: Indices, low: Indices, high: Indices) -> Iterator[Pieces]:
        for number, rows in groups(numbers):  # A file is decoded once for all its windows.
            yield Pieces.of_arrays([self._images[number].known_pixels()] * len(rows), rows)


class _Mixed(ImageSource):
    """Files of which some have an index."""

    def __init__(self, is_indexed: Array, *sources: ImageSource) -> None:
        order = np.argsort(np.argsort(is_indexed, kind="stable"))
        self._images = LazyImages.concatenate(list(map(LazyImages.of, sources)))[order]
        self.shapes, self.dtype = self._images.shapes, self._images.dtype

    def fetch(self, numbers: Indices, low: Indices, high: Indices) -> Iterator[Pieces]:
        images = self._images[numbers]
        for source, rows in images.by_source():
            for pieces in source.fetch(images.numbers[rows], low[rows], high[rows]):
                yield pieces.for_rows(np.arange(len(numbers))[rows])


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
