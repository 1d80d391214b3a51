"""Joining samples into a batch."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from chunkstore.core import IMAGE_ROLES, Array, DataError, Indices, UsageError, cast, itemize, shape_text
from chunkstore.transforms.engine.sample import FieldSpec, is_bfloat16, to_numpy

POLICIES = ("error", "list", "pad")

Ragged = str | Mapping[str, str]


def check_policy(ragged: Ragged) -> None:
    for policy in ragged.values() if isinstance(ragged, Mapping) else [ragged]:
        if policy not in POLICIES:
            raise UsageError(f'ragged must be "error", "list", "pad" or a map of those by field, not {policy!r}')


def collate(
    columns: Mapping[str, Any], specs: Mapping[str, FieldSpec], indices: Indices, ragged: Ragged, fill: Any = None
) -> dict[str, Any]:
    """Each column is a list of values, or an array that has them stacked already."""
    by_name = {} if isinstance(ragged, str) else ragged
    for option, names in (("ragged", by_name), ("fill", fill if isinstance(fill, Mapping) else {})):
        if unknown := sorted(map(repr, names.keys() - columns.keys())):
            raise UsageError(f"{option} names {itemize(unknown)}; the fields are {itemize(map(repr, columns), 20)}")
    batch = {}
    for name, values in columns.items():
        shape = specs[name].shape
        # The `.visible` flags follow the policy of their boxes.
        chosen = by_name.get(name) or by_name.get(name.removesuffix(".visible"))
        policy = ragged if isinstance(ragged, str) else chosen or "error"
        if shape is None or (isinstance(values, np.ndarray) and (policy == "error" or not (chosen or None in shape))):
            batch[name] = values
            continue
        arrays = list(map(to_numpy, values))
        odd = next((position for position, array in enumerate(arrays) if array.shape != arrays[0].shape), None)
        if policy == "error" and odd is not None:
            found = " and ".join(f"sample {indices[at]} is {shape_text(arrays[at].shape)}" for at in (0, odd))
            raise _shape_mismatch_error(name, specs[name], found)
        if policy == "error" or (odd is None and None not in shape and not chosen):
            batch[name] = np.stack(arrays)
        elif policy == "list":
            batch[name] = arrays
        else:
            if f"{name}.shape" in columns:
                raise DataError(f"padding {name!r} would hide the field '{name}.shape'; rename that with fields")
            batch[name], batch[f"{name}.shape"] = _pad(name, arrays, specs[name], fill)
    return batch


def _shape_mismatch_error(name: str, spec: FieldSpec, found: str) -> DataError:
    is_image = spec.role in IMAGE_ROLES
    resize = "transforms=[Resize((height, width))] or a crop" if is_image else "a transform (Resize suits only images)"
    return DataError(
        f"field {name!r} cannot be stacked into a batch: {found}. Make the sizes equal with {resize}, "
        'or pass ragged="pad" or ragged="list", or leave the field out with fields'
    )


def _pad(name: str, arrays: list[Array], spec: FieldSpec, fill: Any) -> tuple[Array, Indices]:
    if len({array.ndim for array in arrays}) > 1:
        raise DataError(
            f'field {name!r} has different numbers of dimensions, so it cannot be padded; pass ragged="list"'
        )
    shapes = np.array([array.shape for array in arrays], np.int64)
    dtype = np.result_type(*{array.dtype for array in arrays})
    takes_fill = spec.role in IMAGE_ROLES and not spec.is_instances
    value = fill.get(name) if isinstance(fill, Mapping) else fill if takes_fill else None
    if value is None:
        value = -1 if spec.is_class_index else 0
    if spec.is_class_index and dtype.kind == "u" and value < 0:
        dtype = np.dtype(np.int64)
    padded = np.full((len(arrays), *shapes.max(axis=0)), fill_for(value, name, dtype) if value else 0, dtype)
    for position, array in enumerate(arrays):
        padded[position][tuple(map(slice, array.shape))] = array
    return padded, shapes


def check_fill(fill: Any, by_channel: bool) -> Any:
    for value in fill.values() if isinstance(fill, Mapping) else [fill]:
        if np.asarray(value).dtype.kind not in "biuf" or np.ndim(value) > by_channel:
            raise UsageError(f'fill is a number, or a map of them by field such as {{"mask": 255}}, not {fill!r}')
    return fill


def fill_for(value: Any, name: str, dtype: np.dtype[Any]) -> Array:
    if isinstance(value, int) and not value:  # The default, which every dtype holds.
        return np.zeros((), dtype)
    if is_bfloat16(dtype):
        return np.array(value, dtype)
    try:
        return cast(np.array(value, ndmin=1), dtype, round_floats=True).reshape(np.shape(value))
    except DataError as error:
        raise DataError(
            f"fill does not suit field {name!r}: {error}; give it by field, as in {{{name!r}: 0}}"
        ) from None
