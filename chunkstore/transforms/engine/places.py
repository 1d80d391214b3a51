"""Fields of coordinates, which follow their pictures. Each kind is a class, and a row in `KINDS`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from chunkstore.core import Array, DataError, Indices, Shape, cast, shape_text
from chunkstore.transforms.engine.batch import Batch, Objects
from chunkstore.transforms.engine.cautions import Warn
from chunkstore.transforms.engine.sample import Form

ByAxis = Mapping[str, Array]  # For each axis, an array with an entry for each row of the batch.
Pairs = Sequence[tuple[int, int]] | None

PLACE_ROLES = ("boxes", "keypoints")


def in_dtype(name: str, places: Array, dtype: np.dtype[Any]) -> Array:
    """Whole numbers are rounded, and never wrap around."""
    if dtype.kind == "f":
        return places.astype(dtype)
    try:
        return cast(np.rint(places), dtype)
    except DataError as error:
        raise DataError(f'in field {name!r}, {error}; put Cast({{{name!r}: "float32"}}) first') from None


class Places:
    """One field of a batch. A kind has a method for each change that affects it."""

    def __init__(self, batch: Batch, name: str) -> None:
        self._batch, self._name = batch, name
        if not isinstance(batch.columns[name], Objects):
            batch.columns[name] = self._objects_of(batch.columns[name])

    def _objects_of(self, column: Sequence[Array]) -> Objects:
        raise NotImplementedError

    def crop(self, start: ByAxis, size: ByAxis, clips: bool) -> None: ...

    def resize(self, old: ByAxis, new: ByAxis) -> None: ...

    def mirror(self, extent: ByAxis, where: ByAxis) -> None: ...

    def transpose(self, where: Array) -> None: ...

    def change_sides(self, where: Array, pairs: Pairs) -> None:
        """Left has become right in some rows."""

    @property
    def _objects(self) -> Objects:
        objects: Objects = self._batch.columns[self._name]
        return objects

    def _xy(self, by_axis: ByAxis) -> Array:
        return np.column_stack([by_axis["X"], by_axis["Y"]])[self._objects.rows]

    def _set(self, *columns: Array) -> None:
        values = in_dtype(self._name, np.concatenate(columns, axis=1), self._objects.values.dtype)
        self._batch.columns[self._name] = self._objects._replace(values=values)


def check_boxes(name: str, shapes: Sequence[Shape]) -> None:
    if odd := [shape for shape in shapes if shape[-1:] != (4,)]:
        raise DataError(f"field {name!r} is {shape_text(odd[0])}, but a box is x, y, width, height")


class Boxes(Places):
    def _objects_of(self, column: Sequence[Array]) -> Objects:
        check_boxes(self._name, list(map(np.shape, column)))
        return Objects.of(column, (4,))

    def crop(self, start: ByAxis, size: ByAxis, clips: bool) -> None:
        batch, boxes, extent = self._batch, self._objects.values, self._xy(size)
        low = boxes[:, :2].astype(float) - self._xy(start)
        if not clips:
            self._set(low, boxes[:, 2:])
            return
        high = low + boxes[:, 2:]
        clipped_low, clipped_high = np.clip(low, 0, extent), np.clip(high, 0, extent)
        whole = (clipped_low == low) & (clipped_high == high)
        sizes = np.where(whole, boxes[:, 2:], clipped_high - clipped_low)
        self._set(clipped_low, sizes)
        flags, visible = f"{self._name}.visible", ((sizes > 0) | whole).all(axis=1)
        if flags in batch.columns:
            visible &= Objects.of(batch.settled(flags), ()).values
        batch.columns[flags] = Objects(visible, self._objects.rows, [shape[:-1] for shape in self._objects.shapes])
        batch.forms[flags] = Form((batch.forms[self._name].shape or ())[:-1], "other")

    def resize(self, old: ByAxis, new: ByAxis) -> None:
        self._set(self._objects.values * np.tile(self._xy(new) / self._xy(old), 2))

    def mirror(self, extent: ByAxis, where: ByAxis) -> None:
        corners, sizes = np.hsplit(self._objects.values, 2)
        self._set(np.where(self._xy(where), self._xy(extent) - corners.astype(float) - sizes, corners), sizes)

    def transpose(self, where: Array) -> None:
        boxes = self._objects.values
        self._set(np.where(where[self._objects.rows, None], boxes[:, [1, 0, 3, 2]], boxes))


def as_points(name: str, value: Array) -> Array:
    """Floats, with a row for each point: x, y and perhaps a visibility."""
    if not value.ndim or (value.shape[-1] != 2 and value.shape[-1] % 3):
        raise DataError(
            f"field {name!r} is {shape_text(value.shape)}, but keypoints are pairs of x, y or triples with a visibility"
        )
    return value.astype(value.dtype if value.dtype.kind == "f" else float).reshape(-1, 2 if value.shape[-1] == 2 else 3)


def are_labelled(points: Array) -> Array:
    return np.asarray(points[:, 2] != 0 if points.shape[1] == 3 else points.any(axis=1))


def are_inside(xy: Array, extent: Array) -> Array:
    return np.asarray(((xy >= 0) & (xy <= extent)).all(axis=1))


def mirror_order(name: str, form: Form, shape: Shape, pairs: Pairs, warn: Warn) -> Indices:
    """For each point of one sample, the one whose place it takes when left becomes right."""
    pairs = form.traits.pairs if pairs is None else pairs
    order = np.arange(math.prod(shape) // (2 if shape[-1] == 2 else 3))
    if shape[-1] > 3 or len(shape) == 1:
        count = shape[-1] // 3
    else:  # A list of points whose length varies is of separate things, unless pairs say otherwise.
        count = shape[-2] if pairs or len(shape) > 2 or (form.shape or (None,))[0] is not None else 1
    if pairs is None and count > 1:
        warn(
            f"a flip mirrors the points of field {name!r} without swapping left for right; "
            "pass RandomFlip(pairs=[(1, 2), ...]), or pairs=[] if there are none"
        )
    if not pairs or not len(order):
        return order
    ones, others = np.transpose(pairs)
    if (greatest := max(ones.max(), others.max())) >= count:
        raise DataError(f"pairs name point {greatest}, and field {name!r} has {count} to an object, counted from 0")
    objects = order.reshape(-1, count)
    objects[:, ones], objects[:, others] = objects[:, others], objects[:, ones]
    return order


class Keypoints(Places):
    def _objects_of(self, column: Sequence[Array]) -> Objects:
        points = [as_points(self._name, np.asarray(each)) for each in column]
        widths = {each.shape[1] for each in points if len(each)} or {3}
        if len(widths) > 1:
            raise DataError("only some samples have visibilities")
        return Objects.of(points, (widths.pop(),))._replace(shapes=list(map(np.shape, column)))

    @property
    def _places(self) -> Array:
        return self._objects.values[:, :2].astype(float)

    def _move_to(self, xy: Array, stay: Array | bool = True) -> None:
        points = self._objects.values
        self._set(np.where((are_labelled(points) & stay)[:, None], np.hstack([xy, points[:, 2:]]), 0))

    def crop(self, start: ByAxis, size: ByAxis, clips: bool) -> None:
        xy = self._places - self._xy(start)
        self._move_to(xy, are_inside(xy, self._xy(size)))

    def resize(self, old: ByAxis, new: ByAxis) -> None:
        self._move_to(self._places * self._xy(new) / self._xy(old))

    def mirror(self, extent: ByAxis, where: ByAxis) -> None:
        self._move_to(np.where(self._xy(where), self._xy(extent) - self._places, self._places))

    def transpose(self, where: Array) -> None:
        self._move_to(np.where(where[self._objects.rows, None], self._places[:, ::-1], self._places))

    def change_sides(self, where: Array, pairs: Pairs) -> None:
        objects, form = self._objects, self._batch.forms[self._name]
        by_shape = {each: mirror_order(self._name, form, each, pairs, self._batch.warn) for each in {*objects.shapes}}
        mirrored = np.concatenate(list(map(by_shape.__getitem__, objects.shapes)))
        mirrored += np.searchsorted(objects.rows, objects.rows)
        self._set(np.where(where[objects.rows, None], objects.values[mirrored], objects.values))


class Affine(Places):
    """From a voxel's x, y, z index to millimetres. Each change is a map from new indices to old ones."""

    def _objects_of(self, column: Sequence[Array]) -> Objects:
        return Objects.of(column, (4, 4))

    def _compose(self, scale: ByAxis, shift: ByAxis) -> None:
        change = np.tile(np.eye(4), (len(self._batch), 1, 1))
        for at, axis in enumerate("XYZ"):
            change[:, at, at], change[:, at, 3] = scale.get(axis, 1), shift.get(axis, 0)
        self._set(self._objects.values @ change)

    def crop(self, start: ByAxis, size: ByAxis, clips: bool) -> None:
        self._compose({}, start)

    def resize(self, old: ByAxis, new: ByAxis) -> None:
        scale = {axis: old[axis] / new[axis] for axis in new}
        self._compose(scale, {axis: (each - 1) / 2 for axis, each in scale.items()})  # The outer edges stay.

    def mirror(self, extent: ByAxis, where: ByAxis) -> None:
        signs = {axis: np.where(where[axis], -1, 1) for axis in where}
        self._compose(signs, {axis: where[axis] * (extent[axis] - 1) for axis in where})

    def transpose(self, where: Array) -> None:
        self._set(np.where(where[:, None, None], self._objects.values[..., [1, 0, 2, 3]], self._objects.values))


class Spacing(Places):
    """A voxel's size along Z, Y and X."""

    def _objects_of(self, column: Sequence[Array]) -> Objects:
        return Objects.of(column, (3,))

    def resize(self, old: ByAxis, new: ByAxis) -> None:
        scales = [old[axis] / new[axis] if axis in new else np.ones(len(self._batch)) for axis in "ZYX"]
        self._set(self._objects.values * np.column_stack(scales))

    def transpose(self, where: Array) -> None:
        self._set(np.where(where[:, None], self._objects.values[:, [0, 2, 1]], self._objects.values))


KINDS: dict[str | None, type[Places]] = {"boxes": Boxes, "keypoints": Keypoints, "affine": Affine, "spacing": Spacing}


def kind_of(form: Form) -> type[Places] | None:
    return KINDS.get(form.traits.geometry or form.role)
