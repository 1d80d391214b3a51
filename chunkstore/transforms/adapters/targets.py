"""What the adapters for other libraries share: taking a sample apart into targets, and putting it together again."""

import copy
import pickle
import random
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from chunkstore.core import PICTURE_ROLES, Array, DataError, UsageError, shape_text
from chunkstore.transforms.engine.pipeline import BuiltIn, Step
from chunkstore.transforms.engine.places import (
    GRID_KINDS,
    PLACE_ROLES,
    Move,
    are_inside,
    are_labelled,
    as_points,
    by_row,
    cannot_move,
    check_boxes,
    find_movers,
    in_dtype,
    kind_of,
    mirror_order,
    move_fields,
)
from chunkstore.transforms.engine.sample import Sample, as_array
from chunkstore.transforms.engine.scene import check_roles, picture_axes
from chunkstore.transforms.objects import kept_objects, object_groups, refuse_unplaced, with_any_count

# Extra keypoints, as shares of the image. Where they end up shows what has been done to it.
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
        return [Step(self, False)]

    def _on_sample(self, sample: Sample, rng: np.random.Generator) -> Sample:
        """The global generators belong to all threads, so they cannot be seeded, and what draws from them is refused.

        Another thread may have been the one to draw, so only results that differ prove it.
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
    """Before a step that takes 0 for black and, in floats, 1 for white."""
    low, high = float(np.min(pixels)), float(np.max(pixels))
    if low < -OVERSHOOT or (pixels.dtype.kind == "f" and high > 1 + OVERSHOOT):
        raise DataError(
            f"{type(transform).__name__} would clip values from {low:.4g} to {high:.4g}, since it takes none below 0 "
            f"and no floats above 1; put it before normalising, or {USE_BUILT_INS}"
        )


class Fit(NamedTuple):
    """What a library did to an image, as nearly as a matrix can say."""

    matrix: Array
    old_size: Array  # Width and height.
    is_exact: bool

    @classmethod
    def unknown(cls, size: Array) -> "Fit":
        return cls(np.eye(4), size, False)

    @classmethod
    def of_probes(cls, size: Array, moved: Array) -> "Fit":
        """`moved` is what became of `probes(size)`."""
        if moved.shape != PROBES.shape or not np.isfinite(moved).all():
            return cls.unknown(size)
        given, matrix = np.column_stack([probes(size) + HALF_PIXEL, np.ones(len(PROBES))]), np.eye(4)
        solution = np.linalg.lstsq(given, moved + HALF_PIXEL, rcond=None)[0].round(FIT_DECIMALS)
        matrix[:2, [0, 1, 3]] = solution.T
        return cls(matrix, size, bool(np.abs(given @ solution - HALF_PIXEL - moved).max() < FIT_PIXELS))


def probes(size: Array) -> Array:
    """At eighths of a pixel, which float32 holds exactly."""
    return np.asarray(np.rint(PROBES * size * 8) / 8 - HALF_PIXEL)


def is_mirrored(steps: Sequence[Fit]) -> bool:
    return bool(np.prod([np.sign(np.linalg.det(step.matrix)) for step in steps]) < 0)


@dataclass(frozen=True)
class Raster:
    """An image or a mask, with a letter for each axis."""

    pixels: Array
    axes: str
    keeps_order: bool = False  # Whether the user has asked the library for this order of axes.

    def along(self, order: str) -> "Raster":
        """With its axes in the order that they have in `order`."""
        axes = "".join(axis for axis in order if axis in self.axes)
        return Raster(self.pixels.transpose([self.axes.index(axis) for axis in axes]), axes)

    def size(self, axis: str) -> int:
        return int(self.pixels.shape[self.axes.index(axis)]) if axis in self.axes else 1

    @property
    def extent(self) -> Array:
        return np.array([self.size("X"), self.size("Y")])


class Targets:
    """The parts of one sample that a library may change. Boxes and points of all fields go end to end."""

    def __init__(self, sample: Sample, moves: bool, per_object: Collection[str] = ()) -> None:
        """A library that `moves` nothing is given the images and masks alone."""
        self._values, self._forms = dict(sample), dict(sample.forms)
        for name, form in sample.forms.items():
            if form.shape is None and form.role in PICTURE_ROLES + PLACE_ROLES * moves:
                self._values[name], self._forms[name] = as_array(name, sample[name], form)
        forms = self._forms
        self.rasters = {
            name: Raster(np.asarray(self._values[name]), axes) for name, axes in picture_axes(forms).items()
        }
        self.extent = next(iter(self.rasters.values())).extent
        movers = self._find_movers() if moves else []
        self._before = dict(self._values)
        self._boxes = [name for name in movers if forms[name].role == "boxes"]
        self._points = {
            name: as_points(name, np.asarray(self._values[name])) for name in movers if forms[name].role == "keypoints"
        }
        self.followers = [name for name in movers if forms[name].role not in PLACE_ROLES]
        self._per_object = [name for name in per_object if name in sample]

    def _find_movers(self) -> list[str]:
        columns = {name: [value] for name, value in self._values.items()}
        check_roles(self._forms, columns, *self.extent[::-1])
        if any((each.extent != self.extent).any() for each in self.rasters.values()):
            shapes = ", ".join(f"{name!r} is {shape_text(each.pixels.shape)}" for name, each in self.rasters.items())
            raise DataError(f'images and masks move together, but {shapes}; give one the role "other"')
        movers = find_movers(columns, self._forms, lambda: self.extent[None])
        self._values |= {name: by_row(columns[name])[0] for name in movers}
        return movers

    def is_mask(self, name: str) -> bool:
        """A target, such as depth, goes as one too, since the libraries leave the values of nothing else alone."""
        return self._forms[name].role != "image"

    def corners(self) -> Array | None:
        """Left, top, right and bottom of every box."""
        if not self._boxes:
            return None
        for name in self._boxes:
            check_boxes(name, [np.shape(self._before[name])])
        boxes = np.concatenate([np.reshape(self._before[name], (-1, 4)) for name in self._boxes], dtype=float)
        return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])

    def points(self) -> Array | None:
        """x and y of every labelled keypoint."""
        if not self._points:
            return None
        labelled = [each[are_labelled(each), :2] for each in self._points.values()]
        return np.concatenate(labelled, dtype=float) - HALF_PIXEL

    def put_raster(self, name: str, raster: Raster) -> None:
        """It gets its axes back in the order that they came in. A new channel comes last."""
        before, form = self.rasters[name], self._forms[name]
        if not raster.keeps_order:
            raster = raster.along(before.axes + "C" * ("C" not in before.axes))
        pixels = raster.pixels.astype(before.pixels.dtype, copy=False) if self.is_mask(name) else raster.pixels
        self._values[name] = np.require(pixels, requirements=["C", "W"])
        if pixels.shape != before.pixels.shape or raster.axes != before.axes:
            self._forms[name] = form._replace(shape=(None,) * pixels.ndim, axes=raster.axes)
        self.rasters[name] = raster

    def follow(self, steps: Sequence[Fit]) -> None:
        """Move what the library has no place for, as it moved the images. They must be back already."""
        columns, forms = {name: [value] for name, value in self._values.items()}, self._forms
        names, last = self.followers, next(iter(self.rasters.values())).extent
        if not all(step.is_exact for step in steps):
            for name in names:
                if kind_of(forms[name]) in GRID_KINDS:  # A warped image has none.
                    self._values[name] = np.full(np.shape(self._values[name]), np.nan)
                elif kind_of(forms[name]) in ("polygons", "shapes"):
                    raise cannot_move(name, UNEVEN_WARP)
            names = [name for name in names if kind_of(forms[name]) not in GRID_KINDS]
        boxes = self._boxes[:1] if names else []  # An area goes by its box, but the library's are the ones to keep.
        for step, size in zip(steps, [*(step.old_size for step in steps[1:]), last], strict=False):
            move = Move(step.matrix[None], step.old_size[None], size[None], clips=True)
            move_fields(names + boxes, columns, dict(forms), move)
        self._values |= {name: by_row(columns[name])[0] for name in names}

    def put_points(self, moved: Array, changes_sides: bool) -> None:
        """A row for each of `points`, NaN where the library has dropped one. The images must be back already."""
        extent = next(iter(self.rasters.values())).extent
        for name, points in self._points.items():
            labelled, shape = are_labelled(points), np.shape(self._before[name])
            mine, moved = np.split(moved, [labelled.sum()])
            points[labelled, :2] = mine + HALF_PIXEL
            points[~(labelled & are_inside(points[:, :2], extent))] = 0
            if changes_sides:
                points = points[mirror_order(name, self._forms[name], shape, None)]
            self._values[name] = points.reshape(shape)

    def put_boxes(self, corners: Array, numbers: Array, may_drop: bool) -> None:
        """The boxes that are left, with their `numbers` among those given. This comes last."""
        start, kept = 0, {}
        for name in self._boxes:
            before = np.asarray(self._before[name])
            boxes, mine = before.reshape(-1, 4).copy(), (numbers >= start) & (numbers < start + before.size // 4)
            found = np.hstack([corners[mine, :2], corners[mine, 2:] - corners[mine, :2]])
            kept[name], start = numbers[mine] - start, start + len(boxes)
            boxes[:] = 0  # One that cannot be dropped, since it is the only one or follows another, stays empty.
            boxes[kept[name][::-1]] = in_dtype(name, found, boxes.dtype)[::-1]
            self._values[name] = boxes.reshape(before.shape)
            if (flags := f"{name}.visible") in self._values:
                self._values[flags] = self._values[flags] & (self._values[name][..., 2:] > 0).all(axis=-1)
        groups = object_groups(self._forms, self._per_object) if may_drop else {}
        for name, group in groups.items():
            if np.ndim(self._values[name]) == 2:
                if len(unique := np.unique(kept[name])) < len(self._values[name]):
                    refuse_unplaced([self._values], self._forms, groups, name)
                self._values |= kept_objects(self._values, group, unique)
                self._forms |= {each: with_any_count(self._forms[each]) for each in group}

    def sample(self) -> Sample:
        return Sample(self._values, self._forms)
