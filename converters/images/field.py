"""`ImageField`, the plan for one field of images or masks."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from chunkstore.core import Array, DataError, Decoding, Field, Indices, LargeImage, Shape, varies
from chunkstore.writing import cut_runs
from converters.images.headers import Headers
from converters.images.opening import BadFileError
from converters.images.recipe import CHANGED, ImageRecipe
from converters.images.sources import Source

ROWS_AT_ONCE = 4096
STACKED_BYTES = 16 * 1024  # Copying a smaller image costs less than adding it to the store by itself.


@dataclass(frozen=True)
class ImageField:
    """`headers` and `file_bytes` have an item for each row. A bad row's header is None."""

    field: Field
    source: Source
    recipe: ImageRecipe
    headers: Headers
    file_bytes: Indices
    encoding: Decoding | None  # How the store decodes the field, if it holds it encoded.

    def shapes(self, rows: Indices) -> list[Shape]:
        """The stored shapes of these rows."""
        some = self.headers.select(rows)
        shapes = [self.recipe.stored_shape(header) if header else () for header in some.kinds]
        return [shapes[number] for number in some.numbers.tolist()]

    def sizes(self) -> Indices:
        """Heights and widths, before any resizing."""
        if not {"Y", "X"} <= set(self.field.axes or ""):
            name = self.recipe.name
            raise DataError(f"the labels need the height and width of {name!r}, whose axes are not known; see --axes")
        return self.headers.tabulate(lambda header: header.size if header.has_size else (1, 1), (1, 1))

    def _decoded_bytes(self) -> Indices:
        return self.headers.tabulate(lambda each: math.prod(self.recipe.stored_shape(each)) * each.dtype.itemsize)

    def stored_bytes(self) -> Indices:
        """The bytes of each row, before compression."""
        return self.file_bytes if self.encoding else self._decoded_bytes()

    def work_bytes(self) -> Indices:
        """The bytes of memory that converting each row needs."""
        before = self.headers.tabulate(lambda each: math.prod(each.shape) * each.dtype.itemsize)
        return np.maximum(before, self._decoded_bytes(), out=before)

    def load(self, rows: Indices) -> Any:
        """The stored values, as one array or a list. It is safe to call from several threads."""
        values = self.source.load(self.recipe, rows, headers := self.headers.take(rows))
        if self.recipe.resize:
            values = self.recipe.resize_all(values, headers)
        is_tiny = isinstance(values, list) and len(values) > 1 and values[0].nbytes <= STACKED_BYTES
        return np.array(values) if is_tiny and not (self.encoding or varies(self.field)) else values

    def select(self, rows: Indices) -> "ImageField":
        """These rows alone, in a form that pickles for a worker."""
        source, headers = self.source.select(rows), self.headers.select(rows)
        return replace(self, source=source, headers=headers, file_bytes=self.file_bytes[rows])

    def load_all(self) -> Iterator[Array | LargeImage]:
        """Yield each stored value. An encoded file must still have its planned size, which fixed the shard's layout."""
        for rows in cut_runs(self.work_bytes(), ROWS_AT_ONCE):
            for row, value in zip(rows, self.load(np.array(rows)), strict=True):
                if self.encoding and value.nbytes != self.file_bytes[row]:
                    raise BadFileError(self.source.files(row)[0], CHANGED)
                yield value
