"""Hiding a rectangle of each image."""

from collections.abc import Iterator, Sequence

import numpy as np

from chunkstore.core import Array, UsageError
from chunkstore.pixels import Operation, PixelPlan, make_step
from chunkstore.transforms.arguments import LEAST_POSITIVE, parse_channels, parse_number, parse_range
from chunkstore.transforms.engine.pipeline import FieldType
from chunkstore.transforms.engine.rng import RECTANGLE_DRAWS, draw_rectangles
from chunkstore.transforms.intensity.adjustment import Adjustment, require_channels


class RandomErasing(Adjustment):
    """Overwrite a random rectangle, through all planes of a volume.

    Args:
        p: The probability.
        scale: The least and the greatest share of the area.
        ratio: The least and the greatest height over width.
        value: A number, one for each channel, or "random" for noise, which
            is standard normal for floats and fills the range of integers.

    >>> from chunkstore.transforms import RandomErasing
    >>> erase = RandomErasing(1, scale=(0.25, 0.25), ratio=(1, 1), value=1)
    >>> int(erase({"image": np.zeros((8, 8))}, rng)["image"].sum())
    16
    """

    _draws = RECTANGLE_DRAWS + 3

    def __init__(
        self,
        p: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: float | Sequence[float] | str = 0,
    ) -> None:
        self._p, self._scale = parse_number("p", p, 0, 1), parse_range("scale", scale, 0, 1)
        self._ratio = parse_range("ratio", ratio, LEAST_POSITIVE)
        if isinstance(value, str) and value != "random":
            raise UsageError(f'value must be a number, one for each channel, or "random", not {value!r}')
        self._value = () if isinstance(value, str) else tuple(parse_channels(value=value)[0].tolist())

    def _requirement(self, field: FieldType) -> str | None:
        with np.errstate(all="ignore"):
            if field.dtype.kind != "f" and not np.array_equal(np.array(self._value).astype(field.dtype), self._value):
                return "a value that this dtype holds; or put it after Normalize"
        return require_channels(field, len(self._value) or 1, "a value")

    def _make_steps(self, plan: PixelPlan, rows: Array, drawn: Array, key: Array) -> Iterator[Array]:
        height, width = plan.sizes("Y"), plan.sizes("X")
        tall, wide, fits = draw_rectangles(height * width, (height - 1, width - 1), self._scale, self._ratio, drawn)
        rows = rows & fits & (drawn[-1] < self._p)
        box = np.floor(drawn[-3] * (height - tall + 1)), np.floor(drawn[-2] * (width - wide + 1)), tall, wide
        for channel, value in enumerate(self._value):
            yield make_step(rows, Operation.ERASE, *box, value, channel=channel if len(self._value) > 1 else -1)
        if not self._value:
            limits = np.iinfo(plan.final_dtype) if plan.final_dtype.kind in "iu" else None
            noise = ((limits.min + limits.max) / 2, (limits.max - limits.min) / 4) if limits else (0, 1)
            yield make_step(rows, Operation.ERASE, *box, *noise, key)
