"""Images that are too large for one read, and so are handled a piece at a time."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from chunkstore.core.errors import StoreError, byte_size
from chunkstore.core.schema import MAX_SAMPLE_BYTES, Array, Region, Shape

# Holds 512 lines of a slide that is 60,000 wide, so that the tiles of its file are decoded about once.
PIECE_BYTES = 96 * 1024 * 1024


def is_oversized(shape: Shape, dtype: Any) -> bool:
    return bool(math.prod(shape) * np.dtype(dtype).itemsize > MAX_SAMPLE_BYTES)


def check_read_size(shapes: Array, dtype: np.dtype[Any]) -> None:
    """Refuse a read that would be too large. `shapes` has a row for each image or window."""
    if (size := shapes.prod(axis=1, dtype=float).max(initial=0) * dtype.itemsize) > MAX_SAMPLE_BYTES:
        raise StoreError(
            f"it takes {byte_size(size)}, and the limit for one read is {byte_size(MAX_SAMPLE_BYTES)}; "
            "read less of it, with a crop such as RandomCrop or with ds.read(index, region)"
        )


def piece_regions(shape: Shape, unit: Shape, most: int) -> Iterator[Region]:
    """Cover an image in C order with regions of whole `unit` blocks, each at most `most` values or one block."""
    piece = list(unit)
    for axis in reversed(range(len(shape))):
        fitting = max(1, most // math.prod(piece))
        if fitting * unit[axis] < shape[axis]:
            piece[axis] <<= fitting.bit_length() - 1  # A power of two keeps in step with the tiles of most sources.
            break
        piece[axis] *= max(1, -(-shape[axis] // unit[axis]))
    by_axis = [
        [slice(start, min(start + step, size)) for start in range(0, size, step)]
        for size, step in zip(shape, piece, strict=True)
    ]
    return itertools.product(*by_axis)


@dataclass(frozen=True)
class LargeImage:
    """Stands in for one image's array. Its pixels are read when a region of it is asked for."""

    shape: Shape
    dtype: np.dtype[Any]
    read: Callable[[Region], Array]
    unit: Shape | None = None  # The shape of the blocks that its source decodes whole, if known.

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __getitem__(self, region: Region) -> Array:
        return self.read(region)

    def regions(self, whole_axis: int | None = None) -> Iterator[Region]:
        unit = list(self.unit or (1,) * len(self.shape))
        if whole_axis is not None:
            unit[whole_axis] = self.shape[whole_axis]
        return piece_regions(self.shape, tuple(unit), piece_values(self.dtype))

    def whole(self) -> Array:
        pixels = np.empty(self.shape, self.dtype)
        for region in self.regions():
            pixels[region] = self.read(region)
        return pixels

    def changed(self, change: Callable[[Array], Array], dtype: np.dtype[Any]) -> "LargeImage":
        return LargeImage(self.shape, dtype, lambda region: change(self.read(region)), self.unit)


def check_pieces(images: Iterable[Array | LargeImage]) -> None:
    """Read every piece of each `LargeImage`, so that any error in it is raised now."""
    for image in images:
        if isinstance(image, LargeImage):
            for region in image.regions():
                image.read(region)


def piece_values(dtype: np.dtype[Any]) -> int:
    return min(PIECE_BYTES, MAX_SAMPLE_BYTES) // dtype.itemsize
