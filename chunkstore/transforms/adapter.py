"""What the adapters for other libraries share: taking a sample apart into targets, and putting it together again."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from chunkstore.core import PICTURE_ROLES, Array, DataError, shape_text
from chunkstore.transforms.engine.cautions import Warn, left_behind
from chunkstore.transforms.engine.places import (
    PLACE_ROLES,
    are_inside,
    are_labelled,
    as_points,
    check_boxes,
    in_dtype,
    mirror_order,
)
from chunkstore.transforms.engine.sample import Sample, as_array
from chunkstore.transforms.engine.scene import check_roles, picture_axes
from chunkstore.transforms.objects import caution_others, kept_objects, object_groups, with_any_count

# Three extra keypoints, as shares of the picture. Where they end up shows whether it has been mirrored.
PROBES = np.array([[0.3, 0.3], [0.7, 0.3], [0.3, 0.7]])
HALF_PIXEL = 0.5  # Both libraries count keypoints from the centre of the first pixel, and we from its corner.


def is_mirrored(given: Array, moved: Array) -> bool:
    return bool(np.linalg.det((given - given.mean(axis=0)).T @ (moved - moved.mean(axis=0))) < 0)


@dataclass(frozen=True)
class Picture:
    pixels: Array
    axes: str
    keeps_order: bool = False  # Whether the user has asked the library for this order of axes.

    def along(self, order: str) -> "Picture":
        """With its axes in the order that they have in `order`."""
        axes = "".join(axis for axis in order if axis in self.axes)
        return Picture(self.pixels.transpose([self.axes.index(axis) for axis in axes]), axes)

    def size(self, axis: str) -> int:
        return int(self.pixels.shape[self.axes.index(axis)]) if axis in self.axes else 1

    @property
    def extent(self) -> Array:
        return np.array([self.size("X"), self.size("Y")])


class Targets:
    """The parts of one sample that a library may change. Boxes and points of all fields go end to end."""

    def __init__(self, sample: Sample, warn: Warn, moves: bool, per_object: Collection[str] = ()) -> None:
        """A library that `moves` nothing is given the pictures alone."""
        self._values, self._forms, self._warn = dict(sample), dict(sample.forms), warn
        for name, form in sample.forms.items():
            if form.shape is None and form.role in PICTURE_ROLES + PLACE_ROLES * moves:
                self._values[name], self._forms[name] = as_array(name, sample[name], form)
        self._before = sample = Sample(self._values, dict(self._forms))
        forms = sample.forms
        self.pictures = {name: Picture(np.asarray(sample[name]), axes) for name, axes in picture_axes(forms).items()}
        self.extent = next(iter(self.pictures.values())).extent
        self._boxes = [name for name, form in forms.items() if form.role == "boxes" and moves]
        self._points = {
            name: as_points(name, np.asarray(sample[name]))
            for name, form in forms.items()
            if form.role == "keypoints" and moves
        }
        self._per_object = [name for name in per_object if name in sample]
        if moves:
            check_roles(forms, {name: [value] for name, value in sample.items()}, *self.extent[::-1])
            self._forms |= left_behind(forms, warn)
            for name in (name for name, form in forms.items() if form.traits.geometry):
                warn(f"another library may move the image, so field {name!r} becomes NaN; leave it out with fields")
                self._values[name] = np.full(np.shape(sample[name]), np.nan)
            if any((each.extent != self.extent).any() for each in self.pictures.values()):
                shapes = ", ".join(f"{name!r} is {shape_text(np.shape(sample[name]))}" for name in self.pictures)
                raise DataError(f'images and masks move together, but {shapes}; give one the role "other"')

    def is_mask(self, name: str) -> bool:
        return self._forms[name].role == "mask"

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

    def put_picture(self, name: str, picture: Picture) -> None:
        """It gets its axes back in the order that they came in. A new channel comes last."""
        before, form = self.pictures[name], self._forms[name]
        if not picture.keeps_order:
            picture = picture.along(before.axes + "C" * ("C" not in before.axes))
        pixels = picture.pixels.astype(before.pixels.dtype, copy=False) if form.role == "mask" else picture.pixels
        self._values[name] = np.require(pixels, requirements=["C", "W"])
        if pixels.shape != before.pixels.shape or picture.axes != before.axes:
            self._forms[name] = form._replace(shape=(None,) * pixels.ndim, axes=picture.axes)
        self.pictures[name] = picture

    def put_points(self, moved: Array, changes_sides: bool) -> None:
        """A row for each of `points`, NaN where the library has dropped one. The pictures must be back already."""
        extent = next(iter(self.pictures.values())).extent
        for name, points in self._points.items():
            labelled, shape = are_labelled(points), np.shape(self._before[name])
            mine, moved = np.split(moved, [labelled.sum()])
            points[labelled, :2] = mine + HALF_PIXEL
            points[~(labelled & are_inside(points[:, :2], extent))] = 0
            if changes_sides:
                points = points[mirror_order(name, self._forms[name], shape, None, self._warn)]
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
                if len(unique := np.unique(kept[name])) < (count := len(self._values[name])):
                    caution_others(self._values, self._forms, groups, count, self._warn)
                self._values |= kept_objects(self._values, group, unique)
                self._forms |= {each: with_any_count(self._forms[each]) for each in group}

    def sample(self) -> Sample:
        return Sample(self._values, self._forms)
