"""What is to be done to one field of images, as arrays with a row for each image and a column for each axis.

The arrays are in Fortran order, since numpy is several times slower along a last axis of two or three.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from chunkstore.core import Array, Indices
from chunkstore.pixels.drawing import Normalization
from chunkstore.pixels.sources import ArrayImages, LazyImages


class Crop(NamedTuple):
    """A window on each image, which is then mirrored, and then has its Y and X swapped."""

    start: Indices  # It may lie outside the image.
    size: Indices
    low: Indices  # From here to `high` the image shows. The rest of the window is `fill`.
    high: Indices
    mirrored: Array
    swapped: Array  # One flag for each image.
    fill: Array | None = None  # One value, or one for each channel. None until some window needs it.

    @classmethod
    def between(cls, low: Indices, high: Indices) -> Self:
        return cls(low, high - low, low, high, np.zeros_like(low, bool), np.zeros(len(low), bool))

    @classmethod
    def of_all(cls, shapes: Indices) -> Self:
        return cls.between(np.zeros_like(shapes), shapes)

    @property
    def is_plain(self) -> bool:
        """Whether it only chooses a part of each image."""
        return self.fill is None and not (self.mirrored.any() or self.swapped.any())


class Resample(NamedTuple):
    size: Indices
    filter: str
    axes: str  # The two along which sizes may change.


@dataclass(frozen=True)
class PixelPlan:
    """Each method gives the plan with one more thing to do, folded into its last step if that changes no value."""

    source: LazyImages
    axes: str  # Of the source.
    steps: tuple[Crop | Resample, ...]  # It begins with a crop, and a crop follows each resampling.
    shapes: Indices  # Of the results, but along the source's axes.
    final_axes: str
    nodata: float | None = None
    normalization: Normalization | None = None  # It comes after all the steps.

    @classmethod
    def of(cls, images: LazyImages | Array | list[Any], axes: str, nodata: float | None = None) -> Self:
        source = images if isinstance(images, LazyImages) else LazyImages.of(ArrayImages(images))
        shapes = np.asfortranarray(source.shapes)
        return cls(source, axes, (Crop.of_all(shapes),), shapes, axes, nodata)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.source.dtype

    @property
    def final_dtype(self) -> np.dtype[Any]:
        return self.dtype if self.normalization is None else np.dtype(np.float32)

    @property
    def is_empty(self) -> bool:
        """Whether it leaves its source as it is."""
        is_whole = len(self.steps) == 1 and np.array_equal(self.shapes, self.source.shapes)
        return is_whole and self.last_crop.is_plain and self.final_axes == self.axes and not self.normalization

    @property
    def work_bytes(self) -> int:
        """What its windows or its results take, whichever is more."""
        windows = self.steps[0].size.prod(axis=1).sum() * self.dtype.itemsize
        return int(max(windows, self.shapes.prod(axis=1).sum() * self.final_dtype.itemsize))

    @property
    def last_crop(self) -> Crop:
        crop = self.steps[-1]
        assert isinstance(crop, Crop)
        return crop

    def sizes(self, axis: str) -> Indices:
        return self.shapes[:, self.axes.index(axis)] if axis in self.axes else np.ones(len(self.shapes), np.int64)

    def along(self, by_axis: Mapping[str, Any], others: Array) -> Array:
        """A column for each axis: from `by_axis` where that has it, and otherwise from `others`."""
        columns = others.copy(order="F")
        for at, axis in enumerate(self.axes):
            if axis in by_axis:
                columns[:, at] = by_axis[axis]
        return columns

    def swap_columns(self, columns: Array, where: Array) -> Array:
        """Those of Y and X, in some rows."""
        if not where.any():
            return columns
        y, x = columns[:, self.axes.index("Y")], columns[:, self.axes.index("X")]
        return self.along({"Y": np.where(where, x, y), "X": np.where(where, y, x)}, columns)

    def _end_with(self, crop: Crop, shapes: Indices) -> Self:
        return replace(self, steps=(*self.steps[:-1], crop), shapes=shapes)

    def crop(self, start: Indices, size: Indices, fill: Array | None) -> Self:
        """`fill` is given if any window reaches outside its image."""
        last = self.last_crop
        if fill is not None and last.fill is not None and not np.array_equal(fill, last.fill, equal_nan=True):
            return replace(self, steps=(*self.steps, Crop.of_all(self.shapes))).crop(start, size, fill)
        start, length = self.swap_columns(start, last.swapped), self.swap_columns(size, last.swapped)
        start = last.start + (
            np.where(last.mirrored, last.size - start - length, start) if last.mirrored.any() else start
        )
        low = np.maximum(last.low, start)
        high = np.maximum(low, np.minimum(last.high, start + length))
        fill = last.fill if fill is None else fill
        return self._end_with(Crop(start, length, low, high, last.mirrored, last.swapped, fill), size)

    def mirror(self, flags: Array) -> Self:
        last = self.last_crop
        mirrored = last.mirrored ^ self.swap_columns(flags, last.swapped)
        return self._end_with(last._replace(mirrored=mirrored), self.shapes)

    def transpose(self, where: Array) -> Self:
        last = self.last_crop
        return self._end_with(last._replace(swapped=last.swapped ^ where), self.swap_columns(self.shapes, where))

    def resize(self, size: Indices, filter: str) -> Self:
        """A volume is resized plane by plane, and then in depth."""
        plan, filter = self, "nearest" if self.dtype == bool else filter
        in_plane = self.along({"Z": self.sizes("Z")}, size)
        for axes, new in (("YX", in_plane), ("ZX", size)):
            if not np.array_equal(new, plan.shapes):
                plan = replace(plan, steps=(*plan.steps, Resample(new, filter, axes), Crop.of_all(new)), shapes=new)
        return plan


def shapes_of(column: Any) -> Indices:
    if isinstance(column, LazyImages | PixelPlan):
        return column.shapes
    if isinstance(column, np.ndarray):
        return np.full((len(column), column.ndim - 1), column.shape[1:], np.int64)
    return np.array(list(map(np.shape, column)), np.int64)
