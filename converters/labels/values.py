"""The type of a column of labels, taken from all of its values. `None` is a missing value."""

import itertools
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from chunkstore.core import MAX_DIMENSIONS, Array, DataError, Field, Indices, Shape, as_numbers, cast, varies
from converters.inputs import Change
from converters.labels.classes import Classes


@dataclass(frozen=True)
class Values:
    """One label of every sample. `values` is one array where the shape is fixed, and otherwise a list."""

    field: Field
    values: Any

    def take(self, rows: Indices) -> Any:
        return self.values[rows] if isinstance(self.values, np.ndarray) else [self.values[row] for row in rows.tolist()]

    def transform(self, field: Field, change: Change) -> "Values":
        return Values(field, change(self.values, np.arange(len(self.values))))

    def in_dtype(self, dtype: np.dtype[Any], present: Array) -> "Values":
        field = replace(self.field, dtype=dtype, classes=self.field.classes if dtype.kind in "iu" else None)
        if not isinstance(self.values, np.ndarray) or present.all():
            return Values(field, cast_values(self.values, dtype))
        rows = blank(field, len(self.values))
        rows[present] = cast_values(self.values[present], dtype)
        return Values(field, rows)

    def group_by_sample(self, raw: Sequence[Any], counts: Sequence[int]) -> "Values":
        """Group a column with a row for each object into one with a row for each sample, by `counts`."""
        bounds = list(itertools.pairwise([0, *itertools.accumulate(counts)]))
        if not isinstance(self.values, np.ndarray):
            values = self.values if str(self.field.dtype) == "json" else raw
            return as_json([list(values[start:stop]) for start, stop in bounds])
        field = replace(self.field, shape=(None, *self.field.shape))
        return Values(field, [self.values[start:stop] for start, stop in bounds])


def as_json(values: Sequence[Any]) -> Values:
    return Values(Field("json"), list(values))


def as_text(values: Sequence[Any]) -> Values:
    return Values(Field("text"), [v if isinstance(v, str) else "" if v is None else json.dumps(v) for v in values])


def infer_values(values: Sequence[Any]) -> Values:
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {str}:
        return as_text(values)
    return (as_array(values) if kinds and not kinds & {str, dict} else None) or as_json(values)


def _common_shape(shapes: set[Shape]) -> tuple[int | None, ...] | None:
    full = shapes - {(0,)} or shapes  # A bare [] says nothing of inner sizes.
    if len({len(shape) for shape in full}) > 1 or ((0,) in shapes and () in full):
        return None
    common = [sizes[0] if len(set(sizes)) == 1 and sizes[0] else None for sizes in zip(*full, strict=True)]
    if (0,) in shapes:
        common[0] = None
    return tuple(common) if len(common) < MAX_DIMENSIONS else None


def as_array(values: Sequence[Any], classes: Classes | None = None, name: str = "") -> Values | None:
    """Type numbers, or rectangular lists of them, as arrays; with `classes`, as indices. None for anything else."""
    shapes: list[Shape | None] = []
    leaves: list[Any] = []
    for value in values:
        if isinstance(value, list):
            nested = np.array(value, object)  # Unless it is rectangular, some of its leaves are lists.
            shapes.append(nested.shape)
            leaves += nested.ravel().tolist()
        elif value is None:
            shapes.append(None)
        else:
            shapes.append(())
            leaves.append(value)
    shape = _common_shape({each for each in shapes if each is not None})
    numbers = _numbers(leaves) if classes is None else _indices(leaves, classes, name)
    if shape is None or numbers is None:
        return None
    field = Field(numbers.dtype, shape, classes=classes.names if classes else None)
    if not varies(field):
        rows = blank(field, len(values))
        rows[[each is not None for each in shapes]] = numbers.reshape(-1, *(size or 0 for size in shape))
        return Values(field, rows)
    empty = tuple(size or 0 for size in shape)
    sized = [empty if each is None or len(each) != len(shape) else each for each in shapes]
    bounds = itertools.pairwise([0, *itertools.accumulate(map(math.prod, sized))])
    return Values(field, [numbers[start:stop].reshape(each) for (start, stop), each in zip(bounds, sized, strict=True)])


def _numbers(leaves: list[Any]) -> Array | None:
    kinds = set(map(type, leaves))
    try:
        if kinds in ({bool}, {int}):
            return np.array(leaves, bool if kinds == {bool} else np.int64)
        return as_numbers(leaves) if kinds in ({float}, {int, float}) else None
    except (OverflowError, DataError):
        return None  # JSON keeps it exactly.


def _indices(leaves: list[Any], classes: Classes, name: str) -> Array | None:
    if not set(map(type, leaves)) <= {str, int, bool, float, type(None)}:
        return None
    return np.array([-1 if leaf is None or is_nan(leaf) else classes.index(leaf, name) for leaf in leaves], np.int64)


def is_nan(value: Any) -> bool:
    return isinstance(value, float) and math.isnan(value)


def class_values(values: Sequence[Any]) -> set[Any] | None:
    """The labels in a column of labels or lists of them. None if it holds anything else."""
    leaves = [leaf for value in values for leaf in (value if isinstance(value, list) else [value])]
    labels = [leaf for leaf in leaves if leaf is not None and not is_nan(leaf)]
    return set(labels) if all(isinstance(label, str | int | float) for label in labels) else None


def blank(field: Field, count: int) -> Any:
    """Missing values: NaN in floats, -1 in class indices, and otherwise zero or empty. See `fill_missing`."""
    if isinstance(field.dtype, str):
        return ["" if field.dtype == "text" else None] * count
    fill = -1 if field.classes is not None else np.nan if field.dtype.kind == "f" else 0
    rows = cast(np.array(fill), field.dtype) * np.ones((count, *(size or 0 for size in field.shape)), field.dtype)
    return list(rows) if varies(field) else rows


def cast_values(values: Any, dtype: np.dtype[Any]) -> Any:
    """Cast an array or a list of arrays. Floats may be rounded to narrower floats, but no other value may change."""
    if isinstance(values, np.ndarray):
        return cast(values, dtype, round_floats=True)
    return [cast(value, dtype, round_floats=True) for value in values]
