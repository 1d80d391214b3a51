"""Which fields of a new store are tiled, and in tiles of what shape."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from chunkstore.core import (
    IMAGE_ROLES,
    MAX_SAMPLE_BYTES,
    Field,
    Indices,
    Shape,
    UsageError,
    byte_size,
    is_oversized,
    metadata_of,
    piece_values,
    shape_text,
    varies,
    with_defaults,
)
from chunkstore.fields.tiled.geometry import tile_counts
from chunkstore.storage import MAX_CHUNK_BYTES, MAX_TILE_BYTES, TILE_BYTES, FieldRecord

LEAST_TILE_BYTES = 16 * 1024  # Below this, the call for a tile costs more than its bytes.
TINY_TILE_VALUES, MOST_TINY_TILES = 1024, 100_000  # Each tile is a chunk, with its own checksum and index entry.
# Keyed by whether the store is compressed, which makes padding nearly free: how many tiles should span a varying
# axis, and how much larger padding may make a field before it is left flat.
TILES_ACROSS = {False: 8, True: 4}
MOST_GROWTH = {False: 1.5, True: 2.5}
HELD_SHARE = 1 / 8  # A share of the limit for one read. A resampled scan this large can be written whole in under 1 GB.


def _holds_images(field: Field) -> bool:
    return field.role in IMAGE_ROLES and len(field.shape) > 1


def may_be_tiled(field: Field) -> bool:
    return _holds_images(field) and (varies(field) or is_oversized(tuple(filter(None, field.shape)), field.dtype))


def assign_tile(fields: Mapping[str, Field], sizes: Shape) -> dict[str, Field]:
    """Give every image and mask the tile of `--tile`, whose sizes are for the axes of the first image.

    The sizes may leave out its channels, which then stay whole, and its time, which is then cut into single frames.
    """
    images = {name: with_defaults(name, field) for name, field in fields.items()}
    images = {name: field for name, field in images.items() if field.role in IMAGE_ROLES}
    if not images:
        raise UsageError("--tile finds no image or mask to apply to; name one with --image")
    axes = min(images.values(), key=lambda field: field.role == "mask").axes or ""
    readings = (axes, axes.replace("C", ""), axes.replace("C", "").replace("T", ""))
    by_axis = next((dict(zip(each, sizes, strict=True)) for each in readings if len(each) == len(sizes)), None)
    tiled = dict(fields)
    for name, field in images.items():
        if by_axis and field.axes:
            rest = {"C": field.shape[field.axes.find("C")] or 1}
            tiled[name] = replace(field, tile=tuple((rest | by_axis).get(axis, 1) for axis in field.axes))
        elif len(sizes) == len(field.shape):
            tiled[name] = replace(field, tile=sizes)
        else:
            raise UsageError(
                f"--tile has {len(sizes)} sizes, but {name!r} is {shape_text(field.shape)} with axes "
                f"{field.axes or 'that are not named'}; give a size for each axis"
            )
    return tiled


def requested_tile(field: Field) -> Shape | None:
    """The field's own `tile`, cut down along the axes of fixed size where it is larger than the field."""
    if field.tile is None:
        return None
    tile = tuple(min(side, size or side) for side, size in zip(field.tile, field.shape, strict=True))
    if (size := math.prod(tile) * np.dtype(field.dtype).itemsize) > MAX_TILE_BYTES:
        raise UsageError(
            f"a tile of {shape_text(tile)} takes {byte_size(size)}, and the limit is {byte_size(MAX_TILE_BYTES)}; "
            "choose a smaller one"
        )
    return tile


def check_tiles(fields: Mapping[str, Field], stored: Mapping[str, FieldRecord]) -> None:
    """Refuse an append that asks for other tiles than the store has."""
    for name, field in fields.items():
        if not field.tile or len(field.tile) != len(stored[name].field.shape):
            continue  # Another number of dimensions is refused with a better reason elsewhere.
        if requested_tile(replace(stored[name].field, tile=field.tile)) != stored[name].arrays[0].grid.chunks[1:]:
            raise UsageError(
                f"field {name!r} is not stored in tiles of {shape_text(field.tile)}, and an append cannot change that; "
                "leave out the tile, or copy the store with `chunkstore convert STORE NEW --tile SIZES`"
            )


def choose_tiles(
    fields: Mapping[str, Field], shapes: Mapping[str, Sequence[Shape]], is_compressed: bool
) -> dict[str, Shape | None]:
    """Choose each field's tile with `tile_for`. `shapes` has example shapes for the ragged fields."""
    sizes = {name: _image_sizes(field, shapes.get(name, ())) for name, field in fields.items()}
    has_oversized = any(_may_be_oversized(fields[name], each) for name, each in sizes.items() if len(each))
    return {name: tile_for(field, shapes.get(name, ()), is_compressed, has_oversized) for name, field in fields.items()}


def _may_be_oversized(field: Field, sizes: Indices) -> bool:
    """Whether an image may be too large for one read, or may have been before --spacing made it smaller."""
    size = sizes.prod(axis=1, dtype=float).max() * np.dtype(field.dtype).itemsize
    return bool(size > MAX_SAMPLE_BYTES * (HELD_SHARE if metadata_of(field).regridded else 1))


def _image_sizes(field: Field, shapes: Sequence[Shape]) -> Indices:
    """The image shapes: a row per sample, one row if the shape is fixed, or none if the field holds no images."""
    return np.array((shapes if varies(field) else [field.shape]) if _holds_images(field) else [], np.int64)


def tile_for(field: Field, shapes: Sequence[Shape], is_compressed: bool, has_oversized: bool = False) -> Shape | None:
    """The tile shape for a field that should be stored as runs of tiles, or None for any other field.

    If the store `has_oversized` images, a large mask is also written in pieces, so that it does not fill the memory.
    """
    if not len(sizes := _image_sizes(field, shapes)):
        return requested_tile(field) if varies(field) else None
    values, dtype = sizes.prod(axis=1, dtype=float), np.dtype(field.dtype)
    tile = requested_tile(field)
    if tile and math.prod(tile) < TINY_TILE_VALUES and values.max() / math.prod(tile) > MOST_TINY_TILES:
        raise UsageError(
            f"an image would have over {MOST_TINY_TILES:,} tiles of {shape_text(tile)}; choose larger ones"
        )
    in_pieces = values.max() > (piece_values(dtype) if has_oversized else MAX_SAMPLE_BYTES // dtype.itemsize)
    if not (in_pieces or varies(field)):
        return None  # Its samples stay the rows of one array, whose chunks may be tiles.
    if tile:
        return tile
    tile = tile_shape(field, tuple(sizes.mean(axis=0).round().astype(int).tolist()), is_compressed)
    is_large = values.mean() * dtype.itemsize > MAX_CHUNK_BYTES  # The size at which a fixed field gets tiles.
    padded = tile_counts(sizes, tile).prod(axis=1).sum() * math.prod(tile)
    return tile if in_pieces or (is_large and padded <= MOST_GROWTH[is_compressed] * values.sum()) else None


def tile_shape(field: Field, typical: Shape, is_compressed: bool) -> Shape:
    """Choose a tile as near to a cube as the images allow, since a crop then reads the fewest extra pixels."""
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
