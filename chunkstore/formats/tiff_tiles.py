"""Regions of a tiled TIFF, from just the tiles that they touch."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from chunkstore.core import Array, Region, Shape, piece_values

FULL_ORDER = "SZYX"  # How tifffile numbers the tiles of a page. The first axis is for samples in separate planes.


class TiffTiles:
    """Pages of one kind, whose picture has its axes in the file's order: any that count pages, and then a page's."""

    def __init__(self, pages: Sequence[Any], shape: Shape) -> None:
        self._pages, self._page = pages, pages[0].keyframe
        self._page_counts = shape[: len(shape) - self._page.ndim]
        self._tile = (1, self._page.tiledepth, self._page.tilelength, self._page.tilewidth)
        self._counts = [-(-size // side) for size, side in zip(self._page.shaped, self._tile, strict=False)]

    @classmethod
    def of(cls, pages: Sequence[Any], shape: Shape) -> "TiffTiles | None":
        """None unless the picture is made of whole tiled pages. A file that cannot hold its tiles is an error."""
        if any(page is None for page in pages) or not (first := pages[0].keyframe).is_tiled:
            return None
        is_regular = shape[-first.ndim :] == first.shape and math.prod(shape) == len(pages) * first.size
        if not is_regular or math.prod(first.chunks) > piece_values(first.dtype):
            return None
        tiles = cls(pages, shape)
        for page in pages:
            if not len(page.dataoffsets) == len(page.databytecounts) == math.prod(tiles._counts):
                raise ValueError(f"it lists {len(page.dataoffsets):,} tiles, and needs {math.prod(tiles._counts):,}")
            if np.add(page.dataoffsets, page.databytecounts).max() > page.parent.filehandle.size:
                raise ValueError("it is cut short")
        return tiles

    def read(self, region: Region) -> Array:
        among_pages, in_page = region[: len(self._page_counts)], region[len(self._page_counts) :]
        parts = dict(zip(self._page.axes, in_page, strict=True))
        samples, one = parts.pop("S", slice(0, 1)), slice(0, 1)
        planes, within = (samples, one) if self._page.axes.startswith("S") else (one, samples)
        box = [planes, *(parts.get(axis, one) for axis in FULL_ORDER[1:])]
        pixels = np.empty([part.stop - part.start for part in (*among_pages, *box, within)], self._page.dtype)
        for at in np.ndindex(*pixels.shape[: len(among_pages)]):
            place = [step + part.start for step, part in zip(at, among_pages, strict=True)]
            number = int(np.ravel_multi_index(place, self._page_counts)) if place else 0
            self._fill(pixels[at], self._pages[number].aspage(), box, within)
        return pixels.reshape([part.stop - part.start for part in region])

    def _fill(self, pixels: Array, page: Any, box: Sequence[slice], samples: slice) -> None:
        by_axis = [range(part.start // side, -(-part.stop // side)) for part, side in zip(box, self._tile, strict=True)]
        file = page.parent.filehandle
        for steps in itertools.product(*by_axis):
            number = int(np.ravel_multi_index(steps, self._counts))
            target, source = [], []
            for step, side, part in zip(steps, self._tile, box, strict=True):
                low, high = max(part.start, step * side), min(part.stop, (step + 1) * side)
                target.append(slice(low - part.start, high - part.start))
                source.append(slice(low - step * side, high - step * side))
            if not (page.dataoffsets[number] and page.databytecounts[number]):
                pixels[tuple(target)] = page.nodata  # A sparse file leaves out its blank tiles.
                continue
            file.seek(page.dataoffsets[number])
            data = file.read(page.databytecounts[number])
            tile = page.decode(data, number, jpegtables=page.jpegtables, jpegheader=page.jpegheader)[0]
            pixels[tuple(target)] = tile[None][(*source, samples)]
