"""Copying many ranges out of mapped files in one call."""

from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from chunkstore.core import Array, Indices, Shape, ranges

SMALL_RANGE_BYTES = 4096
PIECE_BYTES = 1024  # It divides the size of a page, so a piece that holds any byte of a file can be read whole.


class MappedRanges(NamedTuple):
    file: Array
    offsets: Indices  # Each range is known to lie within the file.
    positions: Indices | slice = slice(None)  # The rows of the result that they become.


def gather(parts: Sequence[MappedRanges], size: int) -> Array:
    """Ranges of one size as the rows of a new array of bytes."""
    return gather_apart(parts, size, [slice(None)])[0]


def gather_apart(parts: Sequence[MappedRanges], size: int, runs: Sequence[slice]) -> list[Array]:
    """As `gather`, with a new array for each run of the rows.

    Every byte of memory from the first file to the last starts an item of one view, which is then indexed. What lies
    between the files is never touched. A call for each range would instead queue for the GIL each time.
    """
    addresses = _addresses(parts, sum(len(part.offsets) for part in parts))
    addresses -= (first := int(addresses.min()))
    count = int(addresses.max()) + 1
    if count * size >= 2**63:  # More bytes than numpy can count.
        views = lent(parts, (size,), np.dtype(np.uint8))
        return [np.array(views[run]) for run in runs]
    # numpy has less to do for each item of the first kind, but lets go of the GIL for it only when there are hundreds.
    if size <= SMALL_RANGE_BYTES:
        memory = _memory(first, f"|V{size}", (count,), (1,))
    else:
        memory = _memory(first, "|u1", (count, size), (1, 1))
    return [memory[addresses[run]].view(np.uint8).reshape(-1, size) for run in runs]


class Copier(NamedTuple):
    copy: Callable[[], Array]  # Gives a new array of bytes, in rows.
    starts: Indices  # Of each range in it.
    size: int


class ScatteredRanges:
    """Ranges of any sizes, by position, which are copied as the pieces of memory that they touch.

    A position that is in none of the parts has the size 0.
    """

    def __init__(self, parts: Sequence[MappedRanges], sizes: Indices) -> None:
        self._parts, self.sizes = parts, sizes  # Holding the parts keeps their memory there.
        addresses, is_there = _addresses(parts, len(sizes)), sizes > 0
        base = int(addresses[is_there].min() if is_there.any() else 0) // PIECE_BYTES * PIECE_BYTES
        self._offsets = (addresses - base) * is_there
        first, within = np.divmod(self._offsets, PIECE_BYTES)
        counts = -(-(within + sizes) // PIECE_BYTES)
        stops = np.cumsum(counts)
        self._edges, self._starts = [0, *stops.tolist()], (stops - counts) * PIECE_BYTES + within
        self._numbers, shape = ranges(first, counts), (int((first + counts).max()), PIECE_BYTES)
        self._pieces = _memory(base, "|u1", shape) if base else np.empty(shape, np.uint8)

    def heads(self, size: int) -> Array:
        """The first bytes of each range as a row, or zeros for one that is shorter."""
        heads, is_long = np.zeros((len(self.sizes), size), np.uint8), self.sizes >= size
        if is_long.any():
            heads[is_long] = gather([MappedRanges(self._pieces, self._offsets[is_long])], size)
        return heads

    def copier(self, start: int, stop: int, spare: int = 0) -> Copier:
        """For the ranges at these positions, behind at least `spare` bytes that are the caller's to fill."""
        low, high, ahead = self._edges[start], self._edges[stop], -(-spare // PIECE_BYTES)
        numbers = np.zeros(ahead + high - low, np.int64)
        numbers[ahead:] = self._numbers[low:high]
        starts = self._starts[start:stop] + (ahead - low) * PIECE_BYTES
        copy: Any = partial(self._pieces.take, numbers, 0)
        return Copier(copy, starts, len(numbers) * PIECE_BYTES)

    def __getitem__(self, position: int) -> Array:
        copy, [start], _ = self.copier(position, position + 1)
        return copy().reshape(-1)[start : start + self.sizes[position]]


def _addresses(parts: Sequence[MappedRanges], count: int) -> Indices:
    addresses = np.zeros(count, np.int64)
    for part in parts:
        addresses[part.positions] = part.offsets + part.file.__array_interface__["data"][0]
    return addresses


def _memory(address: int, typestr: str, shape: Shape, strides: Shape | None = None) -> Array:
    layout = {"version": 3, "data": (address, True), "typestr": typestr, "shape": shape, "strides": strides}
    return np.asarray(SimpleNamespace(__array_interface__=layout))


def lent(parts: Sequence[MappedRanges], shape: Shape, dtype: np.dtype[Any]) -> list[Array]:
    """The ranges as read-only views of their files."""
    view: Any = np.ndarray
    views = np.empty(sum(len(part.offsets) for part in parts), object)
    for part in parts:
        in_file = map(partial(view, shape, dtype, part.file), part.offsets.tolist())
        views[part.positions] = np.fromiter(in_file, object, len(part.offsets))
    return list(views)
