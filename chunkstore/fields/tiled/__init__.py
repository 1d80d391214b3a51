"""Large images as tiles."""

from chunkstore.fields.tiled.choice import assign_tile, check_tiles, choose_tiles, may_be_tiled, requested_tile
from chunkstore.fields.tiled.column import TiledColumn
from chunkstore.fields.tiled.geometry import tiles_of

__all__ = ["TiledColumn", "assign_tile", "check_tiles", "choose_tiles", "may_be_tiled", "requested_tile", "tiles_of"]
