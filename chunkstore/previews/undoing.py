"""Undoing `Normalize` and `ConvertBoxes`, whose results cannot be drawn as they are."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from chunkstore.core import Array
from chunkstore.transforms import BuiltIn, ConvertBoxes, Normalize


def _walk(value: Any) -> Iterator[BuiltIn]:
    """Every built-in transform, those within others included."""
    if isinstance(value, BuiltIn):
        yield value
        value = vars(value)
    if isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _walk(each)


def _find_sole(transforms: Iterable[Any], kind: type) -> Any:
    """The transform of this kind, or None if several differ, since it is then unknown which one was applied."""
    found = {repr(each): each for each in _walk(list(transforms)) if isinstance(each, kind)}
    return next(iter(found.values())) if len(found) == 1 else None


def restore_bytes(pixels: Array, transforms: Iterable[Any]) -> Array:
    """An image that was stored as uint8, as it was before `Normalize`. Its channels are last."""
    step = _find_sole(transforms, Normalize)
    if step is None or pixels.dtype.kind in "biu" or not step._scale or 1 < len(step._mean) < pixels.shape[-1]:
        return pixels
    values = (pixels.astype(np.float32) * step._std[: pixels.shape[-1]] + step._mean[: pixels.shape[-1]]) / step._scale
    return np.asarray(np.rint(np.nan_to_num(values)).clip(0, 255), np.uint8)


def restore_boxes(boxes: Array, size: tuple[int, ...], transforms: Iterable[Any]) -> Array:
    """Convert the output of `ConvertBoxes` back to x, y, width and height in pixels. `size` is (height, width)."""
    if (step := _find_sole(transforms, ConvertBoxes)) is None:
        return np.zeros((0, 4))
    first, second = np.hsplit(np.reshape(boxes, (-1, 4)) * (np.tile(size[::-1], 2) if step._normalize else 1.0), 2)
    return np.hstack([first, second - first] if step._format == "xyxy" else [first - second / 2, second])
