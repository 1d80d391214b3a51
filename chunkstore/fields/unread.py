"""Pictures of which only the shapes are known yet."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from chunkstore.core import Array, Field, Indices, Region, groups, varies
from chunkstore.io import MappedRanges, gather_apart

SMALL_PICTURE_BYTES = 32 * 1024  # Up to this size, a call for each picture costs more than copying all of them twice.

Read = Callable[..., Iterator[Array]]  # `regions` or `fill`: takes places, and then lists with an item for each.


@dataclass(frozen=True)
class Unread:
    """One field of a batch."""

    shapes: Indices  # A row for each place in the batch.
    dtype: np.dtype[Any]
    # Gives a region of the picture at each place. It may read ahead, where that saves calls or round trips.
    # A region may be a view of what the store holds, to be copied and never changed.
    regions: Callable[[Indices, Sequence[Region]], Iterator[Array]]
    # As `regions`, but into a given array for each, of any strides and dtype. Only where that spares a copy.
    fill: Callable[[Indices, Sequence[Region], Sequence[Array]], Iterator[Array]] | None = None
    key: Callable[[int], Hashable] | None = None  # Of a place: the same whenever that stored picture is read.
    mapped: Callable[[], list[MappedRanges] | None] = lambda: None  # Where all the pictures lie in memory, if they do.
    vouch: Callable[[], None] = lambda: None  # Once they are copied from there, raises if the store has changed.

    def take(self, rows: Indices) -> "Unread":
        def taken(read: Read) -> Read:
            return lambda places, *by_place: read(rows[places], *by_place)

        key, fill = self.key, self.fill and taken(self.fill)
        key_at = key and (lambda at: key(rows[at]))
        return Unread(self.shapes[rows], self.dtype, taken(self.regions), fill, key_at, vouch=self.vouch)

    def whole(self) -> Iterator[Array]:
        regions = [tuple(slice(0, size) for size in shape) for shape in self.shapes.tolist()]
        return self.regions(np.arange(len(regions)), regions)

    def stacked(self) -> Array:
        """Pictures of one shape, in a new array."""
        return self._stacks([slice(None)])[0]

    def column(self, field: Field) -> Array | list[Array]:
        """The whole pictures, as `Column.read` gives them."""
        return self.columns(field, [slice(None)])[0]

    def columns(self, field: Field, runs: Sequence[slice]) -> Sequence[Array | list[Array]]:
        """As `column`, for consecutive runs of places. The stores are asked only once where the pictures lie."""
        if varies(field):
            pictures = [np.array(pixels, order="C") for pixels in self.whole()]
            return [pictures[run] for run in runs]
        if not len(self.shapes):
            return [np.empty([0, *(size or 0 for size in field.shape)], self.dtype) for _ in runs]
        return self._stacks(runs)

    def _stacks(self, runs: Sequence[slice]) -> list[Array]:
        shape = self.shapes[0].tolist()
        if in_memory := self.mapped():
            stacks = gather_apart(in_memory, math.prod(shape) * self.dtype.itemsize, runs)
            self.vouch()
            return [each.view(self.dtype).reshape(-1, *shape) for each in stacks]
        pictures = self.whole()
        first = next(pictures)  # Before any room is made, since it may be refused as too large.
        stacks = [np.empty((len(self.shapes[run]), *shape), self.dtype) for run in runs]
        for row, pixels in zip(itertools.chain(*stacks), itertools.chain([first], pictures), strict=True):
            row[...] = pixels
        return stacks


def interleaved(pieces: Sequence[tuple[Indices, Any]]) -> Any:
    """One field of a batch that was read in pieces, each given with its places in the batch."""
    values, all_places = [each for _, each in pieces], np.concatenate([places for places, _ in pieces])
    if isinstance(values[0], np.ndarray):
        rows = np.empty((len(all_places), *values[0].shape[1:]), values[0].dtype)
        for places, each in pieces:
            rows[places] = each
        return rows
    order = np.empty_like(all_places)
    order[all_places] = np.arange(len(order))
    if isinstance(values[0], list):
        return list(map(list(itertools.chain(*values)).__getitem__, order.tolist()))
    counts = np.array([len(each.shapes) for each in values])
    owners = np.repeat(np.arange(len(values)), counts)[order]
    within = order - (counts.cumsum() - counts)[owners]

    def dealt(reads: list[Read], places: Indices, *by_place: Sequence[Any]) -> Iterator[Array]:
        readers = {
            owner: reads[owner](within[places[at]], *([items[each] for each in at] for items in by_place))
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

    def vouch() -> None:
        for each in values:
            each.vouch()

    shapes, have_keys = np.concatenate([each.shapes for each in values])[order], all(each.key for each in values)
    regions, fills = partial(dealt, [each.regions for each in values]), [each.fill for each in values]
    fill = partial(dealt, fills) if all(fills) else None
    return Unread(shapes, values[0].dtype, regions, fill, key if have_keys else None, mapped, vouch)
