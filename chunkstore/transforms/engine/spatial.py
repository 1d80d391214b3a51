"""The fields of a batch that share one set of coordinates, and moving them together."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

import numpy as np

from chunkstore.core import (
    IMAGE_ROLES,
    MAX_SAMPLE_BYTES,
    Array,
    DataError,
    Field,
    Indices,
    UsageError,
    byte_size,
    itemize,
    shape_text,
)
from chunkstore.pixels import PixelPlan, shapes_of
from chunkstore.transforms.engine.annotations import (
    COORDINATE_ROLES,
    GRID_KINDS,
    Move,
    Pairs,
    cannot_move,
    check_unconverted,
    find_movers,
    kind_of,
    move_fields,
    swap_sides,
)
from chunkstore.transforms.engine.batch import Batch
from chunkstore.transforms.engine.collation import fill_for
from chunkstore.transforms.engine.pipeline import BuiltIn, FieldType
from chunkstore.transforms.engine.sample import FieldSpec

ByAxis = Mapping[str, Any]  # For each axis, a number or an array with one for each row.
Fill = Any  # A number or one for each channel, for every image; or a map of those by field.

MAX_POSITION = 2**31  # The largest coordinate that the kernels can warp.


def find_image_axes(specs: Mapping[str, FieldSpec]) -> dict[str, str]:
    """The axes of every image, mask and target, by field. The first entry is always an image."""
    found = {}
    for name, spec in specs.items():
        if spec.role in IMAGE_ROLES:
            if spec.axes is None or "Y" not in spec.axes or "X" not in spec.axes:
                raise DataError(
                    f"the axes of field {name!r}, of shape {shape_text(spec.shape or ())}, are not known; name them, "
                    f'as in open(..., axes={{"{name}": "ZYX"}}), and put a function that moves them after the built-ins'
                )
            found[name] = spec.axes
    if (image := next((name for name in found if specs[name].role == "image"), None)) is None:
        names = itemize(map(repr, specs), 12)
        raise DataError(f'none of {names} is an image; say which with open(..., roles={{NAME: "image"}})')
    return {image: found[image]} | found


def _check_roles(batch: Batch, height: Indices, width: Indices) -> None:
    """Refuses an array that has the image's size and no role, since geometry would silently leave it behind."""
    for name, spec in batch.specs.items():
        if spec.role is None and len(spec.shape or ()) > 1:
            sizes = shapes_of(batch.columns[name]).T
            if ((sizes[:-1] == height) & (sizes[1:] == width)).any():
                raise DataError(
                    f"field {name!r} is the size of the image but has no role; "
                    f'pass open(..., roles={{"{name}": "mask"}}), or "image", or "other" to leave it alone'
                )


def has_frames(spec: FieldSpec | Field) -> bool:
    return "T" in (spec.axes or "") and spec.role not in (*IMAGE_ROLES, "other")


def plan_images(batch: Batch) -> dict[str, PixelPlan]:
    plans = {}
    batch.make_arrays(IMAGE_ROLES)
    for name, axes in find_image_axes(batch.specs).items():
        column = batch.columns[name]
        plans[name] = batch.columns[name] = (
            column if isinstance(column, PixelPlan) else PixelPlan.of(column, axes, batch.specs[name].nodata)
        )
    if not batch.is_checked:
        image = next(iter(plans.values()))
        _check_roles(batch, image.sizes("Y"), image.sizes("X"))
        batch.is_checked = True
    return plans


def choose_fill(fill: Fill, name: str, field: FieldType) -> Array:
    """The fill for one field, in its dtype: one value, or one for each of its channels."""
    is_exempt = field.spec.is_instances or (field.spec.role != "image" and np.ndim(fill))
    value = fill_for(fill.get(name, 0) if isinstance(fill, Mapping) else 0 if is_exempt else fill, name, field.dtype)
    if value.ndim and field.channels not in (None, len(value)):
        raise DataError(f"fill is for {len(value)} channels, and field {name!r} has {field.channels}")
    return value.squeeze()


class Geometric(BuiltIn):
    """A transform that moves pixels, through `SpatialFields`."""

    _can_skip_rows = True
    _fill: Fill = 0

    def _accept(self, name: str, field: FieldType) -> FieldType:
        check_unconverted(name, field.spec)
        if field.spec.role in IMAGE_ROLES:
            choose_fill(self._fill, name, field)
        return field


class SpatialFields:
    """The images, masks and coordinates of a batch. Each method moves them all alike."""

    def __init__(self, batch: Batch) -> None:
        self._batch, plans = batch, plan_images(batch)
        self._images = list(plans)
        self.extent: dict[str, Indices] = {}
        for plan in plans.values():
            if "T" in plan.axes:  # Fields need agree in time only if they are cut along it.
                self.extent.setdefault("T", plan.sizes("T"))
            for axis in (axis for axis in "ZYX" if axis in plan.axes):
                sizes = plan.sizes(axis)
                if self.extent.setdefault(axis, sizes) is not sizes and (self.extent[axis] != sizes).any():
                    shapes = itemize(f"{name!r} is {shape_text(each.shapes[0])}" for name, each in plans.items())
                    raise DataError(f'images and masks move together, but {shapes}; give one the role "other"')
        if not (self.extent["Y"].all() and self.extent["X"].all()):
            raise DataError("the image is empty")
        batch.make_arrays(COORDINATE_ROLES)
        self.movers = find_movers(batch.columns, batch.specs, partial(self._sizes, {}))

    def _sizes(self, changed: ByAxis) -> Indices:
        """The width and height of each row, with `changed` in place of the current ones."""
        sizes = self.extent | self._by_row(changed)
        return np.column_stack([sizes["X"], sizes["Y"]])

    def _move_by(self, matrices: Array, size: ByAxis, clips: bool = False) -> None:
        move = Move(matrices, self._sizes({}), self._sizes(size), self._batch.choose() if clips else None)
        move_fields(self.movers, self._batch.columns, self._batch.specs, move)

    def _move(self, scale: ByAxis, shift: ByAxis, size: ByAxis, clips: bool = False) -> None:
        if self.movers:
            matrices = np.tile(np.eye(4), (len(self._batch), 1, 1))
            for at, axis in enumerate("XYZ"):
                matrices[:, at, at], matrices[:, at, 3] = scale.get(axis, 1), shift.get(axis, 0)
            self._move_by(matrices, size, clips)

    def _by_row(self, by_axis: ByAxis) -> dict[str, Indices]:
        return {axis: np.full(len(self._batch), sizes, np.int64) for axis, sizes in by_axis.items()}

    def _keep_skipped_rows(self, changed: ByAxis, unchanged: ByAxis) -> ByAxis:
        rows = self._batch.applies_to
        return changed if rows is None else {axis: np.where(rows, changed[axis], unchanged[axis]) for axis in changed}

    def _check_limit(self, name: str, plan: PixelPlan, shapes: Indices) -> None:
        if (size := shapes.prod(axis=1, dtype=float).max() * plan.final_dtype.itemsize) > MAX_SAMPLE_BYTES:
            raise DataError(
                f"field {name!r} would take {byte_size(size)}, and the limit for one sample is "
                f"{byte_size(MAX_SAMPLE_BYTES)}"
            )

    def _record(self, sizes: ByAxis, is_random: bool = False) -> None:
        """Updates the specs. A size given by row stays fixed only if the old size was fixed and nothing is random."""
        self.extent |= self._by_row(sizes)
        for name in self._images:
            spec = self._batch.specs[name]
            is_fixed = None not in (spec.sizes["Y"], spec.sizes["X"]) and self._batch.applies_to is None
            fixed = [axis for axis in sizes if (is_fixed and not is_random) or np.ndim(sizes[axis]) == 0]
            self._batch.specs[name] = spec.with_sizes(dict.fromkeys(sizes) | {a: int(self.extent[a][0]) for a in fixed})

    def crop(self, start: ByAxis, size: ByAxis, fill: Fill = 0, *, clips: bool = True) -> None:
        """Crops every field, and along T those with a value for each frame. What lies outside an image is filled."""
        batch = self._batch
        self.check_axes(size)
        start = self._keep_skipped_rows(start, dict.fromkeys(start, 0))
        size = self._keep_skipped_rows(size, self.extent)
        if "T" in size:
            self._cut_frames(start["T"], size["T"])
        for name in self._images:
            plan: PixelPlan = batch.columns[name]
            value = self.fill_of(name, fill)
            starts, sizes = plan.along(start, np.zeros_like(plan.shapes)), plan.along(size, plan.shapes)
            if pads := starts.min() < 0 or (starts + sizes > plan.shapes).any():
                self._check_limit(name, plan, sizes)
            batch.columns[name] = plan.crop(starts, sizes, value if pads else None)
        self._move({}, {axis: -start[axis] for axis in start}, size, clips)
        self._record(size)

    def _cut_frames(self, start: Any, length: Any) -> None:
        batch, extent = self._batch, self.extent["T"]
        starts, stops = np.full(len(batch), start), np.full(len(batch), start + length)
        for name in [name for name, spec in batch.specs.items() if has_frames(spec)]:
            spec, values = batch.specs[name], batch.materialize(name)
            axis = (spec.axes or "").index("T")
            if starts.min() < 0 or (stops > extent).any() or (shapes_of(values)[:, axis] != extent).any():
                raise DataError(
                    f"field {name!r} has a T axis, but not a value for each frame of the image and of the window; "
                    f'leave it out with fields, or keep it whole with open(..., roles={{"{name}": "other"}})'
                )
            frames = [each.take(span, axis) for each, span in zip(values, map(range, starts, stops), strict=True)]
            spec = batch.specs[name] = spec.with_sizes({"T": length if batch.applies_to is None else None})
            batch.columns[name] = frames if None in spec.sizes.values() else np.stack(frames)

    def check_axes(self, changed: Collection[str]) -> None:
        image_axes = set(self._batch.columns[self._images[0]].axes)
        for axis in (axis for axis in "TZ" if axis in changed):
            if axis not in self.extent:
                raise DataError(f"a size or a flip along {axis} needs an image with a {axis} axis")
            for name in self._images:
                plan = self._batch.columns[name]
                if axis in plan.axes and (plan.sizes(axis) != self.extent[axis]).any():
                    raise DataError(f'field {name!r} and the image differ along {axis}; give one the role "other"')
                others = set() if axis in plan.axes else set(plan.axes) - image_axes
                if any((plan.sizes(other) == self.extent[axis]).any() for other in others):
                    raise DataError(
                        f"field {name!r} is as long as the image's {axis} axis, but its axes are {plan.axes}, so it "
                        f'would not follow along {axis}; name them, as in open(..., axes={{"{name}": "{axis}YX"}})'
                    )

    def resize(self, size: ByAxis, filter: str, *, is_random: bool = False) -> None:
        self.check_axes(size)
        size = self._keep_skipped_rows(size, self.extent)
        for name in self._images:
            plan: PixelPlan = self._batch.columns[name]
            self._check_limit(name, plan, sizes := plan.along(size, plan.shapes))
            self._batch.columns[name] = plan.resize(sizes, self._filter_for(name, filter))
        self._move({axis: size[axis] / self.extent[axis] for axis in size}, {}, size)
        self._record(size, is_random)

    def _filter_for(self, name: str, filter: str) -> str:
        return "nearest" if self._batch.specs[name].role == "mask" else filter

    def warp(self, matrices: Array, filter: str, fill: Fill, roles: Collection[str] = IMAGE_ROLES) -> None:
        """`matrices` are 4×4, from x, y, z in the result to the source. The caller warps images of other roles."""
        batch = self._batch
        matrices = np.where(batch.choose()[:, None, None], matrices, np.eye(4))
        ones = np.ones(len(batch))
        corners = np.column_stack([*(self.extent.get(axis, ones) for axis in "XYZ"), ones])
        if not (np.abs(matrices) @ corners[..., None]).max() < MAX_POSITION:
            raise DataError("the warp takes the image out of all proportion; give it a milder scale or shear")
        is_needed = (matrices != np.eye(4)).any()
        for name in (name for name in self._images if batch.specs[name].role in roles):
            value, own = self.fill_of(name, fill), self._filter_for(name, filter)
            if is_needed:
                batch.columns[name] = batch.columns[name].warp(np.ascontiguousarray(matrices[:, :3]), own, value)
        if self.movers:
            self._move_by(np.linalg.inv(matrices), {}, clips=True)

    def check_tilt(self) -> None:
        """Refuses fields without depth, such as boxes, before a warp that turns about all three axes."""
        self.check_axes("Z")
        specs = self._batch.specs
        flat = [name for name in self._images if "Z" not in (specs[name].axes or "")]
        if flat := flat + [name for name in self.movers if kind_of(specs[name]) not in GRID_KINDS]:
            raise cannot_move(flat[0], "it has no depth, and so cannot turn about three axes")

    def fill_of(self, name: str, fill: Fill) -> Array:
        spec, plan = self._batch.specs[name], self._batch.columns[name]
        if isinstance(fill, Mapping) and (unknown := fill.keys() - set(self._images)):
            raise UsageError(f"fill names {min(unknown)!r}, and the images are {itemize(map(repr, self._images))}")
        for channels in set(plan.sizes("C").tolist()):
            value = choose_fill(fill, name, FieldType(plan.final_dtype, spec.with_sizes({"C": channels})))
        return value

    def flip(self, where: Mapping[str, Array]) -> None:
        """`where` has a flag for each row, for X, for Y and perhaps for Z."""
        self.check_axes(where)
        where = self._keep_skipped_rows(where, dict.fromkeys(where, False))
        for name in self._images:
            plan = self._batch.columns[name]
            self._batch.columns[name] = plan.mirror(plan.along(where, np.zeros(plan.shapes.shape, bool)))
        if self.movers:
            signs = {axis: np.where(where[axis], -1, 1) for axis in where}
            self._move(signs, {axis: where[axis] * self.extent[axis] for axis in where}, {})

    def swap_keypoints(self, where: Array, pairs: Pairs) -> None:
        columns, specs = self._batch.columns, self._batch.specs
        for name in (name for name in self.movers if specs[name].role == "keypoints"):
            columns[name] = swap_sides(name, columns[name], specs[name], self._batch.choose(where), pairs)

    def transpose(self, where: Array) -> None:
        """Swap Y and X in some rows."""
        where = self._batch.choose(where)
        for name in self._images:
            self._batch.columns[name] = self._batch.columns[name].transpose(where)
            if (spec := self._batch.specs[name]).sizes["Y"] != spec.sizes["X"]:
                self._batch.specs[name] = spec.with_sizes({"Y": None, "X": None})
        height, width = self.extent["Y"], self.extent["X"]
        size = {"Y": np.where(where, width, height), "X": np.where(where, height, width)}
        self._move_by(np.where(where[:, None, None], np.eye(4)[[1, 0, 2, 3]], np.eye(4)), size)
        self.extent |= size
