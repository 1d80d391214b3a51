"""Cutting a flat image out of an array with any axes. Of a stored image, only that part is read."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from chunkstore.core import Array, default_axes, is_oversized
from chunkstore.pixels import LazyImages, read_region
from chunkstore.transforms import to_numpy

MAX_PIXELS = 8192 * 8192  # Of a larger slice, only the centre is shown,
CENTRE_SIDE = 2048  # and it is this large.


@dataclass(frozen=True)
class Sliceable:
    """One sample's image or mask."""

    values: Array | LazyImages
    axes: str
    shape: tuple[int, ...]

    @classmethod
    def of(cls, values: Any, axes: str | None) -> Self:
        values = values if isinstance(values, LazyImages) else to_numpy(values)
        shape = tuple(values.shapes[0].tolist()) if isinstance(values, LazyImages) else values.shape
        return cls(values, axes if axes and {*"YX"} <= {*axes} else _guess_axes(shape), shape)

    def size(self, axis: str) -> int:
        return self.shape[self.axes.index(axis)] if axis in self.axes else 1

    def is_too_large(self, plane: str) -> bool:
        down, across = map(self.size, plane)
        return down * across > MAX_PIXELS or is_oversized((down, across, self.size("C")), self.values.dtype)

    def cut(self, plane: str, only_centre: bool, channels: str = "C") -> Array:
        """Rows, columns and channels, at the middle of every other axis."""
        if not all(self.shape):
            return np.zeros((0, 0, 1))
        lengths = {axis: min(self.size(axis), CENTRE_SIDE) if only_centre else self.size(axis) for axis in plane}
        lengths[channels] = self.size(channels)
        starts = [size // 2 - lengths.get(axis, 1) // 2 for axis, size in zip(self.axes, self.shape, strict=True)]
        region = tuple(slice(at, at + lengths.get(axis, 1)) for axis, at in zip(self.axes, starts, strict=True))
        pixels = read_region(self.values, 0, region) if isinstance(self.values, LazyImages) else self.values[region]
        kept = [self.axes.index(axis) for axis in lengths if axis in self.axes]
        return np.moveaxis(pixels, kept, range(len(kept))).reshape(tuple(lengths.values()))


def _guess_axes(shape: tuple[int, ...]) -> str:
    """Guess the axes: Y and X come last, unless a short last axis is channels. Three leading planes are colours."""
    if len(shape) == 3 and shape[0] == 3 and not default_axes(shape):
        return "CYX"
    return ("YXC" if len(shape) > 2 and shape[-1] <= 4 else "YX").rjust(len(shape), "?")[-len(shape) :]
