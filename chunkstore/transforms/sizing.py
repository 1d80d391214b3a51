"""Resizing and padding, which move coordinates too."""

from collections.abc import Sequence

import numpy as np

from chunkstore.core import Array, Indices, UsageError
from chunkstore.transforms.arguments import (
    LEAST_POSITIVE,
    Size,
    by_axis,
    parse_choice,
    parse_count,
    parse_fill,
    parse_flag,
    parse_integers,
    parse_range,
    parse_sizes,
)
from chunkstore.transforms.engine.batch import Batch
from chunkstore.transforms.engine.rng import draw_between
from chunkstore.transforms.engine.spatial import Fill, Geometric, SpatialFields


def _to_pixels(lengths: Array) -> Indices:
    return np.maximum(1, lengths.astype(np.int64))


class Resize(Geometric):
    """Resize images, keeping their dtypes.

    Args:
        size: `(height, width)`, `(depth, height, width)`, or one number for
            the short side.
        max_size: With one number for `size`, the most that the long side
            may be.
        filter: "bilinear", "bicubic" or "lanczos", all with antialiasing,
            or "nearest", which masks always get.

    >>> from chunkstore.transforms import Resize
    >>> sample = {"image": np.zeros((8, 12), np.uint16)}
    >>> Resize(4)(sample, rng)["image"].shape
    (4, 6)
    """

    def __init__(self, size: Size, *, max_size: int | None = None, filter: str = "bilinear") -> None:
        self._size, self._max_size, self._filter = parse_sizes(size, 3), max_size, parse_choice("filter", filter)
        if max_size is not None and (len(self._size) > 1 or len(parse_integers(max_size, self._size[0] + 1)) != 1):
            raise UsageError(f"max_size needs one number for size, and must be a greater integer, not {max_size!r}")

    def _add_to(self, batch: Batch) -> None:
        fields = SpatialFields(batch)
        if len(self._size) > 1:
            fields.resize(by_axis(self._size), self._filter)
            return
        height, width = fields.extent["Y"], fields.extent["X"]
        long = _to_pixels(self._size[0] * np.maximum(height, width) / np.minimum(height, width))
        short = np.full_like(long, self._size[0])
        if self._max_size is not None:
            short = np.where(long > self._max_size, _to_pixels(self._max_size * short / long), short)
            long = np.minimum(long, self._max_size)
        is_wide = height <= width
        fields.resize({"Y": np.where(is_wide, short, long), "X": np.where(is_wide, long, short)}, self._filter)


class Letterbox(Geometric):
    """Resize to fit inside `size`, keeping the aspect ratio, and centre.

    Args:
        size: One number, or `(height, width)`.
        fill: What to pad with: a number, one for each channel, or a map by
            field such as `{"mask": 255}`.

    >>> from chunkstore.transforms import Letterbox
    >>> sample = {"image": np.ones((4, 8), np.uint8)}
    >>> Letterbox(4, fill=9)(sample, rng)["image"][:, 0].tolist()
    [9, 1, 1, 9]
    """

    def __init__(self, size: Size, *, fill: Fill = 0) -> None:
        self._size, self._fill = parse_sizes(size, 2), parse_fill(fill)

    def _add_to(self, batch: Batch) -> None:
        fields, size = SpatialFields(batch), by_axis(self._size)
        scale = np.minimum(size["Y"] / fields.extent["Y"], size["X"] / fields.extent["X"])
        inner = {axis: _to_pixels(np.rint(fields.extent[axis] * scale)) for axis in size}
        fields.resize(inner, "bilinear")
        fields.crop({axis: -((size[axis] - inner[axis]) // 2) for axis in size}, size, self._fill, clips=False)


class FitBucket(Geometric):
    """Resize to cover the batch's bucket, keeping the aspect ratio, and crop.

    It needs a `Loader` with `buckets`. Masks and coordinates follow.

    Args:
        random: Crop at a random position, instead of in the middle.
        filter: "bilinear", "bicubic" or "lanczos", all with antialiasing,
            or "nearest", which masks always get.

    >>> from chunkstore.transforms import FitBucket
    >>> options = {"buckets": [(32, 32)], "transforms": [FitBucket()]}
    >>> next(iter(chunkstore.Loader("cells.h5", **options)))["image"].shape
    (1, 32, 32)
    """

    def __init__(self, random: bool = False, *, filter: str = "bilinear") -> None:
        self._random = parse_flag("random", random, "; the sizes go in Loader(buckets=...)")
        self._filter = parse_choice("filter", filter)

    def _add_to(self, batch: Batch) -> None:
        if batch.bucket is None:
            raise UsageError("it needs a Loader with buckets, such as buckets=[(512, 512), (448, 576), (576, 448)]")
        fields, size = SpatialFields(batch), dict(zip("YX", batch.bucket, strict=True))
        scale = np.maximum(size["Y"] / fields.extent["Y"], size["X"] / fields.extent["X"])
        covering = {axis: _to_pixels(np.rint(fields.extent[axis] * scale)) for axis in size}
        spare = np.array([covering[axis] - size[axis] for axis in size])
        starts = batch.draw(2) * (spare + 1) if self._random else np.rint(spare / 2)
        fields.resize(covering, self._filter)
        fields.crop(dict(zip(size, starts.astype(np.int64), strict=True)), size)


class ScaleJitter(Geometric):
    """Resize to fit inside `target_size`, times a random factor.

    The aspect ratio is kept. This is the large-scale jitter of "Simple
    Copy-Paste"; follow it with `Pad` and `RandomCrop`.

    Args:
        target_size: One number, or `(width, height)` as in torchvision.
        scale_range: The least and the greatest factor.
        filter: "bilinear", "bicubic" or "lanczos", all with antialiasing,
            or "nearest", which masks always get.

    >>> from chunkstore.transforms import ScaleJitter
    >>> sample = {"image": np.zeros((4, 8), np.uint8)}
    >>> ScaleJitter(16, (2, 2))(sample, rng)["image"].shape
    (16, 32)
    """

    def __init__(
        self, target_size: Size, scale_range: Sequence[float] = (0.1, 2.0), *, filter: str = "bilinear"
    ) -> None:
        self._target_size = parse_sizes(target_size, 2, "target_size")
        self._scale_range = parse_range("scale_range", scale_range, LEAST_POSITIVE)
        self._filter = parse_choice("filter", filter)

    def _add_to(self, batch: Batch) -> None:
        fields = SpatialFields(batch)
        fitting = np.minimum(self._target_size[0] / fields.extent["X"], self._target_size[-1] / fields.extent["Y"])
        factor = fitting * draw_between(self._scale_range, batch.draw(1)[0])
        # Without rounding, the side that fits exactly could come out a pixel short.
        size = {axis: _to_pixels((fields.extent[axis] * factor).round(6)) for axis in "YX"}
        fields.resize(size, self._filter, is_random=True)


class RandomResize(Geometric):
    """Resize so that the short side has a random length.

    Args:
        min_size: The least length of the short side.
        max_size: One more than its greatest length, as in `range`.
        filter: "bilinear", "bicubic" or "lanczos", all with antialiasing,
            or "nearest", which masks always get.

    >>> from chunkstore.transforms import RandomResize
    >>> sample = {"image": np.zeros((4, 8), np.uint8)}
    >>> RandomResize(6, 7)(sample, rng)["image"].shape
    (6, 12)
    """

    def __init__(self, min_size: int, max_size: int, *, filter: str = "bilinear") -> None:
        self._min_size = parse_count("min_size", min_size, 1)
        self._max_size, self._filter = parse_count("max_size", max_size, min_size + 1), parse_choice("filter", filter)

    def _add_to(self, batch: Batch) -> None:
        fields = SpatialFields(batch)
        short = self._min_size + (batch.draw(1)[0] * (self._max_size - self._min_size)).astype(np.int64)
        before = np.minimum(fields.extent["Y"], fields.extent["X"])
        fields.resize({axis: short * fields.extent[axis] // before for axis in "YX"}, self._filter, is_random=True)


class Pad(Geometric):
    """Pad at the bottom and right, so that coordinates stay as they are.

    A side that is long enough already is left alone. Unlike torchvision's
    `Pad`, it takes the size of the result, and not the width of a border.

    Args:
        size: The least size of the result: one number for height and width,
            `(height, width)`, or `(depth, height, width)` for a volume.
        multiple: Pad further, until the sides are multiples of this. It
            takes the same forms as `size`.
        fill: What to pad with: a number, one for each channel, or a map by
            field such as `{"mask": 255}`.

    >>> from chunkstore.transforms import Pad
    >>> Pad(5, multiple=2)({"image": np.ones((3, 7))}, rng)["image"].shape
    (6, 8)
    """

    def __init__(self, size: Size | None = None, *, multiple: Size | None = None, fill: Fill = 0) -> None:
        if size is None and multiple is None:
            raise UsageError("Pad needs a size or a multiple, as in Pad(512) or Pad(multiple=32)")
        self._size = parse_sizes(1 if size is None else size, 3)
        self._multiple = parse_sizes(1 if multiple is None else multiple, 3, "multiple")
        self._fill = parse_fill(fill)

    def _add_to(self, batch: Batch) -> None:
        fields, least, multiple = SpatialFields(batch), by_axis(self._size), by_axis(self._multiple)
        fields.check_axes(axes := least | multiple)
        size = {axis: np.maximum(fields.extent[axis], least.get(axis, 1)) for axis in axes}
        size = {axis: lengths + -lengths % multiple.get(axis, 1) for axis, lengths in size.items()}
        fields.crop(dict.fromkeys(size, 0), size, self._fill, clips=False)
