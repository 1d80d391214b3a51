"""Images whose shapes are known but whose pixels are not read yet, and the sources that fetch them."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from chunkstore.core import Array, DataError, Indices, groups
from chunkstore.pixels.pieces import Pieces, layouts_of, strides_of
from chunkstore.pixels.spans import Spans


class ImageSource(ABC):
    """A set of images, numbered from 0, from which windows can be fetched."""

    shapes: Indices  # A row for each.
    dtype: np.dtype[Any]
    is_tiled = False  # Whether a window may come as several pieces.

    @abstractmethod
    def fetch(self, numbers: Indices, low: Indices, high: Indices) -> Iterator[Pieces]:
        """Pieces that cover a window of each of these images. No window is empty, or reaches outside its image.

        A piece's row is its position in `numbers`. Asking for further pieces may overwrite those given before.
        """

    def key(self, number: int) -> Hashable | None:
        """A cache key that is the same whenever this stored image is read. None if it does not come from a store."""
        return None


class ArrayImages(ImageSource):
    """Images that are in memory already: the rows of an array, or a list."""

    def __init__(self, images: Array | Sequence[Any]) -> None:
        self._images: Array | list[Array]
        if isinstance(images, np.ndarray):
            self._images = np.ascontiguousarray(images, images.dtype.newbyteorder("="))
            self.shapes = np.full((len(images), images.ndim - 1), images.shape[1:], np.int64)
            dtypes = {self._images.dtype}
        else:
            self._images = [each.astype(each.dtype.newbyteorder("="), copy=False) for each in map(np.asarray, images)]
            self.shapes = np.array([each.shape for each in self._images], np.int64)
            dtypes = {each.dtype for each in self._images}
        if len(dtypes) > 1:
            raise DataError("the images differ in dtype")
        self.dtype = dtypes.pop()
        if self.dtype.kind not in "biufc":
            raise DataError(f"built-in transforms take numpy's own numbers, not {self.dtype}; cast to it after them")

    @cached_property
    def _pieces(self) -> Pieces:
        return Pieces.of_arrays(list(self._images), np.arange(len(self._images)))

    def fetch(self, numbers: Indices, low: Indices, high: Indices) -> Iterator[Pieces]:
        images, rows = self._images, np.arange(len(numbers))
        if isinstance(images, list):
            layouts = self._pieces.layouts[numbers]
            layouts[:, 0] = rows
            yield Pieces(self._pieces.spans[numbers], layouts)
            return
        layouts = layouts_of(rows, 0, 0, self.shapes[0], strides_of(self.shapes[0], self.dtype.itemsize))
        yield Pieces(Spans.of_rows(images)[numbers], layouts)


@dataclass(frozen=True)
class LazyImages:
    """One field of a batch, not read yet. Each row refers to an image in one of the sources."""

    sources: tuple[ImageSource, ...]
    owners: Indices  # The source of each row,
    numbers: Indices  # and its number there.
    shapes: Indices

    @classmethod
    def of(cls, source: ImageSource) -> Self:
        count = len(source.shapes)
        return cls((source,), np.zeros(count, np.int64), np.arange(count), source.shapes)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        firsts = np.cumsum([0, *(len(part.sources) for part in parts)])
        return cls(
            tuple(source for part in parts for source in part.sources),
            np.concatenate([part.owners + first for part, first in zip(parts, firsts, strict=False)]),
            np.concatenate([part.numbers for part in parts]),
            np.concatenate([part.shapes for part in parts]),
        )

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.sources[0].dtype

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: slice | Array) -> "LazyImages":
        if not isinstance(rows, slice | np.ndarray):
            raise TypeError("these images are not read yet")
        return LazyImages(self.sources, self.owners[rows], self.numbers[rows], self.shapes[rows])

    def by_source(self) -> Iterator[tuple[ImageSource, slice | Indices]]:
        """Each source that is in use, and the rows that come from it."""
        if len(self.sources) > 1:
            return ((self.sources[owner], rows) for owner, rows in groups(self.owners))
        return iter([(self.sources[0], slice(None))] if len(self) else [])

    def key(self, row: int) -> Hashable | None:
        return self.sources[int(self.owners[row])].key(int(self.numbers[row]))
