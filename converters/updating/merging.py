"""Merging new labels for some samples into whole fields, in which the other samples keep their values."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from chunkstore.core import Array, DataError, Field, Indices, cast, metadata_of, with_metadata
from chunkstore.fields import stored_value
from chunkstore.writing import Updater, with_class_names
from converters.labels import Values, blank, fill_missing, is_class_key
from converters.report import Report, count_text

Columns = dict[str, tuple[Field, Any]]


def merge_labels(
    labels: Mapping[str, Values],
    rows: Indices,
    paths: Sequence[str],
    updater: Updater,
    report: Report,
    dtypes: Mapping[str, Any],
) -> Columns:
    """Build the updated columns. `rows` and `paths` identify the labelled samples, and `dtypes` is from --dtype."""
    columns: Columns = {}
    stored, count = updater.existing_fields, updater.count
    for name, label in labels.items():
        if name.endswith(".valid") and str(label.field.dtype) == "bool" and name.removesuffix(".valid") in labels:
            continue
        marks = labels.get(f"{name}.valid")
        marks = marks if marks and str(marks.field.dtype) == "bool" else None
        is_new, present = name not in stored, _find_present(label, marks, stored.get(name))
        try:
            field, given = (label.field, label.values) if is_new else _in_classes(label, stored[name], present)
            values = blank(field, count) if is_new else updater.column(name)
            missing = None if present.all() else blank(field, 1)[0]
        except DataError as error:
            raise DataError(f"{name!r} cannot take these labels: {error}") from None
        for row, path, value, is_there in zip(rows.tolist(), paths, given, present.tolist(), strict=True):
            values[row] = value if is_new else _fit_value(name, field, path, value) if is_there else missing
        columns[name] = field, values
        if str(field.dtype) != "json":
            columns |= _merge_valid(name, columns[name], marks, present, rows, updater)
        has_new_gaps = is_new or marks is not None or not present.all()
        is_whole = isinstance(field.dtype, np.dtype) and field.dtype.kind in "biu"
        if is_whole and f"{name}.valid" in columns and (has_new_gaps or is_class_key(name)):
            filled = fill_missing(name, Values(field, values), columns[f"{name}.valid"][1], dtype=dtypes.get(name))
            columns[name] = filled.field, filled.values
        if is_new and len(rows) < count:
            is_marked = f"{name}.valid" in columns and not metadata_of(field).per_object
            marked = f", as '{name}.valid' shows" if is_marked else ""
            report.note(
                f"{name!r} is empty for the {count_text(count - len(rows), 'sample')} that no row names{marked}"
            )
    return columns


def _find_present(label: Values, marks: Values | None, stored: Field | None) -> Array:
    if marks is not None and not marks.field.shape:
        return np.asarray(marks.values)
    if str(label.field.dtype) == "json" and stored is not None and str(stored.dtype) != "json":
        return np.array([value is not None for value in label.values], bool)
    return np.ones(len(label.values), bool)


def _in_classes(label: Values, stored: Field, present: Array) -> tuple[Field, Any]:
    """Extend the stored field with any new classes, and convert the labels to its indices."""
    names, dtype = label.field.classes, label.field.dtype
    if stored.classes is None:
        return stored, label.values if names is None else [_name_classes(value, names) for value in label.values]
    if names is not None and names == stored.classes[: len(names)]:  # Its indices hold, even where names repeat.
        return stored, label.values
    is_whole = isinstance(dtype, np.dtype) and dtype.kind in "iu"
    if names is not None:
        field, _ = with_class_names(stored, list(names))  # Those that a file only lists count too.
        return with_class_names(field, [_name_classes(value, names) for value in label.values])
    if is_whole and stored.classes and all(name.lstrip("-").isdecimal() for name in stored.classes):
        texts = [np.asarray(value).astype(str).tolist() for value in label.values]  # Names, as the store's own are.
        return with_class_names(stored, [text if there else None for text, there in zip(texts, present, strict=True)])
    return stored, label.values


def _name_classes(indices: Array, names: Sequence[str]) -> Any:
    if np.ndim(indices):
        return [_name_classes(each, names) for each in indices]
    return names[int(indices)] if indices >= 0 else None


def _fit_value(name: str, field: Field, path: str, value: Any) -> Any:
    if isinstance(field.dtype, str):
        return value
    try:
        if isinstance(value, np.ndarray | np.floating):  # As in a conversion, a float may be rounded to a narrower one.
            value = cast(np.asarray(value), field.dtype, round_floats=True)
        return stored_value(field, value)
    except DataError as error:
        raise DataError(f"{name!r} of {path} does not fit the store's field: {error}; nothing was changed") from None


def _merge_valid(
    name: str, column: tuple[Field, Any], given: Values | None, present: Array, rows: Indices, updater: Updater
) -> Columns:
    """The field NAME.valid, if the store has it or any value is now missing."""
    (field, values), stored, marks_name = column, updater.existing_fields, f"{name}.valid"
    kept = stored.get(marks_name)
    if kept is not None and (name not in stored or str(kept.dtype) != "bool"):
        raise DataError(f"the store's {marks_name!r} would be taken to mark missing values of {name!r}; --rename that")
    if not (kept.shape if kept else metadata_of(field).per_object):
        marks = updater.column(marks_name) if kept else np.full(updater.count, name in stored)
        marks[rows] = present
        return {marks_name: (kept or Field("bool"), marks)} if kept or not marks.all() else {}
    if kept is None and (given is None or not given.field.shape):
        return {}
    marks = updater.column(marks_name) if kept else [np.ones(len(value), bool) for value in values]
    for at, row in enumerate(rows.tolist()):
        marks[row] = given.values[at] if given and given.field.shape else np.ones(len(values[row]), bool)
    return {marks_name: (kept or with_metadata(Field("bool", (None,)), per_object=True), marks)}
