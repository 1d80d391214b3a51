"""Cutting given windows out of samples, as a crop would."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from chunkstore.core import IMAGE_ROLES, DataError, Field, Indices
from chunkstore.transforms.engine.annotations import field_after_crop
from chunkstore.transforms.engine.batch import Batch
from chunkstore.transforms.engine.sample import FieldSpec
from chunkstore.transforms.engine.spatial import Fill, SpatialFields


def crop_windows(
    batch: Batch, spatial: SpatialFields, start: Mapping[str, Any], size: Mapping[str, Any], fill: Fill
) -> None:
    """Fields with a value for each frame are cut along T with the images."""
    spatial.check_axes(size)
    for name, spec in list(batch.specs.items()):
        if "T" in size and _has_frames(spec):
            _cut_frames(batch, name, start["T"], size["T"], spatial.extent["T"])
    spatial.crop(start, size, fill)


def _has_frames(spec: FieldSpec | Field) -> bool:
    return "T" in (spec.axes or "") and spec.role not in (*IMAGE_ROLES, "other")


def _cut_frames(batch: Batch, name: str, start: Any, length: int, extent: Indices) -> None:
    starts, stops = np.where(batch.choose(), start, 0), np.where(batch.choose(), start + length, extent)
    spec, values = batch.specs[name], batch.materialize(name)
    axis = (spec.axes or "").index("T")
    if starts.min() < 0 or (stops > extent).any() or [each.shape[axis] for each in values] != extent.tolist():
        raise DataError(
            f"field {name!r} has a T axis, but not a value for each frame of the image and of the window; leave it out "
            f'with fields, or keep it whole with open(..., roles={{"{name}": "other"}})'
        )
    frames = [each.take(range(first, stop), axis) for each, first, stop in zip(values, starts, stops, strict=True)]
    shape = list(spec.shape or ())
    shape[axis] = length if batch.applies_to is None else None
    batch.columns[name] = frames if None in shape else np.stack(frames)
    batch.specs[name] = spec._replace(shape=tuple(shape))


def cut_windows(
    batch: Batch, start: Mapping[str, Any], size: Mapping[str, Any], fill: Fill, first: Sequence[Any]
) -> None:
    """Crops and renders a window of each row. The built-in transforms in `first` see the whole samples."""
    for transform in first:
        transform._add_to(batch)
    crop_windows(batch, SpatialFields(batch), start, size, fill)
    batch.materialize_all()


def extent_of(batch: Batch) -> dict[str, Indices]:
    """The sizes along T, Z, Y and X, in the order in which the image has them. No pixel is read for this."""
    extent, image = SpatialFields(batch).extent, next(spec for spec in batch.specs.values() if spec.role == "image")
    return {axis: extent[axis] for axis in image.axes or "" if axis in extent}


def window_fields(fields: Mapping[str, Field], size: Mapping[str, int]) -> dict[str, Field]:
    """What `fields` become when windows of this size are cut from them."""
    found = dict(fields)
    for name, field in fields.items():
        cut = size if field.role in IMAGE_ROLES else {"T": size["T"]} if "T" in size and _has_frames(field) else {}
        shape = tuple(map(cut.get, field.axes or "", field.shape)) if cut else field.shape
        found[name] = replace(field if field.role in IMAGE_ROLES else field_after_crop(field), shape=shape)
        if field.role == "boxes":
            found[f"{name}.visible"] = Field(bool, shape[:-1], "other")
    return found
