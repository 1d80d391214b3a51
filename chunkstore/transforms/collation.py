"""Joining samples into a batch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from chunkstore.core import PICTURE_ROLES, Array, DataError, Indices, UsageError, listing, shape_text
from chunkstore.transforms.sample import Form, Sample

POLICIES = ("error", "list", "pad")

Ragged = str | Mapping[str, str]


def check_policy(ragged: Ragged) -> None:
    for policy in ragged.values() if isinstance(ragged, Mapping) else [ragged]:
        if policy not in POLICIES:
            raise UsageError(f'ragged must be "error", "list", "pad" or a map of those by field, not {policy!r}')


def by_field(samples: Sequence[Sample], indices: Indices) -> tuple[dict[str, Any], dict[str, Form]]:
    first = samples[0]
    form = dict(first.form)
    for index, sample in zip(indices.tolist(), samples, strict=True):
        if sample.keys() != first.keys():
            odd = listing(map(repr, sorted(sample.keys() ^ first.keys())))
            raise DataError(f"after the transforms, only one of samples {indices[0]} and {index} has {odd}")
        if sample.form != first.form:
            form |= {name: each for name, each in sample.form.items() if each.shape is None or None in each.shape}
    return {name: [sample[name] for sample in samples] for name in first}, form


def collate(columns: Mapping[str, Any], form: Mapping[str, Form], indices: Indices, ragged: Ragged) -> dict[str, Any]:
    """Each column is a list of values, or an array that has them stacked already."""
    by_name = {} if isinstance(ragged, str) else ragged
    if unknown := by_name.keys() - columns.keys():
        raise UsageError(
            f"ragged names {listing(map(repr, sorted(unknown)))}; the fields are {listing(map(repr, columns), 20)}"
        )
    batch = {}
    for name, values in columns.items():
        shape = form[name].shape
        if shape is None or (isinstance(values, np.ndarray) and name not in by_name):
            batch[name] = values
            continue
        arrays = [np.asarray(value) for value in values]
        # The per-object flags of a crop go the way of their boxes.
        chosen = by_name.get(name) or by_name.get(name.removesuffix(".visible"))
        policy = ragged if isinstance(ragged, str) else chosen or "error"
        odd = next((position for position, array in enumerate(arrays) if array.shape != arrays[0].shape), None)
        if policy == "error" and odd is not None:
            raise _different_shapes(name, form[name], indices[[0, odd]].tolist(), [arrays[0], arrays[odd]])
        if policy == "error" or (odd is None and None not in shape and not chosen):
            batch[name] = np.stack(arrays)
        elif policy == "list":
            batch[name] = arrays
        else:
            if f"{name}.shape" in columns:
                raise DataError(f"padding {name!r} would hide the field '{name}.shape'; rename that with fields")
            batch[name], batch[f"{name}.shape"] = _padded(name, arrays, form[name].is_class_index)
    return batch


def _different_shapes(name: str, form: Form, indices: list[int], arrays: list[Array]) -> DataError:
    found = " and ".join(
        f"sample {index} is {shape_text(array.shape)}" for index, array in zip(indices, arrays, strict=True)
    )
    resize = (
        "transforms=[Resize((height, width))] or a crop"
        if form.role in PICTURE_ROLES
        else "a transform (Resize suits only images)"
    )
    return DataError(
        f"field {name!r} cannot be stacked into a batch: {found}. Make the sizes equal with {resize}, "
        'or pass ragged="pad" or ragged="list", or leave the field out with fields'
    )


def _padded(name: str, arrays: list[Array], is_class_index: bool) -> tuple[Array, Indices]:
    if len({array.ndim for array in arrays}) > 1:
        raise DataError(
            f'field {name!r} has different numbers of dimensions, so it cannot be padded; pass ragged="list"'
        )
    shapes = np.array([array.shape for array in arrays], np.int64)
    dtype = np.result_type(*{array.dtype for array in arrays})
    if is_class_index and dtype.kind == "u":
        dtype = np.dtype(np.int64)  # To hold -1.
    padded = np.full((len(arrays), *shapes.max(axis=0)), -1 if is_class_index else 0, dtype)
    for position, array in enumerate(arrays):
        padded[position][tuple(map(slice, array.shape))] = array
    return padded, shapes
