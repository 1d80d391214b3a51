"""What can be read of an array, wherever it is held."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

from chunkstore.core import Array, Indices
from chunkstore.io import Quota
from chunkstore.pixels import Spans
from chunkstore.storage.grid import ChunkGrid

SLAB_BYTES = 8 * 1024 * 1024  # What one thread loads at a time.
SMALL_ARRAYS_BYTES = 32 * 1024 * 1024  # For the labels, checksums and lists of chunks that all stores keep whole.

small_arrays = Quota()

# Some of the ranges that were asked for, by their positions, and where they lie. The next may overwrite them.
Fetched = Iterator[tuple[slice | Indices, Spans]]


class ArrayReader(ABC):
    """`check` says when raw chunks are held to their CRCs: None for the first time that each is read, True for always
    and False for never. Other chunks always are.

    A range counts the values of the chunks, end to end. Where chunks hold whole rows, that is the array in C order.
    """

    grid: ChunkGrid
    is_in_memory = False
    identify: Callable[[], str] | None = None  # Gives the same text in any process that reads the same values.

    @abstractmethod
    def rows(self, indices: Indices, check: bool | None = None) -> Array:
        """In a new array."""

    @abstractmethod
    def runs(self, starts: Indices, stops: Indices, check: bool | None = None) -> Array:
        """Ranges end to end, in a new array."""

    @abstractmethod
    def spans(self, starts: Indices, stops: Indices, check: bool | None = None) -> Fetched:
        """Ranges in memory, copied only where they must be. None is empty."""
