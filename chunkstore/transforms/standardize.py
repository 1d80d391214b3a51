"""Giving each image a mean of 0 and a deviation of 1."""

import math
from collections.abc import Sequence

import numpy as np

from chunkstore.core import Array, UsageError
from chunkstore.transforms.engine.batch import Batch
from chunkstore.transforms.engine.pipeline import BuiltIn, FieldType
from chunkstore.transforms.engine.sample import VIEW_AXES
from chunkstore.transforms.pixels import rescaled_images

GROUP_BYTES = 4 * 1024 * 1024  # Standardising takes several passes, so it goes by as much as stays in the caches.


class Standardize(BuiltIn):
    """Turn every image into float32 of mean 0 and deviation 1.

    Each channel of each image is taken by itself. A flat one becomes zeros.
    NaN and the field's `nodata` are left out of the figures; NaN stays, and
    `nodata` becomes 0.

    Args:
        percentiles: A range of its own values, such as `(0.5, 99.5)`, to
            which each channel is first clipped.

    >>> from chunkstore.transforms import Standardize
    >>> sample = {"image": np.array([[10, 30]])}
    >>> Standardize()(sample, rng)["image"].tolist()
    [[-1.0, 1.0]]
    """

    def __init__(self, percentiles: Sequence[float] | None = None) -> None:
        bounds = np.asarray((0, 100) if percentiles is None else percentiles)
        if bounds.shape != (2,) or bounds.dtype.kind not in "iuf" or not 0 <= bounds[0] < bounds[1] <= 100:
            raise UsageError(f"percentiles must be two rising numbers from 0 to 100, not {percentiles!r}")
        self._percentiles = None if percentiles is None else tuple(bounds.tolist())

    def _accept(self, name: str, field: FieldType) -> FieldType:
        return field._replace(dtype=np.dtype(np.float32)) if field.form.role == "image" else field

    def _add_to(self, batch: Batch) -> None:
        for name, plan in rescaled_images(batch).items():
            pictures = batch.materialize(name)
            apart = [at + 1 for at, axis in enumerate(plan.final_axes) if axis in VIEW_AXES + "C"]
            nodata = None if plan.normalization else plan.nodata
            if isinstance(pictures, list):
                batch.columns[name] = [self._standardized(each[None], apart, nodata)[0] for each in pictures]
            else:
                batch.columns[name] = self._standardized(pictures, apart, nodata)

    def _standardized(self, pictures: Array, apart: list[int], nodata: float | None) -> Array:
        """`apart` lists the axes, besides the first, along which each step has its own mean and deviation."""
        result = np.empty(pictures.shape, np.float32)
        source, target = (np.moveaxis(each, apart, range(1, len(apart) + 1)) for each in (pictures, result))
        step = max(1, GROUP_BYTES // max(1, 2 * result[0].nbytes))
        for start in range(0, len(pictures) if result.size else 0, step):
            group = source[start : start + step].astype(np.float64, order="C")
            lines = group.reshape(math.prod(group.shape[: len(apart) + 1]), -1)
            is_gap = np.isnan(lines) | (lines == (np.nan if nodata is None else nodata))
            if not is_gap.any():
                self._standardize_lines(lines)
            else:
                for line, gaps in zip(lines, is_gap, strict=True):
                    measured = line[~gaps]
                    line[gaps & ~np.isnan(line)] = 0
                    line[~gaps] = self._standardize_lines(measured[None])[0] if len(measured) else measured
            target[start : start + step] = group
        return result

    def _standardize_lines(self, lines: Array) -> Array:
        """In place."""
        if self._percentiles:
            np.clip(lines, *np.percentile(lines, self._percentiles, axis=1, keepdims=True), out=lines)
        lines -= lines[:, :1].copy()  # So that a flat channel is exactly zero, whatever its mean rounds to.
        lines -= lines.mean(axis=1, keepdims=True)
        deviation = np.sqrt(np.square(lines).mean(axis=1, keepdims=True))
        lines /= np.where(deviation == 0, 1, deviation)
        return lines
