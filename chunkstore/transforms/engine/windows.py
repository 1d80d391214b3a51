"""Cutting given windows out of samples, as a crop would."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from chunkstore.core import PICTURE_ROLES, Field, Indices, with_traits
from chunkstore.transforms.engine.batch import Batch
from chunkstore.transforms.engine.sample import WHOLE_FRAME
from chunkstore.transforms.engine.scene import Scene


def cut_windows(batch: Batch, start: Mapping[str, Any], size: Mapping[str, Any]) -> None:
    """What lies outside a picture is zero."""
    Scene(batch).crop(start, size)
    batch.settle()


def extent_of(batch: Batch) -> dict[str, Indices]:
    """The sizes along Z, Y and X, in the order in which the image has them. No pixel is read for this."""
    extent, image = Scene(batch).extent, next(form for form in batch.forms.values() if form.role == "image")
    return {axis: extent[axis] for axis in image.axes or "" if axis in extent}


def window_fields(fields: Mapping[str, Field], size: Mapping[str, int]) -> dict[str, Field]:
    """The fields of such windows."""
    found = dict(fields)
    for name, field in fields.items():
        if field.role in PICTURE_ROLES:
            found[name] = replace(field, shape=tuple(map(size.get, field.axes or "", field.shape)))
        elif field.role == "boxes":
            found[f"{name}.visible"] = Field(bool, field.shape[:-1], "other")
        elif field.role == "keypoints" and np.dtype(field.dtype).kind != "f":
            found[name] = replace(field, dtype=np.dtype(float))
        elif name == "segmentation":
            found[name] = with_traits(field, frame=WHOLE_FRAME)
    return found
