"""The base of transforms that change pixel values. Each turns its random numbers into steps for the kernels."""

from collections.abc import Iterator

import numpy as np

from chunkstore.core import Array, DataError
from chunkstore.pixels import PixelPlan
from chunkstore.transforms.engine.batch import Batch
from chunkstore.transforms.engine.pipeline import BuiltIn, FieldType
from chunkstore.transforms.engine.spatial import plan_images


class Adjustment(BuiltIn):
    """A transform that changes the values of images. All the images of a sample get the same random numbers."""

    _can_skip_rows = True
    _draws = 0  # How many random numbers it takes for a sample.

    def _requirement(self, field: FieldType) -> str | None:
        """If the transform cannot take this image, what it needs instead."""
        return None

    def _make_steps(self, plan: PixelPlan, rows: Array, drawn: Array, key: Array) -> Iterator[Array]:
        """`rows` flags those to adjust. `key` seeds noise, and differs between the fields."""
        raise NotImplementedError

    def _accept(self, name: str, field: FieldType) -> FieldType:
        requirement = "real numbers" if field.dtype.kind == "c" else self._requirement(field)
        if field.spec.role == "image" and requirement:
            channels = "" if field.channels in (1, None) else f" with {field.channels} channels"
            raise DataError(f"field {name!r} is {field.dtype}{channels}, and {type(self).__name__} needs {requirement}")
        return super()._accept(name, field)

    def _plan_images(self, batch: Batch) -> dict[str, PixelPlan]:
        """The plans of the images, without masks and targets. Each is checked, for every channel count that it has."""
        plans = {name: plan for name, plan in plan_images(batch).items() if batch.specs[name].role == "image"}
        for name, plan in plans.items():
            for channels in set(plan.sizes("C").tolist()):
                self._accept(name, FieldType(plan.final_dtype, batch.specs[name]._replace(shape=(channels,), axes="C")))
        return plans

    def _add_to(self, batch: Batch) -> None:
        drawn, rows = batch.draw(self._draws + 1), batch.choose()
        for number, (name, plan) in enumerate(self._plan_images(batch).items()):
            for step in self._make_steps(plan, rows, drawn[:-1], np.floor(drawn[-1] * 2**52) + number):
                plan = plan.adjust(step) if step[:, 0].any() else plan
            batch.columns[name] = plan


def require_colour(field: FieldType) -> str | None:
    return None if field.channels in (1, 3, None) else "grey or RGB"


def require_channels(field: FieldType, count: int, what: str) -> str | None:
    """For an argument that has `count` numbers: one for all channels, or one for each."""
    return None if count == 1 or field.channels in (count, None) else f"{what} per channel, not for {count} channels"
