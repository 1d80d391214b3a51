"""Transforms of values and memory order."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from chunkstore.core import Array, DataError, UsageError, as_numbers, cast, listing, parse_dtype
from chunkstore.pixels import Normalization, PixelPlan
from chunkstore.transforms.engine.batch import Batch
from chunkstore.transforms.engine.pipeline import BuiltIn
from chunkstore.transforms.engine.sample import VIEW_AXES
from chunkstore.transforms.engine.scene import picture_plans, without_normalization

GROUP_BYTES = 4 * 1024 * 1024  # Standardising takes several passes, so it goes by as much as stays in the caches.


def _images(batch: Batch) -> dict[str, PixelPlan]:
    """The plans of those that are about to be rescaled, after which no value of theirs stands for no data."""
    plans = {name: plan for name, plan in picture_plans(batch).items() if batch.forms[name].role == "image"}
    for name, plan in plans.items():
        if plan.dtype.kind == "c":
            raise DataError(f"field {name!r} is complex")
        batch.forms[name] = batch.forms[name]._replace(nodata=None)
    return plans


class Normalize(BuiltIn):
    """Turn every image into float32 of `(x * scale - mean) / std`.

    A field's `nodata` becomes 0, and NaN stays NaN.

    Args:
        mean: A number, or one for each channel.
        std: A number, or one for each channel.
        scale: Applied first, such as `1 / 255`.

    >>> from chunkstore.transforms import Normalize
    >>> sample = {"image": np.array([[0, 4]])}
    >>> Normalize(0.5, 0.25, scale=1 / 4)(sample, rng)["image"].tolist()
    [[-2.0, 2.0]]
    """

    def __init__(self, mean: float | Sequence[float], std: float | Sequence[float], scale: float = 1) -> None:
        try:
            self._mean, self._std = np.broadcast_arrays(
                np.array(mean, np.float32, ndmin=1), np.array(std, np.float32, ndmin=1)
            )
            self._scale = np.float32(scale)
        except (TypeError, ValueError):
            raise UsageError("mean and std must each be a number, or one number for each channel") from None
        if self._mean.ndim > 1 or not self._std.all():
            raise UsageError("mean and std must be flat, and std must not be zero")

    def _add_to(self, batch: Batch) -> None:
        for name, plan in _images(batch).items():
            if len(self._mean) > 1 and (odd := plan.sizes("C") != len(self._mean)).any():
                channels = plan.sizes("C")[odd][0]
                raise DataError(f"mean and std are for {len(self._mean)} channels, and field {name!r} has {channels}")
            batch.columns[name] = replace(
                without_normalization(batch, name), normalization=Normalization(self._scale, self._mean, self._std)
            )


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

    def _add_to(self, batch: Batch) -> None:
        for name, plan in _images(batch).items():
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


class ChannelsFirst(BuiltIn):
    """Move the channels to the front, as torch's layers expect.

    A grey image gains a channel; a flat mask does not.

    >>> from chunkstore.transforms import ChannelsFirst
    >>> ChannelsFirst()({"image": np.zeros((28, 28))}, rng)["image"].shape
    (1, 28, 28)
    """

    def _add_to(self, batch: Batch) -> None:
        for name, plan in picture_plans(batch).items():
            form = batch.forms[name]
            if "C" in plan.final_axes or form.role == "image":
                sizes = {"C": 1} | dict(zip(plan.final_axes, form.shape or (), strict=True))
                axes = "".join(sorted(sizes, key=lambda axis: axis not in VIEW_AXES))  # Views stay ahead of channels.
                batch.columns[name] = replace(plan, final_axes=axes)
                batch.forms[name] = form._replace(shape=tuple(sizes[axis] for axis in axes), axes=axes)


class Cast(BuiltIn):
    """Change the dtypes of fields.

    Floats may be rounded to narrower floats. Any other change of value is
    an error.

    Args:
        dtypes: A map from field to dtype.

    >>> from chunkstore.transforms import Cast
    >>> sample = {"image": np.uint16([[65535]])}
    >>> Cast({"image": "int32"})(sample, rng)["image"]
    array([[65535]], dtype=int32)
    """

    def __init__(self, dtypes: Mapping[str, DTypeLike]) -> None:
        if not isinstance(dtypes, Mapping) or any(isinstance(parse_dtype(dtype), str) for dtype in dtypes.values()):
            raise UsageError('Cast takes numeric dtypes by field, as in Cast({"image": "float32"})')
        self._dtypes = {name: np.dtype(parse_dtype(dtype)) for name, dtype in dtypes.items()}

    def _add_to(self, batch: Batch) -> None:
        for name, dtype in self._dtypes.items():
            if name not in batch.columns:
                raise UsageError(f"there is no field {name!r} among {listing(map(repr, batch.columns), 12)}")
            try:
                if isinstance(column := batch.materialize(name), np.ndarray):
                    batch.columns[name] = cast(column, dtype, round_floats=True)
                else:
                    batch.columns[name] = [cast(as_numbers(each), dtype, round_floats=True)[()] for each in column]
            except DataError as error:
                raise DataError(f"field {name!r}: {error}") from None
