"""Crops, flips and quarter turns, which move coordinates too. Images, masks and boxes keep their dtypes."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from chunkstore.core import Array, DataError, Indices, UsageError, itemize
from chunkstore.transforms.arguments import (
    LEAST_POSITIVE,
    Size,
    WindowSize,
    by_axis,
    parse_choice,
    parse_fill,
    parse_flag,
    parse_integers,
    parse_number,
    parse_range,
    parse_sizes,
)
from chunkstore.transforms.engine.annotations import Pairs
from chunkstore.transforms.engine.batch import Batch
from chunkstore.transforms.engine.foreground import draw_foreground
from chunkstore.transforms.engine.rng import RECTANGLE_DRAWS, draw_rectangles
from chunkstore.transforms.engine.spatial import Fill, Geometric, SpatialFields


def _parse_pairs(pairs: Sequence[Sequence[int]]) -> Pairs:
    found = [parse_integers(pair, 0) for pair in pairs] if isinstance(pairs, Sequence | np.ndarray) else [()]
    if any(len(pair) != 2 for pair in found) or len({*itertools.chain(*found)}) != 2 * len(found):
        raise UsageError(f"pairs must be like [(1, 2), (3, 4)], and name no point twice, not {pairs!r}")
    return [(one, other) for one, other in found]


def _parse_padding(padding: WindowSize | None, size: Mapping[str, int]) -> dict[str, tuple[int, ...]]:
    """The padding before and after the image, along each axis of `size`."""
    if isinstance(padding, Mapping):
        sides = {axis: parse_integers(each, 0) * 2 for axis, each in padding.items()}
    else:
        numbers = parse_integers(0 if padding is None else padding, 0)
        numbers *= {1: 4, 2: 2}.get(len(numbers), 1)
        sides = {"X": numbers[::2], "Y": numbers[1::2]}
    if any(len(pair) != 2 for pair in sides.values()):
        raise UsageError(
            f"padding must be one, two or four integers that are not negative, or one for each axis, not {padding!r}"
        )
    if uncut := [axis for axis, pair in sides.items() if any(pair) and axis not in size]:
        raise UsageError(f"there is padding along {uncut[0]}, so size must give that axis too")
    return {axis: sides.get(axis, (0, 0)) for axis in size}


class CenterCrop(Geometric):
    """Keep the middle, padding an image that is too small.

    Boxes are clipped and none is dropped; `boxes.visible` says which are
    still in view.

    Args:
        size: One number for height and width, `(height, width)`,
            `(depth, height, width)`, or sizes by axis such as
            `{"T": 4, "Y": 64, "X": 64}`. Other axes stay whole.
        fill: What to pad with: a number, one for each channel, or a map by
            field such as `{"mask": 255}`.

    >>> from chunkstore.transforms import CenterCrop
    >>> sample = {"image": np.arange(16).reshape(4, 4)}
    >>> CenterCrop(2)(sample, rng)["image"].tolist()
    [[5, 6], [9, 10]]
    """

    def __init__(self, size: WindowSize, *, fill: Fill = 0) -> None:
        self._size, self._fill = by_axis(size), parse_fill(fill)

    def _add_to(self, batch: Batch) -> None:
        fields = SpatialFields(batch)
        fields.check_axes(self._size)
        halves = {axis: (fields.extent[axis] - length) / 2 for axis, length in self._size.items()}
        starts = {axis: np.where(half >= 0, np.rint(half), half).astype(np.int64) for axis, half in halves.items()}
        fields.crop(starts, self._size, self._fill)


class RandomCrop(Geometric):
    """Keep a window at a random position.

    Boxes are clipped and none is dropped; `boxes.visible` says which are
    still in view.

    Args:
        size: One number for height and width, `(height, width)`,
            `(depth, height, width)`, or sizes by axis such as
            `{"T": 4, "Y": 64, "X": 64}`. Other axes stay whole.
        padding: Added first: one number, (left and right, top and bottom),
            (left, top, right, bottom), or by axis such as `{"Z": 8}`.
        pad_if_needed: Pad an image that is still too small, on both sides,
            instead of refusing it.
        fill: What to pad with: a number, one for each channel, or a map by
            field such as `{"mask": 255}`.
        foreground: The share of crops that are centred on the mask, as far
            as the edges allow. Each class in a mask is drawn equally
            often, and then any of its pixels. 0 is the background.
        ignore: One or more values of the mask on which no crop is centred.

    >>> from chunkstore.transforms import RandomCrop
    >>> sample = {"image": np.zeros((8, 8, 3))}
    >>> RandomCrop((2, 3), padding=1)(sample, rng)["image"].shape
    (2, 3, 3)
    """

    def __init__(
        self,
        size: WindowSize,
        *,
        padding: WindowSize = 0,
        pad_if_needed: bool = False,
        fill: Fill = 0,
        foreground: float = 0,
        ignore: int | Sequence[int] | None = None,
    ) -> None:
        ignored = np.atleast_1d(() if ignore is None else ignore)
        if ignored.size and (ignored.ndim > 1 or ignored.dtype.kind not in "iu"):
            raise UsageError(f"ignore must be an integer or a list of them, not {ignore!r}")
        self._size, self._fill = by_axis(size), parse_fill(fill)
        self._padding = _parse_padding(padding, self._size)
        self._pad_if_needed = parse_flag("pad_if_needed", pad_if_needed)
        self._foreground, self._ignore = parse_number("foreground", foreground, 0, 1), tuple(ignored.tolist())

    def _draw_centres(self, batch: Batch) -> tuple[Array, dict[str, Indices]]:
        masks = [name for name, spec in batch.specs.items() if spec.role == "mask"]
        if "mask" not in masks and len(masks) != 1:
            raise DataError(
                f"foreground needs one mask, or one named 'mask', and the masks are: {itemize(masks) or 'none'}; "
                'rename one with fields={"mask": NAME, ...}'
            )
        drawn = batch.draw(3)
        chosen = np.flatnonzero(drawn[0] < self._foreground)
        return draw_foreground(batch, "mask" if "mask" in masks else masks[0], self._ignore, chosen, drawn[1:].T)

    def _add_to(self, batch: Batch) -> None:
        fields, size, padding, starts = SpatialFields(batch), self._size, self._padding, {}
        fields.check_axes(size)
        shares = batch.draw(len(size))
        is_centred, centres = self._draw_centres(batch) if self._foreground else (False, {})
        for (axis, length), drawn in zip(size.items(), shares, strict=True):
            spare = fields.extent[axis] + (sum(padding[axis]) - length)
            if (least := spare[batch.choose()].min(initial=0)) < 0 and not self._pad_if_needed:
                raise DataError(
                    f"the crop is {length} along {axis}, where the image is only {least + length}; "
                    "put a Resize before it, or pass pad_if_needed=True"
                )
            first = np.minimum(spare, 0) - padding[axis][0]
            starts[axis] = first + (drawn * (np.abs(spare) + 1)).astype(np.int64)
            if axis in centres:
                centred = np.clip(centres[axis] - length // 2, first, first + np.abs(spare))
                starts[axis] = np.where(is_centred, centred, starts[axis])
        fields.crop(starts, size, self._fill)


class RandomResizedCrop(Geometric):
    """Crop a window of random size and shape, and resize it.

    Args:
        size: The result's size: one number, or `(height, width)`.
        scale: The least and the greatest share of the area.
        ratio: The least and the greatest width over height.
        filter: "bilinear", "bicubic" or "lanczos", all with antialiasing,
            or "nearest", which masks always get.

    >>> from chunkstore.transforms import RandomResizedCrop
    >>> sample = {"image": np.zeros((9, 7), np.uint8)}
    >>> RandomResizedCrop(4)(sample, rng)["image"].shape
    (4, 4)
    """

    def __init__(
        self,
        size: Size,
        scale: Sequence[float] = (0.08, 1),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        *,
        filter: str = "bilinear",
    ) -> None:
        self._size, self._filter = parse_sizes(size, 2), parse_choice("filter", filter)
        self._scale, self._ratio = parse_range("scale", scale, 0), parse_range("ratio", ratio, LEAST_POSITIVE)
        parse_number("the greatest scale", self._scale[1], LEAST_POSITIVE)

    def _add_to(self, batch: Batch) -> None:
        fields, drawn = SpatialFields(batch), batch.draw(RECTANGLE_DRAWS + 2)
        height, width = fields.extent["Y"], fields.extent["X"]
        columns, rows, fits = draw_rectangles(height * width, (width, height), self._scale, self._ratio, drawn)
        # Where no attempt fits, the middle is taken, as large as the ratio allows.
        rows = np.where(fits, rows, np.clip(np.rint(width / self._ratio[0]), 1, height))
        columns = np.where(fits, columns, np.clip(np.rint(height * self._ratio[1]), 1, width))
        size = np.array([rows, columns], np.int64)
        spare = np.array([height, width]) - size
        top, left = np.where(fits, drawn[-2:] * (spare + 1), spare // 2).astype(np.int64)
        fields.crop({"Y": top, "X": left}, {"Y": size[0], "X": size[1]})
        fields.resize(by_axis(self._size), self._filter)


class RandomFlip(Geometric):
    """Mirror along each chosen direction, half of the time.

    Args:
        horizontal: Along X.
        vertical: Along Y.
        depth: Along Z, for a volume.
        pairs: The keypoints of an object that swap when it is mirrored,
            such as the two eyes, counted from 0. By default, those that the
            conversion recorded; where it recorded none, they must be given.
            `[]` says that there are none.

    >>> from chunkstore.transforms import RandomFlip
    >>> sample = {"image": np.zeros((2, 3))}
    >>> RandomFlip(vertical=True)(sample, rng)["image"].shape
    (2, 3)
    """

    def __init__(
        self, horizontal: bool = True, vertical: bool = False, depth: bool = False, *, pairs: Pairs = None
    ) -> None:
        self._horizontal = parse_flag("horizontal", horizontal, "; the chance of a flip is always one half")
        self._vertical, self._depth = parse_flag("vertical", vertical), parse_flag("depth", depth)
        self._pairs = None if pairs is None else _parse_pairs(pairs)

    def _add_to(self, batch: Batch) -> None:
        fields, drawn = SpatialFields(batch), batch.draw(3) < 0.5
        for_x, for_y = drawn[0] & self._horizontal, drawn[1] & self._vertical
        fields.flip({"X": for_x, "Y": for_y} | ({"Z": drawn[2]} if self._depth else {}))
        fields.swap_keypoints(for_x ^ for_y, self._pairs)


class RandomRotate90(Geometric):
    """Turn by none, one, two or three quarters, each as often.

    An image that is not square then has two shapes.

    >>> from chunkstore.transforms import RandomRotate90
    >>> RandomRotate90()({"image": np.zeros((3, 3))}, rng)["image"].shape
    (3, 3)
    """

    def _add_to(self, batch: Batch) -> None:
        fields, quarters = SpatialFields(batch), (batch.draw(1)[0] * 4).astype(np.int64)
        fields.flip({"X": (quarters == 1) | (quarters == 2), "Y": quarters >= 2})
        fields.transpose(quarters % 2 == 1)
