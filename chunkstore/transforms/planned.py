"""Pictures of which only the shape is known yet."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from chunkstore.core import Array, Indices, Region, Shape

# Gives a region of the picture at each place in a batch. It may read ahead, where that saves calls or round trips.
PartReader = Callable[[Indices, Sequence[Region]], Iterator[Array]]
Step = Callable[[Array], Array]


class UnreadPicture(NamedTuple):
    shape: Shape
    reader: PartReader
    place: int


class Planned(NamedTuple):
    """A part of an unread picture, and what is to be done to it. `shape` is the result's."""

    shape: Shape
    source: UnreadPicture
    region: Region
    steps: tuple[Step, ...] = ()


def carrying_out(samples: Sequence[Mapping[str, Any]]) -> Callable[[Planned], Array]:
    """A function that makes these samples' planned pictures, when it is called for each in turn."""
    asked: dict[PartReader, tuple[list[int], list[Region]]] = {}
    for plan in (value for sample in samples for value in sample.values() if isinstance(value, Planned)):
        places, regions = asked.setdefault(plan.source.reader, ([], []))
        places.append(plan.source.place)
        regions.append(plan.region)
    parts = {reader: reader(np.array(places), regions) for reader, (places, regions) in asked.items()}

    def make(plan: Planned) -> Array:
        pixels = next(parts[plan.source.reader])
        for step in plan.steps:
            pixels = step(pixels)
        return pixels

    return make
