"""What the transforms of values share: each turns its draws into steps for the kernels."""

import math
from collections.abc import Iterator, Sequence
from numbers import Integral, Real

import numpy as np

from chunkstore.core import Array, DataError, UsageError
from chunkstore.pixels import PixelPlan
from chunkstore.transforms.engine.batch import Batch
from chunkstore.transforms.engine.pipeline import BuiltIn, FieldType
from chunkstore.transforms.engine.scene import image_plans

Range = float | Sequence[float]


class Adjustment(BuiltIn):
    """All the images of a sample share its draws."""

    _can_skip_rows = True
    _draws = 0  # How many random numbers it takes for a sample.

    def _requirement(self, field: FieldType) -> str | None:
        """What an image needs and this one lacks, and the way out."""
        return None

    def _make_steps(self, plan: PixelPlan, rows: Array, drawn: Array, key: Array) -> Iterator[Array]:
        """`rows` flags those to adjust. `key` seeds noise, and differs between the fields."""
        raise NotImplementedError

    def _accept(self, name: str, field: FieldType) -> FieldType:
        if field.form.role != "image":
            return field
        if requirement := "real numbers" if field.dtype.kind == "c" else self._requirement(field):
            channels = "" if field.channels in (1, None) else f" with {field.channels} channels"
            raise DataError(f"field {name!r} is {field.dtype}{channels}, and {type(self).__name__} needs {requirement}")
        return field

    def _add_to(self, batch: Batch) -> None:
        drawn, rows = batch.draw(self._draws + 1), batch.choose()
        for number, (name, plan) in enumerate(image_plans(batch).items()):
            self._accept_plan(name, plan, batch.forms[name])
            for step in self._make_steps(plan, rows, drawn[:-1], np.floor(drawn[-1] * 2**52) + number):
                plan = plan.adjust(step) if step[:, 0].any() else plan
            batch.columns[name] = plan


def require_colour(field: FieldType) -> str | None:
    return None if field.channels in (1, 3, None) else "grey or RGB"


def parse_number(name: str, value: object, low: float = -math.inf, high: float = math.inf) -> float:
    if (
        not isinstance(value, Real)
        or isinstance(value, bool)
        or not (low <= float(value) <= high and np.isfinite(float(value)))
    ):
        bounds = (
            "" if low == -math.inf else f" of at least {low:g}" if high == math.inf else f" from {low:g} to {high:g}"
        )
        raise UsageError(f"{name} must be a number{bounds}, not {value!r}")
    return float(value)


def parse_count(name: str, value: object, low: int, high: int) -> int:
    if not isinstance(value, Integral) or not low <= int(value) <= high:
        raise UsageError(f"{name} must be an integer from {low} to {high}, not {value!r}")
    return int(value)


def parse_bounds(name: str, value: Range, low: float = -math.inf, high: float = math.inf) -> tuple[float, float]:
    """One number stands for itself."""
    pair = list(value) if isinstance(value, list | tuple | np.ndarray) else [value, value]
    bounds = [parse_number(name, each, low, high) for each in pair]
    if len(bounds) != 2 or bounds[0] > bounds[1]:
        raise UsageError(f"{name} must be a number, or the least and the greatest of a range, not {value!r}")
    return bounds[0], bounds[1]


def draw_between(bounds: Sequence[float], drawn: Array) -> Array:
    return bounds[0] + drawn * (bounds[1] - bounds[0])
