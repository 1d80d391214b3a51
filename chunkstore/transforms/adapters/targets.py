"""What the adapters for other libraries share: taking a sample apart into targets, and putting it together again."""

import copy
import pickle
import random
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from chunkstore.core import IMAGE_ROLES, Array, DataError, UsageError
from chunkstore.transforms.engine.annotations import (
    COORDINATE_ROLES,
    GRID_KINDS,
    Move,
    are_inside,
    are_labelled,
    as_points,
    by_row,
    cannot_move,
    cast_coordinates,
    gather_boxes,
    kind_of,
    mirror_order,
    move_fields,
)
from chunkstore.transforms.engine.batch import Batch
from chunkstore.transforms.engine.pipeline import BuiltIn, Step
from chunkstore.transforms.engine.sample import Sample
from chunkstore.transforms.engine.spatial import SpatialFields, find_image_axes
from chunkstore.transforms.objects import drop_objects, group_object_fields

# Extra keypoints, as fractions of the image's size. Where they end up reveals the warp that a library applied.
PROBES = np.array([[0.3, 0.3], [0.7, 0.3], [0.3, 0.7], [0.7, 0.7], [0.45, 0.55], [0.1, 0.9], [0.9, 0.15]])
HALF_PIXEL = 0.5  # Both libraries count keypoints from the centre of the first pixel, and we from its corner.
FIT_PIXELS = 0.01  # The libraries work in float32.
FIT_DECIMALS = 9  # So that a flip or a shift is exactly that.
UNEVEN_WARP = "no matrix describes this warp, and polygons follow such a one only as masks, after InstanceMasks()"
OVERSHOOT = 0.2  # How far bicubic resizing may take floats beyond 0 and 1.
USE_BUILT_INS = "use chunkstore's ColorJitter, RandomGamma, GaussianNoise or GaussianBlur, which take any values"


class Adapter(BuiltIn):
    """A transform that hands each sample to another library."""

    def _run(self, sample: Sample, rng: np.random.Generator) -> Sample:
        raise NotImplementedError

    def _steps(self) -> list[Step]:
        return [self._on_sample]

    def _on_sample(self, sample: Any, rng: np.random.Generator) -> Sample:
        """Run on one sample. A transform that uses a global generator is refused, since no thread can seed those.

        Another thread may have changed the global state, so it runs twice more, and fails only if the results differ.
        """
        before, result = _global_random_state(), self._run(sample, rng)
        if _global_random_state() != before:
            one, other = (self._run(copy.deepcopy(sample), copy.deepcopy(rng)) for _ in range(2))
            if any(isinstance(one[name], np.ndarray) and one[name].tobytes() != other[name].tobytes() for name in one):
                raise UsageError(
                    "it draws from Python's or numpy's global generator, as timm's transforms do, so no seed could "
                    "repeat it; use the built-ins, such as RandomResizedCrop, TimmRandAugment and RandomErasing, or a "
                    "function of your own that draws from its rng"
                )
        return result


def _global_random_state() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state(legacy=False)))


def check_range(transform: object, pixels: Any) -> None:
    """Refuses values that a step would clip because it takes 0 for black and, in floats, 1 for white."""
    low, high = float(np.min(pixels)), float(np.max(pixels))
    if low < -OVERSHOOT or (pixels.dtype.kind == "f" and high > 1 + OVERSHOOT):
        raise DataError(
            f"{type(transform).__name__} would clip values from {low:.4g} to {high:.4g}, since it takes none below 0 "
            f"and no floats above 1; put it before normalising, or {USE_BUILT_INS}"
        )


class FittedWarp(NamedTuple):
    """What a library did to an image, as nearly as a matrix can say."""

    matrix: Array
    old_size: Array  # Width and height.
    is_exact: bool

    @classmethod
    def unknown(cls, size: Array) -> "FittedWarp":
        return cls(np.eye(4), size, False)

    @classmethod
    def of_probes(cls, size: Array, moved: Array) -> "FittedWarp":
        """Fits a matrix to where the library has moved `make_probes(size)`."""
        if moved.shape != PROBES.shape or not np.isfinite(moved).all():
            return cls.unknown(size)
        given, matrix = np.column_stack([make_probes(size) + HALF_PIXEL, np.ones(len(PROBES))]), np.eye(4)
        solution = np.linalg.lstsq(given, moved + HALF_PIXEL, rcond=None)[0].round(FIT_DECIMALS)
        if np.linalg.matrix_rank(solution[:2]) < 2:  # The probes have landed on one line, so it has no inverse.
            return cls.unknown(size)
        matrix[:2, [0, 1, 3]] = solution.T
        return cls(matrix, size, bool(np.abs(given @ solution - HALF_PIXEL - moved).max() < FIT_PIXELS))


def make_probes(size: Array) -> Array:
    """The probe points for an image of this size. They lie at eighths of a pixel, which float32 holds exactly."""
    return np.asarray(np.rint(PROBES * size * 8) / 8 - HALF_PIXEL)


def is_mirrored(steps: Sequence[FittedWarp]) -> bool:
    return bool(np.prod([np.sign(np.linalg.det(step.matrix)) for step in steps]) < 0)


@dataclass(frozen=True)
class Raster:
    """An image or a mask, with a letter for each axis."""

    pixels: Array
    axes: str
    keeps_order: bool = False  # Whether the user has asked the library for this order of axes.

    def along(self, order: str) -> "Raster":
        """Transpose it, so that its axes follow `order`."""
        axes = "".join(axis for axis in order if axis in self.axes)
        return Raster(self.pixels.transpose([self.axes.index(axis) for axis in axes]), axes)

    def size(self, axis: str) -> int:
        return int(self.pixels.shape[self.axes.index(axis)]) if axis in self.axes else 1


class Targets:
    """The fields of one sample that a library may change. The boxes and points of all fields are concatenated."""

    def __init__(self, sample: Sample, moves: bool, per_object: Collection[str] = ()) -> None:
        """Unless the library `moves` pixels, it is given only the images and masks."""
        batch = Batch.of_sample(sample)
        batch.make_arrays(IMAGE_ROLES)
        specs = self._specs = batch.specs
        self.rasters = {
            name: Raster(np.asarray(batch.columns[name][0]), axes) for name, axes in find_image_axes(specs).items()
        }
        self.extent = self._current_extent()
        movers = SpatialFields(batch).movers if moves else []
        self._values = dict(sample) | {name: raster.pixels for name, raster in self.rasters.items()}
        self._values |= {name: batch.materialize(name)[0] for name in movers}
        self._boxes = [name for name in movers if specs[name].role == "boxes"]
        self._points = {
            name: as_points(name, np.asarray(self._values[name])) for name in movers if specs[name].role == "keypoints"
        }
        self.followers = [name for name in movers if specs[name].role not in COORDINATE_ROLES]
        self._per_object = [name for name in per_object if name in sample]

    def _current_extent(self) -> Array:
        image = next(iter(self.rasters.values()))
        return np.array([image.size("X"), image.size("Y")])

    def is_mask(self, name: str) -> bool:
        """A target, such as depth, is passed as a mask too, since the libraries change the values of all else."""
        return self._specs[name].role != "image"

    def corners(self) -> Array | None:
        """Left, top, right and bottom of every box."""
        if not self._boxes:
            return None
        boxes = np.concatenate([gather_boxes(name, [self._values[name]]).values for name in self._boxes], dtype=float)
        return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])

    def points(self) -> Array | None:
        """x and y of every labelled keypoint."""
        if not self._points:
            return None
        labelled = [each[are_labelled(each), :2] for each in self._points.values()]
        return np.concatenate(labelled, dtype=float) - HALF_PIXEL

    def put_raster(self, name: str, raster: Raster) -> None:
        """Takes back an image or a mask, with its axes in their old order. A new channel axis comes last."""
        before, spec = self.rasters[name], self._specs[name]
        if not raster.keeps_order:
            raster = raster.along(before.axes if "C" in before.axes else before.axes + "C")
        pixels = raster.pixels.astype(before.pixels.dtype, copy=False) if self.is_mask(name) else raster.pixels
        self._values[name] = np.require(pixels, requirements=["C", "W"])
        if pixels.shape != before.pixels.shape or raster.axes != before.axes:
            self._specs[name] = spec._replace(shape=(None,) * pixels.ndim, axes=raster.axes)
        self.rasters[name] = raster

    def follow(self, steps: Sequence[FittedWarp]) -> None:
        """Moves the fields that the library cannot take, as it moved the images. Call `put_raster` first."""
        columns, specs = {name: [value] for name, value in self._values.items()}, self._specs
        names, last = self.followers, self._current_extent()
        if not all(step.is_exact for step in steps):
            for name in names:
                if kind_of(specs[name]) in GRID_KINDS:  # It has no meaning after such a warp.
                    self._values[name] = np.full(np.shape(self._values[name]), np.nan)
                elif kind_of(specs[name]) in ("polygons", "shapes"):
                    raise cannot_move(name, UNEVEN_WARP)
            names = [name for name in names if kind_of(specs[name]) not in GRID_KINDS]
        boxes = self._boxes[:1] if names else []  # Moved only to compute areas; the library's boxes are kept.
        for step, size in zip(steps, [*(step.old_size for step in steps[1:]), last], strict=False):
            move = Move(step.matrix[None], step.old_size[None], size[None], clips=True)
            move_fields(names + boxes, columns, dict(specs), move)
        self._values |= {name: by_row(columns[name])[0] for name in names}

    def put_points(self, moved: Array, changes_sides: bool) -> None:
        """Takes back a row for each of `points`, NaN where the library has dropped one. Call `put_raster` first."""
        extent = self._current_extent()
        for name, points in self._points.items():
            labelled, shape = are_labelled(points), np.shape(self._values[name])
            mine, moved = np.split(moved, [labelled.sum()])
            points[labelled, :2] = mine + HALF_PIXEL
            points[~(labelled & are_inside(points[:, :2], extent))] = 0
            if changes_sides:
                points = points[mirror_order(name, self._specs[name], shape, None)]
            self._values[name] = points.reshape(shape)

    def put_boxes(self, corners: Array, numbers: Array, may_drop: bool) -> None:
        """Takes back the boxes that are left, with their `numbers` among those given. Call this last."""
        start, kept = 0, {}
        for name in self._boxes:
            before = np.asarray(self._values[name])
            boxes, mine = before.reshape(-1, 4).copy(), (numbers >= start) & (numbers < start + before.size // 4)
            found = np.hstack([corners[mine, :2], corners[mine, 2:] - corners[mine, :2]])
            kept[name], start = numbers[mine] - start, start + len(boxes)
            boxes[:] = 0  # A lost box that cannot be dropped stays as zeros.
            boxes[kept[name][::-1]] = cast_coordinates(name, found, boxes.dtype)[::-1]
            self._values[name] = boxes.reshape(before.shape)
            if (flags := f"{name}.visible") in self._values:
                self._values[flags] = self._values[flags] & (self._values[name][..., 2:] > 0).all(axis=-1)
        groups = group_object_fields(self._specs, self._per_object) if may_drop else {}
        for name in groups:
            if np.ndim(self._values[name]) == 2:
                drop_objects([self._values], self._specs, groups, name, [np.unique(kept[name])])

    def sample(self) -> Sample:
        return Sample(self._values, self._specs)
