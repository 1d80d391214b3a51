"""Pictures of which only the shape is known yet."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from chunkstore.schema import Array, Shape
from chunkstore.storage.grid import Region

# Gives a region of the picture at each place in a batch. It may read ahead, where that saves calls or round trips.
PartReader = Callable[[Sequence[int], Sequence[Region]], Iterator[Array]]
Step = Callable[[Array], Array]


class Unread(NamedTuple):
    shape: Shape
    reader: PartReader
    place: int


class Planned(NamedTuple):
    """A part of an unread picture, and what is to be done to it. `shape` is the result's."""

    shape: Shape
    source: Unread
    region: Region
    steps: tuple[Step, ...] = ()


def carrying_out(samples: Sequence[Mapping[str, Any]]) -> Callable[[Planned], Array]:
    """A function that makes these samples' planned pictures, when it is called for each in turn."""
    asked: dict[PartReader, tuple[list[int], list[Region]]] = {}
    for plan in (value for sample in samples for value in sample.values() if isinstance(value, Planned)):
        places, regions = asked.setdefault(plan.source.reader, ([], []))
        places.append(plan.source.place)
        regions.append(plan.region)
    parts = {reader: reader(*arguments) for reader, arguments in asked.items()}

    def make(plan: Planned) -> Array:
        pixels = next(parts[plan.source.reader])
        for step in plan.steps:
            pixels = step(pixels)
        return pixels

    return make
