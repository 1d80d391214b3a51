"""The shapes of a field's samples, found without decoding them."""

import math
from dataclasses import replace

import numpy as np

from chunkstore.core import IMAGE_ROLES, Field, Indices, Shape, UsageError, varies
from chunkstore.datasets.stored import Stored
from chunkstore.datasets.view import View
from chunkstore.pixels import LazyImages, shapes_of

SHAPES_AT_ONCE = 65_536
VALUE_BYTES = 32 * 1024 * 1024  # How much to read at a time, where only the value tells its shape.


def read_shapes(view: View, name: str) -> Indices:
    """The shape of each sample, as a row."""
    view = view.narrow([name])
    field = view.fields[name]
    if isinstance(field.dtype, str):
        raise UsageError(f"field {name!r} holds {field.dtype}, which has no shape")
    shapes = np.full((view.length, len(field.shape)), [size or 0 for size in field.shape], np.int64)
    if None in field.shape and view.length:
        step = SHAPES_AT_ONCE if _lists_shapes(view, name) else max(1, VALUE_BYTES // view.costs.sample_bytes)
        for indices in view.runs(step):
            shapes[indices] = shapes_of(view.read(indices, lazy=True)[name])
    return shapes


def _lists_shapes(view: View, name: str) -> bool:
    """Whether a lazy read of the field touches nothing but a list of shapes."""
    if not all(column.lists_shapes for store in view.stores for column in store.table.columns.values()):
        return False
    return isinstance(view.read(np.zeros(1, np.int64), lazy=True)[name], LazyImages)


class SampleSizes:
    """How many bytes the samples of a view take when they are read. Only `measure` touches the stores."""

    def __init__(self, view: View) -> None:
        self._view = view
        self.largest = max(sum(_largest_bytes(store).values()) for store in view.stores)

    def measure(self, indices: Indices) -> Indices:
        """The bytes of each sample's ragged fields. A field that lists no shapes counts as its largest sample."""
        sizes = np.zeros(len(indices), np.int64)
        for store, positions, rows in self._view.by_store(indices):
            for name, largest in _largest_bytes(store).items():
                if not store.table.columns[name].lists_shapes:
                    sizes[positions] += largest
                else:
                    images = store.table.images(name, rows)
                    sizes[positions] += images.shapes.prod(axis=1) * images.dtype.itemsize
        return sizes


def _largest_bytes(store: Stored) -> dict[str, int]:
    """An upper bound on the bytes of a sample, for each field whose shape varies."""
    return {
        name: math.prod(record.shape_range[1]) * field.dtype.itemsize
        for name, field in store.fields.items()
        if (record := store.record(name)) and record.shape_range and not isinstance(field.dtype, str)
    }


def fields_with_tiles(view: View) -> dict[str, Field]:
    """The view's fields. An image or mask has the `tile` that its stores agree on, so that a copy can keep it."""
    fields = dict(view.fields)
    for name, field in view.fields.items():
        if field.role in IMAGE_ROLES and len(tiles := {_stored_tile(each, name, field) for each in view.stores}) == 1:
            fields[name] = replace(field, tile=tiles.pop())
    return fields


def _stored_tile(store: Stored, name: str, field: Field) -> Shape | None:
    record = store.record(name)
    if record is None or record.encoded or record.field.shape != field.shape:
        return None
    chunks = record.arrays[0].grid.chunks
    return record.tile or (chunks[1:] if chunks[0] == 1 and field.shape and not varies(field) else None)
