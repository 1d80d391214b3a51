"""Large pictures as tiles, which is what format version 2 adds."""

from chunkstore.fields.tiled.choice import may_be_tiled, tile_for
from chunkstore.fields.tiled.column import TiledColumn
from chunkstore.fields.tiled.geometry import tiles_of

__all__ = ["TiledColumn", "may_be_tiled", "tile_for", "tiles_of"]
