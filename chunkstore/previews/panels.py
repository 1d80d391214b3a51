"""What is shown of a sample: a panel for each of its images and views, and three for a volume."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from chunkstore.core import Array
from chunkstore.previews.slices import Sliceable
from chunkstore.transforms import VIEW_AXES, FieldSpec, has_views

PLANES = {"Z": "YX", "Y": "ZX", "X": "ZY"}  # For each axis that is sliced, the vertical and horizontal axes.
MAX_SIDE = 512  # A panel at least twice this size is subsampled, since its cell could not show the detail.

Values = Mapping[str, Any]
Specs = Mapping[str, FieldSpec]


@dataclass
class Panel:
    name: str
    title: str
    size: tuple[int, ...]  # Height and width, in the pixels that coordinates count.
    pixels: Array  # Rows, columns and channels. They may be subsampled.
    masks: list[Array]
    values: Values  # The sample's fields, if their coordinates apply to this panel.
    specs: Specs
    pixel_ratio: float  # A pixel's height over its width.


def has_coordinates(name: str, spec: FieldSpec) -> bool:
    is_polygons = spec.shape is None and (name == "segmentation" or spec.metadata.geometry == "polygons")
    return is_polygons or spec.role in ("boxes", "keypoints")


def make_panels(name: str, values: Values, specs: Specs) -> Iterator[Panel]:
    """The panels of one field. A named view, such as `image.local`, shows only that view's masks and boxes."""
    _, _, view = name.partition(".")
    siblings = {each.partition(".")[2] for each in specs if each.startswith(name.partition(".")[0] + ".")} - {view}
    values = {each: value for each, value in values.items() if siblings.isdisjoint(each.split(".")[1:])}
    axes = specs[name].axes or ""
    if not (depth := len(axes) - len(axes.lstrip(VIEW_AXES))):
        yield from _cut_panels(name, "", values, specs)
        return
    moving = [each for each in values if has_views(each, specs[each], specs)]
    count = math.prod(np.shape(values[name])[:depth])
    inner = {each: specs[each]._replace(axes=(specs[each].axes or "")[depth:]) for each in moving}
    for number in range(count):
        own = {each: _take_view(values[each], number, count, depth) for each in moving}
        yield from _cut_panels(name, f"view {number}", values | own, {**specs, **inner})


def _take_view(value: Any, number: int, count: int, depth: int) -> Any:
    return value[number] if isinstance(value, list) else value.reshape(count, *value.shape[depth:])[number]


def _cut_panels(name: str, view: str, values: Values, specs: Specs) -> Iterator[Panel]:
    image = Sliceable.of(values[name], specs[name].axes)
    names = [name] if specs[name].role == "mask" else [each for each in values if specs[each].role == "mask"]
    masks = {each: Sliceable.of(values[each], specs[each].axes) for each in names}
    spacing, is_volume = _find_spacing(values, specs), image.size("Z") > 1
    for cut, plane in PLANES.items() if is_volume else [("Z", "YX")]:
        is_cropped = image.is_too_large(plane)
        pixels = image.cut(plane, is_cropped)
        planes = [
            _cut_mask(mask, specs[each], plane, is_cropped)
            for each, mask in masks.items()
            if all(mask.size(axis) == image.size(axis) for axis in (plane + cut if "Z" in mask.axes else plane))
        ]
        marked = values if cut == "Z" and not is_cropped else {}
        has_marks = any(has_coordinates(each, specs[each]) for each in marked)  # They need square pixels.
        ratio = spacing[plane[0]] / spacing[plane[1]] if is_volume and not has_marks else 1.0
        step = max(1, int(max(pixels.shape[:2]) / MAX_SIDE / max(ratio, 1 / ratio)))
        thinned = np.s_[:: step if cut == "Z" else -step, ::step]  # Z runs upward.
        parts = [view, f"{cut} = {image.size(cut) // 2}" if is_volume else "", "centre" if is_cropped else ""]
        title, kept = ", ".join(filter(None, parts)), [each[thinned].copy() for each in (pixels[..., :3], *planes)]
        yield Panel(name, title, pixels.shape[:2], kept[0], kept[1:], marked, specs, ratio)


def _cut_mask(mask: Sliceable, spec: FieldSpec, plane: str, only_centre: bool) -> Array:
    """A number for each pixel, which is 0 where there is nothing."""
    if spec.is_instances and mask.size("N"):
        inside = mask.cut(plane, only_centre, "N") != 0
        return np.asarray((inside.argmax(axis=2) + 1) * inside.any(axis=2))
    numbers = mask.cut(plane, only_centre)[..., 0]
    return np.where(numbers == spec.nodata, 0, numbers) if spec.nodata else numbers


def _find_spacing(values: Values, specs: Specs) -> dict[str, float]:
    stated = (np.ravel(value) for each, value in values.items() if specs[each].metadata.geometry == "spacing")
    steps = next((each for each in stated if len(each) == 3 and np.isfinite(each).all() and each.min() > 0), [1] * 3)
    return dict(zip("ZYX", map(float, steps), strict=True))
