"""Cutting images into tiles, which are numbered in C order and padded with zeros at the far edges."""

import math
from collections.abc import Iterator

import numpy as np

from chunkstore.core import Array, Indices, LargeImage, Shape, piece_regions, piece_values

CUT_BYTES = 4 * 1024 * 1024  # An image is cut this much at a time, so that it is never held twice.


def tile_counts(shapes: Indices, tile: Shape) -> Indices:
    """How many tiles each image has along each axis."""
    return np.asarray(-(-shapes // np.array(tile)))


def tiles_of(image: Array | LargeImage, tile: Shape, wanted: range | None = None) -> Iterator[Array]:
    """Yield an image's tiles in order, several at a time. Only the pieces that hold `wanted` tiles are read."""
    stop = 0
    for region in piece_regions(image.shape, tile, piece_values(image.dtype)):
        start = stop
        stop += math.prod(-(-(part.stop - part.start) // side) for part, side in zip(region, tile, strict=True))
        if wanted is not None and not (wanted.start < stop and start < wanted.stop):
            continue
        piece = image[region]
        for inner in piece_regions(piece.shape, tile, CUT_BYTES // piece.itemsize):
            tiles = _cut(piece[inner], tile)
            yield tiles if wanted is None else tiles[max(0, wanted.start - start) : max(0, wanted.stop - start)]
            start += len(tiles)
        del piece  # Before the next is read.


def _cut(pixels: Array, tile: Shape) -> Array:
    counts = tile_counts(np.array(pixels.shape), tile).tolist()
    padded = np.zeros(np.multiply(counts, tile), pixels.dtype)
    padded[tuple(map(slice, pixels.shape))] = pixels
    split = padded.reshape([size for pair in zip(counts, tile, strict=True) for size in pair])
    return np.ascontiguousarray(split.transpose(*range(0, split.ndim, 2), *range(1, split.ndim, 2))).reshape(-1, *tile)
