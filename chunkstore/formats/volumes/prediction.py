"""Writing a model's prediction as NIfTI, on the grid of the file that its sample came from."""

import math
import os
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from chunkstore.core import ORIGINAL_SIZE, Array, DataError, Shape, UsageError, as_numbers, shape_text
from chunkstore.formats.decoder import MOST_COLOURS
from chunkstore.formats.volumes.grid import SOURCE_AFFINE, SOURCE_SHAPE, Known, VoxelGrid, regrid
from chunkstore.formats.volumes.nifti import NIFTI_SUFFIXES, nifti_bytes
from chunkstore.io import PathLike


def save_prediction(path: PathLike, prediction: Any, *, like: Mapping[str, Any]) -> None:
    """Write labels or probabilities as NIfTI, on the grid of a sample's file.

    This undoes a conversion's `--orient`, `--spacing` and `--resize`.
    Integers go back by nearest neighbour, and floats linearly.

    Args:
        path: The file to write or replace. It ends in `.nii` or `.nii.gz`.
            Its folder is made if need be.
        prediction: An array of the sample's depth, height and width. It may
            have a first axis of classes, as those of `stitch` do. Labels may
            also have the shape of a dynamic scan, with a volume for each frame.
        like: The sample, with its image and its `affine`.

    >>> sample = {"image": np.zeros((4, 6, 8)), "affine": np.eye(4)}
    >>> labels = sample["image"] > 100
    >>> chunkstore.save_prediction("case.nii.gz", labels, like=sample)
    """
    name = os.fspath(path)
    if not name.lower().endswith(tuple(NIFTI_SUFFIXES)):
        raise UsageError(f"a prediction is written as NIfTI, so its path must end in .nii or .nii.gz, not {name!r}")
    if not isinstance(like, Mapping):
        raise UsageError(f"like must be one sample, as in like=dataset[0], not a {type(like).__name__}")
    affine, values = _read_affine(like, "affine"), as_numbers(prediction)
    image_shape, source = _image_shape(like), _source_grid(like)
    grids = {shape: VoxelGrid.of((*shape[::-1], 1)[:3], affine, Known.POSE) for shape in _spatial_shapes(image_shape)}
    # The source's grid rules out shapes that mistake channels or time for a spatial axis.
    shapes = [shape for shape, grid in grids.items() if source and source.covers(grid, margin=1)] or list(grids)
    if len(image_shape) > 3 and values.shape == image_shape:  # Any of the shapes would fit, so take the likeliest.
        shapes = shapes[:1]
    shape = next((shape for shape in shapes if values.shape in (shape, values.shape[:1] + shape)), None)
    if shape is None or not values.size:
        raise DataError(
            f"the prediction is {shape_text(values.shape)}, but the sample is {shape_text(shapes[0])}; pass labels of "
            f"that shape, or probabilities of shape {shape_text(('classes', *shapes[0]))}"
        )
    axes, is_labels = "ZYX"[-len(shape) :], values.dtype.kind != "f"
    if values.size == math.prod(shape):  # An argmax may have kept its axis.
        values = values.reshape(shape)
    else:
        axes = ("T" if is_labels and values.shape == image_shape else "C") + axes
    if source:
        values, affine = regrid(values, axes, grids[shape], source, is_labels, extend=True), source.affine
    data = nifti_bytes(values, axes, affine, is_gzipped=name.lower().endswith(".gz"))
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(data)


def _read_affine(sample: Mapping[str, Any], name: str) -> Array:
    if name not in sample:
        raise DataError(
            f"the sample has no {name!r}, so its grid is not known; if its store has that field, do not leave it out "
            "of fields. Only NIfTI and DICOM files say where they lie"
        )
    affine = as_numbers(sample[name]).astype(float)
    if affine.shape != (4, 4):
        raise DataError(f"{name!r} is {shape_text(affine.shape)}, not 4×4; pass one sample as like, and not a batch")
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
        raise DataError(f"the sample's grid is not known, since its file did not say where it lies: {name!r} is empty")
    return affine


def _source_grid(sample: Mapping[str, Any]) -> VoxelGrid | None:
    """The grid of the sample's file, or None if its conversion recorded no change of grid."""
    if SOURCE_AFFINE not in sample and SOURCE_SHAPE not in sample:
        if ORIGINAL_SIZE in sample:
            raise DataError("the sample was resized, and its store does not record its file's grid; convert it again")
        return None
    affine, shape = _read_affine(sample, SOURCE_AFFINE), np.asarray(sample.get(SOURCE_SHAPE, ()))
    if shape.shape != (3,) or shape.min() < 1:
        raise DataError(f"the sample needs a {SOURCE_SHAPE!r} of three sizes, to go with its {SOURCE_AFFINE!r}")
    return VoxelGrid.of(shape[::-1].tolist(), affine, Known.POSE)


def _image_shape(sample: Mapping[str, Any]) -> Shape:
    shapes = {name: tuple(getattr(value, "shape", ())) for name, value in sample.items()}
    images = [shape for name, shape in shapes.items() if len(shape) > 1 and name not in ("affine", SOURCE_AFFINE)]
    if not images:
        raise DataError("the sample has no image, so its shape is not known; do not leave the image out of fields")
    return shapes.get("image") or max(images, key=math.prod)


def _spatial_shapes(shape: Shape) -> list[Shape]:
    """The depth, height and width that an image may have, the likeliest first. A sample does not name its axes."""
    last, others = shape[-1], shape[:-1]
    if len(shape) <= 3:
        may_be_colours = len(shape) == 3 and last <= MOST_COLOURS and min(others) > MOST_COLOURS * last
        return [others, shape] if may_be_colours else [shape]
    has_channels_last = last <= MOST_COLOURS or last < min(others)
    return [others[-3:], shape[-3:]] if has_channels_last else [shape[-3:], others[-3:]]


def with_source_grid(names: Mapping[str, str], stored: Container[str]) -> dict[str, str]:
    """Add the source's grid to a choice of fields that has `affine`, or a prediction would stay on the moved grid."""
    needed = (SOURCE_AFFINE, SOURCE_SHAPE) if names.get("affine") == "affine" else ()
    return {**names, **{name: name for name in needed if name in stored and name not in names}}
