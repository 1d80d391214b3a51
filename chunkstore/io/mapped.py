"""Copying many ranges out of mapped files in one call."""

from collections.abc import Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from chunkstore.core import Array, Indices, Shape

SMALL_RANGE_BYTES = 4096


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
    starts = [part.file.__array_interface__["data"][0] for part in parts]
    first = min(starts)
    addresses = np.empty(sum(len(part.offsets) for part in parts), np.int64)
    for part, start in zip(parts, starts, strict=True):
        addresses[part.positions] = part.offsets + (start - first)
    count = int(addresses.max()) + 1
    if count * size >= 2**63:  # More bytes than numpy can count.
        views = lent(parts, (size,), np.dtype(np.uint8))
        return [np.array(views[run]) for run in runs]
    # numpy has less to do for each item of the first kind, but lets go of the GIL for it only when there are hundreds.
    if size <= SMALL_RANGE_BYTES:
        layout = {"typestr": f"|V{size}", "shape": (count,), "strides": (1,)}
    else:
        layout = {"typestr": "|u1", "shape": (count, size), "strides": (1, 1)}
    memory = np.asarray(SimpleNamespace(__array_interface__={"version": 3, "data": (first, True), **layout}))
    return [memory[addresses[run]].view(np.uint8).reshape(-1, size) for run in runs]


def lent(parts: Sequence[MappedRanges], shape: Shape, dtype: np.dtype[Any]) -> list[Array]:
    """The ranges as read-only views of their files."""
    view: Any = np.ndarray
    views = np.empty(sum(len(part.offsets) for part in parts), object)
    for part in parts:
        in_file = map(partial(view, shape, dtype, part.file), part.offsets.tolist())
        views[part.positions] = np.fromiter(in_file, object, len(part.offsets))
    return list(views)
