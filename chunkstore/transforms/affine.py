"""Rotating, shifting, scaling and shearing, in a plane or in a volume."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from chunkstore.core import IMAGE_ROLES, Array, DataError, UsageError
from chunkstore.transforms.arguments import (
    WARP_FILTERS,
    Range,
    parse_choice,
    parse_fill,
    parse_number,
    parse_number_or_range,
    parse_spread,
)
from chunkstore.transforms.engine.batch import Batch
from chunkstore.transforms.engine.pipeline import FieldType
from chunkstore.transforms.engine.rng import draw_between
from chunkstore.transforms.engine.spatial import Fill, Geometric, SpatialFields

LEAST_SCALE = 1e-3
MAX_SHEAR = 89.9  # Degrees. At 90, an image would be a line.


class RandomAffine(Geometric):
    """Rotate, shift, scale and shear about the centre, keeping the size.

    Boxes become those around their turned corners, and are clipped. When a
    crop follows, only what it keeps is read and computed.

    Args:
        degrees: A range of angles, clockwise, or one number for how far to
            go either way. A volume is then warped plane by plane. Three of
            them, about Z, Y and X, turn and scale it in depth too.
        translate: The greatest shift as a share of the width and of the
            height, and with three ranges of degrees perhaps of the depth.
        scale: A range of factors.
        shear: In degrees: one number or a range along X, or four numbers
            for the ranges along X and Y.
        filter: "nearest", which masks always get, "bilinear" or "bicubic".
        fill: The value for uncovered areas: a number, one for each channel,
            or a map by field such as `{"mask": 255}`.

    >>> from chunkstore.transforms import RandomAffine
    >>> sample = {"image": np.array([[1, 2], [3, 4]])}
    >>> RandomAffine((90, 90))(sample, rng)["image"].tolist()
    [[3, 1], [4, 2]]
    """

    def __init__(
        self,
        degrees: Range | Sequence[Range],
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: Range | None = None,
        *,
        filter: str = "nearest",
        fill: Fill = 0,
    ) -> None:
        ranges: Any = degrees if _count(degrees) == 3 else [degrees]
        self._degrees = [parse_spread("degrees", each, 0, -np.inf) for each in ranges]
        if translate is not None and _count(translate) not in (2, max(2, len(self._degrees))):
            raise UsageError(
                f"translate must be shares of the width and the height, such as (0.1, 0.1), not {translate!r}"
            )
        self._translate = [parse_number("translate", each, 0, 1) for each in (() if translate is None else translate)]
        self._scale = parse_number_or_range("scale", 1 if scale is None else scale, LEAST_SCALE)
        shears: Any = np.reshape(np.array(shear), (2, 2)) if _count(shear) == 4 else [0 if shear is None else shear, 0]
        self._shear = [parse_spread("shear", each, 0, -MAX_SHEAR, MAX_SHEAR) for each in shears]
        self._filter, self._fill = parse_choice("filter", filter, WARP_FILTERS), parse_fill(fill)

    def _accept(self, name: str, field: FieldType) -> FieldType:
        if len(self._degrees) == 3 and field.spec.role in IMAGE_ROLES and "Z" not in (field.spec.axes or "Z"):
            raise DataError(
                f"field {name!r} is {field.spec.axes}, and RandomAffine's three ranges of degrees need a Z axis"
            )
        return super()._accept(name, field)

    def _add_to(self, batch: Batch) -> None:
        fields, drawn, is_volume = SpatialFields(batch), batch.draw(9), len(self._degrees) == 3
        if is_volume:
            fields.check_tilt()
        shear_x, shear_y = (np.radians(draw_between(*each)) for each in zip(self._shear, drawn[3:5], strict=True))
        linear = _in_plane(0, 1, 1, -np.tan(shear_x), -np.tan(shear_y), 1 + np.tan(shear_x) * np.tan(shear_y))
        for plane, bounds, share in zip(((0, 1), (2, 0), (1, 2)), self._degrees, drawn, strict=False):
            angle = np.radians(draw_between(bounds, share))
            linear = _in_plane(*plane, np.cos(angle), -np.sin(angle), np.sin(angle), np.cos(angle)) @ linear
        linear[:, : 3 if is_volume else 2] *= draw_between(self._scale, drawn[5])[:, None, None]
        extent = np.column_stack([fields.extent.get(axis, np.ones(len(batch))) for axis in "XYZ"])
        shifts = np.rint(extent * [*self._translate, 0, 0, 0][:3] * (2 * drawn[6:].T - 1))
        matrices = np.tile(np.eye(4), (len(batch), 1, 1))
        matrices[:, :3, :3] = inverse = np.linalg.inv(linear)
        matrices[:, :3, 3] = extent / 2 - (inverse @ (extent / 2 + shifts)[..., None])[..., 0]
        fields.warp(matrices, self._filter, self._fill)


def _in_plane(one: int, other: int, *entries: Array | float) -> Array:
    """3×3 identity matrices, with these four entries, row by row, in the plane of axes `one` and `other`."""
    values = np.column_stack(np.broadcast_arrays(*entries))
    matrices = np.tile(np.eye(3), (len(values), 1, 1))
    matrices[:, [one, one, other, other], [one, other, one, other]] = values
    return matrices


def _count(value: object) -> int:
    return len(value) if isinstance(value, Sequence | np.ndarray) else 0
