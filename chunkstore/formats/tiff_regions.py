"""Regions of a TIFF, from just the tiles or strips that they touch."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from chunkstore.core import Array, Region, Shape, piece_values
from chunkstore.formats.raw import RawArray

FULL_ORDER = "SZYX"  # How tifffile numbers a page's segments. The first axis is for samples in separate planes.


def region_reader(tiff: Any, series: Any, pages: Sequence[Any], shape: Shape) -> Callable[[Region], Array] | None:
    """A function that reads a region. None if the pages are irregular, or a compressed strip or tile is too large."""
    if series is not None and series.dataoffset is not None:  # Pages end to end, which may have no headers.
        if series.dataoffset + series.nbytes > tiff.filehandle.size:
            raise ValueError("it is cut short")
        return RawArray(tiff.filehandle, series.dataoffset, shape, series.dtype.newbyteorder(tiff.byteorder)).read
    pages = list(series or pages)
    if any(page is None for page in pages):
        return None
    first = pages[0].keyframe
    is_regular = shape[-first.ndim :] == first.shape and math.prod(shape) == len(pages) * first.size
    if not is_regular or (math.prod(first.chunks) > piece_values(first.dtype) and not first.is_final):
        return None
    return _Pages(pages, shape).read


class _Pages:
    """Reads regions from pages of one shape. The axes that count pages come first, and then a page's own."""

    def __init__(self, pages: Sequence[Any], shape: Shape) -> None:
        page = pages[0].keyframe
        self._pages, self._page, self._page_counts = pages, page, shape[: len(shape) - page.ndim]
        for each in pages:
            if len(each.dataoffsets) != (needed := math.prod(_segment_counts(each.keyframe))):
                raise ValueError(f"it lists {len(each.dataoffsets):,} tiles or strips, and needs {needed:,}")
            if np.add(each.dataoffsets, each.databytecounts).max() > each.parent.filehandle.size:
                raise ValueError("it is cut short")

    def read(self, region: Region) -> Array:
        among_pages, in_page = region[: len(self._page_counts)], region[len(self._page_counts) :]
        parts = dict(zip(self._page.axes, in_page, strict=True))
        samples, one = parts.pop("S", slice(0, 1)), slice(0, 1)
        planes, within = (samples, one) if self._page.axes.startswith("S") else (one, samples)
        box = (planes, *(parts.get(axis, one) for axis in FULL_ORDER[1:]), within)
        pixels = np.empty([part.stop - part.start for part in (*among_pages, *box)], self._page.dtype)
        for at in np.ndindex(*pixels.shape[: len(among_pages)]):
            index = [step + part.start for step, part in zip(at, among_pages, strict=True)]
            page = self._pages[int(np.ravel_multi_index(index, self._page_counts)) if index else 0].aspage()
            if page.is_final:  # Its strips are plain pixels, and may be of any size.
                dtype = page.dtype.newbyteorder(page.parent.byteorder)
                pixels[at] = RawArray(page.parent.filehandle, page.dataoffsets[0], page.shaped, dtype).read(box)
            else:
                _decode_segments(page, box, pixels[at])
        return pixels.reshape([part.stop - part.start for part in region])


def _segment_shape(page: Any) -> Shape:
    """The shape of a tile or strip, in `FULL_ORDER`."""
    if page.is_tiled:
        return 1, page.tiledepth, page.tilelength, page.tilewidth
    return 1, 1, page.rowsperstrip, page.imagewidth


def _segment_counts(page: Any) -> list[int]:
    return [-(-size // side) for size, side in zip(page.shaped, _segment_shape(page), strict=False)]


def _decode_segments(page: Any, box: Region, pixels: Array) -> None:
    """Fill `pixels` with a box of the page, which has a slice for each axis of `FULL_ORDER` and then the samples."""
    file, sides, counts = page.parent.filehandle, _segment_shape(page), _segment_counts(page)
    by_axis = [range(part.start // side, -(-part.stop // side)) for part, side in zip(box, sides, strict=False)]
    for steps in itertools.product(*by_axis):
        number = int(np.ravel_multi_index(steps, counts))
        target, source = [], []
        for step, side, part in zip(steps, sides, box, strict=False):
            low, high = max(part.start, step * side), min(part.stop, (step + 1) * side)
            target.append(slice(low - part.start, high - part.start))
            source.append(slice(low - step * side, high - step * side))
        if not (page.dataoffsets[number] and page.databytecounts[number]):
            pixels[tuple(target)] = page.nodata  # A sparse file leaves out its blank tiles.
            continue
        file.seek(page.dataoffsets[number])
        data = file.read(page.databytecounts[number])
        segment = page.decode(data, number, jpegtables=page.jpegtables, jpegheader=page.jpegheader)[0]
        pixels[tuple(target)] = segment[None][(*source, box[-1])]
