"""The plan for a source whose samples are arrays already."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from chunkstore.core import (
    PICTURE_ROLES,
    Array,
    DataError,
    Field,
    UsageError,
    cast,
    resized_size,
    scaled_boxes,
    varies,
    with_defaults,
)
from chunkstore.images import in_mode, resize
from chunkstore.storage import Manifest
from converters import appending
from converters.array_sources import ArraySource
from converters.naming import Naming
from converters.options import Options
from converters.plan import Batch, Plan, in_stored_form, row_order


class ArrayPlan(Plan):
    rows_per_job = 4096

    def __init__(self, source: ArraySource, options: Options, existing: Manifest | None) -> None:
        self._source, self._options = source, options
        self._order = row_order(source.length, options.shuffle)
        naming = Naming(options)
        self._keys = {naming.claim(name): key for key in source.fields if (name := naming.final(key)) is not None}
        self.fields = {
            name: self._planned(name, source.fields[key], naming.dtype(name, key)) for name, key in self._keys.items()
        }
        self._image = next((name for name, field in self.fields.items() if field.role == "image"), None)
        if self._image is None:
            options.refuse(["resize", "mode"], "finds no image; name one with --image NAME=ARRAY")
        self._size_name = None
        if options.resize and "original_size" not in source.fields and (name := naming.final("original_size")):
            self._size_name = naming.claim(name)
            self.fields[name] = Field("int64", (2,))
        naming.check_all_used()
        self.encoded = {}
        if options.keep_encoded:
            options.refuse(["mode"], "cannot change images that are already encoded")
            self.encoded = {
                name: decoding
                for name, key in self._keys.items()
                if key in source.encoded and (decoding := source.encoded[key].decoding)
            }
        if existing:
            appending.check_names(self.fields, {name: record.field for name, record in existing.fields.items()})
            for name, record in existing.fields.items():
                appending.check_fits(name, self.fields[name], record.field)
                if record.encoded != self.encoded.get(name):
                    raise DataError(
                        f"field {name!r} is encoded differently in the store and the new samples; see --keep-encoded"
                    )
        self.skipped = source.skipped
        self.row_multiple = source.rows_per_chunk if options.shuffle is None else 1
        self.stamps = np.zeros((source.length, 1), np.int64)
        self.stored_bytes = self.work_bytes = np.full(source.length, source.nbytes // max(1, source.length))
        if source.length and (options.resize or options.mode or options.dtype or options.drop or source.encoded):
            first = self.load(range(min(source.length, 4)))
            size = sum(value.nbytes for values in first.columns.values() for value in values) // first.count
            self.stored_bytes = np.full(source.length, size)
            self.work_bytes = np.maximum(self.work_bytes, size)

    def _planned(self, name: str, field: Field, dtype: np.dtype[Any] | str | None) -> Field:
        options, field = self._options, with_defaults(name, field)
        if dtype is not None:
            if isinstance(dtype, str) or isinstance(field.dtype, str):
                raise UsageError(f"--dtype cannot turn {name!r} from {field.dtype} into {dtype}")
            field = replace(field, dtype=dtype, classes=field.classes if dtype.kind in "iu" else None)
        if field.role not in PICTURE_ROLES or not (options.resize or options.mode):
            return field
        if field.axes is None or not {"Y", "X"} <= set(field.axes):
            raise DataError(f"the axes of {name!r} are not known, so --resize and --mode do not apply")
        sizes = dict(zip(field.axes, field.shape, strict=True))
        if options.mode and field.role == "image":
            if "C" in field.axes[:-1] or sizes.pop("C", 1) not in (1, 3, 4):
                raise DataError(f"the channels of {name!r} are not colours, so --mode does not apply")
            sizes |= {"C": 3} if options.mode == "RGB" else {}
        if options.resize:
            is_known = not isinstance(options.resize, int) or None not in (sizes["Y"], sizes["X"])
            new = resized_size(sizes["Y"] or 1, sizes["X"] or 1, options.resize) if is_known else (None, None)
            sizes |= dict(zip("YX", new, strict=True))
        return replace(field, shape=tuple(sizes.values()), axes="".join(sizes))

    def load(self, rows: range) -> Batch:
        indices, source = self._order[rows.start : rows.stop], self._source
        found = source.read([key for name, key in self._keys.items() if name not in self.encoded], indices)
        values = {name: found[key] for name, key in self._keys.items() if name not in self.encoded}
        sizes = []
        if self._options.resize and self._image:
            axes = source.fields[self._keys[self._image]].axes or self.fields[self._image].axes or ""
            sizes = [(image.shape[axes.index("Y")], image.shape[axes.index("X")]) for image in values[self._image]]
        for name in values:
            try:
                values[name] = self._changed(name, values[name], sizes)
            except DataError as error:
                raise DataError(f"field {name!r}, among samples {indices.min()} to {indices.max()}: {error}") from None
        if self._size_name:
            values[self._size_name] = np.array(sizes, np.int64)
        batch = Batch(len(indices), in_stored_form(self.fields, values))
        for name in self.encoded:
            column = source.encoded[self._keys[name]]
            files = column.files(indices)
            batch.columns[name] = [np.frombuffer(file, np.uint8) for file in files]
            batch.pictures[name] = column.pictures_of(files).shapes.tolist()
        return batch

    def _changed(self, name: str, values: Any, sizes: list[tuple[int, int]]) -> Any:
        field, options = self.fields[name], self._options
        if isinstance(field.dtype, str):
            return values
        dtype = field.dtype
        values = (
            cast(values, dtype, round_floats=True)
            if isinstance(values, np.ndarray)
            else [cast(v, dtype, round_floats=True) for v in values]
        )
        if field.role == "boxes" and options.resize:
            values = [
                scaled_boxes(each, size, resized_size(*size, options.resize))
                for each, size in zip(values, sizes, strict=True)
            ]
        elif field.role in PICTURE_ROLES and (options.resize or options.mode):
            values = [
                self._picture(pixels, field, len(self._source.fields[self._keys[name]].shape)) for pixels in values
            ]
        return values if varies(field) else np.asarray(values)

    def _picture(self, pixels: Array, field: Field, source_dimensions: int) -> Array:
        options, axes = self._options, field.axes or ""
        if options.mode and field.role == "image":
            has_channels = source_dimensions > len(axes.removesuffix("C"))
            pixels = in_mode(pixels if has_channels else pixels[..., None], options.mode)
        if options.resize:
            size = resized_size(pixels.shape[axes.index("Y")], pixels.shape[axes.index("X")], options.resize)
            pixels = resize(pixels, axes, size, "nearest" if field.role == "mask" else options.filter or "lanczos")
        return pixels

    def recipe(self) -> Sequence[object]:
        options = self._options
        return [
            self._source.identity,
            self._keys,
            options.shuffle,
            options.resize,
            options.filter or "lanczos",
            options.mode,
        ]
