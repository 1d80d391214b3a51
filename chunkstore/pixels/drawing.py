"""Calling the kernels that draw pieces into windows. kernels/kernels.h describes the same tables."""

import ctypes
import functools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from chunkstore.core import Array, Indices
from chunkstore.pixels.adjusting import Program
from chunkstore.pixels.buffers import allocate
from chunkstore.pixels.library import address_of, call
from chunkstore.pixels.pieces import Pieces, strides_of

DTYPES = tuple(map(np.dtype, ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"]))
RADII = {"nearest": 0, "bilinear": 1, "bicubic": 2, "lanczos": 3}
PLANE_PADDING = 16  # Values, so that a plane can be aligned, and end with a whole vector.


class Normalization(NamedTuple):
    """`(x * scale - mean) / std` in float32.

    There is one mean and one std, one for each channel, or a row of those for each image.
    """

    scale: np.float32
    mean: Array
    std: Array


class Format(ctypes.Structure):
    _fields_ = (
        *(
            (name, ctypes.c_int64)
            for name in ("axes", "channel_axis", "type", "size", "mean", "std", "fill", "row_step")
        ),
        *((name, ctypes.c_double) for name in ("scale", "nodata", "least", "greatest")),
    )


@functools.cache
def _range_of(dtype: np.dtype[Any]) -> tuple[float, float]:
    """An integer dtype's least and greatest values that a double holds exactly. For other dtypes, 0 and 1."""
    if dtype.kind not in "iu":
        return 0, 1
    return np.iinfo(dtype).min, math.floor(math.nextafter(np.iinfo(dtype).max + 1, 0))


def targets_of(
    addresses: Indices, start: Indices, size: Indices, low: Indices, high: Indices, strides: Indices
) -> Indices:
    """A row for each window: its address; along each axis its start, stop, `low`, `high` and stride; and its number."""
    rows = np.arange(len(addresses))
    return np.concatenate([addresses[None], start.T, (start + size).T, low.T, high.T, strides.T, rows[None]]).T.copy()


def strides_in(targets: Indices) -> Indices:
    return targets[:, -1 - targets.shape[1] // 5 : -1]


class Painter:
    """Draws images of one dtype. `fill` is in that dtype, like `nodata`."""

    def __init__(
        self,
        dtype: np.dtype[Any],
        axes: str,
        channels: int = 1,
        fill: Array | None = None,
        normalization: Normalization | None = None,
        nodata: float | None = None,
    ) -> None:
        self._dtype, self._axes, self._channels, self._fill = dtype, axes, channels, fill
        kind = DTYPES.index(dtype) if dtype in DTYPES else 0  # A bool counts as a byte, and the rest are only copied.
        self._format = Format(len(axes), axes.find("C"), kind, dtype.itemsize)
        self._format.nodata = math.nan if nodata is None else nodata
        self._format.least, self._format.greatest = _range_of(dtype)
        self._address, self._program = ctypes.addressof(self._format), 0
        shape: tuple[int, ...] = (channels,)
        fill = None if fill is None else fill.ravel()
        if normalization is not None:
            scale, mean, std = normalization
            if mean.ndim > 1:
                shape, self._format.row_step = (len(mean), channels), channels
            self._mean, self._std = np.full(shape, mean, np.float32), np.full(shape, std, np.float32)
            self._format.scale = scale
            self._format.mean, self._format.std = address_of(self._mean), address_of(self._std)
            if fill is not None:
                fill = np.where(fill == nodata, 0, (fill.astype(np.float32) * scale - self._mean) / self._std)
        if fill is not None:
            self._final_fill = np.full(shape, fill, np.float32 if normalization else dtype)
            self._format.fill = address_of(self._final_fill)

    def adjust_into(self, final: "Painter", targets: Indices, origins: Indices, shapes: Indices, steps: Array) -> Array:
        """Send each image that is drawn from now on through its `steps`, and then through `final` to its target.

        Returns a scratch buffer that the images share. Draw each one there, in C order.
        """
        counts, channels = shapes.prod(axis=1), shapes[:, self._axes.index("C")] if "C" in self._axes else 1
        size = int(counts.max()) * self._dtype.itemsize
        planes = int(((channels + 2) * (counts // channels + PLANE_PADDING)).max()) * np.dtype(float).itemsize
        work = allocate((2 * size + planes,), np.uint8)
        layouts = np.ascontiguousarray(np.hstack([origins, shapes, strides_of(shapes, self._dtype.itemsize)]))
        tables = (targets, layouts, np.ascontiguousarray(steps))
        program = Program(
            final._address,
            *map(address_of, tables),
            steps.shape[1],
            *map(self._axes.find, "ZYX"),
            *(address_of(work) + part * size for part in range(3)),
        )
        self._held, self._program = (final, tables, work, program), ctypes.addressof(program)
        return work

    def fill(self, targets: Indices) -> None:
        """Fill windows that lie wholly outside their images."""
        if len(targets):
            axes, blank = len(self._axes), targets.copy()
            blank[:, 1 + 2 * axes : 1 + 4 * axes] = np.tile(targets[:, 1 : 1 + axes], 2)  # Makes `low` equal `high`.
            call("fill", self._address, len(blank), blank, self._program)

    def place(self, pieces: Pieces, targets: Indices) -> None:
        self._draw(pieces, targets, 0, 0, 0, 0)

    def resample(
        self,
        pieces: Pieces,
        targets: Indices,
        scalings: Indices,
        filter: str,
        matrices: Array | None = None,
        fill: Array | None = None,
    ) -> None:
        """A row of `scalings` has the origin, the old size and the new size along each axis.

        It ends with the axis of depth or -1, the axis to filter second, and the one to filter first. With `matrices`
        the images are warped, and `fill` stands where they end.
        """
        if self._dtype.kind != "c" or filter == "nearest":
            warp = (0, 0) if matrices is None else (matrices, np.full(self._channels, fill, self._dtype))
            self._draw(pieces, targets, scalings, RADII[filter], *warp)
            return
        pieces, targets = pieces._replace(layouts=pieces.layouts.copy()), targets.copy()
        for part in (np.real, np.imag):  # Resampled as two interleaved real images.
            border, outside = (None if each is None else part(each) for each in (self._fill, fill))
            painter = Painter(np.finfo(self._dtype).dtype, self._axes, self._channels, border)
            painter.resample(pieces, targets, scalings, filter, matrices, outside)
            pieces.layouts[:, 1] += self._dtype.itemsize // 2
            targets[:, 0] += self._dtype.itemsize // 2

    def _draw(self, pieces: Pieces, targets: Indices, *how: Array | int) -> None:
        spans, layouts = pieces
        if layouts.shape != (len(spans), 2 + 3 * len(self._axes)) or layouts.dtype != np.int64:
            raise ValueError("the pieces do not have the axes of their images")
        where = (len(spans), spans.addresses, spans.sizes, layouts, len(targets), targets)
        call("draw", self._address, *where, self._program, *how)

    def mix(self, images: Array, weight: float) -> None:
        """Blend in place: each row keeps `weight` of itself, and takes the rest from the row before it."""
        if not (images.flags.c_contiguous and images.flags.writeable and images.dtype == self._dtype):
            raise ValueError("the array cannot be mixed in place")
        call("mix", self._address, images, len(images), images[0].size, np.array([weight]))


def assemble(pieces: Iterable[Pieces], low: Indices, high: Indices, out: Array) -> None:
    """Put windows end to end, each in C order, so that they fill a contiguous array."""
    size = high - low
    nbytes = size.prod(axis=1) * out.itemsize
    if nbytes.sum() != out.nbytes or not out.flags.c_contiguous:
        raise ValueError("the windows do not fill the array")
    addresses = address_of(out) + nbytes.cumsum() - nbytes
    targets = targets_of(addresses, low, size, low, high, strides_of(size, out.itemsize))
    painter = Painter(out.dtype, "?" * low.shape[1])
    for each in pieces:
        painter.place(each, targets)
