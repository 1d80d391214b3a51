"""Coordinates as a model wants them, and the way back from its predictions to the stored image."""

import numpy as np

from chunkstore.core import DataError, FieldMetadata
from chunkstore.transforms.arguments import parse_choice, parse_flag
from chunkstore.transforms.engine.annotations import CONVERTED_BOXES, TO_SOURCE, cast_coordinates, gather_boxes
from chunkstore.transforms.engine.batch import Batch
from chunkstore.transforms.engine.pipeline import BuiltIn, FieldType
from chunkstore.transforms.engine.sample import FieldSpec
from chunkstore.transforms.engine.spatial import SpatialFields
from chunkstore.transforms.objects import box_fields


class ConvertBoxes(BuiltIn):
    """Change boxes from x, y, width, height to the form that a model takes.

    Put it after all geometry and `DropBoxes`, which refuse its result.
    Integer boxes become float32, unless they are corners in pixels.

    Args:
        format: "xyxy" for left, top, right, bottom; or "cxcywh" for the
            centre, the width and the height.
        normalize: Divide by the image's width and height, as they are at
            this step.

    >>> from chunkstore.transforms import ConvertBoxes
    >>> sample = {"image": np.zeros((4, 8)), "boxes": [[2, 0, 4, 2]]}
    >>> ConvertBoxes("cxcywh", True)(sample, rng)["boxes"].tolist()
    [[0.5, 0.25, 0.5, 0.5]]
    """

    def __init__(self, format: str, normalize: bool = False) -> None:
        self._format = parse_choice("format", str(format).lower(), ("xyxy", "cxcywh"))
        self._normalize = parse_flag("normalize", normalize)

    def _accept(self, name: str, field: FieldType) -> FieldType:
        return field._replace(spec=_as_converted(field.spec)) if field.spec.role == "boxes" else field

    def _add_to(self, batch: Batch) -> None:
        extent = SpatialFields(batch).extent if self._normalize else None
        batch.make_arrays(["boxes"])
        for name in box_fields(batch.specs):
            boxes = gather_boxes(name, batch.columns[name])
            low, sides = np.hsplit(boxes.values.astype(float), 2)
            values = np.hstack([low, low + sides] if self._format == "xyxy" else [low + sides / 2, sides])
            if extent is not None:
                values /= np.column_stack([extent[axis] for axis in "XYXY"])[boxes.rows]
            dtype = boxes.values.dtype
            if dtype.kind != "f" and (self._normalize or self._format == "cxcywh"):
                dtype = np.dtype(np.float32)
            batch.columns[name] = boxes._replace(values=cast_coordinates(name, values, dtype)).by_row()
            batch.specs[name] = _as_converted(batch.specs[name])


def _as_converted(spec: FieldSpec) -> FieldSpec:
    return spec._replace(role=None, metadata=FieldMetadata(geometry=CONVERTED_BOXES))


class TrackGeometry(BuiltIn):
    """Record the geometry that follows, to map predictions back.

    Put it first. It adds the field `to_source`, a 3×3 matrix that takes
    (x, y, 1) in the result's pixels to the same point in the image as it is
    at this step. Both count from the image's corner, as boxes do. After a
    warp that no such matrix describes, it is NaN.

    >>> from chunkstore.transforms import Resize, TrackGeometry
    >>> sample = TrackGeometry()({"image": np.zeros((8, 8))}, rng)
    >>> (Resize(4)(sample, rng)["to_source"] @ [1, 3, 1]).tolist()
    [2.0, 6.0, 1.0]
    """

    def _add_to(self, batch: Batch) -> None:
        if TO_SOURCE in batch.specs:
            raise DataError(f"there is a field {TO_SOURCE!r} already; rename it with fields, or track only once")
        batch.columns[TO_SOURCE] = np.tile(np.eye(3), (len(batch), 1, 1))
        batch.specs[TO_SOURCE] = FieldSpec((3, 3), "other", metadata=FieldMetadata(geometry=TO_SOURCE))
