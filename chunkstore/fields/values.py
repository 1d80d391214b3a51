"""Turning the values that users give into what a field stores."""

from typing import Any

import numpy as np

from chunkstore.core import (
    IMAGE_ROLES,
    MAX_SAMPLE_BYTES,
    Array,
    DataError,
    Field,
    LargeImage,
    as_numbers,
    byte_size,
    cast,
    is_numeric,
    is_oversized,
    shape_text,
)


def infer_field(value: object) -> Field:
    if isinstance(value, str):
        return Field("text")
    if isinstance(value, bytes | bytearray):
        raise DataError("bytes have no type of their own; give a uint8 array, or decode them to text")
    try:
        array: Any = value if _is_oversized_array(value) else as_numbers(value)
    except DataError:
        if value is None or isinstance(value, dict | list | tuple):
            return Field("json")
        raise
    return Field(array.dtype, [size or None for size in array.shape])


def _is_oversized_array(value: object) -> bool:
    """Whether it is an array of numpy, h5py or zarr that is too large for one read."""
    dtype = getattr(value, "dtype", None)
    return isinstance(dtype, np.dtype) and is_numeric(dtype) and is_oversized(getattr(value, "shape", ()), dtype)


def as_large_image(field: Field, value: Any) -> LargeImage | None:
    """Wrap an image that is too large for one read, so that it is written in pieces. None for other values."""
    if field.role not in IMAGE_ROLES or len(field.shape) < 2 or not _is_oversized_array(value):
        return None
    check_shape(field, tuple(value.shape))
    dtype = np.dtype(field.dtype)
    if value.dtype.newbyteorder("=") != dtype:  # A cast could fail with half of the image written.
        raise DataError(f"it is {value.dtype}, and an image this large must have its field's dtype, {dtype}")
    return LargeImage(tuple(value.shape), dtype, lambda region: np.asarray(value[region], dtype))


def convert_numbers(field: Field, value: object) -> Array:
    """Check one sample against its field, and return it as a C-ordered array of the field's dtype."""
    array = check_sample_size(as_numbers(value))
    if array.shape == (0,) and len(field.shape) > 1 and None in field.shape:  # A bare [] says nothing of inner sizes.
        array = array.reshape([size or 0 for size in field.shape])
    check_shape(field, array.shape)
    return _cast_to_field(field, array)


def convert_rows(field: Field, values: object) -> Array:
    """As `convert_numbers`, for many samples of a fixed-shape field at once."""
    array = as_numbers(values)
    check_shape(field, array.shape[1:])
    return _cast_to_field(field, array)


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


def check_sample_size(array: Array) -> Array:
    if array.nbytes > MAX_SAMPLE_BYTES:
        raise DataError(f"it takes {byte_size(array.nbytes)}, and the limit is {byte_size(MAX_SAMPLE_BYTES)}")
    return array


def _cast_to_field(field: Field, array: Array) -> Array:
    assert not isinstance(field.dtype, str)
    array = np.asarray(cast(array, field.dtype), order="C")
    if field.classes is not None and field.role not in IMAGE_ROLES:  # Masks often have a value for "ignore".
        outside = (array < -1) | (array >= len(field.classes))
        if outside.any():
            raise DataError(f"{array[outside].flat[0]} is not an index into its {len(field.classes)} classes")
    return array
