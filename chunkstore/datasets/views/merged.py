"""The fields that a concat of local stores reads in one step, as if from one store."""

import contextlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from chunkstore.core import PICTURE_ROLES, Indices, StoreError, is_oversized
from chunkstore.fields import FixedColumn, Table
from chunkstore.pixels import ImageSource, LazyImages, Pieces, read_windows
from chunkstore.storage import merge_readers


class MergedField(NamedTuple):
    column: FixedColumn
    starts: Indices  # The row at which each store begins in it.

    def read(
        self, rows: Indices, check: bool | None, lazy: bool, watch: Callable[[], None], read_apart: Callable[[], Any]
    ) -> Any:
        """If the read fails, `read_apart` repeats it store by store, so that the error names the store and samples."""
        field = self.column.field
        if lazy and field.role in PICTURE_ROLES and field.shape:
            return LazyImages.of(_MergedImages(self.column, rows, check, watch, read_apart))
        with contextlib.suppress(StoreError, OSError):
            return self.column.read(rows, check)
        return read_apart()


def merge_fields(tables: Sequence[Table], names: Iterable[str]) -> dict[str, MergedField]:
    merged = {}
    for name in names:
        columns = [table.columns[name] for table in tables]
        field, grid = columns[0].field, columns[0].data.grid
        if all(type(column) is FixedColumn for column in columns) and not is_oversized(grid.shape[1:], grid.dtype):
            with contextlib.suppress(StoreError, OSError, IndexError):  # Damage must fail only the samples it touches.
                if found := merge_readers([column.data for column in columns]):
                    merged[name] = MergedField(FixedColumn(field, (found[0],)), found[1])
    return merged


class _MergedImages(ImageSource):
    def __init__(
        self,
        column: FixedColumn,
        rows: Indices,
        check: bool | None,
        watch: Callable[[], None],
        read_apart: Callable[[], Any],
    ) -> None:
        self._identity, self._rows, self._watch, self._read_apart = column.identity, rows, watch, read_apart
        self._source = source = column.images(rows, check)
        self.shapes, self.dtype, self.is_tiled = source.shapes, source.dtype, source.is_tiled

    def key(self, number: int) -> Hashable:
        return self._identity, int(self._rows[number])

    def fetch(self, numbers: Indices, low: Indices, high: Indices) -> Iterator[Pieces]:
        try:
            yield from self._source.fetch(numbers, low, high)
        except (StoreError, OSError):
            windows = read_windows(self._read_apart()[numbers], low, high)
            yield Pieces.of_arrays(list(windows), np.arange(len(numbers)), low)
        self._watch()  # Only now have the pieces been drawn, some straight from the files.
