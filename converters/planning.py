"""Turning listed samples into a `StorePlan`. Files and arrays go through the same steps."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from chunkstore.core import (
    IMAGE_ROLES,
    ORIGINAL_SIZE,
    DataError,
    Field,
    Indices,
    Permutation,
    UsageError,
    derive_key,
    itemize,
    metadata_of,
    shape_text,
    varies,
    with_defaults,
    with_metadata,
)
from chunkstore.fields import assign_tile
from chunkstore.formats import SOURCE_AFFINE
from converters import appending, geometry, split_field
from converters.images import ImageField, ImageScanner, ParallelMap
from converters.inputs import ArrayInput
from converters.labels import BadLabelsError, LabelTyper, Naming, Values, cast_values, check_appended_labels
from converters.layouts import Samples
from converters.plan import ColumnSource, StorePlan, Target, plan_key
from converters.targets import Coordinates, RunMasks, make_ragged, split_labels

SIZED_ROWS = 65536  # Rows measured at a time, which bounds the memory used.


def make_plan(samples: Samples, target: Target, run_jobs: ParallelMap) -> StorePlan:
    split_labels(samples)  # Only once: a second split would take a missing cell for an empty one.
    while True:
        count, seed = len(samples), samples.options.shuffle
        order = None if seed is None else Permutation(count, derive_key("convert", seed))(np.arange(count))
        try:
            return _plan(samples if order is None else samples.reorder(order), target, run_jobs)
        except BadLabelsError as error:  # Found before any image is read.
            faults = error.args[0]
        samples.leave_out(faults if order is None else {int(order[row]): reason for row, reason in faults.items()})


def _plan(samples: Samples, target: Target, run_jobs: ParallelMap) -> StorePlan:
    options, stored, naming = samples.options, target.fields, Naming(samples.options)
    if not samples.files and not samples.arrays:
        raise DataError(f"no sample is left: {itemize(f'{path}: {reason}' for path, reason in samples.skipped)}")

    # Every field is named before any image is read, so that a mistyped option is found at once.
    arrays = _name_arrays(samples, naming)
    coordinates = Coordinates(samples, stored, geometry.describe_move(options))
    columns = {name: each for name, each in arrays.items() if each.field.role not in IMAGE_ROLES}
    image_arrays = {name: each for name, each in arrays.items() if name not in columns}
    labels = coordinates.recognise({**columns, **type_labels(samples, naming, stored)}, naming)
    masks = RunMasks(samples, naming, stored) if options.rle else None
    scanner = ImageScanner(samples, image_arrays, naming, stored, target.decodings)
    labels |= split_field.plan(samples, naming, stored)
    added = _name_added_fields(samples, naming)
    geometry_names = geometry.name_fields(samples, naming)
    naming.check_all_used()

    images = scanner.scan(run_jobs, has_coordinates=bool(coordinates.names))
    if first := next((each for each in images.values() if each.field.role == "image"), None):
        labels |= geometry.plan_fields(samples, geometry_names, first, naming, stored)
        if samples.arrays and options.resize and (not stored or SOURCE_AFFINE in stored):
            labels |= geometry.source_grid(labels, first)
        labels = _move_labels(samples, labels, coordinates, first)
        labels |= _plan_added_fields(samples, added, first)
        if masks:
            images[masks.name] = masks.plan(first, scanner, run_jobs)
    if stored:
        coordinates.check_against_store(labels)
        labels = appending.fit_labels(coordinates.with_empty_polygons(labels), target, len(samples))
        appending.check(images, labels, target, samples.report)
        check_appended_labels(labels, target.name)
    fields = _final_fields(samples, list(arrays), images, labels)
    return StorePlan(
        images,
        labels,
        fields,
        plan_key(samples, fields, labels, target.compression),
        scanner.stamps,
        _count_column_bytes(labels, len(samples)),
        samples.arrays.rows_per_chunk if samples.arrays else 1,
        samples.arrays.appended_at if samples.arrays else (),
        options.skip_bad,
        scanner.faults,
        samples.skipped,
    )


def _name_arrays(samples: Samples, naming: Naming) -> dict[str, ArrayInput]:
    """The source's arrays under their final names, with roles and axes. --dtype is applied to all but images."""
    arrays = {}
    for key, array in samples.arrays.fields.items() if samples.arrays else ():
        if (name := naming.final_name(key)) is None:
            continue
        field = array.field
        if (axes := naming.axes(naming.claim(name), key)) and len(axes) != len(field.shape):
            raise UsageError(f"the shape of {name!r} is {shape_text(field.shape)}, but --axes names {len(axes)} axes")
        field = with_defaults(name, replace(field, axes=axes or field.axes))
        arrays[name] = replace(array, field=field)
        if field.role not in IMAGE_ROLES and (dtype := naming.dtype(name, key)) is not None:
            if isinstance(dtype, str) or isinstance(field.dtype, str):
                raise UsageError(f"--dtype cannot turn {name!r} from {field.dtype} into {dtype}")
            field = replace(field, dtype=dtype, classes=field.classes if dtype.kind in "iu" else None)
            arrays[name] = array.transform(field, partial(_cast_rows, name, dtype))
    return arrays


def _cast_rows(name: str, dtype: np.dtype[Any], values: Any, rows: Indices) -> Any:
    try:
        return cast_values(values, dtype)
    except DataError as error:
        raise DataError(f"field {name!r}, among samples {rows.min()} to {rows.max()}: {error}") from None


def type_labels(samples: Samples, naming: Naming, stored: Mapping[str, Field]) -> dict[str, ColumnSource]:
    if not samples.records:
        return {}
    typer = LabelTyper(samples.options, naming, stored, samples.report, samples.classes, samples.records_elsewhere)
    labels = typer.type_columns(samples.records, samples.objects, samples.categories, samples.targets.fields)
    return make_ragged(labels, samples.options)


def _name_added_fields(samples: Samples, naming: Naming) -> dict[str, str]:
    """The final names of the fields that record each image's path and original size."""
    has_sizes = samples.arrays is not None and ORIGINAL_SIZE in samples.arrays.fields
    is_wanted = {"path": samples.files, ORIGINAL_SIZE: samples.options.resize and not has_sizes}
    return {key: name for key, wanted in is_wanted.items() if wanted and (name := naming.claim_final(key))}


def _plan_added_fields(samples: Samples, names: Mapping[str, str], first: ImageField) -> dict[str, ColumnSource]:
    columns: dict[str, ColumnSource] = {}
    if ORIGINAL_SIZE in names:
        columns[names[ORIGINAL_SIZE]] = Values(Field("int64", (2,)), first.sizes())
    if "path" in names:
        columns[names["path"]] = Values(Field("text"), [file.name for file in samples.files])
    return columns


def _move_labels(
    samples: Samples, labels: dict[str, ColumnSource], coordinates: Coordinates, first: ImageField
) -> dict[str, ColumnSource]:
    """The labels, with their coordinates in the pixels of the stored images."""
    options, is_planar = samples.options, {"Y", "X"} <= set(first.field.axes or "")
    is_needed = geometry.describe_move(options) or options.boxes or samples.targets.fractional
    has_grids = options.resize and any(metadata_of(column.field).geometry for column in labels.values())
    if has_grids or options.source_pixels or (coordinates.names and (is_planar or is_needed)):
        return coordinates.in_pixels(labels, *geometry.image_moves(first, options))
    return labels


def _final_fields(
    samples: Samples, order: list[str], images: Mapping[str, ImageField], labels: Mapping[str, ColumnSource]
) -> dict[str, Field]:
    """All fields in stored order: those in `order` (the source's arrays), then images, then labels."""
    fields = {name: each.field for name, each in images.items()} | {name: each.field for name, each in labels.items()}
    options = samples.options
    if options.orient or options.spacing or (options.resize and ORIGINAL_SIZE not in labels):
        fields |= {name: with_metadata(each, regridded=True) for name, each in fields.items() if each.role == "image"}
    fields = {name: fields[name] for name in order if name in fields} | fields
    return assign_tile(fields, options.tile) if options.tile else fields


def _count_column_bytes(columns: Mapping[str, ColumnSource], count: int) -> Indices:
    """The bytes of each row's columns. Text and ragged labels that are in memory are small, and are not counted."""
    sizes = np.zeros(count, np.int64)
    for column in columns.values():
        if not (varies(column.field) or isinstance(column.field.dtype, str)):
            size = math.prod(size or 1 for size in column.field.shape) * column.field.dtype.itemsize
            sizes += size
        elif isinstance(column, ArrayInput) and column.sizes and count:
            parts = (np.arange(start, min(start + SIZED_ROWS, count)) for start in range(0, count, SIZED_ROWS))
            sizes += np.concatenate(list(map(column.sizes, parts)))
    return sizes
