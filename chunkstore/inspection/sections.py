"""A volume as three slices through its centre, at right angles."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from chunkstore.core import Array, Field, Shape, traits_of
from chunkstore.fields import Table
from chunkstore.inspection.outlines import is_drawn
from chunkstore.pixels import LazyImages, read_images, read_region

PLANES = {"Z": "YX", "Y": "ZX", "X": "ZY"}  # By the axis that is cut, those that run down and across.


class Section(NamedTuple):
    """A sample whose pictures are flat."""

    sample: dict[str, Any]
    fields: Mapping[str, Field]
    stretch: float = 1.0  # A pixel's height over its width.
    place: str = ""  # What comes before the sample's number in a caption.


def is_volume(field: Field) -> bool:
    axes = field.axes or ""
    return {*"ZYX"} <= {*axes} and field.shape[axes.index("Z")] != 1


def sections(table: Table, index: int, name: str) -> Iterator[Section]:
    """Of the field `name` and the masks that have its sizes. Only those slices are read, and Z runs upward."""
    read, fields = table.read(np.array([index]), lazy=True), table.fields
    pictures = {each: read.pop(each) for each in fields if each == name or fields[each].role == "mask"}
    labels = {
        each: (read_images(values, (None,)) if isinstance(values, LazyImages) else values)[0]
        for each, values in read.items()
    }
    sizes = {each: dict(zip(fields[each].axes or "", _shape(pictures[each]), strict=False)) for each in pictures}
    steps = _steps(labels, fields)
    marks = {each for each in labels if fields[each].role == "boxes" or is_drawn(each, fields[each])}
    for cut, plane in PLANES.items():
        sample = {each: value for each, value in labels.items() if cut == "Z" or each not in marks}
        flat = dict(fields)
        for each, values in pictures.items():
            needed = "YX" if cut == "Z" and "Z" not in sizes[each] else "ZYX"
            if all(sizes[each].get(axis) == sizes[name][axis] for axis in needed):
                pixels = _slice(values, sizes[each], plane)
                sample[each] = pixels if cut == "Z" else pixels[::-1]
                flat[each] = replace(fields[each], shape=(None,) * 3, axes="YXC")
        stretch = 1.0 if marks & sample.keys() else steps[plane[0]] / steps[plane[1]]  # Marks are in square pixels.
        yield Section(sample, flat, stretch, f"{cut} = {sizes[name][cut] // 2} of")


def _shape(values: Any) -> Shape:
    return tuple(values.shapes[0].tolist()) if isinstance(values, LazyImages) else np.shape(values[0])


def _slice(values: Any, sizes: Mapping[str, int], plane: str) -> Array:
    """Rows, columns and channels, at the middle of every other axis."""
    kept = [axis for axis in plane + "C" if axis in sizes]
    if not all(sizes.values()):
        return np.zeros((0, 0, 1))
    region = tuple(slice(0, size) if axis in kept else slice(size // 2, size // 2 + 1) for axis, size in sizes.items())
    pixels = read_region(values, 0, region) if isinstance(values, LazyImages) else values[0][region]
    pixels = np.moveaxis(pixels, [list(sizes).index(axis) for axis in kept], range(len(kept)))
    return np.array(pixels.reshape(*pixels.shape[:2], sizes.get("C", 1)))


def _steps(labels: Mapping[str, Any], fields: Mapping[str, Field]) -> dict[str, float]:
    stated = (value for each, value in labels.items() if traits_of(fields[each]).geometry == "spacing")
    steps = next((value.tolist() for value in stated if np.isfinite(value).all() and value.min() > 0), [1.0] * 3)
    return dict(zip("ZYX", steps, strict=True))
