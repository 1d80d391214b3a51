"""Antialiased resizing, in the image's own dtype."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from chunkstore.core import Array


def _catmull_rom(x: Array) -> Array:
    return np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2)


# Each filter's radius, and its weight at a distance within that radius.
_KERNELS: dict[str, tuple[int, Callable[[Array], Array]]] = {
    "bilinear": (1, lambda x: 1 - x),
    "bicubic": (2, _catmull_rom),
    "lanczos": (3, lambda x: np.sinc(x) * np.sinc(x / 3)),
}
_NATIVE = frozenset(map(np.dtype, [np.uint8, np.uint16, np.float32]))


def resize(pixels: Array, axes: str, size: tuple[int, int], filter: str) -> Array:
    """Resize along Y and X. Channels are independent, so a fourth one is never taken for opacity."""
    y, x = axes.index("Y"), axes.index("X")
    if (pixels.shape[y], pixels.shape[x]) == size:
        return np.ascontiguousarray(pixels)
    if filter == "nearest" or pixels.dtype == bool:
        return pixels.take(_nearest(pixels.shape[y], size[0]), y).take(_nearest(pixels.shape[x], size[1]), x)
    if pixels.dtype not in _NATIVE:
        return _in_floats(pixels, (y, x), size, filter)
    convolve = _convolver()
    if axes == "YX" or (axes == "YXC" and pixels.shape[2] <= 4):
        return convolve(pixels, size, filter)
    planes = np.moveaxis(pixels, (y, x), (-2, -1))
    resized = np.stack([convolve(plane, size, filter) for plane in planes.reshape(-1, *planes.shape[-2:])])
    return np.ascontiguousarray(np.moveaxis(resized.reshape(*planes.shape[:-2], *size), (-2, -1), (y, x)))


def resize_depth(pixels: Array, axes: str, depth: int, filter: str) -> Array:
    """Resize along Z."""
    planes = np.moveaxis(pixels, axes.index("Z"), 0)
    if len(planes) == depth:
        return pixels
    lines = planes.reshape(len(planes), -1)
    resized = resize(lines, "YX", (depth, lines.shape[1]), filter)
    return np.moveaxis(resized.reshape(depth, *planes.shape[1:]), 0, axes.index("Z"))


@functools.cache
def _convolver() -> Callable[[Array, tuple[int, int], str], Array]:
    """Only a program that resizes pays for the import."""
    try:
        from chunkstore.images.simd import convolve
    except ModuleNotFoundError:  # cykooz.resizer has no wheel for Linux on ARM.
        return _by_pillow
    return convolve


def _by_pillow(pixels: Array, size: tuple[int, int], filter: str) -> Array:
    """The same filters, to within rounding, in three times the time."""
    from PIL import Image

    if pixels.ndim == 3 and (pixels.shape[2] != 3 or pixels.dtype != np.uint8):
        return np.dstack([_by_pillow(plane, size, filter) for plane in np.moveaxis(pixels, 2, 0)])
    # It does not clip a 16-bit value that a filter has pushed past the greatest, so those go as floats.
    image = Image.fromarray(pixels if pixels.dtype == np.uint8 else pixels.astype(np.float32))
    resized = np.array(image.resize(size[::-1], Image.Resampling[filter.upper()]))
    return np.rint(resized).clip(0, 65535).astype(np.uint16) if pixels.dtype == np.uint16 else resized


def _nearest(old: int, new: int) -> Array:
    # Summed step by step, as Pillow does, so that a centre that falls on a border goes the same way.
    steps = np.full(new, old / new)
    steps[0] /= 2
    return np.minimum(np.cumsum(steps).astype(np.intp), old - 1)


def _in_floats(pixels: Array, axes: tuple[int, int], size: tuple[int, int], filter: str) -> Array:
    """The same convolution in numpy, for the dtypes that cykooz.resizer lacks."""
    radius, kernel = _KERNELS[filter]
    values = pixels
    for axis, new in zip(axes, size, strict=True):
        old = values.shape[axis]
        stretch = max(old / new, 1)
        centres = (np.arange(new) + 0.5) * old / new
        taps = np.floor(centres - radius * stretch).astype(np.intp)[:, None] + np.arange(int(2 * radius * stretch) + 2)
        distances = np.abs(taps + 0.5 - centres[:, None]) / stretch
        weights = np.where((distances < radius) & (taps >= 0) & (taps < old), kernel(distances), 0)
        weights /= weights.sum(axis=1, keepdims=True)
        # A tap of no weight must not bring in a NaN from outside the filter's reach.
        taps = np.where(weights != 0, taps, centres.astype(np.intp)[:, None])
        lines = np.moveaxis(values, axis, -1)
        total: Any = sum(lines[..., tap] * weight for tap, weight in zip(taps.T, weights.T, strict=True))
        values = np.moveaxis(total, -1, axis)
    if pixels.dtype.kind in "iu":
        limits = np.iinfo(pixels.dtype)
        values = np.clip(np.rint(values), limits.min, np.nextafter(float(limits.max + 1), 0))
    return values.astype(pixels.dtype, order="C")
