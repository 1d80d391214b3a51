"""Statistics of one field over all samples, from one pass in bounded memory."""

import math
import string
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from chunkstore.core import (
    IMAGE_ROLES,
    Array,
    DataError,
    Field,
    Indices,
    LargeImage,
    Shape,
    UsageError,
    default_axes,
    is_oversized,
    run_in_order,
    shape_text,
)
from chunkstore.datasets.view import View
from chunkstore.fields import Summary
from chunkstore.io import Threads
from chunkstore.pixels import LazyImages, read_images, read_region

RUN_BYTES = 8 * 1024 * 1024
RUN_SAMPLES = 1 << 16
ENCODED_GROWTH = 16  # About how much larger an image is once decoded.
MISSING_CLASS = -1


def has_real_numbers(field: Field) -> bool:
    return not isinstance(field.dtype, str) and field.dtype.kind != "c"


def channel_axis(field: Field) -> int | None:
    """The axis of channels, counted from the end. The items of a vector, and a box's four numbers, are channels too."""
    if "C" in (axes := field.axes or default_axes(field.shape) or ""):
        return axes.index("C") - len(axes)
    is_vector = field.role == "boxes" or (len(field.shape) == 1 and field.role not in IMAGE_ROLES)
    return -1 if is_vector and field.shape[-1] else None


def validity_field(fields: Mapping[str, Field], name: str) -> str | None:
    """The name of the field that flags this one's valid values. None if NaN or a class of -1 marks missing ones."""
    field, flags = fields[name], fields.get(f"{name}.valid")
    fits = flags is not None and str(flags.dtype) == "bool" and flags.shape == field.shape[: len(flags.shape)]
    return f"{name}.valid" if fits and np.dtype(field.dtype).kind != "f" and field.classes is None else None


class FieldSummary(Summary):
    """Summarizes a field where the field `mask` is not zero. With `channels` of None, all channels are pooled."""

    def __init__(self, field: Field, channels: int | None, mask: Field | None, has_histograms: bool) -> None:
        nodata = MISSING_CLASS if field.nodata is None and field.classes is not None else field.nodata
        super().__init__(channels or 1, field.dtype, nodata, has_histograms)
        self._axis, self._mask_nodata = channel_axis(field) if channels else None, mask and mask.nodata
        # Axes are matched by name, or else in order from the first, passing over the channels.
        self._axes = string.ascii_letters[: len(field.shape)]
        self._mask_axes = string.ascii_letters[: len(mask.shape) if mask else 0]
        if mask and field.axes:
            spatial = field.axes.replace("C", "")
            if mask_axes := mask.axes or (spatial if len(spatial) == len(mask.shape) else ""):
                self._axes, self._mask_axes = field.axes, mask_axes.replace("C", "c")

    def add_samples(self, values: Any, masks: Any = None) -> None:
        """Each argument is an array with a row for each sample, or a list of arrays and `LargeImage`."""
        if isinstance(values, np.ndarray) and not isinstance(masks, list):
            if masks is not None:
                self._match_sizes(values.shape[1:], masks.shape[1:])
            self._add_masked(values, masks)
            return
        for value, mask in zip(values, [None] * len(values) if masks is None else masks, strict=True):
            mask_sizes = {} if mask is None else self._match_sizes(value.shape, mask.shape)
            is_large = isinstance(value, LargeImage)
            for region in value.regions(self._axis) if is_large else [tuple(slice(0, size) for size in value.shape)]:
                spans = dict(zip(self._axes, region, strict=True))
                part = tuple(spans.get(axis, slice(0, size)) for axis, size in mask_sizes.items())
                self._add_masked(value[region], None if mask is None else mask[part])

    def _match_sizes(self, shape: Shape, mask_shape: Shape) -> dict[str, int]:
        """The mask's sizes by axis, which must be the sample's along the axes that both have."""
        sizes, mask_sizes = (
            dict(zip(self._axes, shape, strict=True)),
            dict(zip(self._mask_axes, mask_shape, strict=True)),
        )
        if any(sizes.get(axis, size) != size for axis, size in mask_sizes.items()):
            raise DataError(f"a sample is {shape_text(shape)}, but its mask is {shape_text(mask_shape)}")
        return mask_sizes

    def _add_masked(self, values: Array, mask: Array | None) -> None:
        if self._axis is not None and values.shape[self._axis] != len(self.count):
            raise DataError(f"one sample has {len(self.count)} channels, and another {values.shape[self._axis]}")
        if mask is not None:
            shared = "".join(axis for axis in self._axes if axis in self._mask_axes)
            is_marked = (np.abs(mask) > 0 if mask.dtype.kind == "f" else mask != 0) & (mask != (self._mask_nodata or 0))
            missing = [at - len(self._axes) for at, axis in enumerate(self._axes) if axis not in shared]
            mask = np.expand_dims(np.einsum(f"...{self._mask_axes}->...{shared}", is_marked, optimize=False), missing)
        self.add(values, [] if self._axis is None else [self._axis], mask)


def summarize(
    view: View, start: Callable[[], FieldSummary], read: Callable[[Indices], tuple[Any, Any]], unit: int = 1
) -> FieldSummary:
    """Summarize a view on threads, in runs of a multiple of `unit` samples. `read` gives their values and masks."""

    def summarize_run(indices: Indices) -> FieldSummary:
        summary = start()
        summary.add_samples(*read(indices))
        return summary

    total, costs = start(), view.costs
    fitting = RUN_BYTES // (costs.sample_bytes * (ENCODED_GROWTH if costs.decodes else 1))
    jobs = (partial(summarize_run, run) for run in view.runs(max(1, min(fitting, RUN_SAMPLES) // unit) * unit))
    with Threads(costs.thread_count, "chunkstore-statistics") as pool:
        for summary in run_in_order(pool, jobs, 2 * costs.thread_count):
            total.merge(summary)
    return total


def statistics(view: View, name: str, percentiles: Sequence[float], where: str | None) -> dict[str, Array]:
    percents = np.atleast_1d(percentiles)
    if percents.ndim > 1 or percents.dtype.kind not in "iuf" or not ((percents >= 0) & (percents <= 100)).all():
        raise UsageError(f"percentiles must be numbers from 0 to 100, not {percentiles!r}")
    if not isinstance(name, str) or not isinstance(where, str | None):
        raise UsageError('statistics takes the names of fields, as in statistics("image", where="mask")')
    where = where or (validity_field(view.fields, name) if name in view.fields else None)
    view = view.narrow(list(dict.fromkeys([name, where or name])))
    if odd := [each for each, field in view.fields.items() if not has_real_numbers(field)]:
        raise UsageError(f"statistics need real numbers, and field {odd[0]!r} holds {view.fields[odd[0]].dtype}")
    field = view.fields[name]
    channels = None if (axis := channel_axis(field)) is None else field.shape[axis]
    if axis is not None and channels is None and view.length:
        channels = _read(view, name, where, np.zeros(1, np.int64))[0][0].shape[axis]
    start = partial(FieldSummary, field, channels, view.fields[where] if where else None, len(percents) > 0)
    total = summarize(view, start, partial(_read, view, name, where))
    if not total.count.any():
        condition = f" where {where!r} is not zero" if where else ""
        raise DataError(f"field {name!r} of {view.name} has no values{condition}")
    return total.figures(percents.tolist())


def _read(view: View, name: str, where: str | None, indices: Indices) -> tuple[Any, Any]:
    """Read a field and its mask. Images that are too large to hold together come as `LargeImage`."""
    columns = view.read(indices, lazy=True)
    for each, images in columns.items():
        if not isinstance(images, LazyImages):
            continue
        shapes, dtype = list(map(tuple, images.shapes.tolist())), images.dtype
        if sum(map(math.prod, shapes)) * dtype.itemsize <= 2 * RUN_BYTES:
            columns[each] = read_images(images, view.fields[each].shape)
            continue
        is_tiled = all(source.is_tiled for source in images.sources)  # Others may be decoded whole for each region.
        units = [None if is_tiled or is_oversized(shape, dtype) else shape for shape in shapes]
        columns[each] = [
            LargeImage(shape, dtype, partial(read_region, images, row), units[row]) for row, shape in enumerate(shapes)
        ]
    return columns[name], columns[where] if where else None
