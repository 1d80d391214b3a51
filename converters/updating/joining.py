"""Joining a label file to a store's samples by their `path`."""

import contextlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from chunkstore.core import ORIGINAL_SIZE, DataError, Field, Indices, metadata_of, varies
from chunkstore.formats import SOURCE_AFFINE, SOURCE_SHAPE
from chunkstore.transforms import Move
from chunkstore.writing import Updater
from converters.geometry import matrix_between
from converters.inputs import Entry, Packed, local, store_arrays
from converters.labels import OTHER_LABELS_ADVICE, BadLabelsError, Matcher, Naming, Values, as_number
from converters.layouts import Samples, add_labelled
from converters.options import Options
from converters.plan import ColumnSource
from converters.planning import type_labels
from converters.report import Report
from converters.targets import Coordinates, split_labels
from converters.updating.merging import merge_labels


class _Rows(Samples):
    def reject(self, path: str, reason: str, where: object = None) -> None:
        raise DataError(f"{where or path}: {reason}; nothing was changed")


def join(
    store: str, options: Options, may_replace: bool, report: Report
) -> tuple[int, Mapping[str, Field], dict[str, Field]]:
    """Update the store. Returns the number of samples named, the fields before, and the fields written."""
    with contextlib.closing(Updater(store)) as updater:
        stored = updater.existing_fields
        if "path" not in stored or stored["path"].dtype != "text" or not updater.count:
            raise DataError(
                f"{store} has no paths to join labels on; give a value for each sample to chunkstore.update in Python"
            )
        tree = Packed(Path(store), {})
        tree.names = stored_paths = updater.column("path")  # The files are known by name alone.
        samples = _match_labels([Entry(tree, path) for path in stored_paths], options, report)
        coordinates = Coordinates(samples, stored, _describe_move(stored))
        labels = _type_columns(samples, stored, coordinates)
        if "path" in labels:
            raise DataError(
                f"{options.labels} is joined on another key than its 'path', and an update changes no path; "
                "pass --drop path"
            )
        updater.check_names(labels, may_replace)
        row_of = {path: row for row, path in enumerate(stored_paths)}
        paths = [file.name for file in samples.files]
        rows = np.array([row_of[path] for path in paths], np.int64)
        if coordinates.names or options.source_pixels:
            move = _image_move(store, samples, rows, stored, coordinates)
            labels = _only_values(coordinates.in_pixels(labels, move, move) if move else labels)
            coordinates.check_against_store(labels)
        dtypes = {options.rename.get(key, key): dtype for key, dtype in options.dtype.items()}
        columns = merge_labels(labels, rows, paths, updater, report, dtypes)
        updater.write(columns)
    return len(paths), stored, {name: field for name, (field, _) in columns.items()}


def _match_labels(files: list[Entry], options: Options, report: Report) -> Samples:
    if (file := local(options.labels or "")) is None:
        raise DataError(f"--labels {options.labels} does not exist")
    samples = _Rows(options, report)
    try:
        add_labelled(file, Matcher(files), samples)
    except DataError as error:
        raise DataError(str(error).replace(OTHER_LABELS_ADVICE, "nothing was changed")) from None
    return samples


def _type_columns(samples: Samples, stored: Mapping[str, Field], coordinates: Coordinates) -> dict[str, Values]:
    options, naming = samples.options, Naming(samples.options)
    try:
        split_labels(samples)
        typed = type_labels(samples, naming, stored)
    except BadLabelsError as error:
        samples.leave_out(error.args[0])
        raise
    labels = _only_values(coordinates.recognise(typed, naming))
    naming.check_all_used()
    if not typed:
        raise DataError(f"{options.labels} names images, and gives them no labels")
    return labels


def _only_values(columns: Mapping[str, ColumnSource]) -> dict[str, Values]:
    return {name: column for name, column in columns.items() if isinstance(column, Values)}


def _describe_move(stored: Mapping[str, Field]) -> str | None:
    if any(metadata_of(field).regridded for field in stored.values()):
        return "the store's images were moved"
    return "the store's images were resized" if ORIGINAL_SIZE in stored else None


def _image_move(
    store: str, samples: Samples, rows: Indices, stored: Mapping[str, Field], coordinates: Coordinates
) -> Move | None:
    """The transform from the images that were labelled to the stored ones. None if their axes are unknown."""
    name, image = next(((name, field) for name, field in stored.items() if field.role == "image"), ("", None))
    if image is None or not {"Y", "X"} <= set(axes := image.axes or ""):
        return None
    arrays = store_arrays(store, {}, {}).fields
    read_shapes = arrays[name].shapes
    shapes = read_shapes(rows) if read_shapes and varies(image) else np.tile(np.array(image.shape), (len(rows), 1))
    sizes = np.asarray(shapes)[:, [axes.index(axis) for axis in "XY"]]
    old = np.array(arrays[ORIGINAL_SIZE].take(rows))[:, ::-1] if ORIGINAL_SIZE in stored else sizes.copy()
    matrices, is_known = Move.scaling(old, sizes).matrices, not metadata_of(image).regridded
    affine = next((name for name, field in stored.items() if metadata_of(field).geometry == "affine"), None)
    if not is_known and affine and {SOURCE_AFFINE, SOURCE_SHAPE} <= stored.keys():
        affines = np.array([arrays[name].take(rows) for name in (SOURCE_AFFINE, affine)])
        if is_known := bool(np.isfinite(affines).all()):
            matrices, old = matrix_between(*affines), np.array(arrays[SOURCE_SHAPE].take(rows))[:, :0:-1]
    if not is_known:
        coordinates.refuse_moving("cannot follow them, unless the images are converted anew with these labels")
    for row, record in enumerate(samples.records if samples.categories is not None else ()):
        stated = [as_number(record.get(key)) for key in ("width", "height")]
        if stated == sizes[row].tolist() != old[row].tolist():  # The labels were drawn on the stored images.
            matrices[row], old[row] = np.eye(4), sizes[row]
        elif all(stated) and stated != old[row].tolist() and is_known:
            found, said = ("{1} high and {0} wide".format(*size) for size in (old[row], stated))
            samples.reject(samples.files[row].name, f"it was {found}, but its label says {said}", samples.files[row])
    return Move(matrices, old, sizes)
