"""Giving each image a mean of 0 and a deviation of 1."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from chunkstore.core import Array, LargeImage, Region, UsageError, piece_regions
from chunkstore.fields import Summary, read_or_defer
from chunkstore.io import Cache
from chunkstore.pixels import LazyImages, Normalization, Operation, PixelPlan, RenderedImages, render
from chunkstore.transforms.arguments import parse_range
from chunkstore.transforms.engine.sample import VIEW_AXES
from chunkstore.transforms.pixels import Rescaling

SMALL_VALUES = 1 << 14  # Smaller images are measured a batch at a time, which is faster than looking each one up.
READ_ONCE_BYTES = 64 * 1024 * 1024  # A batch up to this size is kept after being measured, and not read again.
PIECE_VALUES = 1 << 23  # How many values are converted to floats at a time.
KEPT_BYTES = 64 * 1024 * 1024
MAX_OFFSET = 1024  # In deviations. With a larger mean, float32 would round away the differences between values.

# For each stored image: the mean, the deviation and the two bounds of each channel.
_known: Cache[Hashable, Array] = Cache(KEPT_BYTES, lambda statistics: statistics.nbytes + 512)


class Standardize(Rescaling):
    """Turn every image into float32 of mean 0 and deviation 1.

    Each channel of each image is taken by itself. A flat one becomes zeros.
    NaN and the field's `nodata` are left out of the statistics; NaN stays,
    and `nodata` becomes 0.

    Before a crop it uses the whole sample's statistics. They are found
    once and remembered, so that later crops read only their own regions.

    Args:
        percentiles: A range of its own values, such as `(0.5, 99.5)`, to
            which each channel is first clipped.

    >>> from chunkstore.transforms import Standardize
    >>> sample = {"image": np.array([[10, 30]])}
    >>> Standardize()(sample, rng)["image"].tolist()
    [[-1.0, 1.0]]
    """

    def __init__(self, percentiles: Sequence[float] | None = None) -> None:
        self._percentiles = None if percentiles is None else parse_range("percentiles", percentiles, 0, 100)
        if self._percentiles and self._percentiles[0] == self._percentiles[1]:
            raise UsageError(f"percentiles must differ, and they are {percentiles!r}")

    def _rescale(self, plan: PixelPlan) -> PixelPlan:
        final_axes, nodata = plan.final_axes, plan.final_nodata
        plan, statistics = self._find_statistics(replace(plan, final_axes=plan.axes), nodata)
        mean, std, low, high = statistics
        loses_precision = not np.can_cast(plan.final_dtype, np.float32) and (abs(mean) > MAX_OFFSET * std).any()
        if loses_precision or any(axis in VIEW_AXES for axis in plan.axes):
            images = zip(render(plan), statistics.swapaxes(0, 1), strict=True)
            plan = PixelPlan.of([_standardize(image, own, plan.axes, nodata) for image, own in images], plan.axes)
        else:
            plan = plan.normalize(Normalization(np.float32(1), mean.astype(np.float32), std.astype(np.float32)))
            plan = plan.clip((low - mean) / std, (high - mean) / std) if self._percentiles else plan
        return replace(plan, final_axes=final_axes)

    def _find_statistics(self, plan: PixelPlan, nodata: float | None) -> tuple[PixelPlan, Array]:
        """A plan with the same results, which may now be in memory; and statistics of shape (4, rows, channels)."""
        apart = [at for at, axis in enumerate(plan.axes) if axis in VIEW_AXES + "C"]
        sizes, rows = plan.shapes.prod(axis=1), range(len(plan.shapes))
        if sizes.max() < SMALL_VALUES and (plan.shapes == plan.shapes[0]).all():
            batch = np.asarray(render(plan))
            statistics = self._measure(batch, [0, *(at + 1 for at in apart)], nodata)
            return PixelPlan.of(batch, plan.axes, nodata), statistics.reshape(4, len(rows), -1)
        keys = [(key := _key_of(plan, row)) and (key, plan.axes, nodata, self._percentiles) for row in rows]
        are_known = all(key and _known.get(key) is not None for key in keys)
        if not are_known and (not any(keys) or sizes.sum() * plan.final_dtype.itemsize <= READ_ONCE_BYTES):
            plan = PixelPlan.of(render(plan), plan.axes, nodata)
        images = plan.source if plan.is_empty else LazyImages.of(RenderedImages(plan))

        def measure(row: int) -> Array:
            return self._measure(read_or_defer(images[row : row + 1])[0], apart, nodata)

        found = [_known.load(key, partial(measure, row)) if key else measure(row) for row, key in enumerate(keys)]
        return plan, np.stack(found, axis=1)

    def _measure(self, image: Array | LargeImage, apart: list[int], nodata: float | None) -> Array:
        """Each index along the axes in `apart` has its own statistics."""
        count = math.prod(image.shape[at] for at in apart)
        unit = tuple(size if at in apart else 1 for at, size in enumerate(image.shape))
        regions = list(piece_regions(image.shape, unit, PIECE_VALUES))

        def read_lines(region: Region) -> Array:
            values = np.moveaxis(image[region], apart, range(len(apart)))
            lines = values.astype(np.result_type(values, np.float32), order="C").reshape(count, -1)
            lines[np.isinf(lines) | (lines == (np.nan if nodata is None else nodata))] = np.nan
            return lines

        def summarize(bounds: Array | None, percents: Sequence[float] = ()) -> dict[str, Array]:
            summary = Summary(count, np.result_type(image.dtype, np.float32), has_histograms=bool(percents))
            for lines in map(read_lines, regions):
                summary.add(lines if bounds is None else lines.clip(*bounds[..., None], out=lines), [0])
            return summary.figures(percents)

        bounds = None
        if self._percentiles and len(regions) > 1 and (isinstance(image, LargeImage) or image.dtype.itemsize <= 2):
            bounds = summarize(None, self._percentiles)["percentiles"]
        elif self._percentiles:  # Histograms are inexact for wider types, and slow for a batch.
            lines = read_lines(())
            lines[np.isnan(lines).all(axis=1)] = 0
            bounds = (np.nanpercentile if np.isnan(lines).any() else np.percentile)(lines, self._percentiles, axis=1)
        statistics = summarize(bounds)
        mean, std = np.nan_to_num(statistics["mean"]), np.where(statistics["std"] > 0, statistics["std"], 1)
        return np.stack([mean, std, *(np.full((2, count), [[-np.inf], [np.inf]]) if bounds is None else bounds)])


def _standardize(image: Array, statistics: Array, axes: str, nodata: float | None) -> Array:
    """Standardizes in numpy, since the kernels offer neither float64 nor statistics for each view."""
    shape = [size if axis in VIEW_AXES + "C" else 1 for axis, size in zip(axes, image.shape, strict=True)]
    mean, std, low, high = statistics.reshape(4, *shape)
    return np.where(image == nodata, 0, (image.clip(low, high) - mean) / std).astype(np.float32)


def _key_of(plan: PixelPlan, row: int) -> Hashable | None:
    """A cache key, if the plan gives the whole of a stored image that is at most clipped or normalised."""
    key = _key_of(plan.earlier, row) if plan.earlier else plan.source.key(row)
    steps = [step[row] for step in plan.adjustments.steps] if plan.adjustments else []
    crops = [plan.last_crop, *([plan.adjustments.crop] if plan.adjustments else [])]
    is_whole = all(crop.fill is None and (crop.size[row] == plan.source.shapes[row]).all() for crop in crops)
    if key is None or not is_whole or plan.resample or any(step[0] > Operation.CLIP for step in steps):
        return None
    scaling = [np.asarray(each) for each in plan.normalization or ()]
    scaling = [each[row % len(each)] if each.ndim > 1 else each for each in scaling]
    return key, *(each.tobytes() for each in (*steps, *scaling))
