"""Changing the dtypes of fields."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from chunkstore.core import Array, DataError, UsageError, as_numbers, cast, itemize, parse_dtype
from chunkstore.transforms.engine.batch import Batch
from chunkstore.transforms.engine.pipeline import BuiltIn, FieldType
from chunkstore.transforms.engine.sample import bfloat16, is_bfloat16, to_numpy


class Cast(BuiltIn):
    """Change the dtypes of fields.

    Floats may be rounded to narrower floats. Any other change of value is
    an error.

    Args:
        dtypes: A map from field to dtype: any of numpy's numeric ones, or
            "bfloat16". No built-in transform works on bfloat16, so cast to
            it last.

    >>> from chunkstore.transforms import Cast
    >>> sample = {"image": np.uint16([[65535]])}
    >>> Cast({"image": "int32"})(sample, rng)["image"]
    array([[65535]], dtype=int32)
    """

    def __init__(self, dtypes: Mapping[str, DTypeLike]) -> None:
        if not isinstance(dtypes, Mapping):
            raise UsageError('Cast takes dtypes by field, as in Cast({"image": "float32"})')
        self._dtypes = {name: _parse_numeric(dtype) for name, dtype in dtypes.items()}

    def _accept(self, name: str, field: FieldType) -> FieldType:
        return field._replace(dtype=self._dtypes.get(name, field.dtype))

    def _add_to(self, batch: Batch) -> None:
        for name, dtype in self._dtypes.items():
            if name not in batch.columns:
                raise UsageError(f"there is no field {name!r} among {itemize(map(repr, batch.columns), 12)}")
            try:
                if isinstance(column := batch.materialize(name), np.ndarray):
                    batch.columns[name] = _convert(column, dtype)
                else:
                    batch.columns[name] = [_convert(each, dtype)[()] for each in column]
            except DataError as error:
                raise DataError(f"field {name!r}: {error}") from None


def _parse_numeric(dtype: DTypeLike) -> np.dtype[Any]:
    if isinstance(parsed := bfloat16() if is_bfloat16(dtype) else parse_dtype(dtype), str):
        raise UsageError(f'Cast takes numeric dtypes, as in Cast({{"image": "float32"}}), not {dtype!r}')
    return parsed


def _convert(value: Any, dtype: np.dtype[Any]) -> Array:
    """bfloat16 goes by way of float32, which holds all its values."""
    values = as_numbers(to_numpy(value).astype(np.float32) if is_bfloat16(getattr(value, "dtype", None)) else value)
    if values.dtype == np.float32 and dtype.itemsize == 2 and dtype.kind not in "iu" and _fits_half(values):
        return values.astype(dtype)
    if not is_bfloat16(dtype):
        return cast(values, dtype, round_floats=True)
    wide = cast(values, np.dtype(np.float32), round_floats=True)
    with np.errstate(over="ignore"):
        result = wide.astype(dtype)
    changed = np.isinf(result) != np.isinf(wide) if values.dtype.kind == "f" else result != wide
    if changed.any():
        raise DataError(f"{values[changed].flat[0]} does not fit bfloat16 exactly")
    return result


def _fits_half(values: Array) -> bool:
    """Whether all values fit float16. Checking the float32 input is much faster than checking the result."""
    return bool(max(values.max(initial=0), -values.min(initial=0)) <= np.finfo(np.float16).max)
