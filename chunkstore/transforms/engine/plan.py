"""What is to be done to one field of pictures, as arrays with a row for each picture and a column for each axis."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from chunkstore.core import Array, DataError, Indices
from chunkstore.fields import Unread


class Cut(NamedTuple):
    """A window on each picture, which is then mirrored, and then has its Y and X swapped."""

    start: Indices  # It may lie outside the picture.
    size: Indices
    low: Indices  # From here to `high` the picture shows. The rest of the window is `fill`.
    high: Indices
    mirrored: Array
    swapped: Array  # One flag for each picture.
    fill: Array | None = None  # None until some window needs it.

    @classmethod
    def of_all(cls, shapes: Indices) -> Self:
        zeros = np.zeros_like(shapes)
        return cls(zeros, shapes, zeros, shapes, zeros.astype(bool), np.zeros(len(shapes), bool))

    @property
    def is_turned(self) -> bool:
        return bool(self.mirrored.any() or self.swapped.any())

    def unturned(self) -> Self:
        return self._replace(mirrored=np.zeros_like(self.mirrored), swapped=np.zeros_like(self.swapped))

    def of(self, rows: slice) -> Self:
        return self._replace(**{name: column[rows] for name, column in self._asdict().items() if name != "fill"})


class Scale(NamedTuple):
    size: Indices
    filter: str


class Affine(NamedTuple):
    """`(x * scale - mean) / std` in float32, with one mean and one std, or one for each channel."""

    scale: np.float32
    mean: Array
    std: Array


@dataclass(frozen=True)
class Plan:
    """Each method gives the plan with one more thing to do, folded into its last step if that changes no value."""

    source: Array | list[Array] | Unread
    dtype: np.dtype[Any]  # Of the source, as are the axes.
    axes: str
    steps: tuple[Cut | Scale, ...]  # The first and the last are cuts.
    shapes: Indices  # Of the results, but along the source's axes.
    final_axes: str
    affine: Affine | None = None

    @classmethod
    def of(cls, source: Any, axes: str) -> Self:
        if isinstance(source, list):
            source = list(map(np.asarray, source))
            if len({each.dtype for each in source}) > 1:
                raise DataError("the pictures differ in dtype")
        shapes = shapes_of(source)
        dtype = source[0].dtype if isinstance(source, list) else source.dtype
        return cls(source, dtype, axes, (Cut.of_all(shapes),), shapes, axes)

    @property
    def final_dtype(self) -> np.dtype[Any]:
        return self.dtype if self.affine is None else np.dtype(np.float32)

    @property
    def is_empty(self) -> bool:
        """Whether it leaves its source as it is."""
        cut, is_whole = self.last_cut, np.array_equal(self.shapes, shapes_of(self.source))
        is_moved = cut.start.any() or cut.is_turned or cut.fill is not None
        return is_whole and not is_moved and len(self.steps) == 1 and self.final_axes == self.axes and not self.affine

    def sizes(self, axis: str) -> Indices:
        return self.shapes[:, self.axes.index(axis)] if axis in self.axes else np.ones(len(self.shapes), np.int64)

    def along(self, by_axis: Mapping[str, Any], others: Array) -> Array:
        """A column for each axis: from `by_axis` where that has it, and otherwise from `others`."""
        columns = others.copy()
        for at, axis in enumerate(self.axes):
            if axis in by_axis:
                columns[:, at] = by_axis[axis]
        return columns

    @property
    def last_cut(self) -> Cut:
        cut = self.steps[-1]
        assert isinstance(cut, Cut)
        return cut

    def _swapped(self, columns: Array, where: Array) -> Array:
        if not where.any():
            return columns
        y, x = columns[:, self.axes.index("Y")], columns[:, self.axes.index("X")]
        return self.along({"Y": np.where(where, x, y), "X": np.where(where, y, x)}, columns)

    def _ending_in(self, cut: Cut, shapes: Indices) -> Self:
        return replace(self, steps=(*self.steps[:-1], cut), shapes=shapes)

    def cropped(self, start: Indices, size: Indices, fill: Array | None) -> Self:
        """`fill` is given if any window reaches outside its picture."""
        cut = self.last_cut
        if fill is not None and cut.fill is not None and not np.array_equal(fill, cut.fill, equal_nan=True):
            return replace(self, steps=(*self.steps, Cut.of_all(self.shapes))).cropped(start, size, fill)
        start, length = self._swapped(start, cut.swapped), self._swapped(size, cut.swapped)
        start = cut.start + np.where(cut.mirrored, cut.size - start - length, start)
        low = np.maximum(cut.low, start)
        high = np.maximum(low, np.minimum(cut.high, start + length))
        fill = cut.fill if fill is None else fill
        return self._ending_in(Cut(start, length, low, high, cut.mirrored, cut.swapped, fill), size)

    def mirrored(self, flags: Array) -> Self:
        cut = self.last_cut
        return self._ending_in(cut._replace(mirrored=cut.mirrored ^ self._swapped(flags, cut.swapped)), self.shapes)

    def swapped(self, where: Array) -> Self:
        cut = self.last_cut
        return self._ending_in(cut._replace(swapped=cut.swapped ^ where), self._swapped(self.shapes, where))

    def scaled(self, size: Indices, filter: str) -> Self:
        return replace(self, steps=(*self.steps, Scale(size, filter), Cut.of_all(size)), shapes=size)


def shapes_of(column: Any) -> Indices:
    if isinstance(column, Unread | Plan):
        return column.shapes
    if isinstance(column, np.ndarray):
        return np.full((len(column), column.ndim - 1), column.shape[1:], np.int64)
    return np.array(list(map(np.shape, column)), np.int64)
