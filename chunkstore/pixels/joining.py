"""Joining the tiles of each window into one piece, which resampling and adjustments need."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from chunkstore.core import Array, Indices, runs_within
from chunkstore.pixels import buffers
from chunkstore.pixels.drawing import assemble
from chunkstore.pixels.pieces import Pieces, layouts_of, strides_of
from chunkstore.pixels.sources import ImageSource, LazyImages
from chunkstore.pixels.spans import Spans

JOINED_BYTES = 8 * 1024 * 1024  # This much is joined at a time.


class MappedImages(ImageSource):
    """The images of another source with their tiles joined, and optionally an elementwise function applied."""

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
    """Apply an elementwise function lazily. `name` identifies it in cache keys; without one, nothing is cached."""
    return replace(images, sources=tuple(MappedImages(source, function, dtype, name) for source in images.sources))
