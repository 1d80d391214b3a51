"""Images that are kept as their files' bytes and decoded on reading. An indexed JPEG is decoded only where needed."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Self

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
from chunkstore.fields.column import ColumnImages, Part, Values
from chunkstore.fields.runs import RunAppender, RunColumn, load_runs, read_bounds, run_parts
from chunkstore.formats import ImageFile, IndexedJpegs, index_jpeg
from chunkstore.pixels import ImageSource, LazyImages, Pieces
from chunkstore.storage import PIXEL_RUN_BYTES, SMALL_CHUNK_BYTES, ArrayAppender, ChunkGrid, FieldRecord, MemoryReader

INDEX, INDEX_OFFSETS, IMAGE_SHAPES = 3, 4, 5  # Positions in the field's list of arrays.


def open_file(field: Field, decoding: Decoding, file: bytes) -> ImageFile:
    """Read the header of a stored file, and check its shape against the field's."""
    # Version 1 missed orientation tags in XMP and after a PNG's pixels, and recorded the shape without them.
    for each in (decoding, replace(decoding, upright=False)):
        image = ImageFile.of_bytes(file, each, field.dtype)
        if all(size in (None, found) for size, found in zip(field.shape, image.shape, strict=False)):
            return image
    raise DataError(f"a file decodes to {shape_text(image.shape)}, not {shape_text(field.shape)}")


def index_file(field: Field, decoding: Decoding, file: Array) -> bytes:
    """The file's entry in the JPEG index. Empty for a file that must be decoded whole."""
    data = file.tobytes()
    return index_jpeg(data, open_file(field, decoding, data), decoding) if data.startswith(b"\xff\xd8") else b""


class EncodedColumn(RunColumn):
    """Encoded files without an index (formats 1 and 2). CRCs are always checked, as damaged files may decode."""

    @staticmethod
    def parts(field: Field) -> list[Part]:
        return run_parts(np.uint8, PIXEL_RUN_BYTES, 1, is_compressed=False)

    def files(self, indices: Indices) -> list[bytes]:
        starts, stops = self._bounds(indices, True)
        flat, bounds = self._runs(starts, stops, True)
        return [flat[start:stop].tobytes() for start, stop in bounds]

    def images(self, indices: Indices, check: bool | None) -> ImageSource:
        assert self.decoding is not None
        try:
            images = [open_file(self.field, self.decoding, file) for file in self.files(indices)]
        except DataError as error:
            raise DamageError(str(error)) from None
        shapes = np.array([each.shape for each in images], np.int64).reshape(-1, len(self.field.shape))

        def fetch(numbers: Indices, low: Indices, high: Indices) -> Iterator[Pieces]:
            for number, rows in groups(numbers):  # A file is decoded once for all its windows.
                yield Pieces.of_arrays([images[number].known_pixels()] * len(rows), rows)

        return ColumnImages(shapes, np.dtype(self.field.dtype), fetch)

    @property
    def lists_shapes(self) -> bool:
        return len(self.arrays) > IMAGE_SHAPES

    def load(self, indices: Indices, check: bool | None, mapper: Mapper) -> Self:
        return super().load(indices, True, mapper)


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

    def index(self, shapes: Iterable[Shape], decoded_shapes: Sequence[Shape] | None) -> None:
        super().index(shapes, decoded_shapes)
        for array in self.arrays[IMAGE_SHAPES:]:
            array.add(as_bytes(np.array(decoded_shapes or (), np.int64)))


class IndexedColumn(EncodedColumn):
    """Encoded files with the JPEG index. An optional last array lists their decoded shapes."""

    appender = IndexedAppender

    @staticmethod
    def parts(field: Field) -> list[Part]:
        return [
            *EncodedColumn.parts(field),
            Part("/index", ChunkGrid((0,), (SMALL_CHUNK_BYTES,), np.dtype(np.uint8)), is_compressed=False),
            Part.of_rows("/index_offsets", (), np.int64),
            Part.of_rows("/image_shapes", (len(field.shape),), np.int64),
        ]

    @staticmethod
    def row_counts(length: int) -> list[int | None]:
        return [*RunColumn.row_counts(length), None, length + 1, length]

    def images(self, indices: Indices, check: bool | None) -> ImageSource:
        if not self.lists_shapes:
            return self._open_files(indices)
        shapes, opened = self.arrays[IMAGE_SHAPES].rows(indices, check), list[ImageSource]()

        def fetch(numbers: Indices, low: Indices, high: Indices) -> Iterator[Pieces]:
            files = opened[0] if opened else self._open_files(indices)
            if not np.array_equal(files.shapes, shapes):
                raise DamageError("its files and their listed shapes disagree")
            opened[:] = [files]
            yield from files.fetch(numbers, low, high)

        return ColumnImages(shapes, np.dtype(self.field.dtype), fetch)

    def _open_files(self, indices: Indices) -> ImageSource:
        index, dtype = self.arrays[INDEX], np.dtype(self.field.dtype)
        entries = read_bounds(index, self.arrays[INDEX_OFFSETS], indices, True)
        is_indexed = entries[1] > entries[0]
        if not is_indexed.any():
            return super().images(indices, True)
        jpegs = IndexedJpegs(
            partial(index.runs, check=True),
            entries[:, is_indexed],
            partial(self.data.runs, check=True),
            self._bounds(indices[is_indexed], True),
            self.field.shape[2:],
            dtype,
        )
        if is_indexed.all():
            return jpegs
        both = LazyImages.concatenate([LazyImages.of(super().images(indices[~is_indexed], True)), LazyImages.of(jpegs)])
        images = both[np.argsort(np.argsort(is_indexed, kind="stable"))]
        return ColumnImages(images.shapes, dtype, partial(_fetch_by_source, images))

    def load(self, indices: Indices, check: bool | None, mapper: Mapper) -> Self:
        index = load_runs(self.arrays[INDEX], self.arrays[INDEX_OFFSETS], indices, True, mapper)
        shapes = [MemoryReader.of(each, indices, indices + 1, True, mapper) for each in self.arrays[IMAGE_SHAPES:]]
        return replace(self, arrays=(*super().load(indices, check, mapper).arrays, *index, *shapes))

    def samples_in(self, part: int, rows: range) -> range:
        # The last three arrays are values, offsets and shapes, as the first three are.
        first = 0 if part < INDEX else INDEX
        return RunColumn.samples_in(replace(self, arrays=self.arrays[first:]), part - first, rows)


def _fetch_by_source(images: LazyImages, numbers: Indices, low: Indices, high: Indices) -> Iterator[Pieces]:
    images = images[numbers]
    for source, rows in images.by_source():
        for pieces in source.fetch(images.numbers[rows], low[rows], high[rows]):
            yield pieces.for_rows(np.arange(len(numbers))[rows])
