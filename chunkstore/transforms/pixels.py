"""`Normalize` and `ChannelsFirst`, which usually end a list of transforms."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from chunkstore.core import UsageError
from chunkstore.pixels import Normalization, PixelPlan
from chunkstore.transforms.arguments import parse_channels, parse_number
from chunkstore.transforms.engine.batch import Batch
from chunkstore.transforms.engine.pipeline import BuiltIn, FieldType
from chunkstore.transforms.engine.sample import VIEW_AXES
from chunkstore.transforms.engine.spatial import plan_images
from chunkstore.transforms.intensity.adjustment import Adjustment, require_channels


class Rescaling(Adjustment):
    """A transform that turns images into float32. Afterwards the field has no `nodata` value."""

    _can_skip_rows = False

    def _rescale(self, plan: PixelPlan) -> PixelPlan:
        raise NotImplementedError

    def _accept(self, name: str, field: FieldType) -> FieldType:
        super()._accept(name, field)
        return field._replace(dtype=np.dtype(np.float32)) if field.spec.role == "image" else field

    def _add_to(self, batch: Batch) -> None:
        for name, plan in self._plan_images(batch).items():
            batch.columns[name], batch.specs[name] = self._rescale(plan), batch.specs[name]._replace(nodata=None)


class Normalize(Rescaling):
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
        self._mean, self._std = values = parse_channels(mean=mean, std=std).astype(np.float32)
        self._scale = np.float32(1 if scale is None else parse_number("scale", np.asarray(scale).tolist()))
        if not (np.isfinite(values).all() and self._std.all()):
            raise UsageError("mean and std must be finite, and std must not be zero")
        self.__needs_scale = scale is None and bool(((self._mean > 0) & (self._mean < 1) & (self._std < 1)).all())

    def _requirement(self, field: FieldType) -> str | None:
        if self.__needs_scale and field.dtype.kind in "iu":
            return (
                f"a scale, since its mean and std suit values from 0 to 1; pass scale=1 / {np.iinfo(field.dtype).max} "
                "or whatever takes them there, or scale=1 if they are there"
            )
        return require_channels(field, len(self._mean), "a mean and std")

    def _rescale(self, plan: PixelPlan) -> PixelPlan:
        return plan.normalize(Normalization(self._scale, self._mean, self._std))


class ChannelsFirst(BuiltIn):
    """Move the channels to the front, as torch's layers expect.

    A grey image gains a channel; a flat mask does not.

    >>> from chunkstore.transforms import ChannelsFirst
    >>> ChannelsFirst()({"image": np.zeros((28, 28))}, rng)["image"].shape
    (1, 28, 28)
    """

    def _add_to(self, batch: Batch) -> None:
        for name, plan in plan_images(batch).items():
            spec = batch.specs[name]
            if "C" in plan.final_axes or spec.role == "image":
                sizes = {"C": 1} | spec.sizes
                axes = "".join(sorted(sizes, key=lambda axis: axis not in VIEW_AXES))  # Views stay ahead of channels.
                batch.columns[name] = replace(plan, final_axes=axes)
                batch.specs[name] = spec._replace(shape=tuple(sizes[axis] for axis in axes), axes=axes)
