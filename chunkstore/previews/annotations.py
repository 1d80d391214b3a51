"""Drawing a sample's masks, boxes, polygons and keypoints onto its cell of a preview."""

import colorsys
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from chunkstore.core import Array, Field, printable
from chunkstore.previews.captions import name_class
from chunkstore.previews.panels import Panel, has_coordinates
from chunkstore.previews.undoing import restore_boxes
from chunkstore.transforms import CONVERTED_BOXES

POINT_RADIUS = 2  # Pixels.
FARTHEST = 10_000  # Pixels from the cell. Pillow walks a line to its end, however far off that is.


def _choose_colour(number: int) -> tuple[int, ...]:
    hue = (0.15 + number * 0.618034) % 1  # The golden ratio spreads hues best.
    return tuple(round(255 * each) for each in colorsys.hsv_to_rgb(hue, 0.85, 1))


def tint(cell: Image.Image, mask: Array, opacity: float) -> Image.Image:
    """Colour each value of the mask except 0. The colour is opaque along the edges of a region."""
    if not mask.size:
        return cell
    sizes = zip(mask.shape, cell.size[::-1], strict=True)
    mask = mask[np.ix_(*(((np.arange(new) + 0.5) * old / new).astype(int) for old, new in sizes))]
    mask = np.nan_to_num(mask.real.astype(np.float64))
    values, which = np.unique(mask, return_inverse=True)
    colours = np.array([_choose_colour(int(value % 4096)) for value in values.tolist()])[which.reshape(mask.shape)]
    padded = np.pad(mask, 1, "edge")
    neighbours = np.array([padded[2:, 1:-1], padded[:-2, 1:-1], padded[1:-1, 2:], padded[1:-1, :-2]])
    weight = (np.where((neighbours != mask).any(axis=0), 1.0, opacity) * (mask != 0))[..., None]
    return Image.fromarray((np.asarray(cell) * (1 - weight) + colours * weight).astype(np.uint8))


def draw_boxes(
    draw: ImageDraw.ImageDraw, panel: Panel, scale: float, fields: Mapping[str, Field], transforms: Sequence[Any]
) -> None:
    """Draw each box with the name of its class. Boxes without area, as a crop may leave them, are skipped."""
    for name, boxes in panel.values.items():
        if panel.specs[name].metadata.geometry == CONVERTED_BOXES:
            boxes = restore_boxes(boxes, panel.size, transforms)
        elif panel.specs[name].role != "boxes" or np.shape(boxes)[-1:] != (4,):
            continue
        boxes = np.reshape(boxes, (-1, 4)) * scale
        lists = (each for each, field in fields.items() if field.classes and field.shape and each in panel.values)
        named = next((each for each in lists if np.shape(panel.values[each]) == (len(boxes),)), None)
        for number, (left, top, width, height) in enumerate(boxes.tolist()):
            if math.isfinite(left + top) and 0 < width < math.inf and 0 < height < math.inf:
                index = int(panel.values[named][number]) if named else 0
                colour = _choose_colour(index)
                draw.rectangle((left, top, left + width, top + height), outline=colour)
                if named:
                    text = printable(name_class(index, fields[named]))
                    draw.text((left + 2, top), text, colour, stroke_width=1, stroke_fill="black")


def draw_points_and_polygons(draw: ImageDraw.ImageDraw, panel: Panel, scale: float) -> None:
    for name, value in panel.values.items():
        spec = panel.specs[name]
        if spec.role == "keypoints":
            for number, (x, y) in _find_points(np.asarray(value), scale):
                corners = (x - POINT_RADIUS, y - POINT_RADIUS, x + POINT_RADIUS, y + POINT_RADIUS)
                draw.ellipse(corners, _choose_colour(number), "black")
        elif spec.shape is None and has_coordinates(name, spec) and not spec.is_stale:
            frame: Any = panel.values.get("original_size") if spec.metadata.frame == "original" else panel.size
            if np.shape(frame) == (2,) and np.all(frame):
                for number, polygon in _find_polygons(value, (scale * np.divide(panel.size, frame))[::-1]):
                    draw.polygon(polygon.ravel().tolist(), outline=_choose_colour(number))


def _find_points(value: Array, scale: float) -> Iterator[tuple[int, list[float]]]:
    """Each labelled point with its index in its object, so that a left eye always has the same colour."""
    if not value.size or not value.ndim or (value.shape[-1] != 2 and value.shape[-1] % 3):
        return
    points = value.real.astype(float).reshape(-1, 2 if value.shape[-1] == 2 else 3)
    count = value.shape[-1] // 3 if value.shape[-1] > 3 else value.shape[-2] if value.ndim > 1 else 1
    is_labelled = points[:, 2] != 0 if points.shape[1] == 3 else points.any(axis=1)
    xy = points[:, :2] * scale
    for at in np.flatnonzero(is_labelled & (np.abs(xy) < FARTHEST).all(axis=1)).tolist():
        yield at % count, xy[at].tolist()


def _find_polygons(objects: Any, factors: Array) -> Iterator[tuple[int, Array]]:
    """Each polygon with the index of its object. Run-length masks and malformed values are skipped."""
    for number, polygons in enumerate(objects if isinstance(objects, list) else ()):
        for polygon in polygons if isinstance(polygons, list) else ():
            try:
                corners = np.array(polygon, float).reshape(-1, 2) * factors
            except (ValueError, TypeError, OverflowError):
                continue
            if len(corners) > 2 and (np.abs(corners) < FARTHEST).all():
                yield number, corners
