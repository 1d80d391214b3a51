"""What the adapters for other libraries share: taking a sample apart into targets, and putting it together again."""

import copy
import math
import pickle
import random
from collections.abc import Collection, Mapping, Sequence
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

    def __init__(self, sample: Sample, moves: bool) -> None:
        """Unless the library `moves` pixels, it is given only the images and masks."""
        batch = self._batch = Batch.of_sample(sample)
        batch.make_arrays(IMAGE_ROLES)
        specs, axes = batch.specs, find_image_axes(batch.specs)
        self.rasters = {name: Raster(np.asarray(self._get(name)), axes[name]) for name in axes}
        # A target, such as depth, is passed as a mask too, since the libraries change the values of all else.
        self.masks = {name for name in axes if specs[name].role != "image"}
        movers = SpatialFields(batch).movers if moves else []
        batch.columns |= {name: [raster.pixels] for name, raster in self.rasters.items()}
        self.followers = [name for name in movers if specs[name].role not in COORDINATE_ROLES]
        self._boxes = [name for name in movers if specs[name].role == "boxes"]
        self._points = {
            name: as_points(name, np.asarray(self._get(name))) for name in movers if specs[name].role == "keypoints"
        }

    def _get(self, name: str) -> Any:
        return self._batch.materialize(name)[0]

    @property
    def extent(self) -> Array:
        """The images' current width and height."""
        image = next(iter(self.rasters.values()))
        return np.array([image.size("X"), image.size("Y")])

    def corners(self) -> Array | None:
        """Left, top, right and bottom of every box."""
        if not self._boxes:
            return None
        boxes = np.concatenate([gather_boxes(name, [self._get(name)]).values for name in self._boxes], dtype=float)
        return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])

    def points(self) -> Array | None:
        """x and y of every labelled keypoint."""
        if not self._points:
            return None
        labelled = [each[are_labelled(each), :2] for each in self._points.values()]
        return np.concatenate(labelled, dtype=float) - HALF_PIXEL

    def put_back(self, rasters: Mapping[str, Raster], warps: Sequence[FittedWarp], points: Array | None) -> None:
        """Takes the library's images and masks, and its row for each of `points`, which is NaN if it was dropped."""
        for name, raster in rasters.items():
            self._put_raster(name, raster)
        self._follow(warps)
        if points is not None:
            self._put_points(points, math.prod(np.sign(np.linalg.det(each.matrix)) for each in warps) < 0)

    def _put_raster(self, name: str, raster: Raster) -> None:
        """Its axes get their old order, and a new channel axis comes last."""
        before, specs = self.rasters[name], self._batch.specs
        if not raster.keeps_order:
            raster = raster.along(before.axes if "C" in before.axes else before.axes + "C")
        pixels = raster.pixels.astype(before.pixels.dtype, copy=False) if name in self.masks else raster.pixels
        self._batch.columns[name], self.rasters[name] = [np.require(pixels, requirements=["C", "W"])], raster
        if pixels.shape != before.pixels.shape or raster.axes != before.axes:
            specs[name] = specs[name]._replace(shape=(None,) * pixels.ndim, axes=raster.axes)

    def _follow(self, warps: Sequence[FittedWarp]) -> None:
        """Moves the fields that the library cannot take, as it moved the images."""
        columns, specs = dict(self._batch.columns), dict(self._batch.specs)
        names = self.followers + self._boxes[:1] if self.followers else []  # Boxes move only to compute areas.
        for warp, size in zip(warps, [*(each.old_size for each in warps[1:]), self.extent], strict=False):
            move = Move(warp.matrix[None], warp.old_size[None], size[None], clips=np.ones(1, bool))
            if odd := [name for name in names if not warp.is_exact and kind_of(specs[name]) in ("polygons", "shapes")]:
                raise cannot_move(odd[0], UNEVEN_WARP)
            move_fields(names, columns, specs, move)
        for name in self.followers:
            is_unknown = kind_of(specs[name]) in GRID_KINDS and not all(each.is_exact for each in warps)
            self._batch.columns[name] = [np.full(np.shape(self._get(name)), np.nan)] if is_unknown else columns[name]

    def _put_points(self, moved: Array, is_mirrored: bool) -> None:
        for name, points in self._points.items():
            labelled, shape = are_labelled(points), np.shape(self._get(name))
            mine, moved = np.split(moved, [labelled.sum()])
            points[labelled, :2] = mine + HALF_PIXEL
            points[~(labelled & are_inside(points[:, :2], self.extent))] = 0
            if is_mirrored:
                points = points[mirror_order(name, self._batch.specs[name], shape, None)]
            self._batch.columns[name] = [points.reshape(shape)]

    def put_boxes(self, corners: Array, numbers: Array, per_object: Collection[str] | None) -> None:
        """Takes back the boxes that are left, with their `numbers` among those given. Call it after `put_back`.

        The others leave all per-object fields and those in `per_object`. If that is None, they stay as zeros.
        """
        batch, start, kept = self._batch, 0, {}
        for name in self._boxes:
            before = np.asarray(self._get(name))
            boxes = np.zeros((before.size // 4, 4), before.dtype)
            mine = (numbers >= start) & (numbers < start + len(boxes))
            found = np.hstack([corners[mine, :2], corners[mine, 2:] - corners[mine, :2]])
            kept[name], start = numbers[mine] - start, start + len(boxes)
            boxes[kept[name][::-1]] = cast_coordinates(name, found, boxes.dtype)[::-1]
            batch.columns[name] = [boxes.reshape(before.shape)]
            if (flags := f"{name}.visible") in batch.columns:
                batch.columns[flags] = [self._get(flags) & (self._get(name)[..., 2:] > 0).all(axis=-1)]
        groups = {} if per_object is None else group_object_fields(batch.specs, batch.specs.keys() & per_object)
        for name in groups:
            if np.ndim(self._get(name)) == 2:
                drop_objects(batch, groups, name, [np.unique(kept[name])])

    def sample(self) -> Sample:
        self._batch.materialize_all()
        return self._batch.samples()[0]
