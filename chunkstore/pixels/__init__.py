"""Planning operations on images, and rendering them with the compiled kernels.

A window is the region of an image that is wanted. A source fetches it as pieces, such as tiles, and the kernels draw
each piece into its target: the address and strides of the window in the output.
"""

from chunkstore.pixels.adjusting import PILLOW_GREY, TORCHVISION_GREY, Operation, make_clipping_steps, make_step
from chunkstore.pixels.buffers import allocate, buffer_pool
from chunkstore.pixels.drawing import RADII, Normalization, Painter, assemble
from chunkstore.pixels.joining import MappedImages, map_images
from chunkstore.pixels.jpeg import MARK, SCAN, crop_scans, walk_bands, walk_scan
from chunkstore.pixels.pieces import Pieces, layouts_of, strides_of
from chunkstore.pixels.plan import PixelPlan, shapes_of
from chunkstore.pixels.reading import read_images, read_region, read_windows
from chunkstore.pixels.rendering import Allocate, RenderedImages, render
from chunkstore.pixels.sources import ImageSource, LazyImages
from chunkstore.pixels.spans import Spans

__all__ = [
    "MARK",
    "PILLOW_GREY",
    "RADII",
    "SCAN",
    "TORCHVISION_GREY",
    "Allocate",
    "ImageSource",
    "LazyImages",
    "MappedImages",
    "Normalization",
    "Operation",
    "Painter",
    "Pieces",
    "PixelPlan",
    "RenderedImages",
    "Spans",
    "allocate",
    "assemble",
    "buffer_pool",
    "crop_scans",
    "layouts_of",
    "make_clipping_steps",
    "make_step",
    "map_images",
    "read_images",
    "read_region",
    "read_windows",
    "render",
    "shapes_of",
    "strides_of",
    "walk_bands",
    "walk_scan",
]
