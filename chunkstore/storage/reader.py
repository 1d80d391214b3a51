"""The interface for reading an array, from a store or from RAM."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

from chunkstore.core import Array, Indices
from chunkstore.io import Quota
from chunkstore.pixels import Spans
from chunkstore.storage.grid import ChunkGrid

SLAB_BYTES = 8 * 1024 * 1024  # What one thread loads at a time.
SMALL_ARRAYS_BYTES = 32 * 1024 * 1024  # For the labels, checksums and lists of chunks that all stores keep whole.

small_arrays = Quota()

# Yields positions among the requested ranges, and those ranges in memory. The next item may overwrite them.
Fetched = Iterator[tuple[slice | Indices, Spans]]


class ArrayReader(ABC):
    """Reads rows, or ranges of values. A range counts along the chunks, end to end: C order, if they hold whole rows.

    `check` says when uncompressed chunks are checked against their CRCs: None on each one's first read, True always
    and False never. Compressed chunks are always checked.
    """

    grid: ChunkGrid
    is_in_memory = False
    identify: Callable[[], str] | None = None  # Gives the same text in any process that reads the same values.

    @abstractmethod
    def rows(self, indices: Indices, check: bool | None = None) -> Array:
        """Read these rows into a new array."""

    @abstractmethod
    def runs(self, starts: Indices, stops: Indices, check: bool | None = None) -> Array:
        """Read these ranges of values, concatenated, into a new array."""

    @abstractmethod
    def spans(self, starts: Indices, stops: Indices, check: bool | None = None) -> Fetched:
        """Read these ranges, none of which may be empty, with as little copying as possible."""
