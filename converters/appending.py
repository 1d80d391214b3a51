"""Fitting new samples to the fields of an existing store, before anything is written."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from chunkstore.core import DataError, Field, listing, shape_text
from chunkstore.fields import is_ragged, stored_value
from converters.columns import Column, blank


def check_names(new: Iterable[str], stored: Mapping[str, Field]) -> None:
    names = dict.fromkeys(new)
    if extra := [name for name in names if name not in stored]:
        if extra[0].endswith(".valid"):
            raise DataError(f"some new samples lack {extra[0].removesuffix('.valid')!r}, which every stored sample has")
        raise DataError(
            f"the new samples have {listing(map(repr, extra))}, which the store lacks; see --drop and --rename"
        )
    if missing := [name for name in stored if name not in names]:
        raise DataError(
            f"the new samples lack {listing(map(repr, missing))}, which the store has; use the options that made it"
        )


def check_fits(name: str, new: Field, stored: Field) -> None:
    sizes = zip(stored.shape, new.shape, strict=False)
    fits = len(new.shape) == len(stored.shape) and all(have in (None, size) for have, size in sizes)
    if not fits or str(new.dtype) != str(stored.dtype) or (new.classes is not None and stored.classes is None):
        raise DataError(
            f"field {name!r} is {stored.dtype} {shape_text(stored.shape)} in the store, and {new.dtype} "
            f"{shape_text(new.shape)}{' with classes' * bool(new.classes)} in the new samples; see --resize, "
            "--mode and --dtype"
        )


def fitted(new: Mapping[str, Column], stored: Mapping[str, Field], length: int) -> dict[str, Column]:
    """The label columns in the store's types, with the marks of missing values that the store keeps."""
    columns = dict(new)
    for name, field in stored.items():
        valid = f"{name}.valid"
        if valid not in stored or valid in columns:
            continue
        column = columns.get(name)
        if column is None or (str(column.field.dtype) == "json" and all(value is None for value in column.values)):
            columns |= {
                name: Column(field, blank(field, length)),
                valid: Column(stored[valid], blank(stored[valid], length)),
            }
        else:  # Where rows were grouped, each object has a mark.
            marks = (
                [np.ones(len(value), bool) for value in column.values] if stored[valid].shape else np.ones(length, bool)
            )
            columns[valid] = Column(stored[valid], marks)
    return {name: _fitted(name, column, stored[name]) if name in stored else column for name, column in columns.items()}


def _fitted(name: str, column: Column, stored: Field) -> Column:
    if column.field.classes is not None and stored.classes is None:
        check_fits(name, column.field, stored)
    field = replace(stored, classes=column.field.classes or stored.classes)
    if replace(column.field, role=field.role, axes=field.axes) == field:
        return Column(field, column.values)
    try:
        arrays = [stored_value(field, value) for value in column.values]
    except DataError as error:
        raise DataError(f"a new value of {name!r} does not fit the store's field: {error}") from None
    if isinstance(field.dtype, str):
        return Column(field, list(column.values))
    return Column(field, arrays if is_ragged(field, None) else np.array(arrays))
