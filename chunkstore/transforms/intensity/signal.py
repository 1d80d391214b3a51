"""Blur, noise, gamma, resolution and clipping, for images and volumes with any channels."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from chunkstore.core import Array, UsageError
from chunkstore.pixels import Operation, PixelPlan, make_clipping_steps, make_step
from chunkstore.transforms.arguments import (
    LEAST_POSITIVE,
    Range,
    parse_channels,
    parse_flag,
    parse_integers,
    parse_number,
    parse_number_or_range,
)
from chunkstore.transforms.engine.pipeline import FieldType
from chunkstore.transforms.engine.rng import draw_between
from chunkstore.transforms.intensity.adjustment import Adjustment, require_channels

MAX_BLUR_SIGMA = 1000  # Pixels. Time grows with it, and a wider blur leaves nothing of an image.
ROUNDED_AWAY = 0.1  # Noise of this deviation changes one integer in two million.


class GaussianBlur(Adjustment):
    """Blur along height and width, and in a volume along depth too.

    The border is a mirror. A value near NaN or `nodata` stays as it is.

    Args:
        kernel_size: An odd number, or `(width, height)` as in torchvision,
            or `(width, height, depth)`. By default the kernel reaches three
            deviations each way.
        sigma: The deviation in pixels, or a range to draw it from.

    >>> from chunkstore.transforms import GaussianBlur
    >>> sample = {"image": np.uint8([[0, 0, 100, 0, 0]])}
    >>> GaussianBlur(3, sigma=1)(sample, rng)["image"].tolist()
    [[0, 27, 45, 27, 0]]
    """

    _draws = 1

    def __init__(self, kernel_size: int | Sequence[int] | None = None, sigma: Range = (0.1, 2.0)) -> None:
        sizes = () if kernel_size is None else parse_integers(kernel_size, 1)
        if kernel_size is not None and not (1 <= len(sizes) <= 3 and all(size % 2 for size in sizes)):
            raise UsageError(f"kernel_size must be one, two or three odd numbers, not {kernel_size!r}")
        self._kernel_size = (*sizes, *sizes[:1] * 2)[:3] or None
        self._sigma = parse_number_or_range("sigma", sigma, LEAST_POSITIVE, MAX_BLUR_SIGMA)

    def _make_steps(self, plan: PixelPlan, rows: Array, drawn: Array, key: Array) -> Iterator[Array]:
        sigma = draw_between(self._sigma, drawn[0])
        radii = [np.ceil(3 * sigma)] * 3
        if self._kernel_size:  # Beyond six deviations, the weights are too small for a float32 to show.
            radii = [np.minimum(size // 2, np.floor(6 * sigma)) for size in reversed(self._kernel_size)]
        yield make_step(rows, Operation.BLUR, *radii, sigma)


class GaussianNoise(Adjustment):
    """Add normal noise to every value, in the image's own units.

    Args:
        mean: The mean of the noise.
        sigma: Its deviation, or a range to draw that from. An image of
            integers needs more than the default, which would round away.

    >>> from chunkstore.transforms import GaussianNoise
    >>> sample = {"image": np.full((64, 64), 1000, np.uint16)}
    >>> round(GaussianNoise(sigma=5)(sample, rng)["image"].std())
    5
    """

    _draws = 1

    def __init__(self, mean: float = 0.0, sigma: Range = 0.1) -> None:
        self._mean, self._sigma = parse_number("mean", mean), parse_number_or_range("sigma", sigma, 0)

    def _requirement(self, field: FieldType) -> str | None:
        is_lost = field.dtype.kind != "f" and 0 < self._sigma[1] <= ROUNDED_AWAY
        return f"a sigma in the image's own units, since {self._sigma[1]:g} would round away" if is_lost else None

    def _make_steps(self, plan: PixelPlan, rows: Array, drawn: Array, key: Array) -> Iterator[Array]:
        yield make_step(rows, Operation.NOISE, self._mean, draw_between(self._sigma, drawn[0]), key)


class RandomGamma(Adjustment):
    """Raise values to a power, as nnU-Net does.

    Each channel is taken over its own range, and keeps its mean and its
    deviation.

    Args:
        gamma: The power, or a range to draw it from. If that holds 1, half
            of the draws lie on each side of it.
        invert: Count from the greatest value, and not from the least.

    >>> from chunkstore.transforms import RandomGamma
    >>> sample = {"image": np.int16([[-1000, 0, 1000]])}
    >>> RandomGamma(2)(sample, rng)["image"].tolist()
    [[-801, -320, 1121]]
    """

    _draws = 2

    def __init__(self, gamma: Range = (0.7, 1.5), invert: bool = False) -> None:
        self._gamma, self._invert = parse_number_or_range("gamma", gamma, LEAST_POSITIVE), parse_flag("invert", invert)

    def _make_steps(self, plan: PixelPlan, rows: Array, drawn: Array, key: Array) -> Iterator[Array]:
        (low, high), gamma = self._gamma, draw_between(self._gamma, drawn[0])
        if low < 1 < high:
            gamma = 1 + drawn[0] * np.where(drawn[1] < 0.5, low - 1, high - 1)
        yield make_step(rows, Operation.GAMMA, gamma, self._invert)


class RandomLowResolution(Adjustment):
    """Shrink by nearest neighbour and enlarge linearly, as nnU-Net does.

    The size stays the same. A volume loses resolution in depth too.

    Args:
        scale: The share of the resolution that is left, or a range of them.

    >>> from chunkstore.transforms import RandomLowResolution
    >>> sample = {"image": np.uint8([[9, 0, 9, 80]])}
    >>> RandomLowResolution(0.5)(sample, rng)["image"].tolist()
    [[0, 20, 60, 80]]
    """

    _draws = 1

    def __init__(self, scale: Range = (0.5, 1)) -> None:
        self._scale = parse_number_or_range("scale", scale, LEAST_POSITIVE, 1)

    def _make_steps(self, plan: PixelPlan, rows: Array, drawn: Array, key: Array) -> Iterator[Array]:
        scale = draw_between(self._scale, drawn[0])
        sizes = (np.maximum(1, np.rint(plan.sizes(axis) * scale)) for axis in "ZYX")
        yield make_step(rows, Operation.LOW_RESOLUTION, *sizes)


class Clip(Adjustment):
    """Limit values to a range. NaN and `nodata` stay as they are.

    Args:
        low: The least value, one for each channel, or None.
        high: The greatest value, one for each channel, or None.

    >>> from chunkstore.transforms import Clip
    >>> sample = {"image": np.int16([[-3000, 40, 900]])}
    >>> Clip(-1000, 400)(sample, rng)["image"].tolist()
    [[-1000, 40, 400]]
    """

    def __init__(self, low: Range | None, high: Range | None) -> None:
        bounds = {"low": -math.inf if low is None else low, "high": math.inf if high is None else high}
        self._low, self._high = parse_channels(**bounds)
        if (self._low > self._high).any():
            raise UsageError(f"low must not be above high, and they are {low!r} and {high!r}")

    def _requirement(self, field: FieldType) -> str | None:
        if field.dtype.kind != "f" and (np.ceil(self._low) > np.floor(self._high)).any():
            return "bounds with an integer between them; or put it after Normalize"
        return require_channels(field, len(self._low), "bounds")

    def _make_steps(self, plan: PixelPlan, rows: Array, drawn: Array, key: Array) -> Iterator[Array]:
        is_whole = plan.final_dtype.kind != "f"
        low, high = (np.ceil(self._low), np.floor(self._high)) if is_whole else (self._low, self._high)
        return make_clipping_steps(rows, low, high)
