"""Transforms of values and memory order."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from chunkstore.core import DataError, UsageError
from chunkstore.pixels import Normalization, PixelPlan
from chunkstore.transforms.engine.batch import Batch
from chunkstore.transforms.engine.pipeline import BuiltIn, FieldType
from chunkstore.transforms.engine.sample import VIEW_AXES
from chunkstore.transforms.engine.scene import image_plans, picture_plans


def rescaled_images(batch: Batch) -> dict[str, PixelPlan]:
    """The plans of those that are about to be rescaled, after which no value of theirs stands for no data."""
    plans = image_plans(batch)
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
        scale: Applied first, such as `1 / 255`. By default it is 1, but
            integers must be given it where `mean` and `std` are below 1.

    >>> from chunkstore.transforms import Normalize
    >>> sample = {"image": np.array([[0, 4]])}
    >>> Normalize(0.5, 0.25, scale=1 / 4)(sample, rng)["image"].tolist()
    [[-2.0, 2.0]]
    """

    def __init__(self, mean: float | Sequence[float], std: float | Sequence[float], scale: float | None = None) -> None:
        try:
            self._mean, self._std = np.broadcast_arrays(
                np.array(mean, np.float32, ndmin=1), np.array(std, np.float32, ndmin=1)
            )
            self._scale = np.float32(1 if scale is None else scale)
        except (TypeError, ValueError):
            raise UsageError("mean and std must each be a number, or one number for each channel") from None
        if self._mean.ndim > 1 or not self._std.all():
            raise UsageError("mean and std must be flat, and std must not be zero")
        self.__needs_scale = scale is None and bool(((self._mean > 0) & (self._mean < 1) & (self._std < 1)).all())

    def _accept(self, name: str, field: FieldType) -> FieldType:
        if field.form.role != "image":
            return field
        if len(self._mean) > 1 and field.channels not in (None, len(self._mean)):
            raise DataError(
                f"Normalize's mean and std are for {len(self._mean)} channels, and field {name!r} has {field.channels}"
            )
        if self.__needs_scale and field.dtype.kind in "iu":
            raise DataError(
                f"Normalize's mean and std suit values from 0 to 1, and field {name!r} is {field.dtype}; pass "
                f"scale=1 / {np.iinfo(field.dtype).max} or whatever takes them there, or scale=1 if they are there"
            )
        return field._replace(dtype=np.dtype(np.float32))

    def _add_to(self, batch: Batch) -> None:
        for name, plan in rescaled_images(batch).items():
            self._accept_plan(name, plan, batch.forms[name])
            batch.columns[name] = plan.normalize(Normalization(self._scale, self._mean, self._std))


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
