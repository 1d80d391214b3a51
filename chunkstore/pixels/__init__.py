"""Plans of what to do to images, the memory that their pixels lie in, and the compiled kernels that render them."""

from chunkstore.pixels.buffers import allocate, buffer_pool
from chunkstore.pixels.drawing import Normalization, assemble
from chunkstore.pixels.jpeg import MARK, SCAN, crop_scans, walk_bands, walk_scan
from chunkstore.pixels.pieces import Pieces, layouts_of, strides_of
from chunkstore.pixels.plan import PixelPlan, shapes_of
from chunkstore.pixels.rendering import (
    Allocate,
    MappedImages,
    map_images,
    read_images,
    read_region,
    read_windows,
    render,
    resize,
)
from chunkstore.pixels.sources import ImageSource, LazyImages
from chunkstore.pixels.spans import Spans

__all__ = [
    "MARK",
    "SCAN",
    "Allocate",
    "ImageSource",
    "LazyImages",
    "MappedImages",
    "Normalization",
    "Pieces",
    "PixelPlan",
    "Spans",
    "allocate",
    "assemble",
    "buffer_pool",
    "crop_scans",
    "layouts_of",
    "map_images",
    "read_images",
    "read_region",
    "read_windows",
    "render",
    "resize",
    "shapes_of",
    "strides_of",
    "walk_bands",
    "walk_scan",
]
