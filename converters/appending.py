"""Fitting new samples to the fields of an existing store, before anything is written."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from chunkstore.core import (
    DataError,
    Field,
    Indices,
    is_scaled,
    itemize,
    meaning_difference,
    metadata_of,
    packing_text,
    shape_text,
)
from chunkstore.fields import is_ragged, stored_value
from converters.images import ImageField
from converters.inputs import ArrayInput
from converters.labels import Values, blank, fill_missing
from converters.plan import ColumnSource, Target
from converters.report import Report


def check(images: Mapping[str, ImageField], labels: Mapping[str, ColumnSource], target: Target, report: Report) -> None:
    """Raise if the new samples do not fit the store's fields, or if their numbers mean something different."""
    stored, new = target.fields, dict[str, ImageField | ColumnSource](images) | dict(labels)
    fields = {name: each.field for name, each in new.items()}
    for name in images.keys() & stored.keys():
        _check_polarity(images[name], target)
    if extra := [name for name in fields if name not in stored]:
        if extra[0].endswith(".valid"):
            raise DataError(
                f"some new samples lack {extra[0].removesuffix('.valid')!r}, which every stored sample has; "
                "fill it in or leave them out, or convert all the sources together"
            )
        raise DataError(
            f"the new samples have {itemize(map(repr, extra))}, which the store lacks; see --drop and --rename"
        )
    if missing := [name for name in stored if name not in fields]:
        raise DataError(
            f"the new samples lack {itemize(map(repr, missing))}, which the store has; use the options that made it"
        )
    for name, field in fields.items():
        _check_meaning(name, field, target)
        _check_fits(name, field, stored[name])
        if (images[name].encoding if name in images else None) != target.decodings.get(name):
            raise DataError(
                f"field {name!r} is encoded differently in the store and the new samples; see --keep-encoded"
            )
        if field.nodata is not None and stored[name].nodata is None:
            report.note(
                f"the store records no no-data value for {name!r}, so {field.nodata} counts as a value; "
                "to record it, convert all the sources anew"
            )


def _check_polarity(image: ImageField, target: Target) -> None:
    kept = target.decodings.get(image.recipe.name)
    store_converts = (
        kept.as_displayed if kept else any(metadata_of(each).as_displayed for each in target.fields.values())
    )
    affected = [row for header, row, _ in image.headers.distinct() if header.depends_on_stored_values]
    if not affected or store_converts != image.recipe.keeps_stored_values:
        return
    found = f"{image.source.files(affected[0])[0]} stores inverted, YCbCr or packed values"
    if store_converts:
        raise DataError(f"{found}, which the store holds converted; leave out --stored-values")
    raise DataError(
        f"{found}, and the store holds any such values as their files do; convert all the files anew, as SOURCEs "
        "of one conversion with --overwrite, or pass --stored-values to append these unconverted"
    )


def _check_meaning(name: str, new: Field, target: Target) -> None:
    stored = target.fields[name]
    if not (found := meaning_difference(stored, new)):
        return
    advice = "rewrite the new files to agree with it, or convert them to a store of their own"
    if not metadata_of(stored).packing and stored.nodata is None:  # An older store may not have recorded either.
        # Assume that its sources had the same no-data value or packing as the new samples have.
        was_dropped = not target.records_nodata and new.nodata is not None and not is_scaled(new)
        if new.dtype == stored.dtype and (was_dropped or metadata_of(new).stays_packed):
            return
        if new.dtype == stored.dtype:
            advice = "convert the store's sources anew, or pass --stored-values to append the bare numbers"
    elif packing_text(stored) and metadata_of(stored).stays_packed:
        advice = "convert its sources anew without --stored-values, and append to that"
    elif packing_text(stored):
        advice = "unpack it with `chunkstore convert STORE NEW`, and append to that"
    elif packing_text(new):
        advice = "leave out --stored-values"
    raise DataError(
        f"field {name!r} has {found[0]} in the store, but {found[1]} in the new samples, so one number would mean "
        f"two things; {advice}"
    )


def _check_fits(name: str, new: Field, stored: Field) -> None:
    sizes = zip(stored.shape, new.shape, strict=False)
    fits = len(new.shape) == len(stored.shape) and all(have in (None, size) for have, size in sizes)
    if not fits or str(new.dtype) != str(stored.dtype) or (new.classes is not None and stored.classes is None):
        raise DataError(
            f"field {name!r} is {stored.dtype} {shape_text(stored.shape)} in the store, and {new.dtype} "
            f"{shape_text(new.shape)}{' with classes' if new.classes else ''} in the new samples; see --resize, "
            f"--mode and --dtype{_packing_advice(new, stored)}"
        )


def _packing_advice(new: Field, stored: Field) -> str:
    """Advice for appending floats to integers, which may be packed values whose scale the store never recorded."""
    if not (str(new.dtype).startswith("float") and "int" in str(stored.dtype)):
        return ""
    return ". If the store holds packed numbers, convert its sources anew, or pass --stored-values"


def fit_labels(new: Mapping[str, ColumnSource], target: Target, length: int) -> dict[str, ColumnSource]:
    """Convert new labels to the store's dtypes, and add each `NAME.valid` field that the store has."""
    stored = target.fields
    for name in new.keys() & stored.keys():
        if isinstance(new[name], ArrayInput) or is_scaled(stored[name]):  # A label file states no nodata or units.
            _check_meaning(name, new[name].field, target)
    columns, rows = dict(new), np.arange(length)
    for name, field in stored.items():
        valid = f"{name}.valid"
        if valid not in stored or valid in columns:
            continue
        column, marks = columns.get(name), stored[valid]
        if column is None or (str(column.field.dtype) == "json" and all(value is None for value in column.take(rows))):
            columns[valid] = absent = Values(marks, blank(marks, length))
            columns[name] = fill_missing(name, Values(field, blank(field, length)), absent.values, stored=field)
        elif marks.shape:  # Where rows were grouped, each object has a flag of its own.
            columns[valid] = Values(marks, [np.ones(len(value), bool) for value in column.take(rows)])
        else:
            columns[valid] = Values(marks, np.ones(length, bool))
    return {name: _fit_column(name, each, stored[name]) if name in stored else each for name, each in columns.items()}


def _fit_column(name: str, column: ColumnSource, stored: Field) -> ColumnSource:
    if column.field.classes is not None and stored.classes is None:
        return column  # `check` refuses classes for a field that has none.
    field = replace(stored, classes=column.field.classes or stored.classes)
    if replace(column.field, role=field.role, axes=field.axes) == field:
        return replace(column, field=field)

    def change(values: Any, rows: Indices) -> Any:
        try:
            arrays = [stored_value(field, value) for value in values]
        except DataError as error:
            advice = _packing_advice(column.field, stored) if isinstance(column, ArrayInput) else ""
            raise DataError(f"a new value of {name!r} does not fit the store's field: {error}{advice}") from None
        return list(values) if isinstance(field.dtype, str) else arrays if is_ragged(field) else np.array(arrays)

    return column.transform(field, change)
