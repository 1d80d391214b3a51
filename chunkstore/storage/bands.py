"""Regions of C-ordered pictures, as runs of the flat values that hold them."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from chunkstore.schema import Array, Indices, Shape
from chunkstore.storage.grid import Region


class Bands(NamedTuple):
    """A region widened to whole steps along one axis, which lie end to end."""

    region: Region
    wanted: Region  # Within `region`.
    starts: list[int]
    length: int

    @classmethod
    def around(cls, region: Region, shape: Shape, longest_step: int) -> Self:
        """Along the first axis whose steps are no longer than `longest_step`."""
        steps = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        axis = next(axis for axis, step in enumerate(steps) if step <= longest_step)
        starts = [region[axis].start * steps[axis]]
        for part, step in zip(region[:axis], steps, strict=False):
            starts = [start + at * step for start in starts for at in range(part.start, part.stop)]
        widened = (*region[: axis + 1], *(slice(0, size) for size in shape[axis + 1 :]))
        wanted = (slice(None),) * (axis + 1) + region[axis + 1 :]
        return cls(widened, wanted, starts, (region[axis].stop - region[axis].start) * steps[axis])


def runs_of(bands: Sequence[Bands], origins: Indices) -> tuple[Indices, Indices]:
    """The starts and stops of all the runs, for pictures that begin at `origins`."""
    pairs = zip(bands, origins.tolist(), strict=True)
    runs = np.array([(origin + start, each.length) for each, origin in pairs for start in each.starts], np.int64)
    return runs[:, 0], runs[:, 0] + runs[:, 1]


def cut_out(bands: Sequence[Bands], flat: Array) -> Iterator[Array]:
    """The wanted regions, from their runs end to end."""
    stop = 0
    for each in bands:
        start, stop = stop, stop + each.length * len(each.starts)
        yield flat[start:stop].reshape([part.stop - part.start for part in each.region])[each.wanted].copy()
