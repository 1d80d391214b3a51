"""Transforms that move images, masks and coordinates together. Images, masks and boxes keep their dtypes."""

import itertools
from collections.abc import Mapping, Sequence
from numbers import Real

import numpy as np

from chunkstore.core import Array, DataError, Indices, UsageError, listing
from chunkstore.transforms.arguments import (
    Size,
    WindowSize,
    by_axis,
    parse_filter,
    parse_integers,
    parse_range,
    parse_sizes,
    parse_square,
)
from chunkstore.transforms.engine.batch import Batch
from chunkstore.transforms.engine.collation import check_fill
from chunkstore.transforms.engine.foreground import Foreground
from chunkstore.transforms.engine.pipeline import BuiltIn
from chunkstore.transforms.engine.places import Pairs
from chunkstore.transforms.engine.scene import Fill, SpatialFields
from chunkstore.transforms.engine.windows import crop_windows

ATTEMPTS = 10  # RandomResizedCrop's, as in torchvision.


def _pairs(pairs: Sequence[Sequence[int]]) -> Pairs:
    found = [parse_integers(pair, 0) for pair in pairs] if isinstance(pairs, Sequence | np.ndarray) else [()]
    if any(len(pair) != 2 for pair in found) or len({*itertools.chain(*found)}) != 2 * len(found):
        raise UsageError(f"pairs must be like [(1, 2), (3, 4)], and name no point twice, not {pairs!r}")
    return [(one, other) for one, other in found]


def _parse_padding(padding: WindowSize | None, size: Mapping[str, int]) -> dict[str, tuple[int, ...]]:
    """Before and after the image, along each axis of `size`."""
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


def _whole(values: Array) -> Indices:
    return values.astype(np.int64)


class Resize(BuiltIn):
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

    _can_skip_rows = True

    def __init__(self, size: Size, *, max_size: int | None = None, filter: str = "bilinear") -> None:
        sizes = parse_sizes(size, 3)
        if max_size is not None and (len(sizes) > 1 or len(parse_integers(max_size, sizes[0] + 1)) != 1):
            raise UsageError(f"max_size needs one number for size, and must be a greater integer, not {max_size!r}")
        self._size, self._max_size, self._filter = (
            sizes[0] if len(sizes) == 1 else sizes,
            max_size,
            parse_filter(filter),
        )

    def _add_to(self, batch: Batch) -> None:
        scene = SpatialFields(batch)
        if not isinstance(self._size, int):
            scene.resize(by_axis(self._size), self._filter)
            return
        height, width = scene.extent["Y"], scene.extent["X"]
        long = _whole(self._size * np.maximum(height, width) / np.minimum(height, width))
        short = np.full_like(long, self._size)
        if self._max_size is not None:
            short = np.where(long > self._max_size, np.maximum(1, _whole(self._max_size * short / long)), short)
            long = np.minimum(long, self._max_size)
        is_wide = height <= width
        scene.resize({"Y": np.where(is_wide, short, long), "X": np.where(is_wide, long, short)}, self._filter)


class Letterbox(BuiltIn):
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

    _can_skip_rows = True

    def __init__(self, size: Size, *, fill: Fill = 0) -> None:
        self._size, self._fill = parse_square(size, 2), check_fill(fill, by_channel=True)

    def _add_to(self, batch: Batch) -> None:
        scene, size = SpatialFields(batch), by_axis(self._size)
        scale = np.minimum(size["Y"] / scene.extent["Y"], size["X"] / scene.extent["X"])
        inner = {axis: np.maximum(1, _whole(np.rint(scene.extent[axis] * scale))) for axis in size}
        scene.resize(inner, "bilinear")
        scene.crop({axis: -((size[axis] - inner[axis]) // 2) for axis in size}, size, self._fill, clips=False)


class _Crop(BuiltIn):
    _can_skip_rows = True

    def __init__(self, size: WindowSize, fill: Fill) -> None:
        self._size = by_axis(size) if isinstance(size, Mapping) else parse_square(size, 3)
        self._fill = check_fill(fill, by_channel=True)

    def _starts(self, batch: Batch, extent: Mapping[str, Indices], size: Mapping[str, int]) -> dict[str, Indices]:
        raise NotImplementedError

    def _add_to(self, batch: Batch) -> None:
        scene, size = SpatialFields(batch), by_axis(self._size)
        scene.check_axes(size)
        crop_windows(batch, scene, self._starts(batch, scene.extent, size), size, self._fill)


class CenterCrop(_Crop):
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
        super().__init__(size, fill)

    def _starts(self, batch: Batch, extent: Mapping[str, Indices], size: Mapping[str, int]) -> dict[str, Indices]:
        halves = {axis: (extent[axis] - length) / 2 for axis, length in size.items()}
        return {axis: _whole(np.where(half >= 0, np.rint(half), half)) for axis, half in halves.items()}


class RandomCrop(_Crop):
    """Keep a window at a random place.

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
        foreground: The share of crops that are centred on the mask, as nearly
            as the edges allow. Each class that a mask holds is drawn equally
            often, and then any of its pixels. 0 is the background.
        ignore: A value of the mask, or several, on which no crop is centred.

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
        super().__init__(size, fill)
        ignored = np.atleast_1d(() if ignore is None else ignore)
        if ignored.size and (ignored.ndim > 1 or ignored.dtype.kind not in "iu"):
            raise UsageError(f"ignore must be an integer or a list of them, not {ignore!r}")
        if pad_if_needed not in (True, False):
            raise UsageError(f"pad_if_needed must be True or False, not {pad_if_needed!r}")
        if not isinstance(foreground, Real) or not 0 <= float(foreground) <= 1:
            raise UsageError(f"foreground must be a share from 0 to 1, not {foreground!r}")
        self._padding: dict[str, tuple[int, ...]] = _parse_padding(padding, by_axis(size))
        self._pad_if_needed: bool = pad_if_needed
        self._foreground: float = float(foreground)
        self._ignore: tuple[int, ...] = tuple(ignored.tolist())
        self.__finder: Foreground = Foreground(self._ignore)

    def _centres(self, batch: Batch) -> tuple[Array, dict[str, Indices]]:
        masks = [name for name, form in batch.forms.items() if form.role == "mask"]
        if "mask" not in masks and len(masks) != 1:
            raise DataError(
                f"foreground needs one mask, or one named 'mask', and the masks are: {listing(masks) or 'none'}; "
                'rename one with fields={"mask": NAME, ...}'
            )
        drawn = batch.draw(3)
        chosen = np.flatnonzero(drawn[0] < self._foreground)
        return self.__finder.draw(batch, "mask" if "mask" in masks else masks[0], chosen, drawn[1:].T)

    def _starts(self, batch: Batch, extent: Mapping[str, Indices], size: Mapping[str, int]) -> dict[str, Indices]:
        padding, starts = self._padding, {}
        places = batch.draw(len(size))
        is_centred, centres = self._centres(batch) if self._foreground else (False, {})
        for (axis, length), drawn in zip(size.items(), places, strict=True):
            spare = extent[axis] + (sum(padding[axis]) - length)
            if (least := spare[batch.choose()].min(initial=0)) < 0 and not self._pad_if_needed:
                raise DataError(
                    f"the crop is {length} along {axis}, where the image is only {least + length}; "
                    "put a Resize before it, or pass pad_if_needed=True"
                )
            first = np.minimum(spare, 0) - padding[axis][0]
            starts[axis] = first + _whole(drawn * (np.abs(spare) + 1))
            if axis in centres:
                centred = np.clip(centres[axis] - length // 2, first, first + np.abs(spare))
                starts[axis] = np.where(is_centred, centred, starts[axis])
        return starts


class RandomResizedCrop(BuiltIn):
    """Crop a window of random size and shape, and resize it.

    Args:
        size: Of the result: one number, or `(height, width)`.
        scale: The least and the greatest share of the area.
        ratio: The least and the greatest width over height.
        filter: "bilinear", "bicubic" or "lanczos", all with antialiasing,
            or "nearest", which masks always get.

    >>> from chunkstore.transforms import RandomResizedCrop
    >>> sample = {"image": np.zeros((9, 7), np.uint8)}
    >>> RandomResizedCrop(4)(sample, rng)["image"].shape
    (4, 4)
    """

    _can_skip_rows = True

    def __init__(
        self,
        size: Size,
        scale: Sequence[float] = (0.08, 1),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        *,
        filter: str = "bilinear",
    ) -> None:
        self._size, self._scale, self._ratio = (
            parse_square(size, 2),
            parse_range("scale", scale),
            parse_range("ratio", ratio),
        )
        self._filter = parse_filter(filter)

    def _add_to(self, batch: Batch) -> None:
        scene, drawn, (narrowest, widest) = SpatialFields(batch), batch.draw(2 * ATTEMPTS + 2), self._ratio
        height, width = scene.extent["Y"], scene.extent["X"]
        area = height * width * (self._scale[0] + drawn[:ATTEMPTS] * (self._scale[1] - self._scale[0]))
        ratio = narrowest * (widest / narrowest) ** drawn[ATTEMPTS:-2]
        rows, columns = np.rint(np.sqrt(area / ratio)), np.rint(np.sqrt(area * ratio))
        fits = (rows > 0) & (rows <= height) & (columns > 0) & (columns <= width)
        first, found = (fits.argmax(axis=0), np.arange(len(batch))), fits.any(axis=0)
        # Where no attempt fits, the middle is taken, as large as the ratio allows.
        size = {
            "Y": _whole(np.where(found, rows[first], np.clip(np.rint(width / narrowest), 1, height))),
            "X": _whole(np.where(found, columns[first], np.clip(np.rint(height * widest), 1, width))),
        }
        spare = {axis: scene.extent[axis] - size[axis] for axis in size}
        places = zip(size, drawn[-2:], strict=True)
        scene.crop(
            {axis: np.where(found, _whole(at * (spare[axis] + 1)), spare[axis] // 2) for axis, at in places}, size
        )
        scene.resize(by_axis(self._size), self._filter)


class RandomFlip(BuiltIn):
    """Mirror along each chosen direction, half of the time.

    Args:
        horizontal: Along X.
        vertical: Along Y.
        depth: Along Z, for a volume.
        pairs: The keypoints of an object that change places in a mirror,
            such as the two eyes, counted from 0. By default, those that the
            conversion recorded; where it recorded none, they must be given.
            `[]` says that there are none.

    >>> from chunkstore.transforms import RandomFlip
    >>> sample = {"image": np.zeros((2, 3))}
    >>> RandomFlip(vertical=True)(sample, rng)["image"].shape
    (2, 3)
    """

    _can_skip_rows = True

    def __init__(
        self, horizontal: bool = True, vertical: bool = False, depth: bool = False, *, pairs: Pairs = None
    ) -> None:
        if any(each not in (True, False) for each in (horizontal, vertical, depth)):
            raise UsageError(
                "horizontal, vertical and depth are True or False; the chance of a flip is always one half"
            )
        self._horizontal, self._vertical, self._depth = bool(horizontal), bool(vertical), bool(depth)
        self._pairs = None if pairs is None else _pairs(pairs)

    def _add_to(self, batch: Batch) -> None:
        scene, drawn = SpatialFields(batch), batch.draw(3) < 0.5
        for_x, for_y = drawn[0] & self._horizontal, drawn[1] & self._vertical
        scene.flip({"X": for_x, "Y": for_y} | ({"Z": drawn[2]} if self._depth else {}))
        scene.change_sides(for_x ^ for_y, self._pairs)


class RandomRotate90(BuiltIn):
    """Turn by none, one, two or three quarters, each as often.

    An image that is not square then has two shapes.

    >>> from chunkstore.transforms import RandomRotate90
    >>> RandomRotate90()({"image": np.zeros((3, 3))}, rng)["image"].shape
    (3, 3)
    """

    _can_skip_rows = True

    def _add_to(self, batch: Batch) -> None:
        scene, quarters = SpatialFields(batch), _whole(batch.draw(1)[0] * 4)
        scene.flip({"X": (quarters == 1) | (quarters == 2), "Y": quarters >= 2})
        scene.transpose(quarters % 2 == 1)
