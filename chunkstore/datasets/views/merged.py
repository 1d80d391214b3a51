"""The fields that a concat of local stores reads in one step, as if from one store."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from chunkstore.core import IMAGE_ROLES, Indices, StoreError, is_oversized
from chunkstore.fields import FixedColumn, Table, retry_images
from chunkstore.pixels import read_windows
from chunkstore.storage import merge_readers


class MergedField(NamedTuple):
    column: FixedColumn
    starts: Indices  # The row at which each store begins in it.

    def read(
        self, rows: Indices, check: bool | None, lazy: bool, watch: Callable[[], None], read_by_part: Callable[[], Any]
    ) -> Any:
        """On failure, `read_by_part` retries store by store, so that the error names the store and samples."""
        field = self.column.field
        if lazy and field.role in IMAGE_ROLES and field.shape:
            source = self.column.images(rows, check)
            return retry_images(
                self.column, source, rows, lambda numbers, *box: read_windows(read_by_part()[numbers], *box), watch
            )
        with contextlib.suppress(StoreError, OSError):
            return self.column.read(rows, check)
        return read_by_part()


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
