"""Resizing to a random size, and padding, as detection and segmentation recipes do."""

from collections.abc import Mapping, Sequence

import numpy as np

from chunkstore.core import Array, UsageError
from chunkstore.transforms.arguments import Size, by_axis, parse_filter, parse_integers, parse_range
from chunkstore.transforms.engine.batch import Batch
from chunkstore.transforms.engine.collation import check_fill
from chunkstore.transforms.engine.pipeline import BuiltIn
from chunkstore.transforms.engine.scene import Fill, SpatialFields, picture_plans


def _parse_sides(name: str, value: Size, most: int) -> tuple[int, ...]:
    if not 1 <= len(sides := parse_integers(value, 1)) <= most:
        raise UsageError(f"{name} must be a positive integer, or up to {most} of them, not {value!r}")
    return sides


def _resize_each(batch: Batch, fields: SpatialFields, size: Mapping[str, Array], filter: str) -> None:
    """Images that all had one size no longer do, even if those of this batch happen to."""
    fields.resize({axis: np.maximum(1, lengths.astype(np.int64)) for axis, lengths in size.items()}, filter)
    for name in picture_plans(batch):
        form = batch.forms[name]
        shape = dict(zip(form.axes or "", form.shape or (), strict=True)) | dict.fromkeys(size)
        batch.forms[name] = form._replace(shape=tuple(shape.values()))


class ScaleJitter(BuiltIn):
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

    _can_skip_rows = True

    def __init__(
        self, target_size: Size, scale_range: Sequence[float] = (0.1, 2.0), *, filter: str = "bilinear"
    ) -> None:
        self._target_size = _parse_sides("target_size", target_size, 2)
        self._scale_range, self._filter = parse_range("scale_range", scale_range), parse_filter(filter)

    def _add_to(self, batch: Batch) -> None:
        fields, (least, greatest) = SpatialFields(batch), self._scale_range
        height, width = fields.extent["Y"], fields.extent["X"]
        fitting = np.minimum(self._target_size[0] / width, self._target_size[-1] / height)
        factor = fitting * (least + batch.draw(1)[0] * (greatest - least))
        # Or the side that fits exactly could be rounded down to a pixel less.
        _resize_each(batch, fields, {"Y": (height * factor).round(6), "X": (width * factor).round(6)}, self._filter)


class RandomResize(BuiltIn):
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

    _can_skip_rows = True

    def __init__(self, min_size: int, max_size: int, *, filter: str = "bilinear") -> None:
        if len(parse_integers((min_size, max_size), 1)) != 2 or min_size >= max_size:
            raise UsageError(
                f"min_size must be a positive integer and max_size a greater one, not {min_size!r} and {max_size!r}"
            )
        self._min_size, self._max_size, self._filter = int(min_size), int(max_size), parse_filter(filter)

    def _add_to(self, batch: Batch) -> None:
        fields = SpatialFields(batch)
        height, width = fields.extent["Y"], fields.extent["X"]
        short = self._min_size + (batch.draw(1)[0] * (self._max_size - self._min_size)).astype(np.int64)
        before = np.minimum(height, width)
        _resize_each(batch, fields, {"Y": short * height // before, "X": short * width // before}, self._filter)


class Pad(BuiltIn):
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

    _can_skip_rows = True

    def __init__(self, size: Size | None = None, *, multiple: Size | None = None, fill: Fill = 0) -> None:
        if size is None and multiple is None:
            raise UsageError("Pad needs a size or a multiple, as in Pad(512) or Pad(multiple=32)")
        self._size = _parse_sides("size", 1 if size is None else size, 3)
        self._multiple = _parse_sides("multiple", 1 if multiple is None else multiple, 3)
        self._fill = check_fill(fill, by_channel=True)

    def _add_to(self, batch: Batch) -> None:
        fields, least, multiple = SpatialFields(batch), by_axis(self._size), by_axis(self._multiple)
        fields.check_axes(axes := least | multiple)
        size = {axis: np.maximum(fields.extent[axis], least.get(axis, 1)) for axis in axes}
        size = {axis: lengths + -lengths % multiple.get(axis, 1) for axis, lengths in size.items()}
        fields.crop(dict.fromkeys(size, 0), size, self._fill, clips=False)
