"""Finding the pieces that cover windows of images, for each way in which an array can hold images.

Windows go from `low` to `high`, with a row for each and a column for each axis.
"""

from collections.abc import Iterator

import numpy as np

from chunkstore.core import Indices, Shape, cells, runs_within
from chunkstore.pixels import Pieces, Spans, layouts_of, strides_of
from chunkstore.storage.grid import MAX_CHUNK_BYTES, PIXEL_RUN_BYTES
from chunkstore.storage.reader import SLAB_BYTES, ArrayReader

MAX_PIECES = 256 * 1024  # At a time, since another tool's chunks may be so thin that the pieces outweigh the pixels.


def row_pieces(
    reader: ArrayReader, indices: Indices, low: Indices, high: Indices, check: bool | None = None
) -> Iterator[Pieces]:
    """The pieces that cover windows of images that are each one row of the array."""
    grid = reader.grid
    if grid.holds_whole_rows or reader.is_in_memory:
        origins = indices * (grid.row_bytes // grid.dtype.itemsize)
        return flat_pieces(reader, origins, np.array([grid.shape[1:]]), low, high, check)
    bands, within = np.divmod(indices, grid.chunks[0])
    return tile_pieces(
        reader, grid.chunks[1:], bands * grid.tiles, np.array([grid.counts[1:]]), low, high, check, within
    )


def tile_pieces(
    reader: ArrayReader,
    tile: Shape,
    origins: Indices,
    counts: Indices,
    low: Indices,
    high: Indices,
    check: bool | None,
    layers: Indices | None = None,
) -> Iterator[Pieces]:
    """The pieces of tiled images. Each one's chunks run in C order from its origin, with `counts` along each axis.

    If a chunk holds the same tile of several images, `layers` has each image's position within the chunk.
    """
    sides, itemsize = np.array(tile), reader.grid.dtype.itemsize
    chunk_values, first = reader.grid.chunk_bytes // itemsize, low // sides
    touched, steps = -(-high // sides) - first, np.broadcast_to(strides_of(counts), low.shape)
    for run in runs_within(touched.prod(axis=1), MAX_PIECES):
        owners, coordinates = cells(touched[run])
        owners += run.start
        coordinates += first[owners]
        starts = (origins[owners] + np.einsum("ij,ij->i", coordinates, steps[owners])) * chunk_values
        offsets = 0 if layers is None else layers[owners] * (sides.prod() * itemsize)
        layouts = layouts_of(owners, offsets, coordinates * sides, sides, strides_of(sides, itemsize))
        for positions, spans in reader.spans(starts, starts + chunk_values, check):
            yield Pieces(spans, layouts[positions])


def flat_pieces(
    reader: ArrayReader, origins: Indices, shapes: Indices, low: Indices, high: Indices, check: bool | None
) -> Iterator[Pieces]:
    """The pieces of images that are stored flat in C order, each from its origin. Each window is one piece."""
    itemsize, rows, steps = reader.grid.dtype.itemsize, np.arange(len(low)), strides_of(shapes)
    # To read few ranges, widen each window to the full size of every axis after the first with a short stride.
    is_small = reader.is_in_memory or (shapes[:, 0] * steps[:, 0]).max() * itemsize <= MAX_CHUNK_BYTES
    axis = 0 if is_small else int(np.argmax(steps.max(axis=0) * itemsize <= PIXEL_RUN_BYTES))
    first, extents = low.copy(order="F"), high - low
    first[:, axis + 1 :], extents[:, axis + 1 :] = 0, shapes[:, axis + 1 :]
    starts, lengths = origins + low[:, axis] * steps[:, axis], extents[:, axis] * steps[:, axis]
    if axis == 0:
        layouts = layouts_of(rows, 0, first, extents, steps * itemsize)
        for positions, spans in reader.spans(starts, starts + lengths, check):
            yield Pieces(spans, layouts[positions])
        return
    layouts, sizes = layouts_of(rows, 0, first, extents, strides_of(extents, itemsize)), extents.prod(axis=1) * itemsize
    for run in runs_within(sizes, SLAB_BYTES):
        owners, coordinates = cells(extents[run, :axis])
        owners += run.start
        leading_steps = np.broadcast_to(steps, low.shape)[owners, :axis]
        bands = starts[owners] + np.einsum("ij,ij->i", coordinates + low[owners, :axis], leading_steps)
        yield Pieces(Spans.end_to_end(reader.runs(bands, bands + lengths[owners], check), sizes[run]), layouts[run])
