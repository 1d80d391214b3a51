"""Carrying out a plan: each image is fetched as far as it is needed, and drawn once into its place in the batch."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from chunkstore.core import Array, Indices, Region, Shape, runs_within
from chunkstore.pixels import buffers
from chunkstore.pixels.drawing import RADII, Painter, assemble, targets_of
from chunkstore.pixels.library import address_of
from chunkstore.pixels.pieces import Pieces, layouts_of, strides_of
from chunkstore.pixels.plan import Crop, PixelPlan, Resample
from chunkstore.pixels.sources import ImageSource, LazyImages
from chunkstore.pixels.spans import Spans

Allocate = Callable[[Shape, np.dtype[Any]], Array]
Images = Array | list[Array]  # One array if they have one shape, and otherwise a list.

JOINED_BYTES = 8 * 1024 * 1024  # Tiles are joined this much at a time, where whole windows are needed.
ROUNDING = 1e-3  # The kernel may round the edge of a filter's reach the other way.


def render(plan: PixelPlan, allocate: Allocate = buffers.allocate) -> Images:
    """The results are new arrays. One pass draws a crop, a resampling and a crop; more steps take more passes."""
    steps, last = plan.steps, plan.last_crop
    resample = steps[-2] if len(steps) > 1 and isinstance(steps[-2], Resample) else None
    earlier = steps[: -2 if resample else -1]
    source, window = plan.source, earlier[0] if earlier else None
    if earlier and not (resample and len(earlier) == 1 and isinstance(window, Crop) and window.is_plain):
        before = earlier[-1]
        assert isinstance(before, Crop)
        shapes = plan.swap_columns(before.size, before.swapped)
        drawn = render(replace(plan, steps=earlier, shapes=shapes, final_axes=plan.axes, normalization=None))
        source, window = PixelPlan.of(drawn, plan.axes).source, Crop.of_all(shapes)
    assert window is None or isinstance(window, Crop)
    return _draw(plan, source, window, resample, last, allocate)


def _draw(
    plan: PixelPlan, source: LazyImages, window: Crop | None, resample: Resample | None, crop: Crop, allocate: Allocate
) -> Images:
    is_empty = crop.high <= crop.low
    shows: Any = ~is_empty.any(axis=1) if is_empty.any() else slice(None)
    low, high = crop.low, crop.high
    if window and resample:
        low, high = _reach(window.size, resample, plan.axes, low, high)
        low, high = low + window.start, high + window.start
    source, low, high = source[shows], low[shows], high[shows]
    # Before any room is made, since a window may be refused as too large.
    fetched = [
        (rows, (_fetch_whole if resample else _fetch)(each, source.numbers[rows], low[rows], high[rows]))
        for each, rows in source.by_source()
    ]
    results, targets = _make_room(plan, crop, allocate)
    channel_axis = plan.axes.find("C")
    channels = int(plan.shapes[:, channel_axis].max(initial=1)) if channel_axis >= 0 else 1
    fill = None if crop.fill is None else crop.fill.ravel()
    painter = Painter(plan.dtype, len(plan.axes), channel_axis, channels, fill, plan.normalization, plan.nodata)
    if not isinstance(shows, slice):
        blank, axes = targets[~shows], len(plan.axes)
        blank[:, 1 + 2 * axes : 1 + 4 * axes] = np.tile(crop.start[~shows], 2)
        painter.fill(blank)
    for rows, stream in fetched:
        own = targets[shows][rows]
        if window and resample:
            scalings = _scalings(plan, window, resample)[shows][rows]
            for pieces in stream:
                painter.resample(pieces, own, scalings, resample.filter)
        else:
            for pieces in stream:
                painter.place(pieces, own)
    return results


def _reach(old: Indices, resample: Resample, axes: str, low: Indices, high: Indices) -> tuple[Indices, Indices]:
    """The part of each image on which its resampled values from `low` to `high` depend."""
    scale = old / resample.size
    support = np.maximum(RADII[resample.filter] * np.maximum(scale, 1), 0.5) + ROUNDING
    first, last = (low + 0.5) * scale - support + 0.5, (high - 0.5) * scale + support + 0.5
    is_resampled = [axis in resample.axes for axis in axes]
    return (
        np.where(is_resampled, np.maximum(first.astype(np.int64), 0), low),
        np.where(is_resampled, np.minimum(last.astype(np.int64), old), high),
    )


def _scalings(plan: PixelPlan, window: Crop, resample: Resample) -> Indices:
    order = np.full((len(window.size), 2), list(map(plan.axes.index, resample.axes)))
    if plan.dtype.kind in "iu" and RADII[resample.filter] > 1:
        # These filters overshoot, and integers are clipped between the passes, so their order shows. This is Pillow's.
        fewer_rows, fewer_columns = (window.size - resample.size)[:, order[0]].T
        columns_first = (fewer_rows > np.maximum(0, 2 * fewer_columns)) & (fewer_columns != 0)
        order[columns_first] = order[columns_first, ::-1]
    return np.concatenate([window.start, window.size, resample.size, order], axis=1)


def _make_room(plan: PixelPlan, crop: Crop, allocate: Allocate) -> tuple[Images, Indices]:
    """The results, and the targets by which the kernels see them along the source's axes."""
    axes, shapes, dtype = plan.axes, plan.shapes, plan.final_dtype

    def result_shape(shape: list[int]) -> Shape:
        if plan.final_axes == axes:
            return tuple(shape)
        return tuple(shape[axes.index(axis)] if axis in axes else 1 for axis in plan.final_axes)

    order = slice(None) if plan.final_axes == axes else [plan.final_axes.index(axis) for axis in axes]
    results: Images
    if (shapes == shapes[0]).all():
        results = allocate((len(shapes), *result_shape(shapes[0].tolist())), dtype)
        addresses = address_of(results) + np.arange(len(shapes)) * results.strides[0]
        strides = np.full(shapes.shape, np.array(results.strides[1:])[order], order="F")
    else:
        results = [allocate(result_shape(shape), dtype) for shape in shapes.tolist()]
        addresses = np.array(list(map(address_of, results)))
        strides = np.array([each.strides for each in results])[:, order]
    strides = plan.swap_columns(strides, crop.swapped)
    if crop.mirrored.any():
        backwards = strides * crop.mirrored
        addresses = addresses + (backwards * (crop.size - 1)).sum(axis=1)
        strides = strides - 2 * backwards
    return results, targets_of(addresses, crop.start, crop.size, crop.low, crop.high, strides)


def _fetch(source: ImageSource, numbers: Indices, low: Indices, high: Indices) -> Iterator[Pieces]:
    return source.fetch(numbers, low, high)


def _fetch_whole(source: ImageSource, numbers: Indices, low: Indices, high: Indices) -> Iterator[Pieces]:
    """Each window as one piece."""
    return (MappedImages(source, None, source.dtype) if source.is_tiled else source).fetch(numbers, low, high)


class MappedImages(ImageSource):
    """The images of another source with their tiles joined, and perhaps a function of single values applied."""

    def __init__(self, source: ImageSource, function: Callable[[Array], Array] | None, dtype: Any) -> None:
        self._source, self._function = source, function
        self.shapes, self.dtype = source.shapes, np.dtype(dtype)

    def fetch(self, numbers: Indices, low: Indices, high: Indices) -> Iterator[Pieces]:
        size, stored = high - low, self._source.dtype
        counts = size.prod(axis=1)
        layouts = layouts_of(np.arange(len(size)), 0, low, size, strides_of(size, self.dtype.itemsize))
        runs = runs_within(counts, JOINED_BYTES // stored.itemsize)
        streams = [self._source.fetch(numbers[run], low[run], high[run]) for run in runs]

        def join(run: slice, stream: Iterator[Pieces]) -> Pieces:
            values = buffers.allocate((int(counts[run].sum()),), stored)
            assemble(stream, low[run], high[run], values)
            if self._function is not None:
                values = np.ascontiguousarray(self._function(values), self.dtype)
            return Pieces(Spans.end_to_end(values, counts[run] * self.dtype.itemsize), layouts[run])

        return map(join, runs, streams)


def map_images(images: LazyImages, function: Callable[[Array], Array], dtype: Any) -> LazyImages:
    return replace(images, sources=tuple(MappedImages(source, function, dtype) for source in images.sources))


def read_windows(images: LazyImages, low: Indices, high: Indices, allocate: Allocate = buffers.allocate) -> Images:
    axes = "?" * images.shapes.shape[1]
    return render(PixelPlan(images, axes, (Crop.between(low, high),), high - low, axes), allocate)


def read_images(images: LazyImages, shape: tuple[int | None, ...], allocate: Allocate = buffers.allocate) -> Images:
    """Whole, as a list if the field's `shape` says that they may differ."""
    if not len(images):
        return [] if None in shape else np.empty((0, *(size or 0 for size in shape)), images.dtype)
    whole = read_windows(images, np.zeros_like(images.shapes), images.shapes, allocate)
    return list(whole) if None in shape else whole


def read_region(images: LazyImages, row: int, region: Region) -> Array:
    """Each slice has a start and a stop within the image, and no step."""
    low, high = np.array([[part.start for part in region]]), np.array([[part.stop for part in region]])
    return np.asarray(read_windows(images[row : row + 1], low, high)[0])


def resize(pixels: Array, axes: str, size: tuple[int, int], filter: str, nodata: float | None = None) -> Array:
    """One image, along Y and X. Channels are independent, so a fourth one is never taken for opacity."""
    plan = PixelPlan.of([pixels], axes, nodata)
    return np.asarray(render(plan.resize(plan.along(dict(zip("YX", size, strict=True)), plan.shapes), filter))[0])
