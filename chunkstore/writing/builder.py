"""Building a store from samples, one commit at a time. `Writer`, `update` and the converters all use it."""

import contextlib
import math
import os
import shutil
import weakref
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from chunkstore.core import (
    MAX_FIELDS,
    MAX_SAMPLE_BYTES,
    Array,
    DataError,
    Decoding,
    Field,
    Indices,
    LargeImage,
    Shape,
    StoreError,
    UsageError,
    as_bytes,
    byte_size,
    cast,
    itemize,
    rewritten,
    with_defaults,
)
from chunkstore.fields import FieldAppender, Values, lay_out, may_be_tiled, open_columns, recorded_kind
from chunkstore.io import Address, PathLike, system
from chunkstore.storage import (
    COMPRESSIONS,
    REMEMBERED_VERSIONS,
    ArrayAppender,
    ArrayReader,
    ChunkReader,
    Destination,
    FieldRecord,
    Manifest,
    Sink,
    Staging,
    codecs,
    open_store,
)

SPLIT_FIELD = "split"
MAX_SPLIT_NAMES = 64  # With more values, the field is unlikely to name splits, and would swell the manifest.
FLUSH_BYTES = 8 * 1024 * 1024  # Enough to keep every core compressing.
IF_IT_EXISTS = 'use --overwrite (mode="w") to replace it or --append (mode="a") to add to it'


class _Resources:
    """The lock, threads and files that a builder must release, even if it is only garbage collected."""

    def __init__(self, destination: Destination, workers: int) -> None:
        self.destination, self.pid = destination, os.getpid()
        self.pool = ThreadPoolExecutor(workers, "chunkstore-compress")
        self.sink: Sink | None = None
        self.removes_partial = False

    def close_sink(self) -> None:
        if self.sink is not None:
            self.sink.close()
            self.sink = None

    def release(self) -> None:
        if os.getpid() != self.pid:  # A forked child must not undo its parent's work.
            return
        try:
            self.pool.shutdown(cancel_futures=True)
            self.close_sink()
            if self.removes_partial:
                self.destination.remove_partial()
        finally:
            self.destination.release()


class Builder:
    """Writes a store from values that are already in their stored form (see `fields.stored_value`).

    `mode` is "x" for a new store, "w" to replace one, or "a" to add to one.
    """

    def __init__(
        self, path: PathLike, mode: str, compression: str | None, workers: int | None = None, advice: str = IF_IT_EXISTS
    ) -> None:
        if compression is not None and compression not in COMPRESSIONS:
            raise UsageError(f"compression must be one of {', '.join(COMPRESSIONS)}, not {compression!r}")
        self.name, self._mode, self._advice = str(path), mode, advice
        with self._closing_on_error():
            self.destination = Destination(path)
        self._resources = _Resources(self.destination, workers or system.core_count())
        self.close = weakref.finalize(self, self._resources.release)
        self.staging = Staging(self.destination.partial)
        self.length = self._unflushed = 0
        self.skipped: list[tuple[str, str]] = []
        self.appended_at: tuple[int, ...] = ()  # Set when copying a store, so that the copy splits as its source does.
        self.fields: dict[str, FieldAppender] = {}
        self._split_names: set[str] | None = None  # None if the names are unknown, or too many.
        self._class_maps: dict[str, Indices] = {}
        with self._closing_on_error():
            self.existing = self._check_destination()
            self.compression = self.existing.compression if self.existing else compression or "none"
            if compression not in (None, self.compression):
                raise UsageError(
                    f"{self.name} has compression {self.compression}, which an append keeps, not {compression}"
                )
        records = self.existing.fields if self.existing else {}
        self.existing_fields = {name: record.field for name, record in records.items()}
        self.existing_decodings = {name: record.encoded for name, record in records.items() if record.encoded}

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.destination.path.parent).free

    def packed_bytes(self, values: Array) -> int:
        """Estimate the size of these values once compressed."""
        return len(codecs.encode(as_bytes(values), values.itemsize, self.compression, hdf5=True))

    @contextlib.contextmanager
    def _closing_on_error(self) -> Iterator[None]:
        """Close the builder on any failure, since its arrays may no longer agree with each other."""
        try:
            yield
        except BaseException as error:
            if hasattr(self, "close"):
                self.close()
            if isinstance(error, OSError):
                raise StoreError(f"{self.name} cannot be written: {error.strerror or error}") from error
            raise

    def _check_destination(self) -> Manifest | None:
        if not self.destination.path.exists():
            return None
        if self._mode == "x":
            raise StoreError(f"{self.name} already exists; {self._advice}")
        if self._mode == "w":
            self.destination.check_replaceable()
            return None
        with open_store(self.destination.address) as store:
            if store.manifest is None or store.backend.kind != self.destination.backend:
                raise StoreError(f"{self.name} was not written by chunkstore; convert it to a new store to add to it")
            return store.manifest

    def interrupted(self) -> Manifest | None:
        """The manifest of an unfinished conversion to this path, or None if there is none to resume."""
        if self.existing or not self.destination.partial.exists():
            return None
        try:
            with open_store(self.destination.address.partial(), unfinished=True) as store:
                return store.manifest if store.manifest and store.manifest.progress else None
        except StoreError:
            return None  # It was killed before its first commit.

    def discard_interrupted(self) -> None:
        with self._closing_on_error():
            self.destination.remove_partial()

    def keep_if_interrupted(self) -> None:
        self._resources.removes_partial = False

    def start(
        self,
        fields: Mapping[str, Field],
        encoded: Mapping[str, Decoding],
        progress: Any = None,
        shapes: Mapping[str, Sequence[Shape]] | None = None,
    ) -> None:
        """Begin a new store, replacing any unfinished one. `shapes` has sizes of ragged images, to choose tiles by."""
        with self._closing_on_error():
            records = lay_out(validate_fields(fields), encoded, self.compression, shapes or {})
            self.destination.remove_partial()
            self._resources.removes_partial = True
            sink = self._resources.sink = self.destination.sink(self.destination.partial, None)
            for array in Manifest(0, self.compression, records).arrays:
                sink.create(array)
            self._attach(records, {})
            if SPLIT_FIELD in records and str(records[SPLIT_FIELD].field.dtype) == "text":
                self._split_names = set()
            if progress:
                self.commit(progress)

    def resume(self, manifest: Manifest) -> None:
        self._reopen(self.destination.address.partial(), manifest, manifest.fields)

    def extend_existing(self, classes: Mapping[str, Sequence[str]]) -> None:
        """Begin an append. Incoming class indices refer to `classes`, and are renumbered to match the store's."""
        assert self.existing is not None
        records = dict(self.existing.fields)
        for name, given in classes.items():
            field = records[name].field
            stored = field.classes or ()
            if tuple(given[: len(stored)]) == stored:
                merged = list(given)
            else:
                merged, self._class_maps[name] = _merge_classes(name, stored, given)
            records[name] = replace(records[name], field=replace(field, classes=tuple(merged)))
        self._reopen(self.destination.address, self.existing, records)

    def _reopen(self, address: Address, manifest: Manifest, records: Mapping[str, FieldRecord]) -> None:
        assert address.path is not None
        with self._closing_on_error():
            with open_store(address, unfinished=True) as store:
                columns = open_columns(store, records, manifest.length)
            tails = {}
            for reader in (reader for column in columns.values() for reader in column.arrays):
                assert isinstance(reader, ChunkReader) and reader.checksums is not None
                if not reader.chunks.is_as_written:
                    raise rewritten(self.name)
                tails[reader.checksums.record.path] = _read_tail(reader)
                tails[str(reader.checksums.record.crc_path)] = _read_tail(reader.checksums.crcs)
            self._resources.sink = self.destination.sink(address.path, manifest)
            self._attach(records, tails)
            self.length, self.skipped = manifest.length, list(manifest.skipped)
            if SPLIT_FIELD in records and (names := records[SPLIT_FIELD].names) is not None:
                self._split_names = set(names)

    def _attach(self, records: Mapping[str, FieldRecord], tails: Mapping[str, bytes]) -> None:
        sink = self._resources.sink
        assert sink is not None
        for name, record in records.items():
            arrays = []
            for array in record.arrays:
                crcs = array.crc_record()
                assert crcs is not None
                crc_appender = ArrayAppender(sink, crcs, tails.get(crcs.path, b""))
                arrays.append(ArrayAppender(sink, array, tails.get(array.path, b""), crc_appender))
            self.fields[name] = recorded_kind(record).appender(record, arrays)

    def add(
        self,
        count: int,
        columns: Mapping[str, Values],
        decoded_shapes: Mapping[str, Sequence[Shape]] | None = None,
    ) -> None:
        """Add `count` samples. `decoded_shapes` has the decoded shapes of encoded images."""
        if self._class_maps:
            columns = {**columns, **{name: self._renumber(name, columns[name]) for name in self._class_maps}}
        with self._closing_on_error():
            for name, values in columns.items():
                field = self.fields[name]
                for added in field.add(values, (decoded_shapes or {}).get(name) or None, self._resources.pool.map):
                    self._unflushed += added
                    if field.is_tiled and self._unflushed >= FLUSH_BYTES:
                        self._flush(with_tail=False)
            if self._split_names is not None and SPLIT_FIELD in columns:
                texts = {np.asarray(each).tobytes() for each in columns[SPLIT_FIELD]}
                self._split_names |= {text.decode(errors="surrogatepass") for text in texts}
                if len(self._split_names) > MAX_SPLIT_NAMES:
                    self._split_names = None
            self.length += count
            if self._unflushed >= FLUSH_BYTES:
                self._flush(with_tail=False)

    def _renumber(self, name: str, values: Values | LargeImage) -> Any:
        if isinstance(values, LargeImage):
            return values.changed(partial(self._renumber, name), values.dtype)
        if not isinstance(values, np.ndarray):
            return [self._renumber(name, value) for value in values]
        numbers = self._class_maps[name]
        known = (values >= 0) & (values < len(numbers) - 1)
        return cast(np.where(known, numbers[np.where(known, values, 0)], values.astype(np.int64)), values.dtype)

    def _flush(self, with_tail: bool) -> None:
        for field in self.fields.values():
            for array in field.arrays:
                array.flush(self._resources.pool.map, with_tail=with_tail)
        self._unflushed = 0

    def commit(self, progress: Any, complete: bool = False) -> None:
        """Make the samples so far survive a crash. `progress` is what a conversion needs to resume after them."""
        with self._closing_on_error():
            self._flush(with_tail=True)
            records = {name: field.record for name, field in self.fields.items()}
            if SPLIT_FIELD in records:
                names = None if self._split_names is None else tuple(sorted(self._split_names))
                records[SPLIT_FIELD] = replace(records[SPLIT_FIELD], names=names)
            earlier, appended_at, skipped = tuple[str, ...](), self.appended_at, tuple(self.skipped)
            if before := self.existing:
                earlier, appended_at = (*before.earlier, before.digest)[-REMEMBERED_VERSIONS:], before.appended_at
                if 0 < before.length < self.length:
                    appended_at += (before.length,)
            manifest = Manifest(
                self.length, self.compression, records, complete, earlier, skipped, progress, appended_at=appended_at
            )
            assert self._resources.sink is not None
            self._resources.sink.commit(replace(manifest, first_version=before.first_version) if before else manifest)
            if progress and self.length:
                self.keep_if_interrupted()

    def finish(self, progress: Any = None) -> None:
        with self._closing_on_error():
            self.staging.remove()
        self.commit(progress, complete=True)
        with self._closing_on_error():
            self._resources.close_sink()
            if not self.existing:
                self.destination.publish(replace=self._mode == "w")
        self.close()


def _merge_classes(name: str, stored: Sequence[str], given: Sequence[str]) -> tuple[list[str], Indices]:
    """Merge two class lists, and map each given class to its new index. Repeated names are matched in order."""
    merged, known, counts = list(stored), set(stored), Counter(given)
    merged += [each for each in given if each not in known]
    if odd := [each for each, count in Counter(stored).items() if counts[each] not in (0, count)]:
        raise DataError(
            f"field {name!r} has several classes named {odd[0]!r}, and the new samples' cannot be matched to the "
            "store's; begin their classes with all of the store's, as --classes STORE does"
        )
    indices = defaultdict[str, deque[int]](deque)
    for index, each in enumerate(merged):
        indices[each].append(index)
    return merged, np.array([*(indices[each].popleft() for each in given), -1])


def _read_tail(reader: ArrayReader) -> bytes:
    rows, per_chunk = reader.grid.shape[0], reader.grid.chunks[0]
    return reader.rows(np.arange(rows - rows % per_chunk, rows), check=True).tobytes()


def validate_fields(fields: Mapping[str, Field]) -> dict[str, Field]:
    if not fields:
        raise UsageError("a store needs at least one field")
    if len(fields) > MAX_FIELDS:
        raise DataError(f"there are {len(fields):,} fields ({itemize(fields)}), and the limit is {MAX_FIELDS:,}")
    for name, field in fields.items():
        if not isinstance(name, str) or not isinstance(field, Field):
            raise UsageError(f"fields must map names to chunkstore.Field values, not {name!r} to {field!r}")
        if not isinstance(field.dtype, str):
            size = math.prod(size or 1 for size in field.shape) * field.dtype.itemsize
            if size > MAX_SAMPLE_BYTES and not may_be_tiled(with_defaults(name, field)):
                raise DataError(
                    f"field {name!r} takes {byte_size(size)} a sample; the limit is {byte_size(MAX_SAMPLE_BYTES)}, "
                    "unless its role is image or mask"
                )
    return {name: with_defaults(name, field) for name, field in fields.items()}
