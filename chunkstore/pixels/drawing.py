"""Calling the kernels that draw pieces into windows. kernels/kernels.h describes the same tables."""

import ctypes
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from chunkstore.core import Array, Indices
from chunkstore.pixels.library import address_of, call
from chunkstore.pixels.pieces import Pieces, strides_of

DTYPES = tuple(map(np.dtype, ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"]))
RADII = {"nearest": 0, "bilinear": 1, "bicubic": 2, "lanczos": 3}


class Normalization(NamedTuple):
    """`(x * scale - mean) / std` in float32, with one mean and one std, or one for each channel."""

    scale: np.float32
    mean: Array
    std: Array


class Format(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in ("axes", "channel_axis", "type", "size", "mean", "std", "fill")),
        *((name, ctypes.c_double) for name in ("scale", "nodata")),
    )


def targets_of(
    addresses: Indices, start: Indices, size: Indices, low: Indices, high: Indices, strides: Indices
) -> Indices:
    """For each window, the address of its first value; and along each axis its bounds, what shows, and the stride."""
    return np.concatenate([addresses[None], start.T, (start + size).T, low.T, high.T, strides.T]).T.copy()


class Painter:
    """Draws images of one dtype. `fill` is in that dtype, like `nodata`."""

    def __init__(
        self,
        dtype: np.dtype[Any],
        axes: int,
        channel_axis: int = -1,
        channels: int = 1,
        fill: Array | None = None,
        normalization: Normalization | None = None,
        nodata: float | None = None,
    ) -> None:
        self._arguments = (axes, channel_axis, channels)
        self._dtype, self._fill = dtype, fill
        kind = DTYPES.index(dtype) if dtype in DTYPES else 0  # A bool counts as a byte, and the rest are only copied.
        self._format = Format(axes, channel_axis, kind, dtype.itemsize, nodata=math.nan if nodata is None else nodata)
        self._address = ctypes.addressof(self._format)
        if normalization is not None:
            scale, mean, std = normalization
            self._mean, self._std = np.full(channels, mean, np.float32), np.full(channels, std, np.float32)
            self._format.scale = scale
            self._format.mean, self._format.std = address_of(self._mean), address_of(self._std)
            if fill is not None:
                fill = np.where(fill == nodata, 0, (fill.astype(np.float32) * scale - mean) / std)
        if fill is not None:
            self._final_fill = np.full(channels, fill, np.float32 if normalization else dtype)
            self._format.fill = address_of(self._final_fill)

    def fill(self, targets: Indices) -> None:
        call("fill", self._address, len(targets), targets)

    def place(self, pieces: Pieces, targets: Indices) -> None:
        self._draw("place", pieces, targets)

    def resample(self, pieces: Pieces, targets: Indices, scalings: Indices, filter: str) -> None:
        """A row of `scalings` has the origin, the old size and the new size along each axis.

        It ends with the axis to filter second, and the one to filter first.
        """
        if self._dtype.kind != "c" or filter == "nearest":
            self._draw("resample", pieces, targets, scalings, RADII[filter])
            return
        pieces, targets = pieces._replace(layouts=pieces.layouts.copy()), targets.copy()
        for part in (np.real, np.imag):  # They are two images, half a value apart.
            fill = None if self._fill is None else part(self._fill)
            painter = Painter(np.finfo(self._dtype).dtype, *self._arguments, fill)
            painter.resample(pieces, targets, scalings, filter)
            pieces.layouts[:, 1] += self._dtype.itemsize // 2
            targets[:, 0] += self._dtype.itemsize // 2

    def _draw(self, kernel: str, pieces: Pieces, targets: Indices, *more: Indices | int) -> None:
        spans, layouts = pieces
        if layouts.shape != (len(spans), 2 + 3 * self._format.axes) or layouts.dtype != np.int64:
            raise ValueError("the pieces do not have the axes of their images")
        call(kernel, self._address, len(spans), spans.addresses, spans.sizes, layouts, len(targets), targets, *more)


def assemble(pieces: Iterable[Pieces], low: Indices, high: Indices, out: Array) -> None:
    """Put windows end to end, each in C order, so that they fill a contiguous array."""
    size = high - low
    nbytes = size.prod(axis=1) * out.itemsize
    if nbytes.sum() != out.nbytes or not out.flags.c_contiguous:
        raise ValueError("the windows do not fill the array")
    addresses = address_of(out) + nbytes.cumsum() - nbytes
    targets = targets_of(addresses, low, size, low, high, strides_of(size, out.itemsize))
    painter = Painter(out.dtype, low.shape[1])
    for each in pieces:
        painter.place(each, targets)
