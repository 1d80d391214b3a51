"""Carrying out a plan: each image is fetched as far as it is needed, and drawn once into its place in the batch."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from chunkstore.core import Array, Indices, Region, Shape, runs_within
from chunkstore.pixels import buffers
from chunkstore.pixels.adjusting import Operation
from chunkstore.pixels.drawing import RADII, Normalization, Painter, assemble, targets_of
from chunkstore.pixels.library import address_of
from chunkstore.pixels.pieces import Pieces, layouts_of, strides_of
from chunkstore.pixels.plan import Adjustments, Crop, PixelPlan, Resample
from chunkstore.pixels.sources import ArrayImages, ImageSource, LazyImages
from chunkstore.pixels.spans import Spans

Allocate = Callable[[Shape, np.dtype[Any]], Array]
Images = Array | list[Array]  # One array if they have one shape, and otherwise a list.

JOINED_BYTES = 8 * 1024 * 1024  # Tiles are joined this much at a time, where whole windows are needed.
ROUNDING = 1e-3  # The kernel may round the edge of a filter's reach the other way.


def render(plan: PixelPlan, allocate: Allocate = buffers.allocate) -> Images:
    """The results are new arrays."""
    earlier, adjustments = plan.earlier, plan.adjustments
    source = plan.source if earlier is None else LazyImages.of(RenderedImages(earlier))
    if earlier and adjustments and _only_adjusts(plan, earlier, adjustments):
        results = render(replace(earlier, final_axes=plan.final_axes), allocate)
        _adjust_in_place(plan, adjustments, results)
        return results
    is_needed, crop = _shows(plan.last_crop), plan.last_crop
    if adjustments:
        steps = np.stack(adjustments.steps, axis=1)
        # A step that needs only each pixel is taken on just those that the last crop keeps.
        is_whole = (steps[:, :, 0] >= Operation.CONTRAST).any(axis=1, keepdims=True)
        origins, shapes = np.where(is_whole, 0, crop.low), np.where(is_whole, adjustments.shapes, crop.high - crop.low)
        crop = replace(plan, last_crop=adjustments.crop, normalization=None).crop(origins, shapes, None).last_crop
    is_drawn = is_needed & _shows(crop) if adjustments else is_needed
    drawn: Any = slice(None) if is_drawn.all() else is_drawn
    # Before any room is made, since a window may be refused as too large.
    fetched = _fetch(plan, source, crop, drawn)
    results = _make_room(plan, allocate)
    targets = _targets_in(results, plan)
    painter = _make_painter(plan, plan.last_crop, plan.normalization)
    _fill_blank(painter, targets, ~is_needed)
    if adjustments:
        final, painter = painter, _make_painter(plan, crop, None)
        work = painter.adjust_into(final, targets, origins, np.maximum(shapes, 1), steps)
        targets = _aim(plan, crop, np.full(len(shapes), address_of(work)), strides_of(shapes, plan.dtype.itemsize))
        _fill_blank(painter, targets, is_needed & ~is_drawn)
    if resample := plan.resample:
        how = (_scalings(plan, resample), resample.filter, resample.matrices, resample.fill)
    for rows, stream in fetched:
        own = targets[drawn][rows]
        for pieces in stream:
            if resample:
                painter.resample(pieces, own, *how)
            else:
                painter.place(pieces, own)
    return results


def _shows(crop: Crop) -> Array:
    return np.asarray((crop.high > crop.low).all(axis=1))


def _make_painter(plan: PixelPlan, crop: Crop, normalization: Normalization | None) -> Painter:
    return Painter(plan.dtype, plan.axes, int(plan.sizes("C").max(initial=1)), crop.fill, normalization, plan.nodata)


def _fill_blank(painter: Painter, targets: Indices, where: Array) -> None:
    """Windows that show nothing of their images."""
    if where.any():
        blank, axes = targets[where], targets.shape[1] // 5
        blank[:, 1 + 2 * axes : 1 + 4 * axes] = np.tile(blank[:, 1 : 1 + axes], 2)
        painter.fill(blank)


def _only_adjusts(plan: PixelPlan, earlier: PixelPlan, adjustments: Adjustments) -> bool:
    if plan.resample or plan.normalization or not (adjustments.crop.is_plain and plan.last_crop.is_plain):
        return False
    return np.array_equal(plan.shapes, earlier.shapes)


def _adjust_in_place(plan: PixelPlan, adjustments: Adjustments, results: Images) -> None:
    """Only the images that have a step to take are touched, as the tenth that are erased after normalising."""
    steps, shapes, targets = np.stack(adjustments.steps, axis=1), plan.shapes, _targets_in(results, plan)
    if len(rows := np.flatnonzero(steps[:, :, 0].any(axis=1) & shapes.all(axis=1))):
        final, painter = (_make_painter(plan, plan.last_crop, None) for _ in range(2))
        work = painter.adjust_into(final, targets, np.zeros_like(shapes), np.maximum(shapes, 1), steps)
        strides = strides_of(shapes, plan.dtype.itemsize)
        spans = Spans.of_rows(results) if isinstance(results, np.ndarray) else Spans.of(results)
        layouts = layouts_of(rows, 0, 0, shapes[rows], targets[rows, -1 - len(plan.axes) : -1])
        painter.place(
            Pieces(spans[rows], layouts), _aim(plan, plan.last_crop, np.full(len(shapes), address_of(work)), strides)
        )


def _fetch(plan: PixelPlan, source: LazyImages, crop: Crop, rows: slice | Array) -> list[tuple[Any, Iterator[Pieces]]]:
    """For each source, which of these rows it has, and their pieces."""
    low, high = crop.low, crop.high
    if resample := plan.resample:
        low, high = (_reach if resample.matrices is None else _warp_reach)(resample, plan.axes, low, high)
        low, high = low + resample.window.start, high + resample.window.start
    source, low, high = source[rows], low[rows], high[rows]
    joins = bool(plan.resample or plan.adjustments)  # These need each window as one piece.
    return [
        (own, (MappedImages(each) if joins and each.is_tiled else each).fetch(source.numbers[own], low[own], high[own]))
        for each, own in source.by_source()
    ]


def _reach(resample: Resample, axes: str, low: Indices, high: Indices) -> tuple[Indices, Indices]:
    """The part of each image on which its resampled values from `low` to `high` depend."""
    old = resample.window.size
    scale = old / resample.size
    support = np.maximum(RADII[resample.filter] * np.maximum(scale, 1), 0.5) + ROUNDING
    first, last = (low + 0.5) * scale - support + 0.5, (high - 0.5) * scale + support + 0.5
    is_resampled = [axis in resample.axes for axis in axes]
    return (
        np.where(is_resampled, np.maximum(first.astype(np.int64), 0), low),
        np.where(is_resampled, np.minimum(last.astype(np.int64), old), high),
    )


def _warp_reach(resample: Resample, axes: str, low: Indices, high: Indices) -> tuple[Indices, Indices]:
    """As `_reach`. It is never empty, even where a warp shows nothing of its image."""
    assert resample.matrices is not None
    columns = [axes.index(axis) for axis in "XYZ" if axis in axes]
    linear, shift = resample.matrices[:, : len(columns), : len(columns)], resample.matrices[:, : len(columns), 3]
    middle = (linear @ ((low + high)[:, columns, None] / 2))[..., 0] + shift
    half = (np.abs(linear) @ ((high - low - 1)[:, columns, None] / 2))[..., 0]
    half += max(RADII[resample.filter] - 0.5, 0) + ROUNDING
    low, high, size = low.copy(order="F"), high.copy(order="F"), resample.size[:, columns]
    low[:, columns], high[:, columns] = np.clip(middle - half, 0, size - 1), np.clip(middle + half + 1, 1, size)
    return low, high


def _scalings(plan: PixelPlan, resample: Resample) -> Indices:
    window, axes = resample.window, resample.axes.rjust(3)
    order = np.full((len(window.size), 3), list(map(plan.axes.find, axes)))
    if plan.dtype.kind in "iu" and RADII[resample.filter] > 1:
        # These filters overshoot, and integers are clipped between the passes, so their order shows. This is Pillow's.
        fewer_rows, fewer_columns = (window.size - resample.size)[:, order[0, 1:]].T
        columns_first = (fewer_rows > np.maximum(0, 2 * fewer_columns)) & (fewer_columns != 0)
        order[columns_first, 1:] = order[columns_first, :0:-1]
    return np.ascontiguousarray(np.hstack([window.start, window.size, resample.size, order]))


def _make_room(plan: PixelPlan, allocate: Allocate) -> Images:
    axes, shapes, dtype = plan.axes, plan.shapes, plan.final_dtype

    def result_shape(shape: list[int]) -> Shape:
        if plan.final_axes == axes:
            return tuple(shape)
        return tuple(shape[axes.index(axis)] if axis in axes else 1 for axis in plan.final_axes)

    if (shapes == shapes[0]).all():
        return allocate((len(shapes), *result_shape(shapes[0].tolist())), dtype)
    return [allocate(result_shape(shape), dtype) for shape in shapes.tolist()]


def _targets_in(results: Images, plan: PixelPlan) -> Indices:
    """By these the kernels see the results along the source's axes."""
    order = slice(None) if plan.final_axes == plan.axes else [plan.final_axes.index(axis) for axis in plan.axes]
    if isinstance(results, np.ndarray):
        addresses = address_of(results) + np.arange(len(results)) * results.strides[0]
        strides = np.full(plan.shapes.shape, np.array(results.strides[1:])[order], order="F")
    else:
        addresses = np.array(list(map(address_of, results)))
        strides = np.array([each.strides for each in results])[:, order]
    return _aim(plan, plan.last_crop, addresses, strides)


def _aim(plan: PixelPlan, crop: Crop, addresses: Indices, strides: Indices) -> Indices:
    """The targets by which a crop goes into arrays. Its mirrors and turns are all in their strides."""
    strides = plan.swap_columns(strides, crop.swapped)
    if crop.mirrored.any():
        backwards = strides * crop.mirrored
        addresses = addresses + (backwards * (crop.size - 1)).sum(axis=1)
        strides = strides - 2 * backwards
    return targets_of(addresses, crop.start, crop.size, crop.low, crop.high, strides)


class RenderedImages(ImageSource):
    """The results of an earlier pass, of which only the windows that are asked for are rendered."""

    def __init__(self, plan: PixelPlan) -> None:
        self._plan, self.shapes, self.dtype = plan, plan.shapes, plan.final_dtype

    def fetch(self, numbers: Indices, low: Indices, high: Indices) -> Iterator[Pieces]:
        start, size = np.zeros_like(self.shapes), np.zeros_like(self.shapes)
        start[numbers], size[numbers] = low, high - low
        windows = render(self._plan.crop(start, size, None))
        for pieces in ArrayImages(windows).fetch(numbers, low, high):
            pieces.layouts[:, 2 : 2 + low.shape[1]] = low
            yield pieces


class MappedImages(ImageSource):
    """The images of another source with their tiles joined, and perhaps a function of single values applied."""

    def __init__(
        self,
        source: ImageSource,
        function: Callable[[Array], Array] | None = None,
        dtype: Any = None,
        name: Hashable = None,
    ) -> None:
        self._source, self._function, self._name = source, function, name
        self.shapes, self.dtype = source.shapes, source.dtype if dtype is None else np.dtype(dtype)

    def key(self, number: int) -> Hashable | None:
        key = self._source.key(number)
        return None if key is None or self._name is None else (key, self._name)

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


def map_images(images: LazyImages, function: Callable[[Array], Array], dtype: Any, name: Hashable = None) -> LazyImages:
    """`name` stands for the function, so that what is learnt about a stored image can be remembered."""
    return replace(images, sources=tuple(MappedImages(source, function, dtype, name) for source in images.sources))


def read_windows(images: LazyImages, low: Indices, high: Indices, allocate: Allocate = buffers.allocate) -> Images:
    axes = "?" * images.shapes.shape[1]
    return render(PixelPlan(images, axes, Crop.between(low, high), high - low, axes), allocate)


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
