"""Blending what a model makes of windows back into whole samples."""

import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from chunkstore.core import Array, DataError, Indices, shape_text
from chunkstore.datasets.views.windows import Tiles

SIGMAS_ACROSS = 8  # Of a window, as in nnU-Net.


def stitched(tiles: Tiles, batches: Iterable[Any]) -> Iterator[Array]:
    size = tuple(tiles.size.tolist())
    windows, count = (window for batch in batches for window in _checked(batch, size)), 0
    for sample, extent in enumerate(tiles.extents.tolist()):
        whole = None
        for along in itertools.product(*map(_shares, tiles.starts(sample), size, extent)):
            if (window := next(windows, None)) is None:
                raise DataError(f"stitch got {count:,} of the {tiles.length:,} windows; use no drop_last and one rank")
            count += 1
            leading = window.shape[: -len(size)]
            whole = np.zeros((*leading, *extent), np.float32) if whole is None else whole
            if leading != whole.shape[: -len(size)]:
                raise DataError(f"window {count - 1} is {shape_text(window.shape)}, unlike those before it")
            weights = functools.reduce(np.multiply.outer, [shares for _, shares in along])
            region: Any = (..., *(place for place, _ in along))
            whole[region] += window[(..., *map(slice, weights.shape))] * weights
        # Before the last is handed over, since a caller who knows the count never asks again.
        if count == tiles.length and next(windows, None) is not None:
            raise DataError(f"stitch got more than the {tiles.length:,} windows")
        assert whole is not None
        yield whole


def _shares(starts: Indices, size: int, extent: int) -> list[tuple[slice, Array]]:
    """Each window's place along one axis, and its share there. A Gaussian is a product of one for each axis."""
    weights = np.exp(-0.5 * np.square((np.arange(size) - (size - 1) / 2) * SIGMAS_ACROSS / size))[:extent]
    places, totals = [slice(start, start + len(weights)) for start in starts.tolist()], np.zeros(extent)
    for place in places:
        totals[place] += weights
    return [(place, (weights / totals[place]).astype(np.float32)) for place in places]


def _checked(batch: Any, size: tuple[int, ...]) -> Array:
    if hasattr(batch, "detach"):  # torch's or Paddle's, which may be on a GPU or of a type that numpy lacks.
        batch = batch.detach().cpu()
        batch = batch.float() if hasattr(batch, "float") else batch
        batch = batch.numpy()
    values = np.asarray(batch)
    if values.dtype.kind not in "biufV" or values.ndim <= len(size) or values.shape[-len(size) :] != size:
        found = shape_text(values.shape) if values.ndim else f"a {type(batch).__name__}"
        raise DataError(
            f"stitch takes batches of numbers whose last axes are the window's, {shape_text(size)}, and got {found}"
        )
    return values.astype(np.float32, copy=False)
