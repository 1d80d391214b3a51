"""Transforms of values and memory order. They count axes from the end, so they serve a stacked batch as well."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import DTypeLike

from chunkstore.core import DataError, UsageError, as_numbers, cast, listing, parse_dtype
from chunkstore.transforms.sample import BuiltIn, Sample
from chunkstore.transforms.scene import roles_of


class Normalize(BuiltIn):
    """Turn every image into float32 of `(x * scale - mean) / std`. `mean` and `std` are numbers, or one a channel.

    >>> chunkstore.transforms.Normalize(0.5, 0.25, scale=1 / 4)({"image": np.array([[0, 4]])}, rng)["image"].tolist()
    [[-2.0, 2.0]]
    """

    _takes_batches = True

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

    def _apply(self, sample: Sample, rng: np.random.Generator) -> None:
        for name, axes in roles_of(sample).pictures.items():
            if sample.form[name].role != "image":
                continue
            result = np.multiply(sample[name], self._scale, dtype=np.float32, order="C")
            mean, std, lines = self._mean, self._std, result
            if len(mean) > 1:
                after = len(axes) - 1 - axes.find("C")
                channels = result.shape[-1 - after] if "C" in axes else 1
                if channels != len(mean):
                    raise DataError(f"mean and std are for {len(mean)} channels, and field {name!r} has {channels}")
                if after:
                    mean, std = mean.reshape(-1, *[1] * after), std.reshape(-1, *[1] * after)
                else:  # Broadcasting over so short an axis is slow, so repeat the numbers along a whole line.
                    mean, std = np.tile(mean, result.shape[-2]), np.tile(std, result.shape[-2])
                    lines = result.reshape(-1, len(mean))
            lines -= mean
            lines /= std
            sample[name] = result


class ChannelsFirst(BuiltIn):
    """Move the channels to the front, as torch's layers expect. A grey image gains a channel; a flat mask does not.

    >>> chunkstore.transforms.ChannelsFirst()({"image": np.zeros((28, 28))}, rng)["image"].shape
    (1, 28, 28)
    """

    _takes_batches = True

    def _apply(self, sample: Sample, rng: np.random.Generator) -> None:
        forms = dict(sample.form)
        for name, axes in roles_of(sample).pictures.items():
            pixels, shape = np.asarray(sample[name]), list(forms[name].shape or ())
            if "C" in axes:
                sample[name] = np.ascontiguousarray(np.moveaxis(pixels, axes.index("C") - len(axes), -len(axes)))
                shape.insert(0, shape.pop(axes.index("C")))
            elif forms[name].role == "image":
                sample[name] = np.expand_dims(pixels, -len(axes) - 1)
                shape.insert(0, 1)
            else:
                continue
            forms[name] = forms[name]._replace(shape=tuple(shape), axes="C" + axes.replace("C", ""))
        sample.form = forms


class Cast(BuiltIn):
    """Change the dtypes of fields. Floats may be rounded to narrower floats; any other change of value is an error.

    >>> chunkstore.transforms.Cast({"image": "int32"})({"image": np.uint16([[65535]])}, rng)["image"]
    array([[65535]], dtype=int32)
    """

    _takes_batches = True

    def __init__(self, dtypes: Mapping[str, DTypeLike]) -> None:
        if not isinstance(dtypes, Mapping) or any(isinstance(parse_dtype(dtype), str) for dtype in dtypes.values()):
            raise UsageError('Cast takes numeric dtypes by field, as in Cast({"image": "float32"})')
        self._dtypes = {name: np.dtype(parse_dtype(dtype)) for name, dtype in dtypes.items()}

    def _apply(self, sample: Sample, rng: np.random.Generator) -> None:
        for name, dtype in self._dtypes.items():
            if name not in sample:
                raise UsageError(f"there is no field {name!r} among {listing(map(repr, sample), 12)}")
            try:
                sample[name] = cast(as_numbers(sample[name]), dtype, round_floats=True)[()]
            except DataError as error:
                raise DataError(f"field {name!r}: {error}") from None
