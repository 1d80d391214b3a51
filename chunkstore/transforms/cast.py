"""Changing the dtypes of fields."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import DTypeLike

from chunkstore.core import DataError, UsageError, as_numbers, cast, listing, parse_dtype
from chunkstore.transforms.engine.batch import Batch
from chunkstore.transforms.engine.pipeline import BuiltIn


class Cast(BuiltIn):
    """Change the dtypes of fields.

    Floats may be rounded to narrower floats. Any other change of value is
    an error.

    Args:
        dtypes: A map from field to dtype.

    >>> from chunkstore.transforms import Cast
    >>> sample = {"image": np.uint16([[65535]])}
    >>> Cast({"image": "int32"})(sample, rng)["image"]
    array([[65535]], dtype=int32)
    """

    def __init__(self, dtypes: Mapping[str, DTypeLike]) -> None:
        if not isinstance(dtypes, Mapping) or any(isinstance(parse_dtype(dtype), str) for dtype in dtypes.values()):
            raise UsageError('Cast takes numeric dtypes by field, as in Cast({"image": "float32"})')
        self._dtypes = {name: np.dtype(parse_dtype(dtype)) for name, dtype in dtypes.items()}

    def _add_to(self, batch: Batch) -> None:
        for name, dtype in self._dtypes.items():
            if name not in batch.columns:
                raise UsageError(f"there is no field {name!r} among {listing(map(repr, batch.columns), 12)}")
            try:
                if isinstance(column := batch.materialize(name), np.ndarray):
                    batch.columns[name] = cast(column, dtype, round_floats=True)
                else:
                    batch.columns[name] = [cast(as_numbers(each), dtype, round_floats=True)[()] for each in column]
            except DataError as error:
                raise DataError(f"field {name!r}: {error}") from None
