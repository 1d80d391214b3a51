"""Changing an array's dtype without changing its values."""

from typing import Any

import numpy as np

from chunkstore.core.errors import DataError
from chunkstore.core.schema import Array


def cast(values: Array, dtype: np.dtype[Any], *, round_floats: bool = False) -> Array:
    """Cast `values` to `dtype`, or raise a `DataError` that shows the first value that would change.

    With `round_floats`, a float may become the nearest finite float of a narrower type.
    """
    if values.dtype == dtype:
        return values
    # numpy calls int64 to float64 safe, though it rounds.
    wide_integers = values.dtype.kind in "iu" and values.dtype.itemsize == 8 and dtype.kind in "fc"
    if np.can_cast(values.dtype, dtype) and not wide_integers:
        return values.astype(dtype)
    source = values.real if values.dtype.kind == "c" and dtype.kind != "c" else values
    with np.errstate(all="ignore"):
        result = source.astype(dtype)
        if round_floats and values.dtype.kind == dtype.kind and dtype.kind in "fc":
            kept = np.isfinite(result) == np.isfinite(values)
        else:
            back = (result if values.dtype.kind == "c" else result.real).astype(values.dtype)
            kept = (back == values) | ((result != result) & (values != values))
            kept &= _in_range(source, dtype) & _in_range(result.real, values.dtype)
    if not kept.all():
        raise DataError(f"{values[~kept].flat[0]} does not fit {dtype} exactly")
    return result


def _in_range(values: Array, dtype: np.dtype[Any]) -> Any:
    """Which values `dtype` can hold. A round trip cannot tell, since a value that wraps around may wrap back."""
    if dtype.kind not in "iu" or values.dtype.kind == "b":
        return True
    limits = np.iinfo(dtype)
    if values.dtype.kind == "f":
        return (values >= np.float64(limits.min)) & (values < np.float64(limits.max + 1))
    return (values >= limits.min) & (values <= limits.max)


def as_numbers(value: object) -> Array:
    """Convert a number, nested list, array or CPU tensor to an array without changing any value."""
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise DataError(f"it does not form an array ({error})") from None
    if array.dtype.kind not in "biufc":
        raise DataError(f"{repr(value)[:60]} is not a number of at most 64 bits, or an array of them")
    if isinstance(value, list | tuple) and array.dtype.kind == "f" and (np.abs(array) >= np.float64(2**53)).any():
        return _with_large_integers(np.array(value, dtype=object), array)
    return array


def _with_large_integers(exact: Array, floats: Array) -> Array:
    """Keep large integers exact. numpy rounds them if a list has a float, or integers on both sides of 2**63."""
    if all(isinstance(item, int) and 0 <= item < 2**64 for item in exact.flat):
        return exact.astype(np.uint64)
    for item, rounded in zip(exact.flat, floats.flat, strict=True):
        if isinstance(item, int | np.integer) and int(item) != int(rounded):
            raise DataError(f"{item} is among floats, and no float holds it exactly")
    return floats
