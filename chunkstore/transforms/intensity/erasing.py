"""Hiding a rectangle of each image."""

from collections.abc import Iterator, Sequence

import numpy as np

from chunkstore.core import Array, UsageError
from chunkstore.pixels import Operation, PixelPlan, make_step
from chunkstore.transforms.arguments import parse_range
from chunkstore.transforms.engine.pipeline import FieldType
from chunkstore.transforms.intensity.adjustment import Adjustment, draw_between, parse_bounds, parse_number

ATTEMPTS = 10  # As in torchvision. Where no rectangle fits, nothing is erased.


class RandomErasing(Adjustment):
    """Overwrite a random rectangle, through all planes of a volume.

    Args:
        p: The probability.
        scale: The least and the greatest share of the area.
        ratio: The least and the greatest height over width.
        value: A number, one for each channel, or "random" for noise. That is
            standard normal for floats, and fills the range of integers.

    >>> from chunkstore.transforms import RandomErasing
    >>> erase = RandomErasing(1, scale=(0.25, 0.25), ratio=(1, 1), value=1)
    >>> int(erase({"image": np.zeros((8, 8))}, rng)["image"].sum())
    16
    """

    _draws = 2 * ATTEMPTS + 3

    def __init__(
        self,
        p: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: float | Sequence[float] | str = 0,
    ) -> None:
        self._p, self._scale, self._ratio = (
            parse_number("p", p, 0, 1),
            parse_bounds("scale", scale, 0, 1),
            parse_range("ratio", ratio),
        )
        if isinstance(value, str) and value != "random":
            raise UsageError(f'value must be a number, one for each channel, or "random", not {value!r}')
        self._value = () if isinstance(value, str) else tuple(parse_number("value", each) for each in np.ravel(value))

    def _requirement(self, field: FieldType) -> str | None:
        if len(self._value) > 1 and field.channels not in (None, len(self._value)):
            return f"{len(self._value)} channels, one for each of its values"
        with np.errstate(all="ignore"):
            fits = field.dtype.kind == "f" or np.array_equal(np.array(self._value).astype(field.dtype), self._value)
        return None if fits else "a value that this dtype holds; or put it after Normalize"

    def _make_steps(self, plan: PixelPlan, rows: Array, drawn: Array, key: Array) -> Iterator[Array]:
        height, width, (flattest, tallest) = plan.sizes("Y"), plan.sizes("X"), self._ratio
        area = height * width * draw_between(self._scale, drawn[:ATTEMPTS])
        ratio = flattest * (tallest / flattest) ** drawn[ATTEMPTS:-3]
        tall, wide = np.rint(np.sqrt(area * ratio)), np.rint(np.sqrt(area / ratio))
        fits = (tall < height) & (wide < width)
        first = fits.argmax(axis=0), np.arange(len(rows))
        tall, wide, rows = tall[first], wide[first], rows & fits[first] & (drawn[-1] < self._p)
        box = np.floor(drawn[-3] * (height - tall + 1)), np.floor(drawn[-2] * (width - wide + 1)), tall, wide
        for channel, value in enumerate(self._value):
            yield make_step(rows, Operation.ERASE, *box, value, channel=channel if len(self._value) > 1 else -1)
        if not self._value and plan.final_dtype.kind in "iu":
            limits = np.iinfo(plan.final_dtype)
            yield make_step(
                rows, Operation.ERASE, *box, (limits.min + limits.max) / 2, (limits.max - limits.min) / 4, key
            )
        elif not self._value:
            yield make_step(rows, Operation.ERASE, *box, 0, 1, key)
