"""Pictures of which only the shapes are known yet."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from chunkstore.core import Array, Field, Indices, Region, groups, varies
from chunkstore.io import MappedRanges, gather

SMALL_PICTURE_BYTES = 32 * 1024  # Up to this size, a call for each picture costs more than copying all of them twice.


@dataclass(frozen=True)
class Unread:
    """One field of a batch."""

    shapes: Indices  # A row for each place in the batch.
    dtype: np.dtype[Any]
    # Gives a region of the picture at each place. It may read ahead, where that saves calls or round trips.
    # A region may be a view of what the store holds, to be copied and never changed.
    regions: Callable[[Indices, Sequence[Region]], Iterator[Array]]
    key: Callable[[int], Hashable] | None = None  # Of a place: the same whenever that stored picture is read.
    mapped: Callable[[], list[MappedRanges] | None] = lambda: None  # Where all the pictures lie in memory, if they do.

    def take(self, rows: Indices) -> "Unread":
        key = self.key

        def regions(places: Indices, regions: Sequence[Region]) -> Iterator[Array]:
            return self.regions(rows[places], regions)

        return Unread(self.shapes[rows], self.dtype, regions, key and (lambda place: key(rows[place])))

    def split(self, size: int) -> Iterator["Unread"]:
        """Runs of places, for which the stores are asked only once where the pictures lie."""
        in_memory = self.mapped()
        for start in range(0, len(self.shapes), size):
            rows = np.arange(start, min(start + size, len(self.shapes)))
            yield replace(self.take(rows), mapped=partial(_among, in_memory, start, start + size))

    def whole(self) -> Iterator[Array]:
        regions = [tuple(slice(0, size) for size in shape) for shape in self.shapes.tolist()]
        return self.regions(np.arange(len(regions)), regions)

    def stacked(self) -> Array:
        """Pictures of one shape, in a new array."""
        shape = (len(self.shapes), *self.shapes[0].tolist())
        if in_memory := self.mapped():
            return gather(in_memory, math.prod(shape[1:]) * self.dtype.itemsize).view(self.dtype).reshape(shape)
        pictures = self.whole()
        first = next(pictures)  # Before any room is made, since it may be refused as too large.
        rows = np.empty(shape, self.dtype)
        for row, pixels in zip(rows, itertools.chain([first], pictures), strict=True):
            row[...] = pixels
        return rows

    def column(self, field: Field) -> Array | list[Array]:
        """The whole pictures, as `Column.read` gives them."""
        if varies(field):
            return [np.array(pixels, order="C") for pixels in self.whole()]
        return self.stacked() if len(self.shapes) else np.empty([0, *(size or 0 for size in field.shape)], self.dtype)


def _among(parts: list[MappedRanges] | None, start: int, stop: int) -> list[MappedRanges] | None:
    found = []
    for file, offsets, positions in parts or ():
        assert isinstance(positions, np.ndarray)
        chosen = (start <= positions) & (positions < stop)
        found.append(MappedRanges(file, offsets[chosen], positions[chosen] - start))
    return found or None


def interleaved(pieces: Sequence[tuple[Indices, Any]]) -> Any:
    """One field of a batch that was read in pieces, each given with its places in the batch."""
    values = [each for _, each in pieces]
    order = np.argsort(np.concatenate([places for places, _ in pieces]))
    if isinstance(values[0], np.ndarray):
        rows = np.empty((len(order), *values[0].shape[1:]), values[0].dtype)
        for places, each in pieces:
            rows[places] = each
        return rows
    if isinstance(values[0], list):
        return list(map(list(itertools.chain(*values)).__getitem__, order.tolist()))
    owners = np.repeat(np.arange(len(values)), [len(each.shapes) for each in values])[order]
    within = np.concatenate([np.arange(len(each.shapes)) for each in values])[order]

    def regions(places: Indices, regions: Sequence[Region]) -> Iterator[Array]:
        readers = {
            owner: values[owner].regions(within[places[at]], [regions[each] for each in at])
            for owner, at in groups(owners[places])
        }
        return (next(readers[owner]) for owner in owners[places].tolist())

    def key(place: int) -> Hashable:
        return values[owners[place]].key(within[place])  # type: ignore[no-any-return]

    def mapped() -> list[MappedRanges] | None:
        found = [(places, each.mapped()) for places, each in pieces]
        if any(parts is None for _, parts in found):
            return None
        return [part._replace(positions=places[part.positions]) for places, parts in found for part in parts]

    shapes, have_keys = np.concatenate([each.shapes for each in values])[order], all(each.key for each in values)
    return Unread(shapes, values[0].dtype, regions, key if have_keys else None, mapped)
