"""Adding and replacing whole fields of a store, in one commit that touches no other field."""

import contextlib
import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from chunkstore.core import (
    ChunkstoreError,
    DataError,
    Field,
    StoreError,
    UsageError,
    is_scaled,
    itemize,
    metadata_of,
    rewritten,
)
from chunkstore.fields import Table, Values, lay_out, open_columns
from chunkstore.io import Address, PathLike
from chunkstore.storage import REMEMBERED_VERSIONS, ChunkReader, Manifest, backend_for, open_store, with_update_paths
from chunkstore.writing.builder import FLUSH_BYTES, Builder, validate_fields
from chunkstore.writing.columns import column_field, convert_column, is_column, with_class_names


def update(path: PathLike, values: Mapping[str, Any], replace: bool = False) -> None:
    """Add fields to a store, or replace them, and rewrite no other.

    The update is atomic. Datasets that are already open keep the old values.

    Args:
        path: A local store.
        values: For each name, an array or list with a value for every
            sample. A new field takes its type from them.
        replace: Allow replacing fields that the store already has. They keep
            their types, which the values must fit exactly. Classes may be
            given by name, and new names get new indices.

    >>> chunkstore.update("cells.h5", {"score": np.linspace(0, 1, 24)})
    >>> chunkstore.update("cells.h5", {"label": ["medium"] * 24}, replace=True)
    >>> chunkstore.open("cells.h5").fields["label"].classes[-1]
    'medium'
    """
    if not isinstance(values, Mapping) or not values or not all(isinstance(name, str) for name in values):
        raise UsageError('values must map at least one name to its values, as in {"score": scores}')
    with contextlib.closing(Updater(path)) as updater:
        stored, columns = updater.existing_fields, {}
        updater.check_names(values, replace)
        for name, given in values.items():
            if name in stored and (marks := f"{name}.valid") in stored and marks not in values:
                raise DataError(f"{marks!r} marks which values of {name!r} are there, so replace the two together")
            try:
                given = _as_column(given, updater.count)
                if name in stored and is_scaled(stored[name]) and not metadata_of(stored[name]).stays_packed:
                    raise DataError(
                        "it holds packed numbers; unpack the store with `chunkstore convert STORE NEW`, and update that"
                    )
                field, given = with_class_names(stored[name], given) if name in stored else (column_field(given), given)
            except ChunkstoreError as error:
                raise DataError(f"field {name!r}: {error}") from None
            columns[name] = field, given
        updater.write(columns)


def _as_column(values: Any, count: int) -> Any:
    if not is_column(values):
        raise DataError(f"it needs an array or a list with a value for each sample, not {values!r:.60}")
    if len(values) != count:
        raise DataError(f"it has {len(values):,} values, and the store has {count:,} samples")
    if not hasattr(values, "__array__"):
        return list(values)
    try:
        array = np.asanyarray(values)
    except (TypeError, RuntimeError) as error:
        raise DataError(f"it does not form an array ({error})") from None
    if np.ma.is_masked(array):
        raise DataError("some of its values are masked; fill them in, as with values.filled(np.nan)")
    return array.tolist() if array.dtype.kind in "OUT" else np.asarray(array)


class Updater(Builder):
    """Updates fields. It holds the writer's lock, so that what it reads cannot change before it writes."""

    def __init__(self, path: PathLike) -> None:
        backend_for(path)
        with open_store(Address.of(path)):  # Fail before locking, which would create a mistyped path's folders.
            pass
        super().__init__(path, "a", None)
        with self._closing_on_error(), open_store(self.destination.address) as store:
            assert self.existing is not None
            self._before, self.count = self.existing, self.existing.length
            columns = open_columns(store, self._before.fields, self.count)
            for reader in (reader for column in columns.values() for reader in column.arrays):
                if not (isinstance(reader, ChunkReader) and reader.chunks.is_as_written):
                    raise rewritten(self.name)
            self._table = Table(self.name, self.count, columns, self._before.digest, is_remote=False)

    def column(self, name: str) -> Any:
        return self._table.of([name]).read(np.arange(self.count), check=True)[name]

    def check_names(self, names: Iterable[str], may_replace: bool) -> None:
        present = [name for name in names if name in self.existing_fields]
        if kept := [name for name in present if name == "path" or self.existing_fields[name].role == "image"]:
            raise DataError(f"an update leaves 'path' and the images as they are, so give {kept[0]!r} another name")
        if present and not may_replace:
            raise StoreError(
                f"{self.name} already has {itemize(map(repr, present))}; "
                "use --replace (replace=True) to change what is stored, or another name to keep both"
            )

    def write(self, columns: Mapping[str, tuple[Field, Any]]) -> None:
        """Commit the columns, each given as a field and a value for every sample."""
        fields = validate_fields(self.existing_fields | {name: field for name, (field, _) in columns.items()})
        stored = {name: convert_column(name, fields[name], values) for name, (_, values) in columns.items()}
        self._check_objects(fields, {name: values for name, (_, values) in columns.items()})
        shapes = {name: [each.shape for each in values] for name, values in stored.items() if isinstance(values, list)}
        laid_out, before = lay_out(fields, {}, self.compression, shapes), self._before
        records = {name: with_update_paths(laid_out[name], before) for name in columns}
        with self._closing_on_error():
            sink = self._resources.sink = self.destination.sink(self.destination.path, before)
            for name, record in records.items():
                sink.revise(before.fields.get(name), record)
            for array in Manifest(0, self.compression, records).arrays:
                sink.create(array)
            self._attach(records, {})
            for name, values in stored.items():
                self._add_column(name, values)
            self._flush(with_tail=True)
            written = {name: appender.record for name, appender in self.fields.items()}
            earlier = (*before.earlier, before.digest)[-REMEMBERED_VERSIONS:]
            sink.commit(dataclasses.replace(before, fields=before.fields | written, earlier=earlier))
        self.close()

    def _add_column(self, name: str, values: Values) -> None:
        size = values.nbytes if isinstance(values, np.ndarray) else sum(value.nbytes for value in values)
        step = max(1, FLUSH_BYTES * len(values) // max(1, size))
        for start in range(0, len(values), step):
            self.add(0, {name: values[start : start + step]})

    def _check_objects(self, fields: Mapping[str, Field], columns: Mapping[str, Any]) -> None:
        """Check that all per-object fields still have the same number of entries in each sample."""
        names = [name for name, field in fields.items() if metadata_of(field).per_object]
        changed = [name for name in names if name in columns]
        others = [name for name in names if name not in columns]
        if not changed:
            return
        first = min(others, key=lambda name: self._table.columns[name].nbytes, default=changed[0])
        counts = _object_counts(self.column(first) if others else columns[first])
        for name in changed:
            if len(odd := np.flatnonzero((found := _object_counts(columns[name])) != counts)):
                raise DataError(
                    f"sample {odd[0]} would have {found[odd[0]]} objects in {name!r} and {counts[odd[0]]} in "
                    f"{first!r}; to change its objects, replace all of {itemize(map(repr, names), 20)} together"
                )


def _object_counts(values: Any) -> Any:
    return np.array([len(value) if hasattr(value, "__len__") else 0 for value in values], np.int64)
