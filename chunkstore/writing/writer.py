"""Writing samples from Python."""

import contextlib
from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import replace
from functools import partial
from types import TracebackType
from typing import Any, Self

from chunkstore.core import (
    Array,
    DataError,
    Decoding,
    Field,
    LargeImage,
    Shape,
    StoreError,
    UsageError,
    as_numbers,
    is_scaled,
    itemize,
    meaning_difference,
    metadata_of,
    varies,
    with_defaults,
    with_metadata,
)
from chunkstore.fields import (
    Values,
    as_large_image,
    check_tiles,
    convert_rows,
    infer_field,
    is_ragged,
    may_be_tiled,
    stored_value,
)
from chunkstore.io import PathLike
from chunkstore.writing.builder import FLUSH_BYTES, Builder, validate_fields
from chunkstore.writing.columns import convert_each, is_column
from chunkstore.writing.encoded import decoded_field, decoding_for, validate_file

FIRST_SAMPLES = 256  # Ragged images are tiled or not by the sizes of this many samples, or of the first flush.

Shapes = Mapping[str, list[Shape]]  # The decoded shapes of encoded images, by field.


class Writer:
    """Writes samples to a store. A value that does not fit is an error.

    Nothing is published until the `with` block ends without an exception,
    or `close` is called.

    Args:
        path: It ends in `.h5` or `.hdf5` for HDF5, or in `.zarr`.
        fields: A `Field` for each name. By default, dtypes and shapes are
            taken from the first sample.
        mode: "x" for a new store, "w" to replace one, "a" to add to one.
        compression: "none", "gzip", "zstd" or "lz4". An append keeps the
            store's own.

    >>> images = np.ones((9, 28, 28), np.uint16)
    >>> with chunkstore.Writer("digits.h5", compression="zstd") as writer:
    ...     writer.append({"image": images[0], "label": 3})
    ...     writer.extend({"image": images, "label": np.arange(9)})
    >>> len(chunkstore.open("digits.h5"))
    10
    """

    def __init__(
        self, path: PathLike, fields: Mapping[str, Field] | None = None, *, mode: str = "x", compression: str = "none"
    ) -> None:
        if mode not in ("x", "w", "a"):
            raise UsageError(f'mode must be "x" (new), "w" (replace) or "a" (append), not {mode!r}')
        if fields is not None and not (
            isinstance(fields, Mapping) and all(isinstance(f, Field) for f in fields.values())
        ):
            raise UsageError("fields must map names to chunkstore.Field values")
        self._builder = builder = Builder(path, mode, None if compression == "none" else compression)
        self._fields: dict[str, Field] = {}
        self._encoded: dict[str, Decoding] = dict(builder.existing_decodings)
        self._packed: set[str] = set()  # Fields that hold packed numbers, though a dataset gives them unpacked.
        self._published = False
        self._length = builder.existing.length if builder.existing else 0
        # The first samples, held back until the store's tiles are chosen.
        self._first: list[tuple[int, Mapping[str, Values], Shapes]] = []
        self._first_bytes = 0
        try:
            if mode != "w" and builder.interrupted():
                raise StoreError(
                    f'a conversion to {builder.name} is unfinished; finish it, or pass mode="w" to discard it'
                )
            if builder.existing:
                self._begin_append(fields)
            elif fields is not None:
                self._begin(fields)
        except BaseException:
            builder.close()
            raise

    def _begin(self, fields: Mapping[str, Field]) -> None:
        self._fields = validate_fields({name: decoded_field(name, field) for name, field in fields.items()})
        self._encoded = {name: decoding_for(self._fields[name]) for name, field in fields.items() if field.encoded}
        if not any(varies(field) and may_be_tiled(field) for field in self._fields.values()):
            self._lay_out()

    def _lay_out(self) -> None:
        first, self._first = self._first, []
        shapes = {name: [value.shape for _, columns, _ in first for value in columns[name]] for name in self._fields}
        self._builder.start(self._fields, self._encoded, shapes=shapes)
        for count, columns, decoded_shapes in first:
            self._builder.add(count, columns, decoded_shapes)

    def _put(self, count: int, columns: Mapping[str, Values], decoded_shapes: Shapes) -> None:
        self._length += count
        if self._builder.fields:
            self._builder.add(count, columns, decoded_shapes)
            return
        self._first_bytes += sum(value.nbytes for values in columns.values() for value in values)
        is_enough = self._first_bytes >= FLUSH_BYTES or self._length >= FIRST_SAMPLES
        # The caller may reuse its arrays.
        self._first.append((count, columns if is_enough else deepcopy(columns), decoded_shapes))
        if is_enough:
            self._lay_out()

    def _begin_append(self, fields: Mapping[str, Field] | None) -> None:
        self._fields = dict(self._builder.existing_fields)
        self._packed = {name for name, f in self._fields.items() if is_scaled(f) and not metadata_of(f).stays_packed}
        classes = {}
        if fields is not None:
            self._check_names(fields, "fields")
            check_tiles(fields, self._builder.existing.fields if self._builder.existing else {})
            for name, field in fields.items():
                stored = self._fields[name]
                if field.encoded != (name in self._encoded):
                    held = "decoded" if field.encoded else "encoded"
                    raise StoreError(
                        f"field {name!r} holds {held} images in {self._builder.name}; pass encoded={not field.encoded}"
                    )
                given = replace(field, encoded=False, role=field.role or stored.role, axes=field.axes or stored.axes)
                if given.nodata is None and given.dtype == stored.dtype:
                    given = replace(given, nodata=stored.nodata)
                if metadata_of(field).packing:
                    self._check_meaning(name, field)
                if given.classes is not None and stored.classes is not None:
                    classes[name] = given.classes
                    stored = self._fields[name] = replace(stored, classes=given.classes)
                if with_defaults(name, replace(given, classes=given.classes or stored.classes)) != stored:
                    raise DataError(f"field {name!r} is {stored} in {self._builder.name}, not {field}")
        self._builder.extend_existing(classes)

    def _check_meaning(self, name: str, given: Field) -> None:
        if found := meaning_difference(self._fields[name], given):
            raise DataError(
                f"field {name!r} has {found[0]} in {self._builder.name}, but {found[1]} in the new samples, so one "
                "number would mean two things; write them to a store of their own, or open both alike (see `unpack`)"
            )
        self._packed.discard(name)

    def append(self, sample: Mapping[str, Any]) -> None:
        """Add one sample. If it is refused, the writer is left unchanged.

        Args:
            sample: A value for each field.
        """
        self._check_open()
        if not isinstance(sample, Mapping):
            raise UsageError(f"a sample maps field names to values, and is not a {type(sample).__name__}")
        self._add({name: [value] for name, value in sample.items()}, 1)

    def extend(self, batch: Mapping[str, Any] | Iterable[Mapping[str, Any]]) -> None:
        """Add several samples.

        Args:
            batch: An iterable of samples; or an array or list for each field,
                as `dataset[10:20]` gives.
        """
        self._check_open()
        if not isinstance(batch, Mapping):
            known = getattr(batch, "fields", None)
            for number, sample in enumerate(batch):
                if not number and isinstance(known, Mapping) and isinstance(sample, Mapping):
                    self._inherit_metadata(known, sample)
                self.append(sample)
            return
        if lone := [name for name, values in batch.items() if not is_column(values)]:
            raise DataError(f"field {lone[0]!r} of a batch needs a value for each sample; use append for one sample")
        counts = {name: len(values) for name, values in batch.items()}
        if len(set(counts.values())) != 1:
            found = itemize(f"{name!r} has {count}" for name, count in counts.items())
            raise DataError(
                f"every field of a batch must have equally many samples, but {found or 'there is no field'}"
            )
        if count := next(iter(counts.values())):
            self._add(batch, count)

    def _inherit_metadata(self, known: Mapping[str, Field], first: Mapping[str, Any]) -> None:
        """Copy or check a source dataset's `nodata`, packing and units, for fields whose dtype is unchanged."""
        found = self._fields or self._infer_fields(first)
        dtypes = {name: str(getattr(value, "dtype", "")) for name, value in first.items()}
        alike = [name for name in known if name in found and str(known[name].dtype) == dtypes.get(name)]
        if not self._fields:
            for name in alike:
                metadata = metadata_of(known[name])
                field = replace(found[name], nodata=known[name].nodata)
                found[name] = with_metadata(field, packing=metadata.packing, stays_packed=metadata.stays_packed)
            self._begin(found)
        for name in alike:
            self._check_meaning(name, known[name])

    def _infer_fields(self, sample: Mapping[str, Any]) -> dict[str, Field]:
        return {name: with_defaults(name, *convert_each(name, 0, infer_field, [each])) for name, each in sample.items()}

    def _add(self, batch: Mapping[str, Any], count: int) -> None:
        fields = self._fields
        if fields:
            self._check_names(batch, f"sample {self._length}")
        else:
            fields = self._infer_fields({name: next(iter(values)) for name, values in batch.items()})
        columns, decoded_shapes = dict[str, Values](), dict[str, list[Shape]]()
        for name, field in fields.items():
            if decoding := self._encoded.get(name):
                files = convert_each(name, self._length, partial(validate_file, field, decoding), batch[name])
                columns[name], decoded_shapes[name] = [data for data, _ in files], [shape for _, shape in files]
            else:
                columns[name] = self._convert_column(name, field, batch[name])
        if not self._fields:
            self._begin(fields)
        # In steps, so that a large batch is not copied whole.
        step = max(1, FLUSH_BYTES // max(1, sum(values[0].nbytes for values in columns.values())))
        for start in range(0, count, step):
            part = slice(start, start + step)
            some = {name: values[part] for name, values in columns.items()}
            self._put(min(step, count - start), some, {name: shapes[part] for name, shapes in decoded_shapes.items()})

    def _convert_column(self, name: str, field: Field, values: Any) -> Values:
        numbers = convert_each(name, self._length, as_numbers, values) if name in self._packed else ()
        if any(each.dtype.kind == "f" for each in numbers):
            raise DataError(
                f"field {name!r} of {self._builder.name} holds packed numbers, and these seem unpacked; unpack the "
                "store with `chunkstore convert STORE NEW` and append to that, or pass the `fields` of "
                "open(STORE, unpack=False) to write packed ones"
            )
        if not (is_ragged(field) or may_be_tiled(field) or isinstance(values, list | tuple)):
            with contextlib.suppress(DataError):  # `convert_each` finds which sample it was.
                return convert_rows(field, values)
        return convert_each(name, self._length, partial(self._convert_value, name, field), values)

    def _convert_value(self, name: str, field: Field, value: object) -> Array | LargeImage:
        if (image := as_large_image(field, value)) is None:
            return stored_value(field, value)
        if self._builder.fields:
            self._builder.fields[name].check_holds(image)
        return image

    def _check_names(self, given: Mapping[str, Any], subject: str) -> None:
        if missing := [repr(name) for name in self._fields if name not in given]:
            raise DataError(f"{subject} lacks {itemize(missing)}, which {self._builder.name} has")
        if extra := [repr(name) for name in given if name not in self._fields]:
            raise DataError(f"{subject} has {itemize(extra)}, which {self._builder.name} lacks")

    def _check_open(self) -> None:
        if not self._builder.close.alive:
            state = "is closed" if self._published else "has failed or been abandoned, and published nothing"
            raise StoreError(f"the writer of {self._builder.name} {state}")

    def close(self) -> None:
        """Publish the store. Leaving the `with` block does this."""
        if self._published:
            return
        self._check_open()
        if not self._fields:
            self._builder.close()
            raise DataError(f"{self._builder.name} got no samples; pass fields to write an empty store")
        if not self._builder.fields:
            self._lay_out()
        self._builder.finish()
        self._published = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is None:
            self.close()
        else:
            self._builder.close()
