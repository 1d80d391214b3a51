"""Transforms that move images, masks and boxes together. All keep dtypes."""

import math
from collections.abc import Sequence
from numbers import Integral

import numpy as np

from chunkstore.core import DataError, UsageError
from chunkstore.transforms.sample import BuiltIn, Sample
from chunkstore.transforms.scene import Scene, Window

Size = int | Sequence[int]

# RandomResizedCrop's, as in torchvision and the Inception paper.
AREA_RANGE = (0.08, 1.0)
RATIO_RANGE = (3 / 4, 4 / 3)
ATTEMPTS = 10


def _sizes(size: Size, most: int) -> tuple[int, ...]:
    sizes = tuple(size) if isinstance(size, Sequence | np.ndarray) else (size,)
    if not 1 <= len(sizes) <= most or not all(isinstance(each, Integral) and each > 0 for each in sizes):
        raise UsageError(
            f"size must be a positive integer or (height, width){' or (depth, height, width)' * (most > 2)}, "
            f"not {size!r}"
        )
    return tuple(map(int, sizes))


def _square(size: Size, most: int) -> tuple[int, ...]:
    sizes = _sizes(size, most)
    return sizes * 2 if len(sizes) == 1 else sizes


class Resize(BuiltIn):
    """Resize to `(height, width)`, or so that the short side is `size`: bilinear with antialiasing, nearest for masks.

    >>> chunkstore.transforms.Resize(4)({"image": np.zeros((8, 12), np.uint16)}, rng)["image"].shape
    (4, 6)
    """

    _plans = True

    def __init__(self, size: Size) -> None:
        sizes = _sizes(size, 2)
        self._size = sizes[0] if len(sizes) == 1 else sizes

    def _apply(self, sample: Sample, rng: np.random.Generator) -> None:
        Scene(sample).resize(self._size)


class _Crop(BuiltIn):
    _crops_first = _plans = True

    def __init__(self, size: Size) -> None:
        self._size = _square(size, 3)

    def _start(self, extent: int, length: int, rng: np.random.Generator) -> int:
        raise NotImplementedError

    def _apply(self, sample: Sample, rng: np.random.Generator) -> None:
        scene = Scene(sample)
        lengths = dict(zip("ZYX"[-len(self._size) :], self._size, strict=True))
        if "Z" in lengths and "Z" not in scene.extent:
            raise DataError("a crop of three sizes needs an image with a Z axis")
        scene.crop({axis: (self._start(scene.extent[axis], length, rng), length) for axis, length in lengths.items()})


class CenterCrop(_Crop):
    """Keep the middle `size`: one number, `(height, width)` or `(depth, height, width)`. A smaller image gets zeros.

    Boxes are clipped and none is dropped; `boxes.visible` says which are still in view.

    >>> chunkstore.transforms.CenterCrop(2)({"image": np.arange(16).reshape(4, 4)}, rng)["image"].tolist()
    [[5, 6], [9, 10]]
    """

    def _start(self, extent: int, length: int, rng: np.random.Generator) -> int:
        return round((extent - length) / 2) if extent >= length else -((length - extent) // 2)


class RandomCrop(_Crop):
    """Keep `size` at a random place: one number, `(height, width)` or `(depth, height, width)`.

    Boxes are clipped and none is dropped; `boxes.visible` says which are still in view.

    >>> chunkstore.transforms.RandomCrop((2, 3))({"image": np.zeros((8, 8, 3))}, rng)["image"].shape
    (2, 3, 3)
    """

    def _start(self, extent: int, length: int, rng: np.random.Generator) -> int:
        if length > extent:
            raise DataError(
                f"the crop is {length} along an axis where the image is only {extent}; put a Resize before it"
            )
        return int(rng.random() * (extent - length + 1))


class RandomResizedCrop(BuiltIn):
    """Crop 8% to 100% of the area, at an aspect ratio between 3:4 and 4:3, and resize that to `size`.

    >>> chunkstore.transforms.RandomResizedCrop(4)({"image": np.zeros((9, 7), np.uint8)}, rng)["image"].shape
    (4, 4)
    """

    _crops_first = _plans = True

    def __init__(self, size: Size) -> None:
        self._size = _square(size, 2)

    def _apply(self, sample: Sample, rng: np.random.Generator) -> None:
        scene = Scene(sample)
        scene.crop(_random_window(scene.extent["Y"], scene.extent["X"], rng), then_resized=True)
        scene.resize(self._size)


def _random_window(height: int, width: int, rng: np.random.Generator) -> Window:
    for _ in range(ATTEMPTS):
        for_area, for_ratio, for_top, for_left = rng.random(4).tolist()
        area = height * width * (AREA_RANGE[0] + for_area * (AREA_RANGE[1] - AREA_RANGE[0]))
        ratio = RATIO_RANGE[0] * (RATIO_RANGE[1] / RATIO_RANGE[0]) ** for_ratio
        rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if 0 < rows <= height and 0 < columns <= width:
            return {
                "Y": (int(for_top * (height - rows + 1)), rows),
                "X": (int(for_left * (width - columns + 1)), columns),
            }
    rows, columns = min(height, round(width / RATIO_RANGE[0])), min(width, round(height * RATIO_RANGE[1]))
    return {"Y": ((height - rows) // 2, rows), "X": ((width - columns) // 2, columns)}


class RandomFlip(BuiltIn):
    """Mirror along each chosen direction, half of the time.

    >>> chunkstore.transforms.RandomFlip(vertical=True)({"image": np.zeros((2, 3))}, rng)["image"].shape
    (2, 3)
    """

    _plans = True

    def __init__(self, horizontal: bool = True, vertical: bool = False) -> None:
        if horizontal not in (True, False) or vertical not in (True, False):
            raise UsageError("horizontal and vertical are True or False; the chance of a flip is always one half")
        self._horizontal, self._vertical = horizontal, vertical

    def _apply(self, sample: Sample, rng: np.random.Generator) -> None:
        scene = Scene(sample)
        for axis, chosen in (("X", self._horizontal), ("Y", self._vertical)):
            if chosen and rng.random() < 0.5:
                scene.flip(axis)
