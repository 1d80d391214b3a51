"""Pictures of which only the shape is known yet."""

from collections.abc import Callable
from typing import NamedTuple

from chunkstore.schema import Array, Shape

Step = Callable[[Array], Array]


class Unread(NamedTuple):
    """`read` takes a slice for each axis, and reads only that part."""

    shape: Shape
    read: Callable[[tuple[slice, ...]], Array]


class Planned(NamedTuple):
    """A part of an unread picture, and what is to be done to it. `shape` is the result's."""

    shape: Shape
    source: Unread
    region: tuple[slice, ...]
    steps: tuple[Step, ...] = ()

    def made(self) -> Array:
        pixels = self.source.read(self.region)
        for step in self.steps:
            pixels = step(pixels)
        return pixels
