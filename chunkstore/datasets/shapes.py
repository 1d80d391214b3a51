"""The shapes of a field's samples, found without decoding them."""

import numpy as np

from chunkstore.core import Indices, UsageError
from chunkstore.datasets.view import View
from chunkstore.pixels import LazyImages, shapes_of

SHAPES_AT_ONCE = 65_536
VALUE_BYTES = 32 * 1024 * 1024  # Read at once, where a shape is known only from the value.


def read_shapes(view: View, name: str) -> Indices:
    """A row for each sample, and a column for each axis."""
    view = view.narrowed([name], preload=False)
    field = view.fields[name]
    if isinstance(field.dtype, str):
        raise UsageError(f"field {name!r} holds {field.dtype}, which has no shape")
    shapes = np.full((view.length, len(field.shape)), [size or 0 for size in field.shape], np.int64)
    if None in field.shape and view.length:
        step = SHAPES_AT_ONCE if _lists_shapes(view, name) else max(1, VALUE_BYTES // view.costs.sample_bytes)
        for start in range(0, view.length, step):
            indices = np.arange(start, min(start + step, view.length))
            shapes[indices] = shapes_of(view.read(indices, lazy=True)[name])
    return shapes


def _lists_shapes(view: View, name: str) -> bool:
    """Whether a lazy read of the field touches nothing but a list of shapes."""
    columns = [column for store in view.stores for column in store.table.columns.values()]
    if any(column.decoding for column in columns):
        return False
    return isinstance(view.read(np.zeros(1, np.int64), lazy=True)[name], LazyImages)
