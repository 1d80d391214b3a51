"""What can be read of an array, wherever it is held."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from chunkstore.core import Array, Indices, Region
from chunkstore.io import MappedRanges
from chunkstore.storage.grid import Grid
from chunkstore.storage.regions import SLAB_BYTES, packed

Filler = Callable[[Indices, Sequence[Region], Sequence[Array]], Iterator[Array]]


class ArrayReader(ABC):
    """`check` asks that raw data be checked against its CRCs, as the rest always is. Rows and runs are new arrays."""

    grid: Grid

    @abstractmethod
    def rows(self, indices: Indices, check: bool | None = None) -> Array: ...

    def row_runs(self, indices: Indices, edges: list[int], check: bool | None = None) -> Iterator[Array]:
        """The rows, in runs between the edges. The next run may overwrite the one before."""
        return in_runs(partial(self.rows, check=check), self.grid.row_bytes, indices, edges)

    @abstractmethod
    def regions(self, indices: Indices, regions: Sequence[Region], check: bool | None = None) -> Iterator[Array]:
        """A part of each row. Each slice has a start and a stop within the row, and no step.

        A part may be a view of what the reader holds, to be copied and never changed.
        """

    @property
    def filler(self) -> Filler | None:
        """As `regions`, checked, and into a given array for each; if that spares a copy."""
        return None

    def mapped(self, indices: Indices, check: bool | None = None) -> list[MappedRanges] | None:
        """Where the rows lie in memory, if they can be copied from there as they are."""
        return None

    @abstractmethod
    def runs(self, starts: Indices, stops: Indices, check: bool | None = None) -> Array:
        """Ranges of a one-dimensional array, end to end."""

    @abstractmethod
    def checked_runs(self, starts: Indices, stops: Indices) -> list[bytes]:
        """Ranges of an array of bytes, each copied just once."""


def in_runs(read: Callable[[Indices], Array], row_bytes: int, indices: Indices, edges: list[int]) -> Iterator[Array]:
    """Rows are read a slab at a time, and given in runs between the edges."""
    counts = [stop - start for start, stop in itertools.pairwise(edges)]
    for first, last in itertools.pairwise(packed(counts, SLAB_BYTES // row_bytes)):
        rows = read(indices[edges[first] : edges[last]])
        for start, stop in itertools.pairwise(edges[first : last + 1]):
            yield rows[start - edges[first] : stop - edges[first]]
