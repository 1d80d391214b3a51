"""Pictures of which only the shapes are known yet."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from chunkstore.core import Array, Indices, Region, groups

SMALL_PICTURE_BYTES = 32 * 1024  # Up to this size, a call for each picture costs more than copying all of them twice.


@dataclass(frozen=True)
class Unread:
    """One field of a batch."""

    shapes: Indices  # A row for each place in the batch.
    dtype: np.dtype[Any]
    # Gives a region of the picture at each place. It may read ahead, where that saves calls or round trips.
    # A region may be a view of what the store holds, to be copied and never changed.
    regions: Callable[[Indices, Sequence[Region]], Iterator[Array]]

    def take(self, rows: Indices) -> "Unread":
        return Unread(self.shapes[rows], self.dtype, lambda places, regions: self.regions(rows[places], regions))

    def whole(self) -> Iterator[Array]:
        regions = [tuple(slice(0, size) for size in shape) for shape in self.shapes.tolist()]
        return self.regions(np.arange(len(regions)), regions)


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

    return Unread(np.concatenate([each.shapes for each in values])[order], values[0].dtype, regions)
