"""Inferring the type of a whole column of values, and converting it to its stored form."""

import contextlib
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from numbers import Number
from typing import Any

import numpy as np

from chunkstore.core import ChunkstoreError, DataError, Field, as_numbers, cast, shape_text
from chunkstore.fields import Values, convert_rows, infer_field, is_ragged, stored_value


def is_column(values: Any) -> bool:
    """Whether this is an array or a list that has a value for each sample, and not a single value."""
    is_one_value = isinstance(values, str | bytes | Mapping | set) or not getattr(values, "ndim", 1)
    return hasattr(values, "__len__") and not is_one_value


def column_field(values: Any) -> Field:
    """Infer a field from an array or list that has a value for every sample."""
    if isinstance(values, np.ndarray) or all(isinstance(value, Number | np.bool_) for value in values):
        numbers = as_numbers(values)
        return Field(numbers.dtype, [size or None for size in numbers.shape[1:]])
    # A bare [] says nothing of the type.
    telling = [value for value in values if not (isinstance(value, list | tuple) and not value)]
    fields = {infer_field(value): value for value in telling}
    is_nested = [isinstance(value, dict | list | tuple) for field, value in fields.items() if field == Field("json")]
    if not fields or any(is_nested) or any(isinstance(value, dict) for value in telling):
        return Field("json")
    if len(fields) == 1 and len(telling) == len(values):
        return next(iter(fields))
    if len({len(field.shape) for field in fields}) > 1 or any(isinstance(field.dtype, str) for field in fields):
        found = [f"{value!r:.40}" for value in fields.values()] + ["[]"]
        raise DataError(
            f"it holds both {found[0]} and {found[1]}; give values of one kind, with NaN for a missing number"
        )
    shape = [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*(each.shape for each in fields), strict=True)]
    if len(telling) < len(values):
        if not shape:
            raise DataError(f"it holds both numbers and lists of shape {shape_text((0,))}; give values of one kind")
        shape[0] = None
    return Field(np.result_type(*(field.dtype for field in fields)), shape)


def with_class_names(field: Field, values: Any) -> tuple[Field, Any]:
    """Turn class names into indices, and add new names to the field's classes. Other values are unchanged."""
    if field.classes is None or isinstance(values, np.ndarray):
        return field, values
    rows = [value if isinstance(value, list | tuple) else [value] for value in values]
    names = {each for row in rows for each in row if isinstance(each, str)}
    if not names:
        return field, values
    if odd := [each for row in rows for each in row if not (each is None or isinstance(each, str))]:
        raise DataError(f"it holds both names of classes, such as {min(names)!r}, and {odd[0]!r:.40}")
    known: dict[str, list[int]] = {}
    for index, name in enumerate(field.classes):
        known.setdefault(_normalize_name(name), []).append(index)
    added = sorted(set(map(_normalize_name, names)) - known.keys() - {""})
    known |= {name: [index] for index, name in enumerate(added, start=len(field.classes))} | {"": [-1]}
    if twice := [name for name in names if len(known[_normalize_name(name)]) > 1]:
        raise DataError(f"it has two classes called {min(twice)!r}, so give indices")
    indices = {name: known[_normalize_name(name)][0] for name in names} | {None: -1}
    cast(np.array(len(field.classes) + len(added) - 1), np.dtype(field.dtype))
    numbered = [
        [indices[each] for each in value] if isinstance(value, list | tuple) else indices[value] for value in values
    ]
    return replace(field, classes=(*field.classes, *added)), numbered


def _normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip()


def convert_column(name: str, field: Field, values: Any) -> Values:
    if not is_ragged(field):
        with contextlib.suppress(DataError):  # `convert_each` finds which sample it was.
            return convert_rows(field, values)
    return convert_each(name, 0, partial(stored_value, field), values)


def convert_each(name: str, first: int, convert: Callable[[Any], Any], values: Iterable[Any]) -> list[Any]:
    """Convert a field's values one by one, so that an error names its sample. `first` is the first one's number."""
    converted = []
    for sample, value in enumerate(values, first):
        try:
            converted.append(convert(value))
        except ChunkstoreError as error:
            raise DataError(f"field {name!r} of sample {sample}: {error}") from None
    return converted
