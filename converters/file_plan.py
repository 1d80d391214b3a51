"""The plan for folders of image files."""

import math
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from chunkstore.core import (
    DataError,
    Decoding,
    Field,
    Indices,
    Shape,
    UsageError,
    byte_size,
    listing,
    resized_size,
    scaled_boxes,
    varies,
)
from chunkstore.storage import Manifest
from converters import appending, columns
from converters.columns import Column
from converters.labels import LabelColumns
from converters.layouts import list_samples
from converters.listing import Listing
from converters.naming import Naming
from converters.options import Options
from converters.patterns import FileSet
from converters.picture_fields import unify
from converters.pictures import BadFileError, Files, Header, PictureRecipe, Scan, scan_all
from converters.plan import Batch, Plan, in_stored_form, row_order
from converters.report import Report

FILES_PER_SCAN = 256
NOTEWORTHY_GROWTH = 3  # Decoding usually grows a JPEG six to ten times, and a PNG about twice.
NOTEWORTHY_BYTES = 1024 * 1024

# Runs jobs in parallel, and gives their results in order.
Spread = Callable[[Iterable[Callable[[], Any]]], Iterable[Any]]


@dataclass
class PictureColumn:
    key: str  # Its name before --rename.
    role: str
    recipe: PictureRecipe
    headers: list[Header | None]
    file_bytes: Indices


class FilePlan(Plan):
    def __init__(
        self, roots: Sequence[Path], options: Options, existing: Manifest | None, spread: Spread, report: Report
    ) -> None:
        self._options, self._report = options, report
        stored = {name: record.field for name, record in existing.fields.items()} if existing else {}
        samples, self._sets = list_samples(roots, options, report)
        if options.shuffle is not None:
            samples.reorder(row_order(len(samples.files), options.shuffle).tolist())
        self._files, self.skipped = samples.files, samples.skipped
        if not self._files:
            raise DataError(f"no sample is left: {listing(f'{path}: {reason}' for path, reason in self.skipped)}")

        naming = Naming(options)
        labels = LabelColumns(options, naming, stored, report)
        labels.add_listing(samples)
        self.labels: dict[str, Column] = labels.columns
        self.pictures = self._picture_columns(naming, existing)
        path_name = naming.final("path", is_label=False)
        size_name = naming.final("original_size", is_label=False) if options.resize else None
        for name in filter(None, (path_name, size_name)):
            naming.claim(name)
        naming.check_all_used()

        self.faults: dict[int, BadFileError] = {}
        self.stamps = np.zeros((len(self._files), 2), np.int64)
        for name, column in self.pictures.items():
            self._scan(name, column, spread)
        if samples.categories is not None:
            self._check_declared_sizes(samples)
        if len(self.faults) == len(self._files):
            raise DataError(f"no sample is left: {listing(self.faults.values(), 3)}")
        self.fields = {
            name: self._picture_field(name, column, stored.get(name)) for name, column in self.pictures.items()
        }
        self.encoded = {
            name: column.recipe.decoding for name, column in self.pictures.items() if column.recipe.keeps_encoded
        }
        if options.resize:
            self._follow_resize(size_name)
        if path_name:
            self.labels[path_name] = Column(Field("text"), [file.path for file in self._files])
        if existing:
            self.labels = appending.fitted(self.labels, stored, len(self._files))
            appending.check_names([*self.fields, *self.labels], stored)
            for name, field in self.fields.items():
                appending.check_fits(name, field, stored[name])
        self.fields |= {name: column.field for name, column in self.labels.items()}
        self._measure()

    def files_of(self, column: PictureColumn, row: int) -> Files:
        file = self._files[row]
        found: FileSet | None = self._sets.get(file)
        return [os.path.join(file.root, path) for path in (found.files[column.key] if found else [file.path])]

    def _picture_columns(self, naming: Naming, existing: Manifest | None) -> dict[str, PictureColumn]:
        options, pictures = self._options, {}
        roles = dict.fromkeys(options.image or ["image"], "image") | dict.fromkeys(options.mask, "mask")
        for key, role in roles.items():
            if (name := naming.final(key, is_label=False)) is None:
                raise UsageError(f"--drop {key} would leave out the {role}s themselves")
            if isinstance(dtype := naming.dtype(naming.claim(name), key), str):
                raise UsageError(f"--dtype {name} must be a numeric type")
            is_mask = role == "mask"
            decoding = Decoding(not options.no_exif, is_mask, None if is_mask else options.mode)
            kept = existing.fields[name].encoded if existing and name in existing.fields else None
            if kept:
                options.refuse(["resize", "stack"], f"changes pixels, and the store keeps {name!r} encoded")
                if replace(decoding, mode=decoding.mode or kept.mode) != kept:
                    raise DataError(
                        f"the store decodes {name!r} with another --mode or --no-exif; use the options that made it"
                    )
            elif existing and options.keep_encoded:
                raise DataError(f"the store holds {name!r} decoded, so an append cannot --keep-encoded")
            is_stack = any(f"{{{capture}}}" in (options.image | options.mask).get(key, "") for capture in options.stack)
            resampling = "nearest" if is_mask else options.filter or "lanczos"
            recipe = PictureRecipe(
                kept or decoding, dtype, is_stack, options.resize, resampling, options.keep_encoded or bool(kept)
            )
            pictures[name] = PictureColumn(key, role, recipe, [], np.zeros(len(self._files), np.int64))
        return pictures

    def _scan(self, name: str, column: PictureColumn, spread: Spread) -> None:
        options, count = self._options, len(self._files)
        self._report.stage(f"Reading headers ({name})" if len(self.pictures) > 1 else "Reading headers", count)

        def job(start: int) -> Callable[[], list[Scan]]:
            files = [self.files_of(column, row) for row in range(start, min(start + FILES_PER_SCAN, count))]
            if not options.is_distributed:
                return partial(scan_all, column.recipe, files, False)
            # Workers on other machines are told where each sample goes, so which are bad must be known beforehand.
            return partial(
                scan_all, column.recipe, [list(map(os.path.abspath, each)) for each in files], options.skip_bad
            )

        distinct: dict[Header, Header] = {}  # Most headers are equal, and can be one object.
        for scans in spread(map(job, range(0, count, FILES_PER_SCAN))):
            for header, size, modified in scans:
                row = len(column.headers)
                column.file_bytes[row] = size
                self.stamps[row] ^= (size, modified)
                if isinstance(header, BadFileError):
                    self._fault(row, header)
                column.headers.append(None if isinstance(header, BadFileError) else distinct.setdefault(header, header))
            self._report.advance(len(scans))

    def _fault(self, row: int, error: BadFileError) -> None:
        if not self._options.skip_bad:
            raise DataError(f"{error}; fix that, or pass --skip-bad to leave it out")
        self.faults.setdefault(row, error)

    def _check_declared_sizes(self, samples: Listing) -> None:
        """COCO's boxes are in the pixels of an image of the size that it declares."""
        column = next(iter(self.pictures.values()))
        for row, (header, record) in enumerate(zip(column.headers, samples.records, strict=True)):
            declared = (record.get("height"), record.get("width"))
            if (
                header
                and header.axes
                and all(type(size) is int and size for size in declared)
                and declared != header.size
            ):
                hint = "; if the labels ignore its orientation tag, pass --no-exif" if header.is_turned else ""
                hint = (
                    "; if the labels follow its orientation tag, leave out --no-exif" if self._options.no_exif else hint
                )
                found, said = ("{} high and {} wide".format(*size) for size in (header.size, declared))
                reason = f"it is {found}, but its label says {said}{hint}"
                self._fault(row, BadFileError(self.files_of(column, row)[0], reason))

    def _picture_field(self, name: str, column: PictureColumn, stored: Field | None) -> Field:
        headers = [None if row in self.faults else header for row, header in enumerate(column.headers)]
        files = partial(self.files_of, column)
        field, column.recipe, column.headers = unify(
            name, column.role, column.recipe, headers, files, stored, self._report
        )
        return field

    def _follow_resize(self, size_name: str | None) -> None:
        assert self._options.resize is not None
        sizes = [header.size if header else (1, 1) for header in next(iter(self.pictures.values())).headers]
        unscaled = []
        for name, column in self.labels.items():
            if column.field.role == "boxes":
                if np.dtype(column.field.dtype).kind != "f" and name not in self._options.dtype:
                    column = columns.converted(column, np.dtype(np.float64))
                boxes = [
                    scaled_boxes(b, size, resized_size(*size, self._options.resize))
                    for b, size in zip(column.values, sizes, strict=True)
                ]
                self.labels[name] = Column(column.field, boxes if varies(column.field) else np.array(boxes))
            elif column.field.classes is None and str(column.field.dtype) not in ("text", "bool"):
                unscaled.append(repr(name))
        if unscaled:
            self._report.note(
                f"--resize changes no label but boxes; any coordinates in {listing(unscaled)} stay in source pixels"
            )
        if size_name:
            self.labels[size_name] = Column(Field("int64", (2,)), np.array(sizes, np.int64))

    def _measure(self) -> None:
        self.work_bytes, self.stored_bytes = np.zeros((2, len(self._files)), np.int64)
        for column in self.pictures.values():
            sizes = {
                header: [
                    math.prod(shape) * header.dtype.itemsize
                    for shape in (header.shape, column.recipe.stored_shape(header))
                ]
                for header in set(column.headers)
                if header
            }
            decoded, stored = np.array([sizes[header] if header else (0, 0) for header in column.headers], np.int64).T
            self.work_bytes += np.maximum(decoded, stored)
            self.stored_bytes += column.file_bytes if column.recipe.keeps_encoded else stored
        source, total = (
            sum(int(column.file_bytes.sum()) for column in self.pictures.values()),
            int(self.stored_bytes.sum()),
        )
        if total > max(NOTEWORTHY_GROWTH * source, NOTEWORTHY_BYTES) and not (
            self._options.resize or self._options.stack
        ):
            self._report.note(
                f"decoded, these {byte_size(source)} of images take {byte_size(total)} before any compression; "
                "--keep-encoded would store the files as they are"
            )

    def shape_of(self, column: PictureColumn, row: int) -> Shape:
        header = column.headers[row]
        assert header is not None
        return column.recipe.stored_shape(header)

    def load(self, rows: range) -> Batch:
        kept, loaded, skipped = [], [], []
        for row in rows:
            try:
                if row in self.faults:
                    raise self.faults[row]
                loaded.append(
                    [c.recipe.load(self.files_of(c, row), self.shape_of(c, row)) for c in self.pictures.values()]
                )
                kept.append(row)
            except BadFileError as error:
                self._fault(row, error)
                skipped.append(self.skip_record(row, error))
        batch = self.labels_of(kept)
        batch.skipped = skipped
        for position, (name, column) in enumerate(self.pictures.items()):
            batch.columns[name] = [arrays[position] for arrays in loaded]
            if column.recipe.keeps_encoded:
                batch.pictures[name] = [self.shape_of(column, row) for row in kept]
        return batch

    def labels_of(self, rows: Sequence[int]) -> Batch:
        return Batch(
            len(rows), in_stored_form(self.fields, {name: column.take(rows) for name, column in self.labels.items()})
        )

    def skip_record(self, row: int, error: BadFileError) -> tuple[str, str]:
        return Path(os.path.relpath(error.file, self._files[row].root)).as_posix(), error.reason

    def recipe(self) -> Sequence[object]:
        files = [[file.path for file in self._files], [each.files for each in self._sets.values()]]
        return [
            *files,
            *(column.recipe for column in self.pictures.values()),
            *(column.values for column in self.labels.values()),
        ]
