"""Cutting given windows out of samples, as a crop would."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from chunkstore.core import IMAGE_ROLES, Field, Indices, with_metadata
from chunkstore.transforms.engine.annotations import kind_of
from chunkstore.transforms.engine.batch import Batch
from chunkstore.transforms.engine.sample import WHOLE_FRAME, FieldSpec
from chunkstore.transforms.engine.spatial import Fill, SpatialFields, has_frames


def cut_windows(
    batch: Batch, start: Mapping[str, Any], size: Mapping[str, Any], fill: Fill, first: Sequence[Any]
) -> None:
    """Crops and renders a window of each row. The built-in transforms in `first` see the whole samples."""
    for transform in first:
        transform._add_to(batch)
    SpatialFields(batch).crop(start, size, fill)
    batch.materialize_all()


def extent_of(batch: Batch) -> dict[str, Indices]:
    """The sizes along T, Z, Y and X, in the order in which the image has them. No pixel is read for this."""
    extent, image = SpatialFields(batch).extent, next(spec for spec in batch.specs.values() if spec.role == "image")
    return {axis: extent[axis] for axis in image.axes or "" if axis in extent}


def window_fields(fields: Mapping[str, Field], size: Mapping[str, int]) -> dict[str, Field]:
    """What `fields` become when windows of this size are cut from them."""
    found = dict(fields)
    for name, field in fields.items():
        cut = size if field.role in IMAGE_ROLES else {"T": size["T"]} if "T" in size and has_frames(field) else {}
        shape = tuple(map(cut.get, field.axes or "", field.shape)) if cut else field.shape
        found[name] = replace(field if field.role in IMAGE_ROLES else _field_after_crop(field), shape=shape)
        if field.role == "boxes":
            found[f"{name}.visible"] = Field(bool, shape[:-1], "other")
    return found


def _field_after_crop(field: Field) -> Field:
    """What a crop makes of a field that is neither an image nor a mask."""
    spec = FieldSpec.of_field(field)
    if (kind := kind_of(spec)) is None:
        return with_metadata(field, frame=WHOLE_FRAME) if spec.metadata.geometry or spec.metadata.frame else field
    if kind in ("keypoints", "area") and np.dtype(field.dtype).kind != "f":
        field = replace(field, dtype=np.dtype(float))
    return with_metadata(field, frame=None)
