"""Writing a model's prediction as NIfTI, on the grid of the file that its sample came from."""

import gzip
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from chunkstore.core import Array, DataError, Shape, UsageError, as_numbers, shape_text
from chunkstore.formats.decoder import MOST_COLOURS
from chunkstore.formats.volumes.grid import SOURCE_AFFINE, SOURCE_SHAPE, Known, VoxelGrid, regridded
from chunkstore.formats.volumes.nifti import NIFTI_SUFFIXES, nifti_bytes
from chunkstore.io import PathLike

GZIP_LEVEL = 1  # As in nibabel. Higher levels take several times as long on probabilities.


def save_prediction(path: PathLike, prediction: Any, *, like: Mapping[str, Any]) -> None:
    """Write labels or probabilities as NIfTI, on the grid of a sample's file.

    This undoes a conversion's `--orient`, `--spacing` and `--resize`.
    Integers go back by nearest neighbour, and floats linearly.

    Args:
        path: The file to write or replace. It ends in `.nii` or `.nii.gz`.
        prediction: An array of the sample's depth, height and width. It may
            have a first axis of classes, as those of `stitch` do.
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
    shape = _spatial_shape(like)
    if values.shape not in (shape, values.shape[:1] + shape) or not values.size:
        raise DataError(
            f"the prediction is {shape_text(values.shape)}, but the sample is {shape_text(shape)}; pass labels of "
            f"that shape, or probabilities of shape {shape_text(('classes', *shape))}"
        )
    axes = "ZYX"[-len(shape) :] if values.shape == shape else "C" + "ZYX"[-len(shape) :]
    if SOURCE_AFFINE in like or SOURCE_SHAPE in like:
        stored = VoxelGrid.of((*shape[::-1], 1)[:3], affine, Known.PLACE)
        source = _source_grid(like)
        values, affine = regridded(values, axes, stored, source, values.dtype.kind != "f", extend=True), source.affine
    data = nifti_bytes(values, axes, affine)
    Path(name).write_bytes(gzip.compress(data, GZIP_LEVEL, mtime=0) if name.lower().endswith(".gz") else data)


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


def _source_grid(sample: Mapping[str, Any]) -> VoxelGrid:
    affine, shape = _read_affine(sample, SOURCE_AFFINE), np.asarray(sample.get(SOURCE_SHAPE, ()))
    if shape.shape != (3,) or shape.min() < 1:
        raise DataError(f"the sample needs a {SOURCE_SHAPE!r} of three sizes, to go with its {SOURCE_AFFINE!r}")
    return VoxelGrid.of(shape[::-1].tolist(), affine, Known.PLACE)


def _spatial_shape(sample: Mapping[str, Any]) -> Shape:
    """The depth, height and width of the sample's first image, or the last two of those for a flat one."""
    shapes = {name: tuple(getattr(value, "shape", ())) for name, value in sample.items()}
    images = [shape for name, shape in shapes.items() if len(shape) > 1 and name not in ("affine", SOURCE_AFFINE)]
    if not images:
        raise DataError("the sample has no image, so its shape is not known; do not leave the image out of fields")
    shape = shapes.get("image") or max(images, key=np.prod)
    # A sample does not name its axes. Channels are either last and few, or first, where time is too.
    *others, last = shape
    if len(shape) == 3:
        has_channels_last = last <= MOST_COLOURS and min(others) > MOST_COLOURS * last
    else:
        has_channels_last = len(shape) > 3 and (last <= MOST_COLOURS or last < min(others))
    return tuple(others[-3:]) if has_channels_last else shape[-3:]
