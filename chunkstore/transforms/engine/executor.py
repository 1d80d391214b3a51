"""Carrying out a plan: each picture is read as far as it is needed, and written once into its place in the batch."""

import itertools
import math
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from chunkstore.core import Array, Indices, Region, Shape, part_of
from chunkstore.fields import SMALL_PICTURE_BYTES, Unread
from chunkstore.images import resize, resize_depth
from chunkstore.transforms.engine.plan import Cut, Plan, Scale

GROUP_BYTES = 1024 * 1024  # Normalising takes three passes, so it goes by as much as stays in a core's cache.


def carried_out(plan: Plan) -> Array | list[Array]:
    """One array if the results have one shape, and otherwise a list."""
    # The results, seen with the source's axes and perhaps a channel that it lacks.
    axes = plan.axes + "C" * (len(plan.final_axes) - len(plan.axes))
    order = [axes.index(axis) for axis in plan.final_axes]
    shapes = plan.shapes if axes == plan.axes else np.column_stack([plan.shapes, plan.sizes("C")])

    def allocated(count: int, shape: Indices) -> tuple[Array, Array]:
        result = np.empty((count, *shape[order]), plan.final_dtype)
        seen = result.transpose(0, *(order.index(at) + 1 for at in range(len(axes))))
        return result, seen if axes == plan.axes else seen[..., 0]

    if (shapes != shapes[0]).any():
        results = []
        for pixels, shape in zip(_each(plan), shapes, strict=True):
            result, seen = allocated(1, shape)
            _copy(seen[0], pixels)
            results.append(_normalised(result, plan)[0])
        return results
    result, seen = allocated(len(shapes), shapes[0])
    together = _together(plan)
    pictures = _each(plan) if together is None else iter(())
    step = max(1, GROUP_BYTES // max(1, result[0].nbytes))
    for start in range(0, len(result), step):
        if together is not None:
            _copy(seen[start : start + step], together[start : start + step])
        else:
            for place, pixels in zip(seen[start : start + step], pictures, strict=False):
                _copy(place, pixels)
        _normalised(result[start : start + step], plan)
    return result


def _copy(target: Array, pixels: Array) -> None:
    channels, pixel_step = pixels.shape[-1], pixels.strides[-1] * pixels.shape[-1]
    if 1 < channels <= 4 and target.strides[-1] == target.itemsize and pixels.strides[-2] != pixel_step:
        # numpy copies slowly when the innermost run is as short as one pixel, so go channel by channel.
        for channel in range(channels):
            target[..., channel] = pixels[..., channel]
    else:
        target[...] = pixels


def _normalised(pictures: Array, plan: Plan) -> Array:
    """In place."""
    if plan.affine is None or not pictures.size:
        return pictures
    scale, mean, std = plan.affine
    lines: Array = pictures.reshape(-1)
    if len(mean) > 1:
        run = math.prod(pictures.shape[plan.final_axes.index("C") + 2 :])
        if run > 1:
            lines, mean, std = pictures.reshape(-1, len(mean), run), mean[:, None], std[:, None]
        else:  # Broadcasting over so short an axis is slow, so repeat the numbers along a whole line.
            mean, std = np.tile(mean, pictures.shape[-2]), np.tile(std, pictures.shape[-2])
            lines = pictures.reshape(-1, len(mean))
    if scale != 1:
        lines *= scale
    lines -= mean
    lines /= std
    return pictures


def _together(plan: Plan) -> Array | None:
    """All the cut pictures from a few calls, if they are stacked and need nothing else."""
    source, cut = plan.source, plan.steps[0]
    if not isinstance(source, np.ndarray) or len(plan.steps) > 1 or not isinstance(cut, Cut):
        return None
    shape, size, stop = np.array(source.shape[1:]), cut.size[0], cut.start + cut.size
    is_whole = not cut.start.any() and (cut.size == shape).all()
    if is_whole and cut.fill is None and not cut.mirrored.any() and not cut.swapped.any():
        return source
    hides_pixels = (cut.low != np.maximum(cut.start, 0)).any() or (cut.high != np.minimum(stop, shape)).any()
    if (
        max(source[0].nbytes, size.prod() * source.itemsize) > SMALL_PICTURE_BYTES
        or hides_pixels
        or (cut.size != size).any()
    ):
        return None
    if not is_whole:
        source = _windows(source, cut, np.maximum(0, -cut.start.min(axis=0)), np.maximum(0, stop.max(axis=0) - shape))
    # With channels first, mirroring runs along whole lines.
    order = sorted(range(len(plan.axes)), key=lambda at: plan.axes[at] != "C")
    planes = source.transpose(0, *(at + 1 for at in order)).copy()
    for axis, at in enumerate(order, start=1):
        if (chosen := cut.mirrored[:, at]).any():
            planes[chosen] = np.flip(planes[chosen], axis)
    pictures = planes.transpose(0, *(order.index(at) + 1 for at in range(len(order))))
    if cut.swapped.any():
        swapped = pictures.swapaxes(plan.axes.index("Y") + 1, plan.axes.index("X") + 1)
        if cut.swapped.all():
            return swapped
        pictures[cut.swapped] = swapped[cut.swapped]
    return pictures


def _windows(source: Array, cut: Cut, before: Indices, after: Indices) -> Array:
    if cut.fill is not None and (before.any() or after.any()):
        inside = tuple(map(slice, before, before + source.shape[1:]))
        padded = np.full((len(source), *(before + source.shape[1:] + after)), cut.fill, source.dtype)
        padded[(slice(None), *inside)] = source
        source = padded
    size = cut.size[0]
    corners = (len(source), *(source.shape[1:] - size + 1))
    windows = np.lib.stride_tricks.as_strided(source, (*corners, *size), source.strides + source.strides[1:])
    return np.asarray(windows[(np.arange(len(source)), *(cut.start + before).T)])


def _each(plan: Plan) -> Iterator[Array]:
    """The pictures one by one, as views wherever a step allows."""
    pictures: Any = plan.source
    for step in plan.steps:
        pictures = _cut(pictures, step, plan.axes) if isinstance(step, Cut) else _scaled(pictures, step, plan.axes)
    each: Iterator[Array] = iter(pictures)
    return each


def _scaled(pictures: Iterable[Array], scale: Scale, axes: str) -> Iterator[Array]:
    sizes = map(tuple, scale.size[:, [axes.index("Y"), axes.index("X")]].tolist())
    resized = map(resize, pictures, itertools.repeat(axes), sizes, itertools.repeat(scale.filter))
    if "Z" not in axes:
        return resized
    depths = scale.size[:, axes.index("Z")].tolist()
    return map(resize_depth, resized, itertools.repeat(axes), depths, itertools.repeat(scale.filter))


def _regions(low: Indices, high: Indices) -> list[Region]:
    return list(zip(*map(map, itertools.repeat(slice), low.T.tolist(), high.T.tolist()), strict=True))


def _cut(pictures: Iterable[Array] | Unread, cut: Cut, axes: str) -> Iterator[Array]:
    """Whatever Python can be done ahead is, since it runs several times slower once a decoder has used the cache."""
    shows = (cut.high > cut.low).all(axis=1, keepdims=True) | (cut.fill is None)
    regions = _regions(np.where(shows, cut.low, 0), np.where(shows, cut.high, 1))  # No reader takes an empty one.
    if isinstance(pictures, Unread):
        parts = pictures.regions(np.arange(len(regions)), regions)
    else:
        parts = map(part_of, pictures, regions)
    if cut.fill is not None:
        places = _regions((cut.low - cut.start) * shows, (cut.high - cut.start) * shows)
        parts = map(partial(_padded, cut.fill), parts, map(tuple, cut.size.tolist()), places)
    if cut.mirrored.any():
        directions = np.array([slice(None), slice(None, None, -1)])[cut.mirrored.astype(np.intp)]
        parts = map(part_of, parts, map(tuple, directions.tolist()))
    if cut.swapped.any():
        y, x = axes.index("Y"), axes.index("X")
        parts = map(np.swapaxes, parts, itertools.repeat(y), np.where(cut.swapped, x, y).tolist())
    return parts


def _padded(fill: Array, pixels: Array, size: Shape, place: Region) -> Array:
    if pixels.shape == size and place[0].stop:
        return pixels
    padded = np.full(size, fill, pixels.dtype)
    padded[place] = pixels
    return padded
