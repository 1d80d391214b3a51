"""Which region of its source a resized or warped window depends on, so that only that region is fetched."""

import numpy as np

from chunkstore.core import Indices
from chunkstore.pixels.drawing import RADII
from chunkstore.pixels.plan import PixelPlan, Resample

ROUNDING = 1e-3  # The kernel may round the edge of a filter's reach the other way.


def find_reach(resample: Resample, axes: str, low: Indices, high: Indices) -> tuple[Indices, Indices]:
    """The part of each source on which its resampled values from `low` to `high` depend."""
    low, high = (_resize_reach if resample.matrices is None else _warp_reach)(resample, axes, low, high)
    return low + resample.window.start, high + resample.window.start


def _resize_reach(resample: Resample, axes: str, low: Indices, high: Indices) -> tuple[Indices, Indices]:
    old = resample.window.size
    scale = old / np.maximum(resample.size, 1)
    support = np.maximum(RADII[resample.filter] * np.maximum(scale, 1), 0.5) + ROUNDING
    first, last = (low + 0.5) * scale - support + 0.5, (high - 0.5) * scale + support + 0.5
    is_resampled = [axis in resample.axes for axis in axes]
    return (
        np.where(is_resampled, np.maximum(first.astype(np.int64), 0), low),
        np.where(is_resampled, np.minimum(last.astype(np.int64), old), high),
    )


def _warp_reach(resample: Resample, axes: str, low: Indices, high: Indices) -> tuple[Indices, Indices]:
    """The region that a warp samples. It is never empty, even if the warp misses the image."""
    assert resample.matrices is not None
    columns = [axes.index(axis) for axis in "XYZ" if axis in axes]
    linear, shift = resample.matrices[:, : len(columns), : len(columns)], resample.matrices[:, : len(columns), 3]
    middle = (linear @ ((low + high)[:, columns, None] / 2))[..., 0] + shift
    half = (np.abs(linear) @ ((high - low - 1)[:, columns, None] / 2))[..., 0]
    half += max(RADII[resample.filter] - 0.5, 0) + ROUNDING
    low, high, size = low.copy(order="F"), high.copy(order="F"), resample.size[:, columns]
    low[:, columns], high[:, columns] = np.clip(middle - half, 0, size - 1), np.clip(middle + half + 1, 1, size)
    return low, high


def make_scalings(plan: PixelPlan, resample: Resample) -> Indices:
    """The `scalings` table that `Painter.resample` takes."""
    window, axes = resample.window, resample.axes.rjust(3)
    order = np.full((len(window.size), 3), list(map(plan.axes.find, axes)))
    if plan.dtype.kind in "iu" and RADII[resample.filter] > 1:
        # The order of the two passes changes the result, since overshoot is clipped between them. Follow Pillow's.
        fewer_rows, fewer_columns = (window.size - resample.size)[:, order[0, 1:]].T
        columns_first = (fewer_rows > np.maximum(0, 2 * fewer_columns)) & (fewer_columns != 0)
        order[columns_first, 1:] = order[columns_first, :0:-1]
    return np.ascontiguousarray(np.hstack([window.start, window.size, resample.size, order]))
