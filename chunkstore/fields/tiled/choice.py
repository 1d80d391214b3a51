"""Which fields of a new store are tiled, and in tiles of what shape."""

import math
from collections.abc import Sequence

import numpy as np

from chunkstore.core import PICTURE_ROLES, Field, Shape, is_oversized, varies
from chunkstore.fields.tiled.geometry import tile_counts
from chunkstore.storage import MAX_CHUNK_BYTES, TILE_BYTES

LEAST_TILE_BYTES = 16 * 1024  # Below this, the call for a tile costs more than its bytes.
# By whether the store is compressed, which makes padding nearly free on disk: how many tiles should span a varying
# axis, and how much larger padding may make a field before it is left flat.
TILES_ACROSS = {False: 8, True: 4}
MOST_GROWTH = {False: 1.5, True: 2.5}


def may_be_tiled(field: Field) -> bool:
    if field.role not in PICTURE_ROLES or len(field.shape) < 2:
        return False
    return varies(field) or is_oversized(tuple(size or 0 for size in field.shape), field.dtype)


def tile_for(field: Field, shapes: Sequence[Shape], is_compressed: bool) -> Shape | None:
    """None for a field that version 1 serves. `shapes` are those of its samples, or of some of them."""
    if not may_be_tiled(field):
        return None
    sizes = np.array(shapes if varies(field) else [field.shape], np.int64).reshape(-1, len(field.shape))
    values = sizes.prod(axis=1, dtype=float)
    if not len(sizes):
        return None
    tile = tile_shape(field, tuple(sizes.mean(axis=0).round().astype(int).tolist()), is_compressed)
    if is_oversized(tuple(sizes[values.argmax()].tolist()), field.dtype):
        return tile
    is_large = values.mean() * np.dtype(field.dtype).itemsize > MAX_CHUNK_BYTES  # Where a fixed field gets tiles.
    padded = tile_counts(sizes, tile).prod(axis=1).sum() * math.prod(tile)
    return tile if is_large and padded <= MOST_GROWTH[is_compressed] * values.sum() else None


def tile_shape(field: Field, typical: Shape, is_compressed: bool) -> Shape:
    """As near to a cube as the pictures allow, since that is what a patch reads the least of beyond itself."""
    tile, itemsize = [1] * len(typical), np.dtype(field.dtype).itemsize
    while True:
        size = math.prod(tile) * itemsize
        doubled = {at: min(2 * tile[at], typical[at]) for at in reversed(range(len(tile))) if tile[at] < typical[at]}
        fitting = [at for at, side in doubled.items() if size // tile[at] * side <= TILE_BYTES]
        thrifty = [at for at in fitting if field.shape[at] or doubled[at] * TILES_ACROSS[is_compressed] <= typical[at]]
        if thrifty:
            axis = min(thrifty, key=tile.__getitem__)
        elif fitting and size < LEAST_TILE_BYTES:
            axis = min(fitting, key=lambda at: tile[at] / typical[at])
        else:
            break
        tile[axis] = doubled[axis]
    # A short axis of fixed size, such as 40 bands, is shared out evenly, and so needs next to no padding.
    return tuple(-(-size // -(-size // side)) if size else side for size, side in zip(field.shape, tile, strict=True))
