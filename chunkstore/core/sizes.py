"""What a target size means for an image and its boxes."""

import numpy as np

from chunkstore.core.schema import Array

FILTERS = ("lanczos", "bicubic", "bilinear", "nearest")


def resized_size(height: int, width: int, size: int | tuple[int, ...]) -> tuple[int, int]:
    """One number is the short side, and the long one is rounded down, as in torchvision."""
    if not isinstance(size, int):
        return size[0], size[1]
    return (size, int(size * width / height)) if height <= width else (int(size * height / width), size)


def scaled_boxes(boxes: Array, old: tuple[int, int], new: tuple[int, int]) -> Array:
    scaled = boxes * np.array([new[1] / old[1], new[0] / old[0]] * 2)
    return np.asarray(scaled if boxes.dtype.kind == "f" else np.rint(scaled)).astype(boxes.dtype)
