"""Reading all of a view as it is stored, in bounded memory, and writing that to a new store."""

import contextlib
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from chunkstore.core import IMAGE_ROLES, Decoding, Indices, StoreError, itemize, varies
from chunkstore.datasets.shapes import fields_with_tiles, read_shapes
from chunkstore.datasets.splits import append_lengths
from chunkstore.datasets.view import View
from chunkstore.fields import read_or_defer
from chunkstore.formats import ImageFile
from chunkstore.io import PathLike, Threads
from chunkstore.pixels import LazyImages
from chunkstore.writing import Builder, Run, cut_runs, write_runs

RUN_SAMPLES = 4096  # At most, since the Python objects of tiny samples outweigh their bytes.
READERS = 2  # Enough to read ahead of the threads that compress.


class _Reader:
    """Reads samples checked against their CRCs, with the fields in `encoded` as their files' bytes."""

    def __init__(self, view: View, encoded: Mapping[str, Decoding]) -> None:
        self._view, self._encoded = view, encoded
        others = [name for name in view.fields if name not in encoded]
        self._decoded = view.narrow(others) if others else None
        self.sizes = np.zeros(view.length, np.int64)  # The bytes of each sample, once it is read.
        for indices in view.runs(RUN_SAMPLES):
            self._add_stored_sizes(indices)
        images = {name: view.fields[name] for name in others if view.fields[name].role in IMAGE_ROLES}
        self.shapes: dict[str, Any] = {name: read_shapes(view, name) for name, field in images.items() if varies(field)}
        for name, field in images.items():
            shapes = self.shapes[name] if varies(field) else np.array(field.shape)
            self.sizes += shapes.prod(axis=-1) * np.dtype(field.dtype).itemsize

    def _add_stored_sizes(self, indices: Indices) -> None:
        """Add the sizes of all fields but decoded images, of which a view may show only a part."""
        for store, positions, rows in self._view.by_store(indices):
            for name, column in store.table.columns.items():
                if column.decoding or column.field.role not in IMAGE_ROLES:
                    self.sizes[indices[positions]] += store.table.sizes(name, rows)

    def read(self, indices: Indices) -> dict[str, Any]:
        read = self._decoded.read(indices, check=True, lazy=True) if self._decoded else {}
        return {
            **{name: read_or_defer(each) if isinstance(each, LazyImages) else each for name, each in read.items()},
            **{name: self._view.files(name, indices) for name in self._encoded},
        }

    def load(self, rows: range) -> Run:
        run = Run(len(rows))
        for name, values in self.read(np.array(rows)).items():
            field, decoding = self._view.fields[name], self._encoded.get(name)
            shapes = [ImageFile.of_bytes(file, decoding, field.dtype).shape for file in values] if decoding else None
            run.put(name, field, values, shapes)
        return run


def read_stored_runs(view: View, encoded: Mapping[str, Decoding]) -> Iterator[tuple[Indices, dict[str, Any]]]:
    """The samples in order, checked against their CRCs, with the fields in `encoded` as their files' bytes.

    An image that is too large for one read comes as a `LargeImage`.
    """
    reader = _Reader(view, encoded)
    for indices in map(np.array, cut_runs(reader.sizes, RUN_SAMPLES)):
        yield indices, reader.read(indices)


def save(view: View, path: PathLike, compression: str | None) -> None:
    keeping = view.keeping
    encoded = {name: decoding for name, decoding in keeping.decodings.items() if decoding}
    if mixed := [repr(name) for name in keeping.decodings if name not in encoded]:
        message = f"{itemize(mixed)} will be saved decoded, since these stores do not hold it encoded alike"
        warnings.warn(message, stacklevel=3)
    builder = Builder(
        path, "x", keeping.compression if compression is None else compression, advice="choose another path"
    )
    with contextlib.closing(builder), Threads(READERS, "chunkstore-save") as threads:
        if builder.interrupted():
            raise StoreError(f"a conversion to {builder.name} is unfinished; finish it, or choose another path")
        reader = _Reader(view, encoded)
        builder.appended_at = append_lengths(view)
        builder.start(fields_with_tiles(view), encoded, shapes=reader.shapes)
        write_runs(builder, reader.load, reader.sizes, threads, workers=1, most_rows=RUN_SAMPLES)
        builder.finish()
