"""Filling in missing labels with values that cannot be mistaken for real ones."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

import chunkstore
from chunkstore.core import Array, DataError, Field, cast
from converters.labels.classes import is_class_key
from converters.labels.values import Values

# As Excel, Google Sheets and LibreOffice write them, in any language: #DIV/0!, #NAME?, #WERT!, #N/A, #NV, Err:502.
_SPREADSHEET_ERROR = re.compile(r"#[¡¿]?[^\W\d][\w/]*[!?]|#(N/[ABD]|NV|Н/Д|GETTING_DATA)|Err:5\d\d")  # noqa: RUF001


def is_spreadsheet_error(value: object) -> bool:
    if not isinstance(value, str) or not _SPREADSHEET_ERROR.fullmatch(text := value.strip()):
        return False
    return text == text.upper() or text.startswith("Err:")


def fill_missing(
    name: str,
    column: Values,
    marks: Any,
    *,
    is_class: bool = False,
    dtype: np.dtype[Any] | None = None,
    stored: Field | None = None,
) -> Values:
    """Fill missing class numbers with -1, and other missing numbers and booleans with NaN, which makes them floats.

    `marks` is True where a value is present: one array, or for per-object labels a list of arrays. A given `dtype`,
    or else that of the `stored` field, is kept. If it can hold neither -1 nor NaN, the fill is 0.
    """
    field, is_grouped = column.field, isinstance(marks, list)
    if isinstance(field.dtype, str) or field.classes is not None or None in field.shape[is_grouped:]:
        return column
    values, present = (np.concatenate(each) if is_grouped else each for each in (column.values, marks))
    if present.all():
        return column
    is_class |= is_class_key(name) or (stored is not None and stored.classes is not None)
    given = values[present]
    if dtype is None and stored is not None and isinstance(stored.dtype, np.dtype):
        dtype = np.dtype(np.float64) if stored.dtype.kind == "f" else stored.dtype
    dtype = dtype or _usual_dtype(given, is_class)
    if is_class and dtype.kind in "bu" and stored is None:
        raise DataError(f"{name!r} has missing labels, and {dtype} cannot hold their -1; pass --dtype '{name}=int64'")
    if is_class and dtype.kind == "i" and (given == -1).any():
        raise DataError(
            f"{name!r} has missing labels, which are stored as -1, and also the label -1; pass "
            f"--dtype '{name}=float64' to store them as NaN, or --categorical '{name}' to number the classes from 0"
        )
    filled = np.full(values.shape, np.nan if dtype.kind in "fc" else -1 if is_class and dtype.kind == "i" else 0, dtype)
    try:
        filled[present] = cast(given, dtype)
    except DataError as error:
        if stored is not None:
            raise DataError(f"a new value of {name!r} does not fit the store's field: {error}") from None
        raise DataError(
            f"{name!r} has missing values, which need a float for their NaN, but {error}; pass "
            f"--dtype '{name}={given.dtype}' to store them as 0, marked in '{name}.valid'"
        ) from None
    rows = np.split(filled, np.cumsum(list(map(len, marks)))[:-1]) if is_grouped else filled
    return Values(replace(field, dtype=dtype), rows)


def _usual_dtype(given: Array, is_class: bool) -> np.dtype[Any]:
    if given.dtype.kind in "fc":
        # pandas writes the class 2 as 2.0 once its column has a gap.
        are_whole = is_class and given.size and ((given >= 0) & (given < 2**31) & (given == np.round(given))).all()
        return np.dtype(np.int64) if are_whole else given.dtype
    if is_class:
        return given.dtype if given.dtype.kind == "i" else np.dtype(np.int64)
    return np.dtype(np.float64)


def check_appended_labels(columns: Mapping[str, object], store: str) -> None:
    """Raise if, after an append, -1 would be both a real label and the fill for a missing one."""
    for name, column in columns.items():
        marks = columns.get(f"{name}.valid")
        if not (isinstance(column, Values) and isinstance(marks, Values) and is_class_key(name)):
            continue
        if column.field.classes is not None or "int" not in str(column.field.dtype):
            continue
        with chunkstore.open(store, fields=[name, f"{name}.valid"]) as dataset:
            old = _marks_at_minus_one(dataset.column(name), dataset.column(f"{name}.valid"))
        new = _marks_at_minus_one(column.values, marks.values)
        if new and len(old | new) > 1:
            raise DataError(
                f"-1 would stand in {name!r} both for a label and for a missing one; "
                f"convert all the sources anew with --dtype '{name}=float64', which has NaN for those"
            )


def _marks_at_minus_one(values: Any, marks: Any) -> set[bool]:
    if not isinstance(values, np.ndarray):
        return set().union(*map(_marks_at_minus_one, values, marks))
    return {is_there for is_there in (True, False) if (values[marks == is_there] == -1).any()}
