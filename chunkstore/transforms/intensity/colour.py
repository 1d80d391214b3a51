"""Brightness, contrast and colour, with torchvision's values."""

import math
from collections.abc import Iterator

import numpy as np

from chunkstore.core import Array
from chunkstore.pixels import TORCHVISION_GREY, Operation, PixelPlan, make_step
from chunkstore.transforms.arguments import Range, parse_number, parse_spread
from chunkstore.transforms.engine.pipeline import FieldType
from chunkstore.transforms.intensity.adjustment import Adjustment, require_colour


class ColorJitter(Adjustment):
    """Change brightness, contrast, saturation and hue, in a random order.

    Each argument is a range to draw from, or one number for how far to go
    either way. Brightness and contrast suit any number of channels; unless
    there are three, each has its own mean.

    Args:
        brightness: Factors around 1, by which values are multiplied.
        contrast: Factors around 1, for the distance from the mean grey.
        saturation: Factors around 1, for the distance from a pixel's grey.
        hue: Shares of a turn around 0, of at most 0.5.

    >>> from chunkstore.transforms import ColorJitter
    >>> sample = {"image": np.uint16([[100, 40000]])}
    >>> ColorJitter(brightness=(2, 2))(sample, rng)["image"].tolist()
    [[200, 65535]]
    """

    _draws = 8

    def __init__(
        self,
        brightness: Range | None = None,
        contrast: Range | None = None,
        saturation: Range | None = None,
        hue: Range | None = None,
    ) -> None:
        self._brightness = _parse_around("brightness", brightness, 1, 0, math.inf)
        self._contrast = _parse_around("contrast", contrast, 1, 0, math.inf)
        self._saturation = _parse_around("saturation", saturation, 1, 0, math.inf)
        self._hue = _parse_around("hue", hue, 0, -0.5, 0.5)

    def _requirement(self, field: FieldType) -> str | None:
        is_unsuited = (self._saturation or self._hue) and require_colour(field)
        return "grey or RGB for saturation and hue; leave those out" if is_unsuited else None

    def _make_steps(self, plan: PixelPlan, rows: Array, drawn: Array, key: Array) -> Iterator[Array]:
        ranges = {
            Operation.BRIGHTNESS: self._brightness,
            Operation.CONTRAST: self._contrast,
            Operation.SATURATION: self._saturation,
            Operation.HUE: self._hue,
        }
        table = np.array([(operation, *bounds) for operation, bounds in ranges.items() if bounds]).reshape(-1, 3)
        for chosen, share in zip(drawn[: len(table)].argsort(axis=0), drawn[4:], strict=False):
            operations, low, high = table[chosen].T
            yield make_step(rows, operations, low + share * (high - low), *TORCHVISION_GREY)


def _parse_around(name: str, value: Range | None, middle: float, low: float, high: float) -> tuple[float, float] | None:
    bounds = parse_spread(name, 0 if value is None else value, middle, low, high)
    return None if bounds == (middle, middle) else bounds


class RandomGrayscale(Adjustment):
    """Turn an image grey, keeping its three channels.

    Args:
        p: The probability.

    >>> from chunkstore.transforms import RandomGrayscale
    >>> sample = {"image": np.uint8([[[200, 0, 0]]])}
    >>> RandomGrayscale(p=1)(sample, rng)["image"].tolist()
    [[[59, 59, 59]]]
    """

    _draws = 1

    def __init__(self, p: float = 0.1) -> None:
        self._p = parse_number("p", p, 0, 1)

    def _requirement(self, field: FieldType) -> str | None:
        return require_colour(field)

    def _make_steps(self, plan: PixelPlan, rows: Array, drawn: Array, key: Array) -> Iterator[Array]:
        yield make_step(rows & (drawn[0] < self._p), Operation.SATURATION, 0, *TORCHVISION_GREY)


class RandomSolarize(Adjustment):
    """Invert the bright values of an image of integers.

    Args:
        threshold: Values from this one up are subtracted from the dtype's
            maximum.
        p: The probability.

    >>> from chunkstore.transforms import RandomSolarize
    >>> sample = {"image": np.uint8([[100, 200]])}
    >>> RandomSolarize(128, p=1)(sample, rng)["image"].tolist()
    [[100, 55]]
    """

    _draws = 1

    def __init__(self, threshold: float, p: float = 0.5) -> None:
        self._threshold, self._p = parse_number("threshold", threshold), parse_number("p", p, 0, 1)

    def _requirement(self, field: FieldType) -> str | None:
        if field.dtype.kind not in "iu":
            return "integers, whose greatest is white; put it before Normalize"
        if 0 < self._threshold < 1 or self._threshold > np.iinfo(field.dtype).max + 1:
            return f"a threshold in the image's own units, not {self._threshold:g}"
        return None

    def _make_steps(self, plan: PixelPlan, rows: Array, drawn: Array, key: Array) -> Iterator[Array]:
        yield make_step(rows & (drawn[0] < self._p), Operation.SOLARIZE, self._threshold)
