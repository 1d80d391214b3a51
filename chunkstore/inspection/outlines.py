"""Drawing a sample's polygons and keypoints onto its cell of a preview."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from PIL import ImageDraw

from chunkstore.core import Array, Field, traits_of

POINT_RADIUS = 2  # Pixels.
FARTHEST = 10_000  # Pixels from the cell. Pillow walks a line to its end, however far off that is.


def is_drawn(name: str, field: Field) -> bool:
    return field.role == "keypoints" or (name == "segmentation" and str(field.dtype) == "json")


def draw_outlines(
    draw: ImageDraw.ImageDraw,
    sample: Mapping[str, Any],
    fields: Mapping[str, Field],
    size: tuple[int, ...],
    scale: float,
    colour: Callable[[int], tuple[int, int, int]],
) -> None:
    """`size` is the height and width of the picture, which the cell shows `scale` times as large."""
    for name in (name for name in sample if is_drawn(name, fields[name])):
        if fields[name].role == "keypoints":
            for number, (x, y) in _labelled_points(sample[name], scale):
                corners = (x - POINT_RADIUS, y - POINT_RADIUS, x + POINT_RADIUS, y + POINT_RADIUS)
                draw.ellipse(corners, colour(number), "black")
            continue
        frame: Any = sample.get("original_size") if traits_of(fields[name]).frame == "original" else size
        if np.shape(frame) == (2,) and np.all(frame):
            for number, corners_xy in _polygons(sample[name], (scale * np.divide(size, frame))[::-1]):
                draw.polygon(corners_xy.ravel().tolist(), outline=colour(number))


def _labelled_points(value: Array, scale: float) -> Iterator[tuple[int, list[float]]]:
    """Each with its place among its object's points, so that a left eye always has the same colour."""
    if not value.size or not value.ndim or (value.shape[-1] != 2 and value.shape[-1] % 3):
        return
    points = value.real.astype(float).reshape(-1, 2 if value.shape[-1] == 2 else 3)
    count = value.shape[-1] // 3 if value.shape[-1] > 3 else value.shape[-2] if value.ndim > 1 else 1
    is_labelled = points[:, 2] != 0 if points.shape[1] == 3 else points.any(axis=1)
    places = points[:, :2] * scale
    for at in np.flatnonzero(is_labelled & (np.abs(places) < FARTHEST).all(axis=1)).tolist():
        yield at % count, places[at].tolist()


def _polygons(outlines: Any, factors: Array) -> Iterator[tuple[int, Array]]:
    """Each with the number of its object. Run lengths, and whatever else the field holds, are passed over."""
    for number, outline in enumerate(outlines if isinstance(outlines, list) else ()):
        for polygon in outline if isinstance(outline, list) else ():
            try:
                corners = np.array(polygon, float).reshape(-1, 2) * factors
            except (ValueError, TypeError, OverflowError):
                continue
            if len(corners) > 2 and (np.abs(corners) < FARTHEST).all():
                yield number, corners
