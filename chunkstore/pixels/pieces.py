"""Parts of images in memory: what fetching gives, and rendering takes."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.lib.array_utils import byte_bounds

from chunkstore.core import Array, Indices
from chunkstore.pixels.library import address_of
from chunkstore.pixels.spans import Spans


class Pieces(NamedTuple):
    """Blocks of pixels in memory. Like a tile, one may exceed its window. The kernels check it against its span."""

    spans: Spans
    layouts: Indices  # A row for each span, from `layouts_of`.

    @classmethod
    def of_arrays(cls, arrays: Sequence[Array], rows: Indices, origins: Indices | int = 0) -> Self:
        """A piece for each array, whatever its strides. An empty one must not be drawn."""
        starts, stops = np.array(list(map(byte_bounds, arrays)), np.int64).T
        offsets = np.array(list(map(address_of, arrays))) - starts
        extents, strides = np.array([each.shape for each in arrays]), np.array([each.strides for each in arrays])
        return cls(Spans(arrays, starts, stops - starts), layouts_of(rows, offsets, origins, extents, strides))

    def for_rows(self, rows: Indices) -> Self:
        """The same pieces, with their row numbers mapped through `rows` to those of a larger request."""
        layouts = self.layouts.copy()
        layouts[:, 0] = rows[layouts[:, 0]]
        return self._replace(layouts=layouts)


def layouts_of(
    rows: Indices, offsets: Indices | int, origins: Indices | int, extents: Array, strides: Array
) -> Indices:
    """For each piece: the image that it belongs to, and the offset of its first value within its span.

    Then, along each axis: where in the image it starts, its size, and its stride in bytes.
    """
    axes = extents.shape[-1]
    layouts = np.empty((len(rows), 2 + 3 * axes), np.int64, order="F")  # Columns are filled faster in this order.
    layouts[:, 0], layouts[:, 1] = rows, offsets
    for part, values in enumerate((origins, extents, strides)):
        layouts[:, 2 + part * axes : 2 + (part + 1) * axes] = values
    return np.ascontiguousarray(layouts)


def strides_of(shapes: Indices, itemsize: int = 1) -> Indices:
    """The strides of C-ordered arrays of these shapes."""
    strides = np.empty_like(shapes)
    strides[..., -1] = itemsize
    for axis in range(shapes.shape[-1] - 1, 0, -1):
        strides[..., axis - 1] = strides[..., axis] * shapes[..., axis]
    return strides
