"""The values of a sample that share one set of coordinates, and moving them together."""

import itertools
from collections.abc import Container, Mapping

import numpy as np

from chunkstore.errors import DataError, listing
from chunkstore.sample import Layout, Sample
from chunkstore.schema import PICTURE_ROLES, Array, shape_text
from chunkstore.sizes import resized_size, scaled_boxes

Window = Mapping[str, tuple[int, int]]  # The start and length along each named axis.


def pictures_of(sample: Sample) -> dict[str, str]:
    """The axes of every image and mask. Refuses a sample in which something would be left behind unnoticed."""
    pictures, others = {}, []
    for name, layout in sample.layout.items():
        if layout.role in PICTURE_ROLES:
            if layout.axes is None or "Y" not in layout.axes or "X" not in layout.axes:
                raise DataError(
                    f"the axes of field {name!r}, of shape {shape_text(layout.shape or ())}, are not known; "
                    f'name them, as in open(..., axes={{"{name}": "ZYX"}})'
                )
            pictures[name] = layout.axes
        elif layout.role is None and layout.shape is not None and len(layout.shape) > 1:
            others.append(name)
    image = next((name for name in pictures if sample.layout[name].role == "image"), None)
    if image is None:
        raise DataError(
            f'none of {listing(map(repr, sample), 12)} is an image; say which with open(..., roles={{NAME: "image"}})'
        )
    for name in others:
        extent = _extent(sample, image, pictures[image])
        if (extent["Y"], extent["X"]) in itertools.pairwise(
            sample[name].shape[-len(sample.layout[name].shape or ()) :]
        ):
            raise DataError(
                f"field {name!r} is the size of the image but has no role; "
                f'pass open(..., roles={{"{name}": "mask"}}), or "image", or "other" to leave it alone'
            )
    return pictures


def _extent(sample: Sample, name: str, axes: str) -> dict[str, int]:
    return dict(zip(axes, sample[name].shape[-len(axes) :], strict=True))


class Scene:
    def __init__(self, sample: Sample) -> None:
        self._sample = sample
        self._pictures = pictures_of(sample)
        self._boxes = [name for name, layout in sample.layout.items() if layout.role == "boxes"]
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

    def _record_extent(self, changed: Container[str], is_fixed: bool) -> None:
        layout = dict(self._sample.layout)
        for name, axes in self._pictures.items():
            old = dict(zip(axes, layout[name].shape or (), strict=True))
            known = is_fixed or None not in (old["Y"], old["X"])
            shape = tuple((self.extent[axis] if known else None) if axis in changed else old[axis] for axis in axes)
            layout[name] = layout[name]._replace(shape=shape)
        self._sample.layout = layout

    def crop(self, window: Window, *, then_resized: bool = False) -> None:
        """Whatever part of the window lies outside the picture is filled with zeros."""
        sample = self._sample
        for name, axes in self._pictures.items():
            region, padding = [], []
            for axis, size in zip(axes, sample[name].shape, strict=True):
                start, length = window.get(axis, (0, size))
                region.append(slice(max(start, 0), min(start + length, size)))
                padding.append((max(-start, 0), max(start + length - size, 0)))
            part = sample[name][tuple(region)]
            if any(map(any, padding)):
                part = np.pad(part, padding)
            sample[name] = part if then_resized else np.ascontiguousarray(part)
        self.extent.update({axis: length for axis, (_, length) in window.items()})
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
            sample.layout = {**sample.layout, flags: Layout((sample.layout[name].shape or ())[:-1], "other")}

    def resize(self, size: int | tuple[int, ...]) -> None:
        from chunkstore.images.resize import resize  # Only a loader that resizes pays for the import.

        sample, old = self._sample, (self.extent["Y"], self.extent["X"])
        new = resized_size(*old, size)
        for name, axes in self._pictures.items():
            filter = "nearest" if sample.layout[name].role == "mask" else "bilinear"
            sample[name] = resize(np.asarray(sample[name]), axes, new, filter)
        for name in self._boxes:
            sample[name] = scaled_boxes(sample[name], old, new)
        self.extent.update(Y=new[0], X=new[1])
        self._record_extent("YX", is_fixed=not isinstance(size, int))

    def flip(self, axis: str) -> None:
        sample = self._sample
        for name, axes in self._pictures.items():
            sample[name] = _flipped(np.asarray(sample[name]), axes.index(axis))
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
