"""Turning the values that users give into what a field stores."""

import json
from typing import Any

import numpy as np

from chunkstore.casting import as_numbers, cast
from chunkstore.errors import DataError, byte_size
from chunkstore.schema import MAX_NESTING, MAX_SAMPLE_BYTES, PICTURE_ROLES, Array, Field, shape_text

# File names and JSON can hold lone surrogates, which must come back as they went in.
TEXT_ERRORS = "surrogatepass"


def infer_field(value: object) -> Field:
    if isinstance(value, str):
        return Field("text")
    if isinstance(value, bytes | bytearray):
        raise DataError("bytes have no type of their own; give a uint8 array, or decode them to text")
    try:
        array = as_numbers(value)
    except DataError:
        if value is None or isinstance(value, dict | list | tuple):
            return Field("json")
        raise
    return Field(array.dtype, [size or None for size in array.shape])


def stored_value(field: Field, value: object) -> Array:
    """A C-ordered array of the field's dtype, or of bytes for text and JSON."""
    if isinstance(field.dtype, str):
        if field.dtype == "json":
            value = json.dumps(_plain(value, 0), ensure_ascii=False, separators=(",", ":"))
        elif not isinstance(value, str):
            raise DataError(f"{repr(value)[:60]} is not text")
        return _within_limit(np.frombuffer(value.encode("utf-8", TEXT_ERRORS), np.uint8))
    array = _within_limit(as_numbers(value))
    if array.shape == (0,) and len(field.shape) > 1 and None in field.shape:  # A bare [] says nothing of inner sizes.
        array = array.reshape([size or 0 for size in field.shape])
    check_shape(field, array.shape)
    return _stored_numbers(field, array)


def stored_rows(field: Field, values: object) -> Array:
    """Many samples of a fixed-shape field at once."""
    array = as_numbers(values)
    check_shape(field, array.shape[1:])
    return _stored_numbers(field, array)


def check_shape(field: Field, shape: tuple[int, ...]) -> None:
    if shape == field.shape:
        return
    if len(shape) != len(field.shape) or any(
        want not in (None, size) for want, size in zip(field.shape, shape, strict=True)
    ):
        raise DataError(
            f"its shape is {shape_text(shape)}, but the field's is {shape_text(field.shape)}; "
            "a field takes different sizes only where its shape was declared with None"
        )


def _within_limit(array: Array) -> Array:
    if array.nbytes > MAX_SAMPLE_BYTES:
        raise DataError(f"it takes {byte_size(array.nbytes)}, and the limit is {byte_size(MAX_SAMPLE_BYTES)}")
    return array


def _stored_numbers(field: Field, array: Array) -> Array:
    assert not isinstance(field.dtype, str)
    array = np.asarray(cast(array, field.dtype), order="C")
    if field.classes is not None and field.role not in PICTURE_ROLES:  # Masks often have a value for "ignore".
        outside = (array < -1) | (array >= len(field.classes))
        if outside.any():
            raise DataError(f"{array[outside].flat[0]} is not an index into its {len(field.classes)} classes")
    return array


def _plain(value: Any, depth: int) -> Any:
    """The value as JSON will give it back."""
    if depth > MAX_NESTING:
        raise DataError(f"it is nested more than {MAX_NESTING} deep")
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [_plain(item, depth + 1) for item in value]
    if not isinstance(value, dict):
        raise DataError(f"JSON cannot hold a {type(value).__name__}")
    for key in value:
        if not isinstance(key, str):
            raise DataError(f"JSON would turn the key {key!r} into text")
    return {key: _plain(item, depth + 1) for key, item in value.items()}
