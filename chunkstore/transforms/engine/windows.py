"""Cutting given windows out of samples, as a crop would."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from chunkstore.core import PICTURE_ROLES, Field, Indices
from chunkstore.transforms.engine.batch import Batch
from chunkstore.transforms.engine.places import moved_field
from chunkstore.transforms.engine.scene import SpatialFields


def cut_windows(batch: Batch, start: Mapping[str, Any], size: Mapping[str, Any]) -> None:
    """What lies outside a picture is zero."""
    SpatialFields(batch).crop(start, size)
    batch.materialize_all()


def extent_of(batch: Batch) -> dict[str, Indices]:
    """The sizes along Z, Y and X, in the order in which the image has them. No pixel is read for this."""
    extent, image = SpatialFields(batch).extent, next(form for form in batch.forms.values() if form.role == "image")
    return {axis: extent[axis] for axis in image.axes or "" if axis in extent}


def window_fields(fields: Mapping[str, Field], size: Mapping[str, int]) -> dict[str, Field]:
    """The fields of such windows."""
    found = dict(fields)
    for name, field in fields.items():
        if field.role in PICTURE_ROLES:
            found[name] = replace(field, shape=tuple(map(size.get, field.axes or "", field.shape)))
        else:
            found[name] = moved_field(field)
        if field.role == "boxes":
            found[f"{name}.visible"] = Field(bool, field.shape[:-1], "other")
    return found
