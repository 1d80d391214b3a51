"""Decoding regions of JPEG files by their index. A region's bits become a small file, which libjpeg-turbo decodes."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from chunkstore.core import Array, DamageError, Indices, runs_within
from chunkstore.formats.decoder import TURNS
from chunkstore.pixels import MARK, SCAN, ImageSource, Pieces, Spans, allocate, crop_scans, layouts_of

Read = Callable[[Indices, Indices], Array]  # Gives ranges of bytes, end to end.

FETCHED_BYTES = 16 * 1024 * 1024  # Of files, at a time. On a network their requests go together.
RUN_BYTES = 8 * 1024 * 1024  # Decoded at a time, so that the pixels are copied while still in the CPU cache.
LEAST_WIDTH = 16  # libjpeg upsamples the colours of a narrower file in another way.

_TURNS = np.array([TURNS.get(orientation, (0, 0, 0)) for orientation in range(256)], bool)


class IndexedJpegs(ImageSource):
    """JPEGs decoded by region. `entries` and `files` are (2, n) starts and stops. `channels` is empty for grey."""

    def __init__(
        self, read_index: Read, entries: Indices, read_files: Read, files: Indices, channels: Any, dtype: np.dtype[Any]
    ) -> None:
        self._read_index, self._entries, self._read_files, self._files = read_index, entries, read_files, files
        _require((entries[1] - entries[0] >= SCAN.itemsize).all() and dtype == np.uint8)
        scans = self._scans = read_index(entries[0], entries[0] + SCAN.itemsize).view(SCAN)
        _require(all(scans[item].all() for item in ("size", "unit", "mark_interval", "components")))
        sizes = _swap(scans["size"].astype(np.int64), _TURNS[scans["orientation"], 2:])
        self.shapes, self.dtype = np.column_stack([sizes, np.full((len(sizes), len(channels)), 3)]), dtype

    def fetch(self, numbers: Indices, low: Indices, high: Indices) -> Iterator[Pieces]:
        scans = self._scans[numbers]
        size, unit, turns = scans["size"].astype(np.int64), scans["unit"].astype(np.int64), _TURNS[scans["orientation"]]
        is_reversed, is_swapped = turns[:, :2], turns[:, 2:]
        low, high = _reverse(_swap(low[:, :2], is_swapped), _swap(high[:, :2], is_swapped), size, is_reversed)
        margin = unit > 8  # Colours that are subsampled are interpolated from a pixel further on.
        first = np.maximum(0, np.minimum(low - margin, size - (0, LEAST_WIDTH))) // unit
        last = -(-np.minimum(high + margin, size) // unit)

        # What will be decoded, seen upright.
        low, high = first * unit, np.minimum(last * unit, size)
        shapes = np.column_stack([high - low, scans["components"]])
        strides = np.column_stack([shapes[:, 1] * shapes[:, 2], shapes[:, 2]])
        offsets = ((high - low - 1) * strides * is_reversed).sum(axis=1)
        low, high = _reverse(low, high, size, is_reversed)
        by_axis = [_swap(each, is_swapped) for each in (low, high - low, np.where(is_reversed, -strides, strides))]
        if self.shapes.shape[1] == 3:  # Grey among RGB is one channel, seen three times.
            channel = np.broadcast_arrays(0, 3, shapes[:, 2] == 3)
            by_axis = [np.column_stack(pair) for pair in zip(by_axis, channel, strict=True)]
        layouts = layouts_of(np.arange(len(numbers)), offsets, *by_axis)

        entries, marks, starts, stops = self._find_rows(numbers, first[:, 0], last[:, 0])
        sizes = shapes.prod(axis=1)
        for group in runs_within(stops - starts, FETCHED_BYTES):
            data = Spans.end_to_end(self._read_files(starts[group], stops[group]), (stops - starts)[group])
            for own in runs_within(sizes[group], RUN_BYTES):
                run = slice(group.start + own.start, group.start + own.stop)
                files = crop_scans(scans[run], entries[run], marks[run], data[own], first[run], last[run])
                yield Pieces(Spans.end_to_end(_decode(files, shapes[run]), sizes[run]), layouts[run])

    def _find_rows(self, numbers: Indices, top: Indices, bottom: Indices) -> tuple[Spans, Spans, Indices, Indices]:
        """For these rows of MCUs, return each file's scan record and header, its marks, and its range of bytes."""
        scans, (entry_starts, entry_stops) = self._scans[numbers], self._entries[:, numbers]
        marks_start = entry_starts + SCAN.itemsize + scans["header_size"]
        mark_pixels = scans["unit"][:, 1].astype(np.int64) * scans["mark_interval"]
        row_bytes = MARK.itemsize * ((scans["size"][:, 1] + mark_pixels - 1) // mark_pixels)
        starts = np.concatenate([entry_starts, marks_start + top * row_bytes])
        stops = np.concatenate([marks_start, marks_start + bottom * row_bytes + MARK.itemsize])
        _require((stops[len(numbers) :] <= entry_stops).all())
        spans = Spans.end_to_end(self._read_index(starts, stops), stops - starts)
        entries, marks = spans[: len(numbers)], spans[len(numbers) :]
        one = np.full(len(numbers), MARK.itemsize)
        first, last = (marks.narrow(at, one).join().view(MARK)["position"] // 8 for at in (0 * one, marks.sizes - one))
        file_starts, file_stops = self._files[:, numbers]
        _require(((first <= last) & (file_starts + last < file_stops)).all())
        return entries, marks, file_starts + first, file_starts + last + 1


def _decode(files: list[Any], shapes: Indices) -> Array:
    import imagecodecs

    stops = shapes.prod(axis=1).cumsum().tolist()
    pixels = allocate((stops[-1],), np.uint8)
    try:
        for file, start, stop, shape in zip(files, [0, *stops], stops, shapes.tolist(), strict=False):
            imagecodecs.jpeg8_decode(file, out=pixels[start:stop].reshape(shape if shape[2] > 1 else shape[:2]))
    except (imagecodecs.Jpeg8Error, ValueError):
        _require(False)
    return pixels


def _swap(pairs: Indices, where: Array) -> Indices:
    return np.where(where, pairs[:, ::-1], pairs)


def _reverse(low: Indices, high: Indices, size: Indices, where: Array) -> tuple[Indices, Indices]:
    return np.where(where, size - high, low), np.where(where, size - low, high)


def _require(holds: object) -> None:
    if not holds:
        raise DamageError("a JPEG file does not match its index")
