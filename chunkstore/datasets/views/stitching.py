"""Blending a model's outputs for windows back into whole samples."""

import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from chunkstore.core import Array, DataError, Indices, Shape, shape_text
from chunkstore.datasets.views.windows import Tiles

SIGMAS_ACROSS = 8  # A window is this many deviations of the Gaussian weight wide, as in nnU-Net.


def stitch_windows(tiles: Tiles, batches: Iterable[Any]) -> Iterator[Array]:
    # A batch is a list where its windows differ in shape.
    arrays = (map(_as_array, batch) if isinstance(batch, list) else _as_array(batch) for batch in batches)
    windows, count = itertools.chain.from_iterable(arrays), 0
    # Axes ahead of the first that is cut are like channels: a model may keep, drop or change them.
    axes = list(itertools.dropwhile(lambda axis: axis not in tiles.axes, tiles.sample_sizes))
    for sample in range(len(tiles.sample_sizes[axes[0]])):
        extent = {axis: int(tiles.sample_sizes[axis][sample]) for axis in axes}
        size = extent | dict(zip(tiles.axes, tiles.size.tolist(), strict=True))
        starts = dict(zip(tiles.axes, tiles.starts(sample), strict=True))
        shares = [_blend_weights(starts.get(axis), size[axis], extent[axis]) for axis in axes]
        whole = None
        for along in itertools.product(*shares):
            if (window := next(windows, None)) is None:
                raise DataError(f"stitch got {count:,} of the {tiles.length:,} windows; use no drop_last and one rank")
            count += 1
            window = _restore_axes(window, tuple(size.values()))
            leading = window.shape[: -len(axes)]
            whole = np.zeros((*leading, *extent.values()), np.float32) if whole is None else whole
            if leading != whole.shape[: -len(axes)]:
                raise DataError(f"window {count - 1} is {shape_text(window.shape)}, unlike those before it")
            spans: Any = (..., *(span for span, _ in along))
            inside: Any = (..., *map(slice, extent.values()))  # Without the padding of a sample that is too small.
            weights = functools.reduce(np.multiply.outer, [each for _, each in along])
            whole[spans] += window[inside] * weights
        # Check before the last yield, since a caller who knows the count never resumes this generator.
        if count == tiles.length and next(windows, None) is not None:
            raise DataError(f"stitch got more than the {tiles.length:,} windows")
        assert whole is not None
        yield whole


def _blend_weights(starts: Indices | None, size: int, extent: int) -> list[tuple[slice, Array]]:
    """Each window's slice along one axis, and its normalised weights. A Gaussian factors into one for each axis."""
    if starts is None:
        return [(slice(None), np.ones(1, np.float32))]
    weights = np.exp(-0.5 * np.square((np.arange(size) - (size - 1) / 2) * SIGMAS_ACROSS / size))[:extent]
    spans, totals = [slice(start, start + len(weights)) for start in starts.tolist()], np.zeros(extent)
    for span in spans:
        totals[span] += weights
    return [(span, (weights / totals[span]).astype(np.float32)) for span in spans]


def _restore_axes(window: Array, size: Shape) -> Array:
    """Restore the axes of length 1, which a model of 2D slices may have dropped."""
    for ending in (size, tuple(length for length in size if length > 1)):
        if window.shape[(leading := window.ndim - len(ending)) :] == ending:
            return window.reshape(window.shape[:leading] + size)
    raise DataError(
        f"stitch takes batches whose last axes are the window's, {shape_text(size)}, and got a window of "
        f"{shape_text(window.shape)}"
    )


def _as_array(values: Any) -> Array:
    if hasattr(values, "detach"):  # torch's or Paddle's, which may be on a GPU or of a type that numpy lacks.
        values = values.detach().cpu()
        values = (values.float() if hasattr(values, "float") else values).numpy()
    array = np.asarray(values)
    if array.dtype.kind not in "biufV" or not array.ndim:
        raise DataError(f"stitch takes batches of numbers, and got a {type(values).__name__}")
    return array.astype(np.float32, copy=False)
