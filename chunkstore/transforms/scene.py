"""The values of a sample that share one set of coordinates, and moving them together."""

import functools
import itertools
import operator
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from chunkstore.core import PICTURE_ROLES, Array, DataError, Shape, listing, resized_size, scaled_boxes, shape_text
from chunkstore.images import resize
from chunkstore.transforms.planned import Planned, Step, UnreadPicture
from chunkstore.transforms.sample import Form, Sample

Window = Mapping[str, tuple[int, int]]  # The start and length along each named axis.
Forms = tuple[tuple[str, Form], ...]  # A form as a key. Most samples share one, so work on it is cached.


class _Roles(NamedTuple):
    pictures: Mapping[str, str]  # The axes of every image and mask.
    image: str
    boxes: list[str]
    unassigned: list[str]  # Arrays with no role, which could be pictures.


@functools.lru_cache
def _roles(forms: Forms) -> _Roles:
    pictures = {}
    for name, form in forms:
        if form.role in PICTURE_ROLES:
            if form.axes is None or "Y" not in form.axes or "X" not in form.axes:
                raise DataError(
                    f"the axes of field {name!r}, of shape {shape_text(form.shape or ())}, are not known; "
                    f'name them, as in open(..., axes={{"{name}": "ZYX"}})'
                )
            pictures[name] = form.axes
    image = next((name for name, form in forms if form.role == "image"), None)
    if image is None:
        names = listing((repr(name) for name, _ in forms), 12)
        raise DataError(f'none of {names} is an image; say which with open(..., roles={{NAME: "image"}})')
    boxes = [name for name, form in forms if form.role == "boxes"]
    unassigned = [name for name, form in forms if form.role is None and len(form.shape or ()) > 1]
    return _Roles(pictures, image, boxes, unassigned)


def roles_of(sample: Sample) -> _Roles:
    """Refuses a sample in which something would be left behind unnoticed."""
    roles = _roles(tuple(sample.form.items()))
    for name in roles.unassigned:
        extent = _extent(sample, roles.image, roles.pictures[roles.image])
        if (extent["Y"], extent["X"]) in itertools.pairwise(sample[name].shape[-len(sample.form[name].shape or ()) :]):
            raise DataError(
                f"field {name!r} is the size of the image but has no role; "
                f'pass open(..., roles={{"{name}": "mask"}}), or "image", or "other" to leave it alone'
            )
    return roles


@functools.lru_cache
def _with_sizes(forms: Forms, sizes: tuple[tuple[str, int], ...], is_fixed: bool) -> Mapping[str, Form]:
    """The form once pictures have these sizes, which hold for all samples if `is_fixed` or if the old ones did."""
    result, new = dict(forms), dict(sizes)
    for name, axes in _roles(forms).pictures.items():
        old = dict(zip(axes, result[name].shape or (), strict=True))
        known = is_fixed or None not in (old["Y"], old["X"])
        shape = tuple((new[axis] if known else None) if axis in new else old[axis] for axis in axes)
        result[name] = result[name]._replace(shape=shape)
    return result


def _extent(sample: Sample, name: str, axes: str) -> dict[str, int]:
    return dict(zip(axes, sample[name].shape[-len(axes) :], strict=True))


class Scene:
    def __init__(self, sample: Sample) -> None:
        self._sample = sample
        self._pictures, _, self._boxes, _ = roles_of(sample)
        self.extent: dict[str, int] = {}
        for name, axes in self._pictures.items():
            for axis, size in _extent(sample, name, axes).items():
                if axis in "ZYX" and self.extent.setdefault(axis, size) != size:
                    shapes = listing(f"{each!r} is {shape_text(sample[each].shape)}" for each in self._pictures)
                    raise DataError(f'images and masks move together, but {shapes}; give one the role "other"')
        if not self.extent["Y"] * self.extent["X"]:
            raise DataError("the image is empty")
        for name in self._boxes:
            sample[name] = np.asarray(sample[name])
            if sample[name].shape[-1:] != (4,):
                raise DataError(f"field {name!r} is {shape_text(sample[name].shape)}, but a box is x, y, width, height")

    def _record_extent(self, changed: Iterable[str], is_fixed: bool) -> None:
        sizes = tuple([(axis, self.extent[axis]) for axis in changed])
        self._sample.form = _with_sizes(tuple(self._sample.form.items()), sizes, is_fixed)

    def _change(self, name: str, step: Step, shape: Shape) -> None:
        value = self._sample[name]
        if isinstance(value, Planned):
            self._sample[name] = Planned(shape, value.source, value.region, (*value.steps, step))
        else:
            self._sample[name] = step(np.asarray(value))

    def crop(self, window: Window, *, then_resized: bool = False) -> None:
        """Whatever part of the window lies outside the picture is filled with zeros."""
        sample = self._sample
        for name, axes in self._pictures.items():
            region, padding = [], []
            shape: Shape = ()
            for axis, size in zip(axes, sample[name].shape, strict=True):
                start, length = window.get(axis, (0, size))
                before, after = max(-start, 0), max(start + length - size, 0)
                region.append(slice(start + before, start + length - after))
                padding.append((before, after))
                shape += (length,)
            if isinstance(sample[name], UnreadPicture):
                sample[name] = Planned(shape, sample[name], tuple(region))
            else:
                self._change(name, operator.itemgetter(tuple(region)), shape)
            if any(map(any, padding)):
                self._change(name, functools.partial(np.pad, pad_width=padding), shape)
            if not then_resized:
                self._change(name, np.ascontiguousarray, shape)
        for axis, (_, length) in window.items():
            self.extent[axis] = length
        if not then_resized:
            self._record_extent(window, is_fixed=True)
        for name in self._boxes:
            boxes, (corner, size) = sample[name], np.array([window["X"], window["Y"]]).T
            low = boxes[..., :2].astype(float) - corner
            high = low + boxes[..., 2:]
            clipped_low, clipped_high = np.clip(low, 0, size), np.clip(high, 0, size)
            whole = (clipped_low == low) & (clipped_high == high)
            sizes = np.where(whole, boxes[..., 2:], clipped_high - clipped_low)
            sample[name] = np.concatenate([clipped_low, sizes], axis=-1).astype(boxes.dtype)
            flags = f"{name}.visible"
            sample[flags] = ((sizes > 0) | whole).all(axis=-1) & sample.get(flags, True)
            sample.form = {**sample.form, flags: Form((sample.form[name].shape or ())[:-1], "other")}

    def resize(self, size: int | tuple[int, ...]) -> None:
        sample, old = self._sample, (self.extent["Y"], self.extent["X"])
        new = resized_size(*old, size)
        sizes = {"Y": new[0], "X": new[1]}
        for name, axes in self._pictures.items():
            filter = "nearest" if sample.form[name].role == "mask" else "bilinear"
            shape = tuple([sizes.get(axis, size) for axis, size in zip(axes, sample[name].shape, strict=True)])
            self._change(name, functools.partial(resize, axes=axes, size=new, filter=filter), shape)
        for name in self._boxes:
            sample[name] = scaled_boxes(sample[name], old, new)
        self.extent.update(sizes)
        self._record_extent("YX", is_fixed=not isinstance(size, int))

    def flip(self, axis: str) -> None:
        sample = self._sample
        for name, axes in self._pictures.items():
            self._change(name, functools.partial(_flipped, axis=axes.index(axis)), sample[name].shape)
        for name in self._boxes:
            boxes, at = sample[name].copy(), "XY".index(axis)
            boxes[..., at] = self.extent[axis] - boxes[..., at].astype(float) - boxes[..., at + 2]
            sample[name] = boxes


def _flipped(pixels: Array, axis: int) -> Array:
    if axis != pixels.ndim - 2 or pixels.shape[-1] > 4:
        return np.flip(pixels, axis).copy()
    # numpy copies slowly when the innermost run is as short as one pixel, so go channel by channel.
    flipped = np.empty(pixels.shape, pixels.dtype)
    for channel in range(pixels.shape[-1]):
        flipped[..., channel] = pixels[..., ::-1, channel]
    return flipped
