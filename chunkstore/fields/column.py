"""What every kind of field provides."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from chunkstore.core import (
    Array,
    DataError,
    Decoding,
    Field,
    Indices,
    LargeImage,
    Mapper,
    Shape,
    as_bytes,
    byte_size,
    check_read_size,
    is_oversized,
)
from chunkstore.fields.values import convert_numbers
from chunkstore.pixels import ImageSource, LazyImages, Pieces, read_images
from chunkstore.storage import ArrayAppender, ArrayReader, ChunkGrid, FieldRecord, row_chunks

Values: TypeAlias = Array | Sequence[Array | LargeImage]  # Several samples, in their stored form.


class Part(NamedTuple):
    """The layout of one of the arrays that hold a field."""

    suffix: str  # Added to the field's path to give the array's.
    grid: ChunkGrid
    is_compressed: bool = True

    @classmethod
    def of_rows(cls, suffix: str, row: Shape, dtype: DTypeLike) -> Self:
        return cls(suffix, ChunkGrid((0, *row), row_chunks(row, np.dtype(dtype).itemsize), np.dtype(dtype)))


@dataclass(eq=False)
class ColumnImages(ImageSource):
    """Images of known shapes, whose pixels come from a function that takes the arguments of `fetch`."""

    shapes: Indices
    dtype: np.dtype[Any]
    read: Callable[[Indices, Indices, Indices], Iterator[Pieces]]
    is_tiled: bool = False
    find_key: Callable[[int], Hashable | None] = lambda number: None

    def key(self, number: int) -> Hashable | None:
        return self.find_key(number)

    def fetch(self, numbers: Indices, low: Indices, high: Indices) -> Iterator[Pieces]:
        return self.read(numbers, low, high)


class FieldAppender:
    """Adds stored values to a field's first array. A kind that has further arrays fills them in `index`."""

    def __init__(self, record: FieldRecord, arrays: Sequence[ArrayAppender]) -> None:
        self._record, self.arrays, self.is_tiled = record, arrays, bool(record.tile)

    def add(self, values: Values, decoded_shapes: Sequence[Shape] | None, mapper: Mapper) -> Iterator[int]:
        """Add samples, yielding the byte count of each step so that the caller can flush within a large sample.

        `decoded_shapes` are given where the values are encoded images. `mapper` spreads work over threads.
        """
        parts = [values] if isinstance(values, np.ndarray) else values
        for part in parts:
            self.check_holds(part)
            self.arrays[0].add(as_bytes(part.whole() if isinstance(part, LargeImage) else np.asarray(part)))
        self.index((value.shape for value in values), decoded_shapes)
        yield sum(part.nbytes for part in parts)

    def check_holds(self, value: Array | LargeImage) -> None:
        if isinstance(value, LargeImage) and is_oversized(value.shape, value.dtype) and not self.is_tiled:
            raise DataError(
                f"an image of {byte_size(value.nbytes)} needs a field that is stored in tiles, and "
                f"{self._record.path[1:]!r} is not; put it first in a new store"
            )

    def rows_of(self, shapes: Sequence[Shape]) -> Indices:
        """How many rows of the first array each sample takes."""
        return np.ones(len(shapes), np.int64)

    def index(self, shapes: Iterable[Shape], decoded_shapes: Sequence[Shape] | None) -> None:
        """Record where the latest samples lie, given their stored shapes."""

    @property
    def record(self) -> FieldRecord:
        return replace(self._record, arrays=tuple(array.record for array in self.arrays))


@dataclass(frozen=True)
class Column(ABC):
    """One field of many samples. Each subclass is a kind of field, which `kinds.kind_of` chooses."""

    field: Field
    arrays: tuple[ArrayReader, ...]
    decoding: Decoding | None = None
    identity: object = dataclasses.field(default_factory=object)  # Shared with its renamed and preloaded copies.

    appender: ClassVar[type[FieldAppender]] = FieldAppender

    @staticmethod
    @abstractmethod
    def parts(field: Field) -> list[Part]: ...

    @staticmethod
    @abstractmethod
    def row_counts(length: int) -> list[int | None]:
        """The rows of each part in a store of `length` samples, or None where they depend on the values."""

    @staticmethod
    def stored(field: Field, value: object) -> Array:
        """Convert one sample's value to the array that the appender takes."""
        return convert_numbers(field, value)

    def read(self, indices: Indices, check: bool | None) -> Any:
        """Read samples: as one array if the field's shape is fixed, and otherwise as a list."""
        images = LazyImages.of(self.images(indices, check))
        check_read_size(images.shapes, images.dtype)
        return read_images(images, self.field.shape)

    def images(self, indices: Indices, check: bool | None) -> ImageSource:
        """The samples as images whose pixels are fetched later. Every kind of field that holds arrays provides it."""
        raise NotImplementedError

    @abstractmethod
    def load(self, indices: Indices, check: bool | None, mapper: Mapper) -> Self:
        """Load these samples into RAM, as a new column."""

    def sizes(self, indices: Indices) -> Indices:
        """Each sample's size in bytes before compression. For an encoded image, this is its file's size."""
        return np.full(len(indices), self.data.grid.row_bytes)

    def samples_in(self, part: int, rows: range) -> range:
        """The samples that depend on some rows of one of the arrays."""
        return rows

    @property
    def data(self) -> ArrayReader:
        return self.arrays[0]

    @property
    def nbytes(self) -> int:
        """The size of all its samples in RAM."""
        return sum(array.grid.shape[0] * array.grid.row_bytes for array in self.arrays)

    @property
    def lists_shapes(self) -> bool:
        """Whether `images` finds the shapes without opening any image file."""
        return True

    @property
    def samples_per_chunk(self) -> int:
        return 1

    @property
    def piece_unit(self) -> Shape | None:
        """The block shape for reading an image in pieces, or None if no image can be too large for one read."""
        return None
