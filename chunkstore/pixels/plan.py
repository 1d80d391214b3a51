"""What is to be done to one field of images, as arrays with a row for each image and a column for each axis.

The arrays are in Fortran order, since numpy is several times slower along a last axis of two or three.
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from chunkstore.core import Array, Indices
from chunkstore.pixels.adjusting import make_clipping_steps
from chunkstore.pixels.drawing import Normalization
from chunkstore.pixels.sources import ArrayImages, LazyImages


class Crop(NamedTuple):
    """A window on each image, which is then mirrored, and then has its Y and X swapped."""

    start: Indices  # It may lie outside the image.
    size: Indices
    low: Indices  # The window overlaps the image from `low` to `high`. The rest of it is `fill`.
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
    def overlaps(self) -> Array:
        """Which windows overlap their images at all."""
        return np.asarray((self.high > self.low).all(axis=1))

    @property
    def is_plain(self) -> bool:
        """Whether it only selects a region, without padding, mirroring or transposing."""
        return self.fill is None and not (self.mirrored.any() or self.swapped.any())


class Resample(NamedTuple):
    """A plain window of each image is resized, or warped if there are `matrices`."""

    window: Crop
    size: Indices
    filter: str
    axes: str  # The axes that are resampled.
    matrices: Array | None = None  # 3×4, from x, y, z in the result to those in the window, counted from the corners.
    fill: Array | None = None  # The value where a warp samples outside the window.


class Adjustments(NamedTuple):
    """Steps that change pixel values, applied after `crop`."""

    crop: Crop
    shapes: Indices
    steps: tuple[Array, ...]  # Each from `make_step`.


@dataclass(frozen=True)
class PixelPlan:
    """One pass over each image: resampling, adjustments, a last crop and normalising, in that order.

    Each method returns a plan with one more operation. An operation that does not fit that order begins another pass,
    which renders only the regions of the earlier one that it needs.
    """

    source: LazyImages
    axes: str  # Of the source.
    last_crop: Crop
    shapes: Indices  # The shapes of the results, in the order of the source's axes.
    final_axes: str
    nodata: float | None = None  # The value that marks missing data in this pass's input.
    earlier: "PixelPlan | None" = None  # If there is one, this pass reads its results, and not the source.
    resample: Resample | None = None
    adjustments: Adjustments | None = None
    normalization: Normalization | None = None

    @classmethod
    def of(cls, images: LazyImages | Array | list[Any], axes: str, nodata: float | None = None) -> Self:
        source = images if isinstance(images, LazyImages) else LazyImages.of(ArrayImages(images))
        shapes = np.asfortranarray(source.shapes)
        return cls(source, axes, Crop.of_all(shapes), shapes, axes, nodata)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype before this pass normalises."""
        return self.earlier.final_dtype if self.earlier else self.source.dtype

    @property
    def final_dtype(self) -> np.dtype[Any]:
        return self.dtype if self.normalization is None else np.dtype(np.float32)

    @property
    def final_nodata(self) -> float | None:
        return None if self.normalization else self.nodata

    @property
    def is_empty(self) -> bool:
        """Whether it leaves its source as it is."""
        if self.earlier or self.resample or self.adjustments or self.normalization or self.final_axes != self.axes:
            return False
        return self.last_crop.is_plain and np.array_equal(self.shapes, self.source.shapes)

    @property
    def work_bytes(self) -> int:
        """The bytes of its input windows or of its results, whichever is more."""
        is_resized = self.resample is not None and self.resample.matrices is None
        windows = self.resample.window.size if self.resample and is_resized else self.shapes
        results = self.shapes.prod(axis=1).sum() * self.final_dtype.itemsize
        return int(max(windows.prod(axis=1).sum() * self.dtype.itemsize, results))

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
        """Swap the columns of Y and X in the rows that `where` flags."""
        if not where.any():
            return columns
        y, x = columns[:, self.axes.index("Y")], columns[:, self.axes.index("X")]
        return self.along({"Y": np.where(where, x, y), "X": np.where(where, y, x)}, columns)

    def _begin_pass(self) -> Self:
        crop, earlier = Crop.of_all(self.shapes), replace(self, final_axes=self.axes)
        return type(self)(self.source, self.axes, crop, self.shapes, self.final_axes, self.final_nodata, earlier)

    def crop(self, start: Indices, size: Indices, fill: Array | None) -> Self:
        """Add a crop. If any window reaches outside its image, `fill` must be given, in the dtype of the results."""
        last = self.last_crop
        has_other_fill = fill is not None and last.fill is not None and not np.array_equal(fill, last.fill, True)
        if has_other_fill or (fill is not None and self.normalization):
            return self._begin_pass().crop(start, size, fill)
        start, length = self.swap_columns(start, last.swapped), self.swap_columns(size, last.swapped)
        if last.mirrored.any():
            start = np.where(last.mirrored, last.size - start - length, start)
        start = last.start + start
        low = np.maximum(last.low, start)
        high = np.maximum(low, np.minimum(last.high, start + length))
        fill = last.fill if fill is None else fill
        return replace(self, last_crop=Crop(start, length, low, high, last.mirrored, last.swapped, fill), shapes=size)

    def mirror(self, flags: Array) -> Self:
        last = self.last_crop
        return replace(self, last_crop=last._replace(mirrored=last.mirrored ^ self.swap_columns(flags, last.swapped)))

    def transpose(self, where: Array) -> Self:
        last = self.last_crop._replace(swapped=self.last_crop.swapped ^ where)
        return replace(self, last_crop=last, shapes=self.swap_columns(self.shapes, where))

    def _resample(self, size: Indices, filter: str, axes: str, *warp: Array) -> Self:
        is_free = self.last_crop.is_plain and not (self.resample or self.adjustments or self.normalization)
        plan = self if is_free else self._begin_pass()
        resample = Resample(plan.last_crop, size, "nearest" if plan.dtype == bool else filter, axes, *warp)
        return replace(plan, resample=resample, last_crop=Crop.of_all(size), shapes=size)

    def resize(self, size: Indices, filter: str) -> Self:
        """A volume is resized plane by plane, and then in depth."""
        plan = self
        for axes, new in (("YX", self.along({"Z": self.sizes("Z")}, size)), ("ZX", size)):
            plan = plan if np.array_equal(new, plan.shapes) else plan._resample(new, filter, axes)
        return plan

    def warp(self, matrices: Array, filter: str, fill: Array) -> Self:
        """Add a warp by `matrices`, which `Resample` describes. The images keep their sizes."""
        return self._resample(self.shapes, filter, "ZYX" if "Z" in self.axes else "YX", matrices, fill)

    def adjust(self, step: Array) -> Self:
        """Add a step from `make_step`."""
        last, done = self.last_crop, self.adjustments
        if self.normalization or (done and not (last.is_plain and np.array_equal(self.shapes, done.shapes))):
            return self._begin_pass().adjust(step)
        if done:
            return replace(self, adjustments=done._replace(steps=(*done.steps, step)))
        return replace(self, adjustments=Adjustments(last, self.shapes, (step,)), last_crop=Crop.of_all(self.shapes))

    def clip(self, low: Array, high: Array) -> Self:
        """Add steps that clip, with bounds as for `make_clipping_steps`."""
        steps = make_clipping_steps(np.ones(len(self.shapes), bool), low, high)
        return functools.reduce(type(self).adjust, steps, self)

    def normalize(self, normalization: Normalization) -> Self:
        return replace(self._begin_pass() if self.normalization else self, normalization=normalization)


def shapes_of(column: Any) -> Indices:
    if isinstance(column, LazyImages | PixelPlan):
        return column.shapes
    if isinstance(column, np.ndarray):
        return np.full((len(column), column.ndim - 1), column.shape[1:], np.int64)
    return np.array(list(map(np.shape, column)), np.int64)
