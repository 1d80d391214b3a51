"""Moving the annotations that are kept as JSON: COCO's polygons and run lengths, and LabelMe's shapes."""

import base64
import io
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from chunkstore.core import MAX_SAMPLE_BYTES, Array, DataError

CIRCLE_CORNERS = 64  # Such a polygon is within 0.2% of the circle's area.
ROUNDNESS = 0.01  # Resizing by the short side rounds the long one, which should not make a circle an ellipse.


class Warp(NamedTuple):
    """What happens to one image."""

    matrix: Array  # 3×3, from the old x, y to the new, both counted from the image's corner.
    old_size: Array  # Width and height.
    new_size: Array
    clips: bool

    def apply(self, points: Array) -> Array:
        return np.asarray(points @ self.matrix[:2, :2].T + self.matrix[:2, 2])

    def move_polygon(self, corners: Array) -> Array:
        return clip_polygon(self.apply(corners), self.new_size) if self.clips else self.apply(corners)


def clip_polygon(corners: Array, size: Array) -> Array:
    """Clips a polygon to the image, by Sutherland-Hodgman. One that lies wholly outside is left with no corners."""
    if ((corners >= 0) & (corners <= size)).all():
        return corners
    for axis, limit, sign in ((0, 0, 1), (1, 0, 1), (0, size[0], -1), (1, size[1], -1)):
        depth = sign * (corners[:, axis] - limit)
        if (depth >= 0).all():
            continue
        following, next_depth = np.roll(corners, -1, axis=0), np.roll(depth, -1)
        crosses = depth * next_depth < 0
        crossings = corners + (following - corners) * (depth / np.where(crosses, depth - next_depth, 1))[:, None]
        crossings[:, axis] = limit
        corners = np.stack([corners, crossings], axis=1)[np.column_stack([depth >= 0, crosses])]
    return corners if len(corners) > 2 else corners[:0]


def polygon_area(corners: Array) -> float:
    x, y = corners.T
    return abs(float(x @ np.roll(y, 1) - y @ np.roll(x, 1))) / 2


def rectangle_corners(one: Array, opposite: Array) -> Array:
    return np.array([one, [opposite[0], one[1]], opposite, [one[0], opposite[1]]], float)


def parse_polygons(segmentation: Any) -> list[Array]:
    """The polygons of one object, each with a row for each corner."""
    try:
        polygons = [np.asarray(each, float) for each in (() if segmentation is None else segmentation)]
        if all(each.ndim == 1 and len(each) % 2 == 0 for each in polygons):
            return [each.reshape(-1, 2) for each in polygons]
    except (ValueError, TypeError, OverflowError):
        pass
    raise DataError(f"{segmentation!r:.40} is not a list of polygons, each x, y, x, y and so on")


def list_objects(value: Any) -> list[Any]:
    if value is not None and not isinstance(value, list | tuple | np.ndarray):
        raise DataError(f"it holds {value!r:.40}, and not a list with an entry for each object")
    return [] if value is None else list(value)


def decode_runs(runs: Mapping[str, Any]) -> Array:
    """The mask, at the size that the run lengths state."""
    from pycocotools import mask as coco

    try:
        height, width = map(int, runs["size"])
        if not 0 < height * width <= MAX_SAMPLE_BYTES or height < 0:
            raise DataError(f"its size is {runs['size']}")
        encoded: Any = dict(runs)
        if not isinstance(runs["counts"], str | bytes):
            if (total := sum(runs["counts"])) != height * width:
                raise DataError(f"its runs cover {total} pixels of {height * width}")
            encoded = coco.frPyObjects(encoded, height, width)
        mask = np.asarray(coco.decode(encoded))
    except (ValueError, TypeError, LookupError, OverflowError) as error:
        raise DataError(f"{runs!r:.40} is not COCO's run lengths: {error}") from None
    if mask.sum() != coco.area(encoded):  # pycocotools leaves pixels beyond the runs uninitialised.
        raise DataError("its runs do not cover the image")
    return mask


def _resample(mask: Any, matrix: Array, size: Array) -> Any:
    """Warps a Pillow image by nearest neighbour."""
    from PIL import Image

    inverse = np.linalg.inv(matrix)[:2].ravel().tolist()
    return mask.transform((int(size[0]), int(size[1])), Image.Transform.AFFINE, inverse)


def move_runs(runs: Mapping[str, Any], warp: Warp) -> dict[str, Any]:
    """Moves run lengths, and keeps their form: a list of counts, or COCO's compressed text."""
    from PIL import Image
    from pycocotools import mask as coco

    before, (width, height) = Image.fromarray(decode_runs(runs)), map(int, warp.new_size)
    matrix = warp.matrix @ np.diag([*np.divide(warp.old_size, before.size), 1])
    mask = np.asfortranarray(_resample(before, matrix, warp.new_size))
    if isinstance(runs["counts"], str | bytes):
        return {**runs, "size": [height, width], "counts": coco.encode(mask)["counts"].decode()}
    changes = np.flatnonzero(np.diff(mask.ravel("F"), prepend=0))
    return {**runs, "size": [height, width], "counts": np.diff([0, *changes, mask.size]).tolist()}


def move_segmentation(value: Any, warp: Warp) -> Any:
    """Moves one sample's segmentation, which has for each object a list of polygons, or run lengths."""

    def move(segmentation: Any) -> Any:
        if isinstance(segmentation, Mapping):
            return move_runs(segmentation, warp)
        return [each.ravel().tolist() for each in map(warp.move_polygon, parse_polygons(segmentation)) if len(each)]

    return None if value is None else [None if each is None else move(each) for each in list_objects(value)]


def move_shapes(value: Any, warp: Warp) -> Any:
    """Moves one sample's LabelMe shapes. Polygons, rectangles and masks that are cut away altogether are dropped."""
    moved = (_move_shape(shape, warp) for shape in list_objects(value))
    return None if value is None else [shape for shape in moved if shape["points"]]


def _move_shape(shape: Any, warp: Warp) -> dict[str, Any]:
    try:
        kind, points = shape.get("shape_type") or "polygon", np.asarray(shape["points"], float).reshape(-1, 2)
    except (ValueError, TypeError, LookupError, AttributeError):
        raise DataError(f"{shape!r:.40} is not one of LabelMe's shapes") from None
    if shape.get("mask"):
        return {**shape, **_move_bitmap(shape["mask"], points, warp)}
    linear = warp.matrix[:2, :2]
    if kind == "circle" and len(points) == 2 and np.linalg.cond(linear) > 1 + ROUNDNESS:
        angles = np.linspace(0, 2 * np.pi, CIRCLE_CORNERS, endpoint=False)
        rim = np.linalg.norm(points[1] - points[0]) * np.column_stack([np.cos(angles), np.sin(angles)])
        shape, kind, points = shape | {"shape_type": "polygon"}, "polygon", points[0] + rim
    elif kind == "rectangle" and np.count_nonzero(linear) > 2:
        points = rectangle_corners(points.min(axis=0), points.max(axis=0))
        shape, kind = shape | {"shape_type": "polygon"}, "polygon"
    points = warp.move_polygon(points) if kind == "polygon" else warp.apply(points)
    if kind == "rectangle" and warp.clips:
        points = np.clip(points, 0, warp.new_size)
        points = points if np.ptp(points, axis=0).all() else points[:0]
    return {**shape, "points": points.tolist()}


def _move_bitmap(text: Any, points: Array, warp: Warp) -> dict[str, Any]:
    """LabelMe's mask is a PNG in base64, and its points are its first pixel and its last."""
    from PIL import Image

    try:
        mask, origin = Image.open(io.BytesIO(base64.b64decode(text)), formats=["PNG"]), np.floor(points.min(axis=0))
        mask.load()
    except (OSError, ValueError, TypeError, Image.DecompressionBombError) as error:
        raise DataError(f"the mask of one of its shapes cannot be read: {error}") from None
    corners = np.clip(warp.apply(rectangle_corners(origin, origin + mask.size)), 0, warp.new_size)
    low, high = np.floor(corners.min(axis=0)), np.ceil(corners.max(axis=0))
    if (high <= low).any():
        return {"points": []}
    matrix, file = warp.matrix.copy(), io.BytesIO()
    matrix[:2, 2] = warp.apply(origin) - low
    _resample(mask, matrix, high - low).save(file, "PNG")
    return {"points": [low.tolist(), (high - 1).tolist()], "mask": base64.b64encode(file.getvalue()).decode()}
