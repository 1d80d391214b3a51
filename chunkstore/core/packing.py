"""netCDF's attributes for numbers that stand for others. They are kept and shown, and never applied."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from chunkstore.core.schema import Field, Packing, traits_of

MEANINGS = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")
COMPANIONS = ("units", "valid_range", "valid_min", "valid_max")  # Kept only beside one of those.

_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}  # As Zarr spells what JSON cannot.


def packing_of(attributes: Mapping[str, Any]) -> Packing | None:
    if not any(name in attributes for name in MEANINGS):
        return None
    return tuple((name, _plain(attributes[name])) for name in (*MEANINGS, *COMPANIONS) if name in attributes)


def _plain(value: Any) -> Any:
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, list | tuple):  # netCDF stores one number as an array of one.
        return _plain(value[0]) if len(value) == 1 else tuple(map(_plain, value))
    if isinstance(value, float):
        return value if math.isfinite(value) else _NOT_FINITE[str(value)]
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return value if isinstance(value, int | str) else str(value)


def attributes_of(field: Field) -> dict[str, Any]:
    """As strict JSON."""
    return dict(traits_of(field).packing or ())


def native_attributes(field: Field) -> dict[str, Any]:
    """With NaN and the infinities as numbers."""

    def number(value: Any) -> Any:
        if isinstance(value, tuple):
            return list(map(number, value))
        return float(value) if value in _NOT_FINITE.values() else value

    return {name: number(value) for name, value in attributes_of(field).items()}


def packing_text(field: Field) -> str:
    """The attributes by which its stored numbers could mislead, as a NaN for missing values cannot. Empty for none."""
    found = attributes_of(field)
    return ", ".join(f"{name}={found[name]!r}" for name in MEANINGS if found.get(name, "NaN") != "NaN")
