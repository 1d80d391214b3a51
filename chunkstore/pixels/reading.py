"""Shortcuts for the commonest plans: reading whole images, or regions of them."""

import numpy as np

from chunkstore.core import Array, Indices, Region
from chunkstore.pixels import buffers
from chunkstore.pixels.plan import Crop, PixelPlan
from chunkstore.pixels.rendering import Allocate, Images, render
from chunkstore.pixels.sources import LazyImages


def read_windows(images: LazyImages, low: Indices, high: Indices, allocate: Allocate = buffers.allocate) -> Images:
    axes = "?" * images.shapes.shape[1]
    return render(PixelPlan(images, axes, Crop.between(low, high), high - low, axes), allocate)


def read_images(images: LazyImages, shape: tuple[int | None, ...], allocate: Allocate = buffers.allocate) -> Images:
    """Read whole images: as a list if the field's `shape` may vary, and otherwise as one array."""
    if not len(images):
        return [] if None in shape else np.empty((0, *(size or 0 for size in shape)), images.dtype)
    whole = read_windows(images, np.zeros_like(images.shapes), images.shapes, allocate)
    return list(whole) if None in shape else whole


def read_region(images: LazyImages, row: int, region: Region) -> Array:
    """Read a region of one image. Each slice has a start and a stop within the image, and no step."""
    low, high = np.array([[part.start for part in region]]), np.array([[part.stop for part in region]])
    return np.asarray(read_windows(images[row : row + 1], low, high)[0])
