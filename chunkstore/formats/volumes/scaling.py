"""The slope and intercept that turn a scan's stored numbers into real values."""

import math
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from chunkstore.core import Array, DataError, cast

_INTEGERS: list[Any] = [np.iinfo(name) for name in ("u1", "i1", "u2", "i2", "u4", "i4", "i8", "u8")]


class Scaling(NamedTuple):
    slope: float = 1.0
    intercept: float = 0.0

    def apply(self, stored: Array, dtype: np.dtype[Any]) -> Array:
        if self == UNSCALED:
            return cast(stored, dtype) if dtype.kind in "iu" else stored.astype(dtype, copy=False)
        if dtype.kind in "fc":
            return np.asarray(stored.astype(dtype) * self.slope + self.intercept)
        wide = np.int64 if dtype.itemsize < 8 else object  # The product alone may pass 64 bits.
        values = stored.astype(wide) * int(self.slope) + int(self.intercept)
        return np.asarray(cast(values, dtype) if dtype.itemsize < 8 else values, dtype)


UNSCALED = Scaling()


def true_dtype(stored: np.dtype[Any], bits: int, scalings: Collection[Scaling]) -> np.dtype[Any]:
    """The dtype of scaled values. It follows from headers alone, so that all scans from one machine agree."""
    if not all(math.isfinite(number) for each in scalings for number in each):
        raise DataError("its slope or intercept is not a finite number")
    if set(scalings) == {UNSCALED}:
        return stored
    if stored.kind in "iu" and all(number.is_integer() for each in scalings for number in each):
        least = -(2 ** (bits - 1)) if stored.kind == "i" else 0
        ends = [end * int(slope) + int(shift) for slope, shift in scalings for end in (least, least + 2**bits - 1)]
        if fitting := next((each for each in _INTEGERS if each.min <= min(ends) and max(ends) <= each.max), None):
            return np.dtype(str(fitting.dtype))
    return np.result_type(stored, np.float64)
