"""Transforms of values and memory order."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from chunkstore.core import DataError, UsageError
from chunkstore.pixels import Normalization, PixelPlan
from chunkstore.transforms.engine.batch import Batch
from chunkstore.transforms.engine.pipeline import BuiltIn
from chunkstore.transforms.engine.sample import VIEW_AXES
from chunkstore.transforms.engine.scene import picture_plans, without_normalization


def rescaled_images(batch: Batch) -> dict[str, PixelPlan]:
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
        for name, plan in rescaled_images(batch).items():
            if len(self._mean) > 1 and (odd := plan.sizes("C") != len(self._mean)).any():
                channels = plan.sizes("C")[odd][0]
                raise DataError(f"mean and std are for {len(self._mean)} channels, and field {name!r} has {channels}")
            batch.columns[name] = replace(
                without_normalization(batch, name), normalization=Normalization(self._scale, self._mean, self._std)
            )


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
