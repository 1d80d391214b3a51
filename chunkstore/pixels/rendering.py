"""Rendering a plan: only the needed region of each image is fetched, and it is drawn straight into the batch."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from chunkstore.core import Array, Indices, Shape
from chunkstore.pixels import buffers
from chunkstore.pixels.adjusting import Operation
from chunkstore.pixels.drawing import Normalization, Painter, strides_in, targets_of
from chunkstore.pixels.joining import MappedImages
from chunkstore.pixels.library import address_of
from chunkstore.pixels.pieces import Pieces, layouts_of, strides_of
from chunkstore.pixels.plan import Adjustments, Crop, PixelPlan
from chunkstore.pixels.reach import find_reach, make_scalings
from chunkstore.pixels.sources import ArrayImages, ImageSource, LazyImages
from chunkstore.pixels.spans import Spans

Allocate = Callable[[Shape, np.dtype[Any]], Array]
Images = Array | list[Array]  # One array if they have one shape, and otherwise a list.


def render(plan: PixelPlan, allocate: Allocate = buffers.allocate) -> Images:
    """Render a plan into new arrays."""
    earlier, adjustments = plan.earlier, plan.adjustments
    if earlier and adjustments and _only_adjusts(plan, earlier, adjustments):
        results = render(replace(earlier, final_axes=plan.final_axes), allocate)
        _adjust_in_place(plan, adjustments, results)
        return results
    # Without adjustments, the source is drawn straight into the results. With them, it goes through a buffer.
    program = adjustments and _make_program(plan, adjustments)
    crop, is_needed = program.crop if program else plan.last_crop, plan.last_crop.overlaps
    is_drawn = is_needed & crop.overlaps if program else is_needed
    rows: Any = slice(None) if is_drawn.all() else is_drawn
    fetched = _fetch(plan, crop, rows)  # Before allocating, since a window may be refused as too large.
    results = _allocate_results(plan, allocate)
    painter, targets = _make_painter(plan, plan.last_crop, plan.normalization), _targets_in(results, plan)
    painter.fill(targets[~is_needed])
    if program:
        painter, targets = _make_adjusting_painter(plan, program, painter, targets)
        painter.fill(targets[is_needed & ~is_drawn])
    draw = painter.place
    if how := plan.resample:
        scalings = make_scalings(plan, how)
        draw = partial(painter.resample, scalings=scalings, filter=how.filter, matrices=how.matrices, fill=how.fill)
    for own, stream in fetched:
        own_targets = targets[rows][own]
        for pieces in stream:
            draw(pieces, own_targets)
    return results


class _Program(NamedTuple):
    """The part of each image that is adjusted, the crop that draws it, and its steps."""

    origins: Indices
    shapes: Indices
    crop: Crop
    steps: Array


def _make_program(plan: PixelPlan, adjustments: Adjustments) -> _Program:
    """Choose the region to adjust. If every step works pixel by pixel, that is only what the last crop keeps."""
    steps, last = np.stack(adjustments.steps, axis=1), plan.last_crop
    is_whole = (steps[:, :, 0] >= Operation.CONTRAST).any(axis=1, keepdims=True)
    origins, shapes = np.where(is_whole, 0, last.low), np.where(is_whole, adjustments.shapes, last.high - last.low)
    drawn = replace(plan, last_crop=adjustments.crop, normalization=None).crop(origins, shapes, None)
    return _Program(origins, shapes, drawn.last_crop, steps)


def _make_adjusting_painter(
    plan: PixelPlan, program: _Program, final: Painter, targets: Indices
) -> tuple[Painter, Indices]:
    """A painter and targets that adjust each image in a scratch buffer, and then pass it to `final`."""
    painter, shapes = _make_painter(plan, program.crop, None), program.shapes
    work = painter.adjust_into(final, targets, program.origins, np.maximum(shapes, 1), program.steps)
    addresses = np.full(len(shapes), address_of(work))
    return painter, _make_targets(plan, program.crop, addresses, strides_of(shapes, plan.dtype.itemsize))


def _make_painter(plan: PixelPlan, crop: Crop, normalization: Normalization | None) -> Painter:
    return Painter(plan.dtype, plan.axes, int(plan.sizes("C").max(initial=1)), crop.fill, normalization, plan.nodata)


def _only_adjusts(plan: PixelPlan, earlier: PixelPlan, adjustments: Adjustments) -> bool:
    if plan.resample or plan.normalization or not (adjustments.crop.is_plain and plan.last_crop.is_plain):
        return False
    return np.array_equal(plan.shapes, earlier.shapes)


def _adjust_in_place(plan: PixelPlan, adjustments: Adjustments, results: Images) -> None:
    """Adjust rendered images, touching only those that have a step, such as the few that `RandomErasing` picks."""
    program, targets = _make_program(plan, adjustments), _targets_in(results, plan)
    rows = np.flatnonzero(program.steps[:, :, 0].any(axis=1) & plan.last_crop.overlaps)
    spans = Spans.of_rows(results) if isinstance(results, np.ndarray) else Spans.of(results)
    layouts = layouts_of(rows, 0, 0, plan.shapes[rows], strides_in(targets)[rows])
    painter, targets = _make_adjusting_painter(plan, program, _make_painter(plan, plan.last_crop, None), targets)
    painter.place(Pieces(spans[rows], layouts), targets)


def _fetch(plan: PixelPlan, crop: Crop, rows: slice | Array) -> list[tuple[Any, Iterator[Pieces]]]:
    """For each source, which of these rows it has, and their pieces."""
    source = LazyImages.of(RenderedImages(plan.earlier)) if plan.earlier else plan.source
    low, high = find_reach(plan.resample, plan.axes, crop.low, crop.high) if plan.resample else (crop.low, crop.high)
    source, low, high = source[rows], low[rows], high[rows]
    joins = bool(plan.resample or plan.adjustments)  # These need each window as one piece.
    return [
        (own, (MappedImages(each) if joins and each.is_tiled else each).fetch(source.numbers[own], low[own], high[own]))
        for each, own in source.by_source()
    ]


def _allocate_results(plan: PixelPlan, allocate: Allocate) -> Images:
    axes, shapes, dtype = plan.axes, plan.shapes, plan.final_dtype

    def result_shape(shape: list[int]) -> Shape:
        if plan.final_axes == axes:
            return tuple(shape)
        return tuple(shape[axes.index(axis)] if axis in axes else 1 for axis in plan.final_axes)

    if (shapes == shapes[0]).all():
        return allocate((len(shapes), *result_shape(shapes[0].tolist())), dtype)
    return [allocate(result_shape(shape), dtype) for shape in shapes.tolist()]


def _targets_in(results: Images, plan: PixelPlan) -> Indices:
    """The targets for `results`, with their strides in the order of the source's axes."""
    order = slice(None) if plan.final_axes == plan.axes else [plan.final_axes.index(axis) for axis in plan.axes]
    if isinstance(results, np.ndarray):
        addresses = address_of(results) + np.arange(len(results)) * results.strides[0]
        strides = np.full(plan.shapes.shape, np.array(results.strides[1:])[order], order="F")
    else:
        addresses = np.array(list(map(address_of, results)))
        strides = np.array([each.strides for each in results])[:, order]
    return _make_targets(plan, plan.last_crop, addresses, strides)


def _make_targets(plan: PixelPlan, crop: Crop, addresses: Indices, strides: Indices) -> Indices:
    """The targets that draw a crop at these addresses. Mirroring and transposing are done by the strides alone."""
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
