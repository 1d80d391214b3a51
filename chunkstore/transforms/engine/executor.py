"""Carrying out a plan: each picture is read as far as it is needed, and written once into its place in the batch."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from chunkstore.core import Array, Indices, Region, Shape, part_of, regions_between
from chunkstore.fields import Unread
from chunkstore.images import resize, resize_depth
from chunkstore.transforms.engine import stacks
from chunkstore.transforms.engine.plan import Cut, Plan, Scale
from chunkstore.transforms.engine.recycling import recycled

GROUP_BYTES = 4 * 1024 * 1024  # Finishing takes several passes, so it goes by as much as stays in the caches.
FEW_CHANNELS = 4
UFUNC_BUFFER_ITEMS = 1024  # numpy copies planes that are smaller than its buffer, to join them, which is slower.


def carried_out(plan: Plan) -> Array | list[Array]:
    """One array if the results have one shape, and otherwise a list."""
    # The results, seen with the source's axes and perhaps a channel that it lacks.
    axes = plan.axes + "C" * (len(plan.final_axes) - len(plan.axes))
    order = [axes.index(axis) for axis in plan.final_axes]
    shapes = plan.shapes if axes == plan.axes else np.column_stack([plan.shapes, plan.sizes("C")])

    def allocated(count: int, shape: Indices) -> tuple[Array, Array]:
        result = recycled((count, *shape[order].tolist()), plan.final_dtype)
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
    step = max(1, GROUP_BYTES // max(1, result[0].nbytes))
    groups = [slice(start, start + step) for start in range(0, len(result), step)]
    stacked = _stacked(plan, groups)
    placed = _placed(plan, seen) if stacked is None else iter(())
    for rows in groups:
        if stacked is not None:
            _copy(seen[rows], next(stacked))
        else:
            list(itertools.islice(placed, step))
        _normalised(result[rows], plan)
    if stacked is not None and isinstance(plan.source, Unread):
        plan.source.vouch()  # A group's views are copied only once the last of them has come.
    return result


def _placed(plan: Plan, places: Array) -> Iterator[object]:
    """Writes one picture each time it is asked."""
    source, cut = plan.source, plan.last_cut
    is_one_copy = len(plan.steps) == 1 and cut.fill is None
    goes_by_channel = cut.is_turned and places.shape[-1] <= FEW_CHANNELS
    if isinstance(source, Unread) and source.fill and is_one_copy and not goes_by_channel:
        unturned = list(_mirrored(_swapped(iter(places), cut, plan.axes), cut))
        return source.fill(np.arange(len(places)), regions_between(cut.low, cut.high), unturned)
    return map(_copy, places, _each(plan))


def _copy(target: Array, pixels: Array) -> None:
    channels, pixel_step = pixels.shape[-1], pixels.strides[-1] * pixels.shape[-1]
    if 1 < channels <= FEW_CHANNELS and target.strides[-1] == target.itemsize and pixels.strides[-2] != pixel_step:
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
    with np.errstate():  # Which restores the size.
        np.setbufsize(UFUNC_BUFFER_ITEMS)
        if scale != 1:
            lines *= scale
        lines -= mean
        lines /= std
    return pictures


def _stacked(plan: Plan, groups: list[slice]) -> Iterator[Array] | None:
    """The finished pictures of each group in one array, where that is quicker than one by one."""
    source, cut = plan.source, plan.last_cut
    if (cut.size != cut.size[0]).any():
        return None
    if isinstance(source, np.ndarray) and len(plan.steps) == 1 and stacks.suit(source, cut):
        windows = (stacks.windows(source[rows], cut.of(rows)) for rows in groups)
    elif stacks.become_rgb_planes(plan):
        pictures = _each(replace(plan, steps=(*plan.steps[:-1], cut.unturned())))
        windows = (np.array(list(itertools.islice(pictures, rows.stop - rows.start))) for rows in groups)
    else:
        return None
    return (stacks.turned(each, cut.of(rows), plan) for each, rows in zip(windows, groups, strict=True))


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


def _cut(pictures: Iterable[Array] | Unread, cut: Cut, axes: str) -> Iterator[Array]:
    """Whatever Python can be done ahead is, since it runs several times slower once a decoder has used the cache."""
    shows = (cut.high > cut.low).all(axis=1, keepdims=True) | (cut.fill is None)
    regions = regions_between(np.where(shows, cut.low, 0), np.where(shows, cut.high, 1))  # Readers take no empty one.
    if isinstance(pictures, Unread):
        parts = pictures.regions(np.arange(len(regions)), regions)
    else:
        parts = map(part_of, pictures, regions)
    if cut.fill is not None:
        places = regions_between((cut.low - cut.start) * shows, (cut.high - cut.start) * shows)
        parts = map(partial(_padded, cut.fill), parts, map(tuple, cut.size.tolist()), places)
    return _swapped(_mirrored(parts, cut), cut, axes)


def _mirrored(pictures: Iterator[Array], cut: Cut) -> Iterator[Array]:
    if not cut.mirrored.any():
        return pictures
    directions = np.array([slice(None), slice(None, None, -1)])[cut.mirrored.astype(np.intp)]
    return map(part_of, pictures, map(tuple, directions.tolist()))


def _swapped(pictures: Iterator[Array], cut: Cut, axes: str) -> Iterator[Array]:
    if not cut.swapped.any():
        return pictures
    y, x = axes.index("Y"), axes.index("X")
    return map(np.swapaxes, pictures, itertools.repeat(y), np.where(cut.swapped, x, y).tolist())


def _padded(fill: Array, pixels: Array, size: Shape, place: Region) -> Array:
    if pixels.shape == size and place[0].stop:
        return pixels
    padded = np.full(size, fill, pixels.dtype)
    padded[place] = pixels
    return padded
